"""From columns to an Example's flat lists."""

from typing import Any

import numpy as np

from episodio.codecs import deflate, images
from episodio.codecs.frames import EncodedFrames, as_files
from episodio.codecs.text import to_bytes
from episodio.containers.example import ListKind
from episodio.formats.rlds.decoding import flat_key, has_stored_shape, list_kind, row_lengths_key
from episodio.formats.rlds.features import Leaf
from episodio.model.schema import TEXT


def stored_lists(leaf: Leaf, value: Any) -> dict[str, tuple[ListKind, Any]]:
    """`value` is a step column, or an episode's own value."""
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
