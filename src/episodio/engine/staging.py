"""The hidden folder in which a run works, and the receipts that let it resume."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from episodio.storage.backends import storage_of
from episodio.storage.durability import Flusher, boot_mark, start_writeback, sync_staged
from episodio.storage.files import entries, file_state, read_bytes
from episodio.storage.listing import STAGING
from episodio.storage.locks import locked_folder
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import OUTPUT, PARTS, SCRATCH, Written, checksum

COMMIT = "commit.json"
_KEY, _RECEIPTS = "key", "receipts"
_FOLDERS = (OUTPUT, PARTS, SCRATCH, _RECEIPTS)
_SYNC_SECONDS = 30


def staging_path(output: Path, is_one_file: bool, name: str = STAGING) -> Path:
    """On the destination's file system, so that publishing is renaming. In a store, under the destination's prefix."""
    is_inside = not is_one_file
    if storage_of(output).can_rename:
        output = output.resolve() if output.is_dir() else output.parent.resolve() / output.name
        is_inside = output.is_dir() and (os.path.ismount(output) or not os.access(output.parent, os.W_OK))
    return output / f".{name}" if is_inside else output.parent / f".{output.name}.{name}"


class Staging:
    """A receipt is written as soon as its task ends, and the task's files are synced some seconds later.

    Until then it names the machine's current boot. A killed process loses nothing, and a power cut those seconds.
    """

    def __init__(self, path: Path, flusher: Flusher) -> None:
        self.path, self.storage, self._flusher = path, storage_of(path), flusher
        self.receipts: dict[str, Any] = {}
        self._boot = boot_mark() if self.storage.needs_sync else None
        self._unsynced: list[str] = []
        self._synced_at = time.monotonic()

    def resume(self, key: str) -> None:
        """Keeps the finished tasks of an earlier run with the same key, and nothing else."""
        if self.read(_KEY) == key.encode():
            self.storage.for_each(self._load, entries(self.path / _RECEIPTS)[0])
            self._discard_damaged()
        if not self.receipts:
            self.clear()
        self.storage.remove_tree(self.path / SCRATCH)
        for folder in _FOLDERS:
            self.storage.make_folder(self.path / folder)
        self.storage.write(self.path / _KEY, key.encode(), durable=False)
        self._unsynced = [task for task, receipt in self.receipts.items() if receipt["unsynced_in"]]

    def read(self, name: str) -> bytes | None:
        try:
            return read_bytes(self.path / name)
        except FileNotFoundError:
            return None

    def _load(self, file: Path) -> None:
        with suppress(ValueError):  # Torn by a crash, so the task runs again.
            receipt = json.loads(read_bytes(file))
            if file.suffix == ".json" and receipt["unsynced_in"] in (None, self._boot):
                self.receipts[file.stem] = receipt

    def _released(self) -> set[str]:
        return {name for receipt in self.receipts.values() for name in receipt["released"]}

    def _discard_damaged(self) -> None:
        sizes = self.storage.sizes_under(self.path)

        def is_whole(name: str, size: int, crc: int | None) -> bool:
            return sizes.get(name) == size and (crc is None or checksum(self.path / name) == crc)

        released = self._released()
        for task, receipt in list(self.receipts.items()):
            if not all(name in released or is_whole(name, *state) for name, state in receipt["files"].items()):
                if released:  # Doing it again may need parts that are gone.
                    self.receipts = {}
                    return
                del self.receipts[task]

    def record(self, task: str, result: Any, files: Written, released: Sequence[str] = ()) -> None:
        """`released` are the parts that no task needs any more."""
        parts = [f"{PARTS}/{part}" for part in released]
        receipt = {"result": result, "files": files, "released": parts, "unsynced_in": self._boot}
        self.receipts[task] = json.loads(json.dumps(receipt))  # As a resumed run would see it.
        if parts:
            self._sync(task)
        else:
            self._save(task)
            self._unsynced.append(task)
            for name, (_, crc) in files.items() if self._boot else ():
                if crc is None:  # Here and not in the task, because the call waits whenever the disk is behind.
                    start_writeback(self.path / name)
                    if name.startswith(OUTPUT):  # A part may be adopted or released meanwhile.
                        self._flusher.offer(self.path / name)
        self.storage.for_each(self.storage.remove, [self.path / name for name in parts])
        if self._boot and time.monotonic() - self._synced_at > _SYNC_SECONDS:
            while self._unsynced:
                self._sync(self._unsynced.pop())
            self._synced_at = time.monotonic()

    def _sync(self, task: str) -> None:
        for name, (_, crc) in self.receipts[task]["files"].items():
            if crc is None and self.storage.needs_sync:
                with suppress(FileNotFoundError):  # A part that has been released.
                    sync_staged(self.path / name)
        self.receipts[task]["unsynced_in"] = None
        self._save(task)

    def _save(self, task: str) -> None:
        content = json.dumps(self.receipts[task]).encode()
        self.storage.write(self.path / _RECEIPTS / f"{task}.json", content, durable=False)

    def require_no_failed_sync(self) -> None:
        """Waits for the one that runs beside the work."""
        self._flusher.wait()

    def output_files(self) -> list[str]:
        """The dataset's files. Any other that an interrupted task left among them is removed."""
        self.require_no_failed_sync()
        sizes = self._recorded_sizes(OUTPUT)
        found = self.storage.sizes_under(self.path / OUTPUT)
        for name in found.keys() - sizes.keys():
            self.storage.remove(self.path / OUTPUT / name)
        for name, size in sizes.items():
            if found.get(name) != size:
                raise _changed(self.path / OUTPUT / name)
        return sorted(sizes)

    def part_sizes(self) -> dict[str, int]:
        return self._recorded_sizes(PARTS)

    def _recorded_sizes(self, folder: str) -> dict[str, int]:
        """As their tasks wrote them, for the folder's files that have not been released."""
        released = self._released()
        return {
            name.removeprefix(f"{folder}/"): size
            for receipt in self.receipts.values()
            for name, (size, _) in receipt["files"].items()
            if name.startswith(folder) and name not in released
        }

    def require_parts(self, sizes: Mapping[str, int]) -> None:
        """For once they have been read. Some are read to their end, so a cut would pass for fewer episodes."""

        def require(name: str) -> None:
            if file_state(path := self.path / PARTS / name)[0] != sizes[name]:
                raise _changed(path)

        forget_listings(self.path)
        self.storage.for_each(require, sizes)

    def finished_bytes(self) -> int:
        return sum(size for receipt in self.receipts.values() for size, _ in receipt["files"].values())

    def clear(self) -> None:
        self.receipts = {}
        self.storage.remove(self.path / _KEY)
        for folder in _FOLDERS:
            self.storage.remove_tree(self.path / folder)
        for name in (f"{_KEY}.pending", f"{COMMIT}.pending", COMMIT):
            self.storage.remove(self.path / name)


@contextmanager
def claim(output: Path, is_one_file: bool) -> Iterator[Staging]:
    """The staging folder, locked."""
    path = staging_path(output, is_one_file)
    with locked_folder(path, output), Flusher(1) as flusher:
        yield Staging(path, flusher)


def _changed(path: Path) -> OSError:
    return OSError(0, "it changed during the run; every worker must see this folder", str(path))
