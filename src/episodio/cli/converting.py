"""convert, merge and demo."""

from functools import partial
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_conversion, show_json
from episodio.cli.selecting import add_selection_flags
from episodio.model.options import IMAGE_STORAGES


def add_commands(commands: Any) -> None:
    convert = flags.add_command(
        commands,
        "convert",
        partial(_convert, "convert"),
        "convert, merge, reshard and edit datasets in one pass",
        "episodes/ -o data/walker/1.0.0 --to rlds",
        "bridge/1.0.0 -o small.zarr --to diffusion-policy --resize 96x96 --stride 2",
    )
    merge = flags.add_command(
        commands, "merge", partial(_convert, "merge"), "join datasets, keeping splits and order", "run1 run2 -o all"
    )
    for parser in (convert, merge):
        _add_conversion_flags(parser)
    demo = flags.add_command(commands, "demo", _demo, "run a conversion on generated data", "", "-o demo")
    demo.add_argument("-o", "--output", dest="folder", metavar="FOLDER", help="default: a new temporary folder")
    flags.add_quiet_flag(demo)


def _add_conversion_flags(parser: Any) -> None:
    parser.add_argument("sources", nargs="+", metavar="SRC", help="a dataset, or a folder above one")
    parser.add_argument("-o", "--output", required=True, metavar="DST", help="the dataset to write")
    parser.add_argument("--to", metavar="FORMAT", help="the target format (default: the source's)")
    flags.add_json_flag(parser)
    flags.add_reading_flags(parser)
    add_selection_flags(parser)
    edit = parser.add_argument_group("editing").add_argument
    several = {"action": "extend", "nargs": "+"}
    edit("--keep", **several, metavar="FIELD", help="keep only these fields, groups or patterns")
    edit("--drop", **several, metavar="FIELD", help="leave these out")
    edit("--rename", **several, metavar="OLD=NEW", help="rename a field or a group")
    edit("--resize", metavar="WxH", help="resize every camera")
    edit("--stride", type=int, metavar="N", help="keep every Nth step; rewards are summed")
    edit("--fps", type=float, metavar="RATE", help="the frame rate, where the source has none")
    edit("--task", metavar="TEXT", help="the instruction, where the source has none")
    edit("--dedupe", action="store_true", help="drop episodes that equal an earlier one")
    write = parser.add_argument_group("writing").add_argument
    write("--shard-size", metavar="SIZE", help="episodes a shard, or bytes such as 200MB")
    write("--name", help="the RLDS dataset's name (default: from the output path)")
    write("--images", choices=IMAGE_STORAGES, help="store cameras as video, or as one picture a step")
    write("--video-codec", metavar="CODEC", help="for video that must be encoded")
    write("--crf", type=int, metavar="N", help="video quality; lower is better")
    write("--verify", action="store_true", help="compare the result with the source, value by value")
    write("--lossless", action="store_true", help="choose exact encodings, and refuse any loss")
    write("--overwrite", action="store_true", help="replace the dataset at DST once the new one is complete")
    running = flags.add_running_flags(parser)
    flags.add_skip_flag(running)
    running.add_argument("--dry-run", action="store_true", help="print the plan and stop")


def _convert(function: str, as_json: bool, **options: Any) -> None:
    conversion = getattr(episodio, function)(**options)
    if as_json:
        show_json(vars(conversion))
    elif options.get("dry_run"):
        show(conversion.plan)
    else:
        show_conversion(conversion)


def _demo(**options: Any) -> None:
    show_conversion(episodio.demo(**options))
