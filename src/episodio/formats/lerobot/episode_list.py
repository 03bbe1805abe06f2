"""Writing v3.0's list of episodes. It is one file while that is small, since LeRobot's merge misnumbers several."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.parquet import ParquetRows, write_tables
from episodio.formats.base.writer import ShardCutter
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.recorded import episode_lists
from episodio.model.errors import parsing_metadata
from episodio.options.formats import ShardSize
from episodio.storage.files import relative_name
from episodio.storage.workspace import Workspace

PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_SIZE = ShardSize(100 << 20, in_bytes=True)
_WORTH_JOINING = 2000  # Episodes. Writing a longer list again would take longer than a small append does.


def packed(table: Any) -> bytes:
    """For the part in which an assembly leaves its episodes."""
    import pyarrow as pa

    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    return bytes(sink.getvalue())


def unpacked(work: Workspace, part: str) -> Any:
    import pyarrow as pa

    with work.open_part(part) as file:
        return pa.ipc.open_stream(file.read()).read_all()


def write(tables: Iterable[Any], work: Workspace, chunk_size: int, first: int = 0) -> None:
    cutter = ShardCutter(_SIZE)
    for number, members in groupby(tables, lambda table: first + cutter.place(table.nbytes)):
        chunk, file = divmod(number, chunk_size)
        with work.output(layout.fill(PATH, chunk_index=chunk, file_index=file)) as path:
            write_tables(path, (_placed(table, chunk, file) for table in members))


def _placed(table: Any, chunk: int, file: int) -> Any:
    for name, number in (("meta/episodes/chunk_index", chunk), ("meta/episodes/file_index", file)):
        values, at = [np.full(len(table), number, np.int64)], table.schema.get_field_index(name)
        table = table.append_column(name, values) if at < 0 else table.set_column(at, name, values)
    return table


def extend(root: Path, tables: Sequence[Any], work: Workspace, chunk_size: int) -> list[str]:
    """Adds to a dataset's list, in the columns and types that it has. Returns the files that this replaces."""
    import pyarrow as pa

    with parsing_metadata(root / layout.EPISODES_FOLDER):
        lists = [ParquetRows(file) for file in episode_lists(root)]
        schema = lists[0].schema
        new = _conformed(pa.concat_tables(tables), schema)
        names = {relative_name(rows.path, root): rows for rows in lists}
        # The loader takes its columns from the first file, so a new column means writing all again.
        if set(new.schema) <= set(schema):
            tail = [lists[-1]] if len(lists[-1]) < _WORTH_JOINING and lists[-1].schema.equals(schema) else []
            for number in _numbers_of(max(names), chunk_size):
                joined = _joined(pa.schema(list(schema)), tail, new)
                write([joined], work, chunk_size, number + (not tail))
                return [max(names)] * len(tail)
        schemas = [rows.schema.remove_metadata() for rows in lists]
        schema = pa.unify_schemas([*schemas, new.schema], promote_options="permissive")
        write(chain((_joined(schema, [rows]) for rows in lists), [_joined(schema, [], new)]), work, chunk_size)
    return list(names)


def _numbers_of(name: str, chunk_size: int) -> Iterator[int]:
    """The one that a list's name stands for, if it is named as usual."""
    with suppress(ValueError):
        chunk, file = (int(part.partition("-")[2]) for part in name.removesuffix(".parquet").split("/")[-2:])
        if file < chunk_size and name == layout.fill(PATH, chunk_index=chunk, file_index=file):
            yield chunk * chunk_size + file


def _conformed(table: Any, schema: Any) -> Any:
    """LeRobot's own columns are cut down to those of the list, and given its types where the values fit."""
    import pyarrow as pa

    columns = {}
    for name in table.column_names:
        is_own = layout.OWN_EPISODE_COLUMN.fullmatch(name)
        if name in schema.names or not is_own:
            columns[name] = table[name]
        if name in schema.names and is_own:
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                columns[name] = table[name].cast(schema.field(name).type)
    return pa.table(columns)


def _joined(schema: Any, lists: Sequence[ParquetRows], *new: Any) -> Any:
    """With null where one lacks a column."""
    import pyarrow as pa

    def column(table: Any, field: Any) -> Any:
        is_there = table.schema.get_field_index(field.name) >= 0
        return table[field.name].cast(field.type) if is_there else pa.nulls(len(table), field.type)

    tables = [*(rows.table(rows.names) for rows in lists), *new]
    return pa.concat_tables(pa.table([column(table, field) for field in schema], schema=schema) for table in tables)
