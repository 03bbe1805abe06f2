"""Between the flat lists of an Example and the columns of an episode."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import deflate, images
from episodio.codecs.frames import EncodedFrames, as_files
from episodio.codecs.text import to_bytes, to_text
from episodio.containers import example
from episodio.containers.example import Example, ListKind
from episodio.formats.rlds.features import Leaf
from episodio.model.columns import WINDOW_BYTES, Column, Decoded, Deferred, objects, stretches
from episodio.model.errors import DataError, field_error
from episodio.model.limits import limit, require_within
from episodio.model.schema import TEXT, Field, array_dtype, infer_field

_PROTOBUF_LIMIT = 2**31 - 1
_VARINT_STEPS = np.array([1 << bits for bits in range(7, 64, 7)], np.uint64)


def field_of(leaf: Leaf) -> Field:
    dtype = "float32" if leaf.dtype == "bfloat16" else leaf.dtype
    if dtype != TEXT and np.dtype(dtype).kind not in "biuf":
        raise DataError(f"feature {leaf.key} has the dtype {dtype}, which RLDS cannot hold. Correct the schema.")
    sizes = [size or 1 for size in leaf.shape]
    require_within("array", prod(sizes) * array_dtype(dtype).itemsize)
    if leaf.encoding == "image":
        require_within("pixels", prod(sizes[:2]))
    outer = leaf.levels[leaf.is_step :]
    # A list declared with a fixed length is still stored with its counts, and read by them.
    spec = Field(dtype, (*outer, *leaf.shape), description=leaf.node.get("description", ""), hints={"rlds": leaf})
    if leaf.encoding == "image" and leaf.is_step and not outer and not spec.is_ragged:
        codec = leaf.node["image"].get("encodingFormat", "png").lower()
        spec = replace(spec, image="hwc", encoding=codec, lossy=codec == "jpeg")
    spec = infer_field(leaf.name, spec, unnamed=None)
    return spec if leaf.is_step else replace(spec, image=None)


def list_kind(leaf: Leaf) -> ListKind:
    if leaf.encoding != "none" or leaf.dtype == TEXT:
        return "bytes_list"
    return "float_list" if "float" in leaf.dtype else "int64_list"


def has_stored_shape(leaf: Leaf) -> bool:
    return leaf.encoding in ("bytes", "zlib") and leaf.shape.count(None) > 1


def flat_key(leaf: Leaf, part: str = "") -> str:
    return leaf.key + part + ("/ragged_flat_values" if len(leaf.levels) > 1 else "")


def row_lengths_key(leaf: Leaf, level: int, part: str = "") -> str:
    return f"{leaf.key}{part}/ragged_row_lengths_{level}"


def stored_keys(leaf: Leaf) -> list[str]:
    parts, levels = ("/value", "/shape") if has_stored_shape(leaf) else ("",), range(len(leaf.levels) - 1)
    return [key for part in parts for key in (flat_key(leaf, part), *(row_lengths_key(leaf, n, part) for n in levels))]


def step_column(example: Example, leaf: Leaf, spec: Field) -> Column:
    if spec.encoding:
        payloads = example.values(leaf.key, "bytes_list")
        frames = _FloatFrames if leaf.dtype == "float32" else EncodedFrames
        return frames.of(payloads, spec)
    if spec.is_ragged or len(leaf.levels) > 1:
        return _values(example, leaf, spec)
    stored = example.values(leaf.key, list_kind(leaf))
    if leaf.encoding == "none":
        shape = (_element_count(leaf, len(stored)), *spec.fixed_shape)
        return Deferred(partial(_values, example, leaf, spec), shape, array_dtype(spec.dtype))

    def decode(rows: Column) -> np.ndarray:
        return np.stack([_from_blob(leaf, stored[row], leaf.shape) for row in np.asarray(rows)])

    return Decoded(np.arange(len(stored)), decode, spec.fixed_shape, spec.dtype)


def episode_value(example: Example, leaf: Leaf, spec: Field) -> Any:
    values = _values(example, leaf, spec)
    if leaf.levels:
        return _stacked(list(values), spec.shape[1:], spec.dtype)
    if len(values) != 1:
        raise field_error(leaf.key, f"holds {len(values)} values where one is declared. Correct the schema.")
    return values[0]


class _FloatFrames(EncodedFrames):
    """Each pixel's four channels are the bytes of one float."""

    is_ordinary = False

    def decode(self, payload: bytes) -> np.ndarray:
        return images.decode(payload, 4).view("<f4")


