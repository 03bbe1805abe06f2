"""From other formats to LeRobot."""

import json

import numpy as np
import pytest
from support import episodes as made
from support import lerobot_files as files
from support.episodes import save_dreamer_episodes, save_episodes
from support.videos import packets

import episodio
from episodio import DataError, UsageError

VERSIONS = ["lerobot", "lerobot-v2"]
IMAGE = "observation.images.image"


def statistics(root):
    return json.loads((root / "meta/stats.json").read_text())


def one_episode(tmp_path, **columns):
    return save_episodes(tmp_path / "source", [{"action": np.zeros((4, 2), np.float32), **columns}])


def test_names_joins_tasks_and_splits(tmp_path, convert):
    output, losses = convert(save_episodes(tmp_path / "a"), fps=10)
    info, rows = files.read_info(output), files.stored_rows(output)
    assert {key: (feature["dtype"], feature["shape"]) for key, feature in info["features"].items()}.items() >= {
        IMAGE: ("video", [48, 64, 3]),
        "observation.images.wrist": ("video", [48, 64, 3]),
        "observation.images.depth": ("image", [48, 64, 1]),
        "observation.state": ("float32", [3]),
        "observation.joints.velocity": ("float64", [2]),
        "action": ("float32", [4]),
        "next.reward": ("float32", [1]),
        "next.done": ("bool", [1]),
        "next.truncated": ("bool", [1]),
        "infos.contacts": ("int64", [1]),
    }.items()
    assert info["features"]["action"]["names"] == ["arm.0", "arm.1", "arm.2", "gripper.0"]
    assert info["splits"] == {"train": "0:4", "val": "4:6"}
    assert rows[2][1]["action"] == [*made.coded(3, 2, [1], 3)[0], *made.coded(4, 2, [1], 1)[0]]
    assert files.shown_numbers(output, IMAGE) == [[64 * e + t for t in range(n)] for e, n in enumerate(made.LENGTHS)]
    assert [row["tasks"] for row in files.episode_list(output)] == [[made.task(e)] for e in range(6)]
    assert "observation/image: encoded as av1" in losses and "depth" not in losses


def test_state_parts_are_joined_by_name(tmp_path, convert):
    parts = {"b": np.full((4, 2), 2, np.float32), "a": np.ones(4, np.float32), "mode": np.arange(4)}
    output, _ = convert(one_episode(tmp_path, **parts), fps=10)
    assert files.read_info(output)["features"]["observation.state"]["names"] == ["a", "b.0", "b.1"]
    assert files.stored_rows(output)[0][3].items() >= {"observation.state": [1, 2, 2], "observation.mode": 3}.items()


def test_rows_are_realigned_and_the_final_observation_reported_or_kept(tmp_path, convert, read):
    source = save_dreamer_episodes(tmp_path / "a")
    output, losses = convert(source, fps=10, images="frames")
    first = files.stored_rows(output)[0][0]
    assert first["action"] == made.coded(3, 0, [0], 3)[0].tolist()
    assert first["observation.state"] == made.coded(1, 0, [0], 3)[0].tolist()
    assert "position: the value after each episode's last action" in losses and "invented: task" in losses
    assert [episode.ending for episode in read(output)] == list(made.ENDINGS)
    exact, _ = convert(source, fps=10, lossless=True)
    assert files.stored_rows(exact)[0][-1]["next.observation.state"] == made.coded(1, 0, [5], 3)[0].tolist()


def test_no_frame_rate_is_guessed(tmp_path, convert):
    with pytest.raises(UsageError, match="--fps"):
        convert(one_episode(tmp_path))


@pytest.mark.parametrize("to", VERSIONS)
def test_ranks_and_types_come_back(tmp_path, convert, read, to):
    random = np.random.default_rng(0)
    columns = {
        "action": np.ones((4, 1), np.float32),
        "reward": np.ones(4, np.float32),
        "infos/one": np.ones((4, 1), np.uint64) << 63,
        "infos/half": random.random((4, 2, 3)).astype(np.float16),
        "infos/note": np.array(["é", "", "a", "b"]),
        "timestamp": random.random(4),
        "depth": random.random((4, 6, 8), np.float32),
        "grey_image": random.integers(0, 256, (4, 6, 8, 1), np.uint8),
        "rgba_image": random.integers(0, 256, (4, 6, 8, 4), np.uint8),
        "float_image": random.random((4, 6, 8, 3), np.float32),
    }
    output, losses = convert(one_episode(tmp_path, **columns), to, fps=10, task="x")
    view = read(output)
    origins = {
        key: spec["origin"]
        for key, spec in json.loads((output / "episodio.json").read_text())["fields"].items()
        if "origin" in spec
    }
    assert sorted(origins.values()) == sorted(columns) and "loss" not in losses
    for key, origin in origins.items():
        found = np.asarray(view.read(0).columns[key])
        assert found.tolist() == columns[origin].tolist()
        assert found.dtype in (object, columns[origin].dtype)


