import json

import h5py
import numpy as np
import pytest
from support.editing import arrays, view_of, view_over
from support.episodes import frames, save_episodes

import episodio
from episodio.model.errors import UsageError
from episodio.options.edits import Edits
from episodio.transforms.pipeline import edit_and_merge

STATE = np.arange(12, dtype=np.float32).reshape(3, 4)
EPISODE = {"observation/state": STATE, "next_observation/state": STATE + 4, "action": -STATE[:, :2]}


@pytest.fixture
def source(tmp_path):
    return save_episodes(tmp_path / "in", [EPISODE])


def edited(*views, **edits):
    return edit_and_merge(views, Edits(**edits))


def test_names_and_robot_type_reach_lerobot(source, tmp_path, cli):
    flags = ("--names", "state=a,b,c,d", "action=left x,y", "--robot-type", "so101", "--verify")
    cli("convert", source, "-o", tmp_path / "one", "--to", "lerobot", "--fps", "5", *flags)
    cli("convert", tmp_path / "one", "-o", tmp_path / "two", "--names", "action=p,q", "--robot-type", "ur5", "--verify")
    for name, robot, action in (("one", "so101", ["left x", "y"]), ("two", "ur5", ["p", "q"])):
        info = json.loads((tmp_path / name / "meta/info.json").read_text())
        assert (info["robot_type"], info["features"]["action"]["names"]) == (robot, action)
        assert info["features"]["observation.state"]["names"] == list("abcd")


def test_slices_by_name(source):
    named = edited(view_of(source), names={"state": ["arm.x", "arm.y", "left hand", "7"]})
    for spans, columns in (("y, arm.x", [1, 0]), ("left hand,'7',0", [2, 3, 0]), ("arm.*", [0, 1])):
        found = arrays(edited(named, slice=f"state[{spans}]").read(0))
        assert np.array_equal(found["observation/state"], STATE[:, columns])
        assert np.array_equal(found["next_observation/state"], STATE[:, columns] + 4)
    with pytest.raises(UsageError, match="Did you mean 'left hand'"):
        edited(named, slice="state[lefthand]")
    with pytest.raises(UsageError, match="have no names"):
        edited(named, slice="action[x]")


@pytest.mark.parametrize(
    ("edits", "fields"),
    [
        ({"keep": "state"}, {"observation/state": "float32[4]"}),
        ({"drop": "state"}, {"action": "float32[2]"}),
        ({"keep": "state", "slice": "state[:2]", "cast": "state=float64"}, {"observation/state": "float64[2]"}),
        ({"keep": "state", "rename": "state=q", "names": "state=a,b,c,d"}, {"q": "float32[4]"}),
        ({"keep": "both", "join": "both=state+action"}, {"both": "float32[6]"}),
    ],
)
def test_a_field_goes_by_its_last_part(source, edits, fields):
    assert {key: str(spec) for key, spec in edited(view_of(source), **edits).schema.fields.items()} == fields


def test_a_last_part_is_settled_in_each_source(tmp_path):
    views = [view_over(tmp_path / str(n), {key: STATE}) for n, key in enumerate(("obs/state", "observation.state"))]
    assert list(edited(*views, slice="state[1:]", rename="state=q").schema.fields) == ["q"]


def test_a_key_outranks_a_last_part_and_two_last_parts_are_refused(tmp_path):
    image = frames(0, 0, [0, 1, 2], 16, 16)
    view = view_over(tmp_path, {"pos": STATE, "a/pos": STATE, "a/vel": STATE, "b/vel": STATE, "cams/top": image})
    assert list(edited(view, keep="pos").schema.fields) == ["pos"]
    assert edited(view, resize="top=8x8").schema.fields["cams/top"].shape == (8, 8, 3)
    with pytest.raises(UsageError, match="any of a/vel, b/vel"):
        edited(view, drop="vel")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"names": "state=a,b"}, "2 names for observation/state, which has 4"),
        ({"names": "action=a,a"}, "the same name"),
        ({"names": "a,b"}, "FIELD=NAME"),
        ({"names": "observation=a,b,c,d"}, "group or pattern"),
        ({"env_id": "Hopper v5"}, "such as Hopper-v5"),
        ({"robot_type": " "}, "takes a name"),
    ],
)
def test_refusals(source, edits, message):
    with pytest.raises(UsageError, match=message):
        edited(view_of(source), **edits)


def test_robomimic_names_the_environment(source, tmp_path):
    episodio.convert(source, tmp_path / "out.hdf5", to="robomimic", env_id="Lift", verify=True)
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert json.loads(file["data"].attrs["env_args"])["env_name"] == "Lift"


@pytest.mark.conformance
def test_minari_makes_the_environment(source, tmp_path, oracle):
    episodio.convert(source, tmp_path / "a-v0", to="minari", env_id="Pendulum-v1", verify=True)
    episodio.convert(tmp_path / "a-v0", tmp_path / "b-v0", env_id="CartPole-v1", verify=True)
    found = [oracle("minari")("with_environments.recovered", tmp_path / name) for name in ("a-v0", "b-v0")]
    assert found == [("PendulumEnv", 200, (3,)), ("CartPoleEnv", 500, (4,))]


def test_a_rename_that_the_target_overrides_is_reported(source, tmp_path, cli):
    flags = ("--rename", "action=command", "state=pose", "--fps", "5", "--dry-run")
    plan = cli("convert", source, "-o", tmp_path / "out", "--to", "lerobot", *flags).out
    assert "warning: action: --rename names it command, but lerobot stores it as action" in plan
    assert "names it pose, but lerobot stores it as observation.state" in plan
    assert "--rename names" not in cli("convert", source, "-o", tmp_path / "out", *flags).out
