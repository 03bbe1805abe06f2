"""Flags that several commands share. One that is not given is left out, so that defaults live in the options alone."""

import argparse
from collections.abc import Callable
from typing import Any

from episodio.model.options import BOUNDARY_RULES, CHANNEL_ORDERS, ENGINES, LAST_ROW_RULES

SEVERAL = {"action": "extend", "nargs": "+"}


def add_command(commands: Any, name: str, run: Callable[..., int | None], summary: str, *examples: str) -> Any:
    """`run` gets the flags as keyword arguments."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + ".",
        epilog="examples:" + "".join(f"\n  episodio {name} {example}".rstrip() for example in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(run=run)
    return parser


def add_source(parser: Any) -> None:
    parser.add_argument("source", metavar="SRC", help="a dataset, or a folder above one")


def add_boundary_flags(group: Any) -> None:
    group.add_argument("--boundaries", choices=BOUNDARY_RULES, help="which D4RL flags end an episode (default: auto)")
    group.add_argument("--max-steps", type=int, metavar="N", help="split episodes that are longer")


def add_reading_flags(parser: Any) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument("--from", dest="source_format", metavar="FORMAT", help="the source's format (default: detected)")
    add_boundary_flags(group)
    group.add_argument("--last-row", choices=LAST_ROW_RULES, help="whether an RLDS episode's last action is real")
    group.add_argument("--jpeg-order", choices=CHANNEL_ORDERS, help="the colour order inside an ALOHA source's JPEGs")


def add_selection_flags(parser: Any) -> Any:
    group = parser.add_argument_group("choosing episodes")
    group.add_argument("--episodes", action="append", metavar="LIST", help="by number, such as 0:10,15")
    group.add_argument("--where", metavar="TEST", help='by the index, such as "return > 100 and length < 500"')
    group.add_argument("--top", metavar="SHARE", help="the best by return, such as 10%% or 50")
    return group


def add_running_flags(parser: Any, *worker_aliases: str) -> Any:
    group = parser.add_argument_group("running")
    group.add_argument("--workers", *worker_aliases, type=int, metavar="N", help="default: one a core")
    group.add_argument("--engine", choices=ENGINES, help="what runs the tasks (default: local)")
    group.add_argument("--address", help="the Ray cluster to join")
    group.add_argument(
        "--limit", dest="limits", action="append", metavar="NAME=N", help="change a limit on input sizes"
    )
    add_quiet_flag(group)
    return group


def add_skip_flag(parser: Any) -> None:
    parser.add_argument("--skip-bad", action="store_true", help="leave out damaged episodes, and list them")


def add_quiet_flag(parser: Any) -> None:
    parser.add_argument("-q", "--quiet", dest="progress", action="store_false", help="say only warnings and losses")


def add_json_flag(parser: Any) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", default=False, help="print JSON")
