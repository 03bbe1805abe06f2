"""The `map` command, and what `info` prints for a source that needs it."""

import shlex
from typing import Any

from episodio.cli import flags
from episodio.cli.output import show, show_table
from episodio.model.errors import counted


def add_commands(commands: Any) -> None:
    summary = "draft the mapping file for bags, or for HDF5, npz or folders of an unknown layout"
    parser = flags.add_command(commands, "map", _map, summary, "raw/ -o mapping.toml")
    parser.add_argument("source", metavar="SRC", help="a recording, or a folder of them")
    parser.add_argument("-o", "--output", metavar="FILE.toml", help="save the draft (default: print it)")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE.toml")


def _map(source: str, output: str | None = None, overwrite: bool = False) -> None:
    from episodio.api.mapping import draft_mapping

    lines = draft_mapping(source, output, overwrite=overwrite).splitlines()
    if output is None:
        for line in lines:
            show(line)
        return
    questions = sum(line.count("? ") + line.endswith("?") for line in lines if line.startswith("#"))
    show(f"Wrote {output}" + (f", with {counted(questions, 'question')} in its comments." if questions else "."))
    show(f"Next: episodio convert {shlex.quote(source)} --map {shlex.quote(output)} -o robot/ --to lerobot --verify")


def show_unmapped(info: dict[str, Any]) -> None:
    for name in ("path", "layout", "episodes"):
        if info[name] is not None:
            show(f"{name:10} {info[name]}")
    print()
    rows = ([c["name"], c["type"], c["count"], c["rate"] and f"{c['rate']:.4g} Hz"] for c in info["contents"])
    show_table([info["contents_are"], "type", "count", "rate"], rows)
    print()
    show(f"It is read with a mapping file. Draft one: {info['next']}")
