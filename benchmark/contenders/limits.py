"""The least that each job needs: the bare codec calls on all cores, or a copy of the bytes. Nothing of Episodio's."""

import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import h5py
import numpy as np
import psutil
import simplejpeg
from av.video.reformatter import VideoReformatter
from fastcrc import crc32
from h5py import h5a, h5d, h5g, h5p, h5s, h5t

from benchmark.contenders import serve


def on_all_cores(work, items):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(work, items))


def _jpegs(file):
    return pickle.loads(file.read_bytes())["jpegs"]


def encode_av1(jpegs):
    os.environ["SVT_LOG"] = "1"
    encoder, reformatter, packets = av.CodecContext.create("libsvtav1", "w"), VideoReformatter(), 0
    encoder.options = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, 10), 10
    for number, jpeg in enumerate(jpegs):
        frame = av.VideoFrame.from_numpy_buffer(simplejpeg.decode_jpeg(jpeg), "rgb24")
        frame = reformatter.reformat(frame, format="yuv420p", threads=1)
        frame.pts = number
        if not number:
            encoder.height, encoder.width = frame.height, frame.width
        packets += len(encoder.encode(frame))
    return packets + len(encoder.encode(None))


def jpeg_to_av1(unpacked):
    return on_all_cores(lambda file: encode_av1(_jpegs(file)), Path(unpacked).iterdir())


def av1_to_jpeg(videos):
    def decode(file):
        with av.open(file) as container:
            container.streams.video[0].thread_count, reformatter = 1, VideoReformatter()
            frames = (reformatter.reformat(frame, format="rgb24", threads=1) for frame in container.decode(video=0))
            return len([simplejpeg.encode_jpeg(frame.to_ndarray(), 95, colorsubsampling="420") for frame in frames])

    return on_all_cores(decode, Path(videos).rglob("*.mp4"))


def decode_jpegs(unpacked, times):
    def decode(file):
        return sum(simplejpeg.decode_jpeg(jpeg).nbytes for jpeg in _jpegs(file))

    return on_all_cores(decode, list(Path(unpacked).iterdir()) * int(times))


def hdf5_groups(output, episodes):
    """Minari's objects through h5py's lowest calls, with no data read. HDF5 lets one process write a file."""
    values = np.zeros((22, 3), np.float32)
    kind, space, scalar = h5t.py_create(values.dtype), h5s.create_simple(values.shape), h5s.create(h5s.SCALAR)
    compact = h5p.create(h5p.DATASET_CREATE)
    compact.set_layout(h5d.COMPACT)
    with h5py.File(output, "w", libver="v108") as file:
        for number in range(int(episodes)):
            group = h5g.create(file.id, b"episode_%d" % number)
            for name in (b"id", b"total_steps"):
                h5a.create(group, name, kind, scalar).write(values[0, :1], kind)
            for name in (b"observations", b"actions", b"rewards", b"terminations", b"truncations"):
                h5d.create(group, name, kind, space, compact).write(h5s.ALL, h5s.ALL, values, kind)
        return len(file)


def checksum(source):
    """Any reader of a TFRecord has to read it whole to verify it."""

    def check(shard):
        with shard.open("rb", buffering=0) as file:
            return len([crc32.iscsi(block) for block in iter(lambda: file.read(1 << 20), b"")])

    return on_all_cores(check, Path(source).glob("*.tfrecord-*"))


def copy(output, *sources):
    os.mkdir(output)
    for number, source in enumerate(sources):
        subprocess.run(["cp", "-R", source, f"{output}/{number}"], check=True)
    os.sync()


if __name__ == "__main__":
    serve(globals())
