"""One interface to a disk and to an object store. What differs between them is a method or a capability here."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, cast

from episodio.storage import listing
from episodio.storage.remote import address, ask, forget_listings, is_remote, retrying


class Disk:
    has_cheap_reads = True  # Or each is a round trip, and its bytes are paid for.
    can_rename = True  # Folders too, which are real things there.
    has_locks = True  # Or a lease stands in.
    needs_sync = True  # Or a write is safe once it has returned.

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def open(self, path: Path) -> BinaryIO:
        return path.open("rb")

    def state(self, path: Path) -> tuple[int, str]:
        state = path.stat()
        return state.st_size, str(state.st_mtime_ns)

    def children(self, folder: Path) -> list[tuple[str, bool]]:
        """The names directly inside, and whether each is a folder."""
        with os.scandir(folder) as scan:
            return [(entry.name, entry.is_dir()) for entry in scan]

    def sizes_under(self, folder: Path) -> dict[str, int]:
        """Every file at any depth, by its name within the folder."""
        files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}

    def make_folder(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, path: Path, content: bytes, durable: bool = True, is_new: bool = False) -> None:
        """The file is never seen in part. `is_new`: a store keeps a file that is there already."""
        pending = path.with_name(path.name + ".pending")
        pending.write_bytes(content)
        if durable:
            self.sync(pending)
        pending.replace(path)

    def move(self, source: Path, target: Path) -> None:
        """The target is never seen in part. The source is on a disk, or else in the target's own store."""
        self.make_folder(target.parent)
        try:
            source.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.sync(pending := shutil.copyfile(source, target.with_name(f".{target.name}.pending")))
            pending.replace(target)
            source.unlink()

    def link(self, source: Path, target: Path) -> bool:
        """Copies without moving the bytes through this process, and says whether that could be done."""
        with suppress(OSError):
            if storage_of(source) is self:
                os.link(source.resolve(), target)
                return True
        return False

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)

    def remove_tree(self, folder: Path) -> None:
        if folder.exists():
            shutil.rmtree(folder)

    def sync(self, path: Path) -> None:
        from episodio.storage.durability import sync

        sync(path)

    def for_each(self, action: Callable[[Any], object], items: Iterable[Any]) -> None:
        for item in items:
            action(item)


class Store:
    has_cheap_reads = can_rename = has_locks = needs_sync = False

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def open(self, path: Path) -> BinaryIO:
        from episodio.storage.remote_file import RemoteFile

        return cast(BinaryIO, RemoteFile(path))

    def state(self, path: Path) -> tuple[int, str]:
        from episodio.storage.remote_file import require_entry

        entry = require_entry(path)
        return entry.size, entry.mark

    def children(self, folder: Path) -> list[tuple[str, bool]]:
        return [(name, entry.is_folder) for name, entry in listing.children(folder).items()]

    def sizes_under(self, folder: Path) -> dict[str, int]:
        return listing.sizes_under(folder)

    def make_folder(self, folder: Path) -> None:
        if not str(folder).startswith(_WITHOUT_FOLDERS):
            folder.mkdir(parents=True, exist_ok=True)

    def write(self, path: Path, content: bytes, durable: bool = True, is_new: bool = False) -> None:
        self.make_folder(path.parent)
        with suppress(FileExistsError):
            ask(path, "pipe_file", content, **({"mode": "create"} if is_new else {}))
        forget_listings(path)

    def move(self, source: Path, target: Path) -> None:
        self.make_folder(target.parent)
        if not self.link(source, target):
            retrying(target, lambda system, key: system.put_file(str(source), key))
            forget_listings(target)
        storage_of(source).remove(source)

    def link(self, source: Path, target: Path) -> bool:
        system, key = address(target)
        if is_same_store := is_remote(source) and address(source)[0] is system:
            self.make_folder(target.parent)
            ask(source, "cp_file", key)
            forget_listings(target)
        return is_same_store

    def remove(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            ask(path, "rm_file")
        forget_listings(path)

    def remove_tree(self, folder: Path) -> None:
        self.for_each(self.remove, [folder / name for name in self.sizes_under(folder)])
        if not str(folder).startswith(_WITHOUT_FOLDERS) and folder.exists():
            ask(folder, "rm", recursive=True)

    def sync(self, path: Path) -> None:
        pass

    def for_each(self, action: Callable[[Any], object], items: Iterable[Any]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(action, items))


_DISK, _STORE = Disk(), Store()
_WITHOUT_FOLDERS = ("s3", "gs:", "gcs:", "hf:", "az", "abfs")


def storage_of(path: Path) -> Disk | Store:
    return _STORE if is_remote(path) else _DISK
