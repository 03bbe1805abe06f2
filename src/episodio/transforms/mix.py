"""Bringing unlike robots into one dataset: one set of fields, masks for what was filled in, and each one's source."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs import images
from episodio.codecs.frames import EncodedFrames, can_copy
from episodio.codecs.text import as_json
from episodio.model.columns import Column, Computed, held_row
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import FLAGS, MIX, TEXT, Dimension, Field, Role, Schema, array_dtype, conventional_role
from episodio.model.view import Transform, View
from episodio.options.edits import Edits
from episodio.transforms import defaults, fields
from episodio.transforms.alignment import REPEATED, next_observations, twins_of
from episodio.transforms.merge import aligned, match_elements, merge, same_value
from episodio.transforms.revision import with_values

SOURCE_INDEX, SOURCE_NAME = "source_index", "source_name"
MIX_VERSION = 1
_GROUPS = (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION)


class Member(NamedTuple):
    """What a recipe says of one source, for the stages after its own edits. It travels in the schema's hints."""

    name: str = ""
    repeat: int = 1
    timing: Edits | None = None  # Its stride, resample and sum.


def member_of(view: View) -> Member:
    return view.schema.hints.get(MIX, Member())


def is_mix(views: Sequence[View], edits: Edits) -> bool:
    return bool(edits.fields or edits.pad or (len(views) > 1 and any(MIX in view.schema.hints for view in views)))


def combine(views: Sequence[View], edits: Edits) -> View:
    if not is_mix(views, edits):
        return merge(views)
    views = match_elements(with_shared_keys(_with_shared_forms(aligned(views))))
    record = _record(views)
    widths = _widths(views, edits.pad or {})
    views = _without_borrowed_names(views)
    if edits.fields == "common":
        views = _common(views)
    real = [{key: _real_width(spec) for key, spec in _specs(view.schema).items()} for view in views]
    views = [_padded(view, widths) for view in views]
    if edits.fields == "union":
        views = _union(views)
    views = _with_masks(views, real, widths)
    return merge(_as_members(views, record) if len(views) > 1 else views)


def _specs(schema: Schema) -> dict[str, Field]:
    return {**schema.attributes, **schema.fields}


def _real_width(spec: Field) -> int:
    return spec.fixed_shape[0] if len(spec.shape) == 1 else 1


def _with_shared_forms(views: Sequence[View]) -> Sequence[View]:
    if len({view.schema.format for view in views}) > 1:  # The keys then follow no one format's naming.
        views = [defaults.plain_scalars(view).described(format="") for view in views]
    if task := next(filter(None, (view.schema.key_of(Role.TASK) for view in views)), None):
        views = [_with_task_at_each_step(view, task) for view in views]
    return views


def with_shared_keys(views: Sequence[View], spared: Collection[str] = ()) -> list[View]:
    """What has the same role and label takes the key that it has in the first source to hold it."""
    shared: dict[tuple[Role | None, str], str] = {}
    renamed = []
    for view in map(_labelled_by_key, views):
        schema, names = view.schema, dict[str, str]()
        for key, spec in schema.fields.items():
            is_known = spec.role in _GROUPS or (spec.role not in (None, Role.TIME) and key == schema.key_of(spec.role))
            name = shared.setdefault((spec.role, spec.label if spec.role in _GROUPS else ""), key) if is_known else key
            if name not in (*schema.fields, *names.values()) and not any(fields.matches(key, own) for own in spared):
                names[key] = name
        note = Note(Kind.INFO, "matched", "", "is matched by its role with a field of another source")
        renamed.append(fields.rename(view, names).with_notes(*schema.notes(note, names)))
    return renamed


def _labelled_by_key(view: View) -> View:
    """A manifest remembers the label that a field had in an earlier format, but users match what they see."""
    schema, later, changed = view.schema, twins_of(view.schema), dict[str, Field]()
    for key, spec in schema.with_role(Role.OBSERVATION, Role.ACTION).items():
        role, label = conventional_role(key, spec) or (None, "")
        if role is spec.role:
            changed |= {own: replace(schema.fields[own], label=label) for own in filter(None, (key, later.get(key)))}
    return replace(view, schema=schema.with_fields(changed))


