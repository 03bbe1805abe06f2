"""Bags made with the writers of `rosbags` and `mcap`. A message is given as (time, topic, type, fields)."""

import json
import sqlite3
from functools import cache

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

import episodio
from episodio.codecs import images
from support.frames import numbered_frame

START, MS = 1_700_000_000 * 10**9, 10**6
CONTAINERS = ("bag", "bag-bz2", "bag-lz4", "db3", "db3-file", "db3-message", "mcap", "mcap-file", "mcap-zstd")
CONTAINERS += ("mcap-lz4", "mcap-ros1", "mcap-unchunked", "mcap-unindexed")
CUSTOM = {
    "lab/msg/Finger": "float32 force\nbool touching",
    "lab/msg/Hand": "std_msgs/Header header\nlab/Finger[] fingers\nfloat64 width\nstring from",
    "lab/msg/Eyes": "sensor_msgs/CompressedImage left",
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\n"
    "string format",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\nint32 height\n"
    "string encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}


@cache
def store_of(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    for name, text in CUSTOM.items():
        store.register(get_types_from_msg(text, name))
    return store


def _built(store, type, given):
    """Fields that are not given are empty."""

    def value(kind, detail, chosen):
        if kind == Nodetype.BASE:
            return ("" if detail[0] == "string" else 0) if chosen is None else chosen
        if kind == Nodetype.NAME:
            return _built(store, detail, chosen or {})
        (inner, element), size = detail
        if inner == Nodetype.BASE and element[0] != "string":
            chosen = np.frombuffer(chosen, np.uint8) if isinstance(chosen, bytes) else chosen
            return np.zeros(size, element[0]) if chosen is None else np.asarray(chosen, element[0])
        return [value(inner, element, item) for item in chosen or ()]

    fields = store.fielddefs[type][1]
    return store.types[type](*(value(*kind, given.get(name.rstrip("_"))) for name, kind in fields))


def serialised(type, fields, is_ros1=False):
    store = store_of(is_ros1)
    return bytes((store.serialize_ros1 if is_ros1 else store.serialize_cdr)(_built(store, type, fields), type))


def write_bag(path, messages, container="mcap-zstd", latched=(), custom_data=(), chunk_size=4096):
    """`path` has no suffix. Gives the file or folder."""
    kind, _, variant = container.partition("-")
    messages = sorted(messages, key=lambda message: message[0])
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "mcap" and variant not in ("", "file"):
        return _write_mcap(path.with_name(f"{path.name}.mcap"), messages, variant, latched, chunk_size)
    if kind == "bag":
        writer = rosbag1.Writer(path := path.with_name(f"{path.name}.bag"))
        writer.chunk_threshold = chunk_size
        if variant:
            writer.set_compression(writer.CompressionFormat[variant.upper()])
    else:
        plugin = rosbag2.StoragePlugin.MCAP if kind == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if variant in ("file", "message"):
            writer.set_compression(rosbag2.CompressionMode[variant.upper()], rosbag2.CompressionFormat.ZSTD)
        for key, text in dict(custom_data).items():
            writer.set_custom_data(key, text)
    with writer:
        connections = {}
        for time, topic, type, fields in messages:
            if topic not in connections:
                extra = {"latching": 1} if topic in latched else {}
                connections[topic] = writer.add_connection(topic, type, typestore=store_of(kind == "bag"), **extra)
            writer.write(connections[topic], time, serialised(type, fields, kind == "bag"))
    if variant == "humble":
        database = sqlite3.connect(next(path.glob("*.db3")))
        database.execute("DROP TABLE message_definitions")
        database.close()
    return path


def _write_mcap(path, messages, variant, latched, chunk_size):
    is_ros1, channels = variant == "ros1", {}
    settings = {"chunk_size": chunk_size, "use_chunking": variant != "unchunked"}
    settings["compression"] = CompressionType.__members__.get(variant.upper(), CompressionType.NONE)
    if variant == "unindexed":
        settings |= {"use_statistics": False, "repeat_channels": False, "repeat_schemas": False}
    with path.open("wb") as file:
        writer = McapWriter(file, **settings)
        writer.start()
        for time, topic, type, fields in messages:
            if topic not in channels:
                text = store_of(is_ros1).generate_msgdef(type, 1 if is_ros1 else 2)[0].encode()
                schema = writer.register_schema(type.replace("/msg/", "/"), "ros1msg" if is_ros1 else "ros2msg", text)
                about = {"offered_qos_profiles": "- durability: transient_local"} if topic in latched else {}
                channels[topic] = writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schema, about)
            writer.add_message(channels[topic], time, serialised(type, fields, is_ros1), time)
        writer.finish()
    return path


def stamp(time):
    return {"sec": time // 10**9, "nanosec": time % 10**9}


def at(ms, topic, type, stamped=None, **fields):
    """A message that arrives `ms` after START. `stamped` is its header's time, in the same terms."""
    package, name = type.split("/")
    header = {"stamp": stamp(START + round((ms if stamped is None else stamped) * MS))}
    return START + round(ms * MS), topic, f"{package}/msg/{name}", {"header": header, **fields}


def joints(ms, topic="/joint_states", stamped=None, **positions):
    return at(ms, topic, "sensor_msgs/JointState", stamped, name=list(positions), position=list(positions.values()))


def array(ms, topic="/arm/command", *values):
    return at(ms, topic, "std_msgs/Float64MultiArray", data=values or [ms])


def jpeg(number):
    return images.encode(numbered_frame(number), "jpeg")


def camera(ms, topic="/front/image/compressed", stamped=None):
    data, format = jpeg(round(ms)), "rgb8; jpeg compressed bgr8"
    return at(ms, topic, "sensor_msgs/CompressedImage", stamped, format=format, data=data)


def robot(start=0, stop=1000):
    """Each value is its own time in milliseconds, and the joints change their order."""
    messages = [camera(ms) for ms in range(start + 7, stop, 100)]
    for ms in range(start, stop, 10):
        positions = [("shoulder", ms), ("elbow", -ms)]
        messages.append(joints(ms, **dict(positions[:: 1 if ms % 30 == 0 else -1])))
    return messages + [array(ms, "/arm/command", ms, 0.5) for ms in range(start + 3, stop, 20)]


ROBOT = """
clock = "observation/front"
[fields]
"observation/front" = { topic = "/front/image/compressed" }
"observation/state" = { topic = "/joint_states", path = "position", names = ["shoulder", "elbow"] }
action = { topic = "/arm/command", path = "data" }
"""


def mapping_file(folder, text):
    (path := folder / "mapping.toml").write_text(text)
    return path


def opened(bag, text, **options):
    return episodio.open(bag, map=mapping_file(bag.parent, text), **options)


def one_field(bag, top="fps = 10", **keys):
    """The values of a mapping with one entry."""
    entry = ", ".join(f"{key} = {json.dumps(value)}" for key, value in keys.items())
    return opened(bag, f"{top}\n[fields]\nvalue = {{ {entry} }}")[0]["value"]
