"""One run at a time. Both kinds of lock raise BlockingIOError when another run holds them."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from episodio.model.errors import DataError
from episodio.storage.changes import make_folder, remove, write_whole
from episodio.storage.durability import boot_mark
from episodio.storage.files import read_bytes
from episodio.storage.remote import address, is_remote, retrying

LEASE_SECONDS = 90


def exclusive_lock(path: Path) -> AbstractContextManager[None]:
    return _lease(path) if is_remote(path) else _system_lock(path)


@contextmanager
def _system_lock(path: Path) -> Iterator[None]:
    """The system releases it however the holder dies."""
    with path.open("ab") as file:
        if sys.platform == "win32":
            import msvcrt

            try:
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            except PermissionError as error:
                raise BlockingIOError from error
        else:
            import fcntl

            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise
            except OSError:  # Lustre and some NFS mounts have no locks.
                with _lease(path.with_suffix(".lease")):
                    yield
                return
            # The last holder may have deleted the file between our open and our lock.
            if not path.exists() or not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise BlockingIOError
        yield


@contextmanager
def _lease(path: Path) -> Iterator[None]:
    """A file that its holder keeps fresh. It lapses with time, or at once if its holder was here and has died."""
    import psutil

    holder = {"machine": _machine(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    holder["run"] = os.urandom(8).hex()

    def content() -> bytes:
        return json.dumps({**holder, "renewed": time.time()}).encode()

    if (other := _read_lease(path)) is None:
        _create(path, content())
    elif _is_held(other):
        raise BlockingIOError
    else:
        write_whole(path, content())
        time.sleep(0.5)  # Two runs may have taken over at once. The later write wins.
    if (_read_lease(path) or {}).get("run") != holder["run"]:
        raise BlockingIOError
    released = threading.Event()

    def renew() -> None:
        while not released.wait(LEASE_SECONDS / 6):
            with suppress(DataError, OSError):
                write_whole(path, content())

    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        released.set()
        renewer.join()
        with suppress(DataError):
            remove(path)


def _machine() -> str:
    import socket

    return f"{socket.gethostname()} {boot_mark()}"


def _create(path: Path, content: bytes) -> None:
    if not is_remote(path):
        return write_whole(path, content)
    system, key = address(path)
    make_folder(path.parent)
    with suppress(FileExistsError):
        retrying(path, lambda: system.pipe_file(key, content, mode="create"))


def _read_lease(path: Path) -> dict[str, Any] | None:
    try:
        return json.loads(read_bytes(path))
    except FileNotFoundError:
        return None


def _is_held(lease: dict[str, Any]) -> bool:
    import psutil

    if lease["machine"] != _machine():
        return time.time() - lease["renewed"] < LEASE_SECONDS
    try:
        process = psutil.Process(lease["pid"])
        return abs(process.create_time() - lease["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
