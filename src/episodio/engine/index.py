"""The index: one row an episode, and its parquet or CSV file."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.spreadsheet import guarded, valid_text, write_csv
from episodio.engine.destination import side_file
from episodio.engine.measures import MEASURES, OF_CAMERAS, measures_at, norms_of
from episodio.engine.progress import Console
from episodio.engine.scan import in_order, scan, scan_positions
from episodio.engine.workers import Workers
from episodio.model.columns import objects
from episodio.model.episode import EpisodeData, episode_return, episode_task
from episodio.model.errors import UsageError
from episodio.model.schema import TEXT, Schema
from episodio.model.view import View
from episodio.options.conditions import Type
from episodio.storage.files import has_suffix

COLUMNS = ("episode", "length", "return", "ending", "split", "task", "source", "name")
_FACTS = ("length", "return", "ending", "task")
INDEX_VERSION = 1
_GROUP_ROWS = 1 << 16
_TYPES: dict[str, type] = dict.fromkeys(COLUMNS, str) | {"episode": int, "length": int, "return": float}
Index = Mapping[str, Sequence[Any]]
_SUCCESS = re.compile(r"(.*[./])?(is_)?success")


def episode_values(schema: Schema) -> dict[str, str]:
    """The key of each single value of an episode, by its column: its last name, where that is enough.

    A flag of success at each step counts too, as whether it is ever set.
    """
    specs = {**{key: spec for key, spec in schema.fields.items() if _SUCCESS.fullmatch(key)}, **schema.attributes}
    keys = [key for key, spec in specs.items() if not spec.is_ragged and spec.shape in ((), (1,))]
    keys = [key for key in keys if not specs[key].dtype.startswith("complex")]
    lasts = {key: re.split(r"[./]", key)[-1] for key in keys}
    counts = Counter(last for key, last in lasts.items() if key in schema.attributes)
    counts += Counter(last for key, last in lasts.items() if last not in counts)
    taken = {*COLUMNS, *MEASURES, "keep", "start", "stop"}
    names = {}
    for key, last in lasts.items():
        is_first = key in schema.attributes or all(lasts.get(other) != last for other in schema.attributes)
        names[last if counts[last] == 1 and is_first and last not in (*taken, *keys) else key] = key
    return {name: key for name, key in names.items() if name not in taken}


def column_types(schema: Schema) -> dict[str, Type]:
    """All that --where and --by can name. An episode's value goes by its whole key too."""
    kinds: dict[type, Type] = {int: "number", float: "number", str: "text", bool: "condition"}
    types = {name: kinds[kind] for name, kind in (_TYPES | MEASURES).items()}
    for name, key in episode_values(schema).items():
        dtype = schema.attributes[key].dtype if key in schema.attributes else "bool"
        types[name] = types[key] = "text" if dtype == TEXT else "condition" if dtype == "bool" else "number"
    return types


def with_columns(view: View, names: Collection[str], whole: View, workers: Workers, console: Console) -> View:
    """Reads only what these columns need. Measures go by the `whole` from which the view was chosen."""
    lacking = [name for name in names if name not in view.table.facts]
    if any(name in _FACTS and index_column(view, name) is None for name in lacking):
        view = with_facts(view, workers, console)
    known = episode_values(view.schema)
    if keys := {name: known.get(name, name) for name in lacking if name not in (*COLUMNS, *MEASURES)}:
        view.require_valid()
        view = _with_rows(view, keys, scan(view, partial(values_of, list(keys.values())), workers, console, "indexing"))
    if any(name in MEASURES for name in lacking):
        view.require_valid()
        with_cameras = any(name in OF_CAMERAS for name in lacking)
        ask = partial(measures_at, norms_of(whole, workers, console), with_cameras)
        rows = scan_positions(view, ask, workers, console, "measuring")
        kept = [name for name in MEASURES if with_cameras or name not in OF_CAMERAS]
        view = _with_rows(view, kept, [[row[name] for name in kept] for row in rows])
    return view


def _with_rows(view: View, names: Collection[str], rows: list[Any]) -> View:
    facts = {name: objects([row[at] for row in rows]) for at, name in enumerate(names)}
    return replace(view, table=view.table.with_facts(facts))


def values_of(keys: list[str], episode: EpisodeData) -> list[Any]:
    return [
        np.asarray(episode.attributes[key]).item() if key in episode.attributes else bool(np.any(episode.columns[key]))
        for key in keys
    ]


