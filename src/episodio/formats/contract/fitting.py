"""The adaptations that several writers need."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.codecs.text import mended
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role, Schema
from episodio.model.view import Step, View
from episodio.transforms import fields, pictures, values


def name_fields(view: View, format: str, name_of: Callable[[str, Field], str]) -> View:
    """Gives each field the name that the format's users expect. Fields from the same format keep theirs."""
    if view.schema.format == format:
        return view
    view = fields.rename(view, {key: name_of(key, spec) for key, spec in view.schema.fields.items()})
    return view.described(format=format)


def name_by_role(view: View, names: dict[Role, str]) -> View:
    """Gives the names that a loader insists on, whatever the source."""
    return fields.rename(view, {key: name for role, name in names.items() if (key := view.schema.key_of(role))})


def flat_name(key: str, spec: Field) -> str:
    """A name without nesting, and without the `observation` prefix."""
    name = spec.label if spec.role is Role.OBSERVATION and spec.label else key
    return name.replace("/", "_")


def require_distinct_paths(view: View) -> None:
    """For formats that nest by "/", in which a name cannot be both a value and a group."""
    for keys in (view.schema.fields, view.schema.attributes):
        for key in keys:
            if member := next((other for other in keys if other.startswith(key + "/")), None):
                raise UsageError(f"The target cannot hold both {key} and {member}. Move one with --rename.")


def drop_attributes(view: View, format: str) -> View:
    return fields.drop(view, view.schema.attributes, f"dropped: {format} has no values per episode", Kind.LOSS)


def drop_irregular(view: View, format: str) -> View:
    irregular = [key for key, spec in view.schema.fields.items() if spec.is_ragged or 0 in spec.shape]
    return fields.drop(
        view, irregular, f"dropped: {format} cannot hold empty values or those of varying size", Kind.LOSS
    )


def drop_boundary_flags(view: View) -> View:
    flags = view.schema.with_role(Role.FIRST, Role.LAST)
    return fields.drop(view, flags, "stored as the target's episode boundaries", Kind.INFO)


def channels_last(view: View, keys: Iterable[str] | None = None) -> View:
    """Of these cameras, or of all. One without a channel axis stays so."""
    cameras = view.schema.cameras()
    return pictures.with_layout(
        view, [key for key in (cameras if keys is None else keys) if cameras[key].image == "chw"], "hwc"
    )


def only_unicode(view: View) -> View:
    """For formats whose text must be UTF-8."""
    schema = view.schema
    keys = [[key for key, spec in specs.items() if spec.dtype == TEXT] for specs in (schema.fields, schema.attributes)]
    return view.then(Step(schema, partial(_mend_texts, schema, keys))) if any(keys) else view


def _mend_texts(schema: Schema, keys: list[list[str]], episode: Episode) -> Episode:
    columns, attributes, notes = dict(episode.columns), dict(episode.attributes), []
    for found, names in zip((columns, attributes), keys, strict=True):
        for key in names:
            texts = np.asarray(found[key], object)
            if (valid := mended(texts)) is not texts:
                notes.append(Note(Kind.LOSS, schema.origin_of(key), "bytes that are not UTF-8 become U+FFFD"))
            found[key] = valid[()]
    return replace(episode, columns=columns, attributes=attributes).remarking(*notes)


def one_action(view: View, name: str, format: str, required: bool = True) -> View:
    """Gives the action this name. The numeric parts of a nested one are joined, in the order of their names."""
    parts = sorted(key for key, spec in view.schema.with_role(Role.ACTION).items() if spec.is_numeric)
    if name in parts:
        return view
    if len(parts) > 1:
        return values.join(view, parts, name, Role.ACTION)
    if not parts and required:
        raise lacking(view, f"{format} needs an action", "action")
    return fields.rename(view, dict.fromkeys(parts, name))


def ensure_reward(view: View, key: str, format: str) -> View:
    if view.schema.key_of(Role.REWARD):
        return view
    why = f"the source has no reward and {format} needs one, so it is 0"
    return fields.add_constant(view, key, Field("float32", role=Role.REWARD), 0, why)


def lacking(view: View, need: str, name: str) -> DataError:
    found = ", ".join(f"{key} {spec}" for key, spec in view.schema.fields.items())
    advice = f"Name one with --rename FIELD={name}, or choose another format."
    return DataError(f"{need}, and this dataset has none among: {found}. {advice}", view.sources[0].reader.path)


def note_manifest_only(view: View, format: str, what: str) -> View:
    return view.noting(Note(Kind.INFO, "", f"{format} has no place for {what}: only episodio.json keeps that"))
