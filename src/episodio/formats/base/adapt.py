"""The adaptations that several writers need."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.codecs.text import mended
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import MIX, TEXT, Field, Role, Schema
from episodio.model.view import Transform, View
from episodio.transforms import fields, images, vectors

AS_BOUNDARIES = Note(Kind.INFO, "dropped", "", "stored as the target's episode boundaries")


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
    ours = [key for key, spec in view.schema.attributes.items() if MIX in spec.hints]  # A mix's source_index stays.
    view = drop_unfit(view, ours, format, "values per episode", Kind.INFO)
    return drop_unfit(view, view.schema.attributes, format, "values per episode")


def drop_irregular(view: View, format: str) -> View:
    irregular = [key for key, spec in view.schema.fields.items() if spec.is_ragged or 0 in spec.shape]
    return drop_unfit(view, irregular, format, "empty values or those of varying size")


def drop_boundary_flags(view: View) -> View:
    flags = view.schema.with_role(Role.FIRST, Role.LAST)
    return fields.drop(view, flags, AS_BOUNDARIES)


def channels_last(view: View, keys: Iterable[str] | None = None) -> View:
    """Of these cameras, or of all. One without a channel axis stays so."""
    cameras = view.schema.cameras()
    return images.with_layout(
        view, [key for key in (cameras if keys is None else keys) if cameras[key].image == "chw"], "hwc"
    )


def colour_as_bytes(view: View) -> View:
    """Push-T keeps 0..255 in floats. The cast fails on any value that it would change."""
    for key, spec in view.schema.cameras().items():
        if spec.channels == 3 and spec.dtype != "uint8" and not spec.is_ragged and _looks_like_bytes(view, key):
            view = vectors.cast(view, key, "uint8")
    return view


def _looks_like_bytes(view: View, key: str) -> bool:
    column = view.read(0).columns[key]
    frames = np.asarray(column[:: max(1, len(column) // 4)])
    return bool(frames.size and frames.min() >= 0 and 1 < frames.max() <= 255 and (frames % 1 == 0).all())


def only_unicode(view: View) -> View:
    """For formats whose text must be UTF-8."""
    schema = view.schema
    keys = [[key for key, spec in specs.items() if spec.dtype == TEXT] for specs in (schema.fields, schema.attributes)]
    return view.then(Transform(schema, partial(_mend_texts, schema, keys))) if any(keys) else view


def _mend_texts(schema: Schema, keys: list[list[str]], episode: EpisodeData) -> EpisodeData:
    columns, attributes, notes = dict(episode.columns), dict(episode.attributes), []
    for found, names in zip((columns, attributes), keys, strict=True):
        for key in names:
            texts = np.asarray(found[key], object)
            if (valid := mended(texts)) is not texts:
                notes.append(
                    Note(Kind.LOSS, "mended-text", schema.origin_of(key), "bytes that are not UTF-8 become U+FFFD")
                )
            found[key] = valid[()]
    return replace(episode, columns=columns, attributes=attributes).with_notes(*notes)


def one_action(view: View, name: str, format: str, required: bool = True) -> View:
    """Gives the action this name. The numeric parts of a nested one are joined, in the order of their names."""
    parts = sorted(key for key, spec in view.schema.with_role(Role.ACTION).items() if spec.is_numeric)
    if name in parts:
        return view
    if len(parts) > 1:
        return vectors.join(view, parts, name, Role.ACTION)
    if not parts and required:
        raise lacking(view, f"{format} needs an action", "action")
    return fields.rename(view, dict.fromkeys(parts, name))


def ensure_reward(view: View, key: str, format: str) -> View:
    if view.schema.key_of(Role.REWARD):
        return view
    why = Note(
        Kind.INVENTED, "added", key, "the source has no reward and {format} needs one, so it is 0", format=format
    )
    return fields.add_constant(view, key, Field("float32", role=Role.REWARD), 0, why)


def lacked_as_stored(view: View, key: str, format: str) -> bool:
    """Whether the sources are of this format and do without it, so that a copy of them gains nothing unasked."""
    schemas = [source.schema for source in view.sources]
    return all(s.format == format and key not in s.fields and key not in s.attributes for s in schemas)


def lacking(view: View, need: str, name: str) -> DataError:
    found = ", ".join(f"{key} {spec}" for key, spec in view.schema.fields.items())
    advice = f"Name one with --rename FIELD={name}, or choose another format."
    return DataError(f"{need}, and this dataset has none among: {found}. {advice}", view.sources[0].reader.path)


def drop_unfit(view: View, keys: Collection[str], format: str, what: str, kind: Kind = Kind.LOSS) -> View:
    return fields.drop(
        view, keys, Note(kind, "dropped", "", "dropped: {format} cannot hold {what}", format=format, what=what)
    )