def _values(example: Example, leaf: Leaf, spec: Field) -> np.ndarray:
    """The items of the outermost list."""
    part = "/value" if has_stored_shape(leaf) else ""
    values = _elements(example, leaf, spec, part)
    for level in reversed(range(len(leaf.levels) - 1)):
        counts = example.array(row_lengths_key(leaf, level, part), "int64_list")
        if counts.sum() != len(values) or (counts < 0).any():
            raise DataError(f"the row lengths of field {leaf.key} do not match its values. Make the dataset again.")
        inner = (*leaf.levels[level + 2 :], *leaf.shape)
        rows = np.split(values, np.cumsum(counts)[:-1]) if len(counts) else []
        lists = [_stacked(list(row), inner, spec.dtype) for row in rows]
        values = _stacked(lists, (leaf.levels[level + 1], *inner), spec.dtype, ragged=True)
    return values


def _stacked(items: list[Any], shape: Sequence[int | None], dtype: str, ragged: bool = False) -> np.ndarray:
    """One array if the items share a shape, unless `ragged` asks that an undeclared one stay a list."""
    if None in shape and (ragged or len({(np.shape(item), np.asarray(item).dtype == object) for item in items}) > 1):
        return objects(items)
    if not items:
        return np.empty((0, *(size or 0 for size in shape)), array_dtype(dtype))
    return objects(items) if isinstance(items[0], str) else np.stack(items)


def _elements(example: Example, leaf: Leaf, spec: Field, part: str) -> np.ndarray:
    key, kind = flat_key(leaf, part), list_kind(leaf)
    if leaf.encoding != "none":
        blobs = example.values(key, kind)
        shapes: Any = [leaf.shape] * len(blobs)
        if part:
            shapes = example.array(flat_key(leaf, "/shape"), "int64_list").reshape(len(blobs), len(leaf.shape))
        items = [_from_blob(leaf, blob, shape) for blob, shape in zip(blobs, shapes, strict=True)]
        return _stacked(items, leaf.shape, spec.dtype, ragged=True)
    if leaf.dtype == TEXT:
        flat = objects([to_text(value) for value in example.values(key, kind)])
    else:
        flat = _narrowed(leaf, example.array(key, kind), spec.dtype)
    if None not in leaf.shape:
        return flat.reshape(_element_count(leaf, len(flat)), *spec.fixed_shape[len(spec.shape) - len(leaf.shape) :])
    if leaf.levels:
        raise field_error(leaf.key, "varies in size but is stored without sizes, so TFDS cannot read it either.")
    return objects([flat.reshape([-1 if size is None else size for size in leaf.shape])])


def _narrowed(leaf: Leaf, values: np.ndarray, dtype: str) -> np.ndarray:
    narrowed = values.astype(dtype)
    if values.dtype.kind == "i" and narrowed.itemsize < 8 and (narrowed != values).any():
        raise field_error(leaf.key, f"holds values that do not fit its declared {dtype}. Correct the schema.")
    return narrowed


def _element_count(leaf: Leaf, values: int) -> int:
    count, remainder = divmod(values, prod(size or 0 for size in leaf.shape) or 1)
    if remainder:
        raise field_error(leaf.key, f"has {values} values, which do not fill shape {list(leaf.shape)}.")
    return count


def _image(leaf: Leaf, blob: bytes) -> np.ndarray:
    pixels = images.decode(blob, 4).view("<f4") if leaf.dtype == "float32" else images.decode(blob, leaf.shape[-1])
    if pixels.dtype != leaf.dtype or any(
        size not in (None, n) for size, n in zip(leaf.shape, pixels.shape, strict=True)
    ):
        found, declared = Field(pixels.dtype.name, pixels.shape), Field(leaf.dtype, leaf.shape)
        raise field_error(leaf.key, f"holds an image of {found}, where {declared} is declared.")
    return pixels


def _from_blob(leaf: Leaf, blob: bytes, shape: Sequence[int | None]) -> np.ndarray:
    if leaf.encoding == "image":
        return _image(leaf, blob)
    if leaf.encoding == "zlib":
        width = 2 if leaf.dtype == "bfloat16" else np.dtype(leaf.dtype).itemsize
        blob = deflate.zlib_decompress(blob, None if None in shape else width * prod(int(n or 0) for n in shape))
    if leaf.dtype == "bfloat16":
        values = (np.frombuffer(blob, "<u2").astype(np.uint32) << 16).view(np.float32)
    else:
        values = np.frombuffer(blob, leaf.dtype)
    return values.reshape([-1 if size is None else size for size in shape])


