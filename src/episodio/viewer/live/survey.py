"""Reading the whole dataset in the background, so that the first episode need not wait for it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from episodio.engine.pools import default_workers
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.errors import EpisodioError
from episodio.options.io import WorkerOptions
from episodio.viewer.overview import Overview

_MOST_WORKERS = 2  # By default. Each is a process, and the viewer may be left open on a shared machine.
_MANY_EPISODES = 25_000  # Their overview takes the memory of a second worker.


class _Stopped(Exception):
    pass


class Survey(Console):
    """`revision` grows with each addition to the overview, and `status` is a line for the page."""

    def __init__(self, overview: Overview, is_checked: bool, options: WorkerOptions) -> None:
        super().__init__(quiet=True)
        self.revision, self.status = 0, ""
        self._stages = [overview.index, overview.sum_up, *([overview.check] if is_checked else [])]
        if options.engine == "local":  # Threads would take turns with the server's at the interpreter's lock.
            most = 1 if len(overview.numbers) > _MANY_EPISODES else _MOST_WORKERS
            options = replace(options, engine="processes", workers=options.workers or min(most, default_workers()))
        self._options, self._workers = options, list[Workers]()
        self._lock, self._is_stopped = threading.Lock(), False
        self._thread = threading.Thread(target=self._run, daemon=True)

    @property
    def is_started(self) -> bool:
        return self._thread.ident is not None

    def start(self) -> None:
        with self._lock:
            if not (self.is_started or self._is_stopped):
                self.status = "reading"
                self._thread.start()

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        self._close_workers()

    def _close_workers(self) -> None:
        with self._lock:
            while self._workers:
                self._workers.pop().close()

    def _run(self) -> None:
        try:
            with self._lock:
                if self._is_stopped:
                    return
                self._workers.append(workers := Workers(self._options))
            for stage in self._stages:
                stage(workers, self)
                if stage is self._stages[-1]:  # Their memory is then free for the whole overview.
                    self._close_workers()
                self.revision += 1
            self.status = ""
        except Exception as error:
            if self._is_stopped:  # Its workers were ended under it.
                return
            self.status = f"Reading stopped: {error or type(error).__name__}"
            Console().say(f"warning: {self.status}")
            if not isinstance(error, EpisodioError | OSError | MemoryError):
                raise
        finally:
            self._close_workers()

    @contextmanager
    def progress(self, verb: str, total: int | None, unit: str = "episodes") -> Iterator[Callable[[int], object]]:
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            if self._is_stopped:
                raise _Stopped
            done += count
            self.status = f"{verb} {done:,} of {total or 0:,}"

        advance(0)
        yield advance
