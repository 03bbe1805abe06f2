"""Changing the type and shape of numbers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from episodio.model.columns import Column, Computed
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role
from episodio.model.view import Step, View
from episodio.transforms.fields import change_columns


def cast(view: View, key: str, dtype: str, why: str = "") -> View:
    """Rounding to a narrower float is noted as a loss. Any other change of a value is an error."""
    spec = view.schema.fields[key]
    if spec.dtype == dtype:
        return view
    rounds = np.dtype(dtype).kind == "f" and not holds_exactly(dtype, spec.dtype)
    text = f"{spec.dtype} becomes {dtype}" + (f" {why}" if why else "")
    note = Note(
        Kind.LOSS if rounds else Kind.INFO, view.schema.origin_of(key), text if rounds else f"{text}, values equal"
    )
    return change_columns(view, {key: (spec.recomputed(dtype=dtype), partial(_cast_column, dtype))}, [note])


def cast_by_user(view: View, key: str, dtype: str) -> View:
    """It also brings back episodes that have another type than the first."""
    spec = view.schema.fields[key]
    if not spec.is_numeric:
        raise UsageError(f"--cast cannot change {key}: it is {spec}, not a fixed-size array of numbers.")
    schema = view.schema if spec.dtype == dtype else view.schema.with_fields({key: spec.recomputed(dtype=dtype)})
    note = Note(Kind.EDIT, view.schema.origin_of(key), f"cast to {dtype}")
    return view.then(Step(schema, partial(_cast_episode, key, dtype), [note], lenient=True))


def _cast_episode(key: str, dtype: str, episode: Episode) -> Episode:
    column = episode.columns.get(key)
    if column is None or column.dtype in (dtype, object):
        return episode
    return episode.with_columns({key: _cast_column(dtype, column)})


def holds_exactly(wide: str, narrow: str) -> bool:
    # NumPy calls int64 to float64 safe, though it rounds above 2**53.
    is_large_integer = narrow in ("int64", "uint64") and np.dtype(wide).kind == "f"
    return np.can_cast(narrow, wide, "safe") and not is_large_integer


def _cast_column(dtype: str, column: Column) -> Column:
    return Computed(column, partial(_cast_values, dtype), column.shape[1:], dtype)


def _cast_values(dtype: str, column: Column) -> np.ndarray:
    values = np.asarray(column)
    if holds_exactly(dtype, values.dtype.name):
        return values.astype(dtype)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    spoiled = np.isinf(converted) & ~np.isinf(values) if converted.dtype.kind == "f" else _differs(converted, values)
    if spoiled.any():
        raise DataError(
            f"the value {values[spoiled][0]} cannot be stored as {dtype}. Choose another type, or --drop the field."
        )
    return converted


def _differs(integers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Both ways round, since comparing unlike types rounds the largest values."""
    return (integers != values) | (integers.astype(values.dtype) != values)


def reshape(view: View, key: str, shape: tuple[int, ...]) -> View:
    spec = view.schema.fields[key]
    if spec.shape == shape:
        return view
    note = Note(Kind.INFO, view.schema.origin_of(key), f"shape {list(spec.shape)} becomes {list(shape)}")
    return change_columns(view, {key: (spec.recomputed(shape=shape), partial(_reshape, shape))}, [note])


def _reshape(shape: tuple[int, ...], column: Column) -> Column:
    return Computed(column, lambda rows: np.asarray(rows).reshape(len(rows), *shape), shape, column.dtype)


def join(view: View, keys: Sequence[str], into: str, role: Role | None, label: str = "") -> View:
    """Lays numeric fields side by side in one vector, which records the parts' names."""
    schema = view.schema
    parts = {key: schema.fields[key] for key in keys}
    if unfit := [key for key, spec in parts.items() if not spec.is_numeric]:
        raise UsageError(f"Field {unfit[0]} cannot be joined into {into}: it is not a fixed-size array of numbers.")
    if into in schema.fields and into not in parts:
        raise UsageError(f"Cannot join fields into {into}, which exists already. Move it with --rename.")
    dtype = np.result_type(*(spec.dtype for spec in parts.values())).name
    names: list[str] = []
    notes = []
    for key, spec in parts.items():
        size, stem = prod(spec.fixed_shape), spec.label or key
        text = f"joined into {into}[{len(names)}:{len(names) + size}]" + (f" as {dtype}" if dtype != spec.dtype else "")
        notes.append(Note(Kind.INFO if holds_exactly(dtype, spec.dtype) else Kind.LOSS, schema.origin_of(key), text))
        own = spec.names if spec.names and len(spec.names) == size else range(size)
        names += [f"{stem}.{name}" for name in own] if spec.shape else [stem]
    joined = Field(dtype, (len(names),), role, label, names=tuple(names))
    fields = {key: spec for key, spec in schema.fields.items() if key not in parts} | {into: joined}
    return view.then(Step(replace(schema, fields=fields), partial(_join_episode, parts, into, dtype), notes))


def _join_episode(parts: dict[str, Field], into: str, dtype: str, episode: Episode) -> Episode:
    flat = [np.asarray(episode.columns[k]).reshape(len(episode), prod(spec.fixed_shape)) for k, spec in parts.items()]
    columns = {key: column for key, column in episode.columns.items() if key not in parts}
    return replace(episode, columns=columns | {into: np.concatenate(flat, axis=1, dtype=dtype)})
