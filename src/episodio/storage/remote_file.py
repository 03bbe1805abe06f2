"""A remote object as a seekable file that fetches little more than is read, and not again when it is reopened."""

import errno
import io
import os
import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from episodio.model.errors import Code, DataError
from episodio.storage import listing
from episodio.storage.remote import ask, kind_of, retrying

_LEAST, _MOST = 4 << 10, 4 << 20  # Bytes a request.
_AHEAD = 4  # Requests in flight, once a reader is plainly streaming.
_KEPT_BYTES = 64 << 20  # A process, on top of each open file's read-ahead.


@dataclass(eq=False)
class _Span:
    start: int
    stop: int
    content: Future[bytes]


class _Fetched:
    """The ranges that a process has lately fetched. Those of one object never overlap."""

    def __init__(self) -> None:
        self.open_files: WeakSet[RemoteFile] = WeakSet()
        self._pool, self._lock = ThreadPoolExecutor(32, thread_name_prefix="episodio-fetch"), threading.Lock()
        self._spans: dict[Hashable, list[_Span]] = {}
        self._recent: OrderedDict[_Span, Hashable] = OrderedDict()
        self._bytes = 0

    def span(self, name: Hashable, start: int, stop: int, fetch: Callable[[int, int], bytes]) -> _Span:
        """The span that holds `start`. A new one runs to `stop`, or to the next that is known."""
        with self._lock:
            spans = self._spans.setdefault(name, [])
            at = bisect_right(spans, start, key=lambda span: span.start)
            if at and start < (known := spans[at - 1]).stop:
                if not (known.content.done() and known.content.exception()):
                    self._recent.move_to_end(known)
                    return known
                known.content = self._pool.submit(fetch, known.start, known.stop)
                return known
            stop = min(stop, spans[at].start) if at < len(spans) else stop
            spans.insert(at, span := _Span(start, stop, self._pool.submit(fetch, start, stop)))
            self._recent[span] = name
            self._bytes += max(stop - start, _LEAST)
            while self._bytes > _KEPT_BYTES + len(self.open_files) * (_AHEAD + 1) * _MOST:
                oldest, owner = self._recent.popitem(last=False)
                self._bytes -= max(oldest.stop - oldest.start, _LEAST)
                self._spans[owner].remove(oldest)
                if not self._spans[owner]:
                    del self._spans[owner]
            return span


@cache
def _fetched(process: int) -> _Fetched:
    """One a process, since threads do not survive a fork."""
    return _Fetched()


def require_entry(path: Path) -> listing.Entry:
    if (entry := listing.entry(path)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return entry


def read_whole(path: Path) -> bytes:
    return RemoteFile(path).read() if listing.is_watched(path) else ask(path, "cat_file")


class RemoteFile(io.RawIOBase):
    """Read-ahead grows with the length of the current run of reads, so hopping between headers stays cheap."""

    def __init__(self, path: Path) -> None:
        entry = require_entry(path)
        if entry.is_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
        self._path, self._size = path, entry.size
        self._name = (str(path), entry) if entry.mark else object()
        self._position = self._run_start = self._run_end = 0
        _fetched(os.getpid()).open_files.add(self)

    def close(self) -> None:
        _fetched(os.getpid()).open_files.discard(self)
        super().close()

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
            span = self._request(self._position, min(stop, self._position + _AHEAD * _MOST), stop + ahead)
            pieces.append(span.content.result()[self._position - span.start : stop - span.start])
            self._position = min(span.stop, stop)
        self._run_end = self._position
        return b"".join(pieces)

    def _request(self, start: int, needed: int, wanted: int) -> _Span:
        """Starts whatever fetches are lacking for start:needed, and gives the first. They may run on to `wanted`."""
        wanted, spans = min(wanted, start + _AHEAD * _MOST, self._size), []
        while start < needed or wanted - start >= _MOST:
            stop = min(max(wanted + 64, start + _LEAST), start + _MOST, self._size)
            spans.append(_fetched(os.getpid()).span(self._name, start, stop, self._fetch))
            start = spans[-1].stop
        return spans[0]

    def _fetch(self, start: int, stop: int) -> bytes:
        def request(system: Any, key: str) -> bytes:
            if kind_of(self._path) == "hf" and not key.startswith("buckets/"):
                content = _hub_range(system, key, start, stop)
            else:
                content = system.cat_file(key, start=start, end=stop)
            if len(content) != stop - start:
                raise ConnectionError(f"got {len(content)} of {stop - start} bytes")
            return content

        try:
            return retrying(self._path, request)
        except FileNotFoundError:
            problem = "the store listed this file, and now does not find it. Run the same command again."
            raise DataError(problem, self._path, Code.TRANSIENT) from None


def _hub_range(system: Any, key: str, start: int, stop: int) -> bytes:
    """The Hub's file system would list the folder, and read 5 MB ahead, for each range."""
    from huggingface_hub import constants, hf_hub_url
    from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff  # type: ignore[attr-defined]

    file = system.resolve_path(key)
    url = hf_hub_url(
        file.repo_id, file.path_in_repo, repo_type=file.repo_type, revision=file.revision, endpoint=system.endpoint
    )
    headers = {**build_hf_headers(token=system.token), "Range": f"bytes={start}-{stop - 1}"}
    response = http_backoff("GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
    hf_raise_for_status(response)
    return response.content
