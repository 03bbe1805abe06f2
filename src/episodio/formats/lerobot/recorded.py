"""The statistics that a dataset records: for each episode, and as a sketch of all its rows."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.arrow import to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout, statistics
from episodio.formats.lerobot.reader import BaseReader
from episodio.formats.lerobot.statistics import RECORDED
from episodio.model.errors import catch_data_error, parsing_metadata
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.sketch import RunningStats
from episodio.model.view import View
from episodio.storage.files import read_json

SKETCH_VERSION = 1
WORTH_SKETCHING = 1 << 15  # Rows. Fewer are read again in no time, and then give exact quantiles.
_SKETCH_CAPACITY = 2048


def episode_lists(root: Path) -> list[Path]:
    """Those of v3.0, in the order in which LeRobot joins them."""
    return [root / name for name in layout.loaded_files(root, layout.EPISODES_FOLDER)[0]]


def of_episodes(
    reader: BaseReader, episodes: int, widths: Mapping[str, int], names: tuple[str, ...] = RECORDED
) -> dict[str, np.ndarray]:
    """For each feature, by episode, statistic and dimension. NaN stands for what is absent or has another shape."""
    found = {key: np.full((episodes, len(names), width), np.nan) for key, width in widths.items()}
    read = _from_lines if reader.major == "v2." else _from_lists
    with catch_data_error() as damage, parsing_metadata(reader.path):
        indexes, cells = read(reader.path, widths, names)
        numbers = np.argsort(np.argsort(indexes))
        for rows, key, name, values in cells if len(set(indexes)) == len(indexes) == episodes else ():
            values = values.reshape(len(numbers[rows]), -1)
            if values.shape[1] == (1 if name == "count" else widths[key]):
                found[key][numbers[rows], names.index(name)] = values
    return {key: np.full_like(tables, np.nan) for key, tables in found.items()} if damage.error else found


_Cells = list[tuple[slice, str, str, np.ndarray]]  # Of some rows of the list: a feature, a statistic, and its values.


def _from_lists(root: Path, keys: Mapping[str, int], names: tuple[str, ...]) -> tuple[list[int], _Cells]:
    indexes: list[int] = []
    cells: _Cells = []
    columns = {f"stats/{key}/{name}": (key, name) for key in keys for name in names}
    for file in episode_lists(root):
        table = ParquetRows(file).table(["episode_index", *columns])
        rows = slice(len(indexes), len(indexes) + len(table))
        indexes += table["episode_index"].to_pylist()
        for column in columns.keys() & set(table.column_names) if len(table) else ():
            with catch_data_error():
                cells.append((rows, *columns[column], to_numpy(table[column].combine_chunks()).astype(np.float64)))
    return indexes, cells


def _from_lines(root: Path, keys: Mapping[str, int], names: tuple[str, ...]) -> tuple[list[int], _Cells]:
    indexes: list[int] = []
    cells: _Cells = []
    for row, line in enumerate(layout.read_lines(root / layout.STATS_LINES)):
        indexes.append(int(line["episode_index"]))
        for key in keys:
            stored = line["stats"].get(key, {})
            cells += [(slice(row, row + 1), key, n, np.array(stored[n], np.float64)) for n in names if n in stored]
    return indexes, cells


def camera_width(spec: Field) -> int:
    return min(3, spec.channels or 1)


def fact_of(key: str) -> str:
    return f"statistics/{key}"


def carried(view: View, cameras: list[str]) -> View:
    """Puts into the episode table what the sources record of cameras whose pixels no edit has changed."""
    schema, table, facts, notes = view.schema, view.table, dict[str, np.ndarray](), list[Note]()
    specs = {key: spec for key in cameras if (spec := schema.fields[key]).encoding and spec.dtype == "uint8"}
    for number, source in enumerate(view.sources):
        origins = {key: spec.origins[number] for key, spec in specs.items() if len(spec.origins) == len(view.sources)}
        if not (isinstance(source.reader, BaseReader) and source.reader.trusts_statistics and origins):
            continue
        widths = {origin: camera_width(specs[key]) for key, origin in origins.items()}
        stored, own = of_episodes(source.reader, source.episodes, widths), table.columns["source"] == number
        for key, origin in origins.items():
            tables, is_estimated = statistics.plausible(stored[origin][table.columns["number"][own]], highest=1)
            fact = facts.setdefault(fact_of(key), np.full((len(view), *tables.shape[1:]), np.nan))
            fact[own] = tables
            text = "its quantiles are estimated from the mean and spread that the source records (see --restat)"
            notes += [Note(Kind.INFO, "estimated-quantiles", origin, text)] * is_estimated
    return replace(view, table=table.with_facts(facts)).with_notes(*notes)


def sketch_text(totals: Mapping[str, RunningStats], frames: int) -> str:
    fields = {key: total.coarsened(_SKETCH_CAPACITY).to_json() for key, total in totals.items()}
    return json.dumps({"sketch_version": SKETCH_VERSION, "frames": frames, "features": fields})


def stored_sketch(root: Path, frames: int) -> dict[str, RunningStats]:
    """Empty unless there is one, of a version that we know. The caller has seen that the data has not changed."""
    with catch_data_error(), parsing_metadata(root / layout.SKETCH):
        stored = read_json(root / layout.SKETCH)
        if (stored["sketch_version"], stored["frames"]) == (SKETCH_VERSION, frames):
            return {key: RunningStats.from_json(summary) for key, summary in stored["features"].items()}
    return {}


def of_dataset(reader: BaseReader, key: str, width: int, frames: int) -> Iterator[np.ndarray]:
    """A camera's entry in stats.json as a table, if it has one."""
    with catch_data_error(), suppress(KeyError, TypeError, ValueError):
        stored: Any = {"count": [frames], **reader.stored_statistics()[key]}
        # LeRobot's quantiles of a whole dataset are not true ones, so they are left to be estimated.
        rows = [np.ravel(stored[name]) if name[0] != "q" else np.nan for name in RECORDED]
        yield np.array([np.broadcast_to(row, width) for row in rows], np.float64)
