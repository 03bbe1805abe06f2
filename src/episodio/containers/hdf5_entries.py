"""Building an HDF5 file of many small objects.

Making an entry compresses, and needs no HDF5, so workers do it side by side. Adding one is a few low-level calls, which
cost a fraction of what h5py's own create_dataset does.
"""

import json
import marshal
from collections.abc import Iterable, Iterator
from functools import lru_cache
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from episodio.codecs import deflate
from episodio.containers.hdf5_writing import create_hdf5, storable
from episodio.model.columns import WINDOW_BYTES, Column, objects
from episodio.model.schema import TEXT

_COMPACT_BYTES = 60_000  # These fit in their header, under its checksum. Larger arrays get gzip, which has one too.
_CHUNK_BYTES = 1 << 15  # Trainers read a few random rows, so a chunk is small: one frame of a camera.
_CACHE_BYTES = 1 << 17
_FILES = "files"  # In place of a dtype: one byte string a row.


class Entry(NamedTuple):
    """A "group" starts, and the rest go in it. A "chunk" or "file" is row `rows` on of the last "array"."""

    kind: str
    name: str = ""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    rows: int = 0  # For an array, those of one chunk; 0 if its content is here.
    content: bytes = b""


def value_entry(kind: str, name: str, value: Any) -> Entry:
    """An "attribute", or an "array" that is stored in one piece."""
    values = np.array(value, object) if isinstance(value, str | bytes) else np.asarray(value)
    if values.dtype.kind not in "OSUT":
        return Entry(kind, name, values.dtype.str, values.shape, 0, values.tobytes())
    return Entry(kind, name, TEXT, values.shape, 0, b"\0".join(storable(name, values.astype(object)).flat))


def plain(value: Any) -> Any:
    """As HDF5 can hold it: what is neither text nor an array becomes JSON."""
    if isinstance(value, str | bytes | np.ndarray | np.generic):
        return value
    try:
        values = np.asarray(value)
    except ValueError:
        return json.dumps(value, default=str)
    return values if values.dtype != object else json.dumps(value, default=str)


