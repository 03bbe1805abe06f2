import base64
import io
import os
import pickle
import zipfile

import av
import cv2
import h5py
import numpy as np
import pytest
from support.episodes import coded, depths, frames
from support.frames import frame_numbers
from support.groups import convert, cut_short, load, skipped, view_of
from support.videos import write_video

from episodio import DataError
from episodio.formats.robomanip.legacy import LegacyReader

# OpenCV 4.10's encoding of EXR_DEPTH. Version 5 cannot write EXR.
EXR_DEPTH = np.arange(48, dtype=np.float32).reshape(6, 8) / 8 + 0.5
EXR = base64.b64decode(
    "di8xAQIAAABjaGFubmVscwBjaGxpc3QAEwAAAFkAAgAAAAAAAAABAAAAAQAAAABjb21wcmVzc2lvbgBjb21wcmVzc2lvbgABAAAAA2RhdGFX"
    "aW5kb3cAYm94MmkAEAAAAAAAAAAAAAAABwAAAAUAAABkaXNwbGF5V2luZG93AGJveDJpABAAAAAAAAAAAAAAAAcAAAAFAAAAbGluZU9yZGVy"
    "AGxpbmVPcmRlcgABAAAAAHBpeGVsQXNwZWN0UmF0aW8AZmxvYXQABAAAAAAAgD9zY3JlZW5XaW5kb3dDZW50ZXIAdjJmAAgAAAAAAAAAAAAA"
    "AHNjcmVlbldpbmRvd1dpZHRoAGZsb2F0AAQAAAAAAIA/AB0BAAAAAAAAAAAAAHYAAAB4nGNoaFiQcMDhgQIDg8AHhQcGFxwOBGxIWFAwoaGh"
    "o2JCwYyMBQkrIjYE7PA44HDC4oLBDY0HCi8kPgj84GBgYPnD8YPni8AHkTcSL2SeKDxQuaNxQ+eKwQWTMxYnbI44HHDZ47HDZ8t+R+zwgANV"
    "IACd6l3B"
)


def series(number=0, length=4):
    steps = np.arange(length)
    return {
        "time": steps * 0.032,
        "measured_joint_pos": coded(1, number, steps, 3),
        "command_joint_pos": coded(3, number, steps, 3),
    }


def one_by_one(payloads):
    return np.fromiter((np.frombuffer(payload, np.uint8) for payload in payloads), object)


def jpegs(images):
    """As the recorder does: RGB frames go to OpenCV's encoder unconverted."""
    return [cv2.imencode(".jpg", image)[1] for image in images]


def save_npz(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **arrays)
    return path


def add_pickle(path, key, content, length=4):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|O", "fortran_order": False, "shape": (length,)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{key}.npy", header.getvalue() + content)
    return path


@pytest.mark.parametrize("first", range(3))
def test_the_three_rgb_encodings_give_true_colours_in_one_session(tmp_path, first):
    encodings = [
        (one_by_one(jpegs(frames(0, 0, range(4)))), [0, 1, 2, 3]),
        (np.stack(jpegs(frames(0, 0, [7] * 4))), [7] * 4),
        (frames(0, 0, range(4, 8)), [4, 5, 6, 7]),
    ]
    encodings = encodings[first:] + encodings[:first]
    for number, (stored, _) in enumerate(encodings):
        save_npz(tmp_path / f"in/env{number}/demo.npz", **series(number), front_rgb_image=stored)
    convert(tmp_path / "in", tmp_path / "out", "minari")
    for folder, key in (("in", "front_rgb_image"), ("out", "observations/front")):
        found = [frame_numbers(episode.columns[key][:4]) for episode in load(tmp_path / folder)]
        assert found == [numbers for _, numbers in encodings]


def test_older_key_names_become_the_current_ones(tmp_path):
    time, joints, action = series().values()
    path = save_npz(tmp_path / "old.npz", time=time, joint_pos=joints, action=action, wrench=joints, world_idx=2)
    (episode,) = load(path)
    assert set(episode.columns) == {"time", "measured_joint_pos", "command_joint_pos", "measured_eef_wrench"}
    np.testing.assert_array_equal(episode.columns["command_joint_pos"], action)
    assert episode.attributes == {"world_idx": 2}


def test_exr_depth_is_exact(tmp_path):
    path = save_npz(
        tmp_path / "a.npz", **series(), front_depth_image=one_by_one([EXR] * 4), front_depth_image_fovy=45.0
    )
    np.testing.assert_array_equal(load(path)[0].columns["front_depth_image"], np.stack([EXR_DEPTH] * 4), strict=True)


