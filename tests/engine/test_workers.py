import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import SimpleNamespace

import psutil
import pytest
from support.episodes import save_episodes
from support.outputs import TARGETS, snapshot

import episodio
from episodio.engine import workers
from episodio.engine.pools import default_workers
from episodio.options.io import RunOptions


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def spawned():
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        yield pool


class Twice(Executor):
    """Runs each task at once, and then again."""

    def submit(self, task):
        task()
        future = Future()
        future.set_result(task())
        return future


@pytest.mark.parametrize("target", TARGETS)
def test_any_executor_gives_the_same_bytes(cli, source, spawned, tmp_path, monkeypatch, target):
    name, flags = TARGETS[target]
    command = ["convert", source, "-o", tmp_path / name, *flags, "--overwrite"]
    cli(*command, "--workers", 1)
    expected, convert = snapshot(tmp_path), episodio.convert
    for executor in (spawned, Twice()):
        monkeypatch.setattr(episodio, "convert", partial(convert, executor=executor), raising=False)
        cli(*command)
        assert snapshot(tmp_path) == expected


def test_workers_are_born_deaf_to_ctrl_c():
    """In a new process, where no helper process has been started yet."""
    script = """
import signal
from episodio.engine.pools import Processes
blocked = lambda: signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, ())
pool = Processes(1)
print(pool.submit(blocked).result()[0], blocked())
pool.stop(())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False\n"


def test_an_error_in_another_process_arrives_as_itself(spawned, tmp_path):
    source = save_episodes(tmp_path / "source")
    (source / "val" / "episode_4.npz").write_bytes(b"PK")
    with pytest.raises(episodio.DataError, match=r"episode_4\.npz"):
        episodio.convert(source, tmp_path / "out", executor=spawned)


class Straggling(Executor):
    """Runs its first task at once and the others a while later, whether or not they were cancelled."""

    def __init__(self):
        self.started, self.ended = 0, []

    def submit(self, task):
        def run():
            outcome = task()
            self.ended.append(task)
            future.set_result(outcome)

        future = Future()
        threading.Timer(0.5 if self.started else 0, run).start()
        self.started += 1
        return future


def test_after_an_error_no_task_runs_on_in_a_callers_executor():
    def fail():
        raise episodio.DataError("damaged")

    executor = Straggling()
    with pytest.raises(episodio.DataError), workers.start_workers(RunOptions(executor=executor, workers=2)) as pool:
        list(pool.map(enumerate([fail, *[os.getpid] * 9])))
    assert len(executor.ended) == executor.started > 1


def dying_task(marker, deaths):
    def task():
        if len(marker.read_text()) < deaths:
            marker.write_text(marker.read_text() + "x")
            os._exit(1)
        return "done"

    return task


def test_the_tasks_of_a_dead_worker_run_again(tmp_path):
    (marker := tmp_path / "deaths").write_text("")
    jobs = [(n, dying_task(marker, 1) if n == 5 else partial(pow, n, 2)) for n in range(12)]
    with workers.start_workers(RunOptions(engine="processes", workers=4)) as pool:
        results = list(pool.map(jobs))
    assert marker.read_text() == "x"
    assert sorted(results) == [(n, "done" if n == 5 else n * n) for n in range(12)]


def test_a_worker_that_keeps_dying_is_an_error(tmp_path):
    (marker := tmp_path / "deaths").write_text("")
    pool = workers.start_workers(RunOptions(engine="processes", workers=1))
    with pool as running, pytest.raises(episodio.DataError, match="worker died") as caught:
        list(running.map([(0, dying_task(marker, 99))]))
    assert caught.value.may_pass


@pytest.mark.parametrize(("count", "stays"), [(2, True), (5, False)])
def test_a_longer_job_on_many_workers_goes_over_to_processes(monkeypatch, count, stays):
    monkeypatch.setattr(workers, "_TRIAL_SECONDS", -1)
    with workers.start_workers(RunOptions(workers=count)) as pool:
        assert (dict(pool.map([(0, os.getpid)]))[0] == os.getpid()) is stays


def test_a_closure_stays_in_this_process():
    with workers.start_workers(RunOptions(workers=2)) as pool:
        pool.expect_lock()
        assert list(pool.map([(0, lambda: os.getpid())])) == [(0, os.getpid())]


ORPHANING = """
import os, time
from functools import partial
from episodio.engine.workers import start_workers
from episodio.options.io import RunOptions
with start_workers(RunOptions(engine="processes", workers=2)) as pool:
    for _ in pool.map([(0, os.getpid), (1, partial(time.sleep, 600)), (2, partial(time.sleep, 600))]):
        print("working", flush=True)
"""


@pytest.mark.parametrize("stop", ["SIGKILL", "SIGINT"])
def test_no_worker_outlives_its_parent(stop):
    command = [sys.executable, "-c", "import signal; signal.signal(2, signal.default_int_handler)" + ORPHANING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(getattr(signal, stop))
    alive = psutil.wait_procs(children, timeout=20)[1]
    assert len(children) >= 2
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("cores", "free", "files", "expected"),
    [
        (16, 64 << 30, {}, 16),
        (3, 64 << 30, {}, 3),
        (16, 1600 << 20, {}, 3),
        (16, 1 << 20, {}, 1),
        (
            16,
            64 << 30,
            {"sys/fs/cgroup/job/step/memory.max": 3 << 30, "sys/fs/cgroup/job/step/memory.stat": f"anon {1 << 30}"},
            4,
        ),
    ],
)
def test_default_workers_respect_the_cpu_quota_and_memory(tmp_path, monkeypatch, cores, free, files, expected):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", str(cores))
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: count)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    for name, text in {"proc/self/cgroup": "0::/job/step", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    assert default_workers(tmp_path) == expected


def test_ray_is_named_when_it_is_missing(cli, source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "episodio[ray]" in cli("convert", source, "-o", tmp_path / "out", "--engine", "ray", status=2).err


def test_a_worker_that_has_grown_is_replaced_in_silence(monkeypatch, recwarn):
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "-1e12")
    tasks = [os.getpid, partial(time.sleep, 1.1), os.getpid]  # loky looks once a second.
    with workers.start_workers(RunOptions(engine="processes", workers=1)) as pool:
        results = dict(pool.map(enumerate(tasks)))
    assert results[0] != results[2]
    assert not recwarn.list
