"""Parquet files, read by row range and written with checksums."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from episodio.model.errors import DataError
from episodio.model.limits import require_within
from episodio.storage.files import open_file
from episodio.storage.handles import Recent
from episodio.storage.placeholders import placeholder_problem


class ParquetRows:
    """Holds no file open. Columns are read a row group at a time and all together, except the `bulky` ones."""

    def __init__(self, path: Path, bulky: Collection[str] = (), groups: Recent | None = None) -> None:
        self.path, self._bulky, self._groups = path, bulky, groups or Recent(2)
        self._metadata: Any = None
        with self._opened() as file:
            self._metadata, self.schema = file.metadata, file.schema_arrow
        self.names: list[str] = self.schema.names
        self._starts = np.cumsum([0, *(self._metadata.row_group(n).num_rows for n in range(file.num_row_groups))])

    def __len__(self) -> int:
        return int(self._starts[-1])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with open_file(self.path) as file:
            try:
                yield pq.ParquetFile(file, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)
            except pa.ArrowInvalid:
                if problem := placeholder_problem(self.path):
                    raise DataError(problem) from None
                raise

    def table(self, names: Sequence[str], group: int | None = None) -> Any:
        """Of one row group, or of the whole file."""
        groups = range(len(self._starts) - 1) if group is None else [group]
        require_within("array", sum(self._metadata.row_group(number).total_byte_size for number in groups))
        with self._opened() as file:
            # By leaf number, since Parquet would read the dots in our names as nesting.
            return file.reader.read_row_groups(list(groups), self._leaves(names), use_threads=False)

    def _leaves(self, names: Sequence[str]) -> list[int]:
        wanted = set(names)
        owners = [field.name for field in self.schema for _ in range(_leaf_count(field.type))]
        return [number for number, name in enumerate(owners) if name in wanted]

    def group_with(self, name: str, row: int) -> tuple[int, Any]:
        """The first row of the group that holds `row`, and that group's column."""
        if name not in self.names:
            raise DataError(f"the file has no column {name}. Leave the field out with --drop.")
        if not 0 <= row < len(self):
            raise DataError(f"the file has {len(self)} rows, and row {row} is wanted. Restore it from a good copy.")
        number, is_bulky = int(np.searchsorted(self._starts, row, "right")) - 1, name in self._bulky
        names = [name] if is_bulky else [other for other in self.names if other not in self._bulky]
        table = self._groups.get((self.path, number, is_bulky and name), lambda: self.table(names, number))
        if len(table) != self._starts[number + 1] - self._starts[number]:
            raise DataError("a row group is shorter than the file's footer says. Restore the file from a good copy.")
        return int(self._starts[number]), table.column(name)

    def read(self, name: str, start: int, stop: int) -> Any:
        """At least one row, as an Arrow array."""
        import pyarrow as pa

        chunks = []
        while start < stop:
            first, column = self.group_with(name, start)
            chunks += column.slice(start - first, stop - start).chunks
            start = first + len(column)
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)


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
    with pq.ParquetWriter(
        str(path), schema, use_dictionary=plain, write_statistics=plain, write_page_checksum=True
    ) as writer:
        for table in tables:
            if size >= group_bytes:
                writer.write_table(pa.concat_tables(waiting).combine_chunks())
                waiting, size = [], 0
            waiting.append(table)
            size += table.nbytes
        writer.write_table(pa.concat_tables(waiting).combine_chunks())
