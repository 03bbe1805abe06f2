"""Small files that declare huge sizes are refused, in a process with too little memory to believe them."""

import io
import json
import struct
import zipfile
import zlib

import cv2
import h5py
import numpy as np
import pytest
from support import lerobot_files
from support.episodes import save_episodes
from support.reading import edit_json
from support.recordings import save_recording
from support.records import save_rlds, shards, small_episode

import episodio
from episodio.containers import tfrecord

MEMORY_CAP = 1 << 30
HUGE = 1 << 40
_DICT = "tensorflow_datasets.core.features.features_dict.FeaturesDict"


def written(folder, name, to):
    source = save_episodes(folder / "source", [small_episode(number) for number in range(2)])
    episodio.convert(source, folder / name, to=to, fps=10, workers=1, progress=False)
    for manifest in folder.rglob("*episodio.json"):
        manifest.unlink()
    return folder / name


def tfrecord_length(folder):
    (shard,) = shards(save_rlds(folder / "data", range(1)))
    length = struct.pack("<Q", 3 << 30)
    with shard.open("wb") as file:
        file.write(length + struct.pack("<I", tfrecord.masked_crc(length)))
        file.truncate((3 << 30) + 16)  # A hole, which takes no room. A shorter file would be refused as cut off.
    return shard.parent


def rlds_episodes(folder):
    data = save_rlds(folder / "data", range(1))
    edit_json(data / "dataset_info.json", lambda info: info["splits"][0].update(shardLengths=[str(HUGE)]))
    return data


