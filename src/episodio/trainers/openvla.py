"""OpenVLA."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.notes import Kind, Note
from episodio.model.view import Transform, View
from episodio.trainers import dlimp, needs
from episodio.trainers.inputs import action_key, instructions, task_key, width
from episodio.trainers.trainer import Objection, Trainer

_ENCODINGS = {7: "EEF_POS", 10: "EEF_R6"}
_JOINTS = re.compile(r"joint|shoulder|elbow|waist|motor", re.IGNORECASE)
_MEANING = "a change of position (3), a change of rotation (3 Euler angles, or the 6D form) and the gripper (1)"


def _prepare(view: View) -> View:
    view = dlimp.prepare(view)
    has_words = dlimp.INSTRUCTION in view.schema.fields
    return view.then(Transform(view.schema, partial(_note_blank, dlimp.INSTRUCTION))) if has_words else view


def _is_blank(key: str, episode: EpisodeData) -> bool:
    return not any(instructions(key, episode))


def _note_blank(key: str, episode: EpisodeData) -> EpisodeData:
    text = "is empty, so OpenVLA will skip the episode (--task fills it)"
    return episode.with_notes(Note(Kind.WARNING, "unlabelled", key, text)) if _is_blank(key, episode) else episode


def _instruction(view: View) -> Iterator[Objection]:
    if not (key := task_key(view.schema)) or all(_is_blank(key, episode) for episode in view):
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
    elif any(map(_JOINTS.search, (spec.names or ())[:3])):
        yield Objection(f"The action's elements are named as joints, and OpenVLA takes them for {_MEANING}.", False)
    elif (gripper := np.asarray(view.read(0).columns[key]).reshape(-1, size)[:, -1]).size and (
        gripper.min() < -0.01 or gripper.max() > 1.01
    ):
        seen = f"The gripper goes from {gripper.min():.3g} to {gripper.max():.3g} in the first episode"
        edit = f"--set 'action[{size - 1}] = action[{size - 1}] < 0', if below 0 is open"
        yield Objection(f"{seen}, and OpenVLA expects 0 for closed and 1 for open. Try {edit}.", False)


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
)
