"""The real recorder, stopped at each of its steps. The real loader and tools judge what `repair` makes of that."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from support import killed

import episodio
from episodio import DataError

pytestmark = pytest.mark.conformance

ROLLING = {"metadata_buffer_size": 2, "data_files_size_in_mb": 0.004, "video_files_size_in_mb": 0.0025}
SESSIONS = {
    "three cameras": (killed.features(top="video", wrist="video", side="image"), [3, 4, 2], {}),
    "files roll over": (killed.features(top="video"), [3, 3, 3, 3, 3], ROLLING),
    "streaming": (killed.features(top="video", wrist="video"), [3, 3, 4], {"streaming_encoding": True}),
    "no camera": (killed.features(), [2] * 12, {}),
    "across disks": (killed.features(top="video"), [3, 4], {"is_across_disks": True}),
}


@pytest.fixture
def recorder(oracle):
    return lambda function, *arguments, version="lerobot", **options: oracle(version, forks=True)(
        f"with_lerobot_recorder.{function}", *arguments, **options
    )


def episodes_of(features, lengths):
    return [killed.episode(number, length, features) for number, length in enumerate(lengths)]


def contents(root):
    return {file: file.read_bytes() for file in root.rglob("*") if file.is_file()}


def rescue(source, output, episodes, like):
    """Checks the result with our own reader, which is quick."""
    before, info = contents(source), source / "meta/info.json"
    result = episodio.repair(source, output, like=None if info.stat().st_size else like, progress=False, workers=1)
    saved = [episodes[number] for number in result.saved]
    if any("unknown task" in loss for loss in result.losses):
        assert (source / "meta/tasks.parquet").stat().st_size <= 4
        saved = [{key: values for key, values in episode.items() if key != "task"} for episode in saved]
    killed.assert_rows(killed.rows_of(episodio.open(output)), saved)
    assert contents(source) == before and not [*output.glob("images"), *output.glob("tmp*")]
    return SimpleNamespace(numbers=result.saved, lost=result.lost, episodes=saved, output=output, losses=result.losses)


def rescue_each(tmp_path, steps, episodes, like, earlier=0, is_streaming=False):
    """Every episode whose rows were written must come back. Gives one result for each different outcome."""
    results = {}
    for snapshot in sorted((tmp_path / "snapshots").iterdir(), key=lambda path: int(path.name)):
        step = int(snapshot.name)
        event, _, saved = steps[step]
        has_rows = sum(event == "write_table" and bool(is_data) for event, is_data, _ in steps[:step])
        if not earlier + has_rows:
            with pytest.raises(DataError, match="no episode can be saved"):
                episodio.repair(snapshot, tmp_path / "nothing", progress=False)
            continue
        try:
            result = rescue(snapshot, tmp_path / f"repaired {step}", episodes, like)
        except DataError as error:  # Only the frames that a camera's thread had not yet encoded are past saving.
            assert "its frames are not in the videos" in str(error) and is_streaming and not earlier + saved, steps[
                step
            ]
            continue
        if event == "copy":
            assert {*result.numbers, *result.lost} == set(range(has_rows))
            assert all("temporary folder" in reason for reason in result.lost.values())
        elif is_streaming:
            assert result.numbers in (list(range(saved)), list(range(has_rows))), steps[step]
            assert {*result.numbers, *result.lost} >= set(range(has_rows))
        else:
            assert result.numbers == list(range(earlier + has_rows)), steps[step]
        results[tuple(result.numbers), tuple(loss for loss in result.losses if "not saved" not in loss)] = result
    return list(results.values())


def judge(recorder, result, features, tmp_path):
    """LeRobot loads it, records into it, and edits it."""
    more, output = killed.episode(20, 3, features), result.output
    recorder("record", output, None, [more])
    recorder("edit", output, merged := tmp_path / "merged", fewer := tmp_path / "fewer")
    killed.assert_rows(recorder("read", merged), [*result.episodes, more] * 2)
    killed.assert_rows(recorder("read", fewer), [*result.episodes[1:], more])


@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_stopped_at_each_step(tmp_path, recorder, name):
    features, lengths, options = SESSIONS[name]
    episodes, whole = episodes_of(features, lengths), tmp_path / "whole"
    steps = recorder("record", whole, features, episodes, snapshots=str(tmp_path / "snapshots"), **options)
    results = rescue_each(tmp_path, steps, episodes, whole, is_streaming=name == "streaming")
    for result in results:
        killed.assert_rows(recorder("read", result.output), result.episodes)
    judge(recorder, results[len(results) // 2], features, tmp_path)
    if options is ROLLING:
        assert all(len(list(whole.glob(f"{place}/*/*"))) > 1 for place in ("data", "videos/*", "meta/episodes"))


@pytest.mark.parametrize("is_ours", [False, True])
def test_a_resumed_session_stopped_at_each_step(tmp_path, recorder, is_ours):
    features, root = killed.features(top="video", side="image"), tmp_path / "whole"
    episodes = episodes_of(features, [3, 3, 3, 3])
    recorder("record", first := tmp_path / "first", features, episodes[:2])
    episodio.convert(first, root, progress=False) if is_ours else shutil.copytree(first, root)
    steps = recorder("record", root, None, episodes[2:], snapshots=str(tmp_path / "snapshots"))
    results = rescue_each(tmp_path, steps, episodes, first, earlier=2)
    for result in results:
        killed.assert_rows(recorder("read", result.output), result.episodes)
    judge(recorder, results[-2], features, tmp_path)


def test_real_kills(tmp_path, recorder):
    features, lengths, _ = SESSIONS["three cameras"]
    episodes, random = episodes_of(features, lengths), np.random.default_rng(0)
    steps = recorder("record", whole := tmp_path / "whole", features, episodes)
    first = next(at for at, (_, _, saved) in enumerate(steps) if saved)
    for step in np.linspace(first, len(steps) - 2, 12).astype(int).tolist():
        root, delay = tmp_path / f"killed {step}", float(random.choice([0, 0.001, 0.004, 0.02]))
        saved = recorder("record", root, features, episodes, kill_at=(step, delay))[-1][2]
        result = rescue(root, tmp_path / f"repaired {step}", episodes, whole)
        assert result.numbers in (list(range(saved)), list(range(saved + 1)))
        killed.assert_rows(recorder("read", result.output), result.episodes)
    judge(recorder, result, features, tmp_path)


def test_a_frame_that_the_streaming_encoder_dropped_shifts_no_other(tmp_path, recorder):
    features = killed.features(top="video")
    episodes, options = episodes_of(features, [4] * 5), {"streaming_encoding": True, "is_finalised": False}
    recorder("record", tmp_path / "listed", features, episodes, drop=(1, 2), metadata_buffer_size=2, **options)
    result = rescue(tmp_path / "listed", tmp_path / "a", episodes, None)
    assert result.numbers == [0, 2, 3, 4] and "3 frames for 4 rows" in result.lost[1]
    judge(recorder, result, features, tmp_path)
    recorder("record", tmp_path / "unlisted", features, episodes, drop=(4, 2), metadata_buffer_size=3, **options)
    assert rescue(tmp_path / "unlisted", tmp_path / "b", episodes, None).numbers == [0, 1, 2]


def test_resuming_without_a_repair_writes_over_the_killed_session(tmp_path, recorder):
    features, root = killed.features(top="video"), tmp_path / "a"
    episodes = episodes_of(features, [3] * 6)
    recorder("record", root, features, episodes[:2])
    for session in (episodes[2:4], episodes[4:]):
        recorder("record", root, None, session, is_finalised=False)
    result = rescue(root, tmp_path / "b", episodes, None)
    assert (result.numbers, list(result.lost)) == ([0, 1, 4, 5], [2, 3])


def test_videos_that_were_left_for_a_batch_are_made(tmp_path, recorder):
    features = killed.features(top="video")
    episodes = episodes_of(features, [3, 4, 3])
    options = {"batch_encoding_size": 5, "metadata_buffer_size": 2, "is_finalised": False}
    recorder("record", tmp_path / "a", features, episodes, **options)
    result = rescue(tmp_path / "a", tmp_path / "b", episodes, None)
    assert result.numbers == [0, 1, 2]
    judge(recorder, result, features, tmp_path)


def test_long_episodes_and_depth(tmp_path, recorder):
    """Large images outgrow their column's dictionary, and many rows take several pages."""
    axes, random = ["height", "width", "channels"], np.random.default_rng(0)
    features = {
        "wide": {"dtype": "float32", "shape": (300,), "names": None},
        "observation.images.noise": {"dtype": "image", "shape": (24, 24, 3), "names": axes},
        "depth": {"dtype": "video", "shape": (48, 64, 1), "names": axes, "info": {"is_depth_map": True}},
        "pose": {"dtype": "float64", "shape": (2, 3), "names": None},
        "small": {"dtype": "uint8", "shape": (1,), "names": None},
    }
    episodes = [
        {
            "wide": random.random((length, 300), np.float32),
            "observation.images.noise": random.integers(0, 256, (length, 24, 24, 3), np.uint8),
            "depth": np.full((length, 48, 64, 1), 1000, np.uint16),
            "pose": random.random((length, 2, 3)),
            "small": random.integers(0, 256, (length, 1), np.uint8),
            "task": ["look"] * length,
        }
        for length in (1100, 3)
    ]
    steps = recorder("record", whole := tmp_path / "whole", features, episodes[1:])
    recorder("record", tmp_path / "a", features, episodes, is_finalised=False)
    first_save = next(at for at, (event, is_data, _) in enumerate(steps) if event == "write_table" and is_data)
    recorder("record", tmp_path / "early", features, episodes[1:], kill_at=(first_save + 1, 0))
    for name, expected in (("a", episodes), ("early", episodes[1:])):
        output = episodio.repair(tmp_path / name, tmp_path / f"{name} repaired", progress=False).output
        for episode, wanted in zip(episodio.open(output), expected, strict=True):
            for key in wanted.keys() - {"task"}:
                assert np.allclose(np.ravel(episode[key]), np.ravel(wanted[key]), 0, 2 * (key == "depth")), key
    assert len(recorder("read", tmp_path / "early repaired")) == len(recorder("read", whole))


def test_the_v2_recorder_stopped_at_each_step(tmp_path, recorder):
    features = killed.features(top="video")
    del features["note"], features["contacts"], features["next.done"]
    episodes = [{k: v for k, v in own.items() if k in (*features, "task")} for own in episodes_of(features, [3, 4])]
    snapshots, whole = tmp_path / "snapshots", tmp_path / "whole"
    steps = recorder("record", whole, features, episodes, snapshots=str(snapshots), version="lerobot_v2")
    results = {}
    for snapshot in snapshots.iterdir():
        if has_rows := sum(file.read_bytes().endswith(b"PAR1") for file in snapshot.glob("data/*/*")):
            result = rescue(snapshot, tmp_path / f"repaired {snapshot.name}", episodes, whole)
            assert result.numbers == list(range(has_rows)), steps[int(snapshot.name)]
            results[has_rows, tuple(result.losses)] = result
    for result in results.values():
        killed.assert_rows(recorder("read", result.output, version="lerobot_v2"), result.episodes)
