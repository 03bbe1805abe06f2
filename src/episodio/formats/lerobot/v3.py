from pathlib import Path


class LeRobotReader:
    """Not written yet."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False
