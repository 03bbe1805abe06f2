"""A dataset, as Python code sees it."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Unpack, overload

import numpy as np

from episodio.analysis.selection import select_by_content, select_by_number
from episodio.analysis.transitions import transition_arrays
from episodio.analysis.windows import Windows
from episodio.api.episode import Episode
from episodio.api.mapping import mapped
from episodio.api.markup import html_table
from episodio.api.options import Reading, Selecting, require_known
from episodio.engine.discovery import open_sources
from episodio.engine.pieces import split_long
from episodio.engine.progress import Console
from episodio.engine.survey import measure
from episodio.engine.workers import start_workers
from episodio.model.errors import UsageError, listing
from episodio.model.notes import Kind
from episodio.model.options import ReadOptions, RunOptions
from episodio.model.parsing import parse_names, positive
from episodio.model.schema import TEXT
from episodio.model.selection import Selection
from episodio.model.view import View
from episodio.storage.files import PathLike, locate
from episodio.transforms.fields import matching

_QUIETLY = RunOptions(progress=False)
_watchers: dict[int, dict[int, View]] = {}


def open(path: PathLike, **options: Unpack[Reading]) -> "Dataset":
    """The dataset at `path`, in any format. Values are read when they are asked for."""
    require_known(options, Reading)
    reading = ReadOptions.among(options)
    (view,) = open_sources([locate(path)], reading)
    Console(quiet=True).tell(note for note in view.notes if note.kind is Kind.WARNING)
    return Dataset(split_long(view, reading.max_steps, _QUIETLY), reading.chosen())


@contextmanager
def watching_reads() -> Iterator[dict[int, View]]:
    """The datasets from which episodes are taken meanwhile, in any thread: the sources of a generator."""
    seen: dict[int, View] = {}
    _watchers[id(seen)] = seen
    try:
        yield seen
    finally:
        del _watchers[id(seen)]


class Dataset:
    """A sequence of episodes that can be pickled. Slicing, `select` and `map` give a new one, and change no file."""

    def __init__(self, view: View, opened_with: Mapping[str, Any], is_opaque: bool = False) -> None:
        """Internal: use `episodio.open`."""
        self._view, self._opened_with = view, opened_with
        self._is_opaque = is_opaque  # Its values do not follow from its files and options alone.

    @property
    def format(self) -> str:
        return self._view.sources[0].reader.format

    @property
    def fps(self) -> float | None:
        return self._view.schema.fps

    @property
    def alignment(self) -> str:
        """How N actions lie in an episode's rows: "transitions", "final-row" or "arrival"."""
        return self._view.schema.alignment.value

    @property
    def splits(self) -> dict[str, int]:
        """The number of episodes in each."""
        return self._view.table.split_counts()

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        """Each field's dtype, shape at one step, and role."""
        specs = self._view.schema.fields.items()
        return {key: {"dtype": s.dtype, "shape": s.shape, "role": s.role and s.role.value} for key, s in specs}

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, key: int | np.integer) -> Episode: ...

    @overload
    def __getitem__(self, key: slice | Sequence[int] | np.ndarray) -> "Dataset": ...

    def __getitem__(self, key: Any) -> "Episode | Dataset":
        """A number gives an episode. A slice, a list of numbers or a boolean mask gives a dataset."""
        if isinstance(key, slice):
            return self._like(self._view.select(key))
        if np.ndim(key) == 1 and (not len(key) or np.asarray(key).dtype.kind in "biu"):
            return self._like(self._view.select(np.arange(len(self))[np.asarray(key) if len(key) else []]))
        if np.ndim(key) or not hasattr(key, "__index__"):
            raise TypeError(f"Episodes are taken by number, slice, list or mask, not by {key!r}. See select().")
        if not -len(self) <= key < len(self):
            raise IndexError(f"There is no episode {key} among {len(self)}.")
        self._report_read()
        return Episode(self._view.read(operator.index(key)), self._view.schema, self._view.sources)

    def __iter__(self) -> Iterator[Episode]:
        return (self[position] for position in range(len(self)))

    def select(self, **options: Unpack[Selecting]) -> "Dataset":
        """As the flags --episodes, --where and --top do. The result may be empty."""
        require_known(options, Selecting)
        selection = Selection.among(options)
        with start_workers(_QUIETLY) as workers:
            view = select_by_number(self._view, selection)
            return self._like(select_by_content(view, selection, workers, Console(quiet=True)))

    def map(self, function: Callable[[Episode], Mapping[str, Any]]) -> "Dataset":
        """Each episode as `function` returns it: `episode | changes`, or a new dict of arrays.

        It runs whenever an episode is read, perhaps several times and in other threads or processes,
        so its result must depend on the episode alone.
        """
        return Dataset(mapped(self._view, function), self._opened_with, is_opaque=True)

    def windows(
        self,
        horizon: int,
        *,
        keep: str | Iterable[str] | None = None,
        pad_before: int = 0,
        pad_after: int | None = None,
        stride: int = 1,
    ) -> Windows:
        """A map-style dataset of `horizon` steps at a time, each within one episode, for torch or grain.

        A window may start `pad_before` steps before its episode and end `pad_after` steps past it. By default the
        two add up to `horizon - 1`, which gives one window a step. Each action lies beside the observation that it
        was taken on, whatever the alignment.
        """
        horizon, schema = positive("horizon", horizon), self._view.schema
        before = _padding("pad_before", pad_before, horizon)
        after = horizon - 1 - before if pad_after is None else _padding("pad_after", pad_after, horizon)
        fit = [key for key, s in schema.fields.items() if s.is_numeric or (s.dtype == TEXT and not s.shape)]
        keys = fit if keep is None else matching(schema, parse_names(keep))
        if unfit := [key for key in keys if key not in fit]:
            raise UsageError(f"Windows hold fields with one shape at every step, which {listing(unfit)} cannot give.")
        return Windows(self._view, self._lengths(), keys, horizon, (before, after), positive("stride", stride))

    def transitions(
        self, observation: str | Iterable[str] | None = None, *, with_next: bool = False
    ) -> dict[str, np.ndarray]:
        """Every step, in memory: observations, actions, rewards, terminals and timeouts, as d3rlpy takes them.

        `observation` names one camera, or the fields to lay side by side. `with_next` adds next_observations.
        """
        schema = self._view.schema
        keys = [key for name in parse_names(observation) for key in sorted(matching(schema, [name]))]
        if unfit := [key for key in keys if key not in schema.fields]:
            raise UsageError(f"{unfit[0]} has one value an episode, so it cannot be the observation.")
        return transition_arrays(self._view, self._lengths(), keys, with_next)

    def _like(self, view: View) -> "Dataset":
        return Dataset(view, self._opened_with, self._is_opaque)

    def _report_read(self) -> None:
        for seen in list(_watchers.values()):
            seen.setdefault(id(self._view.sources), self._view)

    def _lengths(self) -> np.ndarray:
        self._view.require_sound()
        self._report_read()
        with start_workers(_QUIETLY) as workers:
            return measure(self._view, workers, Console(quiet=True))

    def _title(self) -> str:
        splits = listing(f"{split} {count}" for split, count in self.splits.items())
        facts = [self.format, f"{len(self)} episodes" + (f" ({splits})" if splits else ""), f"{self.alignment} rows"]
        facts += [f"{self.fps:g} fps"] if self.fps else []
        return f"Dataset {self._view.sources[0].reader.path}: {', '.join(facts)}"

    def __repr__(self) -> str:
        specs = self._view.schema.fields.items()
        lines = (f"{key!r}: {spec}" + (f", {spec.role}" if spec.role else "") for key, spec in specs)
        return "<" + "\n  ".join([self._title(), *lines]) + ">"

    def _repr_html_(self) -> str:
        rows = [(key, spec, spec.role, spec.encoding) for key, spec in self._view.schema.fields.items()]
        return html_table(self._title(), ("field", "at each step", "role", "stored as"), rows)


def _padding(name: str, steps: Any, horizon: int) -> int:
    if isinstance(steps, bool) or not hasattr(steps, "__index__") or not 0 <= steps < horizon:
        raise UsageError(f"{name} takes a whole number from 0 to {horizon - 1}, one under the horizon, not {steps!r}.")
    return int(steps)
