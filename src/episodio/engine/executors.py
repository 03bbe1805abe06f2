"""Executors whose tasks run in other processes, here or on a cluster."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from episodio.model.errors import DataError, UsageError
from episodio.model.limits import limits_in_force

_RAY_RETRIES = 5


class Dispatched:
    """A task with what it needs of its sender's process. It returns an error, which then arrives as itself."""

    def __init__(self, task: Callable[[], Any]) -> None:
        self._task, self._folder, self._limits = task, os.getcwd(), limits_in_force()

    def __call__(self) -> tuple[Any, Exception | None]:
        if os.getcwd() != self._folder and os.path.isdir(self._folder):
            os.chdir(self._folder)  # Paths may be relative.
        if limits_in_force() != self._limits:
            os.environ.update(self._limits)
        try:
            return self._task(), None
        except (DataError, UsageError, OSError, MemoryError) as error:
            return None, error


def process_pool(count: int) -> Executor:
    """loky's, because it starts workers afresh without running the user's script again in each."""
    import loky

    return loky.ProcessPoolExecutor(count, initializer=_follow_parent, initargs=(os.getpid(),))


def _follow_parent(parent: int) -> None:
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class RayExecutor(Executor):
    """Ray schedules the tasks, and runs again those whose worker or node is lost."""

    def __init__(self, address: str | None) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            import ray
        except ImportError:
            raise UsageError("--engine ray needs Ray. Install episodio[ray], here and on every node.") from None
        self._ray = ray
        if not ray.is_initialized():
            try:
                ray.init(
                    address,
                    include_dashboard=False if address is None else None,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise UsageError(f"Cannot join Ray at {address}: {error} Check --address.") from None
        self._remote: Any = ray.remote(max_retries=_RAY_RETRIES)(_call)
        self._running: dict[Future, Any] = {}

    def cores(self) -> int:
        return max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future:
        reference = self._remote.remote(task)
        future = reference.future()
        self._running[future] = reference
        future.add_done_callback(lambda done: self._running.pop(done, None))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """The connection stays, for the run's next stage."""
        for reference in list(self._running.values()):
            self._ray.cancel(reference, force=True)


def _call(task: Callable[[], Any]) -> Any:
    return task()


def is_lost_worker(error: BaseException) -> bool:
    """Whether a task failed because its process died, and not of itself."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return (
        bool(names & {"BrokenExecutor", "BrokenProcessPool", "KilledWorker", "RayError"})
        and "RayTaskError" not in names
    )
