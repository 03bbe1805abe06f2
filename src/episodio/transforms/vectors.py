"""Changing numbers: casting, reshaping, slicing and joining. A result takes the place of what it was made from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from episodio.model.columns import Column, Computed
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, Alignment, Dimension, Field, Role
from episodio.model.view import Transform, View
from episodio.options.edits import Elements
from episodio.transforms import fields
from episodio.transforms.alignment import twins_of
from episodio.transforms.elements import positions
from episodio.transforms.fields import change_columns
from episodio.transforms.roles import take_roles


def cast(view: View, key: str, dtype: str, why: str = "") -> View:
    """Rounding to a narrower float is noted as a loss. Any other change of a value is an error."""
    spec = view.schema.fields[key]
    if spec.dtype == dtype:
        return view
    rounds = np.dtype(dtype).kind == "f" and not holds_exactly(dtype, spec.dtype)
    kind, text = Kind.LOSS if rounds else Kind.INFO, "{old} becomes {new}" + why + ("" if rounds else ", values equal")
    note = Note(kind, "cast", view.schema.origin_of(key), text, old=spec.dtype, new=dtype)
    return change_columns(view, {key: (spec.recomputed(dtype=dtype), partial(_cast_column, dtype))}, [note])


def cast_by_user(view: View, key: str, dtype: str) -> View:
    """It also brings back episodes that have another type than the first."""
    spec = view.schema.fields[key]
    if not spec.is_numeric:
        raise UsageError(f"--cast cannot change {key}: it is {spec}, not a fixed-size array of numbers.")
    schema = view.schema if spec.dtype == dtype else view.schema.with_fields({key: spec.recomputed(dtype=dtype)})
    note = Note(Kind.EDIT, "cast", view.schema.origin_of(key), "cast to {dtype}", dtype=dtype)
    return view.then(Transform(schema, partial(_cast_episode, key, dtype), [note], lenient=True))


def _cast_episode(key: str, dtype: str, episode: EpisodeData) -> EpisodeData:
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
            f"the value {values[spoiled][0]} cannot be stored as {dtype}. Choose another type, or --drop the field.",
            code=Code.UNFIT,
        )
    return converted


def _differs(integers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Both ways round, since comparing unlike types rounds the largest values."""
    return (integers != values) | (integers.astype(values.dtype) != values)


def reshape(view: View, key: str, shape: tuple[int, ...]) -> View:
    spec = view.schema.fields[key]
    if spec.shape == shape:
        return view
    shapes = {"old": str(list(spec.shape)), "new": str(list(shape))}
    note = Note(Kind.INFO, "reshaped", view.schema.origin_of(key), "shape {old} becomes {new}", **shapes)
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
    names: list[Dimension] = []
    notes = []
    for key, spec in parts.items():
        size, stem = prod(spec.fixed_shape), spec.label or key
        kind = Kind.INFO if holds_exactly(dtype, spec.dtype) else Kind.LOSS
        text = "joined into {into}[{start}:{stop}]" + (" as {dtype}" if dtype != spec.dtype else "")
        place = {"into": into, "start": len(names), "stop": len(names) + size, "dtype": dtype}
        notes.append(Note(kind, "joined", schema.origin_of(key), text, **place))
        for at, own in enumerate(spec.dimensions or [Dimension()] * size):
            names.append(Dimension(f"{stem}.{own.name or at}" if spec.shape else stem, own.part, own.unit))
    joined = Field(dtype, (len(names),), role, label, dimensions=tuple(names))
    fields = {key: spec for key, spec in schema.fields.items() if key not in parts} | {into: joined}
    return view.then(Transform(replace(schema, fields=fields), partial(_join_episode, parts, into, dtype), notes))


def _join_episode(parts: dict[str, Field], into: str, dtype: str, episode: EpisodeData) -> EpisodeData:
    flat = [np.asarray(episode.columns[k]).reshape(len(episode), prod(spec.fixed_shape)) for k, spec in parts.items()]
    columns = {key: column for key, column in episode.columns.items() if key not in parts}
    return replace(episode, columns=columns | {into: np.concatenate(flat, axis=1, dtype=dtype)})


