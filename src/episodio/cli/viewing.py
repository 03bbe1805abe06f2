"""report and preview."""

from pathlib import Path
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show
from episodio.storage.files import file_state


def add_commands(commands: Any) -> None:
    report = flags.add_command(
        commands,
        "report",
        _report,
        "write one offline web page for browsing a dataset",
        "bridge/ -o bridge.html",
        "bridge/ -o best.html --top 20 --max-size 50MB",
    )
    report.add_argument("-o", "--output", metavar="FILE", required=True, help="the .html page")
    report.add_argument("--max-size", metavar="SIZE", help="what the page may weigh (default: 15MB)")
    report.add_argument(
        "--no-check", dest="check", action="store_false", help="look for no defects, and decode only what is played"
    )
    preview = flags.add_command(
        commands,
        "preview",
        _preview,
        "draw episodes as a GIF, a video or a contact sheet",
        "bridge/ -o sheet.png",
        "bridge/ -o three.mp4 --episodes 0,4,7",
    )
    preview.add_argument("-o", "--output", metavar="FILE", required=True, help="a .gif, an .mp4 or a .png")
    preview.add_argument("--fps", type=float, help="steps a second (default: the dataset's rate, or 10)")
    for parser in (report, preview):
        flags.add_source(parser)
        parser.add_argument("--overwrite", action="store_true", help="replace FILE")
        choosing = flags.add_selection_flags(parser)
        choosing.description = "Which episodes are played. By default, a few from first to last."
        flags.add_reading_flags(parser)
        flags.add_running_flags(parser)


def _report(**options: Any) -> None:
    _show_written(episodio.report(**options))


def _preview(**options: Any) -> None:
    _show_written(episodio.preview(**options))


def _show_written(path: Path) -> None:
    size = file_state(path)[0]
    show(f"Wrote {path} ({f'{size / 1e6:.1f} MB' if size >= 1e6 else f'{size / 1e3:.0f} kB'}).")
