"""Faults in the numbers that LeRobot's loader trusts: `check` fails on each, and converting repairs or refuses it."""

import shutil

import numpy as np
import pytest
from support import lerobot_files as files
from support.frames import numbered_frames
from support.lerobot_files import (
    CAMERA,
    DATA,
    EPISODES,
    FROM,
    TASKS,
    TO,
    edit_info,
    edit_table,
    numbers_of,
    save_v2,
    save_v3,
    v2_data,
)
from support.videos import write_video

import episodio
from episodio import DataError

LENGTHS = (4, 4, 4)


def changed(file, **columns):
    return lambda root: edit_table(root / file, **columns)


def declared(**entries):
    return lambda root: edit_info(root, lambda info: info.update(entries))


def reordered(file, rows):
    return lambda root: files.pq.write_table(files.pq.read_table(root / file).take(rows), root / file)


def swapped(root):
    one, other = (v2_data(root, episode).read_bytes() for episode in (0, 2))
    v2_data(root, 0).write_bytes(other)
    v2_data(root, 2).write_bytes(one)


SECOND = "data/chunk-000/episode_000001.parquet"
REPAIRED = {
    "index restarts": (save_v3, changed(DATA, index=[0, 1, 2, 3] * 3)),
    "index from 1": (save_v3, changed(DATA, index=np.arange(12) + 1)),
    "frame_index runs on": (save_v3, changed(DATA, frame_index=np.arange(12))),
    "no frame_index": (save_v3, changed(DATA, frame_index=None)),
    "undeclared column": (save_v3, changed(DATA, extra=np.arange(12))),
    "bounds shifted": (save_v3, changed(EPISODES, dataset_from_index=[4, 8, 12], dataset_to_index=[8, 12, 16])),
    "one start wrong": (save_v3, changed(EPISODES, dataset_from_index=[0, 5, 8])),
    "ends inclusive": (save_v3, changed(EPISODES, dataset_to_index=[3, 7, 11])),
    "wrong data file": (save_v3, changed(EPISODES, **{"data/file_index": [0, 1, 0]})),
    "list out of order": (save_v3, reordered(EPISODES, [1, 0, 2])),
    "total_frames": (save_v3, declared(total_frames=11)),
    "no total_frames": (save_v3, declared(total_frames=None)),
    "total_episodes": (save_v3, declared(total_episodes=2)),
    "total_tasks": (save_v3, declared(total_tasks=1)),
    "tasks out of order": (save_v3, reordered(TASKS, [1, 0])),
    "tasks without an index": (save_v3, changed(TASKS)),
    "another task listed": (save_v3, changed(EPISODES, tasks=[["other"]] * 3)),
    "offset between frames": (save_v3, changed(EPISODES, **{FROM: np.array([0, 4.2, 8]) / 30})),
    "end too early": (save_v3, changed(EPISODES, **{TO: np.array([4, 5, 12]) / 30})),
    "v2 index": (save_v2, changed(SECOND, index=np.arange(4))),
    "v2 episode_index": (save_v2, changed(SECOND, episode_index=[0] * 4)),
    "v2 total_frames": (save_v2, declared(total_frames=99)),
}
REFUSED = {
    "rows shuffled": (save_v3, reordered(DATA, [0, 2, 1, *range(3, 12)])),
    "episode_index": (save_v3, changed(DATA, episode_index=[0] * 5 + [1] * 3 + [2] * 4)),
    "length": (save_v3, changed(EPISODES, length=[4, 3, 4])),
    "episodes lost": (save_v3, reordered(EPISODES, [0, 1])),
    "offset a frame late": (save_v3, changed(EPISODES, **{FROM: np.array([0, 5, 8]) / 30})),
    "offsets all 0": (save_v3, changed(EPISODES, **{FROM: [0.0] * 3})),
    "unlisted task": (save_v3, changed(DATA, task_index=[2] * 12)),
    "one number for two tasks": (save_v3, changed(TASKS, task_index=[0, 0])),
    "v2 files swapped": (save_v2, swapped),
}


def errors(root):
    return [finding["message"] for finding in episodio.check(root)["findings"] if finding["level"] == "error"]


@pytest.mark.parametrize("save", [save_v2, save_v3])
def test_sound_bookkeeping_passes(tmp_path, save):
    assert not errors(save(tmp_path, LENGTHS))


@pytest.mark.parametrize("fault", REPAIRED)
def test_a_fault_that_leaves_no_doubt_is_repaired(tmp_path, read, fault):
    save, plant = REPAIRED[fault]
    plant(root := save(tmp_path / "a", LENGTHS))
    assert errors(root)
    episodio.convert(root, output := tmp_path / "b", to="lerobot", lossless=True, progress=False)
    assert "converting repairs that" in (output / "episodio.json").read_text()
    assert files.state_numbers(output) == files.shown_numbers(output) == numbers_of(LENGTHS)
    assert [episode.columns["task"][0] for episode in read(output)] == list(map(files.task_of, range(3)))
    assert not errors(output)


@pytest.mark.parametrize("fault", REFUSED)
def test_any_other_is_refused(tmp_path, convert, fault):
    save, plant = REFUSED[fault]
    plant(root := save(tmp_path / "a", LENGTHS))
    assert errors(root)
    with pytest.raises(DataError):
        convert(root)


def test_frames_must_be_at_the_times_where_the_loader_looks(tmp_path):
    write_video(files.v2_video(save_v2(tmp_path / "slow", (4,)), 0), numbered_frames(range(4)), 25)
    edit_table(save_v3(tmp_path / "late", (4,)) / DATA, timestamp=np.arange(1, 5, dtype=np.float32) / 30)
    assert "not at the times" in errors(tmp_path / "slow")[0]
    assert "another frame" in errors(tmp_path / "late")[0]


def test_files_and_rows_of_no_episode_are_named(tmp_path, read, convert):
    root = save_v3(tmp_path / "a", LENGTHS)
    strays = ["data/old.parquet", "meta/episodes/old/1/file-000.parquet", f"videos/{CAMERA}/chunk-000/file-009.mp4"]
    for name, like in zip(strays, (root / DATA, root / EPISODES, files.v3_video(root)), strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(like, root / name)
    assert sorted(item.name for item in read(root).sources[0].reader.left()) == strays
    assert not errors(root)
    reordered(EPISODES, [0, 1])(root)
    declared(total_episodes=2, total_frames=8)(root)
    assert "episodes that are not listed (2)" in convert(root, drop=[CAMERA])[1]


def test_files_that_moved_up_over_a_removed_episode_are_read(tmp_path, convert):
    root = save_v2(tmp_path / "a", LENGTHS)
    for episode in (1, 2):
        edit_table(v2_data(root, episode), episode_index=[episode + 1] * 4, index=np.arange(4) + 4 * episode + 4)
    assert files.state_numbers(convert(root)[0]) == numbers_of(LENGTHS)
