"""The official library opens our output, and writes our input."""

from types import SimpleNamespace

import numpy as np
import pytest
from support import episodes as made
from support import lerobot_files as files
from support.frames import frame_number, frame_numbers
from support.oracle import OracleError
from support.videos import packets

import episodio

pytestmark = pytest.mark.conformance

STEPS = [(episode, step) for episode, length in enumerate(made.LENGTHS) for step in range(length)]
IMAGE, DEPTH = "observation.images.image", "observation.images.depth"
AXES = ["height", "width", "channels"]


@pytest.fixture(params=["lerobot", "lerobot-v2"])
def official(request, oracle):
    call = oracle(request.param.replace("-", "_"))
    return SimpleNamespace(
        format=request.param,
        read=lambda *arguments, **options: call("with_lerobot.read", *arguments, **options),
        write=lambda *arguments, **options: call("with_lerobot.write", *arguments, **options),
    )


def number_in(row, key=IMAGE):
    return frame_number(row[key].transpose(1, 2, 0) * 255)


@pytest.mark.parametrize(
    "options",
    [{}, {"images": "frames"}, {"video_codec": "h264"}, {"video_codec": "hevc"}, {"images": "video", "lossless": True}],
    ids=str,
)
def test_each_row_of_our_output_holds_its_own_values(tmp_path, convert, official, options):
    rollover = {"shard_size": 4} if official.format == "lerobot" else {}
    output, _ = convert(made.save_episodes(tmp_path / "a"), official.format, fps=12.5, **options, **rollover)
    rows, statistics = official.read(output, delta_timestamps={"action": [0, 1 / 12.5]})
    assert len(rows) == len(STEPS)
    for row, (episode, step) in zip(rows, STEPS, strict=True):
        following = min(step + 1, made.LENGTHS[episode] - 1)
        assert (row["episode_index"], row["frame_index"], row["task"]) == (episode, step, made.task(episode))
        assert number_in(row) == 64 * episode + step == number_in(row, "observation.images.wrist") - 2048
        assert np.array_equal(row["action"][:, :3], made.coded(3, episode, [step, following], 3))
        assert row["next.reward"] == made.coded(5, episode, [step])[0]
        depth = made.depths(episode, [step])[0, ..., 0]
        assert np.array_equal(row[DEPTH][0], depth if official.format == "lerobot" else depth.view(np.int16))
    assert statistics[IMAGE]["mean"].shape == (3, 1, 1)
    assert statistics["next.reward"]["mean"] == pytest.approx(np.mean([row["next.reward"] for row in rows]))


def test_unusual_fields_load(tmp_path, convert, official):
    random = np.random.default_rng(0)
    columns = {
        "action": np.ones((3, 1), np.float32),
        "reward": np.arange(3.0),
        "image": made.frames(0, 0, range(3), 17, 23),
        "wide_image": made.frames(0, 0, range(3), 65, 97),
        "grey_image": np.full((3, 6, 8), 51, np.uint8),
        "rgba_image": np.full((3, 6, 8, 4), 51, np.uint8),
        "depth": random.random((3, 6, 8), np.float32),
        "image_embedding": random.random((3, 5), np.float32),
        "infos/matrix": random.random((3, 2, 3, 2), np.float32),
        "infos/note": np.array(["a", "é", ""]),
    }
    output, _ = convert(made.save_episodes(tmp_path / "a", [columns] * 2), official.format, fps=30)
    row = official.read(output)[0][4]
    assert (row["task"], row["infos.note"], row["next.reward"], row["action"]) == ("", "é", 1, 1)
    assert number_in(row) == number_in(row, "observation.images.wide_image") == 1
    assert row["observation.images.grey_image"] == pytest.approx(np.full((1, 6, 8), 0.2))
    assert np.array_equal(row[DEPTH][0], columns["depth"][1])
    assert np.array_equal(row["infos.matrix"], columns["infos/matrix"][1])
    assert np.array_equal(row["observation.image_embedding"], columns["image_embedding"][1])


def test_copied_clips_with_b_frames_and_episode_values_load(tmp_path, convert, official):
    source = files.save_v2(tmp_path / "a", (9, 1, 14), x264_params="b-adapt=0:bframes=3:scenecut=0")
    listed = source / "meta/episodes.jsonl"
    listed.write_text(listed.read_text().replace('"length"', '"goal": [1.5, 2], "by": "me", "length"'))
    rows, _ = official.read(convert(source, official.format)[0])
    assert [number_in(row, files.CAMERA) for row in rows] == list(range(24))


