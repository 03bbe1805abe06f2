"""The adaptations that several writers need."""

from collections.abc import Callable
from dataclasses import replace

from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role
from episodio.model.view import View
from episodio.transforms import fields, values


def name_fields(view: View, format: str, name_of: Callable[[str, Field], str]) -> View:
    """Gives each field the name that the format's users expect. Fields from the same format keep theirs."""
    if view.schema.format == format:
        return view
    view = fields.rename(view, {key: name_of(key, spec) for key, spec in view.schema.fields.items()}, {})
    return fields.describe(view, replace(view.schema, format=format))


def name_by_role(view: View, names: dict[Role, str]) -> View:
    """Gives the names that a loader insists on, whatever the source."""
    return fields.rename(view, {key: name for role, name in names.items() if (key := view.schema.key_of(role))}, {})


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


def one_action(view: View, name: str, format: str, required: bool = True) -> View:
    """Gives the action this name. The numeric parts of a nested one are joined, in the order of their names."""
    parts = sorted(key for key, spec in view.schema.with_role(Role.ACTION).items() if spec.is_numeric)
    if name in parts:
        return view
    if len(parts) > 1:
        return values.join(view, parts, name, Field("", role=Role.ACTION))
    if not parts and required:
        raise lacking(view, f"{format} needs an action", "action")
    return fields.rename(view, dict.fromkeys(parts, name), {})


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
