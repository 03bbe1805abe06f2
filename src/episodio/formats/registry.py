"""The formats by name. Each is imported on first use."""

from dataclasses import dataclass, replace
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from episodio.model.errors import UsageError, unknown_name
from episodio.options import formats
from episodio.options.base import OptionGroup
from episodio.options.changes import Changes
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import ReadOptions, RunOptions, WriteOptions
from episodio.options.selection import Selection
from episodio.options.trainers import TrainerOptions

if TYPE_CHECKING:
    from episodio.formats.base.reader import Reader
    from episodio.formats.base.writer import Writer

ENTRY_POINT = "episodio.formats"
MAPPED = "mapped"
# Those that ship as mappings. Named with --from, one takes all the episodes below a folder.
LAYOUTS = ("ogbench", "maniskill", "robotwin", "droid-raw", "unitree", "robomind")


@dataclass(frozen=True)
class Format:
    """`reader` and `writer` name classes as "module:Class". A leading dot stands for this package."""

    name: str
    summary: str
    reader: str
    writer: str | None = None
    read_options: type[ReadOptions] = ReadOptions
    write_options: type[WriteOptions] = WriteOptions


# Detection goes in this order, so a format comes before any that would also accept its files.
_BUILT_IN = (
    Format(
        "lerobot",
        "LeRobot v3.0",
        ".lerobot.v3_reader:LeRobotReader",
        ".lerobot.v3_writer:LeRobotWriter",
        write_options=formats.LeRobotOptions,
    ),
    Format(
        "lerobot-v2",
        "LeRobot v2.1; reads v2.0 too",
        ".lerobot.v2_reader:LeRobotV2Reader",
        ".lerobot.v2_writer:LeRobotV2Writer",
        write_options=formats.VideoOptions,
    ),
    Format(
        "minari",
        "Minari HDF5; reads Arrow too",
        ".minari.reader:MinariReader",
        ".minari.writer:MinariWriter",
        write_options=formats.NameOptions,
    ),
    Format(
        "rlds",
        "RLDS / TensorFlow Datasets",
        ".rlds.reader:RldsReader",
        ".rlds.writer:RldsWriter",
        formats.LastRowOptions,
        formats.RldsOptions,
    ),
    Format(
        "diffusion-policy",
        "Diffusion Policy zarr, folder or zip",
        ".diffusion_policy:DiffusionPolicyReader",
        ".diffusion_policy:DiffusionPolicyWriter",
    ),
    Format("bair", "BAIR robot pushing TFRecords", ".bair:BairReader"),
    Format("dreamer", "DreamerV2, V-D4RL and DrQ-v2 npz episodes", ".dreamer:DreamerReader", ".dreamer:DreamerWriter"),
    Format("robomanip", "RoboManipBaselines recordings", ".robomanip.current:RecordingReader"),
    Format("ogbench", "OGBench npz", ".mapped.files.layouts:OgBenchReader"),
    Format("npz", "npz files with any keys", ".npz:PlainNpzReader", ".npz:PlainNpzWriter", formats.BoundaryOptions),
    Format(
        "aloha",
        "ALOHA / ACT, one HDF5 file an episode",
        ".aloha:AlohaReader",
        ".aloha:AlohaWriter",
        formats.JpegOrderOptions,
    ),
    Format(
        "robomimic",
        "robomimic, LIBERO and Isaac Lab HDF5",
        ".robomimic.reader:RobomimicReader",
        ".robomimic.writer:RobomimicWriter",
        formats.LastRowOptions,
    ),
    Format("maniskill", "ManiSkill 3 trajectories", ".mapped.files.layouts:ManiSkillReader"),
    Format("robotwin", "RoboTwin 2 episodes", ".mapped.files.layouts:RoboTwinReader"),
    Format("droid-raw", "DROID's raw episodes", ".mapped.files.layouts:DroidReader"),
    Format("unitree", "Unitree's JSON episodes", ".mapped.files.layouts:UnitreeReader"),
    Format("robomind", "RoboMIND HDF5", ".mapped.files.layouts:RoboMindReader"),
    Format(
        "drq",
        "DrQ-v2 / V-D4RL HDF5, one file or shards",
        ".drq:DrqReader",
        ".drq:DrqWriter",
        write_options=formats.ShardOptions,
    ),
    Format(
        "d4rl",
        "D4RL and other flat HDF5",
        ".d4rl.reader:D4rlReader",
        ".d4rl.writer:D4rlWriter",
        formats.BoundaryOptions,
    ),
    Format(
        MAPPED,
        "ROS bags, MCAP, and any HDF5, npz or folders, with --map",
        ".mapped.reader:MappedReader",
        read_options=formats.MapOptions,
    ),
)


@cache
def _plug_ins() -> tuple[list[Format], list[UsageError]]:
    from importlib.metadata import entry_points

    found, failures = [], []
    for point in sorted(entry_points(group=ENTRY_POINT), key=lambda point: point.name):
        try:
            found.append(replace(point.load()))  # Which also refuses what is no Format.
        except Exception as error:
            failures.append(_broken(point.value, error))
    return found, failures


def _broken(name: str, error: Exception) -> UsageError:
    problem = f"The format plug-in {name} cannot be loaded ({type(error).__name__}: {error})."
    return UsageError(f"{problem} Repair or uninstall its package, or name another format with --from.")


def all_formats() -> dict[str, Format]:
    """A broken plug-in is an error, since another format might be taken for its own."""
    outside, failures = _plug_ins()
    if failures:
        raise failures[0]
    return {format.name: format for format in (*outside, *_BUILT_IN)}


def read_options() -> list[type[OptionGroup]]:
    return list(dict.fromkeys(format.read_options for format in (*_BUILT_IN, *_plug_ins()[0])))


def write_options() -> list[type[OptionGroup]]:
    return list(dict.fromkeys(format.write_options for format in (*_BUILT_IN, *_plug_ins()[0])))


def conversion_options() -> list[type[OptionGroup]]:
    return [*read_options(), Selection, Curation, Edits, *write_options(), TrainerOptions, Changes, RunOptions]


def _find(name: str) -> Format | None:
    # Looking for outside packages is slow, so it is done only when needed.
    return next((format for format in _BUILT_IN if format.name == name), None) or all_formats().get(name)


def is_known(name: str) -> bool:
    return _find(name) is not None


def format_named(name: str) -> Format:
    if (found := _find(name)) is None:
        raise unknown_name("format", name, all_formats())
    return found


def reader_for(name: str) -> "type[Reader]":
    return _load(format_named(name).reader)


def writer_for(name: str) -> "type[Writer]":
    writer = format_named(name).writer
    if writer is None:
        writable = ", ".join(format.name for format in all_formats().values() if format.writer)
        raise UsageError(f"Episodio reads {name} but does not write it. Choose a target with --to: {writable}.")
    return _load(writer)


def _load(name: str) -> type:
    if name.startswith("."):
        return resolve_name(f"{__package__}{name}")
    try:
        return resolve_name(name)
    except Exception as error:
        raise _broken(name, error) from error
