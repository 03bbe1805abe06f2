"""Asking one thing of every episode, in parallel, with a result that no worker count changes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.tasks import most_episodes
from episodio.engine.workers import MANY_EPISODES, Workers
from episodio.model.episode import EpisodeData
from episodio.model.view import View

T = TypeVar("T")
_WAVE = 32  # Tasks a worker, after which the slowest is waited for, so that results cannot pile up behind it.


def scan(view: View, ask: Callable[[EpisodeData], T], workers: Workers, console: Console, verb: str) -> list[T]:
    """The answers, in order. `ask` is picklable, and its answer small."""
    return scan_positions(view, partial(_ask_episode, ask), workers, console, verb)


def _ask_episode(ask: Callable[[EpisodeData], T], view: View, position: int) -> T:
    return ask(view.read(position))


def scan_positions(view: View, ask: Callable[[View, int], T], workers: Workers, console: Console, verb: str) -> list[T]:
    """For an `ask` that reads the episode itself, from the part of the view that it is given."""
    return [answer for some in in_order([view], partial(_ask_each, ask), workers, console, verb) for answer in some]


def _ask_each(ask: Callable[[View, int], T], view: View) -> list[T]:
    return [ask(view, position) for position in range(len(view))]


def measure(view: View, workers: Workers, console: Console) -> np.ndarray:
    """Each episode's rows. Columns are lazy, so this decodes nothing."""
    known = view.known_lengths()
    return np.array(scan(view, len, workers, console, "measuring"), np.int64) if known is None else known


def in_order(views: list[View], task: Callable[..., T], workers: Workers, console: Console, verb: str) -> Iterator[T]:
    """The results of `task` on each run of episodes. It gets the same run of each view, and is picklable."""
    total = len(views[0])
    size = min(most_episodes(total), 256)
    if total >= MANY_EPISODES:
        workers.expect_lock()
    starts, wave = range(0, total, size), _WAVE * workers.count
    with console.progress(verb, total) as advance:
        for first in range(0, len(starts), wave):
            some, waiting = starts[first : first + wave], {}
            tasks = ((at, partial(task, *(view.detach(slice(at, at + size)) for view in views))) for at in some)
            due = some[0]
            for at, result in workers.map(tasks):
                waiting[at] = result
                advance(min(size, total - at))
                while due in waiting:
                    yield waiting.pop(due)
                    due += size
