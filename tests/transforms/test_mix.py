import json

import numpy as np
import pytest
from support.editing import arrays, save_aligned, view_over
from support.episodes import frames
from support.frames import frame_numbers

import episodio
from episodio.model.errors import DataError, UsageError
from episodio.options.edits import Edits
from episodio.transforms.pipeline import edit_and_merge

STEPS = 6
RECIPE = """\
output = "mix"
to = "lerobot"
fields = "union"
pad = { action = 5, state = 4 }
resample = 10

[[sources]]
path = "arm"
repeat = 2
episodes = "1:"
sum = "action[:2]"

[[sources]]
path = "hand/1.0.0"
name = "café hand"
set = ["action[0] = -action[0]"]
"""


def values(robot, number, width):
    return (1000 * robot + 100 * number + 10 * np.arange(STEPS)[:, None] + np.arange(width) + 1).astype(np.float32)


def save_robot(path, robot, width, format="lerobot", cameras=("top",), count=3, **options):
    episodes = [
        {
            "observation/state": -values(robot, number, width),
            "action": values(robot, number, width),
            "reward": np.full(STEPS, number, np.float32),
            "task": [f"task {robot}"] * STEPS,
            **{f"observation/{name}": frames(0, 4 * robot + number, range(STEPS), 48, 64) for name in cameras},
        }
        for number in range(count)
    ]
    episodio.write(episodes, path, format=format, progress=False, **{"fps": 10} | options)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robots")
    save_robot(folder / "arm", 0, 3, cameras=("top", "wrist"), fps=20, robot_type="arm", names="action=x,y,grip")
    save_robot(folder / "hand/1.0.0", 1, 4, "rlds", count=2, robot_type="hand", names="action=a,b,c,d")
    (folder / "mix.toml").write_text(RECIPE, "utf-8")
    episodio.convert(recipe=folder / "mix.toml", verify=True, progress=False)
    return folder


def expected_actions():
    arm = [values(0, number, 3) for number in (1, 2, 1, 2)]
    arm = [np.c_[rows[::2, :2] + rows[1::2, :2], rows[::2, 2], np.zeros((3, 2))] for rows in arm]
    return arm + [np.c_[values(1, number, 4) * [-1, 1, 1, 1], np.zeros(STEPS)] for number in range(2)]


def test_a_recipe_mixes_two_robots_of_two_formats_and_rates(folder):
    mix = episodio.open(folder / "mix")
    for episode, action, robot in zip(mix, expected_actions(), (0, 0, 0, 0, 1, 1), strict=True):
        assert np.array_equal(episode["action"], action)
        assert (episode["mask_action"] == (np.arange(5) < 3 + robot)).all()
        assert (episode["mask_state"] == (episode["observation.state"] != 0)).all()
        assert (episode["mask_wrist"] == (not robot)).all() and (episode["source_index"] == robot).all()
        assert (episode["observation.images.wrist"].max() < 8) == robot
        assert episode.task == f"task {robot}"
    assert frame_numbers(mix[1]["observation.images.wrist"]) == frame_numbers(frames(0, 2, [0, 2, 4], 48, 64))
    assert len(mix.select(where="source_name == 'café hand'")) == 2


def test_the_mix_borrows_nothing_and_keeps_what_each_source_had(folder):
    info = json.loads((folder / "mix/meta/info.json").read_text())
    assert (info["robot_type"], info["features"]["action"]["names"], info["fps"]) == (None, None, 10)
    sources = json.loads((folder / "mix/episodio.json").read_text())["metadata"]["mix"]["json"]["sources"]
    found = [(s["name"], s["metadata"]["robot_type"], s["vectors"]["action"]["names"], s["repeat"]) for s in sources]
    assert found == [("arm", "arm", ["x", "y", "grip"], 2), ("café hand", "hand", list("abcd"), 1)]


def test_statistics_of_each_source_follow_later_edits(folder, tmp_path):
    def means(statistics):
        return {name: own["features"]["action"]["mean"] for name, own in statistics.items()}

    def stored(path):
        return json.loads((path / "episodio.json").read_text())["source_statistics"]

    arm, hand = (np.concatenate(part).mean(axis=0) for part in (expected_actions()[:4], expected_actions()[4:]))
    for statistics in (stored(folder / "mix"), episodio.stats(folder / "mix")["sources"]):
        assert means(statistics) == {"arm": pytest.approx(arm), "café hand": pytest.approx(hand)}
    episodio.convert(folder / "mix", tmp_path / "out", to="rlds", episodes="4:", set="action = action * 2", verify=True)
    assert means(stored(tmp_path / "out")) == {"café hand": pytest.approx(2 * hand)}


