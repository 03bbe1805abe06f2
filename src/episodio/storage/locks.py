"""One run at a time in a working folder."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from episodio.model.errors import DataError, UsageError
from episodio.storage.backends import storage_of
from episodio.storage.durability import boot_mark

LEASE_SECONDS = 90
_LOCK, _LEASE = "lock", "lock.lease"


@contextmanager
def locked_folder(folder: Path, output: Path) -> Iterator[None]:
    """Makes the folder for work on `output`. If it is left empty it goes, with any parents that were made for it."""
    storage = storage_of(folder)
    made = [folder, *(parent for parent in folder.parents if storage.can_rename and not parent.exists())]
    storage.make_folder(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(_disk_lock(folder, made) if storage.has_locks else _lease(folder / _LOCK))
        except (BlockingIOError, FileNotFoundError) as error:
            if isinstance(error, BlockingIOError) or storage.has_locks:
                raise UsageError(f"Another run is writing {output}. Wait for it, or choose another path.") from None
            raise UsageError(f"The bucket of {output} does not exist. Create it first.") from None
        try:
            yield
        finally:
            stack.close()
            with suppress(DataError, OSError):
                if not storage.has_locks and not storage.sizes_under(folder):
                    storage.remove_tree(folder)


@contextmanager
def _disk_lock(folder: Path, made: list[Path]) -> Iterator[None]:
    """The system releases it however the holder dies."""
    from filelock import lock_descriptor

    with ExitStack() as stack:
        descriptor = stack.enter_context((folder / _LOCK).open("ab")).fileno()
        try:
            is_ours = lock_descriptor(descriptor, blocking=False)
        except OSError:  # Lustre and some NFS mounts have no locks.
            is_ours = stack.enter_context(_lease(folder / _LEASE))
        # The last holder may have deleted the file between our open and our lock.
        if not (is_ours and os.path.samestat(os.fstat(descriptor), (folder / _LOCK).stat())):
            raise BlockingIOError
        try:
            yield
        finally:
            if os.name == "nt":  # Windows cannot delete an open file.
                stack.close()
            with suppress(OSError):
                if set(os.listdir(folder)) <= {_LOCK, _LEASE}:
                    (folder / _LOCK).unlink()
                    stack.close()
                    for empty in made:
                        empty.rmdir()


@contextmanager
def _lease(path: Path) -> Iterator[bool]:
    """A file that its holder keeps fresh. It lapses with time, or at once if its holder was here and has died."""
    import socket

    import psutil

    machine = f"{socket.gethostname()} {boot_mark()}"
    holder = {"machine": machine, "pid": os.getpid(), "started": psutil.Process().create_time()}
    holder["run"], storage = os.urandom(8).hex(), storage_of(path)

    def content() -> bytes:
        return json.dumps({**holder, "renewed": time.time()}).encode()

    if (other := _read_lease(path)) is None:
        storage.write(path, content(), is_new=True)
    elif _is_held(other, machine):
        raise BlockingIOError
    else:
        storage.write(path, content())
        time.sleep(0.5)  # Two runs may have taken over at once. The later write wins.
    if (_read_lease(path) or {}).get("run") != holder["run"]:
        raise BlockingIOError
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(DataError, OSError):
                storage.write(path, content())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        released.set()
        renewer.join()
        with suppress(DataError):
            storage.remove(path)


def _read_lease(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(storage_of(path).read(path))
    except FileNotFoundError:
        return None


def _is_held(lease: dict[str, Any], machine: str) -> bool:
    import psutil

    if lease["machine"] != machine:
        return time.time() - lease["renewed"] < LEASE_SECONDS
    try:
        process = psutil.Process(lease["pid"])
        return abs(process.create_time() - lease["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
