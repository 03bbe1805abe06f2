"""Makers, for `inputs.cached`, of what the five original scripts read."""

import cv2
import numpy as np

from benchmark import inputs
from benchmark.camera import footage
from episodio.containers import example, tfrecord


def dreamer(folder, episodes):
    """Like V-D4RL's: 501 rows of 64x64."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(episodes):
        np.savez_compressed(
            folder / f"20220101T{number:06d}-{random.bytes(16).hex()}-501.npz",
            image=np.stack(list(footage(random, 501, 64, 64))),
            action=random.random((501, 6), np.float32),
            reward=np.float32([0, *random.random(500)]),
            discount=np.ones(501, np.float32),
            is_first=np.arange(501) == 0,
            is_last=np.arange(501) == 500,
            is_terminal=np.zeros(501, bool),
        )


def robomanip(folder, episodes):
    """About 300 steps each, with 640x480 JPEG frames in an array of objects."""
    random = np.random.default_rng(1)
    for number in range(episodes):
        steps, world = int(random.integers(270, 330)), number % 3
        frames = np.empty(steps, object)
        for step, frame in enumerate(footage(random, steps, 640, 480)):
            frames[step] = cv2.imencode(".jpg", frame)[1]
        (folder / f"env{world}").mkdir(parents=True, exist_ok=True)
        np.savez(
            folder / f"env{world}/Cable_env{world}_{number:03d}.npz",
            time=np.arange(steps) * 0.032,
            command_joint_pos=random.normal(size=(steps, 7)),
            measured_joint_pos=random.normal(size=(steps, 7)),
            front_rgb_image=frames,
            world_idx=world,
            demo="Cable",
        )


def bair(folder, per_file):
    """Three files of 30-step trajectories, with a gap in the numbering as in the published set."""
    random = np.random.default_rng(2)
    for split, first in (("train", 950), ("train", 1250), ("test", 0)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        with (folder / split / f"traj_{first}_to_{first + per_file - 1}.tfrecords").open("wb") as file:
            for _ in range(per_file):
                features = {}
                for camera in ("image_main", "image_aux1"):
                    for step, frame in enumerate(footage(random, 30, 64, 64)):
                        features[f"{step}/{camera}/encoded"] = "bytes_list", [[frame.tobytes()]]
                for step in range(30):
                    features[f"{step}/action"] = "float_list", [random.normal(size=4)]
                    features[f"{step}/endeffector_pos"] = "float_list", [random.normal(size=3)]
                tfrecord.write_record(file, example.serialise(features))


def rlds_runs(folder, times):
    """Three logging runs of `times` x 20 episodes, of about 40 JPEG frames each."""
    for run in range(3):
        inputs.repeated(folder / f"run{run}", inputs.cached(inputs.rlds, 20, 40), times, "rlds")
