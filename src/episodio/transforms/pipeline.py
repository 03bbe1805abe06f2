"""The user's edits, in the order in which they apply. Names are the source's until --rename."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from episodio.model.errors import UsageError, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role, Schema
from episodio.model.view import View
from episodio.options.edits import EVERY_CAMERA, Edits, Elements
from episodio.transforms import assignments, defaults, fields, images, vectors
from episodio.transforms.alignment import next_observations, twins_of
from episodio.transforms.elements import name_elements, with_displacements
from episodio.transforms.merge import match_elements
from episodio.transforms.mix import combine, is_mix, member_of, with_shared_keys
from episodio.transforms.time import resample, stride

T = TypeVar("T")


def edit_and_merge(views: Sequence[View], edits: Edits) -> View:
    """Everything but --split. It is done source by source, so that unequal sources can be made equal."""
    views = _edit_fields(views, edits, ())
    return combine([_with_fewer_steps(view, views, edits) for view in views], edits)


def _with_fewer_steps(view: View, views: Sequence[View], edits: Edits) -> View:
    timing = member_of(view).timing or edits
    sums = [elements._replace(field=_renamed(views, edits, elements.field)) for elements in timing.sum]
    for elements in sums:
        _require_one_field([view] if timing.sum != edits.sum else views, elements.field, "--sum")
    view, summed = with_displacements(view, sums)
    fewer = resample(view, timing.resample, summed) if timing.resample else stride(view, timing.stride, summed)
    if fewer.sources is view.sources or summed:
        return fewer
    text = "next() is one step of the source ahead, not one kept step. For that, use --set in a second conversion"
    ahead = (note.field for note in view.notes if note.code == "set" and dict(note.data)["looks_ahead"])
    return fewer.with_notes(*map(Note(Kind.WARNING, "next-before-stride", "", text).about, ahead))


def _renamed(views: Sequence[View], edits: Edits, name: str) -> str:
    """For the flags that apply after --rename or a mix's matching, and take the old name too."""
    if name in _known(views).fields:
        return name
    heirs = {key for view in views for key, spec in view.schema.fields.items() if name in spec.origins}
    return (edits.rename or {}).get(name) or (heirs.pop() if len(heirs) == 1 else name)


