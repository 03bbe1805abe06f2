"""Cameras: raw images, image files, packed depth and video packets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.frames import EncodedFrames, encoded_field
from episodio.codecs.video.packets import PacketFrames, classify, packet_codec
from episodio.containers.bags.decoding import Layout
from episodio.containers.bags.recording import Recording, Topic
from episodio.formats.mapped.bags import pixels
from episodio.formats.mapped.bags.feed import Feed, Series
from episodio.formats.mapped.bags.path import Steps, follow, has_fields, nanoseconds, resolve, stamp_path
from episodio.model.errors import Code, DataError, parsing_metadata
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.transforms.sync import usual_period

_UNITS = {"uint16": "mm", "float32": "m"}  # By ROS's convention.


def is_picture(layout: Layout) -> bool:
    kinds = (("format",), ("encoding", "step"), ("encoding", "pts"))
    return any(has_fields(layout, "data", *fields) for fields in kinds)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pixels(Feed):
    """Raw images, and depth that has to be unpacked."""

    is_bgr: bool = False

    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        return self.whole_topic(topic, self.decoded(topic, self._frame))

    def _frame(self, message: Any) -> np.ndarray:
        frame = _pixels(message, self.is_bgr)
        if frame.shape != self.spec.shape or frame.dtype != self.spec.dtype:
            found = Field(frame.dtype.name, frame.shape)
            raise DataError(f"its image is {found}, but the dataset's are {self.spec}. Leave it out with --skip-bad.")
        return frame


def _pixels(message: Any, is_bgr: bool) -> np.ndarray:
    return pixels.packed_depth(message) if hasattr(message, "format") else pixels.raw_pixels(message, is_bgr)


class _Files(Sequence[bytes]):
    """Each is read when it is asked for."""

    def __init__(self, topic: Topic, steps: Steps) -> None:
        self._topic, self._steps = topic, steps

    def __len__(self) -> int:
        return len(self._topic)

    def __getitem__(self, row: Any) -> Any:
        return self._topic.value(row, self._payload)

    def _payload(self, message: Any) -> bytes:
        if pixels.is_packed_depth(image := follow(message, self._steps)):
            raise DataError(f"its format is {image.format!r}, unlike the first bag's. Leave it out with --skip-bad.")
        return pixels.image_file(image)


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageFiles(Feed):
    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        return self.whole_topic(topic, EncodedFrames.of(_Files(topic, self.steps), self.spec))


@dataclass(frozen=True, eq=False, kw_only=True)
class Video(Feed):
    @property
    def is_costly(self) -> bool:
        return True

    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        frames, pictures = _video(topic, self.steps, self.spec.fixed_shape[:2])
        stamps = self.stamps(topic)
        return {"": Series(topic.times[pictures], None if stamps is None else stamps[pictures], frames)}

    def findings(self, recording: Recording) -> list[Note]:
        packets, notes = _packets(recording.topic(self.topic), self.steps), []
        if packets.is_picture[: packets.keys[0]].any():
            text = "packets before the first keyframe cannot be decoded, so the stream starts there"
            notes.append(Note(Kind.WARNING, "before-keyframe", "", text))
        if packets.has_holes:
            text = "the video skips frames; if packets were lost, those that follow are spoilt until the next keyframe"
            notes.append(Note(Kind.WARNING, "lost-packets", "", text))
        return notes


class _Packets(NamedTuple):
    codec: str
    is_picture: np.ndarray  # For each message.
    keys: np.ndarray  # The rows of the keyframes.
    has_holes: bool  # Decoders paint over a lost packet, so only the sender's count or times can tell.


def _codec(message: Any) -> str | None:
    return packet_codec(message.format if hasattr(message, "format") else message.encoding)


def _packets(topic: Topic, steps: Steps) -> _Packets:
    def describe(codec: str, stamp: Steps | None, message: Any) -> tuple[bool, bool, int]:
        packet = follow(message, steps)
        sent = packet.pts if hasattr(packet, "pts") else nanoseconds(follow(packet, stamp)) if stamp else 0
        return *classify(codec, bytes(pixels.bytes_of(packet))), int(sent) % 2**63

    def read() -> _Packets:
        codec = _codec(follow(topic.message(0), steps))
        if codec is None:
            raise DataError(f"the video on {topic.name} is not H.264, H.265, VP9 or AV1.", code=Code.UNFIT)
        rows = np.arange(len(topic))
        stamp = stamp_path(resolve(topic.layout(), steps)[1])
        found = np.array(topic.values(rows, partial(describe, codec, stamp)))
        is_picture, is_key = found[:, :2].T > 0
        if not is_key.any():
            raise DataError(f"the video on {topic.name} has no keyframe. Leave the bag out with --skip-bad.")
        shown = rows[is_picture & (rows >= is_key.argmax())]
        times = found[shown, 2] if found[:, 2].any() else topic.times[shown]
        has_holes = ((np.diff(times) > 1.75 * usual_period(times)) & ~is_key[shown[1:]]).any()
        return _Packets(codec, is_picture, rows[is_key], bool(has_holes))

    return topic.recording.once((topic.name, steps, "packets"), read)


def _video(topic: Topic, steps: Steps, size: Sequence[int]) -> tuple[PacketFrames, np.ndarray]:
    codec, is_picture, keys, _ = _packets(topic, steps)
    pictures = np.flatnonzero(is_picture[keys[0] :]) + keys[0]
    read = partial(topic.value, extract=lambda message: bytes(pixels.bytes_of(follow(message, steps))))
    return PacketFrames(read, codec, pictures, keys, size), pictures


def picture_feed(topic: Topic, is_bgr: bool, /, **common: Any) -> Feed:
    with topic.at_message(0, parsing_metadata):
        message = follow(topic.message(0), common["steps"])
        is_raw = hasattr(message, "step")
        kind = message.encoding if is_raw else getattr(message, "format", "")
        if is_raw or (hasattr(message, "format") and pixels.is_packed_depth(message)):
            frame = _pixels(message, is_bgr)
            spec = Field(frame.dtype.name, frame.shape, image="hw" if frame.ndim == 2 else "hwc")
            text = "converted from {encoding} to RGB"
            notes = [Note(Kind.INFO, "to-rgb", "", text, encoding=kind)] if pixels.is_converted(kind) else []
            return Pixels(spec=_with_unit(spec, kind), is_bgr=is_bgr, notes=notes, **common)
        is_file = pixels.image_file(message).startswith((b"\xff\xd8", b"\x89PNG"))
        if hasattr(message, "pts") or (_codec(message) and not is_file):
            shape = _video(topic, common["steps"], (0, 0))[0].pixels(0).shape
            return Video(spec=Field("uint8", shape, image="hwc", encoding="packets", lossy=True), **common)
        return ImageFiles(spec=_with_unit(encoded_field(pixels.image_file(message), is_bgr), kind), **common)


def _with_unit(spec: Field, kind: str) -> Field:
    if spec.image == "hw" and kind.lower().startswith(("16uc1", "32fc1")) and spec.dtype in _UNITS:
        return replace(spec, modality="depth", description=f"Depth in {_UNITS[spec.dtype]}.")
    return spec