@pytest.mark.parametrize("to", VERSIONS)
def test_episode_values_come_back(tmp_path, convert, read, to):
    source = files.save_v3(tmp_path / "a")
    values = {"seed": np.array([1, 2, 3], np.uint8), "goal": [[0.5, 1.0]] * 3, "by": ["a", "é", ""]}
    files.edit_table(source / "meta/episodes/chunk-000/file-000.parquet", **values)
    view = read(convert(source, to)[0])
    assert {key: str(spec) for key, spec in view.schema.attributes.items()} == {
        "seed": "uint8[]",
        "goal": "float64[2]",
        "by": "string[]",
    }
    assert {key: [np.asarray(e.attributes[key]).tolist() for e in view] for key in values} == {
        k: list(v) for k, v in values.items()
    }


def test_text_that_is_not_utf8_is_reported(tmp_path, convert):
    _, losses = convert(one_episode(tmp_path, task=np.array([b"caf\xe9"] * 4)), fps=10)
    assert "task: bytes that are not UTF-8" in losses


def test_jpeg_bytes_are_copied(tmp_path, convert, read):
    rlds, _ = convert(files.save_v2(tmp_path / "a"), "rlds")
    output, losses = convert(rlds, images="frames")
    stored = [row[files.CAMERA]["bytes"] for row in files.stored_rows(output)[1]]
    assert stored == read(rlds).read(1).columns["observation/top"].payloads()
    assert stored[0].startswith(b"\xff\xd8") and not losses


@pytest.mark.parametrize("images", [None, "video"])
def test_lossless_keeps_every_pixel(tmp_path, convert, read, images):
    frames = np.random.default_rng(0).integers(0, 256, (4, 9, 11, 3), np.uint8)
    output, _ = convert(one_episode(tmp_path, image=frames), fps=10, lossless=True, images=images)
    assert files.read_info(output)["features"][IMAGE]["dtype"] == (images or "image")
    assert np.array_equal(read(output).read(0).columns[IMAGE], frames)
    assert not read(output).schema.fields[IMAGE].lossy


@pytest.mark.parametrize(("size", "codec"), [((16, 16), "h264"), ((15, 9), "h264"), ((65, 97), "av1")])
def test_tiny_and_odd_frames(tmp_path, convert, size, codec):
    output, _ = convert(one_episode(tmp_path, image=np.zeros((4, *size, 3), np.uint8)), fps=10)
    assert files.read_info(output)["features"][IMAGE]["info"]["video.codec"] == codec


def test_codec_and_quality_are_obeyed(tmp_path, convert):
    source = one_episode(tmp_path, image=np.random.default_rng(0).integers(0, 256, (4, 32, 32, 3), np.uint8))
    outputs = [convert(source, fps=10, video_codec="hevc", crf=crf)[0] for crf in (10, 45)]
    fine, coarse = (sum(map(len, packets(files.v3_video(output, key=IMAGE)))) for output in outputs)
    assert fine > 3 * coarse
    for options in ({"video_codec": "vp6"}, {"crf": 99}, {"crf": 9, "images": "frames"}, {"crf": 9, "lossless": True}):
        with pytest.raises(UsageError):
            convert(source, fps=10, **options)


def test_bytes_kept_as_floats_become_video_or_an_error(tmp_path, convert):
    episodes = [{"image": np.full((2, 32, 32, 3), value, np.float32)} for value in (200, 0.5)]
    source = save_episodes(tmp_path / "a", episodes)
    assert files.read_info(convert(source, fps=10, episodes="0")[0])["features"][IMAGE]["dtype"] == "video"
    with pytest.raises(DataError, match=r"episode 1.*0\.5 cannot be stored as uint8"):
        convert(source, fps=10)


