"""Shell completion."""

import argparse
from functools import partial
from typing import Any

from episodio.cli import flags

_PATHS = ("SRC", "DST", "FILE", "DIR", "FOLDER", "A", "B")


def add_command(commands: Any, root: argparse.ArgumentParser) -> None:
    summary, example = "print a completion script for your shell", "bash > ~/.episodio.bash"
    parser = flags.add_command(commands, "completion", partial(_completion, root, commands), summary, example)
    parser.add_argument("shell", choices=("bash", "zsh", "tcsh"))


def _completion(root: argparse.ArgumentParser, commands: Any, shell: str) -> None:
    import shtab

    from episodio.formats.registry import all_formats

    for parser in commands.choices.values():
        for action in parser._actions:
            if action.metavar == "FORMAT":
                action.choices = [
                    name for name, format in all_formats().items() if format.writer or action.dest != "to"
                ]
            elif str(action.metavar).partition(".")[0] in _PATHS or action.dest == "output":
                action.complete = shtab.FILE
    print(shtab.complete(root, shell))
