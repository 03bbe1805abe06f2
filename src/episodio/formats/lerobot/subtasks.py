"""Tables that say, as the list of tasks does, what the numbers in a column stand for."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, field_error, parsing_metadata
from episodio.model.notes import Kind, Note
from episodio.model.view import Transform, View
from episodio.storage.files import read_bytes

CODE = "subtask-table"
COLUMNS = {
    "meta/subtasks.parquet": "subtask_index",
    "meta/subtasks.jsonl": "subtask_index",
    "meta/tasks_high_level.parquet": "task_index_high_level",
}


def tables_in(root: Path) -> list[str]:
    return [name for name in COLUMNS if (root / name).is_file()]


def only_in_lerobot(name: str) -> Note:
    text = "only LeRobot output keeps {file}, which says what the numbers stand for"
    return Note(Kind.LOSS, CODE, COLUMNS[name], text, file=name)


def records_of(root: Path, name: str) -> list[dict[str, Any]]:
    """Each with its number, which is its position unless it says otherwise."""
    with parsing_metadata(path := root / name):
        if name.endswith(".jsonl"):
            records = list(layout.read_lines(path))
        else:
            rows = ParquetRows(path)
            records = rows.table(rows.names).to_pylist()
        return [record | {COLUMNS[name]: int(record.get(COLUMNS[name], at))} for at, record in enumerate(records)]


def carried(view: View) -> tuple[View, dict[str, bytes]]:
    """With the files to write. In a merge, the first source's numbers stay and the others' follow."""
    tables = [tables_in(s.reader.path) if s.reader.format in layout.FORMATS else [] for s in view.sources]
    view = replace(view, notes=tuple(note for note in view.notes if note.code != CODE))
    files: dict[str, bytes] = {}
    for column in dict.fromkeys(COLUMNS[name] for names in tables for name in names):
        keys = [key for key, spec in view.schema.fields.items() if column in spec.origins and spec.is_numeric]
        own = [[name for name in names if COLUMNS[name] == column] for names in tables]
        roots = [source.reader.path for source in view.sources]
        contents = [{name: read_bytes(root / name) for name in names} for root, names in zip(roots, own, strict=True)]
        if all(content == contents[0] for content in contents):
            files |= contents[0]
        elif keys and not all(own):
            problem = f"has no table in {roots[own.index([])]}, so its numbers cannot be merged. Use --drop {column}."
            raise field_error(column, problem, Code.UNFIT)
        elif keys:
            records: list[dict[str, Any]] = []
            sources = []
            for source, names in zip(view.sources, own, strict=True):
                numbers = dict(_add(records, records_of(source.reader.path, names[0]), column))
                renumbering = Transform(view.schema, partial(_renumber, keys, numbers))
                sources.append(replace(source, transforms=(*source.transforms, renumbering)))
            files |= {name: _stored(roots[0] / name, records) for name in own[0]}
            note = Note(Kind.EDIT, "renumbered", column, "numbered again, for the merged {file}", file=own[0][0])
            view = replace(view, sources=tuple(sources)).with_notes(note)
    return view, files


def _add(merged: list[dict[str, Any]], records: list[dict[str, Any]], column: str) -> Iterator[tuple[int, int]]:
    """Gives each record's old and new number."""

    def meaning(record: Mapping[str, Any]) -> str:
        return repr(sorted(item for item in record.items() if item[0] != column))

    if not merged:
        merged += records
        yield from ((record[column], record[column]) for record in records)
        return
    known, free = {meaning(record): record[column] for record in merged}, max(record[column] for record in merged) + 1
    for record in (_named_like(merged[0], record) for record in records):
        if meaning(record) not in known:
            if record.keys() != merged[0].keys():
                problem = f"has tables with different columns in the sources. Make them equal, or use --drop {column}."
                raise field_error(column, problem, Code.UNFIT)
            merged.append(merged[0] | record | {column: free})
            known[meaning(record)], free = free, free + 1
        yield record[column], known[meaning(record)]


def _named_like(first: Mapping[str, Any], record: dict[str, Any]) -> dict[str, Any]:
    """The column of texts has more than one name. It is the only one beside the numbers, or else pandas' index."""
    wanted, given = list(first.keys() - record.keys()), list(record.keys() - first.keys())
    if len(wanted) == len(given) == 1 and (len(record) == 2 or "__index_level_0__" in (*wanted, *given)):
        return {wanted[0] if name == given[0] else name: value for name, value in record.items()}
    return record


def _renumber(keys: list[str], numbers: Mapping[int, int], episode: EpisodeData) -> EpisodeData:
    """A negative number stands for none."""
    for key in keys:
        values = np.asarray(episode.columns[key])
        used, positions = np.unique(values, return_inverse=True)
        if unknown := [number for number in used.tolist() if number >= 0 and number not in numbers]:
            raise field_error(key, f"names {unknown[0]}, which is not in its table. Repair the table.")
        new = np.array([numbers.get(number, number) for number in used.tolist()])
        if (new.astype(values.dtype) != new).any():
            raise DataError(f"the merged numbers do not fit {values.dtype}. Use --cast {key}=int64.", code=Code.UNFIT)
        episode = episode.with_columns({key: new.astype(values.dtype)[positions].reshape(values.shape)})
    return episode


def _stored(like: Path, records: list[dict[str, Any]]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    if like.suffix == ".jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    with parsing_metadata(like):
        pq.write_table(pa.Table.from_pylist(records, ParquetRows(like).schema), file := pa.BufferOutputStream())
    return bytes(file.getvalue())
