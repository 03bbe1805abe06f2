"""Running tasks: a bounded map over a concurrent.futures executor."""

import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from episodio.engine import executors
from episodio.engine.resources import default_workers
from episodio.model.errors import DataError
from episodio.model.options import RunOptions

Key = TypeVar("Key")

MANY_EPISODES = 10_000  # Enough for the Python work on each to outweigh starting processes.
_TRIAL_SECONDS, _MOST_THREADS = 3, 4
_POOL_RESTARTS = 2


class _Running(NamedTuple):
    key: Any
    task: Callable[[], Any]
    executor: Executor


class Workers:
    """The local engine starts with threads, which cost nothing and suit codecs that release the interpreter's lock.

    It goes over to processes where that lock would idle the cores: for very many episodes, or for a longer job on more
    than a few workers.
    """

    def __init__(self, options: RunOptions) -> None:
        self._fixed_count, self._restarts = options.workers, 0
        self._local_count = options.workers or default_workers()
        self._owned: list[Executor] = []
        self._threads = self._processes = None
        self._may_switch = self._expects_lock = False
        if options.executor is not None:
            self._executor = options.executor
            self._fixed_count = options.workers or getattr(options.executor, "_max_workers", None)
        elif options.engine == "ray":
            self._use(executors.RayExecutor(options.address))
        elif options.engine == "processes":
            self._start_processes()
        else:
            self._threads = self._use(ThreadPoolExecutor(self._local_count, thread_name_prefix="episodio"))
            self._may_switch = options.engine == "local" and self._local_count > 1

    def _use(self, executor: Executor) -> Any:
        self._owned.append(executor)
        self._executor = executor
        return executor

    def _start_processes(self) -> None:
        self._processes = self._use(executors.process_pool(self._local_count))

    def expect_lock(self) -> None:
        """Sends the local engine to processes at once: the tasks from now on keep the interpreter's lock."""
        self._expects_lock = True

    @property
    def count(self) -> int:
        is_cluster = isinstance(self._executor, executors.RayExecutor)
        return self._fixed_count or (self._executor.cores() if is_cluster else self._local_count)  # type: ignore[attr-defined]

    def map(self, tasks: Iterable[tuple[Key, Callable[[], Any]]]) -> Iterator[tuple[Key, Any]]:
        """Each task's result under its key, as it finishes. Only a few tasks are ever waiting."""
        running: dict[Future, _Running] = {}
        count, counted_at = self.count, time.monotonic()
        try:
            for key, task in tasks:
                if time.monotonic() - counted_at > _TRIAL_SECONDS:
                    count, counted_at = self.count, time.monotonic()  # A cluster may grow.
                    self._expects_lock |= count > _MOST_THREADS
                if self._expects_lock:
                    self._switch_to_processes(task)
                self._submit(running, key, task)
                while len(running) >= 2 * count:
                    yield from self._finished(running)
            while running:
                yield from self._finished(running)
        finally:
            for future, (_, _, executor) in running.items():
                if not isinstance(executor, executors.RayExecutor) and executor is not self._processes:
                    future.cancel()

    def _switch_to_processes(self, task: Callable[[], Any]) -> None:
        if self._may_switch:
            self._may_switch = False
            try:
                pickle.dumps(task)
            except (pickle.PicklingError, AttributeError, TypeError):
                return  # It holds a closure of the user's, which must stay in this process.
            self._start_processes()

    def _submit(self, running: dict[Future, _Running], key: Any, task: Callable[[], Any]) -> None:
        executor = self._executor
        try:
            future = executor.submit(task if executor is self._threads else executors.Dispatched(task))
        except Exception as error:
            future = Future()
            future.set_exception(error)
        running[future] = _Running(key, task, executor)

    def _finished(self, running: dict[Future, _Running]) -> Iterator[tuple[Any, Any]]:
        done = wait(running, return_when=FIRST_COMPLETED).done
        # Successes first, so that a failure costs no finished work.
        for future in sorted((f for f in running if f in done), key=lambda f: f.exception() is not None):
            key, task, executor = running.pop(future)
            if (error := future.exception()) and executors.is_lost_worker(error):
                self._recover(executor)
                self._submit(running, key, task)
                continue
            result, error = (future.result(), None) if executor is self._threads else future.result()
            if error:
                raise error
            yield key, result

    def _recover(self, broken: Executor) -> None:
        if broken is not self._executor:
            return
        if broken is not self._processes or self._restarts == _POOL_RESTARTS:
            problem = (
                "A worker died, perhaps for lack of memory. Run the same command again to resume, with fewer --workers."
            )
            raise DataError(problem) from ConnectionError()
        self._restarts += 1
        self._start_processes()

    def close(self) -> None:
        for executor in self._owned:
            if executor is self._threads or isinstance(executor, executors.RayExecutor):
                executor.shutdown(cancel_futures=True)
            else:
                executor.shutdown(kill_workers=True)  # type: ignore[call-arg]


@contextmanager
def start_workers(options: RunOptions) -> Iterator[Workers]:
    workers = Workers(options)
    try:
        yield workers
    finally:
        workers.close()
