import gc
import json
import shutil
import sqlite3
import tracemalloc

import numpy as np
import psutil
import pytest
import zstandard
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from mcap.writer import Writer as McapWriter
from support.bags import (
    CONTAINERS,
    CUSTOM,
    MS,
    ROBOT,
    START,
    array,
    at,
    jpeg,
    mapping_file,
    one_field,
    opened,
    robot,
    serialised,
    write_bag,
)
from support.frames import frame_numbers

import episodio
from episodio.containers.bags.file import Stored
from episodio.containers.bags.sqlite_file import SqliteFile


def assert_robot(episode, start=0, stop=1000):
    ticks = np.arange(start + 7, stop, 100)
    assert frame_numbers(episode["observation/front"]) == ticks.tolist()
    assert episode["observation/state"].tolist() == [[tick - 7, 7 - tick] for tick in ticks]
    assert episode["action"].tolist() == [[tick - 4, 0.5] for tick in ticks]


@pytest.mark.parametrize("container", [*CONTAINERS, "db3-humble"])
def test_every_container_is_described_and_read(container, tmp_path):
    bag = write_bag(tmp_path / "take", robot(), container)
    listed = {topic["name"]: (topic["type"], topic["count"]) for topic in episodio.info(bag)["contents"]}
    assert listed["/joint_states"] == ("sensor_msgs/msg/JointState", 100)
    (episode,) = dataset = opened(bag, ROBOT)
    assert_robot(episode)
    assert dataset.fps == 10


@pytest.mark.parametrize("container", ["bag-bz2", "mcap-zstd", "mcap", "db3", "db3-file"])
def test_info_reads_only_the_summary(container, tmp_path, monkeypatch):
    bag, read, sizes = write_bag(tmp_path / "take", robot(), container), Stored.read, []
    monkeypatch.setattr(Stored, "read", lambda self, start, size: sizes.append(size) or read(self, start, size))
    monkeypatch.setattr(SqliteFile, "_rows", lambda *_: pytest.fail("rows were scanned"))
    assert [topic["count"] for topic in episodio.info(bag)["contents"]] == [50, 10, 100]
    assert sum(sizes) < 3000


def split(folder, stem, container, pause=0):
    for number in range(3):
        start = number * (400 + pause)
        write_bag(folder / stem.format(number), robot(start, start + 400), container)
    return folder


@pytest.mark.parametrize(("stem", "container"), [("day_{}", "mcap-lz4"), ("x_2024-05-01-10-00-0{0}_{0}", "bag")])
def test_split_files_are_one_recording(stem, container, tmp_path):
    (episode,) = opened(split(tmp_path / "day", stem, container), ROBOT)
    assert_robot(episode, 0, 1200)
    assert len(opened(tmp_path / "day", "join = false" + ROBOT)) == 3


@pytest.mark.parametrize(("stem", "pause"), [("episode_{}", 0), ("day_{}", 600)])
def test_numbered_episodes_stay_apart(stem, pause, tmp_path):
    assert len(opened(split(tmp_path / "day", stem, "bag", pause), ROBOT)) == 3


def test_a_missing_part_is_an_error_that_skip_bad_gets_past(tmp_path, cli):
    folder = split(tmp_path / "day", "day_{}", "mcap-lz4")
    names = "".join(f"\n    - day/day_{number}.mcap" for number in range(3))
    (folder / "metadata.yaml").write_text(f"rosbag2_bagfile_information:\n  relative_file_paths:{names}")
    (folder / "day_2.mcap").unlink()
    command = ["convert", folder, "--map", mapping_file(tmp_path, ROBOT), "-o", tmp_path / "out", "--to", "npz"]
    assert "lacks day_2.mcap" in cli(*command, status=1).err
    cli(*command, "--skip-bad")
    assert_robot(episodio.open(tmp_path / "out")[0], 0, 800)


@pytest.mark.parametrize("container", ["bag", "bag-lz4", "db3", "mcap", "mcap-zstd", "mcap-unchunked"])
def test_a_cut_bag_says_what_can_be_saved_and_skip_bad_saves_it(container, tmp_path, cli):
    bag = write_bag(tmp_path / "raw/take", robot(0, 4000), container)
    file = bag if bag.is_file() else max(bag.iterdir(), key=lambda file: file.stat().st_size)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    assert "are whole, and --skip-bad saves them" in cli("info", bag).err
    command = ["convert", bag, "--map", mapping_file(tmp_path, ROBOT), "-o", tmp_path / "out", "--to", "npz"]
    error = cli(*command, status=1).err
    assert file.name in error and "cut off" in error and "--skip-bad saves" in error
    assert not (tmp_path / "out").exists()
    assert "is incomplete" in cli(*command, "--skip-bad", "--verify").err
    (episode,) = episodio.open(tmp_path / "out")
    assert 14 < episode.length < 30
    assert_robot(episode, 0, episode.length * 100)


