"""NumPy's .npz archives, read by member and never unpickled."""

import io
import zipfile
from collections.abc import Mapping
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from episodio.codecs.text import normalised
from episodio.containers import pickled_arrays, zip_archive
from episodio.model.columns import Column, Deferred, column_or_error, windows
from episodio.model.errors import DataError, field_error, parsing
from episodio.model.limits import require_within
from episodio.model.schema import array_dtype, dtype_name
from episodio.storage.errors import parsing_file
from episodio.storage.files import open_file


class Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    size: int


class NpzFile:
    """The headers of an archive's arrays. It holds no open file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.headers: dict[str, Header] = {}
        self._members: dict[str, zipfile.ZipInfo] = {}
        with parsing_file(path), open_file(path) as file:
            for member in zip_archive.directory(file):
                key = member.filename.removesuffix(".npy")
                with parsing(path, field=key):
                    self.headers[key], self._members[key] = _read_header(file, member), member

    def __contains__(self, key: str) -> bool:
        return key in self.headers

    def stored(self, key: str) -> np.ndarray:
        """The array as saved. An object array holds arrays, str or bytes."""
        header = self.headers[key]
        with parsing(self.path, field=key):
            content = zip_archive.read_member(self.path, self._members[key])
            if header.dtype.hasobject:
                values = pickled_arrays.load(content, header.size)
                if values.shape != header.shape:
                    raise DataError(f"its header says shape {header.shape}, but it holds {values.shape}.")
                return values
            data = memoryview(content)[header.size :]
            values = np.frombuffer(data, header.dtype) if len(data) else np.empty(0, header.dtype)
            return values.reshape(header.shape, order="F" if header.is_fortran else "C")

    def array(self, key: str) -> np.ndarray:
        """Numbers or text."""
        with parsing(self.path, field=key):
            return normalised(self.stored(key))

    def value(self, key: str) -> Any:
        """A whole array or a scalar, as a value of the episode."""
        return column_or_error(key, lambda: self.array(key)[()])

    def column(self, key: str) -> Deferred:
        header = self.headers[key]
        require_within("steps", header.shape[0])
        return Deferred(partial(self.array, key), header.shape, array_dtype(dtype_name(header.dtype)))


def _read_header(file: BinaryIO, member: zipfile.ZipInfo) -> Header:
    start = zip_archive.read_start(file, member, 128)
    width = 2 if start[npy.MAGIC_LEN - 2 :].startswith(b"\x01") else 4
    size = npy.MAGIC_LEN + width + int.from_bytes(start[npy.MAGIC_LEN :][:width], "little")
    text = start[:size] if size <= len(start) else zip_archive.read_start(file, member, min(size, 1 << 16))
    header = _parse_header(text)
    if not header.dtype.hasobject and header.size + prod(header.shape) * header.dtype.itemsize != member.file_size:
        raise DataError(f"its size does not fit its shape, {header.shape}. Restore the file from a good copy.")
    return header


@lru_cache(1024)  # Episodes repeat the same few headers, and parsing one costs more than reading it.
def _parse_header(text: bytes) -> Header:
    return npy_header(io.BytesIO(text))


def npy_header(stream: BinaryIO) -> Header:
    """From the start of an .npy file."""
    parse = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    header = Header(*parse(stream), stream.tell())
    if min(header.shape, default=0) < 0:
        raise DataError(f"its shape, {header.shape}, is damaged. Restore the file from a good copy.")
    return header


def write_npz(path: Path, arrays: Mapping[str, Column]) -> None:
    """As np.savez_compressed does, in windows, with text as Unicode arrays."""
    with zipfile.ZipFile(path, "w") as archive:
        for key, values in arrays.items():
            if values.dtype == object:
                values = _unicode(key, np.asarray(values))
            large = prod(values.shape) * values.dtype.itemsize > 1 << 30
            with zip_archive.create_member(archive, f"{key}.npy", compress=True, large=large) as stream:
                header = {"descr": npy.dtype_to_descr(values.dtype), "fortran_order": False, "shape": values.shape}
                npy.write_array_header_1_0(stream, header)
                for window in windows(values) if values.shape else [np.asarray(values)]:
                    stream.write(window.tobytes())


def _unicode(key: str, texts: np.ndarray) -> np.ndarray:
    if any(text.endswith("\0") for text in texts.flat):
        raise field_error(key, "has text that ends in a NUL, which npz cannot hold. Leave it out with --drop.")
    return texts.astype(str)
