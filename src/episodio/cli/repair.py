"""repair."""

from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_conversion, show_json
from episodio.model.errors import as_ranges
from episodio.options.edits import Edits
from episodio.options.formats import VideoOptions
from episodio.options.io import RunOptions
from episodio.options.repair import RepairOptions


def add_commands(commands: Any) -> None:
    parser = flags.add_command(
        commands,
        "repair",
        _repair,
        "rescue a killed LeRobot recording, and rebuild metadata and statistics",
        "today/ -o today-repaired/",
        "today/ -o today-repaired/ --dry-run",
    )
    flags.add_source(parser)
    parser.add_argument("-o", "--output", metavar="DST", required=True, help="the dataset to write")
    parser.add_argument("--to", metavar="FORMAT", help="the target format (default: the source's)")
    flags.add_json_flag(parser)
    flags.add_options(parser, Edits, only=["drop"])
    flags.add_options(parser, RepairOptions, VideoOptions, RunOptions)


def _repair(as_json: bool, **options: Any) -> None:
    result = episodio.repair(**options)
    if as_json:
        return show_json(vars(result))
    if options.get("dry_run"):
        show(result.plan)
    else:
        show_conversion(result)
    lost = f"Not saved: {as_ranges(sorted(result.lost))}." if result.lost else "No other episode left a trace."
    show(f"{'To save' if options.get('dry_run') else 'Saved'}: {as_ranges(result.saved)}. {lost}")