def _with_task_at_each_step(view: View, name: str) -> View:
    schema = view.schema
    key = next((key for key, spec in schema.attributes.items() if spec.role is Role.TASK), None)
    if key is None or schema.key_of(Role.TASK) or name in schema.fields:
        return view
    attributes = {other: spec for other, spec in schema.attributes.items() if other != key}
    after = replace(schema.with_fields({name: schema.attributes[key].recomputed()}), attributes=attributes)
    return view.then(Transform(after, partial(_spread_task, key, name)))


def _spread_task(key: str, name: str, episode: EpisodeData) -> EpisodeData:
    attributes = dict(episode.attributes)
    texts = np.full(len(episode), str(attributes.pop(key)), object)
    return replace(episode, attributes=attributes).with_columns({name: texts})


def _record(views: Sequence[View]) -> list[dict[str, Any]]:
    """What was true of each source, and may not be of the mix."""
    record: list[dict[str, Any]] = []
    for number, view in enumerate(views):
        path = view.sources[0].reader.path
        folder = path.parent if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path  # TFDS has NAME/VERSION.
        name = member_of(view).name or re.sub(r"\.(hdf5|h5|zarr|zip)$", "", folder.absolute().name)
        vectors = {key: spec for key, spec in view.schema.fields.items() if spec.is_numeric and len(spec.shape) == 1}
        record.append(
            {
                "name": f"{name}-{number}" if name in (other["name"] for other in record) else name,
                "format": view.sources[0].reader.format,
                "fps": view.schema.fps,
                "repeat": member_of(view).repeat,
                "vectors": {key: {"size": spec.shape[0], "names": spec.names} for key, spec in vectors.items()},
            }
        )
    return record


def _without_borrowed_names(views: Sequence[View]) -> list[View]:
    """Elements keep their names, parts and units only where all the sources that have the field agree on them."""
    views = list(views)
    for key in fields.union(view.schema for view in views).fields:
        specs = [view.schema.fields[key] for view in views if key in view.schema.fields]
        changes: dict[str, Any] = {"description": ""} if len({spec.description for spec in specs}) > 1 else {}
        notes = []
        if len({spec.names for spec in specs}) > 1:
            text = "its elements are named differently in the sources, so the names are kept only for each source"
            changes, notes = changes | {"dimensions": ()}, [Note(Kind.EDIT, "names-differ", "", text)]
        elif len({spec.dimensions for spec in specs}) > 1:
            changes["dimensions"] = tuple(map(Dimension, specs[0].names or ()))
        for at, view in enumerate(views):
            if changes and key in view.schema.fields:
                schema = view.schema.with_fields({key: replace(view.schema.fields[key], **changes)})
                views[at] = replace(view, schema=schema).with_notes(*(n.about(schema.origin_of(key)) for n in notes))
    return views


