"""OpenVLA."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.errors import catch_data_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Schema
from episodio.model.view import Transform, View
from episodio.trainers import dlimp, needs
from episodio.trainers.inputs import action_key, instructions, width
from episodio.trainers.trainer import Objection, Trainer

_ENCODINGS = {7: "EEF_POS", 10: "EEF_R6"}
_SAMPLED = 4
_JOINTS = re.compile(r"joint|shoulder|elbow|waist|motor", re.IGNORECASE)
_MEANING = "a change of position (3), a change of rotation (3 Euler angles, or the 6D form) and the gripper (1)"


def _prepare(view: View) -> View:
    view = _with_gripper_judged(dlimp.prepare(view))
    has_words = dlimp.INSTRUCTION in view.schema.fields
    return view.then(Transform(view.schema, partial(_note_blank, dlimp.INSTRUCTION))) if has_words else view


def _is_blank(key: str, episode: EpisodeData) -> bool:
    return not any(instructions(key, episode))


def _note_blank(key: str, episode: EpisodeData) -> EpisodeData:
    text = "is empty, so OpenVLA will skip the episode (--task fills it)"
    return episode.with_notes(Note(Kind.WARNING, "unlabelled", key, text)) if _is_blank(key, episode) else episode


def _instruction(view: View) -> Iterator[Objection]:
    if not (key := view.schema.task_key) or all(_is_blank(key, episode) for episode in view):
        yield Objection('No episode has an instruction, so all would be skipped. Give --task "pick up the cube".')


def _end_effector(view: View) -> Iterator[Objection]:
    if not (key := action_key(view.schema)):
        return
    spec, size = view.schema.fields[key], width(view.schema, key)
    if parts := next((dict(note.data)["parts"] for note in view.notes if note.code == "action-order"), None):
        problem = f"The action is in parts ({parts}), and must be {_MEANING}, in that order."
        yield Objection(f"{problem} Choose them with --join action=POSITION+ROTATION+GRIPPER.")
    elif size not in _ENCODINGS:
        edits = f"--slice '{spec.origin or key}[0:6,-1]', or --set 'action = ...' from the end effector's pose"
        problem = f"The action has {size} elements, and must have 7 or 10: {_MEANING}."
        yield Objection(f"{problem} Make it with {edits}. For joint actions, use --for octo, openpi, gr00t or act.")
    elif _has_joints(spec):
        yield Objection(f"The action's elements are named as joints, and OpenVLA takes them for {_MEANING}.", False)


def _gripper_key(schema: Schema) -> str | None:
    """The action, if it can be an end effector's."""
    key = action_key(schema)
    return key if key and width(schema, key) in _ENCODINGS and not _has_joints(schema.fields[key]) else None


def _has_joints(spec: Field) -> bool:
    return any(map(_JOINTS.search, (spec.names or ())[:3]))


def _stray_gripper(key: str, size: int, episode: EpisodeData) -> np.ndarray | None:
    gripper = np.asarray(episode.columns[key]).reshape(-1, size)[:, -1]
    return gripper if ((gripper < -0.01) | (gripper > 1.01)).any() else None


def _gripper_doubt(size: int, seen: str) -> str:
    edit = f"--set 'action[{size - 1}] = action[{size - 1}] < 0', if below 0 is open"
    return f"The gripper goes {seen}, and OpenVLA expects 0 for closed and 1 for open. Try {edit}."


def _gripper(view: View) -> Iterator[Objection]:
    if not (key := _gripper_key(view.schema)):
        return
    size = width(view.schema, key)
    for position in range(len(view)):
        with catch_data_error():  # Damage is reported by whatever needs the episode.
            if (gripper := _stray_gripper(key, size, view.read(position))) is not None:
                number = view.table[position].number
                seen = f"from {np.nanmin(gripper):.3g} to {np.nanmax(gripper):.3g} in episode {number}"
                yield Objection(_gripper_doubt(size, seen), False)
                return


def _with_gripper_judged(view: View) -> View:
    """The plan goes by a few episodes. If they pass, each is judged as it is written."""
    if not (key := _gripper_key(view.schema)):
        return view
    few = view.select(np.unique(np.linspace(0, len(view) - 1, _SAMPLED).astype(int)))
    if doubts := [Note(Kind.WARNING, "trainer", "", "{doubt}", doubt=text) for text, _ in _gripper(few)]:
        return view.with_notes(*doubts)
    return view.then(Transform(view.schema, partial(_note_gripper, key, width(view.schema, key))))


def _note_gripper(key: str, size: int, episode: EpisodeData) -> EpisodeData:
    if _stray_gripper(key, size, episode) is None:
        return episode
    doubt = _gripper_doubt(size, "below 0 or above 1")
    return episode.with_notes(Note(Kind.WARNING, "trainer", "", "{doubt}", doubt=doubt))


def _config(view: View, output: Path) -> str:
    schema, name = view.schema, output.parent.name
    return f"""\
# In prismatic/vla/datasets/rlds/oxe, add to the end of configs.py
OXE_DATASET_CONFIGS[{name!r}] = {{
    'image_obs_keys': {dlimp.cameras(schema)!r},
    'depth_obs_keys': {dlimp.depths(schema)!r},
    'state_obs_keys': {["state"] if dlimp.STATE in schema.fields else []!r},
    'state_encoding': StateEncoding.NONE,
    'action_encoding': ActionEncoding.{_ENCODINGS[width(schema, "action")]},
}}
# and to the end of transforms.py
OXE_STANDARDIZATION_TRANSFORMS[{name!r}] = lambda trajectory: trajectory
# Then give finetune.py these
data_root_dir, dataset_name = {str(output.parent.parent)!r}, {name!r}"""


TRAINER = Trainer(
    "OpenVLA",
    "rlds",
    _prepare,
    (needs.action, _end_effector, needs.camera, _instruction, dlimp.train_split),
    _config,
    [dlimp.stored],
    companions=dlimp.companions,
    place=dlimp.place,
    episode_needs=[_gripper],
)
