"""From columns to an Example's flat lists."""

from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from episodio.codecs import deflate, images
from episodio.codecs.frames import EncodedFrames, as_files
from episodio.codecs.text import to_bytes
from episodio.containers import example
from episodio.containers.example import ListKind
from episodio.formats.rlds.decoding import flat_key, has_stored_shape, list_kind, row_lengths_key
from episodio.formats.rlds.features import Leaf
from episodio.model.columns import WINDOW_BYTES, stretches
from episodio.model.errors import DataError
from episodio.model.limits import limit
from episodio.model.schema import TEXT

_PROTOBUF_LIMIT = 2**31 - 1
_VARINT_STEPS = np.array([1 << bits for bits in range(7, 64, 7)], np.uint64)


class Record:
    """One episode's Example in the making. It is refused as soon as it is known to be too large."""

    def __init__(self) -> None:
        self._pieces: dict[str, tuple[ListKind, list[Any]]] = {}
        self._size, self._limit = 0, min(_PROTOBUF_LIMIT, limit("record"))

    def add(self, leaf: Leaf, value: Any) -> None:
        """`value` is a step column, or an episode's own value."""
        if leaf.is_step:
            self._require_room(len(value) * _least_step_bytes(leaf))
        for window in _windows(leaf, value) if leaf.is_step else [value]:
            for key, (kind, values) in stored_lists(leaf, window).items():
                if key not in self._pieces:
                    self._pieces[key] = kind, []
                    self._size += len(to_bytes(key)) + 30  # At most, with the tags and lengths round it.
                self._pieces[key][1].append(values)
                self._size += _stored_size(kind, values)
            self._require_room(0)

    def serialise(self) -> bytes:
        return example.serialise(self._pieces)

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
        return _picture_files(leaf, elements)
    if leaf.encoding != "none":
        blobs = [_blob(leaf, np.asarray(element)) for element in elements]
        return list(map(deflate.zlib_compress, blobs)) if leaf.encoding == "zlib" else blobs
    if leaf.dtype == TEXT:
        return [to_bytes(text) for text in np.asarray(elements, object).flat]
    return np.asarray(elements).astype(np.float32 if list_kind(leaf) == "float_list" else np.int64).ravel()


def _picture_files(leaf: Leaf, frames: Any) -> list[bytes]:
    if leaf.dtype != "float32":
        declared = (leaf.node.get("image") or leaf.node["video"]).get("encodingFormat", "png")
        return as_files(frames, declared.lower() if len(leaf.levels) == 1 and leaf.is_step else "png")
    if isinstance(frames, EncodedFrames) and not frames.is_ordinary:
        return frames.payloads()
    return [images.encode(np.ascontiguousarray(frame).view(np.uint8), "png") for frame in frames]


def _blob(leaf: Leaf, values: np.ndarray) -> bytes:
    return (values.view(np.uint32) >> 16).astype("<u2").tobytes() if leaf.dtype == "bfloat16" else values.tobytes()