def _widths(views: Sequence[View], pad: Mapping[str, int]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for name, width in pad.items():
        keys = [key for view in views if (key := fields.full_key(view.schema, name)) and key in view.schema.fields]
        if not keys:
            raise unknown_name("field", name, fields.union(view.schema for view in views).fields)
        widths |= dict.fromkeys(keys, width)
    return widths


def _padded(view: View, widths: Mapping[str, int]) -> View:
    schema, later = view.schema, twins_of(view.schema)
    changes, notes = {}, []
    for key, width in ({later[key]: width for key, width in widths.items() if key in later} | dict(widths)).items():
        if (spec := schema.fields.get(key)) is None:
            continue
        size = _real_width(spec)
        if not spec.is_numeric or len(spec.shape) > 1 or size > width or spec.role not in (*_GROUPS, None):
            where = f"{key} is {spec} in {view.sources[0].reader.path}"
            raise UsageError(f"--pad lengthens vectors of {width} elements or fewer, and {where}.")
        if spec.shape != (width,):
            added = (Dimension(f"pad_{at}" if spec.names else "") for at in range(size, width))
            padded = spec.recomputed(shape=(width,), dimensions=(*spec.dimensions, *added) if spec.dimensions else ())
            changes[key] = padded, partial(_pad_column, width)
            text = "padded with zeros from {size} to {width} elements"
            notes.append(Note(Kind.EDIT, "padded", schema.origin_of(key), text, size=size, width=width))
    return fields.change_columns(view, changes, notes)


def _pad_column(width: int, column: Column) -> Column:
    return Computed(column, partial(_pad_rows, width), (width,), column.dtype)


def _pad_rows(width: int, column: Column) -> np.ndarray:
    values = np.asarray(column).reshape(len(column), -1)
    return np.pad(values, [(0, 0), (0, width - values.shape[1])])


def _common(views: Sequence[View]) -> list[View]:
    known = fields.union(view.schema for view in views)
    lacking = {key for view in views for key in known.fields.keys() - view.schema.fields.keys()}
    lacking |= {key for view in views for key in known.attributes.keys() - view.schema.attributes.keys()}
    why = Note(Kind.EDIT, "left-out", "", "left out by --fields common, since some source lacks it")
    return [fields.drop(view, lacking, why) for view in views]


def _union(views: Sequence[View]) -> list[View]:
    known = fields.union(view.schema for view in reversed(views))
    observed = {later: key for view in views for key, later in next_observations(view.schema).items()}
    return [_filled(view, known, observed) for view in views]


def _filled(view: View, known: Schema, observed: Mapping[str, str]) -> View:
    """A flag follows from the episode's bounds, and a next observation from the next row. The rest is blank."""
    own, path = view.schema, view.sources[0].reader.path
    for key, spec in known.fields.items():
        if key in own.fields:
            continue
        origin, made = known.origin_of(key), _as_filler(spec)
        if spec.role in FLAGS:
            note = Note(Kind.INFO, "absent", origin, "follows from the episodes' endings in {source}", source=path)
            view = fields.add_column(view, key, made, partial(_flag, made), note)
        elif observed.get(key) in own.fields:
            made = made.recomputed()
            view = fields.add_column(view, key, made, partial(_following, observed[key]), REPEATED.about(origin))
        else:
            kind = Kind.WARNING if spec.role is Role.ACTION else Kind.EDIT
            note = Note(kind, "absent", origin, "is absent from {source}, and blank there", source=path)
            view = fields.add_column(view, key, made, partial(_blank_column, _fillable(key, made)), note)
    blanks = {key: _fillable(key, _as_filler(s)) for key, s in known.attributes.items() if key not in own.attributes}
    note = Note(Kind.EDIT, "absent", "", "is absent from {source}, and blank there", source=path)
    values = {key: _blank_value(spec) for key, spec in blanks.items()}
    view = with_values(view, blanks, values) if blanks else view
    return view.with_notes(*(note.about(known.origin_of(key)) for key in blanks))


def _fillable(key: str, spec: Field) -> Field:
    if spec.is_ragged:
        raise UsageError(f"--fields union has no blank for {key}, which is {spec}. Leave it out with --drop.")
    return spec


def _as_filler(spec: Field) -> Field:
    """A camera keeps its encoding where black frames can have it too, so that the real ones are still copied."""
    is_video = spec.encoding == "video" and (spec.dtype, spec.channels) == ("uint8", 3)
    return replace(spec if is_video or (can_copy(spec) and spec.image != "chw") else spec.recomputed(), origins=())


def _blank_value(spec: Field) -> Any:
    blank = "" if spec.dtype == TEXT else int(spec.role is Role.DISCOUNT)
    return np.full(spec.fixed_shape, blank, array_dtype(spec.dtype))[()]


def _blank_column(spec: Field, episode: EpisodeData) -> Column:
    if can_copy(spec):
        black = images.encode(_blank_value(spec), str(spec.encoding))
        return EncodedFrames.of([black] * len(episode), spec)
    return Computed(np.arange(len(episode)), partial(_blank_rows, spec), spec.fixed_shape, array_dtype(spec.dtype))


def _blank_rows(spec: Field, rows: Column) -> np.ndarray:
    return np.full((len(rows), *spec.fixed_shape), _blank_value(spec), array_dtype(spec.dtype))


def _flag(spec: Field, episode: EpisodeData) -> np.ndarray:
    assert spec.role
    return defaults.flag_column(spec.role, episode).astype(spec.dtype).reshape(len(episode), *spec.fixed_shape)


def _following(key: str, episode: EpisodeData) -> Column:
    return held_row(episode.columns[key])[1:]


def _with_masks(views: Sequence[View], real: Sequence[Mapping[str, int]], widths: Mapping[str, int]) -> list[View]:
    """True where a value is the source's own. An observation's mask serves its twin too."""
    views, schema = list(views), views[0].schema
    twins = next_observations(schema).values()
    for key, spec in _specs(schema).items():
        is_absent = any(key not in own for own in real) and key in _specs(views[-1].schema)
        if not (key in widths or is_absent) or key in twins or spec.role in FLAGS:
            continue
        name = _mask_name(key, spec, views)
        mask = Field("bool", (widths[key],) if key in widths else (), label=name, hints={MIX: True})
        why = Note(Kind.EDIT, "mask", name, "true where {key} is the source's own", key=key)
        for at, own in enumerate(real):
            value = (np.arange(widths.get(key, 1)) < own.get(key, 0)) if key in widths else np.bool_(key in own)
            if key in schema.fields:
                views[at] = fields.add_constant(views[at], name, mask, value, why)
            else:
                views[at] = with_values(views[at], {name: mask}, {name: value}).with_notes(why)
    return views


def _mask_name(key: str, spec: Field, views: Sequence[View]) -> str:
    """Flat, so that no format changes it, and never under `action` or `observation`, which loaders go by."""
    short = key if spec.role is None else spec.label if spec.role is Role.OBSERVATION else f"{spec.role}/{spec.label}"
    name = "mask_" + re.sub(r"[/.]", "_", (short or key).rstrip("/"))
    if taken := next((view for view in views if name in _specs(view.schema)), None):
        path = taken.sources[0].reader.path
        raise UsageError(
            f"The mask of {key} needs the name {name}, which is in use in {path}. --drop or --rename that."
        )
    return name


def _as_members(views: Sequence[View], record: list[dict[str, Any]]) -> list[View]:
    """Each says which source it is, and the mix claims no frame rate or metadata that is only some sources'."""
    for view in views:
        if taken := next((key for key in (SOURCE_INDEX, SOURCE_NAME) if fields.full_key(view.schema, key)), None):
            raise UsageError(
                f"{view.sources[0].reader.path} has a {taken}, as a mix has. Mix the original sources in one run, "
                f"or leave that out with --drop."
            )
    first, notes = views[0].schema.metadata, list(_rate_notes(views))
    shared = {k: v for k, v in first.items() if all(same_value(v, o.schema.metadata.get(k)) for o in views)}
    for view, entry in zip(views, record, strict=True):
        own = {key: value for key, value in view.schema.metadata.items() if key not in (*shared, MIX)}
        entry["metadata"] = own
    text = "{count} sources; their frame rates, element names and unshared metadata are listed in its metadata"
    notes.append(Note(Kind.EDIT, "mixed", MIX, text, count=len(views)))
    metadata = shared | {MIX: json.loads(json.dumps({"mix_version": MIX_VERSION, "sources": record}, default=as_json))}
    indexes = tuple(number for number, view in enumerate(views) for _ in view.sources)
    fps = views[0].schema.fps if len({view.schema.fps for view in views}) == 1 else None
    members = []
    for number, (view, entry) in enumerate(zip(views, record, strict=True)):
        why = Note(Kind.EDIT, "added", "", "the number of the episode's source")
        view = fields.add_constant(view, SOURCE_INDEX, Field("int64", hints={MIX: True}), number, why)
        view = with_values(view, {SOURCE_NAME: Field(TEXT, hints={MIX: True})}, {SOURCE_NAME: entry["name"]})
        hints = {**view.schema.hints, MIX: Member(), SOURCE_INDEX: indexes}
        members.append(view.described(metadata=metadata, fps=fps, hints=hints).with_notes(*notes))
    return members


def _rate_notes(views: Sequence[View]) -> Iterator[Note]:
    if len(rates := dict.fromkeys(view.schema.fps for view in views)) > 1:
        text = "the sources' frame rates differ ({rates}), so only each one's own is recorded. --resample evens them"
        yield Note(Kind.WARNING, "fps", "", text, rates=[f"{rate:g}" if rate else "unknown" for rate in rates])


def mixed_sources(schema: Schema) -> list[Any]:
    """The record of each source, if this is a mix."""
    record = schema.metadata.get(MIX)
    record = record if isinstance(record, Mapping) and record.get("mix_version") == MIX_VERSION else {}
    sources = record.get("sources")
    is_sound = isinstance(sources, list) and all(isinstance(one, Mapping) and "name" in one for one in sources)
    return list(record["sources"]) if is_sound else []