def test_we_read_and_copy_what_it_writes(tmp_path, convert, read, official):
    features = {
        IMAGE: {"dtype": "video", "shape": (48, 64, 3), "names": AXES},
        "observation.images.wrist": {"dtype": "image", "shape": (48, 64, 3), "names": AXES},
        "observation.matrix": {"dtype": "float32", "shape": (2, 3), "names": None},
        "action": {"dtype": "float32", "shape": (3,), "names": ["x", "y", "z"]},
        "next.reward": {"dtype": "float32", "shape": (1,), "names": None},
    }
    episodes = [
        {
            IMAGE: made.frames(0, number, range(length)),
            "observation.images.wrist": made.frames(1, number, range(length)),
            "observation.matrix": made.coded(1, number, range(length), 6).reshape(-1, 2, 3),
            "action": made.coded(3, number, range(length), 3),
            "next.reward": made.coded(5, number, range(length), 1),
            "task": [made.task(number + step // 4) for step in range(length)],
        }
        for number, length in enumerate([5, 3, 6])
    ]
    official.write(source := tmp_path / "a", 10, features, episodes)
    other, losses = convert(source, "lerobot-v2" if official.format == "lerobot" else "lerobot")
    assert packets(*sorted(other.rglob("*.mp4"))) == packets(*sorted(source.rglob("*.mp4"))) and not losses
    for dataset in (source, other):
        for found, written in zip(read(dataset), episodes, strict=True):
            assert found.columns.keys() == written.keys()
            assert frame_numbers(found.columns[IMAGE]) == frame_numbers(written[IMAGE])
            for key in written.keys() - {IMAGE}:
                assert np.array_equal(np.squeeze(np.asarray(found.columns[key])), np.squeeze(written[key]))


@pytest.mark.parametrize("storage", ["image", "video"])
def test_its_depth_reads_as_it_reads_it(tmp_path, convert, read, oracle, storage):
    call, source = oracle("lerobot"), tmp_path / "a"
    features = {DEPTH: {"dtype": storage, "shape": (48, 64, 1), "names": AXES, "info": {"is_depth_map": True}}}
    call("with_lerobot.write", source, 10, features, [{DEPTH: made.depths(0, range(4)) // 7, "task": ["x"] * 4}] * 2)
    theirs = np.stack([row[DEPTH][0] for row in call("with_lerobot.read", source)[0]])
    ours = np.concatenate([episode.columns[DEPTH] for episode in read(source)])[..., 0]
    assert np.abs(ours - theirs).max() <= (storage == "video")  # It works in float32, and may round the other way.
    assert np.array_equal([row[DEPTH][0] for row in call("with_lerobot.read", convert(source)[0])[0]], theirs)


def test_its_tools_edit_our_output(tmp_path, convert, read, oracle):
    call = oracle("lerobot")
    ours, _ = convert(made.save_episodes(tmp_path / "a"), fps=10, shard_size=4, drop=["observation/wrist"])
    call("with_lerobot.merge", [str(ours)] * 2, tmp_path / "merged")
    call("with_lerobot.delete_episodes", ours, [1, 2], tmp_path / "fewer")
    numbers = [[64 * episode + step for step in range(length)] for episode, length in enumerate(made.LENGTHS)]
    for name, expected in (("merged", numbers * 2), ("fewer", numbers[:1] + numbers[3:])):
        assert [frame_numbers(episode.columns[IMAGE]) for episode in read(tmp_path / name)] == expected


@pytest.mark.parametrize("has_matrix", [True, False])
def test_a_copy_of_all_that_it_can_write_is_its_equal(tmp_path, convert, read, oracle, has_matrix):
    call, source = oracle("lerobot"), tmp_path / "a"
    features = {
        IMAGE: {"dtype": "video", "shape": (48, 64, 3), "names": ["height", "width", "channel"]},
        "observation.images.wrist": {"dtype": "image", "shape": (48, 64, 3), "names": AXES},
        DEPTH: {"dtype": "video", "shape": (48, 64, 1), "names": AXES, "info": {"is_depth_map": True}},
        "observation.matrix": {"dtype": "float32", "shape": (2, 3), "names": ["row", "column"]},
        "action": {"dtype": "float32", "shape": (3,), "names": ["motors"]},
        "grip": {"dtype": "float32", "shape": (1,), "names": ["grip"]},
        "next.done": {"dtype": "bool", "shape": (1,), "names": None},
        "note": {"dtype": "string", "shape": (1,), "names": None},
    }
    episodes = [
        {
            IMAGE: made.frames(0, number, range(length)),
            "observation.images.wrist": made.frames(1, number, range(length)),
            DEPTH: made.depths(number, range(length)) // 7,
            "observation.matrix": made.coded(1, number, range(length), 6).reshape(-1, 2, 3),
            "action": made.coded(3, number, range(length), 3),
            "grip": made.coded(5, number, range(length), 1),
            "next.done": np.arange(length)[:, None] == length - 1,
            "note": [f"step {step}" for step in range(length)],
            "task": [made.task(number)] * length,
        }
        for number, length in enumerate([4, 4, 6])  # After an odd length, lerobot cannot seek in its own depth video.
    ]
    if not has_matrix:
        for holder in (features, *episodes):
            del holder["observation.matrix"]
    call("with_lerobot.write", source, 10, features, episodes)
    call("with_lerobot.annotate", source)
    ours, losses = convert(source, lossless=True, verify=True)
    np.testing.assert_equal(call("with_lerobot.read", ours)[0], call("with_lerobot.read", source)[0])
    assert files.read_info(ours) == files.read_info(source) and not losses
    assert call("with_lerobot.scores", ours, "progress") == call("with_lerobot.scores", source, "progress")
    last = call("with_lerobot.scores", convert(source, episodes="2")[0], "progress")
    assert last == {"index": [0, 2], "episode_index": [0, 0], "frame_index": [0, 2], "value": [2, 2.5]}
    if has_matrix:  # lerobot cannot merge its own dataset either.
        with pytest.raises(OracleError, match="PandasArrayExtensionDtype"):
            call("with_lerobot.merge", [str(source), str(source)], tmp_path / "merged")
        return
    call("with_lerobot.merge", [str(source), str(ours)], tmp_path / "merged")
    call("with_lerobot.delete_episodes", tmp_path / "merged", [1], tmp_path / "fewer")
    firsts = [frame_numbers(episode.columns[IMAGE])[0] for episode in read(tmp_path / "fewer")]
    assert firsts == [0, 128, 0, 64, 128]
    for root in (source, ours, tmp_path / "merged", tmp_path / "fewer"):
        assert episodio.check(root)["ok"]
