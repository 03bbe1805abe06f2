"""What each container gives: a summary, an index of its messages, and the messages by position."""

import os
import re
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from episodio.model.errors import DataError
from episodio.model.limits import require_within
from episodio.storage.files import has_suffix, open_file
from episodio.storage.remote import is_remote

# `time` is the recorder's, in nanoseconds. `chunk` and `offset` mean what the container says.
ENTRY = np.dtype([("time", "i8"), ("chunk", "i8"), ("offset", "i8"), ("channel", "i4"), ("file", "i4")])
WRAPPED = (".zstd", ".zst")
_BLOCK = 1 << 20


class Channel(NamedTuple):
    """The messages of one publisher, or of one topic."""

    topic: str
    type: str
    encoding: str  # "ros1", "cdr", "protobuf", "json", ...
    language: str = ""  # Of the definition: "ros1msg", "ros2msg", "ros2idl", "protobuf", ...
    definition: bytes = b""
    is_latched: bool = False


class BagFile(ABC):
    """Opening reads the summary alone, unless there is none. Threads share it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.channels: dict[int, Channel] = {}
        self.counts: dict[int, int] = {}
        self.span: tuple[int, int] | None = None  # The first and the last message's time.
        self.is_cut = False  # The rest then describes the messages that are whole.
        self.metadata: dict[str, str] = {}
        self.attachments: list[str] = []
        self._entries: np.ndarray | None = None

    def index(self) -> np.ndarray:
        """An ENTRY for each message, in the order in which each channel's were written."""
        return self._read_index() if self._entries is None else self._entries

    def count_messages(self) -> None:  # noqa: B027
        """Sets `counts` and `span`, in a container that has no summary to say them."""

    def _summarise(self, entries: np.ndarray) -> None:
        """For a file whose messages had to be found by a scan."""
        channels, counts = np.unique(entries["channel"], return_counts=True)
        self._entries, self.counts = entries, dict(zip(channels.tolist(), counts.tolist(), strict=True))
        self.span = (int(entries["time"].min()), int(entries["time"].max())) if len(entries) else None

    @abstractmethod
    def _read_index(self) -> np.ndarray: ...

    @abstractmethod
    def read(self, chunk: int, offsets: list[int]) -> Iterable[bytes]:
        """Messages of one chunk."""


def entries_of(times: Any, chunks: Any, offsets: Any, channels: Any) -> np.ndarray:
    entries = np.zeros(len(times), ENTRY)
    entries["time"], entries["chunk"], entries["offset"], entries["channel"] = times, chunks, offsets, channels
    return entries


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """As np.concatenate, which is slow to compare the fields of thousands of arrays."""
    return np.frombuffer(bytearray().join(part.tobytes() for part in parts), ENTRY)


def unwrapped_blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes, decompressed if rosbag2 compressed it whole. One that is cut off gives what it has."""
    import zstandard

    with open_file(path) as file:
        source: Any = file
        if has_suffix(path, *WRAPPED):
            source = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        yield from iter(lambda: source.read(_BLOCK), b"")


class Stored:
    """A file's bytes by position, for any thread. `file` is for a library to read the summary from."""

    def __init__(self, path: Path) -> None:
        is_wrapped = has_suffix(path, *WRAPPED)
        self.file: IO[bytes] = tempfile.TemporaryFile() if is_wrapped else open_file(path)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        if is_wrapped:
            self.file.writelines(unwrapped_blocks(path))
        self.size = self.file.seek(0, os.SEEK_END)
        self.file.seek(0)
        self._lock = threading.Lock()
        self._descriptor = self.file.fileno() if hasattr(os, "pread") and (is_wrapped or not is_remote(path)) else None

    def read(self, start: int, size: int) -> bytes:
        if size < 0 or start + size > self.size:
            raise DataError("a record runs past the end of the file. Restore the bag from a good copy.")
        if size > _BLOCK:
            require_within("record", size)
        if self._descriptor is not None:
            return os.pread(self._descriptor, size, start)
        with self._lock:
            self.file.seek(start)
            return self.file.read(size)


def is_durable(profiles: object) -> bool:
    """Whether ROS 2's quality of service makes a topic latched."""
    return re.search(r"durability'?: '?(1|transient_local)\b", str(profiles)) is not None
