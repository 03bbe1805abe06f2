"""HDF5 files, through h5py."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import deflate
from episodio.codecs.text import normalised, to_bytes
from episodio.containers.blocks import BlockedArray
from episodio.model.columns import objects
from episodio.model.errors import DataError, blame
from episodio.model.limits import require_within
from episodio.model.schema import TEXT, Field, array_dtype, dtype_name
from episodio.storage.files import has_suffix, leading_bytes, open_file
from episodio.storage.placeholders import blame_file
from episodio.storage.remote import is_remote

SUFFIXES = (".hdf5", ".h5")
_MOST_ALIASES = 8  # Names for one group.
_STRIP_BYTES = 2048


def is_hdf5(path: Path) -> bool:
    """Named as one, or starting as one. A damaged file counts, so that it is reported and not passed over."""
    return path.is_file() and (has_suffix(path, *SUFFIXES) or leading_bytes(path, 8) == b"\x89HDF\r\n\x1a\n")


def open_hdf5(path: Path) -> Any:
    """For reading. No name looked up in it, or in its groups, can lead outside the file's folder."""
    from episodio.containers.hdf5_confined import ConfinedFile

    with blame_file(path):
        return ConfinedFile(open_file(path) if is_remote(path) else path, path, open_hdf5)


@contextmanager
def create_hdf5(path: Path, is_checksummed: bool = False) -> Iterator[Any]:
    """`is_checksummed`: HDF5 1.8's layout, with checksums on its structure, small groups and attributes of any size."""
    import h5py

    access, creation = h5py.h5p.create(h5py.h5p.FILE_ACCESS), h5py.h5p.create(h5py.h5p.FILE_CREATE)
    # HDF5 crashes if a write fails while it closes a dataset. Without its two buffers, no write waits until then.
    access.set_cache(0, 1, 0, 0)
    access.set_sieve_buf_size(0)
    access.set_file_locking(False, True)
    access.set_libver_bounds(h5py.h5f.LIBVER_V18 if is_checksummed else h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_V18)
    creation.set_obj_track_times(False)
    try:
        file = h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_TRUNC, fcpl=creation, fapl=access))
        try:
            yield file
        except BaseException:
            with suppress(OSError, RuntimeError):
                file.close()
            raise
        file.close()
    except (OSError, RuntimeError, ValueError) as error:
        if failure := re.search(r"errno = ([0-9]+), error message", str(error)):
            raise OSError(int(failure[1]), os.strerror(int(failure[1])), str(path)) from None
        raise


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


class Tiling:
    """How a field is cut into gzip chunks, which workers compress and write_direct_chunk copies in.

    Pictures are cut into strips, narrow enough that the same strip of the last few frames lies within deflate's
    32 kB window. The fast compression levels then do as well as the slow ones do on whole frames.
    """

    def __init__(self, spec: Field, chunk_rows: int) -> None:
        self._spec, tile = spec, list(spec.fixed_shape)
        if spec.image:
            axis = int(spec.image == "chw")
            height, line = tile[axis], prod(tile[axis + 1 :]) * np.dtype(spec.dtype).itemsize
            # A divisor of the height, so that no tile needs padding.
            most = max(8, _STRIP_BYTES // line)
            tile[: axis + 1] = [1] * axis + [max(rows for rows in range(1, most + 1) if height % rows == 0)]
        self.chunks = (chunk_rows, *tile)
        self.corners = list(product(*(range(0, size, step) for size, step in zip(spec.fixed_shape, tile, strict=True))))

    def compress(self, values: np.ndarray) -> list[bytes]:
        tiles = values.reshape(len(values), len(self.corners), -1).swapaxes(0, 1)
        return list(map(deflate.zlib_compress, np.ascontiguousarray(tiles)))

    def create(self, group: Any, key: str) -> Any:
        """An empty dataset that can grow."""
        shape = self._spec.fixed_shape
        return group.create_dataset(
            key,
            (0, *shape),
            _text_dtype() if self._spec.dtype == TEXT else self._spec.dtype,
            chunks=self.chunks,
            maxshape=(None, *shape),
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
