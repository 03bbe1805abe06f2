"""Reading HDF5 files, through h5py."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers.blocks import BlockedArray
from episodio.model.errors import DataError, blame
from episodio.model.limits import require_within
from episodio.model.schema import Field, array_dtype, dtype_name
from episodio.storage.files import has_suffix, leading_bytes, open_file
from episodio.storage.placeholders import blame_file
from episodio.storage.remote import is_remote

SUFFIXES = (".hdf5", ".h5")
_MOST_ALIASES = 8  # Names for one group.


def is_hdf5(path: Path) -> bool:
    """Named as one, or starting as one. A damaged file counts, so that it is reported and not passed over."""
    return path.is_file() and (has_suffix(path, *SUFFIXES) or leading_bytes(path, 8) == b"\x89HDF\r\n\x1a\n")


def open_hdf5(path: Path) -> Any:
    """For reading. No name looked up in it, or in its groups, can lead outside the file's folder."""
    from episodio.containers.hdf5_confined import ConfinedFile

    with blame_file(path):
        return ConfinedFile(open_file(path) if is_remote(path) else path, path, open_hdf5)


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def has_datasets(path: Path, *names: str) -> bool:
    if not is_hdf5(path):
        return False
    with open_hdf5(path) as file, blame(path):
        return all(name in file and not is_group(file[name]) for name in names)


def member(group: Any, name: str) -> Any:
    if name not in group:
        raise DataError(f"it has no {name}. Restore the file from a good copy.")
    return group[name]


def datasets(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dataset below a group, under its slash-joined name."""
    return _datasets(group, prefix, Counter())


def _datasets(group: Any, prefix: str, visits: Counter[Any]) -> Iterator[tuple[str, Any]]:
    for name in group:
        node = group[name]
        if is_group(node):
            visits[node.id] += 1
            if visits[node.id] > _MOST_ALIASES:
                raise DataError(f"links lead to the group {name} over and over. Make the file again.")
            yield from _datasets(node, f"{prefix}{name}/", visits)
        elif hasattr(node, "shape"):  # Not a named type.
            yield prefix + name, node


def whole(dataset: Any) -> Any:
    require_within("array", dataset.nbytes)
    return dataset[()]


def field_of(dataset: Any) -> Field:
    """What one row holds."""
    if dataset.dtype.kind == "V":
        raise DataError(f"field {dataset.name.lstrip('/')} holds compound values. Save each member as a dataset.")
    return Field(dtype_name(dataset.dtype), dataset.shape[1:])


def blocked(dataset: Any, is_dense: bool = False) -> BlockedArray:
    """`is_dense`: the format's writers store every chunk, so an absent one is damage and not fill values."""
    chunks = dataset.chunks

    def read(start: int, stop: int) -> np.ndarray:
        values = dataset[start:stop]
        if is_dense and chunks and values.dtype.kind in "biuf":
            _require_chunks(dataset, start, values)
        return normalised(values)

    return BlockedArray(read, dataset.shape, array_dtype(dtype_name(dataset.dtype)), chunks[0] if chunks else 1)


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
