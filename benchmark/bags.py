"""The rows for bags, each with two 640x480 JPEG cameras at 30 Hz, and joints and their commands at 500 Hz."""

import heapq
import os
from functools import cache
from typing import NamedTuple

import numpy as np
import simplejpeg
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from benchmark import outputs
from benchmark.camera import footage
from benchmark.inputs import cached
from benchmark.results import Figure, Row
from benchmark.running import OUTPUT, measure
from episodio.containers.example import Example

# A smaller share, such as 0.1, tries the rows out quickly.
_SHARE = float(os.environ.get("EPISODIO_BENCHMARK_SHARE", 1))
_CAMERAS, _FPS, _JOINT_RATE, _CLIP = ("front", "wrist"), 30, 500, 90
_JOINTS = [f"joint{number}" for number in range(7)]
_LARGE_BYTES, _MOST_MEGABYTES, _MOST_READ = 5e9 * _SHARE, 600, 0.01
_MAPPING = """
clock = "observation/front"
task = "fold the towel"
[fields]
"observation/front" = { topic = "/front/image/compressed" }
"observation/wrist" = { topic = "/wrist/image/compressed" }
"observation/state" = { topic = "/joint_states" }
action = { topic = "/joint_commands" }
"""


@cache
def _clip(camera):
    frames = footage(np.random.default_rng(_CAMERAS.index(camera)), _CLIP, 640, 480)
    jpegs = [simplejpeg.encode_jpeg(frame, 95, colorsubsampling="420") for frame in frames]
    return jpegs + jpegs[-2:0:-1]


