"""The trainers themselves, running the lines that --for prints."""

import numpy as np
import pytest
from support.frames import numbered_frames
from support.simulated import LENGTHS, ramp

import episodio

pytestmark = pytest.mark.conformance
CAMERAS = {f"observation.images.{name}_image": [3, 48, 64] for name in ("agentview", "robot0_eye_in_hand")}
STATE, SCENE = {"observation.state": [8]}, {"observation.environment_state": [8]}


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({}, STATE | CAMERAS),
        ({"drop": ["*image"]}, STATE | SCENE),
        (
            {"keep": ["action", "*joint_pos"], "set": "observation.environment_state = observation/robot0_joint_pos"},
            {"observation.state": [6], "observation.environment_state": [6]},
        ),
    ],
)
def test_act_trains_beside_episodio(oracle, demonstrations, tmp_path, options, inputs):
    losses, features = oracle("lerobot")("with_act.convert_and_train", demonstrations, tmp_path, 3, **options)
    assert features == inputs | {"action": [7]}
    assert len(losses) == 3 and np.isfinite(losses).all() and min(losses) > 0


def test_d3rlpy_trains_on_each_step_as_it_was_taken(oracle, convert):
    episodes, losses = oracle("loaders")("with_d3rlpy.fit", convert("d3rlpy").config)
    states = [np.hstack([ramp(n, 2, 1), ramp(n, 6, 2)]).tolist() for n in range(len(LENGTHS))]
    assert episodes == [(own, ramp(n, 7).tolist(), ramp(n, 1).ravel().tolist(), False) for n, own in enumerate(states)]
    assert losses and np.isfinite(losses).all()


@pytest.mark.parametrize(
    ("observation", "shape"),
    [
        ({"image": numbered_frames(range(6), 64, 64)}, (5, 3, 64, 64)),
        (dict.fromkeys(("observation", "desired_goal", "achieved_goal"), ramp(0, 2)[:6]), (5, 4)),
    ],
)
def test_d3rlpy_trains_on_pixels_and_goals_with_discrete_actions(oracle, tmp_path, observation, shape):
    steps = np.arange(5)
    episode = {"observation": observation, "action": steps % 3, "reward": steps / 2, "terminated": steps == 4}
    config = episodio.write([episode], tmp_path / "game", trainer="d3rlpy", progress=False).config
    ((observations, actions, _, terminated),), losses = oracle("loaders")("with_d3rlpy.fit", config)
    assert (np.shape(observations), actions, terminated) == (shape, [[0], [1], [2], [0], [1]], True)
    assert np.isfinite(losses).all()


def test_get_minari_finds_the_environment(oracle, tmp_path):
    episodes = [{"observation": ramp(n, 3), "action": ramp(n, 1), "reward": ramp(n, 1)[:, 0]} for n in range(2)]
    episodio.write(episodes, tmp_path / "swing-v0", trainer="d3rlpy", env_id="Pendulum-v1", progress=False)
    found, environment = oracle("loaders")("with_d3rlpy.get_minari", tmp_path, "swing-v0")
    assert (environment, [actions for _, actions, *_ in found]) == (
        "PendulumEnv",
        [ramp(n, 1).tolist() for n in range(2)],
    )
    # docs/trainers.md warns of this fault in d3rlpy: it keeps each final observation, and so shifts the next episode.
    assert found[1][0][1:] == ramp(1, 3)[:-1].tolist()
