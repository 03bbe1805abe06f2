"""diff."""

from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_json
from episodio.engine.wording import counted


def add_commands(commands: Any) -> None:
    diff = flags.add_command(
        commands,
        "diff",
        _diff,
        "compare two datasets value by value, across formats",
        "bridge/1.0.0 bridge_lerobot/",
        "old/ new/ --episodes 0:10 --drop timestamp",
    )
    diff.add_argument("a", metavar="A", help="a dataset; the flags for reading and choosing episodes apply to it")
    diff.add_argument("b", metavar="B", help="the dataset that should equal it")
    diff.add_argument(
        "--drop", **flags.SEVERAL, metavar="FIELD", help="do not compare these fields, groups or patterns"
    )
    diff.add_argument("--rename", **flags.SEVERAL, metavar="IN_A=IN_B", help="say which fields belong together")
    diff.add_argument("--tolerance", type=float, metavar="LEVELS", help="for lossy frames (default: 10; 0 is exact)")
    flags.add_json_flag(diff)
    flags.add_selection_flags(diff)
    flags.add_reading_flags(diff)
    flags.add_running_flags(diff)


def _diff(as_json: bool, **options: Any) -> int:
    result = episodio.diff(**options)
    if as_json:
        show_json(result)
        return int(not result["equal"])
    for note in result["notes"]:
        show(f"note: {note}")
    for difference in result["differences"]:
        show(f"differs: {difference['message']}")
    episodes = counted(result["episodes"], "episode")
    if result["equal"]:
        but = ", apart from the notes above" if result["notes"] else ""
        show(f"Equal: {episodes} in {counted(len(result['fields']), 'field')}{but}.")
    elif result["differing_episodes"]:
        counts = ", ".join(f"{field} in {count}" for field, count in result["differing_by_field"].items())
        show(f"Different: {result['differing_episodes']} of {episodes} compared ({counts}).")
    else:
        show(f"Different, though what both have is equal in the {episodes} compared.")
    return int(not result["equal"])
