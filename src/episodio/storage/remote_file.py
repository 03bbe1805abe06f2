"""A remote object as a seekable file that fetches little more than is read."""

import io
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from episodio.storage.remote import address, retrying

_LEAST, _MOST = 4 << 10, 4 << 20  # Bytes a request.
_AHEAD = 4  # Requests in flight, once a reader is plainly streaming.
_KEPT = 8


@cache
def _fetchers(process: int) -> ThreadPoolExecutor:
    """One pool a process, since threads do not survive a fork."""
    return ThreadPoolExecutor(32, thread_name_prefix="episodio-fetch")


class RemoteFile(io.RawIOBase):
    """Read-ahead grows with the length of the current run of reads, so hopping between headers stays cheap."""

    def __init__(self, path: Path) -> None:
        self._path, (self._system, self._key) = path, address(path)
        self._size = retrying(path, lambda: self._system.size(self._key))
        self._position = self._run_start = self._run_end = 0
        self._spans: deque[tuple[int, int, Future[bytes]]] = deque()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        content = self.read(memoryview(buffer).nbytes)
        memoryview(buffer).cast("B")[: len(content)] = content
        return len(content)

    def read(self, size: int | None = -1) -> bytes:
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if start != self._run_end:
            self._run_start = start
        # A quarter of what the run has read: the waste is bounded by that share, whatever comes next.
        ahead = min((start - self._run_start) // 4, _AHEAD * _MOST) if stop - start >= 64 else 0
        pieces = []
        while self._position < stop:
            self._request(self._position, min(stop, self._position + _AHEAD * _MOST), stop + ahead)
            first, last, pending = next(span for span in self._spans if span[0] <= self._position < span[1])
            pieces.append(pending.result()[self._position - first : stop - first])
            self._position = min(last, stop)
            while len(self._spans) > _KEPT + _AHEAD and not self._spans[0][0] <= self._position < self._spans[0][1]:
                self._spans.popleft()
        self._run_end = self._position
        return b"".join(pieces)

    def _request(self, start: int, needed: int, wanted: int) -> None:
        """Starts whatever fetches are lacking for start:needed. They may run on to `wanted`."""
        wanted = min(wanted, needed + _AHEAD * _MOST, self._size)
        while start < needed or wanted - start >= _MOST:
            covered = next((last for first, last, _ in self._spans if first <= start < last), None)
            if covered is None:
                covered = min(max(wanted + 64, start + _LEAST), start + _MOST, self._size)
                self._spans.append((start, covered, _fetchers(os.getpid()).submit(self._fetch, start, covered)))
            start = covered

    def _fetch(self, start: int, stop: int) -> bytes:
        def request() -> bytes:
            content = self._system.cat_file(self._key, start=start, end=stop)
            if len(content) != stop - start:
                raise ConnectionError(f"got {len(content)} of {stop - start} bytes")
            return content

        return retrying(self._path, request)