@pytest.mark.parametrize("images", ["video", "frames"])
def test_image_statistics_do_not_overflow(tmp_path, convert, images):
    frames = np.zeros((4, 32, 32, 3), np.uint8)
    frames[2:] = 255
    found = statistics(convert(one_episode(tmp_path, image=frames), fps=10, images=images)[0])[IMAGE]
    assert found["mean"] == found["std"] == [[[0.5]]] * 3
    assert (found["q01"], found["q99"], found["count"]) == ([[[0]]] * 3, [[[1]]] * 3, [4])


@pytest.mark.parametrize(("to", "options"), [("lerobot", {"shard_size": 2}), ("lerobot-v2", {})])
def test_quantiles_are_those_of_the_whole_dataset(tmp_path, convert, to, options):
    random = np.random.default_rng(0)
    actions = [random.normal(10 * e, 1 + e, (length, 3)) for e, length in enumerate([300, 1, 20, 77, 5])]
    output, _ = convert(save_episodes(tmp_path / "a", [{"action": a} for a in actions]), to, fps=10, **options)
    lines = output / "meta/episodes_stats.jsonl"
    if lines.exists():
        third = json.loads(lines.read_text().splitlines()[3])["stats"]["action"]
    else:
        third = {name.split("/")[-1]: v for name, v in files.episode_list(output)[3].items() if "stats/action" in name}
    for found, rows in ((statistics(output)["action"], np.concatenate(actions)), (third, actions[3])):
        expected = {name: getattr(rows, name)(axis=0) for name in ("min", "max", "mean", "std")}
        expected |= {f"q{n:02d}": np.quantile(rows, n / 100, axis=0) for n in (1, 10, 50, 90, 99)}
        count = {"count": [len(rows)]} if to == "lerobot" or found is third else {}  # GR00T cannot read it.
        assert found == {**count, **{name: pytest.approx(v.tolist()) for name, v in expected.items()}}


def test_statistics_leave_out_nan(tmp_path, convert):
    output, _ = convert(one_episode(tmp_path, action=np.array([[np.nan], [1], [np.inf], [3]])), fps=10)
    assert statistics(output)["action"]["mean"] == files.episode_list(output)[0]["stats/action/q50"] == [2]


def test_an_episode_of_many_windows_equals_one_of_a_single_window(tmp_path, convert, monkeypatch):
    source = save_episodes(tmp_path / "a")
    whole, _ = convert(source, fps=10, images="frames")
    monkeypatch.setattr("episodio.formats.lerobot.blocks.WINDOW_BYTES", 15_000)
    windowed, _ = convert(source, fps=10, images="frames")
    assert files.stored_rows(windowed) == files.stored_rows(whole)
    for ours, theirs in zip(files.episode_list(windowed), files.episode_list(whole), strict=True):
        assert all(np.allclose(ours[name], theirs[name]) for name in theirs if name.startswith("stats/"))


@pytest.mark.parametrize("to", VERSIONS)
def test_bytes_do_not_depend_on_the_workers(tmp_path, convert, to):
    source = save_episodes(tmp_path / "a")
    outputs = [convert(source, to, fps=10, workers=workers)[0] for workers in (1, 3)]
    one, other = ({f.relative_to(o): f.read_bytes() for f in o.rglob("*") if f.is_file()} for o in outputs)
    assert one == other


def test_a_flipped_bit_in_our_data_file_is_found(tmp_path, convert):
    values = np.random.default_rng(0).random((4, 2), np.float32)
    output, _ = convert(one_episode(tmp_path, action=values), fps=10)
    path = output / "data/chunk-000/file-000.parquet"
    path.write_bytes(path.read_bytes().replace(values[1].tobytes(), (-values[1]).tobytes(), 1))
    with pytest.raises(DataError, match="checksum"):
        convert(output)


def test_overwriting_leaves_no_stale_file(tmp_path):
    source, output = files.save_v2(tmp_path / "a"), tmp_path / "out"
    episodio.convert(source, output, to="lerobot", shard_size=1, progress=False)
    episodio.convert(source, output, to="lerobot", overwrite=True, progress=False)
    assert not list(output.rglob("file-001.*"))
    assert files.shown_numbers(output) == files.numbers_of((4, 6, 3))
