"""The values that a mapping's entries name, in one file, folder or group."""

import posixpath
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.table import Table
from episodio.formats.mapped.files import patterns, pictures
from episodio.formats.mapped.files.numbering import in_order
from episodio.formats.mapped.files.stores import Node, Store, as_floats, json_node, open_store
from episodio.formats.mapped.files.syntax import FILE_KEYS, SEQUENCE_KEYS, Origin
from episodio.formats.mapped.files.times import nanoseconds
from episodio.formats.mapped.files.tree import Found, Tree
from episodio.model.columns import Column, Decoded
from episodio.model.errors import Code, DataError, error_context, listing, parsing
from episodio.model.inventory import Item
from episodio.model.schema import Field, dimensions_named
from episodio.storage.errors import placeholder_error
from episodio.storage.files import has_suffix, open_file


class Place(NamedTuple):
    """A file, a folder or a group, which is an episode unless its rows are cut into several."""

    name: str  # Within the tree.
    is_folder: bool
    parts: patterns.Parts
    group: str = ""


class Series(NamedTuple):
    column: Column
    spec: Field
    times: np.ndarray | None = None
    steps: np.ndarray | None = None  # The numbers in its files' names.


class Recording:
    """What is absent raises a DataError with the code MISSING, which says what there is."""

    def __init__(self, tree: Tree, place: Place, attributes: Origin | None = None) -> None:
        self.tree, self.place, self._attributes = tree, place, attributes or {}
        self.folder = place.name if place.is_folder else posixpath.dirname(place.name)
        self.left: list[Item] = []
        self._stores: dict[str, tuple[str, Store]] = {}  # By name, with what notes call it.
        self._used: dict[Path, set[str]] = {}
        self._resolving: set[str] = set()

    def _parts(self, pattern: str) -> dict[str, str]:
        """The episode's own, and the attributes that the pattern names."""
        parts = dict(self.place.parts)
        for name in patterns.part_names(pattern):
            if name in self._attributes and name not in parts and name not in self._resolving:
                self._resolving.add(name)
                try:
                    parts[name] = str(self.attribute(self._attributes[name]))
                finally:
                    self._resolving.discard(name)
        return parts

    def filled(self, pattern: str) -> str:
        """An attribute is data, so it may name a file and never its folder."""
        named = {name: posixpath.basename(text).strip(".") for name, text in self._parts(pattern).items()}
        return patterns.fill(pattern, {**named, **self.place.parts})

    def text(self, pattern: str) -> str:
        if unknown := patterns.part_names(text := patterns.fill(pattern, self._parts(pattern))):
            known = listing([*self.place.parts, *self._attributes], 20) or "none"
            raise DataError(f"{{{unknown[0]}}} is no part or attribute. There are: {known}.", code=Code.UNFIT)
        return patterns.as_text(text)

    def find(self, pattern: str, numbered: bool = False) -> list[Found]:
        if not (found := self.tree.find(self.folder, filled := self.filled(pattern), numbered)):
            raise self.tree.absent(self.folder, filled)
        return found

    def file(self, origin: Origin) -> str:
        pattern = next((origin[key] for key in FILE_KEYS if key in origin), None)
        if pattern is None and self.place.is_folder:
            has = self.tree.contents(self.tree.path(self.folder))
            raise DataError(f"the episode is a folder, so say which file holds the values. {has}", code=Code.UNFIT)
        if pattern is None:
            return self.place.name
        if len(found := self.find(pattern)) > 1:
            raise DataError(f"{pattern!r} matches {listing(name for name, _ in found)}. Name one.", code=Code.UNFIT)
        return found[0][0]

    def store(self, origin: Origin) -> Store:
        name = self.file(origin)
        if name not in self._stores:
            is_own = name == self.place.name
            store = open_store(self.tree, name, self.place.group * is_own, "table" in origin or "columns" in origin)
            self._stores[name] = "" if is_own else next(f"{origin[k]}:" for k in FILE_KEYS if k in origin), store
        return self._stores[name][1]

    def is_used(self, store: Store, key: str) -> bool:
        used = self._used.get(store.path, ())
        return key in used or "" in used or any(key[:at] in used for at, letter in enumerate(key) if letter == "/")

    def has_asked_for(self, name: str) -> bool:
        """For it, or for something within it."""
        return any(f"{key}/".startswith(f"{name}/") for keys in self._used.values() for key in keys)

    def claim(self, origins: Iterable[str | Origin]) -> None:
        for origin in (self.beside({}, origin) for origin in origins):
            self.keys(self.store(origin), origin)

    def peek(self, origin: Origin) -> Node:
        """Its key stays free for another entry."""
        used = {path: set(keys) for path, keys in self._used.items()}
        node, self._used = self.node(origin), used
        return node

    def unused(self) -> list[str]:
        """The keys, in the files that were opened, which nothing has asked for."""
        stores = self._stores.values()
        return [label + key for label, store in stores for key in store.keys if not self.is_used(store, key)]

    def _keys(self, store: Store, pattern: str) -> list[str]:
        """A name that the file has is never taken for a pattern."""
        key = store.spelling(pattern)
        if key is None and patterns.is_plain(pattern := self.filled(pattern)):
            key = store.spelling(patterns.as_text(pattern))
            key = store.spelling(patterns.as_text(pattern).replace(".", "/")) if key is None else key
        keys = [key] if key is not None else [key for key in store.keys if patterns.match(pattern, key) is not None]
        if not keys:
            close = get_close_matches(pattern, store.keys[:1000], n=1)
            guess, noun = (
                f" Did you mean {close[0]!r}?" if close else "",
                "column" if store.table is not None else "key",
            )
            lack = f"there is no {noun} {pattern!r}" if pattern else f"say which {noun} holds the values"
            raise DataError(f"{lack}.{guess} It has: {listing(store.keys, 40) or 'none'}.", store.path, Code.MISSING)
        self._used.setdefault(store.path, set()).update(keys)
        return keys

    def keys(self, store: Store, origin: Origin) -> tuple[list[str], bool]:
        """With whether they lie side by side, as a vector."""
        named = origin.get("columns", origin.get("key", ""))
        if named == "" and store.table is not None:
            time = store.spelling(origin["time"]) if isinstance(origin.get("time"), str) else None
            named = [name for name in store.keys if name != time]
        keys = [key for pattern in ([named] if isinstance(named, str) else named) for key in self._keys(store, pattern)]
        if len(keys) > 1 and "key" in origin:
            raise DataError(f"{named!r} matches {listing(keys)}. Put its part in the field's name.", code=Code.UNFIT)
        return keys, len(keys) > 1 or isinstance(named, list)

    def node(self, origin: Origin, store: Store | None = None) -> Node:
        store = store or self.store(origin)
        keys, is_vector = self.keys(store, origin)
        with parsing(store.path):
            nodes = [self._chosen(store, key, origin) for key in keys]
            if not is_vector or (len(nodes) == 1 and nodes[0].dtype == object):
                return nodes[0]
            if texts := [key for key, node in zip(keys, nodes, strict=True) if node.dtype == object]:
                raise DataError(f"the column {texts[0]!r} holds text, so give it an entry of its own.", code=Code.UNFIT)
            columns = [node.values() for node in nodes]
            if len({as_floats(column).dtype for column in columns} - {np.dtype(bool)}) > 1:
                raise DataError("some of its columns hold whole numbers too large to lie beside fractions. Part them.")
            return Node.of(np.stack(columns, -1), is_written_out=True)

    def _chosen(self, store: Store, key: str, origin: Origin) -> Node:
        if not origin.keys() & {"match", "item"}:
            return store.node(key)
        value = store.items(key)
        if "match" in origin:
            row = self._record(store, origin["match"])
            if not (isinstance(value, list) or np.ndim(value)) or len(value) <= row:
                raise DataError(f"{key!r} has no value for each record. Remove match.", code=Code.UNFIT)
            value = value[row]
        if "item" in origin:
            if isinstance(value, list | np.ndarray) and -len(value) <= origin["item"] < len(value):
                value = value[origin["item"]]
            elif not isinstance(value, str) or origin["item"]:
                raise DataError(f"{key!r} has no item {origin['item']}.", code=Code.MISSING)
        return json_node(value)

    def _record(self, store: Store, match: Origin) -> int:
        wanted = {key: self.text(pattern) for key, pattern in match.items()}
        found = []
        for pattern, text in wanted.items():
            key = self._keys(store, pattern)[0]
            found.append(
                self.tree.parsed.get((store.path, key), partial(_rows_by_id, store, key)).get(_id(text), set())
            )
        if len(rows := set.intersection(*found)) != 1:
            sought = " and ".join(f"{key} is {text}" for key, text in wanted.items())
            problem = f"it has {len(rows)} records in which {sought}, and needs one."
            raise DataError(problem, code=Code.DAMAGE if rows else Code.MISSING)
        return rows.pop()

    def beside(self, origin: Origin, other: str | Origin) -> Origin:
        """Text names a key in the same file, and the same record."""
        if not isinstance(other, str):
            return other
        same = {key: origin[key] for key in ("file", "table", "match") if key in origin}
        return {**same, "columns" if "columns" in origin else "key": other}

    def attribute(self, given: Any) -> Any:
        if isinstance(given, dict):
            return self.node(given).values()[()]
        return self.text(given) if isinstance(given, str) else np.asarray(given)[()]

    def wildcards(self, names: list[str], origin: Origin) -> Iterator[dict[str, str]]:
        """What the parts in a field's name can stand for. Keys that earlier entries took are passed over."""
        pattern = next((origin[key] for key in FILE_KEYS if key in origin), "")
        in_file = [name for name in names if name in patterns.part_names(pattern)]
        key = origin.get("key", origin.get("columns", ""))
        in_key = [name for name in names if isinstance(key, str) and name in patterns.part_names(key)]
        if stray := [name for name in names if name not in in_file + in_key or name in self.place.parts]:
            problem = f"{{{stray[0]}}} in its name must also be in its key or its path, and not in episodes."
            raise DataError(problem, code=Code.UNFIT)
        found = [parts for _, parts in self.find(pattern, "files" in origin)] if in_file else [{}]
        for values in dict.fromkeys(tuple(parts[name] for name in in_file) for parts in found):
            parts = dict(zip(in_file, values, strict=True))
            if set(in_key) <= set(parts):
                yield parts
                continue
            bound = with_parts(origin, parts)
            first = self.find(bound["files"], True)[0][0] if "files" in origin else None
            store = open_store(self.tree, first) if first else self.store(bound)
            filled = self.filled(patterns.fill(key, parts))
            if not (matches := {name: more for name in store.keys if (more := patterns.match(filled, name))}):
                self._keys(store, filled)
            for name, more in matches.items():
                if not self.is_used(store, name) and ("@" in name) == ("@" in filled):
                    yield parts | more

    def files(self, origin: Origin) -> list[str]:
        if "files" in origin:
            return [name for name, _ in self.find(origin["files"], numbered=True)]
        return [self.file(origin), *(self._listed(origin) if origin.get("paths") else ())]

    def _listed(self, origin: Origin) -> list[str]:
        file, names = self.file(origin), self.node(origin).values()
        if names.dtype != object or names.ndim != 1:
            raise DataError("paths needs the name of a file for each step.", code=Code.UNFIT)
        return [self.tree.named_in(file, name) for name in names]

    def series(self, name: str, origin: Origin, known: Field | None = None) -> Series:
        """A single text, which holds for all steps, has a column of no dimensions."""
        times = steps = None
        if "video" in origin:
            column, spec, _, left = pictures.video(name, self.tree.path(self.file(origin)), origin)
            self.left += left
        elif "files" in origin:
            names, times, steps = self._numbered(origin)
            column, spec = self._of_files(name, names, origin, known)
        elif origin.get("paths"):
            column, spec = self._of_files(name, self._listed(origin), {"order": origin.get("order")}, known)
        elif isinstance(origin.get("time"), str) and (table := self.store(origin).table) is not None:
            return self._logged(table, origin)
        else:
            node = self.node(origin)
            if not node.shape and node.dtype.kind not in "OSU":
                raise DataError(
                    "it is a single number, with no row for each step. Put it under [attributes].", code=Code.UNFIT
                )
            with parsing(self.store(origin).path):
                column, spec = (
                    pictures.of_node(name, node, origin, known) if node.shape else (node.values(), Field("string"))
                )
            spec = self._named(spec, origin)
        if "time" in origin and times is None:
            times = self._times(origin)
        return Series(column, spec, times, steps)

    def _named(self, spec: Field, origin: Origin) -> Field:
        if (store := self.store(origin)).table is None:
            return spec
        keys, is_vector = self.keys(store, origin)
        has_names = is_vector and not all(map(str.isdecimal, keys))
        return replace(spec, dimensions=dimensions_named(keys, spec.shape)) if has_names else spec

    def table(self, origin: Origin) -> Table | None:
        """The one whose rows are the values' rows, if any."""
        return None if origin.keys() & {*SEQUENCE_KEYS, "match", "item"} else self.store(origin).table

    def require_every_row(self, origin: Origin, timed: Collection[Table | None]) -> None:
        """The rows of the `timed` tables go by their times."""
        if (table := self.table(origin)) is not None and table not in timed:
            table.require_every_row(self.keys(self.store(origin), origin)[0][0])

    def _logged(self, table: Table, origin: Origin) -> Series:
        """Loggers leave a stream's cells empty in the rows of another."""
        store = self.store(origin)
        (keys, is_vector), time = self.keys(store, origin), self._keys(store, origin["time"])[0]
        if not len(table := table.with_any_of(keys)):
            raise DataError(f"it has no values under {listing(keys)}.", table.path, Code.MISSING)
        columns = [as_floats(table.values(key)) for key in keys]
        is_text = any(column.dtype == object for column in columns)
        if len(keys) > 1 and len({column.dtype for column in columns} - {np.dtype(bool)}) + is_text > 1:
            problem = "its columns are not all numbers of one kind. Give text, or large whole numbers, an entry each."
            raise DataError(problem, table.path, Code.UNFIT)
        column, spec = pictures.pixels("", np.stack(columns, -1) if is_vector and not is_text else columns[0], origin)
        return Series(column, self._named(spec, origin), table.nanoseconds(time, origin.get("time_unit", "s")))

    def _times(self, origin: Origin) -> np.ndarray:
        where, unit = self.beside(origin, origin["time"]), origin.get("time_unit", "s")
        if "files" in origin and isinstance(origin["time"], str) and "key" in origin:
            values = np.asarray(self._of_files("", self._numbered(origin)[0], where, None)[0])
        elif (table := (store := self.store(where)).table) is not None and len(keys := self.keys(store, where)[0]) == 1:
            return table.nanoseconds(keys[0], unit)
        else:
            values = self.node(where).values()
        return nanoseconds(values, unit)

    def steps(self, origin: Origin) -> np.ndarray | None:
        """The numbers in its files' names, without reading the files."""
        return self._numbered(origin)[2]

    def _numbered(self, origin: Origin) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
        return in_order(self.find(origin["files"], numbered=True), origin.get("time_unit", "s"))

    def _of_files(self, name: str, files: list[str], origin: Origin, known: Field | None) -> tuple[Column, Field]:
        if not has_suffix(Path(files[0]), ".npy", ".npz", ".json", ".h5", ".hdf5"):
            return pictures.encoded(pictures.Payloads(len(files), lambda row: self._bytes(files[row])), origin, known)

        def read(rows: Any) -> np.ndarray:
            return np.stack([step(files[row], first) for row in rows.tolist()])

        def step(file: str, like: np.ndarray | None) -> np.ndarray:
            node = self.node({"key": origin.get("key", "")}, store := open_store(self.tree, file))
            values = as_floats(node.values()) if node.is_written_out else node.values()
            if like is None:
                self._stores[file] = f"{origin.get('files')}:", store
            elif (values.shape, values.dtype) != (like.shape, like.dtype):
                raise DataError(f"it holds {values.dtype}{list(values.shape)}, unlike the first file.", store.path)
            return values

        first = step(files[0], None)
        return pictures.pixels(name, Decoded(np.arange(len(files)), read, first.shape, first.dtype), origin)

    def _bytes(self, name: str) -> bytes:
        with error_context(path := self.tree.path(name)), open_file(path) as file:
            payload = file.read()
            if not pictures.is_image_file(payload) and (placeholder := placeholder_error(path)):
                raise placeholder
            return payload


def with_parts(value: Any, parts: patterns.Parts) -> Any:
    if isinstance(value, dict):
        return {key: with_parts(inner, parts) for key, inner in value.items()}
    if isinstance(value, list):
        return [with_parts(inner, parts) for inner in value]
    return patterns.fill(value, parts) if isinstance(value, str) else value


def _id(value: Any) -> str:
    """Episode 007 in a file's name is 7 in a table."""
    text = str(value).removesuffix(".0")
    return text.lstrip("0") if text.isdecimal() else text


def _rows_by_id(store: Store, key: str) -> dict[str, set[int]]:
    rows: dict[str, set[int]] = {}
    if isinstance(ids := store.items(key), str) or not np.iterable(ids):
        raise DataError(f"match needs a list of records, and {key!r} is a single value.", code=Code.UNFIT)
    for row, value in enumerate(ids):
        rows.setdefault(_id(value), set()).add(row)
    return rows
