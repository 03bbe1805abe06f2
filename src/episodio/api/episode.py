"""One episode, as Python code sees it."""

import multiprocessing
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from html import escape
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from episodio.api import arrays
from episodio.api.passing import can_pass, checksums, remember_frames
from episodio.codecs.frames import EncodedFrames
from episodio.engine.pools import default_workers
from episodio.model.columns import Column, LazyColumn
from episodio.model.episode import EpisodeData, cut_segment, episode_task
from episodio.model.errors import unknown_name
from episodio.model.schema import Role, Schema, dtype_name
from episodio.model.view import View
from episodio.transforms.time import keep_steps


class Episode(Mapping[str, np.ndarray]):
    """A mapping from field to array, with a row a step. A field is read on first use, and is read-only.

    `episode["image", 5:10]` reads those rows alone, and `episode[5:10]` is an episode of those steps.
    `episode | {"action": values}` is a copy with fields changed
    or added, for which nothing else is read. As for any mapping, `len` counts the keys: the rows are `length`.
    """

    def __init__(self, stored: EpisodeData, schema: Schema, origin: View | None = None) -> None:
        """Internal: episodes come from a Dataset. `origin` is its view, without the episodes."""
        self._stored, self._schema, self._origin = stored, schema, origin
        self._arrays: dict[str, np.ndarray] = {}
        self._checksums: dict[str, np.ndarray] = {}  # Of those among them that were decoded.

    @property
    def number(self) -> int:
        """Its place in the stored dataset, as `index` and a labels file count. Selecting does not change it."""
        return self._stored.number

    @property
    def length(self) -> int:
        """The rows of each field. Where the dataset's alignment has a final observation, that is a row too."""
        return len(self._stored)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Values that hold for the whole episode."""
        return MappingProxyType(self._stored.attributes)

    @property
    def ending(self) -> str:
        """One of "terminated", "truncated" and "unknown"."""
        return self._stored.ending.value

    @property
    def split(self) -> str:
        return self._stored.split

    @property
    def task(self) -> str | None:
        """The first instruction that is not empty."""
        return episode_task(self._stored, self._schema)

    @overload
    def __getitem__(self, key: str | tuple[str, Any]) -> np.ndarray: ...

    @overload
    def __getitem__(self, key: slice) -> "Episode": ...

    def __getitem__(self, key: Any) -> "np.ndarray | Episode":
        if isinstance(key, slice):
            return self._steps(key)
        name, *rows = key if isinstance(key, tuple) else (key,)
        if name not in self._stored.columns:
            raise KeyError(str(unknown_name("field", str(name), self._stored.columns)))
        column = self._stored.columns[name]
        if rows:
            array = _read_only(part := column[rows[0]] if len(rows) == 1 else np.asarray(column)[tuple(rows)])
            if can_pass(part):
                remember_frames(array, part, checksums(array))
            return array
        if name not in self._arrays:
            array, spec = _read_only(column), self._schema.fields.get(name)
            if can_pass(column) or (isinstance(column, LazyColumn) and spec and spec.encoding):
                self._checksums[name] = checksums(array)
                remember_frames(array, column, self._checksums[name])
            self._arrays[name] = array
        return self._arrays[name]

    def _current(self, rows: slice = slice(None)) -> EpisodeData:
        """With the arrays that were given out, which may have been changed. Frames intact in `rows` stay encoded."""
        given = {
            key: array
            for key, array in self._arrays.items()
            if key not in self._checksums or not np.array_equal(checksums(array[rows]), self._checksums[key][rows])
        }
        return self._stored.with_columns(given) if given else self._stored

    def _steps(self, steps: slice) -> "Episode":
        """As --trim and --stride give them: with the observation after the last, where the alignment has one."""
        episode, schema, extra = self._stored, self._schema, self._schema.alignment.extra_rows
        chosen = range(max(0, len(episode) - extra))[steps]
        if chosen.step < 0:
            raise ValueError("An episode cannot run backwards. Reverse a field instead: episode[name][::-1].")
        if not chosen:
            episode = episode.with_columns({key: column[:0] for key, column in episode.columns.items()})
            return Episode(episode, schema, self._origin)
        start, stop = chosen.start, chosen.stop + extra
        episode = cut_segment(schema, start, stop, self._current(slice(start, stop)))
        if chosen.step > 1:
            episode = keep_steps(schema, partial(np.arange, 0, step=chosen.step), episode)
            schema = replace(schema, fps=schema.fps and schema.fps / chosen.step)
        return Episode(episode, schema, self._origin)

    def __contains__(self, key: object) -> bool:
        return key in self._stored.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.columns)

    def __len__(self) -> int:
        return len(self._stored.columns)

    def __or__(self, changes: Mapping[str, Any]) -> "Episode":
        if not isinstance(changes, Mapping):
            return NotImplemented
        return Episode(self._overlaid(changes, keeps_others=True), self._schema, self._origin)

    def _overlaid(self, values: Any, keeps_others: bool) -> EpisodeData:
        """An array that is handed back unchanged under its key stays the stored column, whose bytes can be copied."""
        flat, current = arrays.flattened(values), self._current()
        base = current if keeps_others else replace(current, columns={})
        same = {key: current.columns[key] for key, array in self._arrays.items() if flat.get(key) is array}
        changed = arrays.updated(base.with_columns(same), {key: v for key, v in flat.items() if key not in same})
        in_order = {key: changed.columns[key] for key in (*base.columns, *flat) if key in changed.columns}
        return arrays.with_ending(replace(changed, columns=in_order), self._stored, self._schema)

    __eq__, __hash__ = object.__eq__, object.__hash__  # Mapping's would compare arrays, and raise.

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {key: np.asarray(self._arrays.get(key, column)) for key, column in self._stored.columns.items()}
        return Episode, (replace(self._stored, columns=columns), self._schema, self._origin)

    def _fields(self) -> list[tuple[str, str, Role | None]]:
        roles = {key: spec.role for key, spec in self._schema.fields.items()}
        return [(key, _outline(column), roles.get(key)) for key, column in self._stored.columns.items()]

    def _title(self) -> str:
        return f"Episode: {self.length} rows, split {self.split}, ending {self.ending}"

    def __repr__(self) -> str:
        return "<" + "\n  ".join([self._title(), *(f"{key!r}: {outline}" for key, outline, _ in self._fields())]) + ">"

    def _repr_html_(self) -> str:
        return html_table(self._title(), ("field", "array", "role"), self._fields())


def _read_only(values: Any) -> Any:
    """Readers share their buffers, and a change made in place would be lost or reach another episode."""
    if isinstance(values, str | np.generic):
        return values
    array = (values.read_on(_cores()) if isinstance(values, EncodedFrames) else np.asarray(values)).view()
    array.flags.writeable = False
    return array


def _cores() -> int:
    """One in a worker, of ours or of a loader's, since the other workers use the rest."""
    is_worker = threading.current_thread() is not threading.main_thread() or multiprocessing.parent_process()
    return 1 if is_worker else _machine_cores()


_machine_cores = cache(default_workers)


def _outline(column: Column) -> str:
    return f"{dtype_name(column.dtype)}[{','.join(map(str, column.shape))}]"


def html_table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        texts = (_text("" if cell is None else str(cell)) for cell in cells)
        return "<tr>" + "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts) + "</tr>"

    table = (
        f"<table><thead>{row('th', header)}</thead><tbody>{''.join(row('td', cells) for cells in rows)}</tbody></table>"
    )
    # The classes keep MathJax from typesetting a name with dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{_text(title)}</p>{table}</div>'


def _text(text: str) -> str:
    return escape(text.encode(errors="backslashreplace").decode())
