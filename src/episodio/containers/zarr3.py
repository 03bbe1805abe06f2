"""What zarr format 3 does otherwise than format 2: its description of an array, and shards."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from fastcrc import crc32

from episodio.model.errors import Code, DataError
from episodio.model.limits import require_within

_TEXT_TYPES = {"string": "O", "bytes": "O", "variable_length_bytes": "O"}
_FIXED_TEXT = {"fixed_length_utf32": ("U", 4), "null_terminated_bytes": ("S", 1)}


def _named(entry: Any) -> tuple[str, dict[str, Any]]:
    return (entry, {}) if isinstance(entry, str) else (entry["name"], entry.get("configuration", {}))


def _unfit(what: str) -> DataError:
    return DataError(f"it uses {what}, which is not read here. Save it with zarr's defaults.", code=Code.UNFIT)


class Sharding(NamedTuple):
    """Chunks packed in one file, with an index of their offsets and sizes."""

    counts: tuple[int, ...]  # Of the chunks in a shard, along each axis.
    is_index_first: bool
    has_checksum: bool
    byte_order: str

    def places(self, read: Callable[[int, int], bytes]) -> np.ndarray:
        """`read` takes an offset, which is from the end if negative, and a size. An absent chunk has the size -1."""
        size = 16 * prod(self.counts) + 4 * self.has_checksum
        require_within("array", size)
        data = read(0 if self.is_index_first else -size, size)
        if len(data) != size:
            raise DataError("it is cut short. Restore it from a good copy.")
        stored = np.frombuffer(without_checksum(data) if self.has_checksum else data, f"{self.byte_order}i8")
        if (stored < -1).any():
            raise DataError("its index is damaged. Restore it from a good copy.")
        return stored.reshape(*self.counts, 2)


def without_checksum(data: Any) -> bytes:
    content = bytes(data[:-4])
    if len(data) < 4 or crc32.iscsi(content) != int.from_bytes(data[-4:], "little"):
        raise DataError("it fails its CRC check, so it is cut short or damaged. Restore it from a good copy.")
    return content


def as_format_2(described: dict[str, Any]) -> dict[str, Any]:
    """The same array as a .zarray would give it, with `axes`, `chunk_prefix` and `sharding` besides."""
    (grid, layout), (naming, names) = _named(described["chunk_grid"]), _named(described["chunk_key_encoding"])
    if grid != "regular" or naming not in ("default", "v2") or described.get("storage_transformers"):
        raise _unfit("an extension of zarr format 3")
    chunks, codecs, sharding = layout["chunk_shape"], list(map(_named, described["codecs"])), None
    if len(codecs) == 1 and codecs[0][0] == "sharding_indexed":
        shards, config = chunks, codecs[0][1]
        chunks, codecs = config["chunk_shape"], list(map(_named, config["codecs"]))
        sharding = _sharding(shards, config)
    axes, is_big, stages = list(range(len(chunks))), False, list[dict[str, Any]]()
    for name, config in codecs:
        if name == "transpose" and not stages:
            axes = [axes[axis] for axis in config["order"]]
        elif name == "bytes":
            is_big = config.get("endian") == "big"
        elif name in ("transpose", "sharding_indexed"):
            raise _unfit(f"{name} among other codecs")
        else:  # Blosc says in each chunk how it was made.
            stages.append({**({} if name == "blosc" else config), "id": name.removeprefix("numcodecs.")})
    if is_big and any(stage["id"] in ("delta", "astype", "fixedscaleoffset", "quantize") for stage in stages):
        raise _unfit("filters on big-endian numbers")
    dtype, separator = _dtype(described["data_type"]), names.get("separator", "/" if naming == "default" else ".")
    fill = described["fill_value"]
    if dtype.kind == "f" and str(fill).startswith("0x"):
        fill = np.array(int(fill, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return {
        "shape": described["shape"],
        "chunks": chunks,
        "dtype": dtype.newbyteorder(">" if is_big else "<"),
        "compressor": None,
        "filters": stages,
        "fill_value": fill,
        "dimension_separator": separator,
        "chunk_prefix": ["c"] if naming == "default" else [],
        "axes": axes,
        "sharding": sharding,
    }


def _sharding(shards: Sequence[int], config: dict[str, Any]) -> Sharding:
    codecs = dict(map(_named, config["index_codecs"]))
    if other := codecs.keys() - {"bytes", "crc32c"}:
        raise _unfit(f"{min(other)} for the index of a shard")
    pairs = list(zip(shards, config["chunk_shape"], strict=True))
    if any(inner < 1 or outer < 1 or outer % inner for outer, inner in pairs):
        raise DataError("its shards and chunks do not agree. Restore the store from a good copy.")
    order = ">" if codecs.get("bytes", {}).get("endian") == "big" else "<"
    counts = tuple(outer // inner for outer, inner in pairs)
    return Sharding(counts, config.get("index_location") == "start", "crc32c" in codecs, order)


def _dtype(described: Any) -> np.dtype:
    name, config = _named(described)
    if name in _FIXED_TEXT:
        kind, width = _FIXED_TEXT[name]
        return np.dtype(f"{kind}{config['length_bytes'] // width}")
    if name not in _TEXT_TYPES and not name.startswith(("bool", "int", "uint", "float")):
        raise _unfit(f"the type {name}")
    return np.dtype(_TEXT_TYPES.get(name, name))