class Record:
    """One episode's Example in the making. It is refused as soon as it is known to be too large."""

    def __init__(self, scratch: Path | None = None) -> None:
        self.draft = example.Draft(scratch)
        self._size, self._limit = 0, min(_PROTOBUF_LIMIT, limit("record"))

    def add(self, leaf: Leaf, value: Any) -> None:
        """`value` is a step column, or an episode's own value."""
        if leaf.is_step:
            self._require_room(len(value) * _least_step_bytes(leaf))
        for window in _windows(leaf, value) if leaf.is_step else [value]:
            for key, (kind, values) in stored_lists(leaf, window).items():
                if key not in self.draft.lists:
                    self._size += len(to_bytes(key)) + 30  # At most, with the tags and lengths round it.
                self.draft.add(key, kind, values)
                self._size += _stored_size(kind, values)
            self._require_room(0)

    def _require_room(self, more: int) -> None:
        if self._size + more > self._limit:
            raise DataError(
                f"its record would be at least {self._size + more:,} bytes, over the limit of {self._limit:,}. "
                "Split long episodes with --max-steps N, or make them smaller with --resize, --stride or --drop."
            )


def _least_step_bytes(leaf: Leaf) -> int:
    if len(leaf.levels) > 1 or leaf.encoding in ("image", "zlib"):
        return 0
    is_wide = leaf.encoding == "bytes" and leaf.dtype not in (TEXT, "bfloat16")
    width = np.dtype(leaf.dtype).itemsize if is_wide else 4 if list_kind(leaf) == "float_list" else 1
    return width * prod(size or 0 for size in leaf.shape)


def _windows(leaf: Leaf, column: Any) -> Iterable[Any]:
    rows = max(1, WINDOW_BYTES // prod(size or 1 for size in leaf.shape))
    return stretches(column, rows) if len(column) > rows else [column]  # An empty column is still stored.


def _stored_size(kind: ListKind, values: Any) -> int:
    if kind == "bytes_list":
        return sum(len(value) + 2 + len(value).bit_length() // 7 for value in values)
    if kind == "float_list":
        return 4 * len(values)
    return len(values) + int(_VARINT_STEPS.searchsorted(np.asarray(values, np.int64).view(np.uint64), "right").sum())


def stored_lists(leaf: Leaf, value: Any) -> dict[str, tuple[ListKind, Any]]:
    elements = value if leaf.levels else [value]
    parts = ("/value", "/shape") if has_stored_shape(leaf) else ("",)
    lists: dict[str, tuple[ListKind, Any]] = {}
    for level in range(len(leaf.levels) - 1):
        counts = [len(row) for row in elements]
        lists |= {row_lengths_key(leaf, level, part): ("int64_list", counts) for part in parts}
        elements = [item for row in elements for item in row]
    if has_stored_shape(leaf):
        lists[flat_key(leaf, "/shape")] = "int64_list", [size for element in elements for size in element.shape]
    lists[flat_key(leaf, parts[0])] = list_kind(leaf), _flat(leaf, elements)
    return lists


def _flat(leaf: Leaf, elements: Any) -> Any:
    if leaf.encoding == "image":
        return _image_files(leaf, elements)
    if leaf.encoding != "none":
        blobs = [_blob(leaf, np.asarray(element)) for element in elements]
        return list(map(deflate.zlib_compress, blobs)) if leaf.encoding == "zlib" else blobs
    if leaf.dtype == TEXT:
        return [to_bytes(text) for text in np.asarray(elements, object).flat]
    return np.asarray(elements).astype(np.float32 if list_kind(leaf) == "float_list" else np.int64).ravel()


def _image_files(leaf: Leaf, frames: Any) -> list[bytes]:
    if leaf.dtype != "float32":
        declared = (leaf.node.get("image") or leaf.node["video"]).get("encodingFormat", "png")
        return as_files(frames, declared.lower() if len(leaf.levels) == 1 and leaf.is_step else "png")
    if isinstance(frames, EncodedFrames) and not frames.is_ordinary:
        return frames.payloads()
    return [images.encode(np.ascontiguousarray(frame).view(np.uint8), "png") for frame in frames]


def _blob(leaf: Leaf, values: np.ndarray) -> bytes:
    return (values.view(np.uint32) >> 16).astype("<u2").tobytes() if leaf.dtype == "bfloat16" else values.tobytes()
