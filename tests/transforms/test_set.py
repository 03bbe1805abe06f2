import json
import pickle

import numpy as np
import pytest
from support.editing import (
    ALIGNMENTS,
    actions,
    arrays,
    assert_same,
    positions,
    rewards,
    save_aligned,
    view_of,
    view_over,
)
from support.episodes import LENGTHS, frames, save_episodes

import episodio
from episodio.model.errors import DataError, UsageError
from episodio.options.edits import Edits
from episodio.transforms.pipeline import edit_and_merge

WALK = np.float32([[0, 1, 0.1], [2, 4, 0.9], [5, 9, 0.5], [9, 16, 0.7]])
STATE, ACTION = WALK[:-1], np.float32([[1, 1, 0.1], [3, 7, 0.6], [4, 8, 0.9]])
COLUMNS = {
    "observation/state": STATE,
    "next_observation/state": WALK[1:],
    "action": ACTION,
    "reward": np.float32([1, 2, 3]),
    "count": np.uint8([0, 100, 200]),
    "nanoseconds": np.int64([2**62 + 1, 2**62 + 2, 2**62 + 5]),
    "image": frames(0, 0, [0, 1, 2], 8, 8),
}


def edited(view, *texts, **edits):
    return edit_and_merge([view], Edits(set=texts, **edits))


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    return edited(view_over(tmp_path_factory.mktemp("set"), COLUMNS), names=["state=x,y,grip", "action=u,v,close"])


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        ("action[0:2] = action[0:2] - state[0:2]", {"action": np.float32([[1, 0, 0.1], [1, 3, 0.6], [-1, -1, 0.9]])}),
        ("action[-1] = 1 - (action[2] > 0.5)", {"action": np.float32([[1, 1, 1], [3, 7, 0], [4, 8, 0]])}),
        ("action[v, 'u'] = action[:2]", {"action": ACTION[:, [1, 0, 2]]}),
        ("action = next(state)", {"action": WALK[1:]}),
        ("action = next(next(state[:2]))", {"action": WALK[[2, 3, 3], :2]}),
        ("action = next(action)", {"action": ACTION[[1, 2, 2]]}),
        ("action = 0", {"action": 0 * ACTION}),
        (
            "action = action/[1, 2, 4] * reward",
            {"action": ACTION / np.float32([1, 2, 4]) * np.float32([[1], [2], [3]])},
        ),
        ("state[y] = -observation/state[y]/2", {k: COLUMNS[k] * np.float32([1, -0.5, 1]) for k in list(COLUMNS)[:2]}),
        ("reward = action[2] == 0.1 or 3 < state[0] <= 5", {"reward": np.float32([1, 0, 1])}),
        ("reward = where(state[0] != 0, 10 / state[0], -1)", {"reward": np.float32([-1, 5, 2])}),
        ("count = (count + 200) // 2", {"count": np.uint8([100, 150, 200])}),
        ("nanoseconds = nanoseconds - 4611686018427387904", {"nanoseconds": np.int64([1, 2, 5])}),
        ("open = not state[grip] > 0.3", {"open": np.array([True, False, False])}),
        ("half = count / 2", {"half": np.float64([0, 50, 100])}),
        ("size = concat(norm([3, 4] * reward), sum(action[:2]))", {"size": np.float32([[5, 2], [10, 10], [15, 12]])}),
        ("reward = round(degrees(wrap(radians(clip(count, 50, 190)))))", {"reward": np.float32([50, 100, -170])}),
    ],
)
def test_values(view, text, changes):
    assert_same(arrays(pickle.loads(pickle.dumps(edited(view, text))).read(0)), COLUMNS | changes)


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_each_action_meets_the_observation_that_it_was_taken_on(tmp_path, alignment):
    texts = ("action = action - position", "goal = next(position)", "reward = reward + 1000 * is_terminal")
    view = edited(view_of(save_aligned(tmp_path, alignment)), *texts, "size = 1 / action[0] * 0 + action[1]")
    real = view.schema.alignment.transition_rows
    for number, episode in enumerate(view):
        found, steps = arrays(episode), np.arange(LENGTHS[number])
        relative = actions(number, steps) - positions(number, steps)
        assert np.array_equal(found["action"][real], relative)
        assert np.array_equal(found["size"][: len(steps)], relative[:, 1])
        later = np.minimum(steps + 1, steps[-1]) if alignment == "transitions" else steps + 1
        assert np.array_equal(found["goal"][: len(steps)], positions(number, later))
        bonus = 1000 * (steps == steps[-1]) * (episode.ending == "terminated")
        assert np.array_equal(found["reward"][real], rewards(number, steps) + bonus)
        assert not np.delete(found["action"], real, axis=0).any()


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_a_repeated_last_value_is_owned_up_to(tmp_path, alignment):
    view = view_of(save_aligned(tmp_path, alignment))

    def invents(text):
        return any(note.kind == "invented" for note in edited(view, text).notes)

    assert invents("action = next(position)") == (alignment == "transitions")
    assert invents("position = position + action") == (alignment != "transitions")
    assert invents("action = next(action)") and not invents("action = action - position")


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_a_terminal_flag_decides_the_ending(tmp_path, alignment):
    view = edited(view_of(save_aligned(tmp_path, alignment)), "is_terminal = reward == 209")
    assert [episode.ending == "terminated" for episode in view] == [number == 2 for number in range(6)]