def _record(path, frames):
    """As rosbag2 records by default: MCAP in chunks of 768 kB, with no compression and no checksums."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    image, state = "sensor_msgs/msg/CompressedImage", "sensor_msgs/msg/JointState"

    def stream(topic, type, rate, phase, fields):
        for number in range(frames * rate // _FPS + (type == state) * 20):
            time = 1_700_000_000 * 10**9 + number * 10**9 // rate + phase
            stamp = store.types["builtin_interfaces/msg/Time"](*divmod(time, 10**9))
            message = store.types[type](store.types["std_msgs/msg/Header"](stamp, "base"), *fields(number))
            yield time, topic, type, bytes(store.serialize_cdr(message, type))

    def joints(number):
        return _JOINTS, *np.sin(number / 500 + np.arange(21.0)).reshape(3, 7)

    def pictures(jpegs):
        return lambda number: ("jpeg", np.frombuffer(jpegs[number % len(jpegs)], np.uint8))

    streams = [stream(f"/{name}/image/compressed", image, _FPS, 10**6, pictures(_clip(name))) for name in _CAMERAS]
    streams += [stream(topic, state, _JOINT_RATE, 0, joints) for topic in ("/joint_states", "/joint_commands")]
    with path.open("wb") as file:
        writer, channels = Writer(file, 768 << 10, CompressionType.NONE, enable_crcs=False), {}
        writer.start("ros2")
        for time, topic, type, data in heapq.merge(*streams):
            if topic not in channels:
                schema = writer.register_schema(type, "ros2msg", store.generate_msgdef(type, 2)[0].encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], time, data, time)
        writer.finish()


def bags(folder, count, frames):
    """`raw` has the bags, and `mapping.toml` is beside it."""
    (folder / "raw").mkdir(parents=True)
    (folder / "mapping.toml").write_text(_MAPPING)
    _record(first := folder / "raw/take0.mcap", frames)
    for number in range(1, count):
        (folder / f"raw/take{number}.mcap").write_bytes(first.read_bytes())


def _frames(count):
    return max(10, round(count * _SHARE))


def _ours(folder, *flags, name="Episodio"):
    return measure(
        name, "ours", "run", "convert", folder / "raw", "--map", folder / "mapping.toml", "-o", OUTPUT, *flags
    )


def _expect_videos(frames):
    videos = [path for path in OUTPUT.rglob("videos/*") if "image" in path.name]
    outputs.expect("video frames", len(outputs.packets(*videos)), len(_CAMERAS) * frames)


def _stored_jpegs():
    for example in map(Example, outputs.records(OUTPUT)):
        for key in sorted(key for key in example.keys() if any(name in key for name in _CAMERAS)):  # noqa: SIM118
            yield from example.values(key, "bytes_list")


def _expect_jpegs(frames):
    own = {jpeg for camera in _CAMERAS for jpeg in _clip(camera)}
    outputs.expect("JPEG frames copied", sum(jpeg in own for jpeg in _stored_jpegs()), len(_CAMERAS) * frames)


def to_lerobot(count=4):
    folder = cached(bags, count, frames := _frames(240))
    ours = _ours(folder, "--to", "lerobot")
    outputs.expect_alike(outputs.first_video_frame(OUTPUT), outputs.decoded(_clip("front")[0]))
    _expect_videos(count * frames)
    peer = measure("Forge", "with_forge", "convert_bags", folder / "raw", OUTPUT, "lerobot-v3")
    _expect_videos(count * frames)
    limit = measure("JPEG and SVT-AV1", "bag_limits", "jpeg_to_av1", folder / "raw")
    outputs.expect("frames encoded", limit.result, total := len(_CAMERAS) * count * frames)
    return Row(f"Bags to LeRobot v3, {total:,} frames", ours, [peer], 1, limit, 1.25)


def to_rlds(count=4):
    folder = cached(bags, count, frames := _frames(600))
    ours = _ours(folder, "--to", "rlds")
    _expect_jpegs(count * frames)
    limit = measure("mcap's reader, copy and sync", "bag_limits", "copy_messages", folder / "raw", OUTPUT)
    peer = measure("Forge", "with_forge", "convert_bags", folder / "raw", OUTPUT, "rlds")
    outputs.expect("images", sum(1 for _ in _stored_jpegs()), total := len(_CAMERAS) * count * frames)
    return Row(f"Bags to RLDS, {total:,} frames", ours, [peer], 1, limit, 2)


def workers():
    folder = cached(bags, 1, frames := _frames(1024))
    one, two = (_ours(folder, "--to", "lerobot", "--workers", n, name=f"{n} worker") for n in (1, 2))
    _expect_videos(frames)
    return Row("Two workers, one bag as one LeRobot episode", two, [one], 1.7)


class Bound(NamedTuple):
    """A row that has a ceiling, and no peer."""

    job: str
    cost: str
    figure: float
    most: float
    unit: str

    def worst(self):
        return Figure(f"{self.job}: {self._verdict()}", self.most / max(self.figure, 1e-9))

    def _verdict(self):
        missed = "" if self.figure <= self.most else ": MISSED"
        return f"{self.figure:.3g}{self.unit} (target {self.most:g}{self.unit}{missed})"

    def cells(self):
        return self.job, self.cost, "", "", "", self._verdict()

    def slower_peers(self):
        return []


def large_bag():
    """The folder, the frames of each camera, and the gigabytes."""
    frame_bytes = sum(np.mean([len(jpeg) for jpeg in _clip(camera)]) for camera in _CAMERAS)
    folder = cached(bags, 1, frames := round(_LARGE_BYTES / frame_bytes))
    return folder, frames, (folder / "raw/take0.mcap").stat().st_size / 1e9


def _bound(job, measured, *ceiling):
    return Bound(job, f"{measured.seconds:.2f} s, {measured.megabytes:.0f} MB", *ceiling)


def info():
    folder, frames, gigabytes = large_bag()
    ours = measure("Episodio", "bag_info", "info", folder / "raw")
    outputs.expect("frames counted", ours.result["frames"], frames)
    share = ours.result["bytes"] / (gigabytes * 1e9)
    return _bound(f"`info` on a {gigabytes:.1f} GB bag", ours, 100 * share, 100 * _MOST_READ, "% of it read")


def memory():
    """One record cannot hold so much, so the episode is split into minutes."""
    folder, frames, gigabytes = large_bag()
    ours = _ours(folder, "--to", "rlds", "--max-steps", 60 * _FPS)
    _expect_jpegs(frames)
    return _bound(f"A {gigabytes:.1f} GB bag to RLDS", ours, ours.megabytes, _MOST_MEGABYTES, " MB")


def memory_encoding():
    """Encoding all of it would take many minutes, so this takes every sixteenth row of the one episode."""
    folder, frames, gigabytes = large_bag()
    ours = _ours(folder, "--to", "lerobot", "--stride", 16)
    _expect_videos(-(-frames // 16))
    return _bound(f"A {gigabytes:.1f} GB bag to LeRobot v3, --stride 16", ours, ours.megabytes, _MOST_MEGABYTES, " MB")


ROWS = {
    "bag-" + row.__name__.replace("_", "-"): row
    for row in (to_lerobot, to_rlds, workers, info, memory, memory_encoding)
}
