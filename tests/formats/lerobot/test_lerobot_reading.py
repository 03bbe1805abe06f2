"""Reading LeRobot datasets as people publish them, and refusing damaged ones."""

import io

import numpy as np
import pytest
from PIL import Image
from support import lerobot_files as files
from support.frames import frame_numbers, numbered_frames
from support.lerobot_files import CAMERA, edit_info, edit_table, numbers_of, save_v2, save_v3, v2_data, v2_video
from support.videos import write_video

from episodio import DataError
from episodio.model.schema import Role

NUMBERS = numbers_of((4, 6, 3))
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def shown(view, key=CAMERA):
    return [frame_numbers(episode.columns[key]) for episode in view]


@pytest.mark.parametrize("save", [save_v2, save_v3])
def test_fields_have_roles_and_no_index_columns(tmp_path, read, save):
    view = read(save(tmp_path))
    assert {key: (str(spec), spec.role, spec.label) for key, spec in view.schema.fields.items()} == {
        "task": ("string[]", Role.TASK, ""),
        CAMERA: ("uint8[48,64,3]", Role.OBSERVATION, "top"),
        "observation.state": ("float32[2]", Role.OBSERVATION, "state"),
        "action": ("float32[1]", Role.ACTION, ""),
    }
    assert view.schema.fields["observation.state"].names == ("number", "half")
    assert shown(view) == NUMBERS == [np.asarray(e.columns["observation.state"])[:, 0].tolist() for e in view]
    assert [set(episode.columns["task"]) for episode in view] == [{files.task_of(e)} for e in range(3)]


def test_each_camera_is_found_through_its_own_file_numbers(tmp_path, read):
    view = read(save_v3(tmp_path, video_files={"a": [0, 1, 2], "b": [0, 1, 1]}))
    assert shown(view, "a") == shown(view, "b") == NUMBERS


def test_deviations_of_public_v2_datasets(tmp_path, read):
    root = save_v2(tmp_path)
    for episode, numbers in enumerate(NUMBERS):
        late = (np.arange(len(numbers)) + 1) / 30 + 0.005
        edit_table(v2_data(root, episode), timestamp=late, frame_index=None, index=None, task_index=None)
    camera = {"dtype": "video", "shape": [3, 48, 64], "video_info": {"video.codec": "av1"}}
    features = {CAMERA: camera, "observation.state": {"dtype": "float32", "shape": [2], "names": [["x", "y"]]}}
    template = "data/chunk-{chunk_index:03d}/episode_{episode_index:06d}.parquet"
    wrong = {"splits": {"train": "0:100"}, "total_videos": 99, "total_chunks": 0, "total_episodes": 100}
    edit_info(root, lambda info: info.update(wrong, fps=30.0, features=features, data_path=template))
    (root / "meta/episodes.jsonl").write_bytes(
        b"\xef\xbb\xbf" + (root / "meta/episodes.jsonl").read_bytes().replace(b"\n", b"\r\n\r\n")
    )
    view = read(root)
    view.require_valid()
    assert shown(view) == NUMBERS
    assert view.schema.fields["observation.state"].names == ("x", "y")
    assert view.read(1).columns["task"][0] == files.task_of(1)
    assert view.read(1).columns["action"][0].tolist() == [-4]
    assert view.read(1).columns["timestamp"][0] == 1 / 30 + 0.005


def test_a_later_episode_off_the_time_grid_is_reported(tmp_path, convert):
    root = save_v2(tmp_path / "a")
    edit_table(v2_data(root, 2), timestamp=np.array([0, 0.5, 1], np.float32))
    assert "timestamp: is not frame / fps" in convert(root)[1]


def test_to_timestamp_may_be_one_frame_short(tmp_path, read):
    edit_table(save_v3(tmp_path) / EPISODES, **{f"videos/{CAMERA}/to_timestamp": np.array([3, 9, 12]) / 30})
    assert shown(read(tmp_path)) == NUMBERS


