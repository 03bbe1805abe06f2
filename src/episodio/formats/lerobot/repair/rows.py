"""The rows of a v3.0 dataset, also in the files that a killed recorder left without a footer."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers import parquet_footer as pages
from episodio.containers.arrow import to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.containers.parquet_footer import Group, Leaf
from episodio.formats.lerobot.features import declared_shape
from episodio.model.errors import DataError, catch_damage, parsing, parsing_metadata

_PLACES = ("length", "data/chunk_index", "data/file_index", "dataset_from_index", "dataset_to_index")


class Run(NamedTuple):
    """One episode's rows."""

    number: int  # Its episode_index.
    file: str
    start: int
    length: int
    first_index: int = 0
    is_abandoned: bool = False  # Its save was interrupted, and the next episode was given its number.


def runs_in(name: str, rows: ParquetRows) -> Iterator[Run]:
    if "episode_index" not in rows.names or not len(rows):
        return
    numbers = _counters(rows)
    owners, indexes = numbers["episode_index"], numbers.get("index", np.zeros(len(rows), int))
    is_first = np.r_[True, owners[1:] != owners[:-1]]
    if "frame_index" in numbers and "index" in numbers:
        is_first[1:] |= (numbers["frame_index"][1:] == 0) & (numbers["frame_index"][:-1] > 0) & (np.diff(indexes) < 0)
    for start, stop in pairwise([*np.flatnonzero(is_first).tolist(), len(rows)]):
        yield Run(int(owners[start]), name, start, stop - start, int(indexes[start]))


def _counters(rows: ParquetRows, group: int | None = None) -> dict[str, np.ndarray]:
    table = rows.table(["episode_index", "frame_index", "index"], group)
    return {name: to_numpy(table[name].combine_chunks()).reshape(len(table)) for name in table.column_names}


def with_abandoned(runs: Sequence[Run]) -> list[Run]:
    marks = [(run.number, run.first_index) for run in runs]
    return [run._replace(is_abandoned=marks[at] in marks[at + 1 : at + 2]) for at, run in enumerate(runs)]


def data_footer(path: Path, features: Mapping[str, Any]) -> tuple[bytes | None, int]:
    """For the whole episodes in a data file, if there are any, and the count of bytes that hold none."""
    import pyarrow as pa

    with parsing_metadata(path):
        columns = {key: _stored_type(key, feature) for key, feature in features.items() if feature["dtype"] != "video"}
        schema, leaves = pa.schema(columns), [leaf for kind in columns.values() for leaf in _leaves(kind, 1)]
    groups = list(pages.row_groups(pages.read_pages(path), leaves))
    if groups:
        with parsing(path):
            rows = ParquetRows(path, footer=pages.footer(schema, groups))
        is_cut = bool(pages.unread_bytes(path, groups))
        groups = groups[: next((n for n in range(len(groups)) if not _has_episodes(rows, n, is_cut)), len(groups))]
        # A power cut can leave the last pages blank behind their headers.
        while groups and not _decodes(rows, len(groups) - 1):
            groups.pop()
    return pages.footer(schema, groups) if groups else None, pages.unread_bytes(path, groups)


def _has_episodes(rows: ParquetRows, group: int, is_cut: bool) -> bool:
    """This also shows that the columns are the declared ones. The recorder gives each episode a group."""
    with catch_damage(), parsing(rows.path):
        numbers = _counters(rows, group)
        owners, frames, steps = numbers["episode_index"], numbers["frame_index"], np.arange(len(numbers["index"]))
        firsts = np.maximum.accumulate(np.where(np.r_[True, owners[1:] != owners[:-1]], steps, 0))
        is_counted = np.array_equal(frames, steps - firsts) and (np.diff(numbers["index"]) == 1).all()
        return bool(is_counted and not (is_cut and firsts.any()))
    return False


def _decodes(rows: ParquetRows, group: int) -> bool:
    with catch_damage() as damage, parsing(rows.path):
        rows.table(rows.names, group)
    return damage.error is None


