"""Every writer, stopped at many points, resumes to the bytes of an uninterrupted run."""

import errno
import os
import shutil
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest
from support.episodes import make_episodes, save_episodes
from support.outputs import TARGETS, snapshot

import episodio
from episodio.engine import manifests, tasks
from episodio.engine.staging import Staging
from episodio.storage import durability

STOPPED = {"kill": -9, "interrupt": 130, "full": 1}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("source"))


def spread(total, points):
    """Evenly, and more densely at the end, where the output is published."""
    return sorted(
        {*np.linspace(0, total - 1, points).astype(int).tolist(), *range(max(0, total - 45), total, 45 // points)}
    )


def data_files(files):
    return {name: content for name, content in files.items() if not name.endswith(".episodio.json")}


def assert_old_new_or_refused(output, old, new):
    found = data_files(snapshot(output.parent)) if output.parent.exists() else {}
    if found not in (data_files(old), data_files(new)):
        assert "data/EPISODIO-UNFINISHED.txt" in found or "data/EPISODIO-UNFINISHED.txt.pending" in found
        if "data/EPISODIO-UNFINISHED.txt" in found:
            with pytest.raises(episodio.DataError, match="stopped"):
                episodio.info(output)
        else:
            assert found.items() > data_files(old).items()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("fault", "replacing", "points"),
    [("kill", False, 5), ("kill", True, 7), ("full", True, 3), ("interrupt", False, 2)],
)
def test_resumes_to_the_same_bytes(forks, cli, source, tmp_path, target, fault, replacing, points):
    name, flags = TARGETS[target]
    folder, earlier = tmp_path / "out", tmp_path / "earlier"
    command = ["convert", source, "-o", folder / name, *flags, "--overwrite"]
    if replacing:
        cli(*command, "--stride", 2, "--episodes", "0:5")
        folder.rename(earlier)

    def reset():
        shutil.rmtree(folder, ignore_errors=True)
        if replacing:
            shutil.copytree(earlier, folder)

    reset()
    old = snapshot(earlier) if replacing else {}
    whole = forks.run(*command, "--workers", 1)
    assert whole.status == 0, whole.output
    new, struck = snapshot(folder), 0
    for at in spread(whole.changes, points):
        reset()
        stopped = forks.run(*command, "--workers", 2, fault=fault, at=at)
        assert stopped.status in (0, STOPPED[fault]), stopped.output
        assert "Traceback" not in stopped.output
        struck += stopped.status != 0
        assert_old_new_or_refused(folder / name, old, new)
        cli(*command, "--workers", 3)
        assert snapshot(folder) == new, f"stopped at change {at}"
        assert not list(folder.glob(".*"))
    assert struck >= points


INTERRUPTED_IN_A_FINALISER = """
import signal, sys
from episodio.cli.main import command
from episodio.engine import run

class Freed:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

def write(*arguments, write=run._write):
    [Freed(), Freed()].clear()
    return write(*arguments)

signal.signal(signal.SIGINT, signal.default_int_handler)
run._write = write
sys.exit(command())
"""


def test_ctrl_c_stops_a_run_even_if_it_lands_in_a_finaliser(source, tmp_path):
    command = [sys.executable, "-c", INTERRUPTED_IN_A_FINALISER, "convert", source, "-o", tmp_path / "out", "--quiet"]
    stopped = subprocess.run(command, capture_output=True, text=True, check=False)
    assert stopped.returncode == 130
    assert stopped.stderr == "episodio: error: interrupted. The same command carries on from here.\n"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_a_write_that_fails_inside_a_library_is_a_plain_error(forks, cli, source, tmp_path, target):
    name, flags = TARGETS[target]
    command = ["convert", source, "-o", tmp_path / "out" / name, *flags]
    cli(*command)
    expected = snapshot(tmp_path / "out")
    largest = max(map(len, expected.values()))
    for size in (largest // 20, largest - 1):
        shutil.rmtree(tmp_path / "out")
        stopped = forks.run(*command, file_size=size)
        assert stopped.status == 1, stopped.output
        assert "File too large" in stopped.output
        assert "Traceback" not in stopped.output
        assert not (tmp_path / "out" / name).exists()
        cli(*command)
        assert snapshot(tmp_path / "out") == expected


@pytest.mark.parametrize(
    "target",
    ["minari", "robomimic", "diffusion-policy", "zarr-zip", "drq", "drq-file", "d4rl", "lerobot", "lerobot-v2"],
)
def test_a_part_that_is_emptied_during_the_run_never_gives_fewer_episodes(cli, source, tmp_path, monkeypatch, target):
    name, flags = TARGETS[target]
    cli("convert", source, "-o", tmp_path / "calm" / name, *flags)
    command, record = ["convert", source, "-o", tmp_path / "out" / name, *flags], Staging.record

    def emptying(staging, task, result, files, released=()):
        record(staging, task, result, files, released)
        if task == "encode-1":
            (staging.path / next(file for file in files if file.startswith("parts/"))).write_bytes(b"")

    with monkeypatch.context() as patch:
        patch.setattr(Staging, "record", emptying)
        assert "changed during the run" in cli(*command, status=1).err
    assert not (tmp_path / "out" / name).exists()
    cli(*command)
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "calm")


@pytest.mark.parametrize("failing", range(6))
def test_a_file_whose_sync_fails_is_written_again(cli, source, tmp_path, monkeypatch, failing):
    """As on Linux, the loss is reported to one sync alone, and the file keeps its size."""
    flags = ["--to", "npz"]
    cli("convert", source, "-o", tmp_path / "calm", *flags)
    command, sync = ["convert", source, "-o", tmp_path / "out", *flags], durability.sync
    doomed = [sorted((tmp_path / "calm").rglob("*.npz"))[failing].name]

    def losing(path):
        if path.name in doomed:
            doomed.clear()
            path.write_bytes(bytes(path.stat().st_size))
            raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))
        sync(path)

    monkeypatch.setattr(durability, "sync", losing)
    assert os.strerror(errno.EIO) in cli(*command, status=1).err
    assert not (tmp_path / "out").exists()
    cli(*command)
    assert snapshot(tmp_path / "out") == snapshot(tmp_path / "calm")


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="no sync runs beside the work here")
def test_a_sync_that_fails_while_the_output_is_read_is_no_damage(cli, source, tmp_path, monkeypatch):
    """The first sync beside the work fails once the manifest has listed its file."""
    command = ["convert", source, "-o", tmp_path / "out", "--to", "npz"]
    file_state, syncs = manifests.file_state, []

    def postponed(flusher, *call):
        syncs.append((future := Future(), call))
        return future

    def failing(path):
        raise OSError(errno.EIO, os.strerror(errno.EIO), str(path))

    def after_the_failure(path):
        while syncs:
            future, (function, staged) = syncs.pop()
            try:
                function(staged)
            except OSError as error:
                future.set_exception(error)
        return file_state(path)

    with monkeypatch.context() as patch:
        patch.setattr(durability, "sync", failing)
        patch.setattr(durability.Flusher, "submit", postponed)
        patch.setattr(manifests, "file_state", after_the_failure)
        assert os.strerror(errno.EIO) in cli(*command, status=1).err
    assert "Resuming" in cli(*command).err
    assert episodio.info(tmp_path / "out")["episodes"] == 6