def test_a_image_declared_channels_first_reaches_rlds_channels_last(tmp_path, convert, read):
    root, frames, cells = save_v2(tmp_path / "a", (3,)), numbered_frames(range(3), 32, 48), []
    for frame in frames:
        Image.fromarray(frame).save(file := io.BytesIO(), "PNG")
        cells.append({"bytes": file.getvalue(), "path": "frame.png"})
    edit_table(v2_data(root, 0), **{CAMERA: cells})
    feature = {"dtype": "image", "shape": [3, 32, 48], "names": ["channels", "height", "width"]}
    edit_info(root, lambda info: info["features"].update({CAMERA: feature}))
    assert np.array_equal(read(convert(root, "rlds")[0]).read(0).columns["observation/top"], frames)
    assert files.read_info(convert(root)[0])["features"][CAMERA]["dtype"] == "image"


def test_endings_need_more_than_done(tmp_path, read):
    root = save_v2(tmp_path, (2, 2, 2))
    for episode, done in enumerate([True, True, False]):
        edit_table(v2_data(root, episode), **{"next.done": [False, done]})
    assert [episode.ending for episode in read(root)] == ["unknown"] * 3
    for episode, truncated in enumerate([False, True, False]):
        edit_table(v2_data(root, episode), **{"next.truncated": [False, truncated]})
    assert [episode.ending for episode in read(root)] == ["terminated", "truncated", "unknown"]


def test_splits_extra_episode_columns_and_records(tmp_path, read):
    root = save_v3(tmp_path)
    edit_info(root, lambda info: info.update(splits={"train": "0:3", "val": "2:3"}))
    edit_table(root / EPISODES, score=np.array([1, 2, 3], np.int16), steps=[[{"a": 1}], [], None])
    edit_table(root / "data/chunk-000/file-000.parquet", said=[[{"role": "user"}]] * 13)
    view = read(root)
    assert [episode.split for episode in view] == ["train", "train", "val"]
    assert str(view.schema.attributes["score"]) == "int16[]"
    assert [episode.attributes["steps"] for episode in view] == [[{"a": 1}], [], None]
    assert view.read(1).columns["said"][0] == [{"role": "user"}]


def test_state_columns_are_observations(tmp_path, read):
    columns = {"state": [[1.0, 2.0]] * 2, "state.grip": [0.0, 1.0], "observation.state": None}
    edit_table(v2_data(save_v2(tmp_path, (2,)), 0), **columns)
    edit_info(tmp_path, lambda info: info["features"].pop("observation.state"))
    assert {"state", "state.grip"} <= read(tmp_path).schema.with_role(Role.OBSERVATION).keys()


def test_a_damaged_column_or_task_list_can_be_dropped(tmp_path, convert):
    path = v2_data(root := save_v2(tmp_path / "a"), 1)
    content, at = bytearray(path.read_bytes()), files.pq.read_metadata(path).row_group(0).column(1).data_page_offset
    content[at : at + 16] = b"\xff" * 16
    path.write_bytes(content)
    (root / "meta/tasks.jsonl").write_text("{")
    for kept in ("action", "task"):
        with pytest.raises(DataError, match="cannot be read"):
            convert(root, keep=[kept])
    assert files.state_numbers(convert(root, drop=["action", "task"])[0]) == NUMBERS


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-200])


VIDEO_FAULTS = {
    "cut short": cut_short,
    "has 3 frames": lambda path: write_video(path, numbered_frames(range(3)), 30),
    "has 8 frames": lambda path: write_video(path, numbered_frames(range(8)), 30),
    "missing": lambda path: path.unlink(),
    "Git LFS pointer": lambda path: path.write_bytes(POINTER),
    "empty": lambda path: path.write_bytes(b""),
}


