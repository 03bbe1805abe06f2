import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support.episodes import SPLITS, make_episode, make_episodes, save_dreamer_episodes, save_episodes

import episodio


def findings(path, **options):
    result = episodio.check(path, progress=False, **options)
    return [(f["level"], f["kind"], f["field"], f["episodes"]) for f in result["findings"] if f["level"] != "hint"]


def with_change(folder, key, rows, value, number=4):
    episodes = make_episodes()
    episodes[number][key][rows] = value(episodes[number][key]) if callable(value) else value
    return save_episodes(folder, episodes, SPLITS)


@pytest.fixture
def rlds(tmp_path):
    episodio.convert(save_episodes(tmp_path / "source"), tmp_path / "rlds", to="rlds", shard_size=2, progress=False)
    (tmp_path / "rlds/episodio.json").unlink()
    return tmp_path / "rlds"


@pytest.mark.parametrize("save", [save_episodes, save_dreamer_episodes])
def test_valid_data_has_no_findings(cli, tmp_path, save):
    assert cli("check", save(tmp_path), "--strict").out == "6 episodes: 0 errors, 0 warnings.\n"


@pytest.mark.parametrize(
    ("key", "rows", "value", "level", "kind"),
    [
        ("action/arm", 3, np.nan, "error", "not-finite"),
        ("observation/joints/velocity", 11, -np.inf, "error", "not-finite"),
        ("terminated", 3, True, "warning", "flags"),
        ("observation/wrist", 5, 0, "warning", "black-camera"),
        ("observation/wrist", slice(6, None), lambda frames: frames[6], "warning", "frozen-camera"),
    ],
)
def test_each_defect_is_found_alone(cli, tmp_path, key, rows, value, level, kind):
    assert findings(with_change(tmp_path, key, rows, value)) == [(level, kind, key, [4])]
    assert f"{level}: {key} " in cli("check", tmp_path, status=int(level == "error")).out
    assert json.loads(cli("check", tmp_path, "--strict", "--json", status=1).out)["ok"] is False
    assert findings(tmp_path, episodes="0:4") == []


def test_holes_in_depth_are_only_a_warning(tmp_path):
    episode = make_episode(0, 3) | {"observation/depth": np.full((3, 8, 8), np.nan, np.float32)}
    assert findings(save_episodes(tmp_path, [episode])) == [("warning", "not-finite", "observation/depth", [0])]


def test_boundary_flags_that_are_never_set(tmp_path):
    episodes = [episode | {"is_last": np.zeros(len(episode["reward"]), bool)} for episode in make_episodes()]
    assert findings(save_episodes(tmp_path, episodes)) == [("warning", "flags", "is_last", [0, 1, 2, 3, 4, 5])]


@pytest.mark.parametrize(("times", "text"), [([0, 1, 2, 4, 5], "0.2 before step 3"), ([0, 1, 2, 2, 3], "goes back")])
def test_timestamps(cli, tmp_path, times, text):
    save_episodes(tmp_path, [make_episode(0, 5) | {"timestamp": np.array(times) / 10}])
    assert text in cli("check", tmp_path).out


def test_a_constant_action_dimension_is_found_despite_filler_rows(cli, tmp_path):
    episodes = make_episodes()
    for episode in episodes:
        episode["action/arm"][:, 1] = 7
    episodio.convert(save_episodes(tmp_path / "a", episodes), tmp_path / "b", to="dreamer", progress=False)
    assert findings(tmp_path / "b") == [("warning", "constant-action", "action", [])]
    assert "1 (arm.1) = 7" in cli("check", tmp_path / "b").out


def test_duplicates_and_episodes_in_two_splits(tmp_path):
    episodes = make_episodes()
    episodes[3], episodes[5] = episodes[0], episodes[2]
    found = findings(save_episodes(tmp_path, episodes, SPLITS))
    assert found == [("warning", "duplicates", "", [3]), ("warning", "shared", "", [5])]


def test_bad_episodes_hide_neither_each_other_nor_the_rest(cli, tmp_path):
    with_change(tmp_path, "reward", 0, np.nan)
    (tmp_path / "train/episode_0.npz").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    np.savez(tmp_path / "train/episode_2.npz", **make_episode(2, 9) | {"reward": np.ones(8, np.float32)})
    expected = [("error", "damage", "", [0]), ("error", "damage", "", [2]), ("error", "not-finite", "reward", [4])]
    assert findings(tmp_path, workers=1) == findings(tmp_path, workers=3) == expected
    assert "episode_2.npz, episode 2: its columns differ in length" in cli("check", tmp_path, status=1).out