@pytest.fixture
def encoded(monkeypatch):
    """The batches that are encoded. The run stops at those in `encoded.stop_at`."""

    class Log(list):
        stop_at = ()

    log, encode = Log(), tasks.encode_batch

    def recording(job, lossless, batch, staging):
        if batch.number in log.stop_at:
            raise KeyboardInterrupt
        log.append(batch.number)
        return encode(job, lossless, batch, staging)

    monkeypatch.setattr(tasks, "encode_batch", recording)
    return log


def stop_midway(cli, encoded, command):
    encoded.stop_at = range(4, 100)
    cli(*command, "--workers", 1, status=130)
    encoded.stop_at = ()
    encoded.clear()


@pytest.mark.parametrize("target", TARGETS)
def test_redoes_only_unfinished_tasks(cli, encoded, source, tmp_path, target):
    name, flags = TARGETS[target]
    command = ["convert", source, "-o", tmp_path / name, *flags]
    stop_midway(cli, encoded, command)
    assert "Resuming: 4 tasks" in cli(*command, "--workers", 2).err
    assert sorted(encoded) == [4, 5]


@pytest.mark.parametrize("change", ["option", "input", "part", "reboot"])
def test_stale_work_is_never_used(cli, encoded, tmp_path, monkeypatch, change):
    source = save_episodes(tmp_path / "source")
    command = ["convert", source, "-o", tmp_path / "out" / "data", "--to", "rlds" if change != "reboot" else "npz"]
    stop_midway(cli, encoded, command)
    if change == "option":
        command += ["--resize", "32x32"]
    elif change == "input":
        file = source / "train" / "episode_0.npz"
        before = file.stat()
        np.savez_compressed(file, **{**make_episodes()[0], "reward": np.ones(5, np.float32)})
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns + 1000))
    elif change == "part":
        part = min((tmp_path / "out").glob(".*/parts/*"))
        part.write_bytes(bytes(part.stat().st_size))
    else:
        monkeypatch.setattr("episodio.engine.staging.boot_mark", lambda: "another boot")
    cli(*command)
    assert sorted(encoded) == ([0, 4, 5] if change == "part" else [0, 1, 2, 3, 4, 5])
    resumed = snapshot(tmp_path / "out")
    cli(*command, "--overwrite")
    assert snapshot(tmp_path / "out") == resumed


