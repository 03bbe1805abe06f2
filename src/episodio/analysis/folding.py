"""Summing up a dataset in parallel, with a result that no worker count changes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from episodio.engine.batches import most_episodes
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.view import View

T = TypeVar("T")
_WAVE = 32  # Tasks a worker, after which the slowest is waited for, so that results cannot pile up behind it.


def in_order(views: list[View], task: Callable[..., T], workers: Workers, console: Console, verb: str) -> Iterator[T]:
    """The results of `task` on each run of episodes. It gets the same run of each view, and is picklable."""
    total = len(views[0])
    size = min(most_episodes(total), 256)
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