def for_judging(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> View:
    """The episodes of `edit_and_merge` at full length, with their own instructions and the `spared` roles' fields."""
    views = _edit_fields(views, replace(edits, task=None), spared)
    if edits.task and _known(views).key_of(Role.TASK):
        views = defaults.supply_task(views, "")
    return combine([view.described(fps=None) for view in views], edits)


def _edit_fields(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> list[View]:
    """Each name has to match in one source at least."""
    if is_mix(views, edits):  # So that one name reaches the field in every source.
        views = with_shared_keys(views, spared=edits.rename or ())
    leave_out = _leaving_out(views, edits, spared)
    used = [assignments.fields_used(view.schema, edits.set) for view in views]
    views = _edit_cameras([leave_out(view, needed) for view, needed in zip(views, used, strict=True)], edits)
    views = match_elements(views)  # So that a number means the same joint in each source.
    if edits.set:
        views = [assignments.assign(view, edits.set, partial(_cast_of, edits.cast or {})) for view in views]
        views = [leave_out(view, set()) for view in views]
    if edits.slice:
        for elements in edits.slice.values():
            _require_one_field(views, elements.field, "--slice")
        views = [vectors.slice_by_user(view, _slices_for(view.schema, edits.slice)) for view in views]
    for into, patterns in (edits.join or {}).items():
        views = [vectors.join_by_user(view, _parts(view, views, patterns), into) for view in views]
    if edits.cast:
        dtypes = {
            key: edits.cast[name] for name in _widest_first(edits.cast) for key in _step_fields(views, [name], "--cast")
        }
        views = [_cast(view, dtypes) for view in views]
    if edits.rename:
        names = fields.expand_names(views[0].schema, edits.rename, *(view.schema for view in views[1:]))
        views = [fields.rename_by_user(view, names) for view in views]
    for name, elements_named in (edits.names or {}).items():
        new = _renamed(views, edits, name)
        _require_one_field(views, new, "--names")
        views = [_named(view, new, elements_named) for view in views]
    views = [defaults.supply_labels(view, robot_type=edits.robot_type, env_id=edits.env_id) for view in views]
    if edits.fps:  # It is for the sources that lack a rate, and is checked against the others only if none does.
        is_known = all(view.schema.fps for view in views)
        views = [defaults.supply_fps(view, edits.fps) if is_known or not view.schema.fps else view for view in views]
    return defaults.supply_task(views, edits.task) if edits.task else list(views)


def _known(views: Iterable[View]) -> Schema:
    return fields.union(view.schema for view in views)


def _matching(views: Sequence[View], patterns: Iterable[str]) -> list[str]:
    return fields.matching_among([view.schema for view in views], patterns)


def _require_one_field(views: Sequence[View], name: str, flag: str) -> None:
    if not {*_step_fields(views, [name], flag)} & {fields.full_key(view.schema, name) for view in views}:
        raise UsageError(f"{flag} takes one field's full name, and {name} is a group or pattern.")


def _slices_for(schema: Schema, slices: Mapping[str, Elements]) -> dict[str, Elements]:
    found: dict[str, Elements] = {}
    for name, (field, spans) in slices.items():
        key = fields.full_key(schema, field) or field
        if (made := key if name == field else name) in found:
            raise UsageError(f"--slice makes {made} twice. Name each result, as in arm=action[0:6] gripper=action[6].")
        found[made] = Elements(key, spans)
    return found


def _parts(view: View, views: Sequence[View], patterns: Iterable[str]) -> list[str]:
    """A name may be short for another key in each source."""
    parts = []
    for pattern in patterns:
        keys = sorted(_step_fields(views, [pattern], "--join"))
        own = [key for key in keys if key in view.schema.fields]
        is_short = not all(fields.matches(key, pattern) for key in keys)
        parts += own if own and is_short else keys
    return list(dict.fromkeys(parts))


def _named(view: View, name: str, names: Sequence[str]) -> View:
    key = fields.full_key(view.schema, name)
    return name_elements(view, key, names) if key and key in view.schema.fields else view


def _step_fields(views: Sequence[View], patterns: Iterable[str], flag: str) -> list[str]:
    known = _known(views)
    matched = _matching(views, patterns)
    if not (keys := [key for key in matched if key in known.fields]):
        raise UsageError(f"{flag} is for fields with a value at each step, and {matched[0]} has one an episode.")
    return keys


def _leaving_out(views: Sequence[View], edits: Edits, spared: Collection[Role]) -> Callable[[View, set[str]], View]:
    """A function that applies --keep and --drop, but for the fields that are still needed.

    --keep need not name what --slice and --join use or --set makes, and may name what they make.
    """
    known = _known(views)
    assigned = {key for view in views for key in assignments.targets(view.schema, edits.set)}
    new = assigned - known.fields.keys()
    kept, dropped = set[str](), set(_matching(views, [name for name in edits.drop if name not in new]))
    named = [*(edits.rename or ()), *edits.keep, *_used(edits)]
    twins = (later for view in views for key, later in twins_of(view.schema).items() if key in dropped)
    dropped |= {later for later in twins if not any(fields.matches(later, name) for name in named)}
    if edits.keep:
        made = new | {*(edits.slice or ()), *(edits.join or ())} - known.fields.keys() - {*_used(edits)}
        kept = assigned | set(_matching(views, [name for name in (*edits.keep, *_used(edits)) if name not in made]))
    roles = {key for key, spec in (*known.fields.items(), *known.attributes.items()) if spec.role in spared}

    def leave_out(view: View, needed: set[str]) -> View:
        present = {*view.schema.fields, *view.schema.attributes}
        spare = {key for key in new & present if view.schema.role_of(key) in spared} | roles | needed
        view = fields.keep(view, kept | spare) if kept else view
        return fields.drop(view, (dropped | (new & present & {*edits.drop})) - spare)

    return leave_out


def _cast_of(casts: Mapping[str, str], schema: Schema, key: str) -> str | None:
    """--set stores its result in the type that --cast is to give it, so that a wider one takes what would not fit."""
    named = [name for name in _widest_first(casts) if fields.matches(key, name) or fields.full_key(schema, name) == key]
    return casts[named[-1]] if named else None


def _used(edits: Edits) -> list[str]:
    return [e.field for e in (edits.slice or {}).values()] + [p for parts in (edits.join or {}).values() for p in parts]


def _edit_cameras(views: Sequence[View], edits: Edits) -> list[View]:
    def has_colour(key: str, spec: Field) -> bool:
        return spec.channels in (3, 4) and spec.modality != "depth"

    boxes = _by_camera(views, "--crop", edits.crop)
    sizes = _by_camera(views, "--resize", edits.resize)
    flips = _by_camera(views, "--flip", edits.flip)
    swapped = _by_camera(views, "--swap-channels", dict.fromkeys(edits.swap_channels), has_colour)
    edited = []
    for view in views:
        view = images.crop(view, boxes)
        for size in dict.fromkeys(sizes.values()):
            if keys := [key for key in view.schema.cameras() if sizes.get(key) == size]:
                view = images.resize(view, size, keys=keys)
        edited.append(images.swap_channels(images.flip(view, flips), swapped))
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
        schemas = [replace(view.schema, fields=view.schema.cameras(), attributes={}) for view in views]
        keys = keys or [key for schema in schemas if (key := fields.full_key(schema, name)) and key in cameras]
        if not (keys and given):
            raise unknown_name(kind, name, cameras)
        chosen |= dict.fromkeys(keys, given[name])
    for view in views:
        chosen = _with_next(twins_of(view.schema), chosen)
    return chosen


def _widest_first(names: Iterable[str]) -> list[str]:
    """So that what is said of one field overrides what is said of its group."""
    return sorted(names, key=lambda name: (EVERY_CAMERA not in name, len(name)))


def _with_next(twins: Mapping[str, str], chosen: Mapping[str, T]) -> dict[str, T]:
    """What is done to an observation is done to its next-observation column too."""
    return {**{later: chosen[key] for key, later in twins.items() if key in chosen}, **chosen}


def _cast(view: View, dtypes: Mapping[str, str]) -> View:
    for key, dtype in _with_next(next_observations(view.schema), dtypes).items():
        if key in view.schema.fields:
            view = vectors.cast_by_user(view, key, dtype)
    return view
