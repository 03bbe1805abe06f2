"""Choosing, naming and adding fields."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import numpy as np

from episodio.model.columns import Column
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError, listing, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Schema
from episodio.model.view import Transform, View
from episodio.transforms.alignment import twins_of
from episodio.transforms.roles import take_roles

_BY_KEEP, BY_DROP = (Note(Kind.EDIT, "left-out", "", "left out by {flag}", flag=flag) for flag in ("--keep", "--drop"))


def union(schemas: Iterable[Schema]) -> Schema:
    """Every name that any of them has."""
    fields: dict[str, Field] = {}
    attributes: dict[str, Field] = {}
    for schema in schemas:
        fields |= schema.fields
        attributes |= schema.attributes
    return Schema(fields, attributes)


def matching(schema: Schema, patterns: Iterable[str]) -> list[str]:
    """The fields and attributes named by a key, its last part, a group such as `observation`, or a shell pattern."""
    return matching_among([schema], patterns)


def matching_among(schemas: Sequence[Schema], patterns: Iterable[str]) -> list[str]:
    """Each pattern has to match in one of them at least."""
    keys, found = _keys(union(schemas)), []
    for pattern in patterns:
        matched = [key for key in keys if matches(key, pattern)] + _short_for(schemas, pattern)
        if not matched:
            raise unknown_name("field", pattern, keys)
        found += matched
    return list(dict.fromkeys(found))


def _keys(schema: Schema) -> list[str]:
    return [*schema.fields, *schema.attributes]


def _short_for(schemas: Sequence[Schema], name: str) -> list[str]:
    """In the schemas where it names nothing outright. A key that it passes over in one, it does in all."""
    outright = [any(matches(key, name) for key in _keys(schema)) for schema in schemas]
    passed = {key for schema, has in zip(schemas, outright, strict=True) if has for key in _keys(schema)}
    found = (full_key(schema, name) for schema, has in zip(schemas, outright, strict=True) if not has)
    return [key for key in found if key and key not in passed]


def full_key(schema: Schema, name: str) -> str | None:
    """The key itself, or the only one that ends in this part. An observation stands for its twin as well."""
    if name in schema.fields or name in schema.attributes:
        return name
    found = [key for key in _keys(schema) if key.endswith((f"/{name}", f".{name}"))]
    twins = [later for key, later in twins_of(schema).items() if key in found]
    if len(found := [key for key in found if key not in twins]) > 1:
        raise UsageError(f"{name!r} could be any of {listing(found)}. Give the whole name.")
    return next(iter(found), None)


def matches(key: str, pattern: str) -> bool:
    return key == pattern or key.startswith((pattern.rstrip("/") + "/", pattern + ".")) or fnmatchcase(key, pattern)


def keep(view: View, keys: Collection[str], why: Note = _BY_KEEP) -> View:
    return _filter(view, frozenset(keys), True, why)


def drop(view: View, keys: Collection[str], why: Note = BY_DROP) -> View:
    return _filter(view, frozenset(keys), False, why) if keys else view


def _filter(view: View, keys: frozenset[str], wanted: bool, why: Note) -> View:
    before = view.schema
    schema = replace(
        before, fields=_chosen(before.fields, keys, wanted), attributes=_chosen(before.attributes, keys, wanted)
    )
    if not schema.fields:
        raise UsageError(f"No field with a value for each step would remain: the last were {why.text}.")
    gone = [key for key in (*before.fields, *before.attributes) if (key in keys) != wanted]
    notes = [why.about(before.origin_of(key)) for key in gone]
    moot = {note.field for note in notes} - {schema.origin_of(key) for key in (*schema.fields, *schema.attributes)}
    files = view.side_files
    if not wanted:
        files = tuple(file for file in files if not {file.name, file.item} & keys)
        moot |= keys - {*before.fields, *before.attributes} - {file.item for file in files}
        moot |= {file.item for file in view.side_files} - {file.item for file in files}
        moot -= {spec.origin for spec in (*schema.fields.values(), *schema.attributes.values())}
    view = replace(view, notes=tuple(note for note in view.notes if note.field not in moot), side_files=files)
    return view.then(Transform(schema, partial(_filter_episode, keys, wanted), notes, lenient=True))


def _chosen(values: Mapping[str, Any], keys: frozenset[str], wanted: bool) -> dict[str, Any]:
    return {key: value for key, value in values.items() if (key in keys) == wanted}


def _filter_episode(keys: frozenset[str], wanted: bool, episode: EpisodeData) -> EpisodeData:
    columns, attributes = (_chosen(values, keys, wanted) for values in (episode.columns, episode.attributes))
    gone = (episode.columns.keys() - columns.keys()) | (set() if wanted else keys)
    left = tuple(item for item in episode.left if item.name not in gone and not (wanted and item.kind == "column"))
    notes = tuple(note for note in episode.notes if note.field not in gone)
    return replace(episode, columns=columns, attributes=attributes, left=left, notes=notes)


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
    return view.then(Transform(schema, partial(_rename_episode, dict(names), dict(attribute_names)), lenient=True))


def _renamed(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}


def _rename_episode(names: Mapping[str, str], attribute_names: Mapping[str, str], episode: EpisodeData) -> EpisodeData:
    columns, attributes = _renamed(episode.columns, names), _renamed(episode.attributes, attribute_names)
    return replace(episode, columns=columns, attributes=attributes)


def expand_names(schema: Schema, names: Mapping[str, str], *others: Schema) -> dict[str, str]:
    """A user's renames of fields or whole groups, key by key."""
    keys = _keys(union([schema, *others]))
    expanded: dict[str, str] = {}
    for old, new in sorted(names.items(), key=lambda pair: len(pair[0])):  # A member overrides its group.
        members = [key for key in keys if key == old or key.startswith((old + "/", old + "."))]
        expanded |= {key: new + key[len(old) :] for key in members}
        if not (members or _short_for([schema, *others], old)):
            raise unknown_name("field", old, keys)
        require_usable_name("--rename", new)
    for old, new in names.items():
        expanded |= {key: new for key in _short_for([schema, *others], old) if key not in names}
    return expanded


