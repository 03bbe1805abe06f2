"""The chunks in which ROS 1 bags and MCAP files keep their messages."""

import bz2
from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from episodio.containers.bags.file import BagFile, Stored
from episodio.model.errors import Code, DataError
from episodio.model.limits import limit, require_within
from episodio.storage.cache import LruCache

MISPLACED = "the bag's index does not lead to a message. Restore the bag from a good copy."
_USUAL_CHUNK = 2 << 20
_WORTH_A_CHUNK = 32  # Messages. Fewer are read one by one, where the chunk is not compressed.
# For all files together, so that memory does not grow with their number.
_INFLATED, _LARGE_INFLATED = LruCache(64), LruCache(4)


class Chunk(NamedTuple):
    start: int  # Of its records in the file.
    size: int  # As stored.
    compression: str = ""
    full_size: int = 0  # 0 where it is cut off.
    checksum: int = 0  # 0 where there is none.


class ChunkedFile(BagFile):
    """An entry's `chunk` is where the chunk's record starts, and `offset` is within its decompressed content."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._stored = Stored(path)
        self._chunks: dict[int, Chunk] = {}
        self._identity = object()

    @abstractmethod
    def _read_chunk(self, position: int) -> Chunk: ...

    @abstractmethod
    def _messages_in(self, content: bytes, offsets: list[int]) -> list[bytes]: ...

    @abstractmethod
    def _message_at(self, position: int) -> bytes: ...

    def read(self, chunk: int, offsets: list[int]) -> Iterable[bytes]:
        found = self._chunks.get(chunk) or self._chunks.setdefault(chunk, self._read_chunk(chunk))
        if found.compression:
            cache = _INFLATED if 0 < found.full_size < _USUAL_CHUNK else _LARGE_INFLATED
            content = cache.get((self._identity, chunk), partial(self._content, found))
        elif found.checksum or len(offsets) >= _WORTH_A_CHUNK:
            content = self._content(found)
        else:
            return [self._message_at(found.start + offset) for offset in offsets]
        if found.checksum:
            self._chunks[chunk] = found._replace(checksum=0)  # Once is enough.
        return self._messages_in(content, offsets)

    def _content(self, chunk: Chunk) -> bytes:
        from isal.isal_zlib import crc32

        require_within("record", chunk.full_size)
        content = self._stored.read(chunk.start, chunk.size)
        if chunk.compression:
            content = decompress(chunk.compression, content, chunk.full_size or limit("record"))
        if len(content) < chunk.full_size or (chunk.checksum and crc32(content) != chunk.checksum):
            raise DataError(f"the chunk at byte {chunk.start:,} is damaged. Restore the bag from a good copy.")
        return content


def decompress(compression: str, stored: bytes, most: int) -> bytes:
    """As a stream, so that a chunk that is cut off gives what it has."""
    import lz4.frame
    import zstandard

    if compression == "bz2":
        return bz2.BZ2Decompressor().decompress(stored, most)
    if compression == "lz4":
        return lz4.frame.LZ4FrameDecompressor().decompress(stored, min(most, 256 * len(stored)))
    if compression == "zstd":
        reader = zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True)
        blocks = [b""]
        while most and (block := reader.read(min(most, 16 << 20))):
            blocks, most = [*filter(None, blocks), block], most - len(block)
        return b"".join(blocks)
    raise DataError(f"its chunks are compressed as {compression!r}, which is not supported.", code=Code.UNFIT)
