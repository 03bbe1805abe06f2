"""Any file of arrays or values as flat keys: HDF5, npz, npy, JSON, a table, or plain text."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers import hdf5
from episodio.containers.blocks import BlockedArray
from episodio.containers.npz import NpzFile, npy_header
from episodio.containers.table import Table, read_table
from episodio.formats.mapped.files.tree import Tree
from episodio.model.columns import Column, Deferred
from episodio.model.errors import Code, DataError, parsing
from episodio.model.limits import require_within
from episodio.model.schema import array_dtype, dtype_name
from episodio.storage.errors import parsing_file
from episodio.storage.files import file_state, has_suffix, open_file

TABLES, DOCUMENTS, ARRAYS = (".csv", ".tsv"), (".json", ".jsonl"), (*hdf5.SUFFIXES, ".hdf", ".npz")
_EXACT_IN_FLOATS = 2**53


class Node:
    """An array as it is stored, read on first use. `is_written_out`: its numbers were text, and so have no type."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, load: Callable[[], Any], is_written_out: bool = False):
        self.shape, self.dtype, self._load, self.is_written_out = shape, np.dtype(dtype), load, is_written_out

    @classmethod
    def of(cls, values: np.ndarray, is_written_out: bool = False) -> "Node":
        return cls(values.shape, values.dtype, lambda: values, is_written_out)

    @cached_property
    def stored(self) -> np.ndarray:
        return np.asarray(self._load(), self.dtype)

    def row(self, number: int) -> Any:
        return self.stored[number]

    def values(self) -> np.ndarray:
        stored = self.stored
        if stored.dtype == object and stored.size and isinstance(stored.flat[0], np.ndarray):
            if len({row.shape for row in stored.flat}) > 1:
                raise DataError("its rows differ in size, which only encoded images may.", code=Code.UNFIT)
            return np.stack(list(stored))
        return normalised(stored)

    def column(self) -> Column:
        require_within("steps", self.shape[0])
        if self.is_written_out:
            return as_floats(self.values())
        return self.values() if self.dtype.kind in "OSU" else self._numbers()

    def _numbers(self) -> Column:
        if self.dtype.kind not in "biuf":
            raise DataError(f"it holds {self.dtype} values, where only numbers and text can be read.", code=Code.UNFIT)
        return Deferred(self.values, self.shape, array_dtype(dtype_name(self.dtype)))


def as_floats(values: np.ndarray) -> np.ndarray:
    """A column that happens to be whole in one episode must have the type that it has in the next."""
    is_exact = values.dtype.kind in "iu" and bool((np.abs(values) <= _EXACT_IN_FLOATS).all())
    return values.astype(np.float64) if is_exact else values


class _Dataset(Node):
    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.shape, dataset.dtype, partial(hdf5.whole, dataset))
        self._dataset = dataset

    def row(self, number: int) -> Any:
        return self._dataset[number]

    def _numbers(self) -> Column:
        return hdf5.column_of(self._dataset.name, self._dataset) if self.dtype.kind in "biuf" else super()._numbers()


class _Npy(Node):
    """Read by rows, as it may hold all of a camera's frames."""

    def __init__(self, path: Path) -> None:
        with open_file(path) as file:
            shape, self._is_fortran, dtype, self._start = npy_header(file)
        self._path = path
        if dtype.hasobject:
            raise DataError("it holds a pickle, which is never run. Save plain arrays, or JSON.", code=Code.UNFIT)
        if self._start + prod(shape) * dtype.itemsize != file_state(path)[0]:
            raise DataError(f"its size does not fit its shape, {shape}. Restore the file from a good copy.")
        super().__init__(shape, dtype, partial(self._read, 0, shape))

    def _read(self, skipped: int, shape: tuple[int, ...]) -> np.ndarray:
        require_within("array", size := prod(shape) * self.dtype.itemsize)
        with parsing(self._path), open_file(self._path) as file:
            file.seek(self._start + skipped * self.dtype.itemsize)
            return np.frombuffer(file.read(size), self.dtype).reshape(shape, order="F" if self._is_fortran else "C")

    def _rows(self, start: int, stop: int) -> np.ndarray:
        return normalised(self._read(start * prod(self.shape[1:]), (stop - start, *self.shape[1:])))

    def _numbers(self) -> Column:
        if self._is_fortran or self.dtype.kind not in "biuf":
            return super()._numbers()
        return BlockedArray(self._rows, self.shape, self.dtype.name).column()


