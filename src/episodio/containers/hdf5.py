"""HDF5 files, through h5py."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised, to_bytes
from episodio.containers.blocks import BlockedArray
from episodio.model.columns import objects
from episodio.model.errors import DataError, blame
from episodio.model.schema import TEXT, Field, array_dtype, dtype_name
from episodio.storage.files import has_suffix, leading_bytes

SUFFIXES = (".hdf5", ".h5")


def is_hdf5(path: Path) -> bool:
    """Named as one, or starting as one. A damaged file counts, so that it is reported and not passed over."""
    return path.is_file() and (has_suffix(path, *SUFFIXES) or leading_bytes(path, 8) == b"\x89HDF\r\n\x1a\n")


def open_hdf5(path: Path) -> Any:
    import h5py

    with blame(path):
        return h5py.File(path, "r", locking=False)


def create_hdf5(path: Path) -> Any:
    import h5py

    return h5py.File(path, "w", locking=False)


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def has_datasets(path: Path, *names: str) -> bool:
    if not is_hdf5(path):
        return False
    with open_hdf5(path) as file, blame(path):
        return all(name in file and not is_group(file[name]) for name in names)


def datasets(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dataset below a group, under its slash-joined name."""
    for name in group:
        node = group[name]
        if is_group(node):
            yield from datasets(node, f"{prefix}{name}/")
        else:
            yield prefix + name, node


def field_of(dataset: Any) -> Field:
    """What one row holds."""
    return Field(dtype_name(dataset.dtype), dataset.shape[1:])


def blocked(dataset: Any) -> BlockedArray:
    chunk_rows = dataset.chunks[0] if dataset.chunks else 1
    dtype = array_dtype(dtype_name(dataset.dtype))
    return BlockedArray(lambda start, stop: normalised(dataset[start:stop]), dataset.shape, dtype, chunk_rows)


def create_chunked(group: Any, key: str, spec: Field, rows: int, chunk_rows: int) -> Any:
    """A gzip dataset chunked by whole rows. Numeric ones take zlib streams through write_direct_chunk."""
    shape = spec.fixed_shape
    return group.create_dataset(
        key,
        (rows, *shape),
        _text_dtype() if spec.dtype == TEXT else spec.dtype,
        chunks=(chunk_rows, *shape),
        maxshape=(max(rows, chunk_rows), *shape),
        compression="gzip",
        track_times=False,
    )


def storable(key: str, values: np.ndarray) -> np.ndarray:
    """The values as h5py takes them."""
    if values.dtype.kind not in "OU":
        return values
    encoded = [text if isinstance(text, bytes) else to_bytes(text) for text in values.flat]
    if any(b"\0" in text for text in encoded):
        raise DataError(f"field {key} has text with a NUL in it, which HDF5 cannot hold. Leave it out with --drop.")
    return objects(encoded).reshape(values.shape).astype(_text_dtype())


def write_value(group: Any, key: str, value: Any) -> None:
    values = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    group.create_dataset(key, data=storable(key, values), track_times=False)


def _text_dtype() -> np.dtype:
    import h5py

    return h5py.string_dtype()