def slice_by_user(view: View, slices: Mapping[str, Elements]) -> View:
    """Along the last axis, which stays even for one element. Fields that this source lacks are passed over."""
    schema, later = view.schema, twins_of(view.schema)
    asked = {name: elements for name, elements in slices.items() if elements.field in schema.fields}
    twins, sliced = {}, {elements.field for elements in asked.values()}
    for name, (key, spans) in asked.items():
        if key in later and later[key] not in sliced:
            twins[later[key] if name == key else _next_name(name)] = Elements(later[key], spans), name
    wanted = asked | {name: elements for name, (elements, _) in twins.items()}
    made, picks, notes = {}, {}, []
    for name, (key, spans) in wanted.items():
        spec, chosen = schema.fields[key], _chosen(key, schema.fields[key], spans)
        fields.require_usable_name("--slice", name)
        if name in schema.fields and name not in {elements.field for elements in wanted.values()}:
            raise UsageError(f"--slice cannot make {name}, which exists already. Choose another name.")
        kept = tuple(spec.dimensions[at] for at in chosen) if spec.dimensions and len(spec.shape) == 1 else ()
        label = spec.label if name == key else twins[name][1] if name in twins else name
        made[name] = spec.recomputed(shape=(*spec.shape[:-1], len(chosen)), dimensions=kept, label=label)
        picks[name] = key, chosen
        text = "[{elements}] is kept as {name}"
        notes.append(Note(Kind.EDIT, "sliced", schema.origin_of(key), text, elements=",".join(spans), name=name))
    if not made:
        return view
    used = {key for key, _ in picks.values()}
    after = replace(schema, fields={k: spec for k, spec in schema.fields.items() if k not in used or k in made} | made)
    view = view.then(Transform(after, partial(_slice_episode, picks), notes))
    return take_roles(view, {name: name for name, (key, _) in asked.items() if name != key})


def _next_name(name: str) -> str:
    return f"{Role.NEXT_OBSERVATION}/{name}"


def _chosen(key: str, spec: Field, spans: Sequence[str]) -> list[int]:
    if not (spec.is_numeric and spec.shape) or spec.image:
        advice = "Use --crop for images." if spec.image else "It takes arrays of numbers."
        raise UsageError(f"--slice cannot cut {key}, which is {spec}. {advice}")
    return positions("--slice", key, spec.fixed_shape[-1], spec.dimensions if len(spec.shape) == 1 else (), spans)


def _slice_episode(picks: Mapping[str, tuple[str, list[int]]], episode: EpisodeData) -> EpisodeData:
    used = {key for key, _ in picks.values()}
    columns = {key: column for key, column in episode.columns.items() if key not in used or key in picks}
    for name, (key, chosen) in picks.items():
        whole = episode.columns[key]
        columns[name] = Computed(whole, partial(_take, chosen), (*whole.shape[1:-1], len(chosen)), whole.dtype)
    return replace(episode, columns=columns)


def _take(chosen: list[int], column: Column) -> np.ndarray:
    return np.take(np.asarray(column), chosen, axis=-1)


def reordered(view: View, orders: Mapping[str, list[int]]) -> View:
    """It passes over a column that strays from the schema, which a later --cast may mend or a check will name."""
    if not orders:
        return view
    specs = {key: view.schema.fields[key] for key in orders}
    specs = {
        k: s.recomputed(dimensions=s.dimensions and tuple(s.dimensions[at] for at in orders[k]))
        for k, s in specs.items()
    }
    text = "the elements of {source} are put in the first source's order, by name"
    notes = view.schema.notes(Note(Kind.INFO, "reordered", "", text, source=view.sources[0].reader.path), orders)
    return view.then(Transform(view.schema.with_fields(specs), partial(_reorder_episode, orders), notes, lenient=True))


def _reorder_episode(orders: Mapping[str, list[int]], episode: EpisodeData) -> EpisodeData:
    columns = {
        key: column for key, column in episode.columns.items() if column.shape[1:] == (len(orders.get(key, ())),)
    }
    return episode.with_columns(
        {k: Computed(c, partial(_take, orders[k]), c.shape[1:], c.dtype) for k, c in columns.items() if k in orders}
    )


def join_by_user(view: View, keys: Sequence[str], into: str) -> View:
    """A source with none of the parts is left as it is."""
    schema, later = view.schema, twins_of(view.schema)
    parts = {key: schema.fields[key] for key in keys if key in schema.fields}
    if not parts:
        return view
    fields.require_usable_name("--join", into)
    if missing := [key for key in keys if key not in parts]:
        raise UsageError(f"--join {into} needs {listing(missing)}, which {view.sources[0].reader.path} lacks.")
    if camera := next((key for key, spec in parts.items() if spec.image), None):
        raise UsageError(f"--join {into} would take in the camera {camera}. Name the other parts one by one.")
    if schema.alignment is Alignment.ARRIVAL and len({spec.role in ACTION_SIDE for spec in parts.values()}) > 1:
        text = "{into} joins each observation with the action or reward that led to it, as this source's rows have them"
        view = view.with_notes(Note(Kind.WARNING, "joined-late", "", text, into=into))
    roles = [spec.role for spec in parts.values() if spec.role in (Role.OBSERVATION, Role.ACTION)]
    role = Role.OBSERVATION if Role.OBSERVATION in roles else next(iter(roles), None)
    view = join(view, keys, into, role, into)
    if all(later.get(key) in view.schema.fields for key in keys):
        view = join(view, [later[key] for key in keys], _next_name(into), Role.NEXT_OBSERVATION, into)
    return take_roles(view, {into: into})
