"""Letting idle workers help with a long task. They are the run's own threads, so --workers still bounds the cores."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_here = threading.local()


def run_among(executor: Executor, threads: int, task: Callable[[], T]) -> T:
    """Runs a task in one of the executor's threads, from which `share_out` can then call on the others."""
    _here.pool = executor, threads - 1
    try:
        return task()
    finally:
        del _here.pool


def share_out(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The results, in order. The caller does every job that no idle thread takes, and so never waits for a queue."""
    waiting, results = deque(enumerate(jobs)), list[Any]([None] * len(jobs))

    def work() -> None:
        try:
            while True:
                try:
                    number, job = waiting.popleft()
                except IndexError:
                    return
                results[number] = job()
        finally:
            waiting.clear()  # After an error, the others stop too.

    executor, others = getattr(_here, "pool", (None, 0))
    helpers: list[Future] = []
    with suppress(RuntimeError):  # The run is being stopped.
        helpers.extend(executor.submit(work) for _ in range(min(others, len(jobs) - 1)))  # type: ignore[union-attr]
    try:
        work()
    finally:
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()
    return results
