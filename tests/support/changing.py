"""Judging a LeRobot dataset that was changed, with PyArrow and PyAV alone."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import lerobot_files as files
from support.frames import frame_numbers, numbered_frames
from support.videos import read_video


def stamps(root, pattern="*"):
    """They change if a file is written, or put in another's place."""
    found = (file for file in root.rglob(pattern) if file.is_file())
    return {file.relative_to(root).as_posix(): (file.stat().st_ino, file.stat().st_mtime_ns) for file in found}


def is_v2(root):
    return files.read_info(root)["codebase_version"].startswith("v2")


def all_rows(root):
    return [row for file in sorted(root.glob("data/*/*.parquet")) for row in pq.read_table(file).to_pylist()]


def row_tasks(root):
    if is_v2(root):
        texts = [json.loads(line)["task"] for line in (root / "meta/tasks.jsonl").read_text().splitlines()]
    else:
        texts = pq.read_table(root / "meta/tasks.parquet").drop_columns("task_index")[0].to_pylist()
    return [texts[row["task_index"]] for row in all_rows(root)]


def assert_holds(root, episodes):
    """Each episode is the numbers of its rows, which its frames, the totals and the statistics must bear out."""
    rows, info, numbers = all_rows(root), files.read_info(root), np.concatenate(episodes)
    assert [row["observation.state"][0] for row in rows] == numbers.tolist()
    places = [(number, frame) for number, own in enumerate(episodes) for frame in range(len(own))]
    assert [(row["episode_index"], row["frame_index"]) for row in rows] == places
    assert [row["index"] for row in rows] == list(range(len(rows)))
    assert (info["total_episodes"], info["total_frames"]) == (len(episodes), len(rows))
    if is_v2(root):
        shown = [frame_numbers(read_video(file)) for file in sorted(root.glob("videos/*/*/*.mp4"))]
    else:
        usual = {"data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"}
        usual["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        assert usual.items() <= info.items()
        assert files.state_numbers(root) == [list(own) for own in episodes]
        shown = files.shown_numbers(root)
    assert shown == [list(own) for own in episodes]
    stats = json.loads((root / "meta/stats.json").read_text())
    expected = {"min": numbers.min(), "max": numbers.max(), "mean": numbers.mean(), "std": numbers.std()}
    expected |= {"q01": np.quantile(numbers, 0.01), "q90": np.quantile(numbers, 0.9)}
    assert {name: stats["observation.state"][name][0] for name in expected} == pytest.approx(expected)
    assert stats["index"]["max"] == [len(rows) - 1]
    mean = numbered_frames(numbers).mean(axis=(0, 1, 2)) / 255
    assert np.ravel(stats[files.CAMERA]["mean"]) == pytest.approx(mean, abs=0.02)


def save(root, version, lengths=(4, 6, 3), first=0, **more):
    """As another program would: with no manifest and no statistics."""
    if version == "v2":
        return files.save_v2(root, lengths, first, **more)
    files.save_v3(root, lengths, first, **more)
    paths = {"data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"}
    paths["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    files.edit_info(root, lambda info: info.update(paths))
    return root
