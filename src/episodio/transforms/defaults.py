"""Supplying what a source lacks: its frame rate and task, and the flags that say where and how an episode ends."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.episode import Ending, EpisodeData
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import FLAGS, TEXT, Field, Role
from episodio.model.view import Transform, View
from episodio.transforms import fields, vectors

_MEANINGS = {
    Role.FIRST: "set on each episode's first row",
    Role.LAST: "set on each episode's last row",
    Role.TERMINAL: "set on the last row of episodes known to have terminated",
    Role.TIMEOUT: "set on the last row of episodes not known to have terminated",
}


def supply_fps(view: View, fps: float) -> View:
    stored = view.schema.fps
    if not stored:
        note = Note(Kind.EDIT, "fps", "", "the source's frame rate is {fps:g}, as given by --fps", fps=fps)
        return view.described(fps=fps).with_notes(note)
    if not math.isclose(stored, fps, rel_tol=1e-4):  # 29.97 stands for 30000/1001.
        advice = f"To keep fewer steps a second, use --resample {fps:g}." if fps < stored else "Leave it out."
        raise UsageError(
            f"{view.sources[0].reader.path} is recorded at {stored:g} steps a second, "
            f"and --fps {fps:g} only supplies a rate that a source lacks. {advice}"
        )
    return view


def supply_labels(view: View, **labels: str | None) -> View:
    """Sets keys of the dataset's metadata, which each writer stores in its format's way."""
    for key, label in labels.items():
        if label:
            stored = view.schema.metadata.get(key)
            text = "is {label}" + (", in place of {stored}" if isinstance(stored, str) and stored != label else "")
            note = Note(Kind.EDIT, "labelled", key, text, label=label, stored=str(stored))
            view = view.described(metadata={**view.schema.metadata, key: label}).with_notes(note)
    return view


def supply_task(views: Sequence[View], task: str) -> list[View]:
    """A source without instructions gets them under the name that the others use, so that they can be merged."""
    name = next(filter(None, (view.schema.key_of(Role.TASK) for view in views)), "task")
    return [_supply_task(view, name, task) for view in views]


def _supply_task(view: View, name: str, task: str) -> View:
    schema, key = view.schema, view.schema.task_key
    if key is None:
        if name in schema.fields:
            raise UsageError(f"--task needs the name {name}, and the field of that name is not text. Use --rename.")
        why = Note(Kind.EDIT, "added", name, "given by --task")
        return fields.add_constant(view, name, Field(TEXT, role=Role.TASK), task, why)
    origin = schema.origin_of(key)
    text = "--task goes only to episodes with no instruction. To replace them all, add --drop {origin}"
    transform = Transform(
        schema, partial(_fill_blank, key, origin, task), [Note(Kind.WARNING, "task-kept", origin, text, origin=origin)]
    )
    return view.then(transform)


def _fill_blank(key: str, origin: str, task: str, episode: EpisodeData) -> EpisodeData:
    stored = np.asarray(episode.columns[key] if key in episode.columns else episode.attributes[key], object)
    if any(text.strip() for text in stored.flat):
        return episode
    episode = episode.with_notes(Note(Kind.EDIT, "filled-text", origin, "was empty, and is now the text of --task"))
    if key in episode.columns:
        return episode.with_columns({key: np.full(stored.shape, task, object)})
    return replace(episode, attributes={**episode.attributes, key: task})


def plain_scalars(view: View) -> View:
    """Rewards and discounts of shape (N,) and boolean flags, as nearly every loader wants them."""
    for key, spec in view.schema.with_role(Role.REWARD, Role.DISCOUNT, *FLAGS).items():
        if spec.shape == (1,):
            view = vectors.reshape(view, key, ())
        if spec.role in FLAGS:
            view = vectors.cast(view, key, "bool")
    return view


def ensure_flag(view: View, role: Role, key: str) -> View:
    """Adds the flag if the source has none. A stored flag is kept, except that a boundary flag is made true."""
    stored = view.schema.key_of(role)
    if stored is None:
        note = Note(Kind.INFO, "added", key, _MEANINGS[role])
        return fields.add_column(view, key, Field("bool", role=role), partial(flag_column, role), note)
    if role is Role.TERMINAL:
        return view
    return view.then(Transform(view.schema, partial(_correct_flag, role, stored, view.schema.origin_of(stored))))


def flag_column(role: Role, episode: EpisodeData) -> np.ndarray:
    terminated = episode.ending is Ending.TERMINATED
    flag = np.zeros(len(episode), bool)
    if role is Role.FIRST:
        flag[:1] = True
    else:
        flag[-1:] = {Role.LAST: True, Role.TERMINAL: terminated, Role.TIMEOUT: not terminated}[role]
    return flag


def _correct_flag(role: Role, key: str, origin: str, episode: EpisodeData) -> EpisodeData:
    stored = np.asarray(episode.columns[key])
    wanted = flag_column(role, episode).astype(stored.dtype).reshape(stored.shape)
    if role is Role.TIMEOUT:  # It may rightly be set with a terminal, or carry a meaning of its own mid-episode.
        wanted = np.maximum(wanted, stored)
    if np.array_equal(stored, wanted):
        return episode
    text = "did not mark the episode's bounds, and is now {meaning}"
    note = Note(Kind.INVENTED, "flag-corrected", origin, text, meaning=_MEANINGS[role])
    return episode.with_columns({key: wanted}).with_notes(note)


def ensure_discount(view: View, key: str) -> View:
    """For rows that hold the discount on arrival."""
    if view.schema.key_of(Role.DISCOUNT):
        return view
    note = Note(Kind.INVENTED, "added", key, "the source has no discount: it is 0 on reaching a terminal state, else 1")
    make = partial(_discount, view.schema.key_of(Role.TERMINAL))
    return fields.add_column(view, key, Field("float32", role=Role.DISCOUNT), make, note)


def _discount(terminal: str | None, episode: EpisodeData) -> np.ndarray:
    flag = np.asarray(episode.columns[terminal], bool) if terminal else flag_column(Role.TERMINAL, episode)
    return (~flag).astype(np.float32).reshape(len(episode))
