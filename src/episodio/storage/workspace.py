"""Where tasks write: files of the future dataset, and parts that a later task assembles."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from fastcrc import crc32

from episodio.model.errors import lack_of_space
from episodio.storage import changes
from episodio.storage.files import file_state, inside, open_file
from episodio.storage.remote import address, forget_listings, is_remote

OUTPUT, PARTS, SCRATCH = "output", "parts", "scratch"

# By name within the staging folder: a file's size, and its checksum if it is a part on a disk, which is never synced.
Written: TypeAlias = dict[str, tuple[int, int | None]]


class Workspace:
    """One task's access to the staging folder. A file appears whole or not at all, so a task may run twice."""

    def __init__(self, staging: Path) -> None:
        self.staging = staging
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
        if is_remote(self.staging) and is_remote(existing) and address(existing)[0] is address(self.staging)[0]:
            changes.copy(existing, inside(self.staging, f"{OUTPUT}/{name}"))
            self.written[f"{OUTPUT}/{name}"] = file_state(existing)[0], None
            return
        with self.output(name) as path:
            if is_remote(existing):
                with open_file(existing) as source, path.open("wb") as target:
                    copy_range(source, 0, file_state(existing)[0], target)
            else:
                changes.copy(existing, path)

    @contextmanager
    def _create(self, name: str, is_passing: bool = False) -> Iterator[Path]:
        target, is_local = inside(self.staging, name), not is_remote(self.staging)
        scratch = (self.staging / SCRATCH if is_local else temporary_folder()) / f"{os.urandom(8).hex()}{target.suffix}"
        try:
            yield scratch
            self.written[name] = scratch.stat().st_size, checksum(scratch) if is_local and is_passing else None
            changes.move(scratch, target)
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


def copy_range(source: BinaryIO, start: int, size: int, target: BinaryIO) -> None:
    source.seek(start)
    while size:
        block = source.read(min(size, 1 << 20))
        if not block:
            raise OSError("a staged file is shorter than its receipt says")
        target.write(block)
        size -= len(block)