def with_facts(view: View, workers: Workers, console: Console) -> View:
    """Reads each episode, unless the table has what that tells already."""
    if _FACTS[0] in view.table.facts:
        return view
    view.require_valid()
    facts, texts, at = {name: np.empty(len(view), object) for name in _FACTS}, dict[Any, Any](), 0
    for rows in in_order([view], _facts, workers, console, "indexing"):
        for name, values in zip(_FACTS, zip(*rows, strict=True), strict=True):
            # A million episodes have few tasks, each of which arrives from a worker many times.
            shared = [texts.setdefault(value, value) if isinstance(value, str) else value for value in values]
            facts[name][at : at + len(rows)] = objects(shared)
        at += len(rows)
    return replace(view, table=view.table.with_facts(facts))


def index_column(view: View, name: str) -> list[Any] | None:
    """None if the episodes would have to be read."""
    if name in view.table.facts:
        return view.table.facts[name].tolist()
    if name in _FACTS:
        return None if name != "length" or (lengths := view.known_lengths()) is None else lengths.tolist()
    return list(_files(view)) if name == "source" else view.table.columns[name.replace("episode", "number")].tolist()


class _Cells(Sequence[Any]):
    """An array's values as Python's, made when they are wanted: a list of numbers takes five times the memory."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, rows: Any) -> Any:
        return self._values[rows].tolist() if isinstance(rows, slice) else self._values.item(rows)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self[start : start + _GROUP_ROWS] for start in range(0, len(self), _GROUP_ROWS))


def build_index(view: View, workers: Workers, console: Console, measured_in: View | None = None) -> Index:
    """By column. Given the whole dataset as `measured_in`, it has the measures and the episodes' values too."""
    names = [*COLUMNS, *([] if measured_in is None else [*MEASURES, *episode_values(view.schema)])]
    view = with_columns(with_facts(view, workers, console), names, measured_in or view, workers, console)
    columns = {"episode": view.table.columns["number"], **view.table.columns, **view.table.facts}
    return {name: list(_files(view)) if name == "source" else _Cells(columns[name]) for name in names}


def _facts(view: View) -> list[tuple[int, float | None, str, str | None]]:
    return [(len(e), episode_return(e, view.schema), e.ending.value, episode_task(e, view.schema)) for e in view]


def _files(view: View) -> Iterator[str]:
    place, file = None, ""
    for position, here in enumerate(zip(view.table.columns["source"], view.table.columns["file"], strict=True)):
        if here != place:
            place, file = here, str(view.sources[here[0]].reader.file_of(view.table[position]))
        yield file


def as_rows(index: Index) -> Iterator[dict[str, Any]]:
    return (dict(zip(index, row, strict=True)) for row in zip(*index.values(), strict=True))


def require_index_path(path: Path) -> None:
    if not has_suffix(path, ".parquet", ".csv"):
        raise UsageError(f"The index is saved as .parquet or .csv, and {path} is neither.")


def save_index(index: Index, path: Path, view: View, overwrite: bool) -> None:
    index = {valid_text(name): _with_valid_text(column) for name, column in index.items()}
    with side_file(path, view, overwrite) as pending:
        (_write_csv if has_suffix(path, ".csv") else _write_parquet)(index, pending)


def _with_valid_text(column: Sequence[Any]) -> Sequence[Any]:
    if all(value.isascii() for value in column if isinstance(value, str)):
        return column
    valid = cache(valid_text)
    return [valid(value) if isinstance(value, str) else value for value in column]


def _write_csv(index: Index, path: Path) -> None:
    def cells(name: str) -> Iterator[Any]:
        is_read_back = name not in ("source", "name", "split")
        return (guarded(value, is_read_back) if isinstance(value, str) else value for value in index[name])

    write_csv(path, chain([map(guarded, index)], zip(*map(cells, index), strict=True)))


def _write_parquet(index: Index, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
    types = {name: arrow[kind] for name, kind in (_TYPES | MEASURES).items()}
    fields = [(name, types[name] if name in types else _value_type(list(column))) for name, column in index.items()]
    schema = pa.schema(fields, {"episodio_index_version": str(INDEX_VERSION)})
    with path.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for start in range(0, len(index["episode"]), _GROUP_ROWS):
            writer.write_table(
                pa.table([column[start : start + _GROUP_ROWS] for column in index.values()], schema=schema)
            )


def _value_type(column: list[Any]) -> Any:
    import pyarrow as pa

    is_wide = any(isinstance(value, int) and value >= 2**63 for value in column)  # Seeds fill 64 bits.
    return pa.uint64() if is_wide else pa.infer_type(column)
