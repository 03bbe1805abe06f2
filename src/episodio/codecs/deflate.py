"""Deflate, through the fastest library for each direction: ISA-L to compress, libdeflate to inflate."""

from typing import Any

import deflate
from isal import isal_zlib

from episodio.model.errors import DataError
from episodio.model.limits import require_within

LEVEL = 1  # Level 3 takes twice as long, for 4% fewer bytes.
_PIECE_BYTES = 1 << 22
_BEST_RATIO = 1032


def zlib_compress(data: Any) -> bytes:
    return isal_zlib.compress(data, LEVEL)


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


def raw_compressor() -> Any:
    return isal_zlib.compressobj(LEVEL, wbits=-15)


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


def crc32(data: Any) -> int:
    return isal_zlib.crc32(data)