def test_names_follow(view):
    def names(text, key="action"):
        return edited(view, text).schema.fields[key].names

    assert names("action[0] = state[1]") == ("u", "v", "close")
    assert names("action = next(state) - state") == ("x", "y", "grip")
    assert names("action = [action[2], action[:2]]") == ("close", "u", "v")
    assert names("action = [reward, action[:2]]") is None
    assert names("state[:] = rotation(state, 'euler_xyz', 'axis_angle')", "next_observation/state") == (
        "rx",
        "ry",
        "rz",
    )


def test_a_new_observation_gets_a_twin_and_a_twin_that_is_set_is_set_once(view):
    found = arrays(edited(view, "observation/reach = state[0] * 2").read(0))
    assert (found["observation/reach"].tolist(), found["next_observation/reach"].tolist()) == ([0, 4, 10], [4, 10, 18])
    both = edited(view, "state = state + 1", "next_observation/state = next_observation/state + 1")
    assert np.array_equal(both.read(0).columns["next_observation/state"], WALK[1:] + 1)


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"set": "action = next(state)", "keep": "action"}, {"action": WALK[1:]}),
        ({"set": "a = count / 8", "keep": "a", "cast": "a=float16"}, {"a": np.float16([0, 12.5, 25])}),
        ({"set": "count = -count", "keep": "count", "cast": "count=int16"}, {"count": np.int16([0, -100, -200])}),
        (
            {"set": ["t = state[0]", "action = [t]"], "drop": ["t", "state", "image", "reward", "count", "nano*"]},
            {"action": STATE[:, :1]},
        ),
        ({"set": "t = reward * 2", "keep": "b", "join": "b=t+reward"}, {"b": np.float32([[2, 1], [4, 2], [6, 3]])}),
    ],
)
def test_beside_the_other_edits(view, edits, expected):
    assert_same(arrays(edit_and_merge([view], Edits(**edits)).read(0)), expected)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("count = count + 100", DataError, "cannot hold the 300"),
        ("count = count / 8", DataError, "cannot hold the 12.5"),
        ("count = -1", DataError, "cannot hold the -1"),
        ("count = 5 // count", DataError, "no finite value .* at step 0"),
        ("nanoseconds = nanoseconds * 4", DataError, "cannot hold"),
        ("nanoseconds = nanoseconds / 1", DataError, "cannot hold"),
        ("reward = reward * 1e39", DataError, "cannot hold"),
        ("reward = 9 ** 9 ** 9", DataError, "no finite value"),
        ("reward = action", UsageError, "the reward is float32"),
        ("action[:2] = state", UsageError, "has 2 elements, and its value 3"),
        ("action[0, 0] = 1", UsageError, "twice"),
        ("action[0:4] = 1", UsageError, "has 3 elements"),
        ("action[::-1] = 1", UsageError, "rising range"),
        ("action = state[:2] + action", UsageError, r"shapes \[2\] and \[3\]"),
        ("actoin[0] = 1", UsageError, "Did you mean 'action'"),
        ("action = stat", UsageError, "no field 'stat'"),
        ("action = image", UsageError, "a camera"),
        ("action = print(1)", UsageError, "no function 'print'"),
        ("action = action.T", UsageError, "none of"),
        ("action = rotation(state, 'quat', 'matrix')", UsageError, "quat_xyzw, quat_wxyz"),
        ("action = invert(state, 'quat_wxyz')", UsageError, "has 4 elements"),
        ("action == 1", UsageError, "Write it like"),
        ("action += 1", UsageError, "Write it like"),
        pytest.param("action = " + "-" * 200 + "1", UsageError, "100 deep", id="deep"),
    ],
)
def test_refusals(view, text, error, message):
    with pytest.raises(error, match=message):
        edited(view, text).read(0)


@pytest.mark.parametrize(
    ("text", "cast", "is_lost"),
    [
        ("v = concat(stamp, state)", None, True),
        ("v = where(reward > -5, stamp, reward)", None, True),
        ("v = max(stamp, reward)", None, True),
        ("v = stamp + reward", None, True),
        ("v = concat(nanoseconds, fine)", None, True),
        ("reward = fine", None, True),
        ("state[0] = -fine", None, True),
        ("v = concat(stamp, state)", "v=float64", False),
        ("reward = stamp", "reward=float32", False),
        ("v = concat(count, state * 0.1, 0.1)", None, False),
        ("v = where(fine > 0, 0.1, reward)", None, False),
        ("v = stamp - 1700000000 + reward / 3", None, False),
        ("v = nanoseconds + 1", None, False),
        ("reward = reward * fine", None, False),
        ("action = action * 1e9 / 7", None, False),
        ("action = next(state) - state / 3", None, False),
    ],
)
def test_stored_values_that_are_rounded_are_a_loss(tmp_path, text, cast, is_lost):
    columns = COLUMNS | {"stamp": 1_700_000_001 + np.arange(3), "fine": np.float64([0.1, 0.2, 0.3])}
    source = save_episodes(tmp_path / "a", [columns])
    conversion = episodio.convert(source, tmp_path / "b", set=text, cast=cast, progress=False)
    assert bool(conversion.losses) == is_lost
    if is_lost:
        with pytest.raises(DataError, match=r"--lossless cannot be met:\s+loss: .*--cast"):
            episodio.convert(source, tmp_path / "c", set=text, lossless=True, progress=False)


