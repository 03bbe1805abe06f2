"""Deflate, through the fastest library for each direction: ISA-L to compress, libdeflate to inflate."""

from typing import Any

import deflate
import numpy as np
from isal import isal_zlib

from episodio.model.errors import DataError
from episodio.model.limits import require_within

LEVEL = 1  # Level 3 takes twice as long, for 4% fewer bytes.
_FIRST_BYTES, _PIECE_BYTES = 8, 1 << 22
_BEST_RATIO = 1032


class Compressor:
    """Its bytes depend on the input alone.

    ISA-L's fast loop (2.32) hashes a memory address when it starts a stream, which changes an occasional stream
    from run to run. A first block that is too short for that loop goes round it.
    """

    def __init__(self, is_raw: bool = False) -> None:
        self._stream, self._is_new = isal_zlib.compressobj(LEVEL, wbits=-15 if is_raw else 15), True

    def compress(self, data: Any) -> bytes:
        if not self._is_new:
            return self._stream.compress(data)
        self._is_new, stream, content = False, self._stream, np.frombuffer(data, np.uint8).data
        first = stream.compress(content[:_FIRST_BYTES]) + stream.flush(isal_zlib.Z_SYNC_FLUSH)
        return first + stream.compress(content[_FIRST_BYTES:])

    def flush(self) -> bytes:
        return self._stream.flush()


def zlib_compress(data: Any) -> bytes:
    compressor = Compressor()
    return compressor.compress(data) + compressor.flush()


def zlib_decompress(data: bytes, size: int | None = None) -> bytes:
    """It stops at `size`, the number of bytes expected, or else at the limit on arrays."""
    stream, pieces, total = isal_zlib.decompressobj(), [], 0
    while not stream.eof:
        pieces.append(stream.decompress(data, _PIECE_BYTES))
        data, total = stream.unconsumed_tail, total + len(pieces[-1])
        if not (pieces[-1] or stream.eof) or (size is not None and total > size):
            raise DataError("its zlib stream does not hold the declared values. Restore the file from a good copy.")
        require_within("array", total)
    return b"".join(pieces)


def raw_decompress(data: bytes, size: int) -> bytearray:
    if size > _BEST_RATIO * len(data):
        raise DataError(f"{len(data)} bytes cannot inflate to {size}. Restore the file from a good copy.")
    inflated = deflate.deflate_decompress(data, size)
    if len(inflated) != size:
        raise DataError(f"it inflates to {len(inflated)} bytes instead of {size}. Restore the file from a good copy.")
    return inflated


def raw_prefix(data: bytes, size: int) -> bytes:
    """The first bytes of a stream of which `data` may be only the start."""
    return isal_zlib.decompressobj(-15).decompress(data, size)