def overridden_names(edited: Schema, written: Schema, names: Iterable[str], format: str) -> Iterator[Note]:
    """Where the target has a name of its own for a field that the user named."""
    asked = tuple(names)
    for key, spec in (*edited.fields.items(), *edited.attributes.items()):
        if key in _keys(written) or not any(key == name or key.startswith((f"{name}/", f"{name}.")) for name in asked):
            continue
        specs = (*written.fields.items(), *written.attributes.items())
        heirs = [heir for heir, own in specs if spec.origin and own.origins == spec.origins and own.role is spec.role]
        text = "--rename names it {asked}, but {format} " + ("stores it as {name}" if heirs else "keeps no such name")
        yield Note(Kind.WARNING, "rename-overridden", spec.origin or key, text, asked=key, format=format, name=heirs)


def require_usable_name(flag: str, name: str) -> None:
    if any(part in ("", ".", "..") for part in name.split("/")):
        raise UsageError(f"{flag} cannot use {name!r} as a name. Use words, joined by / for nesting.")


def rename_by_user(view: View, names: Mapping[str, str]) -> View:
    """A conventional new name, such as `action`, brings its role with it."""
    followed = {
        later: _next_name(key, names[key], later) for key, later in twins_of(view.schema).items() if key in names
    }
    view = take_roles(view, names)
    twins = twins_of(view.schema).values()
    names = {**{later: name for later, name in followed.items() if later in twins and name}, **names}
    return rename(view, names, names)


def _next_name(old: str, new: str, later: str) -> str | None:
    """next_obs/b for obs/b, where it was next_obs/a for obs/a."""
    member = re.split(r"[/.]", old, maxsplit=1)[-1]
    group = old.removesuffix(member)
    is_alike = group and later.endswith(member) and new.startswith(group)
    return later.removesuffix(member) + new.removeprefix(group) if is_alike else None


def change_columns(
    view: View, changes: Mapping[str, tuple[Field, Callable[[Column], Column]]], notes: Iterable[Note] = ()
) -> View:
    """Replaces each named column by a function of itself."""
    if not changes:
        return view
    schema = view.schema.with_fields({key: spec for key, (spec, _) in changes.items()})
    functions = {key: function for key, (_, function) in changes.items()}
    return view.then(Transform(schema, partial(_change_episode, functions), tuple(notes)))


def _change_episode(functions: Mapping[str, Callable[[Column], Column]], episode: EpisodeData) -> EpisodeData:
    return episode.with_columns({key: function(episode.columns[key]) for key, function in functions.items()})


def add_column(view: View, key: str, spec: Field, make: Callable[[EpisodeData], Column], note: Note) -> View:
    if key in view.schema.fields:
        raise UsageError(f"The target needs the name {key} for a field of its own. Move yours with --rename.")
    return view.then(Transform(view.schema.with_fields({key: spec}), partial(_add_to_episode, key, make), [note]))


def _add_to_episode(key: str, make: Callable[[EpisodeData], Column], episode: EpisodeData) -> EpisodeData:
    return episode.with_columns({key: make(episode)})


def add_constant(view: View, key: str, spec: Field, value: Any, why: Note) -> View:
    return add_column(view, key, spec, partial(_constant, spec, value), why.about(key))


def _constant(spec: Field, value: Any, episode: EpisodeData) -> np.ndarray:
    return np.full((len(episode), *spec.fixed_shape), value, spec.dtype if spec.is_numeric else object)
