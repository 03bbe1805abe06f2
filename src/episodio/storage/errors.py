"""Files that stand where data should be. They are looked for only after a parser has failed, which costs nothing."""

from pathlib import Path
from types import TracebackType

from episodio.model.errors import DataError, parsing
from episodio.storage.files import leading_bytes

_LFS_POINTER = b"version https://git-lfs"


def placeholder_error(path: Path, where: object = "") -> DataError | None:
    try:
        start = leading_bytes(path, len(_LFS_POINTER))
    except (OSError, DataError):
        return None
    if start == _LFS_POINTER:
        problem = "it is a Git LFS pointer, and not the data. Fetch the file with `git lfs pull`."
        return DataError(problem, where, has_cure=True)
    return None if start else DataError("the file is empty. Restore it from a good copy.", where)


class parsing_file(parsing):
    """As `parsing`, and says so if the file is a placeholder."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._path = path

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if (
            isinstance(error, Exception)
            and not isinstance(error, MemoryError)
            and (placeholder := placeholder_error(self._path, self._path))
        ):
            raise placeholder from None
        super().__exit__(kind, error, trace)
