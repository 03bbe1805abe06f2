"""Where tasks write: files of the future dataset, and parts that a later task assembles."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from fastcrc import crc32

from episodio.model.errors import lack_of_space
from episodio.storage.backends import storage_of
from episodio.storage.files import file_state, inside, open_file
from episodio.storage.remote import forget_listings

OUTPUT, PARTS, SCRATCH = "output", "parts", "scratch"
_FICLONE = 0x40049409  # In fcntl only from Python 3.12.

# By name within the staging folder: a file's size, and its checksum if it is a part on a disk, which is never synced.
Written: TypeAlias = dict[str, tuple[int, int | None]]


class Workspace:
    """One task's access to the staging folder. A file appears whole or not at all, so a task may run twice."""

    def __init__(self, staging: Path) -> None:
        self.staging, self._storage = staging, storage_of(staging)
        self.written: Written = {}

    def output(self, name: str) -> AbstractContextManager[Path]:
        """A local path to write to, which becomes the dataset's file `name`."""
        return self._create(f"{OUTPUT}/{name}")

    def part(self, name: str, is_final: bool = False) -> AbstractContextManager[Path]:
        """Parts are often deleted before they reach the disk, so they get a checksum instead of a sync.

        `is_final`: it will be adopted as it is.
        """
        return self._create(f"{PARTS}/{name}", is_passing=not is_final)

    def write(self, name: str, content: bytes | str) -> None:
        with self.output(name) as path:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def part_path(self, name: str) -> Path:
        return self.staging / PARTS / name

    def open_part(self, name: str) -> BinaryIO:
        forget_listings(self.staging)
        return open_file(self.part_path(name))

    def adopt(self, name: str, existing: Path) -> None:
        """Makes a finished file part of the dataset, without moving its bytes where the storage allows."""
        size, staged = file_state(existing)[0], f"{OUTPUT}/{name}"
        if not self._storage.can_rename and self._storage.link(existing, inside(self.staging, staged)):
            self.written[staged] = size, None
            return
        with self.output(name) as path:
            if not storage_of(path).link(existing, path):
                with open_file(existing) as source, path.open("wb") as target:
                    copy_range(source, 0, size, target)

    @contextmanager
    def _create(self, name: str, is_passing: bool = False) -> Iterator[Path]:
        target = inside(self.staging, name)
        folder = self.staging / SCRATCH if self._storage.can_rename else temporary_folder()
        scratch = folder / f"{os.urandom(8).hex()}{target.suffix}"
        try:
            yield scratch
            crc = checksum(scratch) if is_passing and self._storage.needs_sync else None
            self.written[name] = scratch.stat().st_size, crc
            self._storage.move(scratch, target)
        except Exception as error:
            if (number := lack_of_space(error)) is None:
                raise
            raise OSError(number, os.strerror(number), str(scratch.parent)) from None
        finally:
            scratch.unlink(missing_ok=True)


def temporary_folder() -> Path:
    from tempfile import gettempdir

    return Path(gettempdir())


def checksum(path: Path) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            crc = crc32.iscsi(block, crc)
    return crc


def clone_file(source: Path, target: Path) -> None:
    """A copy that is a file of its own. Where the file system can, the two share their blocks."""
    with open_file(source) as original, target.open("wb") as copy:
        if sys.platform == "linux" and storage_of(source).has_cheap_reads:
            import fcntl

            with suppress(OSError):
                fcntl.ioctl(copy, _FICLONE, original.fileno())
                return
        copy_range(original, 0, file_state(source)[0], copy)


def copy_range(source: BinaryIO, start: int, size: int, target: BinaryIO) -> None:
    source.seek(start)
    while size:
        block = source.read(min(size, 1 << 20))
        if not block:
            raise OSError("a staged file is shorter than its receipt says")
        target.write(block)
        size -= len(block)