def _stored_type(key: str, feature: Mapping[str, Any]) -> Any:
    """As the recorder stores a feature. In the pages, a list of fixed size is like any other."""
    import pyarrow as pa

    if feature["dtype"] == "image":
        return pa.struct({"bytes": pa.binary(), "path": pa.string()})
    if feature["dtype"] == "language":
        time = {"timestamp": pa.float32()} if key == "language_persistent" else {}
        said = dict.fromkeys(("role", "content", "style"), pa.string())
        return pa.list_(pa.struct({**said, **time, "camera": pa.string(), "tool_calls": pa.list_(pa.json_())}))
    kind, shape = pa.type_for_alias(feature["dtype"]), declared_shape(feature)
    if not shape or not prod(shape):
        raise DataError(f"info.json gives {key} no shape, without which this file cannot be read. Correct it.")
    for size in () if shape == (1,) else shape[::-1]:
        kind = pa.list_(kind, size)
    return kind


def _leaves(kind: Any, size: int | None) -> Iterator[Leaf]:
    import pyarrow as pa

    if pa.types.is_fixed_size_list(kind):
        size = size and size * kind.list_size
    elif pa.types.is_list(kind):
        size = None
    for at in range(kind.num_fields):
        yield from _leaves(kind.field(at).type, size)
    if not kind.num_fields:
        yield Leaf(size, pa.types.is_boolean(kind))


def listed_without_footer(path: Path, cameras: Sequence[str]) -> Iterator[dict[str, Any]]:
    """The entries in a list of episodes, which the recorder writes ten at a time.

    Only the first columns are known, as the statistics after them vary. So the start of each row group is sought.
    """
    import pyarrow as pa

    columns = {"episode_index": pa.int64(), "tasks": pa.list_(pa.string()), **dict.fromkeys(_PLACES, pa.int64())}
    for key in cameras:
        columns |= {f"videos/{key}/{name}_index": pa.int64() for name in ("chunk", "file")}
        columns |= {f"videos/{key}/{name}_timestamp": pa.float64() for name in ("from", "to")}
    chunks, at, last, stride = pages.dictionary_runs(pages.read_pages(path)), 0, 0, 1
    while at + len(columns) <= len(chunks):
        group, entries = Group(pages.values_in(chunks[at]), chunks[at : at + len(columns)]), []
        if all(pages.values_in(chunk) == group.rows > 0 for chunk in group.chunks[2:]):
            with catch_damage(), parsing(path):
                rows = ParquetRows(path, footer=pages.footer(pa.schema(columns), [group]))
                entries = rows.table(rows.names).to_pylist()
        if entries and all(map(_is_entry, entries)):
            yield from entries
            last, stride = at, at - last or 1
        elif not at:
            return
        at += stride


def _is_entry(entry: Mapping[str, Any]) -> bool:
    if None in entry.values() or not all(0 <= value < 1e12 for name, value in entry.items() if name != "tasks"):
        return False
    return bool(entry["dataset_to_index"] - entry["dataset_from_index"] == entry["length"] > 0)


def tasks_without_footer(path: Path) -> dict[int, str]:
    import pyarrow as pa

    schema = pa.schema({"task_index": pa.int64(), "task": pa.string()})
    with catch_damage(), parsing(path):
        if groups := list(pages.row_groups(pages.read_pages(path), [Leaf(1)] * 2)):
            table = ParquetRows(path, footer=pages.footer(schema, groups)).table(schema.names)
            if table["task_index"].to_pylist() == list(range(len(table))) and not table["task"].null_count:
                return dict(enumerate(table["task"].to_pylist()))
    return {}


def beyond_statistics(rows: ParquetRows, run: Run, statistics: Mapping[str, Any]) -> Iterator[str]:
    """The columns whose values lie outside the bounds in stats.json, if that covers the episode."""
    for key in statistics.keys() & rows.names:
        low, high, count = (np.array(statistics[key][name], np.float64) for name in ("min", "max", "count"))
        if low.ndim == 1 and count.max() >= run.first_index + run.length:
            values = to_numpy(rows.read(key, run.start, run.start + run.length)).reshape(run.length, -1)
            slack = 1e-3 * (np.abs(low) + np.abs(high)) + 1e-6
            if values.shape[1] == len(low) and ((values < low - slack) | (values > high + slack)).any():
                yield key
