"""Running tasks: a bounded map over a concurrent.futures executor."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from episodio.model.options import RunOptions

Key = TypeVar("Key")


def default_workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Workers:
    executor: Executor
    count: int

    def map(self, tasks: Iterable[tuple[Key, Callable[[], Any]]]) -> Iterator[tuple[Key, Any]]:
        """Each task's result under its key, as it finishes. Only a few tasks are ever waiting."""
        running: dict[Future, Key] = {}

        def finished() -> Iterator[tuple[Key, Any]]:
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in [future for future in running if future in done]:
                yield running.pop(future), future.result()

        try:
            for key, task in tasks:
                running[self.executor.submit(task)] = key
                if len(running) >= 2 * self.count:
                    yield from finished()
            while running:
                yield from finished()
        finally:
            for future in running:
                future.cancel()


@contextmanager
def start_workers(options: RunOptions) -> Iterator[Workers]:
    """Threads: they cost nothing to start, and the codecs that do the work release the interpreter's lock."""
    count = options.workers or default_workers()
    executor = ThreadPoolExecutor(count, thread_name_prefix="episodio")
    try:
        yield Workers(executor, count)
    finally:
        executor.shutdown(cancel_futures=True)
