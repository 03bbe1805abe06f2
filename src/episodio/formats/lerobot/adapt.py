"""How each field is named and shaped for LeRobot."""

from functools import partial
from math import prod

import numpy as np

from episodio.formats.base import adapt
from episodio.formats.lerobot import layout, opaque
from episodio.formats.lerobot.features import SCORES
from episodio.formats.lerobot.video import is_image
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, TEXT, Alignment, Field, Role, Schema
from episodio.model.view import Transform, View
from episodio.transforms import defaults, fields, vectors
from episodio.transforms.alignment import realign

_NAMES = {Role.REWARD: "next.reward", Role.TERMINAL: "next.done", Role.TIMEOUT: "next.truncated"}
_PREFIXES = {Role.OBSERVATION: "observation", Role.NEXT_OBSERVATION: "next.observation"}
_HIGHEST_RANK = 5
RETIMED = "retimed"


def fit(view: View, format: str, lossless: bool, longest_seconds: float) -> View:
    if not (fps := view.schema.fps):
        raise UsageError(f"{format} needs a frame rate, and the source has none. Give it with --fps.")
    view = _drop_unfit(realign(view, Alignment.TRANSITIONS, keep_next=lossless), format)
    view = opaque.fit(view, format, is_v2=format != "lerobot")
    view = _fit_images(view)
    if view.schema.format not in layout.FORMATS:
        view = _follow_conventions(view, format)
    view = _avoid_own_names(view.described(format=format))
    if not view.schema.key_of(Role.TASK) and all(s.role is not Role.TASK for s in view.schema.attributes.values()):
        text = "LeRobot needs a task and the source has none, so it is the empty text (give one with --task)"
        view = view.with_notes(Note(Kind.INVENTED, "filled-text", layout.TASK, text))
    return adapt.only_unicode(view.then(Transform(view.schema, partial(_admit, longest_seconds, fps))))


def _drop_unfit(view: View, format: str) -> View:
    def is_unfit(spec: Field) -> bool:
        is_plain = spec.dtype == TEXT or np.dtype(spec.dtype).char in "?bBhHiIlLqQefd"
        is_fixed = not (spec.is_ragged or 0 in spec.shape or len(spec.shape) > _HIGHEST_RANK)
        return spec.dtype != OPAQUE and not (is_fixed and is_plain)

    schema = view.schema
    unfit = {key: spec for key, spec in (*schema.fields.items(), *schema.attributes.items()) if is_unfit(spec)}
    unfit |= {key: spec for key, spec in schema.fields.items() if spec.dtype == TEXT and spec.shape not in ((), (1,))}
    for key, spec in unfit.items():
        view = adapt.drop_unfit(view, [key], format, str(spec), Kind.INFO if 0 in spec.shape else Kind.LOSS)
    return view


def _fit_images(view: View) -> View:
    view = adapt.colour_as_bytes(view)
    cameras = view.schema.cameras()
    view = adapt.channels_last(view, [key for key, spec in cameras.items() if is_image(spec)])
    text = "stored as an array of numbers, since LeRobot's images are 8-bit or single-channel depth"
    unfit = [key for key, spec in cameras.items() if not is_image(spec)]
    return view.with_notes(*(Note(Kind.INFO, "stored-as-array", view.schema.origin_of(key), text) for key in unfit))


def _follow_conventions(view: View, format: str) -> View:
    view = adapt.drop_boundary_flags(defaults.plain_scalars(view))
    view = adapt.one_action(view, "action", format, required=False)
    states = _state_labels(view.schema)
    for role, prefix in _PREFIXES.items():
        by_label = {spec.label or key: key for key, spec in view.schema.with_role(role).items()}
        parts = [by_label[label] for label in states if label in by_label]
        if parts and len(parts) == len(states):
            view = _as_state(view, parts, f"{prefix}.state", role)
    first_of = {view.schema.key_of(role): name for role, name in _NAMES.items()}

    def name_of(key: str, spec: Field) -> str:
        prefix = _PREFIXES.get(spec.role) if spec.role else None
        if prefix is None or key == f"{prefix}.state":
            return first_of.get(key, key)
        return f"{prefix}{'.images' if is_image(spec) else ''}.{(spec.label or key).removeprefix('images/')}"

    return adapt.name_fields(view, format, name_of)


def _state_labels(schema: Schema) -> list[str]:
    """The observation called state; else, by name, the scalars and vectors of the float type that holds the most."""
    observed = {spec.label or key: spec for key, spec in schema.with_role(Role.OBSERVATION).items()}
    if "state" in observed:
        return []
    by_dtype: dict[str, list[str]] = {}
    for label, spec in sorted(observed.items(), key=lambda item: item[0]):
        if spec.dtype.startswith("float") and len(spec.shape) < 2 and "embedding" not in label:
            by_dtype.setdefault(spec.dtype, []).append(label)
    return max(by_dtype.values(), key=lambda labels: sum(prod(observed[n].fixed_shape) for n in labels), default=[])


def _as_state(view: View, parts: list[str], name: str, role: Role) -> View:
    if len(parts) == 1:
        return fields.rename(view, {parts[0]: name})
    return vectors.join(view, parts, name, role, "state")


def _avoid_own_names(view: View) -> View:
    schema, task = view.schema, view.schema.key_of(Role.TASK)
    own = (layout.TASK, *layout.INDEX_COLUMNS)
    names = {key: f"source.{key}" if key in own else key.replace("/", ".") for key in schema.fields}
    names |= {key: key for key, spec in schema.fields.items() if SCORES in spec.hints}
    taken = [key for key in schema.attributes if layout.OWN_EPISODE_COLUMN.fullmatch(key)]
    if "timestamp" in schema.fields and any(source.reader.format in layout.FORMATS for source in view.sources):
        text = "is written as frame / fps, which LeRobot's loader needs; the stored times become source.timestamp"
        view = view.with_notes(Note(Kind.WARNING, RETIMED, "timestamp", text))
    return fields.rename(view, names | ({task: layout.TASK} if task else {}), {key: f"source.{key}" for key in taken})


def _admit(longest_seconds: float, fps: float, episode: EpisodeData) -> EpisodeData:
    if not len(episode):
        raise DataError("it has no steps, and LeRobot cannot hold an empty episode. Leave it out with --where.")
    if len(episode) > longest_seconds * fps:
        text = "LeRobot's float32 timestamps may fail its own check past {seconds:g} s: use --max-steps"
        episode = episode.with_notes(Note(Kind.WARNING, "long-episode", "", text, seconds=longest_seconds))
    return episode
