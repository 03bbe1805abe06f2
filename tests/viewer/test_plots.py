import numpy as np
import pytest

from episodio.model.episode import EpisodeData
from episodio.model.schema import Alignment, Dimension, Field, Role, Schema
from episodio.viewer.groups import plot_groups
from episodio.viewer.plots import Plots


def vector(role, label, dimensions):
    if isinstance(dimensions, int):
        return Field("float32", (dimensions,), role, label)
    dimensions = tuple(Dimension(*name.split(":")) for name in dimensions.split())
    return Field("float32", (len(dimensions),), role, label, dimensions=dimensions)


def grouped(action, **states):
    fields = {key: vector(Role.OBSERVATION, key, dimensions) for key, dimensions in states.items()}
    groups = plot_groups(Schema({"action": vector(Role.ACTION, "", action), **fields}))
    return [(group["part"], {field["key"]: field["dimensions"] for field in group["fields"]}) for group in groups]


def test_an_action_lies_over_the_state_of_the_same_name_or_part():
    assert grouped("b a", qvel="a b", qpos="a c b") == [
        ("", {"action": [0, 1], "qpos": [2, 0]}),
        ("", {"qvel": [0, 1]}),
        ("", {"qpos": [1]}),
    ]
    assert grouped(":grip :arm :arm", state=":arm :arm :base :grip") == [
        ("grip", {"action": [0], "state": [3]}),
        ("arm", {"action": [1, 2], "state": [0, 1]}),
        ("base", {"state": [2]}),
    ]
    assert grouped("dx dy", state="x y") == [("", {"action": [0, 1]}), ("", {"state": [0, 1]})]


def test_a_joined_action_lies_over_the_joints_that_it_names():
    assert grouped("grip.0 arm.pan arm.lift arm.elbow", state="elbow finger lift pan") == [
        ("", {"action": [1, 2, 3], "state": [3, 2, 0]}),
        ("other", {"action": [0]}),
        ("", {"state": [1]}),
    ]
    assert grouped("speed.x speed.y", state="x y") == [("", {"action": [0, 1]}), ("", {"state": [0, 1]})]


def test_objects_do_not_crowd_out_the_robot():
    groups = grouped(2, **{f"cube_{at}": 3 for at in range(6)}, joint_pos=7)
    assert groups[1] == ("", {"joint_pos": list(range(7))})


def test_lines_without_names_go_in_runs():
    runs = [list(range(7)), list(range(7, 14))]
    assert grouped(14, qvel=14, qpos=14)[:3] == [
        ("0 to 6", {"action": runs[0], "qpos": runs[0]}),
        ("7 to 13", {"action": runs[1], "qpos": runs[1]}),
        ("0 to 6", {"qvel": runs[0]}),
    ]


def test_names_tell_the_limb():
    joints = "ShoulderPitch ShoulderRoll Elbow WristRoll WristYaw HipPitch HipRoll HipYaw Knee AnklePitch AnkleRoll"
    names = [f"k{side}{joint}" for side in ("Left", "Right") for joint in joints.split()]
    parts = [(part, len(fields["action"])) for part, fields in grouped(" ".join([*names, "kWaistYaw", "height"]))]
    assert parts == [("left arm", 5), ("left leg", 6), ("right arm", 5), ("right leg", 6), ("other", 2)]


def plots_of(actions, alignment=Alignment.TRANSITIONS):
    schema = Schema({"action": vector(Role.ACTION, "", actions.shape[1])}, alignment=alignment)
    return Plots(EpisodeData({"action": actions.astype("f4")}), schema)


@pytest.mark.parametrize("most", [200, 10_000])
def test_a_spike_in_each_line_survives_thinning_whatever_its_scale(most):
    random, length = np.random.default_rng(0), 70_001
    scales = 10.0 ** random.integers(-4, 4, 20)
    actions = (np.sin(np.arange(length)[:, None] / 4000) + random.normal(0, 0.02, (length, 20))) * scales
    spikes = np.r_[40_000:40_003, length - 2, random.integers(0, length, 16)]  # The first are in one stretch.
    actions[spikes, np.arange(20)] += scales * random.choice([-0.6, 0.6], 20)
    actions[100:9000, 3] = np.nan
    rows = plots_of(actions).thinned(most, [777, length]).tolist()
    assert len(rows) <= most + 2 and {0, 777, *spikes, length - 1} <= set(rows) and max(rows) == length - 1


def test_gaps_are_runs_of_real_rows():
    actions = np.zeros((3000, 2))
    actions[[3, 4, 5, 9], [0, 1, 1, 0]] = np.nan, np.inf, np.nan, -np.inf
    assert plots_of(actions, Alignment.FINAL_ROW).described(np.arange(2))["gaps"] == {"action": [[3, 5], [9, 9]]}
    actions[1000:2000:2] = np.nan
    gaps = plots_of(actions).described(np.arange(2))["gaps"]["action"]
    assert len(gaps) <= 201 and (gaps[1], gaps[-1][1]) == ([9, 9], 1998)
