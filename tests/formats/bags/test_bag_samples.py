"""Other people's bags, judged by what rosbags' own readers give."""

from collections import defaultdict
from dataclasses import fields, is_dataclass

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore
from support.bags import mapping_file

import episodio


def read(path):
    topics = defaultdict(list)
    with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
        for connection, time, data in reader.messages():
            topics[connection.topic].append((time, reader.deserialize(data, connection.msgtype)))
    return topics


def episode_of(path, tmp_path, top, entry):
    return episodio.open(path, map=mapping_file(tmp_path, f"{top}\n[fields]\n{entry}"))[0]


@pytest.mark.parametrize("name", ["interbotix", "spot", "spot/raw.bag", "split_db3", "split_mcap", "all_types_mcap"])
def test_the_three_commands(name, samples, tmp_path, cli):
    path = samples / "bags" / name
    bags = list(path.glob("*.bag")) or [path]
    counts = {topic: len(messages) for bag in bags for topic, messages in read(bag).items()}
    assert {topic["name"]: topic["count"] for topic in episodio.info(path)["contents"] if topic["count"]} == counts
    cli("map", path, "-o", mapping := tmp_path / "mapping.toml")
    for format in ("lerobot", "rlds"):
        cli("convert", path, "--map", mapping, "-o", tmp_path / format, "--to", format, "--verify")


def test_an_arm_and_its_commands(samples, tmp_path):
    topics = read(path := samples / "bags/interbotix/waist_diagnostics.bag")
    entries = """action = { topic = "/wx200/commands/joint_single", path = "cmd" }
        state = { topic = "/wx200/joint_states", names = ["elbow", "waist"] }"""
    episode = episode_of(path, tmp_path, 'clock = "action"', entries)
    times, states = zip(*topics["/wx200/joint_states"], strict=True)
    commands = [pair for pair in topics["/wx200/commands/joint_single"] if times[0] <= pair[0] <= times[-1]]
    held = [states[np.searchsorted(times, time, "right") - 1] for time, _ in commands]
    assert episode["action"].tolist() == [command.cmd for _, command in commands]
    assert episode["state"].tolist() == [[s.position[s.name.index(n)] for n in ("elbow", "waist")] for s in held]


def test_cameras(samples, tmp_path):
    def frame(bag, topic):
        return episode_of(samples / "bags/spot" / bag, tmp_path, "fps = 1", f'x = {{ topic = "{topic}" }}')["x"][0]

    for topic, [(_, image)] in read(samples / "bags/spot/raw.bag").items():
        pixels = image.data.view("<u2" if image.encoding == "16UC1" else "u1").reshape(image.height, image.width, -1)
        expected = (pixels[..., ::-1] if image.encoding == "bgr8" else pixels).squeeze()
        np.testing.assert_array_equal(frame("raw.bag", topic), expected, strict=True)
        if "depth" in topic:
            np.testing.assert_array_equal(frame("compressedDepth.bag", f"{topic}/compressedDepth"), expected)
    for topic, [(_, image)] in read(samples / "bags/spot/compressed.bag").items():
        expected = cv2.imdecode(image.data, cv2.IMREAD_UNCHANGED if "depth" in topic else cv2.IMREAD_COLOR_RGB)
        np.testing.assert_array_equal(frame("compressed.bag", topic), expected)


@pytest.mark.parametrize("name", ["split_db3", "split_mcap"])
def test_a_split_recording(name, samples, tmp_path):
    expected = sorted(read(path := samples / "bags" / name)["AAA"], key=lambda pair: pair[0])
    episode = episode_of(path, tmp_path, 'clock = "x"', 'x = { topic = "/AAA" }')
    assert episode["x"].tolist() == [message.data for _, message in expected]


def numbers(value):
    if is_dataclass(value):
        names = (field.name for field in fields(value) if field.name.islower() and not field.name.startswith("_"))
        wanted = (name for name in names if name not in ("header", "layout") and "covariance" not in name)
        return [number for name in wanted for number in numbers(getattr(value, name))]
    if isinstance(value, list):
        return [number for item in value for number in numbers(item)]
    return [] if isinstance(value, str) else np.ravel(value).tolist()


def test_the_standard_types(samples, tmp_path):
    topics = read(path := samples / "bags/all_types_mcap")
    chosen = [topic for topic in topics if "/geometry_msgs/" in topic or "/std_msgs/float" in topic or "odom" in topic]
    assert len(chosen) > 25
    for topic in chosen:
        found = episode_of(path, tmp_path, 'clock = "x"', f'x = {{ topic = "{topic}" }}')["x"]
        assert found.reshape(2, -1).tolist() == [numbers(message) for _, message in topics[topic]], topic
