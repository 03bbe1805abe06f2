"""Asking one thing of every episode, in parallel."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from episodio.engine.batches import most_episodes
from episodio.engine.progress import Console
from episodio.engine.workers import MANY_EPISODES, Workers
from episodio.model.episode import Episode
from episodio.model.view import View

T = TypeVar("T")


def survey(view: View, ask: Callable[[Episode], T], workers: Workers, console: Console, verb: str) -> list[T]:
    """The answers, in order. `ask` is picklable, and its answer small."""
    return survey_positions(view, partial(_ask_episode, ask), workers, console, verb)


def _ask_episode(ask: Callable[[Episode], T], view: View, position: int) -> T:
    return ask(view.read(position))


def survey_positions(
    view: View, ask: Callable[[View, int], T], workers: Workers, console: Console, verb: str
) -> list[T]:
    """For an `ask` that reads the episode itself, from the part of the view that it is given."""
    size = min(most_episodes(len(view)), 1024)
    if len(view) >= MANY_EPISODES:
        workers.expect_lock()
    tasks = ((at, partial(_ask_each, ask, view.detach(slice(at, at + size)))) for at in range(0, len(view), size))
    answers: list[Any] = [None] * len(view)
    with console.progress(verb, len(view)) as advance:
        for at, some in workers.map(tasks):
            answers[at : at + size] = some
            advance(len(some))
    return answers


def _ask_each(ask: Callable[[View, int], T], view: View) -> list[T]:
    return [ask(view, position) for position in range(len(view))]


def measure(view: View, workers: Workers, console: Console) -> np.ndarray:
    """Each episode's rows. Columns are lazy, so this decodes nothing."""
    known = view.known_lengths()
    return np.array(survey(view, len, workers, console, "measuring"), np.int64) if known is None else known
