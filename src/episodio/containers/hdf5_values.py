"""An episode that is an HDF5 group: its datasets as columns, and its attributes as values."""

from collections.abc import Collection, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers import hdf5
from episodio.model.columns import Column, Deferred
from episodio.model.errors import DataError
from episodio.model.limits import require_within

_SMALL_BYTES = 1 << 18


def column_of(key: str, dataset: Any) -> Column:
    shape, dtype = dataset.shape, dataset.dtype
    if not shape:
        raise DataError(f"field {key} is a single value, where a row for each step is expected.")
    require_within("steps", shape[0])
    if dtype.kind in "biuf" and dtype.isnative and 0 < prod(shape) * dtype.itemsize <= _SMALL_BYTES:
        return Deferred(partial(_read_small, dataset.id, shape, dtype), shape, dtype)
    hdf5.field_of(dataset)  # It refuses compound values.
    return hdf5.blocked(dataset).column()


def _read_small(identifier: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """h5py's slicing costs far more than the reading of a short episode's array."""
    from h5py import h5s

    values = np.empty(shape, dtype)
    identifier.read(h5s.ALL, h5s.ALL, values)
    return values


def value_of(dataset: Any) -> Any:
    return as_value(hdf5.whole(dataset))


def as_value(stored: Any) -> Any:
    return normalised(np.array(stored, object) if isinstance(stored, str | bytes) else np.asarray(stored))[()]


def attributes_of(node: Any, skipped: Collection[str] = ()) -> dict[str, Any]:
    """An attribute with no data space, as None is sometimes saved, counts as absent."""
    attributes = node.attrs
    found = {key: attributes[key] for key in attributes if key not in skipped}
    return {key: as_value(value) for key, value in found.items() if type(value).__name__ != "Empty"}


class StoredFiles(Sequence[bytes]):
    """A dataset with a picture file in each row, perhaps padded with zeros, read a row at a time."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, row: Any) -> Any:
        stored = self._dataset[row]
        payload = stored if isinstance(stored, bytes) else stored.astype(np.uint8, copy=False).tobytes()
        return payload.rstrip(b"\0") if payload.startswith(b"\xff\xd8") else payload


def contents(group: Any, skipped: Collection[str] = ()) -> tuple[dict[str, Any], dict[str, Any]]:
    """The datasets that have rows; and as values, the attributes and the other datasets."""
    datasets, values = {}, attributes_of(group, skipped)
    for key, dataset in hdf5.datasets(group):
        if dataset.shape:
            datasets[key] = dataset
        else:
            values[key] = value_of(dataset)
    return datasets, values
