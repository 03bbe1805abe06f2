"""Arrow arrays as NumPy ones, and back."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from episodio.model.columns import objects
from episodio.model.errors import DataError
from episodio.model.schema import TEXT


def _is_list(kind: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def element_dtype(kind: Any) -> str | None:
    """Of a value or of nested lists. None for records, bytes and all else that no array holds."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if _is_list(kind) or pa.types.is_dictionary(kind):
        return element_dtype(kind.value_type)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return TEXT
    if pa.types.is_floating(kind):
        return f"float{kind.bit_width}"
    return str(kind) if pa.types.is_integer(kind) or pa.types.is_boolean(kind) else None


def to_numpy(array: Any) -> np.ndarray:
    """Nested lists become axes."""
    import pyarrow as pa

    shape = [len(array)]
    while True:
        array = getattr(array, "storage", array)
        if array.null_count:
            raise DataError("some of its values are null. Repair the episode, or leave the field out with --drop.")
        if not _is_list(array.type):
            break
        is_fixed = pa.types.is_fixed_size_list(array.type)
        sizes = [array.type.list_size] if is_fixed else np.unique(np.diff(array.offsets.to_numpy())).tolist()
        if len(sizes) > 1:
            raise DataError("its values differ in size. Repair the episode, or leave the field out with --drop.")
        shape.append(sizes[0] if sizes else 0)
        array = array.flatten()
    is_text = element_dtype(array.type) == TEXT
    return (objects(array.to_pylist()) if is_text else array.to_numpy(zero_copy_only=False)).reshape(shape)


def json_texts(values: Sequence[Any]) -> np.ndarray:
    return objects([json.dumps(value, ensure_ascii=False, default=str) for value in values])


def to_arrow(values: np.ndarray, is_fixed: bool = True) -> Any:
    """Axes after the first become nested lists."""
    import pyarrow as pa

    array = pa.array(values.reshape(-1), pa.string() if values.dtype == object else None)
    for size in values.shape[:0:-1]:
        if is_fixed:
            array = pa.FixedSizeListArray.from_arrays(array, size)
        else:
            array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array