def test_the_log_of_a_killed_recorder_is_read(tmp_path):
    whole = next(write_bag(tmp_path / "whole", robot(), "db3").glob("*.db3"))
    database = sqlite3.connect(whole, isolation_level=None)
    late = database.execute("SELECT * FROM messages WHERE timestamp > ?", [START + 500 * MS]).fetchall()
    database.execute("DELETE FROM messages WHERE timestamp > ?", [START + 500 * MS])
    database.execute("PRAGMA journal_mode = WAL")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
    folder = shutil.copytree(whole.parent, tmp_path / "killed", ignore=shutil.ignore_patterns("*.yaml", "*-shm"))
    database.close()
    before = {file: file.read_bytes() for file in folder.iterdir()}
    episodio.convert(folder, tmp_path / "out", to="npz", map=mapping_file(tmp_path, ROBOT), skip_bad=True)
    assert_robot(episodio.open(tmp_path / "out")[0])
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("content", [b"", b"not a bag at all, but long enough to be taken for the start of one"])
@pytest.mark.parametrize("name", ["b.bag", "b.mcap", "b.db3", "b.mcap.zstd"])
def test_a_file_that_is_no_bag_is_named_and_can_be_skipped(name, content, tmp_path, cli):
    write_bag(tmp_path / "raw/a", robot())
    (tmp_path / "raw" / name).write_bytes(content)
    command = [
        "convert",
        tmp_path / "raw",
        "--map",
        mapping_file(tmp_path, ROBOT),
        "-o",
        tmp_path / "out",
        "--to",
        "npz",
    ]
    assert name in cli(*command, status=1).err
    assert name in cli(*command, "--skip-bad").err
    assert len(episodio.open(tmp_path / "out")) == 1


def test_a_changed_byte_fails_its_chunks_checksum(tmp_path):
    bag = write_bag(tmp_path / "take", robot(), "mcap-none")
    content = bytearray(bag.read_bytes())
    content[content.index(np.float64([503, 0.5]).tobytes()) + 5] ^= 1
    bag.write_bytes(content)
    with pytest.raises(episodio.DataError, match="is damaged"):
        dict(opened(bag, ROBOT)[0])


@pytest.mark.parametrize("container", ["bag", "bag-lz4", "mcap", "mcap-zstd", "db3"])
def test_damage_anywhere_is_a_plain_error(container, tmp_path):
    bag = write_bag(tmp_path / "take", robot(0, 300), container)
    file = bag if bag.is_file() else max(bag.iterdir(), key=lambda file: file.stat().st_size)
    whole, random, errors = file.read_bytes(), np.random.default_rng(0), 0
    for start in random.integers(len(whole) - 8, size=25):
        file.write_bytes(whole[:start] + random.bytes(8) + whole[start + 8 :])
        try:
            episodio.info(bag)
            dict(opened(bag, ROBOT)[0])
        except episodio.EpisodioError:
            errors += 1
    assert errors


def test_an_unpacked_copy_is_no_second_episode(tmp_path):
    bag = write_bag(tmp_path / "take", robot(), "db3-file")
    with next(bag.glob("*.zstd")).open("rb") as packed, (bag / "take.db3").open("wb") as plain:
        zstandard.ZstdDecompressor().copy_stream(packed, plain)
    (episode,) = opened(bag, ROBOT)
    assert_robot(episode)


def hands():
    fingers = [{"force": 1.5, "touching": True}, {"force": 2.5}]
    return [at(ms, "/hand", "lab/Hand", fingers=fingers, width=ms, **{"from": "é"}) for ms in (0, 100)]


