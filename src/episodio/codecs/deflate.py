"""Deflate, through the fastest library for each direction: ISA-L to compress, libdeflate to inflate."""

from typing import Any

import deflate
from isal import isal_zlib

from episodio.model.errors import DataError

LEVEL = 1  # Level 3 takes twice as long, for 4% fewer bytes.


def zlib_compress(data: Any) -> bytes:
    return isal_zlib.compress(data, LEVEL)


def zlib_decompress(data: bytes) -> bytes:
    return isal_zlib.decompress(data)


def raw_compressor() -> Any:
    return isal_zlib.compressobj(LEVEL, wbits=-15)


def raw_decompress(data: bytes, size: int) -> bytearray:
    inflated = deflate.deflate_decompress(data, size)
    if len(inflated) != size:
        raise DataError(f"it inflates to {len(inflated)} bytes instead of {size}. Restore the file from a good copy.")
    return inflated


def raw_prefix(data: bytes, size: int) -> bytes:
    """The first bytes of a stream of which `data` may be only the start."""
    return isal_zlib.decompressobj(-15).decompress(data, size)


def crc32(data: Any) -> int:
    return isal_zlib.crc32(data)
