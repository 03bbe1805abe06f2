"""convert, merge and demo."""

import argparse
from functools import partial
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.loading import loading_lines
from episodio.cli.output import show, show_conversion, show_json
from episodio.model.options import IMAGE_STORAGES


def add_commands(commands: Any) -> None:
    convert = flags.add_command(
        commands,
        "convert",
        partial(_convert, "convert"),
        "convert, merge, reshard and edit datasets in one pass",
        "episodes/ -o data/walker/1.0.0 --to rlds",
        "bridge/1.0.0 -o small.zarr --to diffusion-policy --resize 96x96 --stride 2",
        "hopper.hdf5 -o best/1.0.0 --to rlds --top 10% --split train=0.9,val=0.1",
        "--recipe job.toml",
    )
    merge = flags.add_command(
        commands, "merge", partial(_convert, "merge"), "join datasets, keeping splits and order", "run1 run2 -o all"
    )
    for parser in (convert, merge):
        _add_conversion_flags(parser)
    demo = flags.add_command(commands, "demo", _demo, "run a conversion on generated data", "", "-o demo")
    demo.add_argument("-o", "--output", metavar="FOLDER", help="default: a new temporary folder")
    flags.add_quiet_flag(demo)


def _add_conversion_flags(parser: Any) -> None:
    parser.add_argument("sources", nargs="*", metavar="SRC", help="a dataset, or a folder above one")
    parser.add_argument("-o", "--output", metavar="DST", help="the dataset to write")
    parser.add_argument("--to", metavar="FORMAT", help="the target format (default: the source's)")
    parser.add_argument("--recipe", metavar="FILE.toml", help="take options from a file; flags override it")
    flags.add_json_flag(parser)
    flags.add_reading_flags(parser)
    flags.add_selection_flags(parser)
    _add_editing_flags(parser)
    write = parser.add_argument_group("writing").add_argument
    write("--shard-size", metavar="SIZE", help="episodes a shard, or bytes such as 200MB")
    write("--name", help="an RLDS dataset's name, or a Minari id (default: from the output path)")
    write("--images", choices=IMAGE_STORAGES, help="store cameras as video, or as one picture a step")
    write("--video-codec", metavar="CODEC", help="for video that must be encoded")
    write("--crf", type=int, metavar="N", help="video quality; lower is better")
    write("--verify", action="store_true", help="compare the result with the source, value by value")
    write("--lossless", action="store_true", help="choose exact encodings, and refuse any loss")
    write("--overwrite", action="store_true", help="replace the dataset at DST once the new one is complete")
    running = flags.add_running_flags(parser)
    flags.add_skip_flag(running)
    running.add_argument("--dry-run", action="store_true", help="print the plan and stop")


def _add_editing_flags(parser: Any) -> None:
    edit = parser.add_argument_group("editing, in this order").add_argument
    edit("--keep", **flags.SEVERAL, metavar="FIELD", help="keep only these fields, groups or patterns")
    edit("--drop", **flags.SEVERAL, metavar="FIELD", help="leave these out")
    edit("--crop", action="append", metavar="[CAMERA=]WxH[+X+Y]", help="cut out a box, by default at the centre")
    edit("--resize", action="append", metavar="[CAMERA=]WxH", help="resize every camera, or one")
    edit("--flip", action="append", metavar="[CAMERA=]WAY", help="horizontal, vertical or both")
    edit(
        "--swap-channels", action=_Cameras, nargs="*", metavar="CAMERA", help="exchange red and blue (default: in all)"
    )
    edit("--slice", **flags.SEVERAL, metavar="SLICE", help="keep some elements: 'action[0:6]', 'gripper=state[6]'")
    edit("--join", **flags.SEVERAL, metavar="NEW=A+B", help="lay fields side by side in one vector")
    edit("--cast", **flags.SEVERAL, metavar="FIELD=DTYPE", help="change a type; only floats are ever rounded")
    edit("--rename", **flags.SEVERAL, metavar="OLD=NEW", help="rename a field or a group")
    edit("--fps", type=float, metavar="RATE", help="the frame rate, where the source has none")
    edit("--task", metavar="TEXT", help="the instruction, for episodes that have none")
    edit("--dedupe", action="store_true", help="drop episodes that equal an earlier one")
    edit("--stride", type=int, metavar="N", help="keep every Nth step; rewards are summed")
    edit("--resample", type=float, metavar="RATE", help="as --stride, down to a frame rate")
    edit("--split", action="append", metavar="NAME=SHARE,...", help="deal episodes out, as in train=0.9,val=0.1")
    edit("--seed", type=int, metavar="N", help="for --split (default: 0)")


class _Cameras(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, ()), *(values or ["*"])])


def _convert(function: str, as_json: bool, **flagged: Any) -> None:
    from episodio.api.recipes import with_recipe

    options = with_recipe({**flagged, "sources": flagged.get("sources") or None})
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
    show_conversion(conversion)
    if options.get("progress", True):
        show("\n    ".join(["Load it with:", *loading_lines(conversion.format, conversion.output)]))