def test_a_source_that_changes_during_the_run_is_an_error(cli, tmp_path, monkeypatch):
    source, encode = save_episodes(tmp_path / "source"), tasks.encode_batch

    def touching(*arguments):
        os.utime(source / "val" / "episode_5.npz", ns=(1, 1))
        return encode(*arguments)

    monkeypatch.setattr(tasks, "encode_batch", touching)
    assert "changed during the run" in cli("convert", source, "-o", tmp_path / "out", status=1).err
    assert not (tmp_path / "out").exists()


def test_a_second_run_on_the_destination_is_refused(forks, cli, source, tmp_path, monkeypatch):
    command, encode, second = ["convert", source, "-o", tmp_path / "out"], tasks.encode_batch, []

    def racing(job, lossless, batch, staging):
        if batch.number == 2:
            second.append(forks.run(*command))
        return encode(job, lossless, batch, staging)

    monkeypatch.setattr(tasks, "encode_batch", racing)
    cli(*command)
    assert second[0].status == 2
    assert "Another run" in second[0].output
    assert episodio.info(tmp_path / "out")["episodes"] == 6


def test_an_interrupted_append_appends_once(forks, cli, source, tmp_path):
    cli("convert", source, "-o", tmp_path / "in", "--to", "rlds")
    output = tmp_path / "out" / "data"
    command = ["reshard-rlds", "--rlds_dirs", tmp_path / "in", "--output_rlds", output, "--shard_size", 4]

    def reset():
        shutil.rmtree(output.parent, ignore_errors=True)
        cli(*command)

    reset()
    old, changes = snapshot(output.parent), forks.run(*command).changes
    new = snapshot(output.parent)
    assert episodio.info(output)["episodes"] == 12
    for at in spread(changes, 20):
        reset()
        assert forks.run(*command, fault="kill", at=at).status == -9
        assert_old_new_or_refused(output, old, new)
        # Once the record of the commit is gone, the run is over, and another would rightly append again.
        if snapshot(output.parent) != new or list(output.parent.glob(".*/commit.json")):
            cli(*command)
        assert snapshot(output.parent) == new, f"stopped at change {at}"
