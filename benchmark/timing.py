"""Timing a command, and watching the memory of its whole process tree."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

EPISODIO = (sys.executable, "-m", "episodio")
_WATCH_SECONDS = 0.05


class Failure(Exception):
    """A command failed, or its output is not what was asked for."""


class Skipped(Exception):
    """A row's input is not on this machine."""


class Run(NamedTuple):
    seconds: float
    megabytes: float  # The peak of resident memory, summed over the processes.
    output: str


def timed(*command, **variables):
    """From the start of the process to its exit. `variables` are added to its environment."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", **{name: str(value) for name, value in variables.items()}}
    words = [str(word) for word in command]
    os.sync()  # Or this command would pay for the writes of the one before.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        child = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, env=environment)
        with child, watching_memory(psutil.Process(child.pid)) as samples:
            child.wait()
            seconds = time.perf_counter() - start
        if child.returncode:
            raise Failure(f"{' '.join(words)} exited with {child.returncode}:\n{_text(errors)[-2000:]}")
        return Run(seconds, max(samples) / 1e6, _text(output))


@contextmanager
def watching_memory(process):
    """Gives a list, which grows by the bytes that the process and its children hold."""
    samples, ended = [0], threading.Event()
    watcher = threading.Thread(target=_watch, args=(process, samples, ended))
    watcher.start()
    try:
        yield samples
    finally:
        ended.set()
        watcher.join()


def _watch(process, samples, ended):
    while not ended.wait(_WATCH_SECONDS):
        with suppress(psutil.Error):
            samples.append(sum(member.memory_info().rss for member in (process, *process.children(recursive=True))))


def _text(file):
    file.seek(0)
    return file.read().decode(errors="replace")
