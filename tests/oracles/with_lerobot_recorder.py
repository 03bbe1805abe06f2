"""LeRobot's recorder, stopped at any step. Each session runs in a fork, so that the library is imported once."""

import inspect
import json
import os
import pickle
import shutil
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from with_lerobot import _plain

_CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")


def record(root, features, episodes, snapshots=None, kill_at=None, drop=None, is_finalised=True, **options):
    """Records, or resumes if `features` is None, and gives the steps taken: (event, path, episodes saved by then).

    Before each step that follows a change, the folder is copied into `snapshots`, under the step's number. `kill_at`
    is a step's number and the seconds after it at which the recorder gets SIGKILL. `drop` is an episode's position
    and a frame that the streaming encoder misses, as when its queue is full.
    """
    log = Path(f"{root}-steps")
    log.write_text("")
    if not (child := os.fork()):
        try:
            _session(Path(root), features, episodes, _Steps(root, log, snapshots, kill_at), drop, is_finalised, options)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if kill_at and os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
        if kill_at[1]:
            os.kill(child, signal.SIGCONT)
            time.sleep(kill_at[1])
        os.kill(child, signal.SIGKILL)
    elif kill_at:
        raise RuntimeError(f"the recorder ended with {status} before step {kill_at[0]}")
    if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) not in (0, -signal.SIGKILL):
        raise RuntimeError(f"the recorder ended with {status}")
    return [tuple(json.loads(line)) for line in log.read_text().splitlines()]


class _Steps:
    def __init__(self, root, log, snapshots, kill_at):
        self.root, self.snapshots, self.kill_at, self.log = str(root), snapshots, kill_at, log.open("a", buffering=1)
        self.count, self.saved, self.state, self.is_busy, self.process = 0, 0, None, False, os.getpid()
        self.turn = threading.RLock()

    def audit(self, event, arguments):
        if event in _CHANGES or (event == "open" and "w" in str(arguments[1])):
            path = str(arguments[1] if event == "os.rename" else arguments[0])
            # Of the pictures, one stands for all. Those that are removed are named without their folder.
            if path.endswith("1.png") if path.endswith(".png") else path.startswith(self.root + "/"):
                self(event, path)

    def __call__(self, event, path):
        if os.getpid() == self.process:
            with self.turn:  # A streaming encoder's threads take steps too.
                if not self.is_busy and os.path.isdir(self.root):
                    self.take(event, path)

    def take(self, event, path):
        self.is_busy = True
        self.log.write(json.dumps([event, str(path).removeprefix(self.root + "/"), self.saved]) + "\n")
        if self.kill_at and self.kill_at[0] == self.count:
            os.kill(self.process, signal.SIGSTOP)
        if self.snapshots:
            state = [(file, file.stat().st_size) for file in sorted(Path(self.root).rglob("*")) if file.is_file()]
            if state != self.state:
                shutil.copytree(self.root, Path(self.snapshots, str(self.count)))
            self.state = state
        self.count, self.is_busy = self.count + 1, False

    def before(self, owner, name):
        original = getattr(owner, name)

        def stepping(*arguments, **keywords):
            is_data = "/data/" in str(getattr(arguments[0], "where", ""))
            self(name, "data" if is_data else "")
            return original(*arguments, **keywords)

        setattr(owner, name, stepping)

    def move_by_copying(self):
        """As shutil.move does when the temporary folder is on another disk than the dataset."""
        move = shutil.move

        def copy(source, target):
            if str(source).startswith(self.root):
                return move(source, target)
            content = Path(source).read_bytes()
            with open(target, "wb", buffering=0) as file:
                for part in (content[:-10], content[-10:]):
                    self("copy", target)
                    file.write(part)
            os.remove(source)

        shutil.move = copy


def _session(root, features, episodes, steps, drop, is_finalised, options):
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    datasets.disable_progress_bars()
    sizes = {name: options.pop(name) for name in list(options) if name.endswith("size_in_mb")}
    if options.pop("is_across_disks", False):
        steps.move_by_copying()
    if features is None:
        dataset = LeRobotDataset.resume("tests/local", root=root, video_backend="pyav", **options)
    else:
        dataset = LeRobotDataset.create("tests/local", 10, features, root=root, video_backend="pyav", **options)
    for name, size in sizes.items():
        setattr(dataset.meta.info, name, size)
    sys.addaudithook(steps.audit)
    for owner, name in ((pq.ParquetWriter, "write_table"), (pq.ParquetWriter, "close"), (json, "dump")):
        steps.before(owner, name)
    is_v2 = "task" in inspect.signature(dataset.add_frame).parameters
    for position, episode in enumerate(episodes):
        for step, values in enumerate(zip(*episode.values(), strict=True)):
            frame = {k: v if isinstance(v, str) else np.array(v) for k, v in zip(episode, values, strict=True)}
            if drop:
                vars(encoder := dataset.writer._streaming_encoder).pop("feed_frame", None)
                if (position, step) == drop:
                    encoder.feed_frame = lambda *_: None
            dataset.add_frame(frame, **({"task": frame.pop("task")} if is_v2 else {}))
        dataset.save_episode(**({} if is_v2 else {"parallel_encoding": False}))
        steps.saved += 1
    steps("saved", "")
    if is_finalised and not is_v2:
        dataset.finalize()
        steps("finalised", "")
    os._exit(0)  # Before the dataset's finaliser can close its files.


def read(root):
    """Every row. In a fork too, since one that follows the loader's threads may hang."""
    return _in_fork(lambda: [_plain(row) for row in _rows(_open(root))])


def edit(root, merged, fewer):
    """Joins the dataset to itself, and removes its first episode."""
    from lerobot.datasets.dataset_tools import delete_episodes, merge_datasets

    def run():
        merge_datasets([_open(root), _open(root)], "tests/merged", merged)
        delete_episodes(_open(root), [0], fewer, "tests/fewer")

    _in_fork(run)


def _open(root):
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    return LeRobotDataset("tests/local", root=root, video_backend="pyav")


def _rows(dataset):
    return (dataset[row] for row in range(len(dataset)))


def _in_fork(function):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        with os.fdopen(writing, "wb") as pipe:
            try:
                pickle.dump((True, function()), pipe)
            except BaseException:
                pickle.dump((False, traceback.format_exc()), pipe)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        succeeded, result = pickle.load(pipe)
    os.waitpid(child, 0)
    if not succeeded:
        raise RuntimeError(result)
    return result
