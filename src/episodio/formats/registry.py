"""The formats by name. Each is imported on first use."""

from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name

from episodio.formats.contract.reader import Reader
from episodio.formats.contract.writer import Writer
from episodio.model.errors import UsageError, unknown_name

ENTRY_POINT = "episodio.formats"


@dataclass(frozen=True)
class Format:
    """`reader` and `writer` name classes as "module:Class". A leading dot stands for this package."""

    name: str
    summary: str
    reader: str
    writer: str | None = None


# Detection goes in this order, so a format comes before any that would also accept its files.
_BUILT_IN = (
    Format("lerobot", "LeRobot v3.0", ".lerobot.v3_reader:LeRobotReader", ".lerobot.v3_writer:LeRobotWriter"),
    Format(
        "lerobot-v2",
        "LeRobot v2.1; reads v2.0 too",
        ".lerobot.v2_reader:LeRobotV2Reader",
        ".lerobot.v2_writer:LeRobotV2Writer",
    ),
    Format("minari", "Minari HDF5; reads Arrow too", ".minari.reader:MinariReader", ".minari.writer:MinariWriter"),
    Format("rlds", "RLDS / TensorFlow Datasets", ".rlds.reader:RldsReader", ".rlds.writer:RldsWriter"),
    Format(
        "diffusion-policy",
        "Diffusion Policy zarr, folder or zip",
        ".diffusion_policy:DiffusionPolicyReader",
        ".diffusion_policy:DiffusionPolicyWriter",
    ),
    Format("bair", "BAIR robot pushing TFRecords", ".bair:BairReader"),
    Format("dreamer", "DreamerV2, V-D4RL and DrQ-v2 npz episodes", ".dreamer:DreamerReader", ".dreamer:DreamerWriter"),
    Format("robomanip", "RoboManipBaselines recordings", ".robomanip.current:RecordingReader"),
    Format("npz", "One npz file an episode, any keys", ".npz:PlainNpzReader", ".npz:PlainNpzWriter"),
    Format("aloha", "ALOHA / ACT, one HDF5 file an episode", ".aloha:AlohaReader", ".aloha:AlohaWriter"),
    Format(
        "robomimic",
        "robomimic, LIBERO and Isaac Lab HDF5",
        ".robomimic.reader:RobomimicReader",
        ".robomimic.writer:RobomimicWriter",
    ),
    Format("drq", "DrQ-v2 / V-D4RL HDF5, one file or shards", ".drq:DrqReader", ".drq:DrqWriter"),
    Format("d4rl", "D4RL HDF5", ".d4rl.reader:D4rlReader", ".d4rl.writer:D4rlWriter"),
)


@cache
def all_formats() -> dict[str, Format]:
    from importlib.metadata import entry_points

    outside = [point.load() for point in sorted(entry_points(group=ENTRY_POINT), key=lambda point: point.name)]
    return {format.name: format for format in (*outside, *_BUILT_IN)}


def _find(name: str) -> Format | None:
    # Looking for outside packages is slow, so it is done only when needed.
    return next((format for format in _BUILT_IN if format.name == name), None) or all_formats().get(name)


def is_known(name: str) -> bool:
    return _find(name) is not None


def format_named(name: str) -> Format:
    if (found := _find(name)) is None:
        raise unknown_name("format", name, all_formats())
    return found


def reader_for(name: str) -> type[Reader]:
    return _load(format_named(name).reader)


def writer_for(name: str) -> type[Writer]:
    writer = format_named(name).writer
    if writer is None:
        writable = ", ".join(format.name for format in all_formats().values() if format.writer)
        raise UsageError(f"Episodio reads {name} but does not write it. Choose a target with --to: {writable}.")
    return _load(writer)


def _load(name: str) -> type:
    return resolve_name(f"{__package__}{name}" if name.startswith(".") else name)
