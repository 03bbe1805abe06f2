"""--fps and --task, which supply what a source lacks and never replace what it has."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.episode import Episode
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role, Schema
from episodio.model.view import Step, View
from episodio.transforms import fields


def supply_fps(view: View, fps: float) -> View:
    stored = view.schema.fps
    if not stored:
        note = Note(Kind.EDIT, "", f"the source's frame rate is {fps:g}, as given by --fps")
        return view.described(fps=fps).noting(note)
    if not math.isclose(stored, fps, rel_tol=1e-4):  # 29.97 stands for 30000/1001.
        advice = f"To keep fewer steps a second, use --resample {fps:g}." if fps < stored else "Leave it out."
        raise UsageError(
            f"{view.sources[0].reader.path} is recorded at {stored:g} steps a second, "
            f"and --fps {fps:g} only supplies a rate that a source lacks. {advice}"
        )
    return view


def supply_task(views: Sequence[View], task: str) -> list[View]:
    """A source without instructions gets them under the name that the others use, so that they can be merged."""
    name = next(filter(None, (view.schema.key_of(Role.TASK) for view in views)), "task")
    return [_supply_task(view, name, task) for view in views]


def _task_key(schema: Schema) -> str | None:
    return schema.key_of(Role.TASK) or next((k for k, s in schema.attributes.items() if s.role is Role.TASK), None)


def _supply_task(view: View, name: str, task: str) -> View:
    schema, key = view.schema, _task_key(view.schema)
    if key is None:
        if name in schema.fields:
            raise UsageError(f"--task needs the name {name}, and the field of that name is not text. Use --rename.")
        return fields.add_constant(view, name, Field(TEXT, role=Role.TASK), task, "given by --task", Kind.EDIT)
    origin = schema.origin_of(key)
    text = f"--task goes only to episodes with no instruction. To replace them all, add --drop {origin}"
    step = Step(schema, partial(_fill_blank, key, origin, task), [Note(Kind.WARNING, origin, text)])
    return view.then(step)


def _fill_blank(key: str, origin: str, task: str, episode: Episode) -> Episode:
    stored = np.asarray(episode.columns[key] if key in episode.columns else episode.attributes[key], object)
    if any(text.strip() for text in stored.flat):
        return episode
    episode = episode.remarking(Note(Kind.EDIT, origin, "was empty, and is now the text of --task"))
    if key in episode.columns:
        return episode.with_columns({key: np.full(stored.shape, task, object)})
    return replace(episode, attributes={**episode.attributes, key: task})
