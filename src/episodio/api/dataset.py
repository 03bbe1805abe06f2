"""A dataset, as Python code sees it."""

import math
import operator
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, overload

import numpy as np

from episodio.api import arrays
from episodio.api.episode import Episode, html_table
from episodio.api.passing import is_part_of
from episodio.engine.discovery import open_sources
from episodio.engine.progress import Console
from episodio.engine.scan import measure
from episodio.engine.select import select_by_content, select_by_number, split_long
from episodio.engine.workers import start_workers
from episodio.formats.registry import read_options
from episodio.loaders.shape import window_shape
from episodio.loaders.transitions import transition_arrays
from episodio.loaders.windows import Windows
from episodio.model.episode import EpisodeData
from episodio.model.errors import EpisodioError, UsageError, error_context, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Schema
from episodio.model.view import Transform, View
from episodio.options.base import chosen_among, parse_names, require_known
from episodio.options.io import WorkerOptions
from episodio.options.selection import Selection
from episodio.storage.files import PathLike, locate
from episodio.transforms.fields import matching
from episodio.transforms.roles import take_roles

_QUIETLY = WorkerOptions(progress=False)
_read_by_generator: ContextVar[dict[int, View]] = ContextVar("read_by_generator")


def open(path: PathLike, **options: Any) -> "Dataset":
    """The dataset at `path`, in any format. Values are read when they are asked for."""
    require_known(options, *read_options())
    (view,), reading = views_of(path, options), chosen_among(options, *read_options())
    Console(quiet=True).log_notes(note for note in view.notes if note.kind is Kind.WARNING)
    return Dataset(split_long(view, reading.get("max_steps"), _QUIETLY), reading)


def views_of(
    source: "PathLike | Dataset", options: Mapping[str, Any], output: Path | None = None, expand: bool = False
) -> list[View]:
    """How every command opens a source. `expand`: a folder with several datasets stands for them all."""
    reading = chosen_among(options, *read_options())
    if not isinstance(source, Dataset):
        if not (isinstance(source, str | os.PathLike) or hasattr(source, "iterdir")):
            raise UsageError(f"This takes a dataset's path or a Dataset, not a {type(source).__name__}.")
        return open_sources([locate(source)], reading, output, expand, WorkerOptions.among(options))
    if too_late := reading.keys() - {"skip_bad", *(() if source._view.has_segments else ["max_steps"])}:
        raise UsageError(f"{min(too_late)} cannot change a Dataset that is open. Give it to episodio.open.")
    return [source._view]


@contextmanager
def watching_reads() -> Iterator[dict[int, View]]:
    """The datasets from which episodes are taken meanwhile, or whose length is asked: a generator's sources."""
    seen: dict[int, View] = {}
    token = _read_by_generator.set(seen)
    try:
        yield seen
    finally:
        _read_by_generator.reset(token)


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
        self._report_read()  # Its episodes may be taken in other threads, which do not share the context.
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
        return Episode(self._view.read(operator.index(key)), self._view.schema, self._origin)

    def __iter__(self) -> Iterator[Episode]:
        return (self[position] for position in range(len(self)))

    def select(self, **options: Any) -> "Dataset":
        """As the flags --episodes, --where, --top, --by and --lowest do. The result may be empty."""
        require_known(options, Selection)
        selection = Selection.among(options)
        with start_workers(_QUIETLY) as workers:
            view = select_by_number(self._view, selection)
            return self._like(select_by_content(view, selection, workers, Console(quiet=True), self._view))

    def map(self, function: Callable[[Episode], Mapping[str, Any]]) -> "Dataset":
        """Each episode as `function` returns it: `episode | changes`, or a new dict of arrays.

        It runs whenever an episode is read, perhaps several times and in other threads or processes,
        so its result must depend on the episode alone.
        """
        return Dataset(mapped(self._view, function).settled(), self._opened_with, is_opaque=True)

    def windows(
        self,
        horizon: int | Mapping[str, int | Iterable[int]],
        *,
        keep: str | Iterable[str] | None = None,
        pad_before: int | None = None,
        pad_after: int | None = None,
        stride: int = 1,
    ) -> Windows:
        """A map-style dataset of `horizon` steps at a time, each within one episode, for torch or grain.

        A window may start `pad_before` steps before its episode and end `pad_after` steps past it. By default the
        two add up to `horizon - 1`, which gives one window a step. Each action lies beside the observation that it
        was taken on, whatever the alignment.

        A dict gives each field its own horizon, or offsets from the window's step: {"image": [-1, 0], "action": 16}.
        """
        shape = window_shape(self._view.schema, horizon, keep, pad_before, pad_after, stride)
        return Windows(self._view, self._lengths(), shape)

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

    @cached_property
    def _origin(self) -> View:
        return self._view.select(slice(0))

    def _like(self, view: View) -> "Dataset":
        return Dataset(view, self._opened_with, self._is_opaque)

    def _report_read(self) -> None:
        _read_by_generator.get({}).setdefault(id(self._view.sources), self._view)

    def _lengths(self) -> np.ndarray:
        self._view.require_valid()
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


