"""Arrow arrays as NumPy ones, and back."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from episodio.model.columns import objects
from episodio.model.errors import Code, DataError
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


def _bare(kind: Any) -> Any:
    """The type whose Python values lose nothing: without extensions and dictionaries, and nanoseconds as integers."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind):
        return _bare(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_bare(field.type)) for field in kind])
    if _is_list(kind):
        item = kind.value_field.with_type(_bare(kind.value_type))
        return pa.large_list(item) if pa.types.is_large_list(kind) else pa.list_(item, getattr(kind, "list_size", -1))
    return pa.int64() if getattr(kind, "unit", "") == "ns" else kind


def to_objects(array: Any) -> np.ndarray:
    """A Python value for each row, from which `from_objects` makes the same array."""
    bare = _bare(array.type)
    return objects((array if bare == array.type else array.cast(bare)).to_pylist())


def from_objects(values: Sequence[Any], kind: Any) -> Any:
    import pyarrow as pa

    try:
        array = pa.array(list(values), _bare(kind))
        return array if array.type == kind else array.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(f"a value is not {kind} ({error}). Leave the field out with --drop.", code=Code.UNFIT) from None


def common_type(kinds: Sequence[Any]) -> Any:
    """The type that holds the values of all, if there is one. A file whose cells are all empty has a type of nulls."""
    import pyarrow as pa

    if any(kind is None for kind in kinds):
        return None
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    if all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    for tried in (kinds, map(_bare, kinds)):
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError):
            return pa.unify_schemas([pa.schema({"": kind}) for kind in tried], promote_options="permissive")[0].type
    return None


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
