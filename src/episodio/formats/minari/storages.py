"""Minari's three storages. Each gives an episode's arrays under HDF5's names, with N actions and N+1 observations."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import normalised
from episodio.containers import hdf5
from episodio.containers.hdf5 import StoredFiles, as_value, attributes_of, column_of, value_of
from episodio.containers.hdf5_entries import plain
from episodio.containers.parquet import ParquetRows
from episodio.formats.minari import spaces
from episodio.model.errors import field_error, parsing_metadata
from episodio.model.inventory import Item, items, unclaimed
from episodio.model.limits import require_within
from episodio.storage.cache import LruCache
from episodio.storage.files import entries, files_in, open_file, read_json

MAIN_FILE, METADATA = "main_data.hdf5", "metadata.json"
PER_ACTION = ("actions", "rewards", "terminations", "truncations")

# Rows, the image files that stand for them, or in `infos` a value for the whole episode.
Stored = Any


def is_per_action(key: str) -> bool:
    return key.partition("/")[0] in PER_ACTION


def is_files(stored: Stored) -> bool:
    return isinstance(stored, StoredFiles | list)


class Hdf5Storage:
    def __init__(self, folder: Path, leaves: Mapping[str, spaces.Space]) -> None:
        self._path, self._leaves, self._open = folder / MAIN_FILE, leaves, LruCache(1)

    def _file(self) -> Any:
        return self._open.get("", lambda: hdf5.open_hdf5(self._path))

    def location(self, number: int) -> Path:
        return self._path

    def numbers(self) -> set[int]:
        with parsing_metadata(self._path):
            return {int(name[8:]) for name in self._file() if name.startswith("episode_") and name[8:].isdecimal()}

    def attributes(self, number: int) -> dict[str, Any]:
        return attributes_of(self._file()[f"episode_{number}"], skipped=("id",))

    def arrays(self, number: int, left: list[Item] | None = None) -> dict[str, Stored]:
        group = self._file()[f"episode_{number}"]
        return {key: self._stored(key, dataset) for key, dataset in hdf5.datasets(group, left)}

    def left(self, episodes: int, metadata: Collection[str]) -> list[Item]:
        """Old versions keep the metadata as the file's attributes."""
        found = [*hdf5.attribute_items(self._file()), *items("node", self._file())]
        read = items("node", (f"episode_{number}" for number in range(episodes)))
        return unclaimed(found, [*read, *items("attribute", (f"@{key}" for key in metadata))])

    def _stored(self, key: str, dataset: Any) -> Stored:
        if not dataset.shape:
            return value_of(dataset)
        return StoredFiles(dataset) if self._holds_files(key, dataset) else column_of(key, dataset)

    def _holds_files(self, key: str, dataset: Any) -> bool:
        """By what is stored: `jpeg_encoding` is absent from datasets of both kinds."""
        if dataset.dtype == object:
            return (dataset.dtype.metadata or {}).get("vlen") == np.uint8
        if dataset.dtype != np.uint8 or len(dataset.shape) != 2 or not dataset.shape[0]:
            return False
        if key in self._leaves:
            return spaces.is_image(self._leaves[key])
        return dataset.shape[1] > 100 and dataset[0, :3].tobytes() == b"\xff\xd8\xff"


class ArrowStorage:
    """Also parquet. Every column has N+1 rows there, and the last is padding in those that have one an action."""

    def __init__(self, folder: Path, leaves: Mapping[str, spaces.Space], suffix: str) -> None:
        self._folder, self._leaves, self._suffix = folder, leaves, suffix

    def location(self, number: int) -> Path:
        return self._folder / str(number) / f"part-0{self._suffix}"

    def numbers(self) -> set[int]:
        return {int(folder.name) for folder in entries(self._folder)[1] if folder.name.isdecimal()}

    def attributes(self, number: int) -> dict[str, Any]:
        path = self._folder / str(number) / METADATA
        with parsing_metadata(path):
            stored = dict(_flattened(read_json(path) if path.is_file() else {}))
            return {key: as_value(plain(value)) for key, value in stored.items() if key != "id" and value is not None}

    def left(self, episodes: int, metadata: Collection[str]) -> list[Item]:
        return items("node", (str(number) for number in sorted(self.numbers()) if number >= episodes))

    def arrays(self, number: int, left: list[Item] | None = None) -> dict[str, Stored]:
        import pyarrow as pa

        paths = files_in(self._folder / str(number), self._suffix) or [self.location(number)]
        table = pa.concat_tables(map(self._table, paths))
        table.validate(full=True)
        arrays: dict[str, Stored] = {}
        for field, column in zip(table.schema, table.columns, strict=True):
            if field.name != "episode_id":
                rows = column.combine_chunks()
                arrays.update(self._members(field.name, field, rows[:-1] if field.name in PER_ACTION else rows))
        return arrays

    def _table(self, path: Path) -> Any:
        import pyarrow as pa

        with parsing_metadata(path):
            if self._suffix == ".parquet":
                rows = ParquetRows(path)
                return rows.table(rows.names)
            with open_file(path) as file:
                return pa.ipc.open_file(file).read_all()

    def _members(self, key: str, field: Any, rows: Any) -> Iterator[tuple[str, Stored]]:
        import pyarrow as pa

        require_within("nesting", key.count("/"))
        if rows.null_count:
            raise field_error(key, "has rows without a value. Repair the episode or leave it out.")
        if pa.types.is_struct(rows.type):
            for child, values in zip(rows.type, rows.flatten(), strict=True):
                item = f"{key}/{spaces.TUPLE_ITEM.format(child.name)}"
                is_item = any(leaf == item or leaf.startswith(item + "/") for leaf in self._leaves)
                yield from self._members(item if is_item else f"{key}/{child.name}", child, values)
        elif pa.types.is_binary(rows.type) and not key.startswith("infos/"):
            yield key, rows.to_pylist()
        else:
            yield key, self._values(key, field, rows)

    def _values(self, key: str, field: Any, rows: Any) -> np.ndarray:
        import pyarrow as pa

        if pa.types.is_list(rows.type):
            return normalised(np.array(rows.to_pylist()))
        if not pa.types.is_fixed_size_list(rows.type):
            return normalised(rows.to_numpy(zero_copy_only=False))
        shape: Sequence[int] = (rows.type.list_size,)
        if key in self._leaves:
            shape = spaces.shape_of(self._leaves[key])
        elif b"shape" in (field.metadata or {}):
            shape = [int(size) for size in field.metadata[b"shape"].split(b",") if size]
        return normalised(rows.flatten().to_numpy(zero_copy_only=False)).reshape(len(rows), *shape)


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value
