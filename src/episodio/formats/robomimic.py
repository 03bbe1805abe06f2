from pathlib import Path


class RobomimicReader:
    """Not written yet."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False
