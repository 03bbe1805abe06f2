"""ACT, as lerobot 0.7.1 trains it."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from episodio.formats.lerobot.features import DECLARED
from episodio.formats.lerobot.video import is_image
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role, Schema
from episodio.model.view import View
from episodio.trainers import needs
from episodio.trainers.inputs import colour_cameras, for_imitation, set_aside
from episodio.trainers.state import PREVIOUS_ACTION, gathered, left_out, observed_vectors
from episodio.trainers.trainer import Objection, Trainer
from episodio.transforms import fields

_STATE, _ENVIRONMENT = "observation.state", "observation.environment_state"


def _other_pictures(schema: Schema) -> list[str]:
    """Every picture goes through the backbone, which takes three channels."""
    return [key for key, spec in schema.cameras().items() if is_image(spec) and key not in colour_cameras(schema)]


def _prepare(view: View) -> View:
    scene = [key for key, reason in left_out(view.schema).items() if reason != PREVIOUS_ACTION]
    view = for_imitation(view, _STATE, "action")
    why = Note(Kind.LOSS, "dropped", "", "dropped: ACT would take it for a colour camera")
    view = fields.drop(view, _other_pictures(view.schema), why)
    cameras, scene = colour_cameras(view.schema), [key for key in scene if key in view.schema.fields]
    if scene and not cameras and _ENVIRONMENT not in view.schema.fields:  # The objects' poses stand in for a camera.
        view = gathered(view, scene, _ENVIRONMENT, "environment_state")
    taken = {
        key
        for key, spec in view.schema.fields.items()
        if spec.role is Role.OBSERVATION or key.startswith(("observation", "action"))
    }
    return set_aside(view, taken - {*cameras, _STATE, _ENVIRONMENT, "action"})


def _sight(view: View) -> Iterator[Objection]:
    schema = view.schema
    if not (colour_cameras(schema) or _ENVIRONMENT in schema.fields):
        origin = next((spec.origin for spec in observed_vectors(schema).values() if spec.origin), "FIELD")
        edit = f"--set '{_ENVIRONMENT} = {origin}'"
        yield Objection(f"There is no colour camera, nor {_ENVIRONMENT} in place of one. Make it with {edit}.")


def _stored(view: View) -> Iterator[Objection]:
    schema = view.schema
    for name in ("action", _STATE):
        if name not in schema.fields:
            yield Objection(f"No column is named {name}.")
    for key in _other_pictures(schema):
        if schema.fields[key].encoding and schema.fields[key].channels != 3:
            yield Objection(f"ACT would take {key} for a colour camera.")
    for key in colour_cameras(schema):
        declared = schema.fields[key].hints[DECLARED]
        if declared["shape"][0] != 3 and list(declared.get("names") or ())[2:] not in (["channel"], ["channels"]):
            yield Objection(f"info.json does not name the last axis of {key} channels.", False)


def _config(view: View, output: Path) -> str:
    return (
        f"lerobot-train --policy.type=act --policy.push_to_hub=false \\\n"
        f"    --dataset.repo_id=local/dataset --dataset.root={shlex.quote(str(output))}"
    )


TRAINER = Trainer(
    "ACT", "lerobot", _prepare, (needs.action, needs.state, _sight, needs.lerobot_shapes), _config, [_stored]
)
