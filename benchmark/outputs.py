"""Checks that a contender did the work. Of Episodio, they use only its tf.train.Example parser."""

import hashlib
import json
import struct

import av
import cv2
import h5py
import numpy as np
import pyarrow.parquet as pq

from benchmark.timing import Failure
from episodio.containers.example import Example

_LEAST_PSNR = 28  # Lossy copies of a frame reach 35 dB, and other episodes' frames about 12.


def expect(what, found, expected):
    if found != expected:
        raise Failure(f"{what}: found {found}, expected {expected}")


def packets(*datasets):
    """A digest of each video packet, in order."""
    digests = []
    for file in (file for dataset in datasets for file in sorted(dataset.rglob("*.mp4"))):
        with av.open(file) as container:
            digests += [hashlib.sha1(packet).digest() for packet in container.demux(video=0) if packet.size]
    return digests


def first_video_frame(dataset):
    with av.open(min(dataset.rglob("*.mp4"))) as container:
        expect("the video codec", container.streams.video[0].codec_context.codec.canonical_name, "av1")
        return next(container.decode(video=0)).to_ndarray(format="bgr24")


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def expect_alike(frame, reference):
    expect("a first frame like the source's", cv2.PSNR(frame, reference) >= _LEAST_PSNR, True)


def expect_lerobot(dataset, episodes, steps):
    info = json.loads((dataset / "meta/info.json").read_text())
    expect("version and episodes", (info["codebase_version"], info["total_episodes"]), ("v3.0", episodes))
    expect("rows", sum(pq.read_metadata(file).num_rows for file in dataset.glob("data/*/*.parquet")), steps)
    expect("video frames", len(packets(dataset)), steps)


def _rows(*datasets):
    files = (file for dataset in datasets for file in sorted(dataset.glob("data/*/*.parquet")))
    tables = [pq.read_table(file).to_pydict() for file in files]
    return {name: [value for table in tables for value in table[name]] for name in tables[0]}


def expect_merged(dataset, *sources):
    """The sources' rows and video packets in order, numbered afresh."""
    info, *infos = (json.loads((folder / "meta/info.json").read_text()) for folder in (dataset, *sources))
    episodes = sum(source["total_episodes"] for source in infos)
    expect("version and episodes", (info["codebase_version"], info["total_episodes"]), ("v3.0", episodes))
    found, expected = _rows(dataset), _rows(*sources)
    for name in ("observation.state", "action", "frame_index"):
        expect(f"{name} equal to the sources'", found[name] == expected[name], True)
    numbers = np.cumsum(np.equal(found["frame_index"], 0)) - 1
    expect("episodes numbered in order", found["episode_index"] == numbers.tolist(), True)
    expect("rows numbered in order", found["index"] == list(range(info["total_frames"])), True)
    expect("video packets equal to the sources'", packets(dataset) == packets(*sources), True)


def records(dataset):
    for shard in sorted(dataset.rglob("*.tfrecord-*")):
        with shard.open("rb") as file:
            while header := file.read(12):
                yield file.read(struct.unpack_from("<Q", header)[0] + 4)[:-4]


def expect_rlds(dataset, episodes, steps, first_frame):
    cameras = []
    for example in map(Example, records(dataset)):
        (key,) = (key for key in example.keys() if "image" in key)  # noqa: SIM118
        cameras.append(list(example.values(key, "bytes_list")))
    expect("episodes", len(cameras), episodes)
    expect("JPEG frames", sum(frame.startswith(b"\xff\xd8") for frames in cameras for frame in frames), steps)
    expect("distinct frames in the first episode", len(set(cameras[0])), len(cameras[0]))
    expect_alike(decoded(cameras[0][0]), first_frame)


def expect_minari(dataset, source, episodes):
    with h5py.File(dataset / "data/main_data.hdf5") as file, h5py.File(source) as original:
        expect("episodes", len(file), episodes)
        actions = np.concatenate([file[f"episode_{number}/actions"][:] for number in range(episodes)])
        expect("actions equal to the source's", np.array_equal(actions, original["actions"]), True)
        last = file[f"episode_{episodes - 1}/observations"][-1]
        expect("the final observation", last.tolist(), original["next_observations"][-1].tolist())
