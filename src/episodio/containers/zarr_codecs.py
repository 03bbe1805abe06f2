"""The codecs of zarr chunks, through numcodecs."""

import re
import struct
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.containers.zarr3 import without_checksum
from episodio.model.errors import DataError

# Named one by one, because numcodecs also has codecs that unpickle.
_SAFE = re.compile(
    "blosc|zlib|gzip|zstd|lz4|bz2|lzma|delta|shuffle|packbits|bitround|quantize|fixedscaleoffset|astype"
    "|crc32|crc32c|adler32|fletcher32|vlen-utf8|vlen-bytes|imagecodecs_(jpegxl|jpeg2k|jpeg|png)"
)
_SIZE_FIELD = {"blosc": slice(4, 8), "lz4": slice(0, 4)}
_JPEG_2000_SIZES = b"\xff\x4f\xff\x51"
_DAMAGED = "it is cut short or damaged. Restore it from a good copy."


def codec(config: dict[str, Any]) -> Any:
    if not _SAFE.fullmatch(config["id"]):
        raise DataError(f"it uses the codec {config['id']!r}, which is not read here. Save it with Blosc or Zstd.")
    if config["id"].startswith("imagecodecs_"):
        images.imagecodecs(f"The zarr codec {config['id']}")
        _register_image_codecs()
    return _numcodecs().get_codec(dict(config))


def decode(config: dict[str, Any], data: Any, values: int, most: int) -> Any:
    """One stage for a chunk of so many values. Sizes that the data declares are held against `most` bytes first."""
    name = config["id"]
    if name == "crc32c" and config.get("location", "end") == "end":  # numcodecs needs another package for it.
        return without_checksum(data)
    if name == "zstd":
        return _decode_zstd(config, data, most)
    if name.startswith("imagecodecs_"):
        return _decode_image(config, data, most)
    if name in ("zlib", "gzip", "bz2", "lzma"):
        stream = _stream(config)
        content = stream.decompress(data, most + 1)
        is_valid = stream.eof and len(content) <= most
    elif name.startswith("vlen-"):
        is_valid = int.from_bytes(bytes(data[:4]), "little") == values
    else:
        is_valid = _declared_size(name, data) <= most
        if name == "blosc":
            is_valid &= int.from_bytes(data[12:16], "little") == len(data) >= 16
    if not is_valid:
        raise DataError(_DAMAGED)
    return content if name in ("zlib", "gzip", "bz2", "lzma") else codec(config).decode(data)


def _decode_zstd(config: dict[str, Any], data: Any, most: int) -> Any:
    """A frame need not declare its size, and others may follow it. numcodecs bounds those only by a given buffer."""
    if 0 < (size := _declared_size("zstd", data)) <= most:
        with suppress(RuntimeError, ValueError):
            return codec(config).decode(data, np.empty(size, np.uint8))
    import pyarrow as pa

    stream, content = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), bytearray()
    with suppress(OSError):  # Of the decoder: the bytes are in memory.
        while size <= most and len(content) <= most:
            if not (piece := stream.read(1 << 20)):
                return content
            content += piece
    raise DataError(_DAMAGED)


def _decode_image(config: dict[str, Any], data: Any, most: int) -> Any:
    """An image that does not fit the given buffer is refused by its header. Pages left unused cost nothing."""
    if config["id"] == "imagecodecs_jpeg2k":  # This one alone decodes before it looks at the buffer.
        at = bytes(data).index(_JPEG_2000_SIZES)
        right, bottom, left, top, channels = struct.unpack_from(">8x4I16xH", data, at)
        if (right - left) * (bottom - top) * channels > most:
            raise DataError(_DAMAGED)
    decoder = codec(config)
    try:
        return decoder.decode(data, np.empty(most, np.uint8).data)
    except ValueError as error:
        raise DataError(_DAMAGED) from error


def _stream(config: dict[str, Any]) -> Any:
    """numcodecs inflates these without any bound."""
    if config["id"] == "bz2":
        return import_module("bz2").BZ2Decompressor()
    if config["id"] == "lzma":
        kind = config.get("format", 1)
        return import_module("lzma").LZMADecompressor(kind, filters=config.get("filters") if kind == 3 else None)
    return import_module("zlib").decompressobj(31 if config["id"] == "gzip" else 15)


def _declared_size(name: str, data: Any) -> int:
    if name in _SIZE_FIELD:
        return int.from_bytes(data[_SIZE_FIELD[name]], "little")
    if name != "zstd":
        return 0
    descriptor = data[4]
    is_one_segment = descriptor >> 5 & 1
    start = 6 - is_one_segment + (0, 1, 2, 4)[descriptor & 3]
    width = (is_one_segment, 2, 4, 8)[descriptor >> 6]
    return int.from_bytes(data[start : start + width], "little") + 256 * (width == 2)


@cache
def _numcodecs() -> Any:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # Its threads order blocks by chance, so the bytes would vary between runs.
    return numcodecs


@cache
def _register_image_codecs() -> None:
    from imagecodecs.numcodecs import register_codecs

    register_codecs(verbose=False)
