"""The five drop-ins, with their originals' flags."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from episodio.cli import flags
from episodio.cli.output import show, show_conversion
from episodio.options.base import declared
from episodio.options.formats import BoundaryOptions
from episodio.options.io import RunOptions, WorkerOptions
from episodio.storage.files import locate

NAMES = ("npz-to-hdf5", "npz-to-zarr", "preprocess-bair", "trajectory-info", "reshard-rlds")


def add_commands(commands: Any) -> None:
    def command(name: str, run: Callable[..., None], summary: str, example: str, *worker_aliases: str) -> Any:
        parser = flags.add_command(commands, name, run, summary, example)
        parser.add_argument("--overwrite", action="store_true", help=_OVERWRITE.get(name, _OVERWRITE[""]))
        flags.add_options(parser, RunOptions, only=[*declared(WorkerOptions), "skip_bad"], workers=worker_aliases)
        return parser

    folder = {"required": True, "type": locate, "metavar": "DIR"}

    parser = command(
        "npz-to-hdf5", _npz_to_hdf5, "Dreamer episodes to DrQ's data.hdf5", "--input_dir eps --output_dir out"
    )
    parser.add_argument("--input_dir", **folder, help="holds the .npz episodes")
    parser.add_argument("--output_dir", **folder, help="gets data.hdf5")
    parser.add_argument("--capacity", type=int, default=None, metavar="STEPS", help="take only the newest episodes")

    summary, example = (
        "RoboManipBaselines recordings to Diffusion Policy's zarr",
        "--in_dir teleop --out_dir train.zarr",
    )
    parser = command("npz-to-zarr", _npz_to_zarr, summary, example, "-j", "--nproc")
    parser.add_argument("--in_dir", **folder, help="searched for .npz recordings")
    parser.add_argument("--out_dir", **folder, help="the zarr store")
    parser.add_argument("--skip", type=int, default=3, metavar="N", help="keep every Nth step (default: 3)")
    parser.add_argument(
        "--train_keywords", nargs="*", default=None, metavar="WORD", help="take paths with any of these"
    )

    summary, example = "BAIR TFRecords to iVideoGPT's npz", "--input_path softmotion30_44k --save_path bair"
    parser = command("preprocess-bair", _preprocess_bair, summary, example)
    parser.add_argument("--input_path", **folder, help="holds train/, test/ or both")
    parser.add_argument("--save_path", **folder, help="gets train/, test/ and gif/")
    parser.add_argument("--save_gif", action="store_true", default=False, help="also write a GIF a trajectory")
    parser.add_argument("--pixel-dtype", choices=("uint8", "int64"), default="uint8", help="default: uint8")

    parser = command("trajectory-info", _trajectory_info, "number the episodes of D4RL files", "hopper-medium-v2.hdf5")
    parser.add_argument(
        "files", nargs="*", type=locate, default=[], metavar="FILE", help="default: those in ~/data/d4rl"
    )
    flags.add_options(parser, BoundaryOptions, only=["boundaries", "max_steps"])

    parser = command(
        "reshard-rlds", _reshard_rlds, "join and reshard RLDS datasets", "--rlds_dirs logs --output_rlds all"
    )
    parser.add_argument("--rlds_dirs", **folder, nargs="+", help="searched for datasets")
    parser.add_argument("--output_rlds", **folder, help="the dataset to write or append to")
    parser.add_argument("--shard_size", type=int, default=1500, metavar="N", help="episodes a shard (default: 1500)")


_OVERWRITE = {
    "": "also replace files in the way that are not an earlier output",
    "trajectory-info": "replace a file that has different ids",
    "reshard-rlds": "replace the output instead of appending to it",
}


def _npz_to_hdf5(input_dir: Path, output_dir: Path, capacity: int | None, **options: Any) -> None:
    from episodio.presets.npz_to_hdf5 import npz_to_hdf5

    show_conversion(npz_to_hdf5(input_dir, output_dir, capacity, RunOptions(**options)))


def _npz_to_zarr(in_dir: Path, out_dir: Path, skip: int, train_keywords: list[str] | None, **options: Any) -> None:
    from episodio.presets.npz_to_zarr import npz_to_zarr

    show_conversion(npz_to_zarr(in_dir, out_dir, skip, train_keywords, RunOptions(**options)))


def _preprocess_bair(input_path: Path, save_path: Path, save_gif: bool, pixel_dtype: str, **options: Any) -> None:
    from episodio.presets.preprocess_bair import preprocess_bair

    show_conversion(preprocess_bair(input_path, save_path, save_gif, pixel_dtype, RunOptions(**options)))


def _trajectory_info(files: list[Path], **options: Any) -> None:
    from episodio.presets.trajectory_info import trajectory_infos

    for info in trajectory_infos(files, BoundaryOptions.among(options), RunOptions.among(options)):
        show(
            f"{info.output}: {info.episodes} episodes, {info.transitions} transitions, "
            f"mean length {info.transitions / info.episodes:.2f}, mean return {info.mean_return:.2f}"
        )


def _reshard_rlds(rlds_dirs: list[Path], output_rlds: Path, shard_size: int, **options: Any) -> None:
    from episodio.presets.reshard_rlds import reshard_rlds

    conversion, recommended = reshard_rlds(rlds_dirs, output_rlds, shard_size, RunOptions(**options))
    show_conversion(conversion)
    show(f"About {recommended} episodes per shard give 200 MB.")