def test_msg_files_define_what_the_bag_does_not(tmp_path):
    bag, text = write_bag(tmp_path / "raw/take", hands(), "db3-humble"), "fps = 10\n[fields]\nx = { topic = '/hand' }"
    with pytest.raises(episodio.DataError, match=r"no definition of lab/msg/Hand.*--msg"):
        opened(bag, text)
    (folder := tmp_path / "workspace/src/lab_interfaces/msg").mkdir(parents=True)
    for name in ("Hand", "Finger"):
        content = "# A comment\nfloat64 MOST=1e999\n" + CUSTOM[f"lab/msg/{name}"]
        (folder / f"{name}.msg").write_text(content, encoding="utf-8-sig", newline="\r\n")
    (folder / "Unused.msg").write_text("this is no definition !")
    expected = [[1.5, 1, 2.5, 0, 0], [1.5, 1, 2.5, 0, 100]]
    assert opened(bag, text, msg=tmp_path / "workspace")[0]["x"].tolist() == expected
    shutil.move(folder.parent, tmp_path / "raw")
    assert opened(tmp_path / "raw", text)[0]["x"].tolist() == expected


def plain_mcap(path, encoding, name, language, definition, payloads):
    with path.open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        channel = writer.register_channel("arm", encoding, writer.register_schema(name, language, definition))
        for number, payload in enumerate(payloads):
            writer.add_message(channel, START + number * 100 * MS, payload, 0)
        writer.finish()
    return path


def test_a_type_name_is_never_run(tmp_path):
    name = f"a/msg/B:pass\nopen({str(tmp_path / 'ran')!r}, 'w')\nclass C"
    bag = plain_mcap(tmp_path / "a.mcap", "cdr", name, "ros2msg", b"uint8 data", [b"\0\1\0\0\7"])
    with pytest.raises(episodio.DataError, match=r"no name of a ROS type|cannot be parsed"):
        one_field(bag, topic="arm")
    assert not (tmp_path / "ran").exists()


def test_idl_definitions(tmp_path):
    idl = "=" * 80 + "\nIDL: lab/msg/Gap\nmodule lab { module msg { struct Gap { double data; }; }; };\n"
    payloads = [serialised("std_msgs/msg/Float64", {"data": value}) for value in (1.5, 2.5)]
    bag = plain_mcap(tmp_path / "a.mcap", "cdr", "lab/msg/Gap", "ros2idl", idl.encode(), payloads)
    assert one_field(bag, topic="/arm").tolist() == [1.5, 2.5]


def test_protobuf(tmp_path):
    kind, files = descriptor_pb2.FieldDescriptorProto, descriptor_pb2.FileDescriptorSet()
    own = files.file.add(
        name="lab.proto", package="lab", syntax="proto3", dependency=["google/protobuf/timestamp.proto"]
    )
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    types = {
        "Joint": [("name", kind.TYPE_STRING), ("position", kind.TYPE_DOUBLE)],
        "Image": [("data", kind.TYPE_BYTES), ("format", kind.TYPE_STRING)],
        "Arm": [("timestamp", ".google.protobuf.Timestamp"), ("joints", ".lab.Joint"), ("eye", ".lab.Image")],
    }
    types["Arm"].append(("torques", kind.TYPE_FLOAT))
    for name, fields in types.items():
        message = own.message_type.add(name=name)
        for number, (field, type) in enumerate(fields, 1):
            how = {"type": kind.TYPE_MESSAGE, "type_name": type} if isinstance(type, str) else {"type": type}
            label = kind.LABEL_REPEATED if field.endswith("s") else kind.LABEL_OPTIONAL
            message.field.add(name=field, number=number, label=label, **how)
    pool = descriptor_pool.DescriptorPool()
    for file in reversed(files.file):
        pool.Add(file)
    arm = message_factory.GetMessageClass(pool.FindMessageTypeByName("lab.Arm"))
    payloads = [
        arm(
            timestamp={"seconds": 50, "nanos": n * 200 * MS},
            joints=[{"name": "a", "position": n}, {"name": "b", "position": -n}][:: (-1) ** n],
            eye={"data": jpeg(n), "format": "jpeg"},
            torques=[n, 0.25],
        ).SerializeToString()
        for n in range(3)
    ]
    bag = plain_mcap(tmp_path / "a.mcap", "protobuf", "lab.Arm", "protobuf", files.SerializeToString(), payloads)
    assert one_field(bag, topic="arm").tolist() == [[0, 0], [1, -1], [2, -2]]
    assert frame_numbers(one_field(bag, topic="arm", path="eye")) == [0, 1, 2]
    torques = one_field(bag, topic="arm", path="torques", time="header")
    assert (torques.dtype, torques[:, 0].tolist()) == (np.float32, [0, 0, 1, 1, 2])


