"""The user's edits, in the order in which they apply. Names are the source's until --rename."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from episodio.model.edits import EVERY_CAMERA, Edits
from episodio.model.errors import UsageError, unknown_name
from episodio.model.schema import Field, Role, Schema
from episodio.model.view import View
from episodio.transforms import fields, framing, pictures, supplying, values, vectors
from episodio.transforms.alignment import next_observations
from episodio.transforms.merge import merge
from episodio.transforms.stride import resample, stride

T = TypeVar("T")


def edit_and_merge(views: Sequence[View], edits: Edits) -> View:
    """Everything but --split. It is done source by source, so that unequal sources can be made equal."""
    views = _edit_fields(views, edits, ())
    return merge([resample(view, edits.resample) if edits.resample else stride(view, edits.stride) for view in views])


def for_judging(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> View:
    """The episodes of `edit_and_merge` at full length, with their own instructions and the `spared` roles' fields."""
    views = _edit_fields(views, replace(edits, task=None), spared)
    if edits.task and _known(views).key_of(Role.TASK):
        views = supplying.supply_task(views, "")
    return merge([view.described(fps=None) for view in views])


def _edit_fields(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> list[View]:
    """Each name has to match in one source at least."""
    views = _keep_and_drop(views, edits, spared)
    views = _edit_cameras(views, edits)
    if edits.slice:
        for elements in edits.slice.values():
            if _step_fields(views, [elements.field], "--slice") != [elements.field]:
                raise UsageError(f"--slice takes one field's full name, and {elements.field} is a group or pattern.")
        views = [vectors.slice_by_user(view, edits.slice) for view in views]
    for into, patterns in (edits.join or {}).items():
        parts = [key for pattern in patterns for key in sorted(_step_fields(views, [pattern], "--join"))]
        views = [vectors.join_by_user(view, list(dict.fromkeys(parts)), into) for view in views]
    if edits.cast:
        dtypes = {
            key: edits.cast[name] for name in _widest_first(edits.cast) for key in _step_fields(views, [name], "--cast")
        }
        views = [_cast(view, dtypes) for view in views]
    if edits.rename:
        names = fields.expand_names(_known(views), edits.rename)
        views = [fields.rename_by_user(view, names) for view in views]
    if edits.fps:
        views = [supplying.supply_fps(view, edits.fps) for view in views]
    return supplying.supply_task(views, edits.task) if edits.task else list(views)


def _known(views: Iterable[View]) -> Schema:
    return fields.union(view.schema for view in views)


def _step_fields(views: Sequence[View], patterns: Iterable[str], flag: str) -> list[str]:
    known = _known(views)
    matched = fields.matching(known, patterns)
    if not (keys := [key for key in matched if key in known.fields]):
        raise UsageError(f"{flag} is for fields with a value at each step, and {matched[0]} has one an episode.")
    return keys


def _keep_and_drop(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> list[View]:
    """--keep need not name what --slice and --join use, and may name what they make."""
    known = _known(views)
    kept, dropped = set[str](), set(fields.matching(known, edits.drop))
    if edits.keep:
        made = {*(edits.slice or ()), *(edits.join or ())} - known.fields.keys()
        used = [e.field for e in (edits.slice or {}).values()] + [p for ps in (edits.join or {}).values() for p in ps]
        kept = set(fields.matching(known, [name for name in (*edits.keep, *used) if name not in made]))
    needed = {key for key, spec in (*known.fields.items(), *known.attributes.items()) if spec.role in spared}
    return [fields.drop(fields.keep(view, kept | needed) if kept else view, dropped - needed) for view in views]


def _edit_cameras(views: Sequence[View], edits: Edits) -> list[View]:
    def has_colour(key: str, spec: Field) -> bool:
        return spec.channels in (3, 4) and not pictures.is_depth(key, spec)

    boxes = _by_camera(views, "--crop", edits.crop)
    sizes = _by_camera(views, "--resize", edits.resize)
    flips = _by_camera(views, "--flip", edits.flip)
    swapped = _by_camera(views, "--swap-channels", dict.fromkeys(edits.swap_channels), has_colour)
    edited = []
    for view in views:
        view = framing.crop(view, boxes)
        for size in dict.fromkeys(sizes.values()):
            if keys := [key for key in view.schema.cameras() if sizes.get(key) == size]:
                view = pictures.resize(view, size, keys=keys)
        edited.append(framing.swap_channels(framing.flip(view, flips), swapped))
    return edited


def _by_camera(
    views: Sequence[View], flag: str, given: Mapping[str, T] | None, fits: Callable[[str, Field], bool] | None = None
) -> dict[str, T]:
    """A camera is named as any field is, or by its short name: `wrist` for observation/wrist."""
    cameras = {key: spec for key, spec in _known(views).cameras().items() if not fits or fits(key, spec)}
    kind, chosen = "colour camera" if fits else "camera", dict[str, T]()
    if given and not cameras:
        raise UsageError(f"{flag} found no {kind} in this dataset. `episodio info` lists its fields.")
    for name in _widest_first(given or {}):
        keys = [key for key, spec in cameras.items() if fields.matches(key, name) or spec.label == name]
        if not (keys and given):
            raise unknown_name(kind, name, cameras)
        chosen |= dict.fromkeys(keys, given[name])
    for view in views:
        chosen = _with_next(view.schema, chosen)
    return chosen


def _widest_first(names: Iterable[str]) -> list[str]:
    """So that what is said of one field overrides what is said of its group."""
    return sorted(names, key=lambda name: (EVERY_CAMERA not in name, len(name)))


def _with_next(schema: Schema, chosen: Mapping[str, T]) -> dict[str, T]:
    """What is done to an observation is done to its next-observation column too."""
    return {**{later: chosen[key] for key, later in next_observations(schema).items() if key in chosen}, **chosen}


def _cast(view: View, dtypes: Mapping[str, str]) -> View:
    for key, dtype in _with_next(view.schema, dtypes).items():
        if key in view.schema.fields:
            view = values.cast_by_user(view, key, dtype)
    return view
