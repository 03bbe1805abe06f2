"""Keeping fewer steps, while returns and endings stay what they were."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from episodio.model.columns import Column
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, Location, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import END_FLAGS, Alignment, Role, Schema
from episodio.model.view import Transform, View
from episodio.transforms.alignment import shift

# Fields without a role that tell of an event, which must not be lost with the step on which it happened.
_EVENT = re.compile(r"(.*[./])?(is_)?(done|dones|success|terminated|truncated)")

Summed = Mapping[str, Sequence[int]]  # By field, the elements that are displacements.
_NONE: Summed = {}


def stride(view: View, step: int, summed: Summed = _NONE) -> View:
    if step == 1:
        return view
    fps = view.schema.fps and view.schema.fps / step
    note = Note(Kind.EDIT, "stride", "", "one step in {stride} is kept", stride=step)
    return subsample(view, partial(_every, step), fps, note, summed)


def _every(step: int, count: int) -> np.ndarray:
    return np.arange(0, count, step)


def resample(view: View, fps: float, summed: Summed = _NONE) -> View:
    """Keeps the step nearest in time to each tick of the lower rate. Nothing is interpolated."""
    stored, source = view.schema.fps, view.sources[0].reader.path
    if not stored:
        raise UsageError(f"--resample needs the frame rate of {source}, which does not record it. Give it with --fps.")
    ratio = (Fraction(stored) / Fraction(fps)).limit_denominator(100_000)
    if math.isclose(ratio, 1, rel_tol=1e-4):
        return view.described(fps=fps)
    if ratio < 1:
        raise UsageError(
            f"--resample {fps:g} is above the {stored:g} steps a second of {source}. It only lowers a rate."
        )
    summary = "resampled from {old:g} to {new:g} steps a second"
    if ratio.denominator > 1:
        summary += ", so a kept step may lie up to {error:.3g} ms from its new time"
    note = Note(Kind.EDIT, "resampled", "", summary, old=stored, new=fps, error=500 / stored)
    return subsample(view, partial(_nearest, ratio), fps, note, summed)


def _nearest(ratio: Fraction, count: int) -> np.ndarray:
    ticks = np.arange(math.ceil(count / ratio), dtype=np.int64)
    steps = (2 * ticks * ratio.numerator + ratio.denominator) // (2 * ratio.denominator)
    return steps[steps < count]


def subsample(
    view: View, choose: Callable[[int], np.ndarray], fps: float | None, summary: Note, summed: Summed = _NONE
) -> View:
    """`choose(n)` gives the rising numbers, from 0, of the steps to keep. Each then stands for those up to the next."""
    schema = view.schema
    notes = [summary, *combined_notes(schema)]
    text = "the skipped steps' actions are dropped, which suits positions but not displacements (see --sum)"
    notes += schema.notes(Note(Kind.EDIT, "stride-actions", "", text), schema.with_role(Role.ACTION).keys() - summed)
    notes += schema.notes(Note(Kind.EDIT, "stride-events", "", "set if it was on a skipped step"), events(schema))
    return view.then(
        Transform(
            replace(schema, fps=fps), partial(keep_steps, schema, choose, summed=summed), notes, changes_length=True
        )
    )


def combined_notes(schema: Schema) -> Iterator[Note]:
    for role, verb in ((Role.REWARD, "summed"), (Role.DISCOUNT, "multiplied")):
        combined = Note(Kind.EDIT, "stride-combined", "", "{verb} over the skipped steps", verb=verb)
        yield from schema.notes(combined, schema.with_role(role))


def events(schema: Schema) -> list[str]:
    plain = schema.with_role(None).items()
    return [key for key, spec in plain if spec.is_numeric and spec.shape in ((), (1,)) and _EVENT.fullmatch(key)]


def keep_steps(
    schema: Schema, choose: Callable[[int], np.ndarray], episode: EpisodeData, summed: Summed = _NONE
) -> EpisodeData:
    extra = schema.alignment.extra_rows
    count = len(episode) - extra
    if count < 1:
        return episode
    if schema.alignment is Alignment.ARRIVAL:
        episode = shift(schema, Alignment.FINAL_ROW, episode)
    starts = choose(count)
    rows = np.append(starts, count) if extra else starts  # The final observation always stays.
    columns: dict[str, Column] = {}
    flags = events(schema)
    for key, column in episode.columns.items():
        role = schema.role_of(key)
        if role in (Role.REWARD, Role.DISCOUNT):
            columns[key] = _combine(key, np.add if role is Role.REWARD else np.multiply, np.asarray(column), rows)
        elif key in summed:
            values = np.asarray(column).reshape(len(column), -1)
            kept = values[rows]
            kept[:, summed[key]] = _combine(key, np.add, values[:, summed[key]], rows)
            columns[key] = kept.reshape(len(rows), *column.shape[1:])
        elif role in END_FLAGS or key in flags:
            columns[key] = np.maximum.reduceat(np.asarray(column), np.append(0, starts + 1) if extra else starts)
        elif role is Role.NEXT_OBSERVATION:
            columns[key] = column[np.append(rows[1:], len(episode)) - 1]
        else:
            columns[key] = column[rows]
    episode = replace(episode, columns=columns)
    return shift(schema, Alignment.ARRIVAL, episode) if schema.alignment is Alignment.ARRIVAL else episode


def _combine(key: str, operation: np.ufunc, values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    is_float = values.dtype.kind == "f"
    wide = operation.reduceat(values, starts, dtype=np.float64 if is_float else np.int64)
    with np.errstate(over="ignore"):
        combined = wide.astype(values.dtype)
    if (np.isinf(combined) & ~np.isinf(wide) if is_float else combined != wide).any():
        raise DataError(
            f"its sums do not fit {values.dtype}. Widen it with --cast {key}=float64.", Location(field=key), Code.UNFIT
        )
    return combined
