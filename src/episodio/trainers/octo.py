"""Octo."""

from collections.abc import Iterator
from pathlib import Path

from episodio.formats.rlds.shards import TRAINER_STATISTICS
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role
from episodio.model.view import View
from episodio.trainers import dlimp, needs
from episodio.trainers.inputs import width
from episodio.trainers.trainer import Objection, Trainer
from episodio.transforms import fields


def _prepare(view: View) -> View:
    view = dlimp.prepare(view)
    if dlimp.INSTRUCTION in view.schema.fields:
        return view
    text = "Octo's finetune.py needs one and the source has none, so it is the empty text (give one with --task)"
    note = Note(Kind.INVENTED, "added", "", text)
    return fields.add_constant(view, dlimp.INSTRUCTION, Field(TEXT, role=Role.TASK), "", note)


def _instruction(view: View) -> Iterator[Objection]:
    if not view.schema.task_key:
        yield Objection("There is no instruction, and finetune.py needs one, even if it is empty.")


def _held_out(view: View) -> Iterator[Objection]:
    splits = view.table.split_counts()
    if "val" not in splits and round(0.95 * (count := splits.get("train", 0))) == count > 0:
        problem = f"Octo validates on the last 5% of the episodes, and of {count} that is none."
        yield Objection(f"{problem} Hold some out with --split train=0.8,val=0.2.", False)


def _config(view: View, output: Path) -> str:
    schema, size = view.schema, width(view.schema, "action")
    cameras = {slot: name for slot, name in dlimp.cameras(schema).items() if slot != "secondary"}
    # The pretrained model's seventh element is the gripper, which it does not normalise.
    mask = [True] * 6 + [False] if size == 7 else None
    head = "" if size == 7 else f"\n# The pretrained action head has 7 elements: replace it with one of {size}."
    return f"""\
# In scripts/configs/finetune_config.py{head}
FINETUNING_KWARGS = {{
    'name': {output.parent.name!r},
    'data_dir': {str(output.parent.parent)!r},
    'image_obs_keys': {cameras!r},
    'proprio_obs_key': {"state" if dlimp.STATE in schema.fields else None!r},
    'language_key': {dlimp.INSTRUCTION!r},
    'action_proprio_normalization_type': 'normal',
    'action_normalization_mask': {mask!r},
    'dataset_statistics': {str(output / TRAINER_STATISTICS)!r},
    'standardize_fn': None,
}}"""


TRAINER = Trainer(
    "Octo",
    "rlds",
    _prepare,
    (needs.action, needs.camera, dlimp.train_split, _held_out),
    _config,
    [dlimp.stored, _instruction],
    companions=dlimp.companions,
    place=dlimp.place,
)
