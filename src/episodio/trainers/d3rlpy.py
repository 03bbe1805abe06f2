"""d3rlpy, for offline reinforcement learning."""

from collections.abc import Iterator
from pathlib import Path

from episodio.formats.base import adapt
from episodio.model.schema import Alignment, Role, Schema
from episodio.model.view import View
from episodio.trainers import needs
from episodio.trainers.inputs import action_key, set_aside, with_action
from episodio.trainers.state import state_key, with_state
from episodio.trainers.trainer import Objection, Trainer
from episodio.transforms import defaults, images
from episodio.transforms.alignment import realign


def _has_goal(schema: Schema) -> bool:
    """As in Gymnasium's goal environments, whose two parts d3rlpy joins by itself."""
    return {"observation", "desired_goal"} <= {spec.label for spec in schema.with_role(Role.OBSERVATION).values()}


def _prepare(view: View) -> View:
    """One observation: the state, or else a camera."""
    view = with_action(realign(defaults.plain_scalars(view), Alignment.FINAL_ROW), "actions")
    if _has_goal(view.schema):
        return view
    view = adapt.colour_as_bytes(with_state(view, "observations"))
    observed = view.schema.with_role(Role.OBSERVATION)
    cameras = [key for key, spec in observed.items() if spec.image and spec.dtype == "uint8" and not spec.is_ragged]
    if not (key := state_key(view.schema) or next(iter(cameras), None)):
        return view
    view = set_aside(images.with_layout(view, [key] if key in cameras else [], "chw"), observed.keys() - {key})
    return view.described(format="")  # So that the writer names it anew, even in a Minari source.


def _observation(view: View) -> Iterator[Objection]:
    observed = view.schema.with_role(Role.OBSERVATION)
    if not _has_goal(view.schema) and [spec.is_numeric for spec in observed.values()] != [True]:
        yield Objection("The observation must be one array. Make it with --join state=A+B.")
    elif any(spec.image in ("hwc", "hw") for spec in observed.values()):
        yield Objection("The frames must have their channels first.")


def _reward(view: View) -> Iterator[Objection]:
    if not view.schema.key_of(Role.REWARD):
        yield Objection("There is no reward, so only imitation can learn. Name one with --rename FIELD=reward.", False)


def _stored(view: View) -> Iterator[Objection]:
    if not view.schema.metadata.get("env_spec"):
        yield Objection("It names no environment, which get_minari needs. --env-id gives one.", False)


def _config(view: View, output: Path) -> str:
    schema = view.schema
    observations = "e.observations"
    if _has_goal(schema):
        observations = "np.hstack([e.observations['observation'], e.observations['desired_goal']])"
    is_discrete = not schema.fields[action_key(schema) or ""].dtype.startswith("float")
    return f"""\
import d3rlpy, minari{", numpy as np" * _has_goal(schema)}
dataset = d3rlpy.dataset.create_infinite_replay_buffer([
    d3rlpy.dataset.Episode(
        {observations}[:-1], e.actions.reshape(len(e), -1), e.rewards[:, None], bool(e.terminations[-1])
    )
    for e in minari.MinariDataset({str(output / "data")!r})
])
algorithm = d3rlpy.algos.{"DiscreteCQL" if is_discrete else "IQL"}Config().create()
# Then: algorithm.fit(dataset, n_steps=100_000)"""


TRAINER = Trainer("d3rlpy", "minari", _prepare, (needs.action, _observation, _reward), _config, [_stored])