class _Function:
    """Pickles by value, so that a lambda or a notebook's function reaches any worker."""

    def __init__(self, function: Callable[[Episode], Any] | bytes) -> None:
        self.call = pickle.loads(function) if isinstance(function, bytes) else function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _Function, (cloudpickle.dumps(self.call),)


def mapped(view: View, function: Callable[[Episode], Any]) -> View:
    """The function is tried on the first episode at once, to learn the schema."""
    if not len(view):
        return view
    before, portable, first = view.schema, _Function(function), view.read(0)
    with error_context(view.locate(0)):
        result, fps = _called(portable, before, first)
    untouched = [key for key, column in result.columns.items() if is_part_of(column, first.columns.get(key))]
    after = replace(arrays.schema_of(result, before, untouched), fps=fps)
    notes = [Note(Kind.EDIT, "mapped", "", "each episode goes through the function given to map()")]
    left_out = Note(Kind.EDIT, "left-out", "", "left out by map()")
    notes += before.notes(left_out, before.fields.keys() - after.fields.keys())
    encoded = [key for key in untouched if after.fields[key].encoding]
    view = view.then(Transform(after, partial(_apply, portable, before, encoded, fps), notes, changes_length=True))
    return take_roles(view, {key: key for key, spec in after.fields.items() if key not in before.fields and spec.role})


def _called(function: _Function, schema: Schema, stored: EpisodeData) -> tuple[EpisodeData, float | None]:
    """What the function returns, and its frame rate."""
    episode = Episode(stored, schema)
    try:
        returned = function.call(episode)
    except EpisodioError:
        raise
    except Exception as error:  # Not a DataError, or skip_bad would take a bug for damage.
        name = f" on episode {stored.name}" if stored.name else ""
        raise UsageError(f"The function given to map() raised {type(error).__name__}{name}: {error}") from error
    if returned is None:
        raise UsageError("The function given to map() returned None. Return the episode; select() leaves some out.")
    result = returned._current() if isinstance(returned, Episode) else episode._overlaid(returned, keeps_others=False)
    arrays.require_steps(result)
    if result.split != stored.split:
        raise UsageError("map() cannot move an episode to another split. Give split= to convert or write.")
    return result, (returned._schema.fps if isinstance(returned, Episode) else None) or schema.fps


def _apply(
    function: _Function, schema: Schema, encoded: Sequence[str], fps: float | None, stored: EpisodeData
) -> EpisodeData:
    result, rate = _called(function, schema, stored)
    if rate and fps and not math.isclose(rate, fps):
        raise UsageError(
            f"The function given to map() gives episode {stored.number} a frame rate of {rate:g}, and the first one "
            f"{fps:g}. Slice every episode with the same step."
        )
    for key in encoded:
        if key in result.columns and not is_part_of(result.columns[key], stored.columns[key]):
            raise UsageError(
                f"The function given to map() changes {key} in some episodes but not in the first, so its stored "
                f"bytes were to be copied. Return episode[{key!r}].copy() for those that it leaves as they are."
            )
    return replace(result, number=stored.number)
