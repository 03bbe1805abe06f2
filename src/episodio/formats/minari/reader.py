from pathlib import Path


class MinariReader:
    """Not written yet."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False
