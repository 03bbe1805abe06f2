"""Getting files onto the disk. An object store needs none of this."""

import errno
import os
import sys
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SYNCS_AT_ONCE = 16
_STARTS_WRITEBACK = hasattr(os, "posix_fadvise")


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's names, are on the disk."""
    if sys.platform == "win32" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
    try:
        _flush(descriptor)
    except OSError:
        if not path.is_dir():  # Some network file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _flush(descriptor: int) -> None:
    if sys.platform == "darwin":  # There, fsync leaves the bytes in the drive's own cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # As on network file systems.
                raise
    os.fsync(descriptor)


def sync_staged(path: Path) -> None:
    """Deletes the file if that fails. A lost write is reported only once, so a resumed run would trust it."""
    try:
        sync(path)
    except OSError:
        with suppress(OSError):
            path.unlink()
        raise


def sync_all_staged(paths: Iterable[Path]) -> None:
    """Several at a time, so that they share the disk's flushes."""
    with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:
        pending = iter(paths)
        while some := list(islice(pending, 1024)):
            list(pool.map(sync_staged, some))


def start_writeback(path: Path) -> None:
    """Asks the system to start writing the file out, so that a later sync has little to wait for."""
    if _STARTS_WRITEBACK:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Flusher(ThreadPoolExecutor):
    """Writeback only reaches the disk's own cache. A sync of any file empties that, so one runs beside the work."""

    _latest: Future[None] | None = None

    def offer(self, staged: Path) -> None:
        if _STARTS_WRITEBACK and (self._latest is None or self._latest.done()):
            self.wait()
            self._latest = self.submit(sync_staged, staged)

    def wait(self) -> None:
        """Raises what the latest sync did."""
        if self._latest:
            self._latest.result()


def boot_mark() -> str:
    """Differs after a restart, which is when unsynced files may have been lost."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        import psutil

        return str(round(psutil.boot_time()))
