"""Choosing, naming and adding fields."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from episodio.model.columns import Column
from episodio.model.episode import Episode
from episodio.model.errors import UsageError, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Schema
from episodio.model.view import Step, View
from episodio.transforms.naming import take_roles


def union(schemas: Iterable[Schema]) -> Schema:
    """Every name that any of them has."""
    fields: dict[str, Field] = {}
    attributes: dict[str, Field] = {}
    for schema in schemas:
        fields |= schema.fields
        attributes |= schema.attributes
    return Schema(fields, attributes)


def matching(schema: Schema, patterns: Iterable[str]) -> list[str]:
    """The fields and attributes named by a key, a group such as `observation`, or a shell pattern."""
    keys, found = [*schema.fields, *schema.attributes], []
    for pattern in patterns:
        matched = [key for key in keys if matches(key, pattern)]
        if not matched:
            raise unknown_name("field", pattern, keys)
        found += matched
    return list(dict.fromkeys(found))


def matches(key: str, pattern: str) -> bool:
    return key == pattern or key.startswith((pattern.rstrip("/") + "/", pattern + ".")) or fnmatchcase(key, pattern)


def keep(view: View, keys: Collection[str], why: str = "left out by --keep", kind: Kind = Kind.EDIT) -> View:
    return _filter(view, frozenset(keys), True, why, kind)


def drop(view: View, keys: Collection[str], why: str = "left out by --drop", kind: Kind = Kind.EDIT) -> View:
    return _filter(view, frozenset(keys), False, why, kind) if keys else view


def _filter(view: View, keys: frozenset[str], wanted: bool, why: str, kind: Kind) -> View:
    before = view.schema
    schema = replace(
        before, fields=_chosen(before.fields, keys, wanted), attributes=_chosen(before.attributes, keys, wanted)
    )
    if not schema.fields:
        raise UsageError(f"No field with a value for each step would remain: the last were {why}.")
    gone = [key for key in (*before.fields, *before.attributes) if (key in keys) != wanted]
    notes = [Note(kind, before.origin_of(key), why) for key in gone]
    return view.then(Step(schema, partial(_filter_episode, keys, wanted), notes, lenient=True))


def _chosen(values: Mapping[str, Any], keys: frozenset[str], wanted: bool) -> dict[str, Any]:
    return {key: value for key, value in values.items() if (key in keys) == wanted}


def _filter_episode(keys: frozenset[str], wanted: bool, episode: Episode) -> Episode:
    columns, attributes = (_chosen(values, keys, wanted) for values in (episode.columns, episode.attributes))
    return replace(episode, columns=columns, attributes=attributes)


def rename(view: View, names: Mapping[str, str], attribute_names: Mapping[str, str] | None = None) -> View:
    """Changes keys alone."""
    schema, attribute_names = view.schema, attribute_names or {}
    if all(old == new for mapping in (names, attribute_names) for old, new in mapping.items()):
        return view
    for specs, mapping in ((schema.fields, names), (schema.attributes, attribute_names)):
        taken: dict[str, str] = {}
        for key in specs:
            if (other := taken.setdefault(mapping.get(key, key), key)) != key:
                raise UsageError(
                    f"Fields {schema.origin_of(other)} and {schema.origin_of(key)} would both be named "
                    f"{mapping.get(key, key)}. Give one another name with --rename, or --drop it."
                )
    schema = replace(
        schema, fields=_renamed(schema.fields, names), attributes=_renamed(schema.attributes, attribute_names)
    )
    return view.then(Step(schema, partial(_rename_episode, dict(names), dict(attribute_names)), lenient=True))


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}


def _rename_episode(names: Mapping[str, str], attribute_names: Mapping[str, str], episode: Episode) -> Episode:
    columns, attributes = _renamed(episode.columns, names), _renamed(episode.attributes, attribute_names)
    return replace(episode, columns=columns, attributes=attributes)


def expand_names(schema: Schema, names: Mapping[str, str]) -> dict[str, str]:
    """A user's renames of fields or whole groups, key by key."""
    keys = [*schema.fields, *schema.attributes]
    expanded: dict[str, str] = {}
    for old, new in sorted(names.items(), key=lambda pair: len(pair[0])):  # A member overrides its group.
        members = [key for key in keys if key == old or key.startswith((old + "/", old + "."))]
        if not members:
            raise unknown_name("field", old, keys)
        require_usable_name("--rename", new)
        expanded |= {key: new + key[len(old) :] for key in members}
    return expanded


def require_usable_name(flag: str, name: str) -> None:
    if any(part in ("", ".", "..") for part in name.split("/")):
        raise UsageError(f"{flag} cannot use {name!r} as a name. Use words, joined by / for nesting.")


def rename_by_user(view: View, names: Mapping[str, str]) -> View:
    """A conventional new name, such as `action`, brings its role with it."""
    return rename(take_roles(view, names), names, names)


def change_columns(
    view: View, changes: Mapping[str, tuple[Field, Callable[[Column], Column]]], notes: Iterable[Note] = ()
) -> View:
    """Replaces each named column by a function of itself."""
    if not changes:
        return view
    schema = view.schema.with_fields({key: spec for key, (spec, _) in changes.items()})
    functions = {key: function for key, (_, function) in changes.items()}
    return view.then(Step(schema, partial(_change_episode, functions), tuple(notes)))


def _change_episode(functions: Mapping[str, Callable[[Column], Column]], episode: Episode) -> Episode:
    return episode.with_columns({key: function(episode.columns[key]) for key, function in functions.items()})


def add_column(view: View, key: str, spec: Field, make: Callable[[Episode], Column], note: Note) -> View:
    if key in view.schema.fields:
        raise UsageError(f"The target needs the name {key} for a field of its own. Move yours with --rename.")
    return view.then(Step(view.schema.with_fields({key: spec}), partial(_add_to_episode, key, make), [note]))


def _add_to_episode(key: str, make: Callable[[Episode], Column], episode: Episode) -> Episode:
    return episode.with_columns({key: make(episode)})


def add_constant(view: View, key: str, spec: Field, value: Any, why: str, kind: Kind = Kind.INVENTED) -> View:
    return add_column(view, key, spec, partial(_constant, spec, value), Note(kind, key, why))


def _constant(spec: Field, value: Any, episode: Episode) -> np.ndarray:
    return np.full((len(episode), *spec.fixed_shape), value, spec.dtype if spec.is_numeric else object)