def _rlds_step_features(folder, change):
    def steps(features):
        return features["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]

    data = save_rlds(folder / "data", range(1))
    edit_json(data / "features.json", lambda features: change(steps(features)))
    return data


def rlds_zlib_tensor(folder):
    huge = {"encoding": "zlib", "shape": {"dimensions": [str(HUGE)]}}
    return _rlds_step_features(folder, lambda steps: steps["action"]["tensor"].update(huge))


def rlds_nesting(folder):
    def nest(steps):
        for _ in range(50):
            steps["action"] = {"pythonClassName": _DICT, "featuresDict": {"features": {"in": steps["action"]}}}

    return _rlds_step_features(folder, nest)


def json_nesting(folder):
    data = save_rlds(folder / "data", range(1))
    (data / "features.json").write_text("[" * 200_000 + "]" * 200_000)
    return data


def _npz(folder, shape, declared):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with zipfile.ZipFile(folder / "episode_0.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("action.npy", header.getvalue() + bytes(100))
        archive.filelist[0].file_size = len(header.getvalue()) + declared
    return folder


def npz_member(folder):
    return _npz(folder, (4, HUGE), 16 * HUGE)


def npz_rows(folder):
    return _npz(folder, (1 << 30,), 4 << 30)


def _zarr(folder, key, **described):
    store = written(folder, "data.zarr", "diffusion-policy")
    edit_json(store / key / ".zarray", lambda array: array.update(described))
    return store


def zarr_chunk(folder):
    return _zarr(folder, "data/action", chunks=[HUGE, 2])


def zarr_shape(folder):
    return _zarr(folder, "data/action", shape=[6, HUGE])


def zarr_chunk_count(folder):
    return _zarr(folder, "data/action", shape=[6, 50_000_000], chunks=[6, 1])


def zarr_episodes(folder):
    return _zarr(folder, "meta/episode_ends", shape=[HUGE])


def _d4rl(folder, shape, chunks, rows=6):
    with h5py.File(folder / "data.hdf5", "w", libver="latest") as file:
        file.create_dataset("observations", shape, "f4", chunks=chunks, maxshape=(None, None))
        file.create_dataset("actions", (rows, 2), "f4", chunks=(6, 2))
        for key, dtype in (("rewards", "f4"), ("terminals", "?"), ("timeouts", "?")):
            file.create_dataset(key, (rows,), dtype, chunks=(6,))[5] = 1
    return folder / "data.hdf5"


def hdf5_chunk(folder):
    return _d4rl(folder, (6, 2), (1 << 27, 4)), "--limit", "array=1GB"  # Before 2.0, HDF5 has none over 4 GiB.


def hdf5_row(folder):
    return _d4rl(folder, (6, HUGE), (1, 16))


def hdf5_rows(folder):
    return _d4rl(folder, (HUGE, 2), (6, 2), HUGE)


def hdf5_nesting(folder):
    with h5py.File(path := _d4rl(folder, (6, 2), (6, 2)), "a") as file:
        file["infos/" + "in/" * 2000 + "value"] = np.zeros(6)
    return path


def robomimic_row(folder):
    with h5py.File(path := written(folder, "data.hdf5", "robomimic"), "a") as file:
        for demo in file["data"].values():
            demo.create_dataset("obs/wide", (3, HUGE), "f4", chunks=(1, 16))
    return path


def _image(folder, payload):
    save_recording(file := folder / "Demo_000.npz", 0, length=2)
    arrays = dict(np.load(file, allow_pickle=True))
    arrays["front_rgb_image"][1] = np.frombuffer(payload, np.uint8)
    np.savez(file, **arrays)
    return folder


def png_size(folder):
    payload = bytearray(cv2.imencode(".png", np.zeros((48, 64, 3), np.uint8))[1])
    payload[16:24] = struct.pack(">II", 30_000, 30_000)
    payload[29:33] = struct.pack(">I", zlib.crc32(payload[12:29]))
    return _image(folder, payload)


def jpeg_size(folder):
    payload = bytearray(cv2.imencode(".jpg", np.zeros((48, 64, 3), np.uint8))[1])
    struct.pack_into(">HH", payload, payload.index(b"\xff\xc0") + 5, 60_000, 60_000)
    return _image(folder, payload)


def mp4_frame(folder):
    """Its metadata declares a small frame."""
    lerobot_files.save_v2(folder, (2,))
    lerobot_files.write_video(lerobot_files.v2_video(folder, 0), np.zeros((2, 480, 640, 3), np.uint8))
    return folder, "--limit", "pixels=100000"


def lerobot_frame(folder):
    huge = {"shape": [60_000, 60_000, 3]}
    lerobot_files.save_v2(folder, (2,))
    lerobot_files.edit_info(folder, lambda info: info["features"][lerobot_files.CAMERA].update(huge))
    return folder


def lerobot_episodes(folder):
    lerobot_files.edit_info(lerobot_files.save_v3(folder, (2,)), lambda info: info.update(total_episodes=HUGE))
    return folder


def lerobot_steps(folder):
    listed = {"episode_index": 0, "tasks": [], "length": HUGE}
    (lerobot_files.save_v2(folder, (2,)) / "meta/episodes.jsonl").write_text(json.dumps(listed))
    return folder


def minari_episodes(folder):
    data = written(folder, "data-v0", "minari")
    edit_json(next(data.rglob("metadata.json")), lambda metadata: metadata.update(total_episodes=HUGE))
    return data


CASES = {
    "--limit record=": [tfrecord_length],
    "--limit array=": [
        rlds_zlib_tensor,
        npz_member,
        zarr_chunk,
        zarr_shape,
        hdf5_chunk,
        hdf5_row,
        hdf5_rows,
        robomimic_row,
    ],
    "--limit pixels=": [png_size, jpeg_size, mp4_frame, lerobot_frame],
    "--limit nesting=": [rlds_nesting, hdf5_nesting],
    "--limit episodes=": [rlds_episodes, zarr_episodes, minari_episodes],
    "--limit steps=": [npz_rows, lerobot_steps],
    # No setting admits these.
    "maximum recursion depth": [json_nesting],
    "chunks are absent": [zarr_chunk_count],
    "but 1 are listed": [lerobot_episodes],
}


@pytest.mark.parametrize(("make", "expected"), [(make, text) for text, makers in CASES.items() for make in makers])
def test_a_huge_declared_size_is_refused(forks, tmp_path, make, expected):
    (tmp_path / "in").mkdir()
    made = make(tmp_path / "in")
    source = made if isinstance(made, tuple) else (made,)
    result = forks.run("convert", *source, "-o", tmp_path / "out", "--to", "npz", "--workers", 1, memory=MEMORY_CAP)
    assert result.status == 1, result.output
    assert expected in result.output, result.output
    assert "Traceback" not in result.output
    assert not (tmp_path / "out").exists()