def test_json(tmp_path):
    payloads = [json.dumps(keys).encode() for keys in ({"q": [1, 2], "on": True}, {"q": [1.5, 2]})]
    bag = plain_mcap(tmp_path / "a.mcap", "json", "Arm", "jsonschema", b"{}", payloads)
    assert one_field(bag, topic="arm", path="q").tolist() == [[1, 2], [1.5, 2]]
    with pytest.raises(episodio.DataError, match="message 1 on arm"):
        one_field(bag, topic="arm", path="on")


def json_bag(tmp_path, *values):
    payloads = [json.dumps({"data": value}).encode() for value in values]
    return plain_mcap(tmp_path / "a.mcap", "json", "Arm", "jsonschema", b"{}", payloads)


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ([START + 1, START + 2], None),
        ([[0, START + 1], [1, START + 2]], None),
        ([[True, 0.5], [False, 1]], None),
        ([False, 1], None),
        ([{"x": 1, "note": "a"}, {"x": 2, "note": None, "by": {"name": None}, "header": {"seq": 1}}], [[1], [2]]),
    ],
)
def test_json_values_are_exact(tmp_path, sent, read):
    assert one_field(json_bag(tmp_path, *sent), topic="arm").tolist() == (read or sent)


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (False, 0.4, "data is 0.4"),
        (1, 2**53 + 1, "data is 9007199254740993"),
        (2**53 + 1, 0.5, "data is 0.5"),
        (1, None, "data is null"),
        (1, "2", 'data is "2"'),
        ("a", None, "data is null"),
        ([1, 2], [1, None], r"data\[1\] is null"),
        ({"x": 1}, {"x": 1, "y": 5}, r"data\.y holds numbers"),
        ({"x": 1, "y": "none"}, {"x": 1, "y": 5}, r"data\.y holds numbers"),
        ({"name": ["a"], "position": [1]}, {"name": ["a"], "position": [None]}, r"data\.position\[0\] is null"),
    ],
)
def test_json_is_not_cast_to_the_types_of_its_first_message(tmp_path, first, later, message):
    with pytest.raises(episodio.DataError, match=rf"a\.mcap.*message 1 on arm.*field value: {message}"):
        one_field(json_bag(tmp_path, first, later), topic="arm", path="data")


@pytest.mark.parametrize(("rule", "first", "later"), [("path", "pick", None), ("flag", True, "false")])
def test_json_that_marks_episodes_is_not_cast(tmp_path, rule, first, later):
    text = f'fps = 10\nepisodes = {{ topic = "arm", {rule} = "data" }}\n[fields]\nx = {{ topic = "arm" }}'
    with pytest.raises(episodio.DataError, match=f"message 1 on arm.*data is {json.dumps(later)}"):
        opened(json_bag(tmp_path, first, later, first), text)[0]


def test_a_long_bag_is_not_held_in_memory(tmp_path):
    def frame(ms):
        return at(
            ms, "/raw", "sensor_msgs/Image", encoding="mono8", height=500, width=500, step=500, data=bytes(250_000)
        )

    bag = write_bag(tmp_path / "take", [m for ms in range(0, 40_000, 100) for m in (frame(ms), array(ms))], "mcap-lz4")
    dataset = opened(bag, 'fps = 10\n[fields]\nimage = { topic = "/raw" }\naction = { topic = "/arm/command" }')
    episodio.convert(opened(bag, 'fps = 0.1\n[fields]\nimage = { topic = "/raw" }'), tmp_path / "warm", to="rlds")
    tracemalloc.start()
    try:
        assert episodio.convert(dataset, tmp_path / "out", to="rlds", workers=1).steps == 400
        assert tracemalloc.get_traced_memory()[1] < 40e6  # Of 100 MB.
    finally:
        tracemalloc.stop()


def test_files_close_without_the_garbage_collector(tmp_path):
    bag = write_bag(tmp_path / "raw/0", robot(0, 300))
    for number in range(1, 30):
        shutil.copy(bag, tmp_path / f"raw/{number}.mcap")
    gc.disable()
    try:
        for episode in opened(tmp_path / "raw", ROBOT):
            assert_robot(episode, 0, 300)
        assert (
            sum(file.path.endswith(".mcap") for file in psutil.Process().open_files() if str(tmp_path) in file.path)
            < 12
        )
    finally:
        gc.enable()
