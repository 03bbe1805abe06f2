"""Keeping fewer steps, while returns and endings stay what they were."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.columns import Column
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import END_FLAGS, Alignment, Role, Schema
from episodio.model.view import Step, View
from episodio.transforms.alignment import shift


def stride(view: View, step: int) -> View:
    if step == 1:
        return view
    fps = view.schema.fps and view.schema.fps / step
    return subsample(view, partial(_every, step), fps, f"one step in {step} is kept")


def _every(step: int, count: int) -> np.ndarray:
    return np.arange(0, count, step)


def subsample(view: View, choose: Callable[[int], np.ndarray], fps: float | None, summary: str) -> View:
    """`choose(n)` gives the rising numbers, from 0, of the steps to keep. Each then stands for those up to the next."""
    schema = view.schema
    notes = [Note(Kind.EDIT, "", summary)]
    for role, verb in ((Role.REWARD, "summed"), (Role.DISCOUNT, "multiplied")):
        notes += [
            Note(Kind.EDIT, schema.origin_of(k), f"{verb} over the skipped steps") for k in schema.with_role(role)
        ]
    return view.then(Step(replace(schema, fps=fps), partial(_subsample, schema, choose), notes, changes_length=True))


def _subsample(schema: Schema, choose: Callable[[int], np.ndarray], episode: Episode) -> Episode:
    extra = int(schema.alignment is not Alignment.TRANSITIONS)
    count = len(episode) - extra
    if count < 1:
        return episode
    if schema.alignment is Alignment.ARRIVAL:
        episode = shift(schema, Alignment.FINAL_ROW, episode)
    starts = choose(count)
    rows = np.append(starts, count) if extra else starts  # The final observation always stays.
    columns: dict[str, Column] = {}
    for key, column in episode.columns.items():
        role = schema.fields[key].role
        if role in (Role.REWARD, Role.DISCOUNT):
            columns[key] = _combine(key, np.add if role is Role.REWARD else np.multiply, np.asarray(column), rows)
        elif role in END_FLAGS:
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
    combined = wide.astype(values.dtype)
    if not is_float and (combined != wide).any():
        raise DataError(f"the sums of field {key} do not fit {values.dtype}. Cast it to a wider type first.")
    return combined