class Store:
    """`keys` are those that hold something."""

    table: Table | None = None

    def __init__(self, path: Path, nodes: dict[str, Callable[[], Node]]) -> None:
        self.path, self.keys, self._nodes = path, list(nodes), nodes

    def spelling(self, key: str) -> str | None:
        """The key as the store has it, if it does."""
        return key if key in self._nodes else None

    def node(self, key: str) -> Node:
        return self._nodes[key]()

    def items(self, key: str) -> Any:
        """What a record or a wording is chosen from."""
        return self.node(key).values()


class Hdf5Store(Store):
    """Keys start from `group`, or with "/" from the file's top. "name@attribute" is an attribute."""

    def __init__(self, path: Path, file: Any, group: str = "") -> None:
        self._file, top, attributes = file, file[group or "/"], list[Any]()
        nodes: dict[str, Callable[[], Node]] = {}
        for key, dataset in hdf5.datasets(top, attributes):
            if dataset.shape is not None and dataset.size and dataset.dtype.names:
                for name in dataset.dtype.names:
                    kind = dataset.dtype[name]
                    load = partial(lambda whole, member: hdf5.whole(whole)[member], dataset, name)
                    nodes[f"{key}/{name}"] = partial(Node, dataset.shape + kind.shape, kind.base, load)
            elif dataset.shape is not None and dataset.size:
                nodes[key] = partial(_Dataset, dataset)
        for item in (*hdf5.attribute_items(top), *attributes):
            nodes[item.name] = partial(_attribute, top, item.name)
        super().__init__(path, nodes)

    def spelling(self, key: str) -> str | None:
        if key.startswith("/") and key not in self._nodes:
            name, at, attribute = key.partition("@")
            if name in self._file and at and attribute in self._file[name].attrs:
                self._nodes[key] = partial(_attribute, self._file, key)
            elif name in self._file and not at and not hdf5.is_group(self._file[name]):
                self._nodes[key] = partial(_Dataset, self._file[name])
        return super().spelling(key)


def _attribute(group: Any, key: str) -> Node:
    name, _, attribute = key.partition("@")
    value = (group[name] if name else group).attrs[attribute]
    if type(value).__name__ == "Empty":
        raise DataError(f"the attribute {key} is empty.", code=Code.MISSING)
    return Node.of(np.asarray(hdf5.as_value(value)))


class _TableStore(Store):
    def __init__(self, table: Table) -> None:
        if not len(table):
            raise DataError("the table has a header and no rows. Leave the episode out with --skip-bad.")
        super().__init__(table.path, {name: partial(self._column, name) for name in table.names})
        self.table = self._table = table

    def _column(self, name: str) -> Node:
        return Node.of(self._table.values(name), is_written_out=True)

    def spelling(self, key: str) -> str | None:
        return self._table.find(key)

    def items(self, key: str) -> Any:
        """An empty cell matters only to the episode whose row it is in."""
        table = self._table
        if not table.is_numeric(key):
            return table.values(key)
        return [
            None if cell == "" else number for cell, number in zip(table.text(key), table.numbers(key, 0), strict=True)
        ]


class _JsonStore(Store):
    """A path through a list of records gives a value for each, so "steps/joints" is an array."""

    def __init__(self, path: Path, document: Any) -> None:
        self._values = dict(_paths(document, "", 0))
        leaves = (key for key, value in self._values.items() if not _records(value) and _holds_something(value))
        super().__init__(path, {key: partial(json_node, self._values[key]) for key in leaves})

    def spelling(self, key: str) -> str | None:
        if key == "/" or (key == "" and _records(self._values[""])):
            return "" if key else None  # The whole document must be asked for by name.
        return key if _holds_something(self._values.get(key)) else None

    def node(self, key: str) -> Node:
        return json_node(self._values[key])

    def items(self, key: str) -> Any:
        return self._values[key]