@pytest.mark.parametrize(("protocol", "module"), [(3, b"numpy.core"), (4, b"numpy._core")], ids=["numpy1", "numpy2"])
def test_long_pickles_of_both_numpy_versions_are_read(tmp_path, protocol, module):
    content = pickle.dumps(one_by_one(jpegs(frames(0, 0, range(300), 16, 16))), protocol)
    if protocol == 3:  # With this name, the bytes are those that NumPy 1.26 writes.
        content = content.replace(b"numpy._core", module)
    path = add_pickle(save_npz(tmp_path / "a.npz", **series(length=300)), "front_rgb_image", content, 300)
    assert frame_numbers(load(path)[0].columns["front_rgb_image"]) == list(range(300))


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = add_pickle(save_npz(tmp_path / "a.npz", **series()), "front_rgb_image", pickle.dumps(MakesAFolder()))
    with pytest.raises(DataError, match="only NumPy arrays are admitted"):
        convert(path, tmp_path / "out", "npz")
    assert not (tmp_path / "ran").exists()
    np.load(path, allow_pickle=True)["front_rgb_image"]
    assert (tmp_path / "ran").exists()


def millimetres(number):
    return depths(number, range(4))[..., 0]


def write_depth(path, depth):
    high, low = (depth >> 8).astype(np.uint8), depth.astype(np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, {"crf": "0"})
        stream.height, stream.width, stream.pix_fmt = *depth.shape[1:], "yuv444p"
        for planes in np.stack([np.where(high % 2, ~low, low), low * 0, high], 1):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv444p")))
        container.mux(stream.encode(None))


def record(folder, number, suffix):
    path, is_compact = folder / f"world{number % 2}/pick_world{number % 2}_{number:03}{suffix}", suffix == ".rmb"
    (path if is_compact else path.parent).mkdir(parents=True, exist_ok=True)
    with h5py.File(path / "main.rmb.hdf5" if is_compact else path, "w") as file:
        file.update(series(number) | {"reward": coded(5, number, range(4))})
        file.attrs.update(format="RmbData-Compact" if is_compact else "RmbData-SingleHDF5", task_desc=f"task {number}")
        file.attrs.update(camera_names=["front"], rgb_tactile_names=[], world_idx=number % 2)
        if is_compact:
            write_video(path / "front_rgb_image.rmb.mp4", frames(0, number, range(4)), fps=25)
            write_depth(path / "front_depth_image.rmb.mp4", millimetres(number))
        else:
            file["front_rgb_image"] = frames(0, number, range(4))
            file["front_depth_image"] = np.float32(millimetres(number)) / 1000
    return path


@pytest.mark.parametrize("suffix", [".hdf5", ".rmb"])
def test_current_recordings_give_frames_depth_task_and_rate(tmp_path, suffix):
    paths = [record(tmp_path / "in", number, suffix) for number in range(3)]
    for number, episode in zip((0, 2, 1), load(tmp_path / "in"), strict=True):
        assert frame_numbers(episode.columns["front_rgb_image"]) == [number * 64 + step for step in range(4)]
        np.testing.assert_array_equal(np.rint(episode.columns["front_depth_image"] * 1000), millimetres(number))
        assert (episode.columns["task_desc"][0], episode.attributes) == (f"task {number}", {"world_idx": number % 2})
    assert view_of(tmp_path / "in").schema.fps == 31.25
    assert (len(load(paths[0])), len(load(paths[0].parent))) == (1, 2)
    assert LegacyReader.files(tmp_path / "in") == []


def test_a_compact_recording_becomes_rlds(tmp_path, tfds):
    convert(record(tmp_path / "in", 1, ".rmb"), tmp_path / "rlds", "rlds")
    (episode,) = tfds("with_tfds.read", tmp_path / "rlds")["train"]
    assert frame_numbers(episode["steps/observation/front"]) == [64, 65, 66, 67]
    np.testing.assert_array_equal(episode["steps/action"], series(1)["command_joint_pos"])
    assert episode["steps/language_instruction"][0] == b"task 1"


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("front_rgb_image.rmb.mp4", os.remove),
        ("front_depth_image.rmb.mp4", os.remove),
        ("front_rgb_image.rmb.mp4", cut_short),
        ("front_rgb_image.rmb.mp4", lambda path: write_video(path, frames(0, 0, range(5)))),
        ("main.rmb.hdf5", cut_short),
    ],
    ids=["missing", "missing-depth", "truncated", "too-long", "main"],
)
def test_a_damaged_recording_is_named_and_can_be_skipped(tmp_path, number, name, damage):
    paths = {each: record(tmp_path / "in", each, ".rmb") for each in (0, 2, 4)}
    damage(paths[number] / name)
    with pytest.raises(DataError, match=name):
        convert(tmp_path / "in", tmp_path / "out", "npz")
    convert(tmp_path / "in", tmp_path / "out", "npz", skip_bad=True)
    assert skipped(tmp_path / "out") == [number // 2]


@pytest.mark.parametrize("suffixes", [(".rmb", ".hdf5"), (".hdf5", ".rmb")])
def test_both_current_forms_may_share_a_session(tmp_path, suffixes):
    for number, suffix in enumerate(suffixes):
        record(tmp_path / "in", number, suffix)
    convert(tmp_path / "in", tmp_path / "out", "lerobot", drop="front_depth_image")
    found = [frame_numbers(episode.columns["observation.images.front"]) for episode in load(tmp_path / "out")]
    assert found == [[0, 1, 2, 3], [64, 65, 66, 67]]