def test_a_missing_shard_and_a_flipped_bit_are_both_found(rlds):
    first, second, _ = sorted(rlds.glob("*.tfrecord-*"))
    first.unlink()
    content = bytearray(second.read_bytes())
    content[-100] ^= 1
    second.write_bytes(content)
    missing, flipped = [f for f in episodio.check(rlds, progress=False)["findings"] if f["level"] != "hint"]
    assert first.name in missing["message"]
    assert (second.name in flipped["message"], flipped["episodes"]) == (True, [3])


def test_an_unlisted_shard_and_an_old_statistics_cache(cli, rlds):
    shard = min(rlds.glob("*.tfrecord-*"))
    shutil.copy(shard, shard.with_name(shard.name.replace("00000-of-00002", "00002-of-00003")))
    (rlds / "dataset_statistics_ab12.json").write_text('{"num_trajectories": 5}')
    out = cli("check", rlds).out
    assert "00002-of-00003 not listed" in out
    assert "describes 5 episodes, but the dataset has 6" in out


def test_a_dataset_that_does_not_open_is_a_finding(cli, rlds, tmp_path):
    (rlds / "features.json").write_text("{")
    for path, name in ((rlds, "features.json"), (tmp_path / "absent", "absent")):
        (finding,) = json.loads(cli("check", path, "--json", status=1).out)["findings"]
        assert (finding["kind"], name in finding["message"]) == ("damage", True)


@pytest.fixture
def lerobot(tmp_path):
    source, output = save_episodes(tmp_path / "source"), tmp_path / "lerobot"
    episodio.convert(source, output, to="lerobot-v2", fps=10, video_codec="h264", progress=False)
    (output / "episodio.json").unlink()
    assert findings(output) == []
    return output


def test_a_gap_in_lerobots_own_timestamps(lerobot):
    file = next(lerobot.rglob("episode_000004.parquet"))
    table = pq.read_table(file)
    times = table["timestamp"].to_numpy() + np.float32(0.3) * (np.arange(len(table)) > 6)
    pq.write_table(table.set_column(table.column_names.index("timestamp"), "timestamp", [times]), file)
    assert ("warning", "timestamps", "timestamp", [4]) in findings(lerobot)


def test_a_video_of_another_length_and_a_missing_one(lerobot):
    folder = next(lerobot.rglob("observation.images.wrist"))
    shutil.copy(folder / "episode_000002.mp4", folder / "episode_000000.mp4")
    (folder / "episode_000003.mp4").unlink()
    found = episodio.check(lerobot, progress=False)["findings"]
    for name in ("episode_000000.mp4", "episode_000003.mp4"):
        assert [finding["level"] for finding in found if name in finding["message"]] == ["error"]


def test_a_missing_camera_does_not_hide_the_other_fields(lerobot):
    shutil.rmtree(next(lerobot.rglob("observation.images.image")))
    folder = next(lerobot.rglob("observation.images.wrist"))
    shutil.copy(folder / "episode_000002.mp4", folder / "episode_000000.mp4")
    assert [episodes for *_, episodes in findings(lerobot, episodes=0)].count([0]) == 2


def test_a_camera_without_files_is_one_finding(lerobot):
    shutil.rmtree(next(lerobot.rglob("observation.images.wrist")))
    assert findings(lerobot) == [("error", "damage", "observation.images.wrist", [0, 1, 2, 3, 4, 5])]


def test_stale_lerobot_statistics(tmp_path):
    output = tmp_path / "lerobot"
    episodio.convert(save_episodes(tmp_path / "a"), output, to="lerobot", fps=10, images="frames", progress=False)
    (output / "episodio.json").unlink()
    assert findings(output) == []
    stored = json.loads((output / "meta/stats.json").read_text())
    stored["action"]["std"][2] *= 1.5
    (output / "meta/stats.json").write_text(json.dumps(stored))
    assert findings(output) == [("warning", "stale-statistics", "action", [])]
    assert findings(output, episodes=0) == []
