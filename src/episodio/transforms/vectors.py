"""--slice and --join. Their results take the place of the fields that they were made from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.columns import Column, Computed
from episodio.model.edits import Elements
from episodio.model.episode import Episode
from episodio.model.errors import UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, Alignment, Field, Role
from episodio.model.view import Step, View
from episodio.transforms import fields, values
from episodio.transforms.alignment import next_observations
from episodio.transforms.naming import take_roles


def slice_by_user(view: View, slices: Mapping[str, Elements]) -> View:
    """Along the last axis, which stays even for one element. Fields that this source lacks are passed over."""
    schema, later = view.schema, next_observations(view.schema)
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
        is_named = spec.names and len(spec.shape) == 1 and len(spec.names) == spec.shape[0]
        names = tuple(spec.names[at] for at in chosen) if spec.names and is_named else None
        label = spec.label if name == key else twins[name][1] if name in twins else name
        made[name] = spec.recomputed(shape=(*spec.shape[:-1], len(chosen)), names=names, label=label)
        picks[name] = key, chosen
        notes.append(Note(Kind.EDIT, schema.origin_of(key), f"[{','.join(spans)}] is kept as {name}"))
    if not made:
        return view
    used = {key for key, _ in picks.values()}
    after = replace(schema, fields={k: spec for k, spec in schema.fields.items() if k not in used or k in made} | made)
    view = view.then(Step(after, partial(_slice_episode, picks), notes))
    return take_roles(view, {name: name for name, (key, _) in asked.items() if name != key})


def _next_name(name: str) -> str:
    return f"{Role.NEXT_OBSERVATION}/{name}"


def _chosen(key: str, spec: Field, spans: Sequence[str]) -> list[int]:
    if not (spec.is_numeric and spec.shape) or spec.image:
        advice = "Use --crop for pictures." if spec.image else "It takes arrays of numbers."
        raise UsageError(f"--slice cannot cut {key}, which is {spec}. {advice}")
    size, chosen = spec.fixed_shape[-1], list[int]()
    for span in spans:
        bounds = [int(bound) if bound else None for bound in span.split(":")]
        if len(bounds) == 1:
            found = [int(span) % size] if -size <= int(span) < size else []
        else:
            found = list(range(size)[slice(*bounds)]) if all(abs(bound or 0) <= size for bound in bounds[:2]) else []
        if not found:
            raise UsageError(f"--slice cannot take [{span}] of {key}, which has {size} elements, numbered from 0.")
        chosen += found
    return chosen


def _slice_episode(picks: Mapping[str, tuple[str, list[int]]], episode: Episode) -> Episode:
    used = {key for key, _ in picks.values()}
    columns = {key: column for key, column in episode.columns.items() if key not in used or key in picks}
    for name, (key, chosen) in picks.items():
        whole = episode.columns[key]
        columns[name] = Computed(whole, partial(_take, chosen), (*whole.shape[1:-1], len(chosen)), whole.dtype)
    return replace(episode, columns=columns)


def _take(chosen: list[int], column: Column) -> np.ndarray:
    return np.take(np.asarray(column), chosen, axis=-1)


def join_by_user(view: View, keys: Sequence[str], into: str) -> View:
    """A source with none of the parts is left as it is."""
    schema, later = view.schema, next_observations(view.schema)
    parts = {key: schema.fields[key] for key in keys if key in schema.fields}
    if not parts:
        return view
    fields.require_usable_name("--join", into)
    if missing := [key for key in keys if key not in parts]:
        raise UsageError(f"--join {into} needs {listing(missing)}, which {view.sources[0].reader.path} lacks.")
    if camera := next((key for key, spec in parts.items() if spec.image), None):
        raise UsageError(f"--join {into} would take in the camera {camera}. Name the other parts one by one.")
    if schema.alignment is Alignment.ARRIVAL and len({spec.role in ACTION_SIDE for spec in parts.values()}) > 1:
        text = (
            f"{into} joins each observation with the action or reward that led to it, as this source's rows have them"
        )
        view = view.noting(Note(Kind.WARNING, "", text))
    roles = [spec.role for spec in parts.values() if spec.role in (Role.OBSERVATION, Role.ACTION)]
    role = Role.OBSERVATION if Role.OBSERVATION in roles else next(iter(roles), None)
    view = values.join(view, keys, into, role, into)
    if all(later.get(key) in view.schema.fields for key in keys):
        view = values.join(view, [later[key] for key in keys], _next_name(into), Role.NEXT_OBSERVATION, into)
    return take_roles(view, {into: into})