def _paths(value: Any, key: str, depth: int) -> Iterator[tuple[str, Any]]:
    require_within("nesting", depth)
    yield key, value
    for name in dict.fromkeys(name for record in _records(value) for name in record):
        yield from _paths(_member(value, name), f"{key}/{name}" if key else name, depth + 1)


def _records(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, list) and isinstance(next((item for item in value if item is not None), None), dict | list):
        return [record for item in value for record in _records(item)]
    return [value] if isinstance(value, dict) else []


def _member(value: Any, name: str) -> Any:
    if isinstance(value, list):
        return [_member(item, name) for item in value]
    return value.get(name) if isinstance(value, dict) else None


def _holds_something(value: Any) -> bool:
    return any(map(_holds_something, value)) if isinstance(value, list) else value not in (None, {})


def json_node(value: Any) -> Node:
    """A record is one text, of JSON."""
    if isinstance(value, np.ndarray | np.generic):
        return Node.of(np.asarray(value))
    if isinstance(value, dict):
        return Node.of(np.array(json.dumps(value, ensure_ascii=False), object))
    values = np.array(value, object)
    kinds = set(map(type, values.flat))
    if kinds <= {str}:
        return Node.of(values)
    if kinds <= {dict}:
        return json_node([json.dumps(record, ensure_ascii=False) for record in values.flat])
    if kinds <= {bool} or kinds <= {int, float}:
        return Node.of(values.astype(bool if bool in kinds else float if float in kinds else np.int64), True)
    if not values.shape:
        raise DataError("it has no value here.", code=Code.MISSING)
    usual = Counter(repr(_form(item)) for item in value if _is_uniform(item)).most_common(1)
    row = next((row for row, item in enumerate(value) if not usual or repr(_form(item)) != usual[0][0]), 0)
    raise DataError(f"step {row} has {json.dumps(value[row])[:60]}, and each needs values of one type and size.")


def _is_uniform(value: Any) -> bool:
    return value is not None and (not isinstance(value, list) or len({repr(_form(item)) for item in value}) < 2)


def _form(value: Any) -> Any:
    return [*map(_form, value)] if isinstance(value, list) else float if type(value) is int else type(value)


def open_hdf5(tree: Tree, path: Path) -> Any:
    file = hdf5.open_hdf5(tree.confined(path))
    file.open_linked = partial(open_hdf5, tree)
    return file


def open_store(tree: Tree, name: str, group: str = "", as_table: bool = False) -> Store:
    path = tree.path(name)
    with parsing_file(path):
        if as_table or has_suffix(path, *TABLES):
            return tree.parsed.get((name, True), lambda: _TableStore(read_table(path)))
        if has_suffix(path, *DOCUMENTS):
            return tree.parsed.get((name, False), lambda: _JsonStore(path, _document(path)))
        if has_suffix(path, ".npz"):
            file = NpzFile(path)
            headers = ((key, header) for key, header in file.headers.items() if prod(header.shape))
            return Store(path, {k: partial(Node, h.shape, h.dtype, partial(file.stored, k)) for k, h in headers})
        if has_suffix(path, ".npy"):
            node = _Npy(path)
            return Store(path, {"": lambda: node})
        if has_suffix(path, ".txt"):
            text = _content(path).decode("utf-8-sig").strip()
            return Store(path, {"": partial(json_node, text)})
        if hdf5.is_hdf5(path):
            return Hdf5Store(path, open_hdf5(tree, path), group)
        with open_file(path) as unknown:
            if unknown.read(2) == b'{"':  # JSON under a recorder's own extension.
                return tree.parsed.get((name, False), lambda: _JsonStore(path, _document(path)))
    kinds = "HDF5, npz, npy, JSON, CSV or text"
    raise DataError(
        f"it is not {kinds}. Images go under files, a video under video, any table under table.", path, Code.UNFIT
    )


def _content(path: Path) -> bytes:
    with open_file(path) as file:
        require_within("record", file_state(path)[0])
        return file.read()


def _document(path: Path) -> Any:
    content = _content(path)
    if not has_suffix(path, ".jsonl"):
        try:
            return json.loads(content)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":  # Which is how JSON Lines fails, and those are often saved as .json.
                raise
    return [json.loads(line) for line in content.splitlines() if line.strip()]
