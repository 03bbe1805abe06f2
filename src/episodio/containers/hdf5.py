"""Reading HDF5 files, through h5py: datasets as columns, and attributes as values."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers.blocks import BlockedArray
from episodio.model.columns import Column, Deferred, objects
from episodio.model.errors import DataError, field_error, parsing
from episodio.model.inventory import Item, items
from episodio.model.limits import require_within
from episodio.model.schema import OPAQUE, Field, array_dtype, dtype_name
from episodio.storage.backends import storage_of
from episodio.storage.errors import parsing_file
from episodio.storage.files import has_suffix, leading_bytes, open_file

SUFFIXES = (".hdf5", ".h5")
_MOST_ALIASES = 8  # Names for one group.
_SMALL_BYTES = 1 << 18


def is_hdf5(path: Path) -> bool:
    """Named as one, or starting as one. A damaged file counts, so that it is reported and not passed over."""
    return path.is_file() and (has_suffix(path, *SUFFIXES) or leading_bytes(path, 8) == b"\x89HDF\r\n\x1a\n")


def open_hdf5(path: Path) -> Any:
    """For reading. No name looked up in it, or in its groups, can lead outside the file's folder."""
    from episodio.containers.hdf5_confined import ConfinedFile

    with parsing_file(path):
        return ConfinedFile(path if storage_of(path).has_cheap_reads else open_file(path), path, open_hdf5)


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def has_datasets(path: Path, *names: str) -> bool:
    if not is_hdf5(path):
        return False
    with open_hdf5(path) as file, parsing(path):
        return all(name in file and not is_group(file[name]) for name in names)


def datasets(group: Any, left: list[Item] | None = None) -> Iterator[tuple[str, Any]]:
    """Every dataset below a group, under its slash-joined name. `left` gains the attributes met on the way."""
    return _datasets(group, "", Counter(), left)


def attribute_items(node: Any, name: str = "") -> list[Item]:
    from h5py import h5a

    return items("attribute", (f"{name}@{key}" for key in node.attrs)) if h5a.get_num_attrs(node.id) else []


def _datasets(group: Any, prefix: str, visits: Counter[Any], left: list[Item] | None) -> Iterator[tuple[str, Any]]:
    for name in group:
        node = group[name]
        if left is not None:
            left += attribute_items(node, prefix + name)
        if is_group(node):
            visits[node.id] += 1
            if visits[node.id] > _MOST_ALIASES:
                raise DataError(f"links lead to the group {name} over and over. Make the file again.")
            yield from _datasets(node, f"{prefix}{name}/", visits, left)
        elif hasattr(node, "shape"):  # Not a named type.
            yield prefix + name, node


def whole(dataset: Any) -> Any:
    require_within("array", dataset.nbytes)
    return dataset[()]


def field_of(dataset: Any) -> Field:
    """What one row holds."""
    if dataset.dtype.kind == "V":  # Compound values.
        return Field(OPAQUE)
    return Field(dtype_name(dataset.dtype), dataset.shape[1:])


def blocked(dataset: Any, is_dense: bool = False) -> BlockedArray:
    """`is_dense`: the format's writers store every chunk, so an absent one is damage and not fill values."""
    chunks, spec = dataset.chunks, field_of(dataset)

    def read(start: int, stop: int) -> np.ndarray:
        values = dataset[start:stop]
        if is_dense and chunks and values.dtype.kind in "biuf":
            _require_chunks(dataset, start, values)
        return objects([row.tobytes() for row in values]) if spec.dtype == OPAQUE else normalised(values)

    return BlockedArray(read, (len(dataset), *spec.fixed_shape), array_dtype(spec.dtype), chunks[0] if chunks else 1)


def _require_chunks(dataset: Any, start: int, values: np.ndarray) -> None:
    """The index of chunks has no checksum, and HDF5 gives fill values for a chunk that it cannot find."""
    corners = values[tuple(slice(None, None, step) for step in dataset.chunks)]
    for corner in (np.argwhere(corners == dataset.fillvalue) * dataset.chunks).tolist():
        corner[0] += start
        try:
            dataset.id.read_direct_chunk(tuple(corner))
        except (OSError, RuntimeError, MemoryError):
            if dataset.id.get_storage_size():  # One that was never written at all is a column of fill values.
                problem = (
                    f"the chunk at row {corner[0]} is lost or was never written. Restore the file from a good copy."
                )
                raise DataError(problem) from None


def column_of(key: str, dataset: Any) -> Column:
    shape, dtype = dataset.shape, dataset.dtype
    if not shape:
        raise field_error(key, "is a single value, where a row for each step is expected.")
    require_within("steps", shape[0])
    is_plain = dtype.kind in "biuf" and dtype.isnative and not hasattr(dataset, "missing_filter")
    if is_plain and 0 < prod(shape) * dtype.itemsize <= _SMALL_BYTES:
        return Deferred(partial(_read_small, dataset.id, shape, dtype), shape, dtype)
    return blocked(dataset).column()


def _read_small(identifier: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """h5py's slicing costs far more than the reading of a short episode's array."""
    from h5py import h5s

    values = np.empty(shape, dtype)
    identifier.read(h5s.ALL, h5s.ALL, values)
    return values


def value_of(dataset: Any) -> Any:
    return as_value(whole(dataset))


def as_value(stored: Any) -> Any:
    return normalised(np.array(stored, object) if isinstance(stored, str | bytes) else np.asarray(stored))[()]


def attributes_of(node: Any, skipped: Collection[str] = ()) -> dict[str, Any]:
    """An attribute with no data space, as None is sometimes saved, counts as absent."""
    attributes = node.attrs
    found = {key: attributes[key] for key in attributes if key not in skipped}
    return {key: as_value(value) for key, value in found.items() if type(value).__name__ != "Empty"}


class StoredFiles(Sequence[bytes]):
    """A dataset with an image file in each row, perhaps padded with zeros, read a row at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: Any) -> Any:
        stored = self._dataset[row]
        payload = stored if isinstance(stored, bytes) else stored.astype(np.uint8, copy=False).tobytes()
        return payload.rstrip(b"\0") if payload.startswith(b"\xff\xd8") else payload


def contents(
    group: Any, skipped: Collection[str] = (), left: list[Item] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The datasets that have rows; and as values, the attributes and the other datasets."""
    series, values = {}, attributes_of(group, skipped)
    for key, dataset in datasets(group, left):
        if dataset.shape:
            series[key] = dataset
        elif dataset.shape is None:
            (left if left is not None else []).append(Item("node", key))
        else:
            values[key] = value_of(dataset)
    return series, values
