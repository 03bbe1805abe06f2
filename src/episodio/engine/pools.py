"""The places where tasks can run: threads, processes, a Ray cluster, or the caller's own executor."""

import logging
import os
import signal
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from episodio.engine.tuning import tune_process
from episodio.model.errors import DataError, UsageError
from episodio.model.limits import limits_in_force
from episodio.model.sharing import run_among

Task: TypeAlias = Callable[[], Any]

_PROCESS_RESTARTS, _RAY_RETRIES = 2, 5
_RAY_STOP_SECONDS = 30  # A lost node never confirms that its tasks have stopped.
WORKER_BYTES = 512 << 20


class Pool(ABC):
    def __init__(self, count: int) -> None:
        self._count = count

    def count(self) -> int:
        return self._count

    @abstractmethod
    def submit(self, task: Task) -> Future:
        """The future gives a pair: the task's result, and its error."""

    @abstractmethod
    def stop(self, unfinished: Collection[Future]) -> None:
        """Once this returns no task runs, so the folder that tasks write to can be cleared or used again."""

    def restarted(self) -> "Pool | None":
        """A pool to go on with after a worker has died."""
        return None


class Threads(Pool):
    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._executor = ThreadPoolExecutor(count, thread_name_prefix="episodio")

    def submit(self, task: Task) -> Future:
        return self._executor.submit(run_among, self._executor, self._count, partial(_outcome, task))

    def stop(self, unfinished: Collection[Future]) -> None:
        self._executor.shutdown(cancel_futures=True)


class Processes(Pool):
    """loky's, because it starts workers afresh without running the user's script again in each."""

    def __init__(self, count: int, restarts: int = _PROCESS_RESTARTS) -> None:
        import loky

        super().__init__(count)
        self._restarts = restarts
        # loky replaces a worker that a large shard has made grow, which suits us, and calls that a leak.
        warnings.filterwarnings("ignore", "A worker was restarted", module="loky")
        self._executor = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=(os.getpid(),))

    def submit(self, task: Task) -> Future:
        with _deaf_children():
            return self._executor.submit(_dispatched(task))

    def stop(self, unfinished: Collection[Future]) -> None:
        self._executor.shutdown(kill_workers=True)

    def restarted(self) -> Pool | None:
        return Processes(self._count, self._restarts - 1) if self._restarts else None


class Borrowed(Pool):
    """The caller's executor, which stays open."""

    def __init__(self, count: int, executor: Executor) -> None:
        super().__init__(count)
        self._executor = executor

    def submit(self, task: Task) -> Future:
        return self._executor.submit(_dispatched(task))

    def stop(self, unfinished: Collection[Future]) -> None:
        wait(unfinished)  # Not cancelled: an executor may say that it has cancelled a task that runs on.


class Cluster(Pool):
    """Ray schedules the tasks, and runs again those whose worker or node is lost."""

    def __init__(self, count: int | None, address: str | None) -> None:
        super().__init__(count or 0)
        self._ray = _join_ray(address)
        self._remote = self._ray.remote(name="episodio", max_retries=_RAY_RETRIES)(lambda task: task())
        self._references: dict[Future, Any] = {}

    def count(self) -> int:
        return self._count or max(1, int(self._ray.cluster_resources().get("CPU", 1)))

    def submit(self, task: Task) -> Future:
        reference = self._remote.remote(_dispatched(task))
        future = reference.future()
        self._references[future] = reference
        future.add_done_callback(self._references.pop)
        return future

    def stop(self, unfinished: Collection[Future]) -> None:
        """The connection stays, for the run's next stage."""
        for reference in list(self._references.values()):
            self._ray.cancel(reference, force=True)
        wait(unfinished, _RAY_STOP_SECONDS)


def is_lost_worker(error: BaseException) -> bool:
    """Whether a task failed because its process died, and not of itself."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return (
        bool(names & {"BrokenExecutor", "BrokenProcessPool", "KilledWorker", "RayError"})
        and "RayTaskError" not in names
    )


def _outcome(task: Task) -> tuple[Any, Exception | None]:
    """An error is returned, so that it arrives as itself and not in an executor's wrapping."""
    try:
        return task(), None
    except (DataError, UsageError, OSError, MemoryError, ImportError) as error:
        return None, error


def _dispatched(task: Task) -> Task:
    """For another process, with what the task needs of this one."""
    return partial(_outcome_in, os.getcwd(), limits_in_force(), task)


def _outcome_in(folder: str, limits: dict[str, str], task: Task) -> tuple[Any, Exception | None]:
    if os.getcwd() != folder and os.path.isdir(folder):
        os.chdir(folder)  # Paths may be relative.
    if limits_in_force() != limits:
        os.environ.update(limits)
    return _outcome(task)


@contextmanager
def _deaf_children() -> Iterator[None]:
    """Workers started here inherit a blocked Ctrl-C, which would otherwise end their imports with a traceback."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # Or loky would start it, which unblocks the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(parent: int) -> None:
    import psutil

    tune_process()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.

    def watch() -> None:
        try:
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _join_ray(address: str | None) -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UsageError("--engine ray needs Ray. Install episodio[ray], here and on every node.") from None
    if not ray.is_initialized():
        try:
            dashboard = False if address is None else None
            ray.init(address, include_dashboard=dashboard, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise UsageError(f"Cannot join Ray at {address}: {error} Check --address.") from None
    return ray


def default_workers(root: Path = Path("/")) -> int:
    """One a core, within CPU affinity and the cgroup's quota, and at most one for each 512 MB of free memory."""
    from loky import cpu_count

    return max(1, min(cpu_count(), min(_free_memory(root)) // WORKER_BYTES))


def _words(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []


def _cgroups(root: Path) -> Iterator[Path]:
    """Our group and those above it, any of which may set the limit. Covers both cgroup versions."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (relative, *relative.parents))


def _free_memory(root: Path) -> Iterator[int]:
    import psutil

    yield psutil.virtual_memory().available
    for group in _cgroups(root):
        most = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if most and most[0].isdecimal():
            # The group's page cache counts as used, but gives way.
            usage = _words(group / "memory.stat")
            held = next((int(usage[usage.index(name) + 1]) for name in ("anon", "total_rss") if name in usage), 0)
            yield int(most[0]) - held
