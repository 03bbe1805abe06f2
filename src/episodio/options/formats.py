"""The options of the built-in formats. They stand apart from those so that the command starts without NumPy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from episodio.model.errors import UsageError
from episodio.model.limits import parse_bytes, positive
from episodio.options.base import WHOLE, WORDS, Value, choice, option, switch
from episodio.options.io import ReadOptions, WriteOptions

_BOUNDARY_RULES = ("auto", "either", "terminals", "timeouts", "markers", "breaks", "files", "legacy")


@dataclass(frozen=True)
class ShardSize:
    """A limit in episodes or in bytes."""

    limit: int
    in_bytes: bool = False


def _parse_shard_size(flag: str, size: Any) -> ShardSize:
    if isinstance(size, ShardSize):
        return size
    return (
        ShardSize(positive(flag, size)) if str(size).strip().isdecimal() else ShardSize(parse_bytes(flag, size), True)
    )


@dataclass(frozen=True)
class MappingFile:
    """Read once, so that its text reaches every worker and counts in a run's fingerprint."""

    name: str
    text: str


def _parse_mapping_file(flag: str, path: Any) -> MappingFile:
    from episodio.options.recipe import read_toml
    from episodio.storage.files import locate

    if isinstance(path, MappingFile):
        return path
    try:
        return MappingFile(str(path), read_toml(locate(path), "mapping"))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


_SHARD_SIZE, _MAPPING_FILE = Value(_parse_shard_size, (str, int)), Value(_parse_mapping_file)
_FOLDER = Value(lambda _, path: str(path if isinstance(path, str) else Path(path)))


@dataclass(frozen=True)
class MapOptions(ReadOptions):
    map: MappingFile | None = option(_MAPPING_FILE, "FILE", "read the source as this mapping file says")  # noqa: RUF009
    msg: str | None = option(_FOLDER, "FOLDER", "the .msg files of types that a bag does not define")


@dataclass(frozen=True)
class BoundaryOptions(ReadOptions):
    boundaries: str = choice("what ends a D4RL or npz episode (default: auto)", *_BOUNDARY_RULES, default="auto")


@dataclass(frozen=True)
class LastRowOptions(ReadOptions):
    last_row: str = choice("whether an RLDS episode's last action is real", "auto", "real", "filler", default="auto")


@dataclass(frozen=True)
class JpegOrderOptions(ReadOptions):
    jpeg_order: str = choice("the colour order inside an ALOHA source's JPEGs", "auto", "rgb", "bgr", default="auto")


@dataclass(frozen=True)
class ShardOptions(WriteOptions):
    shard_size: ShardSize | None = option(_SHARD_SIZE, "SIZE", "episodes a shard, or bytes such as 200MB")  # noqa: RUF009


@dataclass(frozen=True)
class NameOptions(WriteOptions):
    name: str | None = option(WORDS, "", "an RLDS dataset's name, or a Minari id (default: from the output path)")


@dataclass(frozen=True)
class ImageOptions(WriteOptions):
    images: str | None = choice("store cameras as video, or as one image a step", "video", "frames")


@dataclass(frozen=True)
class VideoOptions(ImageOptions):
    video_codec: str | None = option(WORDS, "CODEC", "for video that must be encoded")
    crf: int | None = option(WHOLE, "N", "video quality; lower is better")
    restat: bool = switch("measure all statistics afresh, and carry none that are recorded")


@dataclass(frozen=True)
class LeRobotOptions(VideoOptions, ShardOptions):
    pass


@dataclass(frozen=True)
class RldsOptions(ImageOptions, NameOptions, ShardOptions):
    pass
