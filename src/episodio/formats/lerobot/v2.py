from pathlib import Path


class LeRobotV2Reader:
    """Not written yet."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False
