"""Running tasks: a bounded map over a pool."""

import pickle
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from episodio.engine import pools
from episodio.engine.pools import Pool, Task, default_workers
from episodio.model.errors import Code, DataError
from episodio.options.io import WorkerOptions

Key = TypeVar("Key")

MANY_EPISODES = 10_000  # Enough for the Python work on each to outweigh starting processes.
_TRIAL_SECONDS, _MOST_THREADS = 3, 4
_WORKER_DIED = "A worker died, perhaps for lack of memory. Run the same command again to resume, with fewer --workers."


class _Running(NamedTuple):
    key: Any
    task: Task
    pool: Pool


class Workers:
    """The local engine starts with threads, which cost nothing and suit codecs that release the interpreter's lock.

    It goes over to processes where that lock would idle the cores: for very many episodes, or for a longer job on more
    than a few workers.
    """

    def __init__(self, options: WorkerOptions) -> None:
        self._pools = [_first_pool(options)]  # New tasks go to the last.
        self._unfinished: set[Future] = set()
        self._may_switch = options.engine == "local" and options.executor is None and self.count > 1
        self._expects_lock = False

    def expect_lock(self) -> None:
        """Sends the local engine to processes at once: the tasks from now on keep the interpreter's lock."""
        self._expects_lock = True

    @property
    def count(self) -> int:
        return self._pools[-1].count()

    def map(self, tasks: Iterable[tuple[Key, Task]]) -> Iterator[tuple[Key, Any]]:
        """Each task's result under its key, as it finishes. Only a few tasks are ever waiting."""
        running: dict[Future, _Running] = {}
        count, counted_at = self.count, time.monotonic()
        for key, task in tasks:
            if time.monotonic() - counted_at > _TRIAL_SECONDS:
                count, counted_at = self.count, time.monotonic()  # A cluster may grow.
                self._expects_lock |= count > _MOST_THREADS
            if self._expects_lock and self._may_switch:
                self._switch_to_processes(task)
            self._submit(running, key, task)
            while len(running) >= 2 * count:
                yield from self._finished(running)
        while running:
            yield from self._finished(running)

    def _switch_to_processes(self, task: Task) -> None:
        self._may_switch = False
        try:
            pickle.dumps(task)
        except (pickle.PicklingError, AttributeError, TypeError):
            return  # It holds a closure of the user's, which must stay in this process.
        self._pools.append(pools.Processes(self.count))

    def _submit(self, running: dict[Future, _Running], key: Any, task: Task) -> None:
        try:
            future = self._pools[-1].submit(task)
        except Exception as error:
            future = Future()
            future.set_exception(error)
        running[future] = _Running(key, task, self._pools[-1])
        self._unfinished.add(future)

    def _finished(self, running: dict[Future, _Running]) -> Iterator[tuple[Any, Any]]:
        done = wait(running, return_when=FIRST_COMPLETED).done
        self._unfinished -= done
        # Successes first, so that a failure costs no finished work.
        for future in sorted((future for future in running if future in done), key=_has_failed):
            key, task, pool = running.pop(future)
            if (fault := future.exception()) and pools.is_lost_worker(fault):
                self._recover(pool)
                self._submit(running, key, task)
                continue
            result, error = future.result()
            if error:
                raise error
            yield key, result

    def _recover(self, broken: Pool) -> None:
        if broken is self._pools[-1]:
            if (fresh := broken.restarted()) is None:
                raise DataError(_WORKER_DIED, code=Code.TRANSIENT)
            self._pools.append(fresh)

    def close(self) -> None:
        for pool in self._pools:
            pool.stop(self._unfinished)


def _first_pool(options: WorkerOptions) -> Pool:
    if options.executor is not None:
        count = options.workers or getattr(options.executor, "_max_workers", None) or default_workers()
        return pools.Borrowed(count, options.executor)
    if options.engine == "ray":
        return pools.Cluster(options.workers, options.address)
    return (pools.Processes if options.engine == "processes" else pools.Threads)(options.workers or default_workers())


def _has_failed(future: Future) -> bool:
    return future.exception() is not None or future.result()[1] is not None


@contextmanager
def start_workers(options: WorkerOptions) -> Iterator[Workers]:
    workers = Workers(options)
    try:
        yield workers
    finally:
        workers.close()
