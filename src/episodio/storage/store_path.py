"""A path in an object store. A plain UPath answers False to `exists`, `is_file` and `is_dir` on any error."""

from pathlib import Path
from typing import Any, cast

from upath.extensions import ProxyUPath

from episodio.model.errors import UsageError
from episodio.storage import listing
from episodio.storage.remote import kind_of


class StorePath(ProxyUPath):
    @classmethod
    def located(cls, url: Any) -> "StorePath":
        """What was known of it is forgotten, unless it is a file of a dataset that is being read."""
        try:
            located = url if isinstance(url, cls) else cls(url.rstrip("/") if isinstance(url, str) else url)
        except ValueError as error:
            raise UsageError(f"{url} is not a valid address ({error}). Correct it.") from None
        path, parts = cast(Path, located), located.path.strip("/").split("/")
        if kind_of(path) == "hf" and len(parts) < 2 + (parts[0] in ("datasets", "buckets", "spaces")):
            raise UsageError(f"{url} names no repository. Write hf://datasets/OWNER/NAME.")
        if not listing.is_listed_file(path):
            listing.watch(path)
        return located

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.__wrapped__, listing.packed_around(cast(Path, self)))

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return listing.entry(cast(Path, self)) is not None

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        entry = listing.entry(cast(Path, self))
        return entry is not None and entry.is_folder

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        entry = listing.entry(cast(Path, self))
        return entry is not None and not entry.is_folder

    def read_bytes(self) -> bytes:
        from episodio.storage.remote_file import read_whole

        return read_whole(cast(Path, self))


def _unpickled(plain: Any, packed: tuple[str, bytes] | None) -> StorePath:
    path = StorePath(plain)
    if packed:
        listing.receive(cast(Path, path), *packed)
    return path