def column_entries(name: str, column: Column) -> Iterator[Entry]:
    row_bytes = prod(column.shape[1:]) * column.dtype.itemsize
    if column.dtype == object or row_bytes * len(column) <= _COMPACT_BYTES:
        yield value_entry("array", name, column)
        return
    rows = max(1, _CHUNK_BYTES // row_bytes)
    yield Entry("array", name, column.dtype.str, column.shape, rows)
    span = rows * max(1, (4 << 20) // (rows * row_bytes))
    for first in range(0, len(column), span):
        window = np.ascontiguousarray(column[first : first + span])
        for start in range(0, len(window), rows):
            content = window[start : start + rows].tobytes().ljust(rows * row_bytes, b"\0")
            yield Entry("chunk", rows=first + start, content=deflate.zlib_compress(content))


def file_entries(name: str, count: int, payloads: Iterable[bytes]) -> Iterator[Entry]:
    yield Entry("array", name, _FILES, (count,))
    for row, payload in enumerate(payloads):
        yield Entry("file", rows=row, content=payload)


def save_entries(entries: Iterable[Entry], file: BinaryIO) -> None:
    """For `load_entries` in the same run."""
    held, size = [], 0
    for entry in entries:
        held.append(tuple(entry))
        size += len(entry.content)
        if size > WINDOW_BYTES:
            _save_block(held, file)
            held, size = [], 0
    _save_block(held, file)


def _save_block(entries: list[tuple], file: BinaryIO) -> None:
    block = marshal.dumps(entries)
    file.write(len(block).to_bytes(8))
    file.write(block)


def load_entries(file: BinaryIO) -> Iterator[Entry]:
    while size := int.from_bytes(file.read(8)):
        yield from map(Entry._make, marshal.loads(file.read(size)))


def write_entries(path: Path, entries: Iterable[Entry]) -> None:
    """A new file, whose bytes depend on the entries alone."""
    with create_hdf5(path, is_checksummed=True) as file:
        _Builder(file).add(entries)


class _Builder:
    def __init__(self, file: Any) -> None:
        import h5py

        self._h5 = h5py
        # A finished object is never looked at again, and HDF5 is a fifth faster when its cache fits the processor's.
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size, cache.min_size, cache.max_size = True, *[_CACHE_BYTES] * 3
        file.id.set_mdc_config(cache)
        self._root = self._group = file["/"].id
        self._members: dict[str, Any] = {}
        self._array: Any = None
        self._types: dict[str, tuple[Any, Any]] = {}
        self._timeless_group = self._timeless(h5py.h5p.GROUP_CREATE)
        self._timeless_array = self._timeless(h5py.h5p.DATASET_CREATE)
        self._compact_array = self._timeless(h5py.h5p.DATASET_CREATE)
        self._compact_array.set_layout(h5py.h5d.COMPACT)
        self._space = lru_cache(256)(h5py.h5s.create_simple)
        self._utf8 = h5py.h5p.create(h5py.h5p.LINK_CREATE)
        self._utf8.set_char_encoding(h5py.h5t.CSET_UTF8)

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if entry.kind == "array":
                self._add_array(entry)
            elif entry.kind == "chunk":
                self._array.write_direct_chunk((entry.rows, *[0] * (self._array.rank - 1)), entry.content)
            elif entry.kind == "attribute":
                self._add_attribute(entry)
            elif entry.kind == "file":
                self._add_file(entry)
            else:
                self._start_group(entry.name)

    def _timeless(self, kind: Any) -> Any:
        properties = self._h5.h5p.create(kind)
        properties.set_obj_track_times(False)
        return properties

    def _start_group(self, path: str) -> None:
        name, root = path.encode(), self._root
        self._members = {}
        self._group = self._h5.h5g.open(root, name) if root.links.exists(name) else self._new_group(root, path)

    def _new_group(self, parent: Any, name: str) -> Any:
        return self._h5.h5g.create(parent, name.encode(), lcpl=self._utf8, gcpl=self._timeless_group)

    def _member(self, path: str) -> Any:
        if path and path not in self._members:
            parent, _, name = path.rpartition("/")
            self._members[path] = self._new_group(self._member(parent), name)
        return self._members[path] if path else self._group

    def _type(self, dtype: str) -> tuple[Any, Any]:
        """In the file, and in memory."""
        if dtype not in self._types:
            h5py = self._h5
            actual = {TEXT: h5py.string_dtype(), _FILES: h5py.vlen_dtype(np.uint8)}.get(dtype, dtype)
            self._types[dtype] = h5py.h5t.py_create(np.dtype(actual), logical=True), h5py.h5t.py_create(actual)
        return self._types[dtype]

    def _values(self, entry: Entry) -> np.ndarray:
        if entry.dtype != TEXT:
            return np.frombuffer(entry.content, entry.dtype)
        return objects(entry.content.split(b"\0")).astype(self._h5.string_dtype())

    def _add_attribute(self, entry: Entry) -> None:
        stored, held = self._type(entry.dtype)
        attribute = self._h5.h5a.create(self._group, entry.name.encode(), stored, self._space(entry.shape))
        if 0 not in entry.shape:
            attribute.write(self._values(entry), held)

    def _add_array(self, entry: Entry) -> None:
        h5py, (stored, held), properties = self._h5, self._type(entry.dtype), self._timeless_array
        if entry.rows:
            properties = self._timeless(h5py.h5p.DATASET_CREATE)
            properties.set_chunk((entry.rows, *entry.shape[1:]))
            properties.set_deflate(4)
        elif entry.dtype not in (TEXT, _FILES) and 0 < len(entry.content) <= _COMPACT_BYTES:
            properties = self._compact_array
        parent, _, name = entry.name.rpartition("/")
        space = self._space(entry.shape)
        self._array = h5py.h5d.create(self._member(parent), name.encode(), stored, space, properties, self._utf8)
        if not entry.rows and entry.dtype != _FILES and 0 not in entry.shape:
            self._array.write(h5py.h5s.ALL, h5py.h5s.ALL, self._values(entry), held)

    def _add_file(self, entry: Entry) -> None:
        space = self._array.get_space()
        space.select_hyperslab((entry.rows,), (1,))
        row = objects([np.frombuffer(entry.content, np.uint8)]).astype(self._h5.vlen_dtype(np.uint8))
        self._array.write(self._space((1,)), space, row)
