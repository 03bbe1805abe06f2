"""Flags that several commands share. One that is not given is left out, so that defaults live in the options alone."""

import argparse
from collections.abc import Callable, Collection, Sequence
from typing import Any

from episodio.formats.registry import read_options
from episodio.options.base import OptionGroup, declared, flag_of
from episodio.options.io import WorkerOptions
from episodio.options.selection import Selection


def add_command(
    commands: Any, name: str, run: Callable[..., int | None], summary: str, *examples: str, opening: str = ""
) -> Any:
    """`run` gets the flags as keyword arguments. `opening` comes before the list of them."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=summary[0].upper() + summary[1:] + "." + opening,
        epilog="examples:" + "".join(f"\n  episodio {name} {example}".rstrip() for example in examples),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
    )
    parser.set_defaults(run=run)
    return parser


def add_source(parser: Any) -> None:
    parser.add_argument("source", metavar="SRC", help="a dataset, or a folder above one")


def add_json_flag(parser: Any) -> None:
    parser.add_argument("--json", dest="as_json", action="store_true", default=False, help="print JSON")


def add_options(parser: Any, *groups: type[OptionGroup], only: Collection[str] = (), **aliases: Sequence[str]) -> None:
    """A flag for each option of the groups, under its group's title."""
    sections, added = {title: parser.add_argument_group(title) for title in {group.title: 0 for group in groups}}, set()
    for group in groups:
        for name, option in declared(group).items():
            if option.help and name not in added and (name in only or not only):
                added.add(name)
                settings = {**option.value.as_flag, **({"metavar": option.metavar} if option.metavar else {})}
                flags = *(option.flags or [flag_of(name)]), *aliases.get(name, ())
                sections[group.title].add_argument(*flags, dest=name, help=option.help, **settings)
    if "workers" in added:
        text = "change a limit on input sizes"
        sections[WorkerOptions.title].add_argument(
            "--limit", dest="limits", action="append", metavar="NAME=N", help=text
        )


def add_inspecting_flags(parser: Any, chooses: bool = True) -> None:
    add_options(parser, *([Selection] if chooses else []), *read_options(), WorkerOptions)
