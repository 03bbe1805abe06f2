"""convert, merge and demo."""

import os
from functools import partial
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_conversion, show_json
from episodio.formats.registry import conversion_options
from episodio.model.errors import counted
from episodio.options.io import WorkerOptions
from episodio.options.recipe import with_recipe

_COMMONEST_JOBS = """

change the format:
  episodio convert rlds/ -o robot/ --to lerobot --fps 10 --verify
bring in bags or a lab's own files, with a mapping from `episodio map`:
  episodio convert raw/ --map mapping.toml -o robot/ --to lerobot
clean up, with the labels made in `episodio view`:
  episodio convert robot/ -o clean/ --labels labels.csv --trim-idle
add today's episodes:
  episodio convert today/ -o big/ --append
make it ready for a trainer:
  episodio convert clean/ -o ready/ --for act"""
_LEROBOT = (
    "from lerobot.datasets.lerobot_dataset import LeRobotDataset",
    "dataset = LeRobotDataset('local/dataset', root={path})",
)
_HDF5 = ("import h5py", "dataset = h5py.File({path})")
_OURS = ("import episodio", "dataset = episodio.open({path})")

# A format whose loader is part of a training script, and no library, has no entry.
_LINES = {
    "rlds": ("import tensorflow_datasets as tfds", "dataset = tfds.builder_from_directory({path}).as_dataset()"),
    "lerobot": _LEROBOT,
    "lerobot-v2": _LEROBOT,
    "minari": ("import minari", "dataset = minari.MinariDataset({data})"),
    "diffusion-policy": (
        "from diffusion_policy.common.replay_buffer import ReplayBuffer",
        "dataset = ReplayBuffer.copy_from_path({path})",
    ),
    "d4rl": _HDF5,
    "robomimic": _HDF5,
}


def add_commands(commands: Any) -> None:
    convert = flags.add_command(
        commands,
        "convert",
        partial(_convert, "convert"),
        "convert, merge, reshard and edit datasets in one pass",
        "bridge/1.0.0 -o small.zarr --to diffusion-policy --resize 96x96 --stride 2",
        "hopper.hdf5 -o best/1.0.0 --to rlds --top 10% --split train=0.9,val=0.1",
        "--recipe job.toml",
        opening=_COMMONEST_JOBS,
    )
    merge = flags.add_command(
        commands, "merge", partial(_convert, "merge"), "join datasets, keeping splits and order", "run1 run2 -o all"
    )
    for parser in (convert, merge):
        _add_conversion_flags(parser)
    demo = flags.add_command(commands, "demo", _demo, "run a conversion on generated data", "", "-o demo")
    demo.add_argument("-o", "--output", metavar="FOLDER", help="default: a new temporary folder")
    flags.add_options(demo, WorkerOptions, only=["progress"])


def _add_conversion_flags(parser: Any) -> None:
    parser.usage = "%(prog)s SRC [SRC ...] -o DST [--to FORMAT] [options]"
    parser.add_argument("sources", nargs="*", metavar="SRC", help="a dataset, or a folder above one")
    parser.add_argument("-o", "--output", metavar="DST", help="the dataset to write")
    parser.add_argument("--to", metavar="FORMAT", help="the target format (default: the source's)")
    parser.add_argument("--recipe", metavar="FILE.toml", help="take options from a file; flags override it")
    flags.add_json_flag(parser)
    flags.add_options(parser, *conversion_options())


def _convert(function: str, as_json: bool, **flagged: Any) -> None:
    options = with_recipe({**flagged, "sources": flagged.get("sources") or None}, *conversion_options())
    conversion = getattr(episodio, function)(**options)
    if as_json:
        show_json(vars(conversion))
    elif options.get("dry_run"):
        show(conversion.plan)
    else:
        _show_result(conversion, options)


def _demo(**options: Any) -> None:
    _show_result(episodio.demo(**options), options)


def _show_result(conversion: "episodio.Conversion", options: dict[str, Any]) -> None:
    if options.get("append") or options.get("in_place"):
        episodes = counted(conversion.episodes, "episode")
        done = f"Appended {episodes} to {{}}." if options.get("append") else f"Edited {{}}, which has {episodes}."
        show((done if conversion.episodes else "{} is unchanged.").format(conversion.output))
        return
    show_conversion(conversion)
    if conversion.config and options.get("progress", True):
        show("Train on it with:")
        show(conversion.config)
    elif options.get("progress", True):
        show("\n    ".join(["Load it with:", *loading_lines(conversion.format, conversion.output)]))


def loading_lines(format: str, output: str) -> list[str]:
    """Of the official libraries, only TFDS reads from a bucket."""
    is_url = "://" in output
    lines = _LINES.get(format, _OURS) if format == "rlds" or not is_url else _OURS
    path = output if is_url else os.path.abspath(output)
    return [line.format(path=repr(path), data=repr(os.path.join(path, "data"))) for line in lines]
