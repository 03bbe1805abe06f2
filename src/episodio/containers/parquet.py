"""Parquet files, read by row range and written with checksums."""

import io
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import element_dtype, to_numpy
from episodio.model.errors import DataError, catch_data_error, parsing
from episodio.model.limits import require_within
from episodio.model.schema import TEXT
from episodio.storage.cache import LruCache
from episodio.storage.errors import placeholder_error
from episodio.storage.files import open_file

# LeRobot's recorder gives each episode a row group, and reading one has a fixed cost.
_JOINED_ROWS, _JOINED_BYTES = 1024, 1 << 18


class _Loaded(NamedTuple):
    """Some columns of one row group, or of several small ones."""

    start: int
    table: Any
    arrays: dict[str, np.ndarray | None]  # Each on first use. None where its rows must be converted one by one.


class ParquetRows:
    """Holds no file open. Columns are read a row group at a time and all together, except the `bulky` ones."""

    def __init__(
        self, path: Path, bulky: Collection[str] = (), groups: LruCache | None = None, footer: bytes | None = None
    ) -> None:
        """`footer` stands in for one that the file lacks."""
        import pyarrow.parquet as pq

        self.path, self._bulky, self._groups = path, bulky, groups or LruCache(2)
        self._metadata: Any = footer and pq.read_metadata(io.BytesIO(footer))
        with self._opened() as file:
            self._metadata, self.schema = file.metadata, file.schema_arrow
        self.names: list[str] = self.schema.names
        stored = [self._metadata.row_group(number) for number in range(file.num_row_groups)]
        self._starts = [0, *accumulate(group.num_rows for group in stored)]
        self._neighbours = _read_together(stored)

    def __len__(self) -> int:
        return self._starts[-1]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with open_file(self.path) as file:
            try:
                yield pq.ParquetFile(file, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)
            except pa.ArrowInvalid:
                if placeholder := placeholder_error(self.path):
                    raise placeholder from None
                raise

    def table(self, names: Sequence[str], group: int | None = None) -> Any:
        """Of one row group, or of the whole file."""
        return self._table(names, range(len(self._starts) - 1) if group is None else range(group, group + 1))

    def _table(self, names: Sequence[str], groups: range) -> Any:
        require_within("array", sum(self._metadata.row_group(number).total_byte_size for number in groups))
        with self._opened() as file:
            # By leaf number, since Parquet would read the dots in our names as nesting.
            return file.reader.read_row_groups(list(groups), self._leaves(names), use_threads=False)

    def _leaves(self, names: Sequence[str]) -> list[int]:
        wanted = set(names)
        owners = [field.name for field in self.schema for _ in range(_leaf_count(field.type))]
        return [number for number, name in enumerate(owners) if name in wanted]

    def has_gaps(self, name: str, size: int) -> bool:
        """Whether the footer tells of nulls, or of rows that have not `size` values."""
        groups = map(self._metadata.row_group, range(len(self._starts) - 1))
        leaves = self._leaves([name])
        chunks = ((group.num_rows, group.column(leaf)) for group in groups for leaf in leaves)
        return any(c.num_values != rows * size or (c.is_stats_set and c.statistics.null_count) for rows, c in chunks)

    def group_with(self, name: str, row: int) -> tuple[int, Any]:
        """The first of the rows that are read with `row`, and their column."""
        loaded = self._loaded_with(name, row)
        return loaded.start, loaded.table.column(name)

    def _loaded_with(self, name: str, row: int) -> _Loaded:
        if name not in self.names:
            raise DataError(f"the file has no column {name}. Leave the field out with --drop.")
        if not 0 <= row < self._starts[-1]:
            raise DataError(f"the file has {len(self)} rows, and row {row} is wanted. Restore it from a good copy.")
        number = bisect_right(self._starts, row) - 1
        if name not in self._bulky:
            groups = self._neighbours[number]
            with catch_data_error():  # The damage may be in another column or group.
                return self._groups.get((self.path, groups), lambda: self._load_together(groups))
        return self._groups.get((self.path, number, name), lambda: self._load([name], range(number, number + 1)))

    def _load_together(self, groups: range) -> _Loaded:
        with parsing(self.path):
            return self._load([name for name in self.names if name not in self._bulky], groups)

    def _load(self, names: Sequence[str], groups: range) -> _Loaded:
        table, start = self._table(names, groups), self._starts[groups.start]
        if len(table) != self._starts[groups.stop] - start:
            raise DataError("a row group is shorter than the file's footer says. Restore the file from a good copy.")
        return _Loaded(start, table, {})

    def values(self, name: str, start: int, stop: int) -> np.ndarray:
        """At least one row, as a NumPy array that others share."""
        first, table, arrays = self._loaded_with(name, start)
        if name not in arrays:
            arrays[name] = _as_numbers(table.column(name))
        if (whole := arrays[name]) is not None and stop - first <= len(whole):
            return whole[start - first : stop - first]
        return to_numpy(self.read(name, start, stop))

    def read(self, name: str, start: int, stop: int) -> Any:
        """At least one row, as an Arrow array."""
        import pyarrow as pa

        chunks = []
        while start < stop:
            first, column = self.group_with(name, start)
            chunks += column.slice(start - first, stop - start).chunks
            start = first + len(column)
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


def _read_together(groups: Sequence[Any]) -> list[range]:
    """For each row group, those with which it is read."""
    ranges, start, rows, size = list[range](), 0, 0, 0
    for number, group in enumerate(groups):
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if rows > _JOINED_ROWS or size > _JOINED_BYTES:
            ranges += [range(start, number)] * (number - start)
            start, rows, size = number, group.num_rows, group.total_byte_size
    return ranges + [range(start, len(groups))] * (len(groups) - start)


def _as_numbers(column: Any) -> np.ndarray | None:
    """None for text and records, and where any row is null or of another size: that is its own episode's fault."""
    import pyarrow as pa

    if element_dtype(column.type) not in (None, TEXT):
        with catch_data_error():
            return to_numpy(column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks))
    return None


def _leaf_count(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_leaf_count(kind.field(number).type) for number in range(kind.num_fields)) or 1


def write_tables(path: Path, tables: Iterator[Any], group_bytes: int = 1 << 18) -> None:
    """There is at least one table. Small ones share a row group, and every page has a checksum."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    waiting = [next(tables)]
    schema, size = waiting[0].schema, waiting[0].nbytes
    plain = [field.name for field in schema if not field.type.num_fields]
    with (
        path.open("wb") as file,  # Arrow opens only paths that are UTF-8.
        pq.ParquetWriter(
            file, schema, use_dictionary=plain, write_statistics=plain, write_page_checksum=True
        ) as writer,
    ):
        for table in tables:
            if size >= group_bytes:
                writer.write_table(pa.concat_tables(waiting).combine_chunks())
                waiting, size = [], 0
            waiting.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(waiting).combine_chunks())