@pytest.mark.parametrize("fault", VIDEO_FAULTS)
@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_bad_video_names_file_and_episode(tmp_path, convert, version, fault):
    root = tmp_path / "a"
    if version == "v2":
        path = v2_video(save_v2(root, (4, 5, 3)), 1)
    else:
        path = files.v3_video(save_v3(root, (4, 5, 3), video_files={CAMERA: [0, 1, 2]}), 1)
    VIDEO_FAULTS[fault](path)
    for target in ("lerobot", "npz"):
        with pytest.raises(DataError, match=rf"{path.name}, episode 1, field {CAMERA}: .*{fault}"):
            convert(root, target)
    assert files.shown_numbers(convert(root, skip_bad=True)[0]) == [[0, 1, 2, 3], [9, 10, 11]]


def test_an_episode_that_overlaps_the_next_or_overstays_is_an_error(tmp_path, read):
    times = {
        f"videos/{CAMERA}/{end}_timestamp": np.array(at) / 30 for end, at in (("from", [0, 3, 10]), ("to", [3, 10, 13]))
    }
    edit_table(save_v3(tmp_path) / EPISODES, **times)
    for episode, found in ((0, 3), (1, 7)):
        with pytest.raises(DataError, match=f"has {found} frames"):
            np.asarray(read(tmp_path).read(episode).columns[CAMERA])


TABLE_FAULTS = {
    "cannot be read": cut_short,
    "Git LFS pointer": lambda path: path.write_bytes(POINTER),
    "missing": lambda path: path.unlink(),
    "has 2 rows": lambda path: files.pq.write_table(files.pq.read_table(path)[:2], path),
    "no column action": lambda path: edit_table(path, action=None),
    "null": lambda path: edit_table(path, action=[None, 1.0, 2.0, 3.0, 4.0, 5.0]),
    "float64": lambda path: edit_table(path, action=[0.1] * 6),
    "differ in size": lambda path: edit_table(path, **{"observation.state": [[1.0]] + [[1.0, 2.0]] * 5}),
    "task 7": lambda path: edit_table(path, task_index=[7] * 6),
}


@pytest.mark.parametrize("fault", TABLE_FAULTS)
def test_a_bad_data_file_is_named(tmp_path, convert, fault):
    root = save_v2(tmp_path / "a")
    TABLE_FAULTS[fault](v2_data(root, 1))
    with pytest.raises(DataError, match=rf"episode_000001.parquet, episode 1.*{fault}"):
        convert(root)
    assert files.state_numbers(convert(root, skip_bad=True)[0]) == [NUMBERS[0], NUMBERS[2]]


def test_rows_of_another_episode_are_never_taken(tmp_path, convert):
    edit_table(save_v3(tmp_path / "a") / EPISODES, dataset_from_index=[0, 5, 10], length=[5, 5, 3])
    with pytest.raises(DataError, match=r"episode [01].*own rows say otherwise"):
        convert(tmp_path / "a")


def test_a_list_that_lost_episodes_is_an_error(tmp_path, convert):
    listed = save_v2(tmp_path / "a") / "meta/episodes.jsonl"
    listed.write_text("".join(listed.read_text().splitlines(keepends=True)[:2]))
    with pytest.raises(DataError, match="counts 3 episodes, but 2 are listed"):
        convert(tmp_path / "a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"video_path": "../{video_key}.mp4"}, "outside the dataset"),
        ({"data_path": "../{episode_index}.parquet"}, "outside the dataset"),
        ({"data_path": "{episode_index.__class__}"}, "path template"),
        ({"data_path": "{episode_index:0999999999d}"}, "path template"),
        ({"storage_format": "lance"}, "storage format is lance"),
        ({"codebase_version": "v1.6"}, "version is v1.6"),
        ({"fps": 0}, "its fps is 0"),
    ],
)
def test_unfit_info_is_refused(tmp_path, convert, change, message):
    edit_info(save_v2(tmp_path / "a", (2,)), lambda info: info.update(change))
    with pytest.raises(DataError, match=message):
        convert(tmp_path / "a")
