"""The folder beside the destination in which a run works, and the receipts that let it resume."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from episodio.model.errors import UsageError
from episodio.storage.durability import exclusive_lock, sync, write_whole
from episodio.storage.workspace import OUTPUT, PARTS, SCRATCH, Written, checksum

_LOCK, _KEY, _RECEIPTS = "lock", "key", "receipts"


def staging_path(output: Path) -> Path:
    """On the destination's file system, so that publishing is renaming."""
    output = output.resolve() if output.is_dir() else output.parent.resolve() / output.name
    if output.is_dir() and (os.path.ismount(output) or not os.access(output.parent, os.W_OK)):
        return output / ".episodio-staging"
    return output.parent / f".{output.name}.episodio-staging"


class Staging:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.receipts: dict[str, Any] = {}

    def resume(self, key: str) -> None:
        """Keeps the finished tasks of an earlier run with the same key, and nothing else."""
        key_file = self.path / _KEY
        if key_file.exists() and key_file.read_bytes() == key.encode():
            for file in (self.path / _RECEIPTS).glob("*.json"):
                with suppress(ValueError):  # Torn by a crash, so the task runs again.
                    self.receipts[file.stem] = json.loads(file.read_bytes())
        if not self.receipts or not self._is_intact():
            self.clear()
        shutil.rmtree(self.path / SCRATCH, ignore_errors=True)
        for folder in (OUTPUT, PARTS, SCRATCH, _RECEIPTS):
            (self.path / folder).mkdir(exist_ok=True)
        write_whole(key_file, key.encode())

    def _is_intact(self) -> bool:
        released = {name for receipt in self.receipts.values() for name in receipt["released"]}
        files = (file for receipt in self.receipts.values() for file in receipt["files"].items())
        return all(name in released or _matches(self.path / name, *state) for name, state in files)

    def record(self, task: str, result: Any, files: Written, released: Sequence[str] = ()) -> None:
        """Files reach the disk before the receipt that vouches for them."""
        for name, (_, crc) in files.items():
            if crc is None:
                sync(self.path / name)
        text = json.dumps({"result": result, "files": files, "released": [f"{PARTS}/{part}" for part in released]})
        (self.path / _RECEIPTS / f"{task}.json").write_text(text)
        self.receipts[task] = json.loads(text)  # As a resumed run would see it.
        for name in self.receipts[task]["released"]:
            (self.path / name).unlink(missing_ok=True)

    def output_files(self) -> list[str]:
        names = (name for receipt in self.receipts.values() for name in receipt["files"])
        return sorted({name.removeprefix(f"{OUTPUT}/") for name in names if name.startswith(f"{OUTPUT}/")})

    def finished_bytes(self) -> int:
        return sum(size for receipt in self.receipts.values() for size, _ in receipt["files"].values())

    def clear(self) -> None:
        self.receipts = {}
        (self.path / _KEY).unlink(missing_ok=True)
        for entry in sorted(self.path.iterdir(), key=Path.is_file):
            if entry.is_dir():
                shutil.rmtree(entry)
            elif entry.name != _LOCK:
                entry.unlink()


def _matches(path: Path, size: int, crc: int | None) -> bool:
    return path.exists() and path.stat().st_size == size and (crc is None or checksum(path) == crc)


@contextmanager
def claim(output: Path) -> Iterator[Staging]:
    """The staging folder, locked. If it is left empty it goes, with any parents that were made for it."""
    path = staging_path(output)
    made = [path, *(parent for parent in path.parents if not parent.exists())]
    path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive_lock(path / _LOCK))
        except (BlockingIOError, FileNotFoundError):
            raise UsageError(f"Another run is writing {output}. Wait for it, or choose another path.") from None
        try:
            yield Staging(path)
        finally:
            if os.listdir(path) == [_LOCK]:
                if os.name == "nt":  # Windows cannot delete an open file.
                    stack.close()
                with suppress(OSError):
                    (path / _LOCK).unlink()
                    for folder in made:
                        folder.rmdir()
