"""From a channel's bytes to messages, by `rosbags`, `protobuf` or `json`, and what fields those messages have."""

import json
import keyword
import re
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from episodio.containers.bags.file import Channel
from episodio.model.errors import Code, DataError
from episodio.model.limits import limit, require_within
from episodio.model.schema import TEXT


class Repeated(NamedTuple):
    element: "Layout"


# A number's dtype or TEXT; a list; or a message's fields. Bytes are Repeated("uint8").
Layout: TypeAlias = str | Repeated | dict[str, "Layout"]
Definitions: TypeAlias = tuple[tuple[str, str], ...]  # The user's .msg files: package/msg/Name or Name, and the text.


class Decoder(NamedTuple):
    decode: Callable[[Any], Any]  # A message's fields are its attributes.
    layout: Layout | None  # None for JSON, where only a message can tell.


_ROS_NUMBERS = {"byte": "uint8", "char": "uint8", "octet": "uint8", "wchar": "uint16", "wstring": TEXT}
_PROTOBUF_TYPES = ("", "int32", "int64", "uint32", "uint64", "float64", "float32", "bool", "int32", TEXT)
_SEPARATOR = "=" * 80 + "\n"
_LONGEST_FIXED_LIST = 10_000  # rosbags writes a line of code for each text or message in one.
_TYPE_NAME = re.compile(r"[A-Za-z]\w*(/[A-Za-z]\w*)+", re.ASCII)
# Types of video, which the standard set lacks.
_VIDEO_TYPES = {
    "foxglove_msgs/msg/CompressedVideo": "builtin_interfaces/Time timestamp\nstring frame_id\n"
    "uint8[] data\nstring format",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket": "std_msgs/Header header\nint32 width\nint32 height\n"
    "string encoding\nuint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
}
_REGISTERING = threading.Lock()  # rosbags passes new types through one global module.


def type_name(name: str) -> str:
    """`sensor_msgs/Image` and `sensor_msgs/msg/Image` are one type."""
    return name.replace("/", "/msg/") if name.count("/") == 1 else name


@lru_cache(256)
def decoder_of(channel: Channel, own: Definitions = ()) -> Decoder:
    if channel.encoding in ("ros1", "cdr"):
        from rosbags.typesys import TypesysError

        try:
            with _REGISTERING:
                return _ros_decoder(channel, own)
        except TypesysError as error:
            reason = " ".join(str(error).split())[:200]
            problem = f"a definition that {channel.type} needs cannot be parsed ({reason}). Correct it."
            raise DataError(problem, code=Code.UNFIT) from None
    if channel.encoding == "protobuf":
        return _protobuf_decoder(channel)
    if channel.encoding == "json":
        return Decoder(lambda data: json.loads(bytes(data), object_hook=lambda keys: SimpleNamespace(**keys)), None)
    raise DataError(
        f"topic {channel.topic} is encoded as {channel.encoding!r}. Only ROS 1, CDR, protobuf and JSON can be read.",
        code=Code.UNFIT,
    )


def _ros_decoder(channel: Channel, own: Definitions) -> Decoder:
    """Each channel has a store of its own, so that a bad definition harms no other topic."""
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    name, is_ros1, store = type_name(channel.type), channel.encoding == "ros1", get_typestore(Stores.EMPTY)
    embedded, texts = {**store.fielddefs, **_embedded_types(channel)}, _VIDEO_TYPES | dict(own)
    used: dict[str, Any] = {}

    def fields_of(type: str) -> Any:
        """The bag's own definition comes first, since a .msg file may have changed after the recording."""
        if not _TYPE_NAME.fullmatch(type):  # rosbags makes Python classes of these names.
            raise DataError(f"topic {channel.topic} has the type {type[:80]!r}, which is no name of a ROS type.")
        if type in embedded:
            return embedded[type][1]
        if type not in texts and type in _standard_types(is_ros1):
            return _standard_types(is_ros1)[type][1]
        if (text := texts.get(type, texts.get(type.rpartition("/")[2]))) is None:
            raise DataError(
                f"the bag has no definition of {type}, which topic {channel.topic} needs. Put the package's .msg "
                "files in the source's folder, or name their folder with --msg.",
                code=Code.UNFIT,
            )
        return get_types_from_msg(text + "\n", type)[type][1]

    def layout_of(kind: Any, detail: Any, depth: int) -> Layout:
        require_within("nesting", depth)
        if kind.name == "BASE":
            return "int8" if is_ros1 and detail[0] == "byte" else _ROS_NUMBERS.get(detail[0], detail[0])
        if kind.name != "NAME":
            element = layout_of(detail[0][0], detail[0][1], depth)
            if kind.name == "ARRAY" and detail[1] > _LONGEST_FIXED_LIST and (element == TEXT or type(element) is dict):
                raise DataError(f"{name} declares a list of {detail[1]:,} texts or messages.", code=Code.UNFIT)
            return Repeated(element)
        return message_layout(detail, depth + 1)

    layouts: dict[str, Layout] = {}

    def message_layout(type: str, depth: int) -> Layout:
        if type not in layouts:
            used[type] = ([], fields_of(type))  # Without its constants, which no message holds.
            fields = (field for field in used[type][1] if field[0] != "structure_needs_at_least_one_member")
            layouts[type] = {
                f"{field}_" if keyword.iskeyword(field) else field: layout_of(kind, detail, depth)
                for field, (kind, detail) in fields
            }
        return layouts[type]

    layout = message_layout(name, 0)
    store.register({type: fields for type, fields in used.items() if type not in store.fielddefs})
    return Decoder(partial(store.deserialize_ros1 if is_ros1 else store.deserialize_cdr, typename=name), layout)


