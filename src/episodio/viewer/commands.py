"""The command lines that a page shows, to be pasted into a shell."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from episodio.formats.registry import read_options
from episodio.options.base import OptionGroup, declared, flag_of


def command_line(*words: str | Path) -> str:
    texts = [word if isinstance(word, str) else _as_argument(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)


def play_command(source: Path | None, options: Mapping[str, Any]) -> tuple[str, str]:
    """What goes before and after an episode's number, to play it. An open Dataset has no `source`."""
    if source is None:
        return 'episodio.report(dataset, "episode.html", episodes=', ")"
    # Only a report can choose among the segments of --max-steps.
    words: list[Any] = ["report", source, "-o", "episode.html"] if options.get("max_steps") else ["view", source]
    return command_line("episodio", *words, *flags_of(options, *read_options()), "--episodes") + " ", ""


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def flags_of(given: Mapping[str, Any], *groups: type[OptionGroup]) -> Iterator[str]:
    """The words that give these groups' options the values that argparse collected."""
    for name, option in declared(*groups).items():
        if (value := given.get(name)) is None or value is False or not option.help:
            continue
        flag = option.flags[-1] if option.flags else flag_of(name)
        for item in value if isinstance(value, list) else [value]:
            if item is True or isinstance(item, list):
                yield from [flag, *(item if isinstance(item, list) else ())]
            else:
                yield from [f"{flag}={item}"] if str(item).startswith("-") else [flag, str(item)]