@pytest.mark.conformance
def test_lerobot_loads_the_mix(folder, oracle):
    actions, masks, sources, brightest = oracle("lerobot")("with_mixes.rows", folder / "mix")
    assert np.array_equal(actions, np.concatenate(expected_actions()))
    assert np.array_equal(masks, np.array(actions) != 0) and sources == [0] * 12 + [1] * 12
    assert [value < 0.05 for value in brightest] == [False] * 12 + [True] * 12


@pytest.mark.parametrize("format", ["rlds", "lerobot-v2", "minari", "npz", "robomimic", "diffusion-policy"])
def test_other_targets(folder, tmp_path, format):
    output = tmp_path / "out"
    done = episodio.convert(recipe=folder / "mix.toml", output=output, to=format, verify=True, progress=False)
    assert not [loss for loss in done.losses if "source_name" in loss]
    assert [own["episodes"] for own in episodio.stats(output)["sources"].values()] == [4, 2]


def test_common_fields_and_rates_that_stay_apart(folder, tmp_path, cli):
    sources = (folder / "arm", folder / "hand/1.0.0", "--fields", "common", "--pad", "action=4", "state=4")
    assert "Add --resample 10" in cli("convert", *sources, "-o", tmp_path / "a", "--to", "lerobot", status=2).err
    assert "rates differ (20, 10)" in cli("convert", *sources, "-o", tmp_path / "b", "--to", "rlds", "--verify").err
    mix = episodio.open(tmp_path / "b")
    assert mix.fps is None and [episode.length for episode in mix] == [STEPS] * 5
    assert [key for key in mix.features if key.startswith("observation")] == ["observation/state", "observation/top"]


def test_fps_goes_to_the_source_that_lacks_one(tmp_path):
    sources = [save_robot(tmp_path / str(fps), 0, 2, "npz", (), 1, fps=fps) for fps in (30, None)]
    episodio.convert(sources, tmp_path / "out", fps=20, resample=10)
    assert [episode["action"][:, 0].tolist() for episode in episodio.open(tmp_path / "out")] == [[1, 31], [1, 21, 41]]


def test_copies_survive_dedupe_and_stay_in_one_split(tmp_path):
    sources = [{"path": save_robot(tmp_path / "a", 0, 2, "npz", (), 4), "repeat": 3}]
    episodio.convert(sources, tmp_path / "out", dedupe=True, split="train=.5,val=.5", verify=True)
    found = [(episode["action"][0, 0], episode.split) for episode in episodio.open(tmp_path / "out")]
    assert (len(found), len(set(found))) == (12, 4)


def test_real_frames_are_still_copied_beside_black_ones(tmp_path):
    sources = [save_robot(tmp_path / "a", 0, 2, count=1), save_robot(tmp_path / "b", 1, 2, cameras=(), count=1)]
    episodio.convert(sources, tmp_path / "out", fields="union", verify=True)
    before, after = (episodio.open(path)[0]["observation.images.top"] for path in (sources[0], tmp_path / "out"))
    assert np.array_equal(before, after)


def test_joints_are_matched_by_name_before_numbers_count(tmp_path):
    one = save_robot(tmp_path / "a", 0, 3, cameras=(), count=1, names="action=x,y,z")
    other = save_robot(tmp_path / "b", 1, 3, cameras=(), count=1, names="action=z,x,y")
    episodio.merge([one, other], tmp_path / "out", verify=True)
    assert np.array_equal(episodio.open(tmp_path / "out")[1]["action"], values(1, 0, 3)[:, [1, 2, 0]])
    assert json.loads((tmp_path / "out/meta/stats.json").read_text())["action"]["max"] == [1052, 1053, 1051]
    episodio.merge([one, other], tmp_path / "set", set="action[0] = 0", names="action=p,q,r")
    assert np.array_equal(episodio.open(tmp_path / "set")[1]["action"], values(1, 0, 3)[:, [1, 2, 0]] * [0, 1, 1])


def test_a_plain_merge_refuses_other_joints_and_borrows_no_robot(tmp_path):
    sources = [save_robot(tmp_path / n, 0, 2, cameras=(), robot_type=n, names=f"action=x,{n}") for n in "ab"]
    with pytest.raises(DataError, match="elements named"):
        episodio.merge(sources, tmp_path / "out")
    episodio.merge(sources, tmp_path / "out", names="action=x,y", verify=True)
    assert json.loads((tmp_path / "out/meta/info.json").read_text())["robot_type"] is None


