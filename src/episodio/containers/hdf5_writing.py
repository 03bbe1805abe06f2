"""Writing HDF5 files, through h5py."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import deflate
from episodio.codecs.text import to_bytes
from episodio.model.columns import objects
from episodio.model.errors import field_error
from episodio.model.schema import TEXT, Field

_STRIP_BYTES = 2048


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


class Tiling:
    """How a field is cut into gzip chunks, which workers compress and write_direct_chunk copies in.

    Images are cut into strips, narrow enough that the same strip of the last few frames lies within deflate's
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
        raise field_error(key, "has text with a NUL in it, which HDF5 cannot hold. Leave it out with --drop.")
    return objects(encoded).reshape(values.shape).astype(_text_dtype())


def write_value(group: Any, key: str, value: Any) -> None:
    values = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    group.create_dataset(key, data=storable(key, values), track_times=False)


def _text_dtype() -> np.dtype:
    import h5py

    return h5py.string_dtype()
