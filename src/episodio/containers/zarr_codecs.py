"""The codecs of zarr chunks, through numcodecs."""

import re
from functools import cache
from importlib import import_module
from typing import Any

from episodio.codecs import images
from episodio.model.errors import DataError

# Named one by one, because numcodecs also has codecs that unpickle.
_SAFE = re.compile(
    "blosc|zlib|gzip|zstd|lz4|bz2|lzma|delta|shuffle|packbits|bitround|quantize|fixedscaleoffset|astype"
    "|crc32|crc32c|adler32|fletcher32|vlen-utf8|vlen-bytes|imagecodecs_(jpegxl|jpeg2k|jpeg|png)"
)
_SIZE_FIELD = {"blosc": slice(4, 8), "lz4": slice(0, 4)}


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
    if name in ("zlib", "gzip", "bz2", "lzma"):
        stream = _stream(config)
        content = stream.decompress(data, most + 1)
        is_sound = stream.eof and len(content) <= most
    elif name.startswith("vlen-"):
        is_sound = int.from_bytes(bytes(data[:4]), "little") == values
    else:
        is_sound = _declared_size(name, data) <= most
        if name == "blosc":
            is_sound &= int.from_bytes(data[12:16], "little") == len(data) >= 16
    if not is_sound:
        raise DataError("it is cut short or damaged. Restore it from a good copy.")
    return content if name in ("zlib", "gzip", "bz2", "lzma") else codec(config).decode(data)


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
    return int.from_bytes(data[start : start + (is_one_segment, 2, 4, 8)[descriptor >> 6]], "little")


@cache
def _numcodecs() -> Any:
    import numcodecs.blosc

    numcodecs.blosc.use_threads = False  # Its threads order blocks by chance, so the bytes would vary between runs.
    return numcodecs


@cache
def _register_image_codecs() -> None:
    from imagecodecs.numcodecs import register_codecs

    register_codecs(verbose=False)