def test_what_is_absent_is_filled_by_its_role(tmp_path):
    walk = np.arange(4.0)[:, None]
    lean = {"observation": walk[:3] + 10, "action": np.ones(3)}
    full = lean | {"next_observation": walk[1:], "discount": np.full(3, 0.5), "is_last": walk[:3, 0] == 2, "seed": 7}
    views = [view_over(tmp_path / name, episode) for name, episode in (("a", full), ("b", lean))]
    episode = edit_and_merge(views, Edits(fields="union")).read(1)
    found = {key: column.ravel().tolist() for key, column in arrays(episode).items()}
    assert (found["next_observation"], found["discount"], found["is_last"]) == ([11, 12, 12], [1, 1, 1], [0, 0, 1])
    assert found["mask_discount"] == [False] * 3
    assert episode.attributes == {"seed": 0, "mask_seed": False, "source_name": "b"}


def test_fields_are_matched_by_the_keys_that_they_have_now(tmp_path):
    walk = np.arange(8, dtype=np.float32).reshape(4, 2)
    episodio.write([{"position": walk, "action": walk}], tmp_path / "a", format="lerobot", fps=5)
    episodio.write(
        [{"observations": walk[:3], "next_observations": walk[1:], "actions": walk[1:]}], tmp_path / "b", format="npz"
    )
    options = {"fields": "union", "slice": "state[1]"}
    episodio.convert([tmp_path / "a", tmp_path / "b"], tmp_path / "out", to="rlds", verify=True, **options)
    found = [episode["observation/state"].tolist() for episode in episodio.open(tmp_path / "out")]
    assert found == [walk[[0, 1, 2, 3, 3], 1:].tolist(), walk[:, 1:].tolist()]


def test_a_source_sums_a_field_under_its_own_key(tmp_path):
    for name in ("action", "actions"):
        episodio.write([{name: np.arange(4.0)}], tmp_path / name, format="npz")
    sources = [{"path": tmp_path / "action"}, {"path": tmp_path / "actions", "sum": "actions"}]
    episodio.convert(sources, tmp_path / "out", stride=2)
    assert [episode["action"].tolist() for episode in episodio.open(tmp_path / "out")] == [[0, 2], [1, 5]]


def test_masks_cost_no_loss_when_rows_are_realigned(tmp_path):
    sources = [save_aligned(tmp_path / alignment, alignment) for alignment in ("arrival", "final-row")]
    episodio.convert(sources, tmp_path / "out", to="lerobot", fps=5, pad="action=4", lossless=True, verify=True)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ({}, {"pad": "action=2"}, "2 elements or fewer, and action is float32"),
        ({}, {"pad": "top=99"}, "lengthens vectors"),
        ({}, {"pad": "actoin=9"}, "Did you mean 'action'"),
        ({}, {"pad": "action=0"}, "1 or more"),
        ({}, {"pad": "action=99999999"}, "at most"),
        ({"repeat": 0}, {}, "1 or more"),
        ({"repeat": 10**9}, {}, "Lower them"),
        ({"crf": 20}, {}, r"above \[\[sources\]\]"),
        ({"strid": 2}, {}, "Did you mean 'stride'"),
        ({"path": None}, {}, "needs a `path`"),
        ({"trim": "1:"}, {"trim": ":3"}, "not in both ways"),
    ],
)
def test_refusals(folder, tmp_path, table, options, message):
    with pytest.raises(UsageError, match=message):
        episodio.convert([{"path": folder / "arm", **table}], tmp_path / "out", **options)


def test_a_mix_is_not_mixed_again(folder, tmp_path):
    with pytest.raises(UsageError, match="Mix the original sources"):
        episodio.convert([folder / "mix", folder / "mix"], tmp_path / "out", fields="common")


def test_a_source_has_its_own_trim_and_stride(tmp_path):
    path = save_robot(tmp_path / "a", 0, 2, "npz", (), 1)
    episodio.convert([{"path": path, "trim": "1:", "stride": 3}, {"path": path}], tmp_path / "one", stride=2)
    episodio.convert([{"path": path, "stride": 3, "rename": "reward=score"}], tmp_path / "two", trim="2:")
    found = [episode["action"][:, 0].tolist() for name in ("one", "two") for episode in episodio.open(tmp_path / name)]
    assert found == [[11, 41], [1, 21, 41], [21, 51]]