def test_rounding_in_a_field_that_is_dropped_after_use_is_still_a_loss(tmp_path):
    source = save_episodes(tmp_path / "a", [COLUMNS])
    edits = {"set": ["v = concat(nanoseconds, reward)", "w = v"], "drop": "v"}
    assert "--set rounds" in str(episodio.convert(source, tmp_path / "b", progress=False, **edits).losses)


def test_a_stored_nan_passes_through(tmp_path):
    view = edited(view_over(tmp_path, {"action": np.array([np.nan, 1])}), "action = action * 2")
    np.testing.assert_array_equal(view.read(0).columns["action"], [np.nan, 2])


@pytest.mark.parametrize("format", ["lerobot", "rlds", "minari", "d4rl"])
def test_verify_passes_and_diff_shows_the_edit(tmp_path, cli, format):
    episodes = [{key: COLUMNS[key] for key in list(COLUMNS)[:4]}] * 2
    episodio.convert(save_episodes(tmp_path / "raw", episodes), tmp_path / "in", to=format, fps=5)
    (key,) = (key for key, field in episodio.open(tmp_path / "in").features.items() if field["role"] == "action")
    cli("convert", tmp_path / "in", "-o", tmp_path / "out", "--set", f"{key}[0] = -5", "--set", "more = 2", "--verify")
    assert list(episodio.diff(tmp_path / "in", tmp_path / "out")["differing_by_field"]) == [key]
    assert (
        f"{key}[0] = -5"
        in json.loads(next(tmp_path.glob("out*/episodio.json"), tmp_path / "out.episodio.json").read_text())["options"][
            "set"
        ]
    )
    if format == "lerobot":
        assert json.loads((tmp_path / "out/meta/stats.json").read_text())["action"]["max"][0] == -5


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_displacements_are_summed_over_a_stride(tmp_path, alignment):
    view = edited(view_of(save_aligned(tmp_path, alignment)), stride=2, sum="action[:2]")
    for number, episode in enumerate(view):
        every = actions(number, range(LENGTHS[number]))
        expected = [[*every[at : at + 2, :2].sum(axis=0), every[at, 2]] for at in range(0, len(every), 2)]
        assert np.array_equal(arrays(episode)["action"][view.schema.alignment.transition_rows], expected)


def test_sum_needs_a_stride_and_an_action(view):
    with pytest.raises(UsageError, match="needs one of them"):
        Edits(sum="action")
    with pytest.raises(UsageError, match="is for actions"):
        edited(view, stride=2, sum="state")
    assert "next-before-stride" in [note.code for note in edited(view, "action = next(state)", stride=2).notes]


def test_what_described_the_old_values_goes(tmp_path):
    raw, source = save_episodes(tmp_path / "raw", [{"state": STATE, "action": ACTION}]), tmp_path / "in"
    episodio.convert(raw, source, to="lerobot-v2", fps=5)
    parts = {"arm": {"start": 0, "end": 2, "absolute": True}, "hand": {"start": 2, "end": 3, "range": [0, 1]}}
    (source / "meta/modality.json").write_text(json.dumps({"action": parts}))
    (source / "meta/relative_stats.json").write_text("{}")
    done = episodio.convert(source, tmp_path / "a", set="action[arm] = action[arm] - state[:2]", verify=True)
    episodio.convert(source, tmp_path / "b", set="action = [action[hand], action[arm]]", verify=True)
    one, other = (json.loads((tmp_path / name / "meta/modality.json").read_text())["action"] for name in "ab")
    assert one == {"arm": {"start": 0, "end": 2}, "hand": parts["hand"]}
    assert other == {"arm": {"start": 1, "end": 3}, "hand": {"start": 0, "end": 1}}
    assert "relative_stats.json" in done.losses[0] and not (tmp_path / "a/meta/relative_stats.json").exists()
    plan = episodio.convert(source, in_place=True, set="action = -action", dry_run=True).plan
    assert "relative_stats.json: its figures are of the values before --set" in plan


@pytest.mark.parametrize("format", ["lerobot", "lerobot-v2"])
def test_in_place(tmp_path, format):
    path = tmp_path / "data"
    episodio.write([{"state": STATE, "action": ACTION}] * 2, path, format=format, fps=5)
    episodio.convert(path, in_place=True, set="action = -action", names="action=a,b,c", robot_type="arm", verify=True)
    info, statistics = (json.loads((path / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    assert np.array_equal(episodio.open(path)[1]["action"], -ACTION) and statistics["action"]["min"][0] == -4
    assert (info["robot_type"], info["features"]["action"]["names"]) == ("arm", ["a", "b", "c"])
