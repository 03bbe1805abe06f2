"""The least that each job needs: the bare codec calls on all cores, or a copy of the bytes. Nothing of Episodio's."""

import os
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import psutil
import simplejpeg
from av.video.reformatter import VideoReformatter
from fastcrc import crc32

from benchmark.contenders import serve


def _on_all_cores(work, items):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(work, items))


def _jpegs(file):
    return pickle.loads(file.read_bytes())["jpegs"]


def jpeg_to_av1(unpacked):
    def encode(file):
        encoder, reformatter, packets = av.CodecContext.create("libsvtav1", "w"), VideoReformatter(), 0
        encoder.options = {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"}
        encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, 10), 10
        for number, jpeg in enumerate(_jpegs(file)):
            frame = av.VideoFrame.from_numpy_buffer(simplejpeg.decode_jpeg(jpeg), "rgb24")
            frame = reformatter.reformat(frame, format="yuv420p", threads=1)
            frame.pts = number
            if not number:
                encoder.height, encoder.width = frame.height, frame.width
            packets += len(encoder.encode(frame))
        return packets + len(encoder.encode(None))

    os.environ["SVT_LOG"] = "1"
    return _on_all_cores(encode, Path(unpacked).iterdir())


def av1_to_jpeg(videos):
    def decode(file):
        with av.open(file) as container:
            container.streams.video[0].thread_count, reformatter = 1, VideoReformatter()
            frames = (reformatter.reformat(frame, format="rgb24", threads=1) for frame in container.decode(video=0))
            return len([simplejpeg.encode_jpeg(frame.to_ndarray(), 95, colorsubsampling="420") for frame in frames])

    return _on_all_cores(decode, Path(videos).rglob("*.mp4"))


def decode_jpegs(unpacked, times):
    def decode(file):
        return sum(simplejpeg.decode_jpeg(jpeg).nbytes for jpeg in _jpegs(file))

    return _on_all_cores(decode, list(Path(unpacked).iterdir()) * int(times))


def checksum(source):
    """Any reader of a TFRecord has to read it whole to verify it."""

    def check(shard):
        with shard.open("rb", buffering=0) as file:
            return len([crc32.iscsi(block) for block in iter(lambda: file.read(1 << 20), b"")])

    return _on_all_cores(check, Path(source).glob("*.tfrecord-*"))


def copy(output, *sources):
    os.mkdir(output)
    for number, source in enumerate(sources):
        subprocess.run(["cp", "-R", source, f"{output}/{number}"], check=True)
    os.sync()


if __name__ == "__main__":
    serve(globals())
