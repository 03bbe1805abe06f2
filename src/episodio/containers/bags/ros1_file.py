"""A ROS 1 bag. `rosbags` parses the records; its reader is not opened, since that visits every chunk."""

import io
import struct
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.bags.chunks import MISPLACED, Chunk, ChunkedFile
from episodio.containers.bags.file import Channel, entries_of, joined
from episodio.model.errors import Code, DataError

MAGIC = b"#ROSBAG V2.0\n"
_LENGTH = struct.Struct("<I")
_MESSAGE, _INDEX, _CHUNK, _CONNECTION = 2, 4, 5, 7
_IS_MESSAGE = b"op=\x02"


class Ros1File(ChunkedFile):
    def __init__(self, path: Path) -> None:
        from rosbags.rosbag1.reader import Reader, ReaderError

        super().__init__(path)
        stored = self._stored
        if not MAGIC.startswith(stored.read(0, min(stored.size, len(MAGIC)))):
            raise DataError("it is not a ROS bag of version 2.0. Restore it from a good copy.")
        self._parser: Any = Reader(path)
        self._infos: list[Any] = []
        first = stored.size
        with suppress(ReaderError):
            stored.file.seek(len(MAGIC))
            header, size = _record(stored.file)
            first = stored.file.tell() + size
            if header.get("encryptor"):
                raise DataError("the bag is encrypted. Run `rosbag decrypt` on it first.", code=Code.UNFIT)
            if first <= header.get_uint64("index_pos") <= stored.size:
                self._read_summary(header)
                return
        self.is_cut = True
        self._summarise(self._scan(first))

    def _read_summary(self, header: Any) -> None:
        self._stored.file.seek(header.get_uint64("index_pos"))
        for _ in range(header.get_uint32("conn_count")):
            self._add_connection(self._stored.file)
        self._parser.bio = self._stored.file
        self._infos = [self._parser.read_chunk_info() for _ in range(header.get_uint32("chunk_count"))]
        counts: Counter[int] = Counter()
        for info in self._infos:
            counts.update(info.connection_counts)
        self.counts = dict(counts)
        if counts:
            self.span = min(info.start_time for info in self._infos), max(info.end_time for info in self._infos) - 1

    def _add_connection(self, source: Any) -> None:
        self._parser.bio = source
        found = self._parser.read_connection()
        self.channels[found.id] = Channel(
            found.topic, found.msgtype, "ros1", "ros1msg", found.msgdef.data.encode(), bool(found.ext.latching)
        )

    def _read_index(self) -> np.ndarray:
        triples, chunks, channels, counts = [], [], [], []
        for info in sorted(self._infos, key=lambda info: info.pos):
            self._chunks[info.pos] = chunk = self._read_chunk(info.pos)
            position = chunk.start + chunk.size
            for _ in info.connection_counts:
                header, position, size = self._record_at(position)
                channel = header.get_uint32("conn")
                if header.get_uint8("op") != _INDEX or size != 12 * info.connection_counts.get(channel, -1):
                    raise DataError(MISPLACED)
                triples.append(self._stored.read(position, size))
                chunks.append(info.pos)
                channels.append(channel)
                counts.append(size // 12)
                position += size
        seconds, nanoseconds, offsets = np.frombuffer(b"".join(triples), "<u4").reshape(-1, 3).T.astype(np.int64)
        times = seconds * 10**9 + nanoseconds
        return entries_of(times, np.repeat(chunks, counts), offsets, np.repeat(channels, counts))

    def _scan(self, position: int) -> np.ndarray:
        """In file order, as far as the records are whole."""
        from rosbags.rosbag1.reader import ReaderError

        parts, end = [], self._stored.size
        while position < end:
            self._stored.file.seek(position)
            try:
                header, size = _record(self._stored.file)
                start, is_chunk = self._stored.file.tell(), header.get_uint8("op") == _CHUNK
            except ReaderError:
                break
            if is_chunk:
                chunk = self._read_chunk(position)
                if not size or start + size > end:  # The recorder fills in the size when the chunk is done.
                    chunk, size = Chunk(start, end - start, chunk.compression), end - start
                self._chunks[position] = chunk
                parts.append(self._scan_chunk(position, self._content(chunk)))
            position = start + size
        return joined(parts)

    def _scan_chunk(self, position: int, content: bytes) -> np.ndarray:
        from rosbags.rosbag1.reader import ReaderError

        source, times, offsets, channels = io.BytesIO(content), [], [], []
        with suppress(ReaderError):
            while (offset := source.tell()) < len(content):
                header, size = _record(source)
                after, kind = source.tell() + size, header.get_uint8("op")
                if after > len(content) or kind not in (_MESSAGE, _CONNECTION):
                    break
                if kind == _CONNECTION:
                    source.seek(offset)
                    self._add_connection(source)
                elif (channel := header.get_uint32("conn")) in self.channels:
                    times.append(header.get_time("time"))
                    offsets.append(offset)
                    channels.append(channel)
                source.seek(after)
        return entries_of(times, position, offsets, channels)

    def _record_at(self, position: int) -> tuple[Any, int, int]:
        """Its header, and where its data starts and how long that is."""
        head = self._stored.read(position, _LENGTH.unpack(self._stored.read(position, 4))[0] + 8)
        header, size = _record(io.BytesIO(head))
        return header, position + len(head), size

    def _read_chunk(self, position: int) -> Chunk:
        header, start, size = self._record_at(position)
        compression = header.get_string("compression")
        return Chunk(start, size, "" if compression == "none" else compression, header.get_uint32("size"))

    def _messages_in(self, content: bytes, offsets: list[int]) -> list[bytes]:
        messages, unpack = [], _LENGTH.unpack_from
        for offset in offsets:
            while True:  # Some writers' index points at the connection that comes before a topic's first message.
                start = offset + 8 + unpack(content, offset)[0]
                stop = start + unpack(content, start - 4)[0]
                if content.find(_IS_MESSAGE, offset, start) >= 0:
                    break
                if content.find(b"op=\x07", offset, start) < 0:
                    raise DataError(MISPLACED)
                offset = stop
            if stop > len(content):
                raise DataError(MISPLACED)
            messages.append(content[start:stop])
        return messages

    def _message_at(self, position: int) -> bytes:
        header, start, size = self._record_at(position)
        while header.get_uint8("op") == _CONNECTION:
            header, start, size = self._record_at(start + size)
        if header.get_uint8("op") != _MESSAGE:
            raise DataError(MISPLACED)
        return self._stored.read(start, size)


def _record(source: Any) -> tuple[Any, int]:
    """Its header, and the size of the data that follows."""
    from rosbags.rosbag1.reader import Header, read_uint32

    return Header.read(source), read_uint32(source)
