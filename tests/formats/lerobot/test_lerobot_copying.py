"""From LeRobot to LeRobot: merging, resharding, dropping episodes and changing version."""

import errno
import json

import numpy as np
import pytest
from support import lerobot_files as files
from support.frames import frame_numbers
from support.lerobot_files import CAMERA, numbers_of, save_v2, save_v3, shown_numbers, state_numbers, v2_video
from support.outputs import snapshot
from support.videos import packets, read_video, write_video

import episodio
from episodio import DataError


def videos(root):
    return sorted(root.glob("videos/**/*.mp4"))


@pytest.fixture(autouse=True)
def quiet_encoder(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")


def test_offsets_restart_in_each_video_file_of_a_merge(tmp_path, convert):
    sources = [save_v3(tmp_path / "a", (4, 6, 2)), save_v3(tmp_path / "b", (2, 4, 5), first=100)]
    output, losses = convert(sources, shard_size=2)
    expected = numbers_of((4, 6, 2)) + numbers_of((2, 4, 5), 100)
    assert len(videos(output)) == 3
    assert shown_numbers(output) == state_numbers(output) == expected
    assert packets(*videos(output)) == packets(*videos(sources[0]), *videos(sources[1]))
    assert not losses


def test_copied_video_keeps_to_a_size_in_bytes(tmp_path, convert):
    source = save_v2(tmp_path / "a", (40,) * 6)
    limit = 4 * max(video.stat().st_size for video in videos(source))
    output, _ = convert(source, shard_size=f"{limit}B")
    assert 1 < len(videos(output)) < 6
    assert max(video.stat().st_size for video in videos(output)) <= limit


def test_a_merge_resumes_between_reading_and_copying(tmp_path, cli, monkeypatch):
    """The packets are still in the sources then, and only receipts say where."""
    sources = [save_v3(tmp_path / "a"), save_v3(tmp_path / "b", first=100)]
    cli("merge", *sources, "-o", tmp_path / "calm")

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("episodio.formats.lerobot.video.clone_file", fail)
        cli("merge", *sources, "-o", tmp_path / "resumed", status=1)
    assert not list(tmp_path.glob(".resumed*/parts/*.mp4"))
    assert "Resuming" in cli("merge", *sources, "-o", tmp_path / "resumed", "--engine", "processes").err
    assert snapshot(tmp_path / "resumed") == snapshot(tmp_path / "calm")


def test_a_merge_numbers_files_and_tasks_afresh(tmp_path, convert, read):
    sources = [save_v3(tmp_path / "a", data_files=[0, 0, 1]), save_v3(tmp_path / "b", first=100)]
    output, _ = convert(sources)
    assert len(list(output.glob("data/*/*"))) == 1
    assert state_numbers(output) == numbers_of((4, 6, 3)) + numbers_of((4, 6, 3), 100)
    assert [e.columns["task"][0] for e in read(output)] == [files.task_of(e, f) for f in (0, 100) for e in range(3)]


@pytest.mark.parametrize("size", [2, "450B"])
def test_the_episode_that_starts_a_file_is_listed_under_it(tmp_path, convert, size):
    output, _ = convert(save_v2(tmp_path / "a", (8, 8, 8)), shard_size=size)
    assert [row["data/file_index"] for row in files.episode_list(output)] == [0, 0, 1]
    assert state_numbers(output) == shown_numbers(output) == numbers_of((8, 8, 8))


def test_files_roll_over_into_chunk_folders(tmp_path, convert, monkeypatch):
    monkeypatch.setattr("episodio.formats.lerobot.layout.CHUNK_SIZE", 2)
    source = save_v2(tmp_path / "a")
    files.edit_info(source, lambda info: info.update(chunks_size=1000))
    output, _ = convert(source, shard_size=1)
    assert (output / "data/chunk-001/file-000.parquet").is_file()
    assert state_numbers(output) == shown_numbers(output) == numbers_of((4, 6, 3))
    assert (convert(output, "lerobot-v2")[0] / "data/chunk-001/episode_000002.parquet").is_file()


def test_feature_metadata_survives_a_merge_or_is_reported(tmp_path, convert):
    sources = [save_v3(tmp_path / name) for name in "ab"]
    for source in sources:
        for key in ("action", "index"):
            extras = {"fps": 30, "unit": "rad", "sensor": source.name}
            files.edit_info(source, lambda info, key=key, extras=extras: info["features"][key].update(extras))
    output, losses = convert(sources)
    info = files.read_info(output)
    assert info["features"]["action"] == {"dtype": "float32", "shape": [1], "names": None, "fps": 30, "unit": "rad"}
    assert info["features"]["index"]["unit"] == "rad"
    assert info["features"]["observation.state"]["names"] == {"motors": ["number", "half"]}
    assert info["robot_type"] == "arm"
    assert "action: the sources disagree on its 'sensor' ('a' against 'b')" in losses


@pytest.mark.parametrize("fps", [30, 30000 / 1001, 12.5])
def test_time_does_not_drift_over_many_episodes(tmp_path, convert, fps):
    lengths = [1 + episode * 7 % 5 for episode in range(60)]
    source = save_v2(tmp_path / "a", lengths, preset="ultrafast")
    files.edit_info(source, lambda info: info.update(fps=fps))
    output, _ = convert(source, keep=[CAMERA])
    assert len(videos(output)) == 1
    assert shown_numbers(output) == numbers_of(lengths)


def test_cuts_are_copied_on_keyframes_and_encoded_again_off_them(tmp_path, convert):
    source = save_v3(tmp_path / "a", (4, 3, 5))
    output, losses = convert(source, "lerobot-v2")
    assert [frame_numbers(read_video(path)) for path in videos(output)] == numbers_of((4, 3, 5))
    assert packets(*videos(output)[:2]) == packets(*videos(source))[:7]
    assert "encoded again as h264" in losses and "in 1 episode" in losses
    with pytest.raises(DataError, match=r"episode 2.*--lossless cannot be met"):
        convert(source, "lerobot-v2", lossless=True)


def test_dropping_an_episode_keeps_the_packets_of_the_rest(tmp_path, convert):
    source = save_v3(tmp_path / "a", codec="libsvtav1")
    output, losses = convert(source, episodes="0,2")
    stored = packets(*videos(source))
    assert packets(*videos(output)) == stored[:4] + stored[10:]
    assert shown_numbers(output) == [[0, 1, 2, 3], [10, 11, 12]]
    assert not losses


def test_clips_with_b_frames_join_and_part_unchanged(tmp_path, convert):
    source = save_v2(tmp_path / "a", (9, 14), x264_params="b-adapt=0:bframes=3:scenecut=0")
    joined, _ = convert(source, lossless=True)
    assert shown_numbers(joined) == numbers_of((9, 14))
    parted, _ = convert(joined, "lerobot-v2", lossless=True)
    assert [packets(path) for path in videos(parted)] == [packets(path) for path in videos(source)]


def test_two_codecs_for_one_camera_are_found_at_planning(tmp_path, convert):
    sources = [save_v2(tmp_path / "a"), save_v2(tmp_path / "b", first=100, codec="libsvtav1")]
    with pytest.raises(DataError, match=r"av1, h264 video.*--video-codec"):
        convert(sources, dry_run=True)
    output, losses = convert(sources, video_codec="av1")
    assert "encoded as av1 video" in losses
    assert shown_numbers(output) == numbers_of((4, 6, 3)) + numbers_of((4, 6, 3), 100)
    assert packets(*videos(output))[13:] == packets(*videos(sources[1]))


def test_streams_with_other_settings_get_their_own_file(tmp_path, convert):
    sources = [save_v2(tmp_path / "a"), save_v2(tmp_path / "b", first=100, profile="baseline")]
    output, losses = convert(sources)
    assert len(videos(output)) == 2 and not losses
    assert shown_numbers(output) == numbers_of((4, 6, 3)) + numbers_of((4, 6, 3), 100)


def test_a_stride_is_planned_as_a_transcode(tmp_path, convert):
    output, losses = convert(save_v2(tmp_path / "a"), stride=2)
    assert files.read_info(output)["fps"] == 15
    assert shown_numbers(output) == state_numbers(output) == [[0, 2], [4, 6, 8], [10, 12]]
    assert "encoded as av1 video at CRF 30" in losses


def test_the_plan_of_a_trim_does_not_promise_a_copy(tmp_path):
    source = save_v3(tmp_path / "a", (4, 6))
    for trim in ("1:", None):
        plan = episodio.convert(source, tmp_path / "b", trim=trim, dry_run=True).plan
        assert ("remux, or encode again" in plan) == bool(trim)


def test_depth_video_keeps_its_bits_and_scale(tmp_path, convert, read):
    source = save_v2(tmp_path / "a", (3,))
    codes = np.broadcast_to(np.array([0, 2048, 4095], np.uint16)[:, None, None], (3, 48, 64)).copy()
    write_video(v2_video(source, 0), codes, 30, "libx265", "gray12le", x265_params="lossless=1:log-level=none")
    scale = {"video.depth_min": 1.0, "video.depth_max": 5.095, "video.use_log": False, "is_depth_map": True}
    files.edit_info(source, lambda info: info["features"][CAMERA].update(shape=[48, 64, 1], info=scale))
    output, losses = convert(source)
    assert packets(*videos(output)) == packets(*videos(source)) and not losses
    assert files.read_info(output)["features"][CAMERA]["info"].items() >= scale.items()
    for dataset in (output, convert(output, "lerobot-v2")[0]):
        assert np.asarray(read(dataset).read(0).columns[CAMERA])[:, 5, 5, 0].tolist() == [1000, 3048, 5095]


def test_annotations_and_modality_follow_the_renumbered_tasks(tmp_path, convert):
    source = save_v2(tmp_path / "a", (2, 2))
    modality = {"state": {"arm": {"start": 0, "end": 2}}, "video": {"top": {}}, "annotation": {"human.step": {}}}
    (source / "meta/modality.json").write_text(json.dumps(modality))
    for episode in range(2):
        files.edit_table(files.v2_data(source, episode), **{"annotation.human.step": [0, 1]})
    output, _ = convert(convert(source, episodes="1")[0], "lerobot-v2")
    tasks = [json.loads(line)["task"] for line in (output / "meta/tasks.jsonl").read_text().splitlines()]
    numbers = files.pq.read_table(files.v2_data(output, 0))["annotation.human.step"].to_pylist()
    assert [tasks[number] for number in numbers] == [files.task_of(0), files.task_of(1)] != tasks
    assert json.loads((output / "meta/modality.json").read_text()) == modality
    blind, _ = convert(source, "lerobot-v2", drop=[CAMERA])
    assert json.loads((blind / "meta/modality.json").read_text()) == modality | {"video": {}}


def test_a_store_works_as_source_and_destination(tmp_path, convert):

    source = save_v2(tmp_path / "a")
    episodio.convert(source, f"memory://{tmp_path.name}/v3", to="lerobot", progress=False)
    output, _ = convert(f"memory://{tmp_path.name}/v3")
    assert shown_numbers(output) == state_numbers(output) == numbers_of((4, 6, 3))
