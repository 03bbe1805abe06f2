"""What a run says as it goes, all of it on stderr: a bar on a terminal, plain lines in a log."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from episodio.model.notes import Note, grouped

_LINE_SECONDS = 10
RED, YELLOW = 31, 33
_NEEDS_ATTENTION = re.compile(r"\b(warning|loss|invented):")


class Console:
    """When quiet, only warnings, losses and invented values get through."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet

    def say(self, text: str) -> None:
        if not self.quiet:
            _write(text)

    def log_notes(self, notes: Iterable[Note]) -> None:
        for note in grouped(notes):
            if not self.quiet or note.needs_attention:
                _write(str(note))

    @contextmanager
    def progress(self, verb: str, total: int | None, unit: str = "episodes") -> Iterator[Callable[[int], object]]:
        """Gives a function to call with each count of finished items."""
        if self.quiet:
            yield lambda count: None
        elif sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(desc=verb, total=total, unit=f" {unit}", dynamic_ncols=True, smoothing=0.1) as bar:
                yield bar.update
        else:
            yield _Lines(self, verb, total, unit).advance


class _Lines:
    def __init__(self, console: Console, verb: str, total: int | None, unit: str) -> None:
        self._console, self._verb, self._total, self._unit = console, verb, total, unit
        self._done = 0
        self._started = self._said = time.monotonic()

    def advance(self, count: int) -> None:
        self._done, now = self._done + count, time.monotonic()
        if self._done == self._total or now - self._said >= _LINE_SECONDS:
            self._said, rate = now, self._done / max(now - self._started, 1e-6)
            line = f"{self._verb}: {self._done}/{self._total or '?'} {self._unit}, {rate:.1f}/s"
            if self._total and rate:
                minutes, seconds = divmod(round((self._total - self._done) / rate), 60)
                line += f", {minutes // 60}:{minutes % 60:02d}:{seconds:02d} left"
            self._console.say(line)


def _write(text: str) -> None:
    marked = _NEEDS_ATTENTION.sub(lambda match: coloured(match[0], YELLOW), printable(text))
    print(marked + "\n", end="", file=sys.stderr, flush=True)


def coloured(text: str, colour: int) -> str:
    """For stderr, if it is a terminal and NO_COLOR is not set."""
    is_wanted = sys.stderr.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM", "dumb") != "dumb"
    return f"\033[{colour}m{text}\033[0m" if is_wanted else text


def printable(text: str) -> str:
    """Names come from data, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)