def _embedded_types(channel: Channel) -> dict[str, Any]:
    from rosbags.typesys import get_types_from_idl, get_types_from_msg

    text, types = channel.definition.decode(errors="replace"), dict[str, Any]()
    if not text.strip() or channel.language == "unknown":
        return {}
    if channel.language != "ros2idl":
        return get_types_from_msg(text, type_name(channel.type))
    for part in filter(str.strip, re.split(rf"{_SEPARATOR}IDL: .*\n", text)):
        types |= get_types_from_idl(re.sub(r"(?m)^#include .*", "", part))
    return types


@lru_cache
def _standard_types(is_ros1: bool) -> dict[str, Any]:
    """Humble is the last release whose bags have no definitions."""
    from rosbags.typesys import Stores, get_typestore

    return get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE).fielddefs


def _protobuf_decoder(channel: Channel) -> Decoder:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(channel.definition).file}
    pool = descriptor_pool.DescriptorPool()

    def add(name: str) -> None:
        if file := files.pop(name, None):
            for dependency in file.dependency:
                add(dependency)
            pool.Add(file)

    try:
        while files:
            add(next(iter(files)))
        descriptor = pool.FindMessageTypeByName(channel.type)
    except (TypeError, KeyError) as error:
        raise DataError(f"the definition of {channel.type} is incomplete ({error}).", code=Code.UNFIT) from None
    return Decoder(message_factory.GetMessageClass(descriptor).FromString, _protobuf_layout(descriptor, ()))


def _protobuf_layout(descriptor: Any, outer: tuple[str, ...]) -> Layout:
    """Maps are left out, and so is a message within itself."""
    fields: dict[str, Layout] = {}
    outer = (*outer, descriptor.full_name)
    require_within("nesting", len(outer))
    for field in descriptor.fields:
        if inner := field.message_type:
            if inner.full_name in outer or inner.GetOptions().map_entry:
                continue
            layout = _protobuf_layout(inner, outer)
        else:
            layout = Repeated("uint8") if field.type == field.TYPE_BYTES else _PROTOBUF_TYPES[field.cpp_type]
        is_repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED
        fields[field.name] = Repeated(layout) if is_repeated else layout
    return fields


def json_layout(value: Any, depth: int = 0) -> Layout:
    """JSON does not tell 1 from 1.0, so every number is a float unless it is whole and too large for one."""
    if isinstance(value, SimpleNamespace) and depth < limit("nesting"):
        return {name: json_layout(inner, depth + 1) for name, inner in vars(value).items()}
    if isinstance(value, list) and depth < limit("nesting"):
        if not (value and all(isinstance(element, int | float) for element in value)):
            return Repeated(json_layout(value[0], depth + 1) if value else "float64")
        kinds = [json_layout(element) for element in value]
        return Repeated(next(kind for kind in ("int64", "float64", "bool") if kind in kinds))
    if isinstance(value, int) and 2**53 < abs(value) < 2**63:
        return "int64"
    return "bool" if isinstance(value, bool) else TEXT if isinstance(value, str) else "float64"
