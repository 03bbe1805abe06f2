from pathlib import Path


class AlohaReader:
    """Not written yet."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False
