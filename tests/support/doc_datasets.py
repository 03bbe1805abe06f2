"""The small datasets that the examples in the docs are written against."""

import h5py
import numpy as np

import episodio
from episodio.containers import example, tfrecord
from support import bags
from support.demonstrations import CAMERA, TASK, demonstration, save
from support.frames import numbered_frames

_TASKS = ("pick up the red block", "open the drawer", "push the cup")


def make_doc_datasets(folder):
    random = np.random.default_rng(0)
    _dreamer(folder / "episodes", random)
    _rlds_and_lerobot(folder)
    _d4rl(folder / "hopper.hdf5", random)
    episodio.convert(folder / "episodes", folder / "replay.zarr", to="diffusion-policy", progress=False)
    _robomanip(folder / "teleop", random)
    _bair(folder / "bair", random)
    _bags(folder / "bags")
    _days(folder)
    return folder


def _bags(folder):
    for number in range(2):
        tasks = [bags.at(ms, "/task", "std_msgs/String", data=_TASKS[ms // 1000]) for ms in (0, 1000)]
        bags.write_bag(folder / f"take{number}", bags.robot(0, 2000) + tasks)


def _days(folder):
    """Two days' teleoperation. The first has an aborted attempt, a frozen camera and a typing error."""
    days = [demonstration(n, *((14,) if n == 2 else (None, (12, 14)))) for n in range(12)]
    days[5][CAMERA][:] = days[5][CAMERA][0]
    for episode in days:
        episode["task"], _ = TASK, episode.pop("row")
        episode["action"] = episode["action"][:, [0, 1, 2, 3, 5]]
    save(folder / "monday", [episode | {"task": "pick up teh cube"} for episode in days[:8]], "lerobot")
    save(folder / "tuesday", days[8:], "lerobot")


def _floats(random, *shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def _dreamer(folder, random):
    folder.mkdir()
    for number in range(12):
        rows = np.arange(21 + 2 * number)
        terminal = (rows == rows[-1]) & (number % 2 == 0)
        np.savez_compressed(
            folder / f"20240101T0000{number:02d}-{number:032x}-{rows[-1]}.npz",
            image=numbered_frames(64 * number + rows, 64, 64),
            position=_floats(random, len(rows), 3),
            action=_floats(random, len(rows), 2) * (rows > 0)[:, None],
            reward=np.abs(_floats(random, len(rows))) * (rows > 0) * number,  # Returns from 0 to about 230.
            discount=(~terminal).astype(np.float32),
            is_first=rows == 0,
            is_last=rows == rows[-1],
            is_terminal=terminal,
        )


def _rlds_and_lerobot(folder):
    worded = folder.with_name(f"{folder.name}-worded")
    for number, file in enumerate(sorted((folder / "episodes").iterdir())):
        place = worded / ("train" if number < 10 else "val")
        place.mkdir(parents=True, exist_ok=True)
        with np.load(file) as episode:
            instruction = np.full(len(episode["reward"]), _TASKS[number % len(_TASKS)])
            np.savez(place / file.name, **episode, language_instruction=instruction)
    episodio.convert(worded, folder / "rlds", to="rlds", progress=False)
    episodio.convert(worded, folder / "lerobot", to="lerobot", fps=10, progress=False)


def _d4rl(path, random):
    lengths = np.array([30, 50, 20, 50, 40, 50])
    ends, count = np.cumsum(lengths) - 1, lengths.sum()
    walks = [10 * _floats(random, 11) + np.cumsum(_floats(random, n + 1, 11), axis=0) / 50 for n in lengths]
    with h5py.File(path, "w") as file:
        file["observations"] = np.concatenate([walk[:-1] for walk in walks])
        file["next_observations"] = np.concatenate([walk[1:] for walk in walks])
        file["actions"] = _floats(random, count, 3)
        file["rewards"] = 3 + _floats(random, count)
        file["terminals"] = np.isin(np.arange(count), ends[lengths < 50])
        file["timeouts"] = np.isin(np.arange(count), ends[lengths == 50])


def _robomanip(folder, random):
    for world in range(2):
        (folder / f"env{world}").mkdir(parents=True)
        for number in range(2):
            steps = np.arange(12 + 3 * number)
            series = {f"{kind}_joint_pos": random.normal(size=(len(steps), 7)) for kind in ("measured", "command")}
            np.savez(
                folder / f"env{world}" / f"Cable_env{world}_{number:03d}.npz",
                **series,
                time=steps * 0.032,
                measured_joint_vel=random.normal(size=(len(steps), 7)),
                measured_eef_wrench=random.normal(size=(len(steps), 6)),
                front_rgb_image=numbered_frames(128 * world + 64 * number + steps),
                world_idx=world,
            )


def _bair(folder, random):
    for split in ("train", "test"):
        (folder / split).mkdir(parents=True)
        with (folder / split / "traj_0_to_1.tfrecords").open("wb") as file:
            for number in range(2):
                features = {}
                for step, frame in enumerate(numbered_frames(64 * number + np.arange(30), 64, 64)):
                    features[f"{step}/action"] = ("float_list", [_floats(random, 4)])
                    features[f"{step}/endeffector_pos"] = ("float_list", [_floats(random, 3)])
                    for camera in ("image_main", "image_aux1"):
                        features[f"{step}/{camera}/encoded"] = ("bytes_list", [[frame.tobytes()]])
                tfrecord.write_record(file, example.serialise(features))
