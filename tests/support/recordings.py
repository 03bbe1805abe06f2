"""Files as Dreamer, DrQ, D4RL and RoboManipBaselines save them, written without Episodio."""

import cv2
import h5py
import numpy as np

from support.episodes import coded, frames, make_dreamer_episode


def save_dreamer(folder, lengths=(4, 2, 5), without=(), first=0):
    """Odd episodes terminate. Returns the files."""
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for number, length in enumerate(lengths, first):
        episode = make_dreamer_episode(number, length, "terminated" if number % 2 else "truncated")
        files.append(folder / f"20240101T0000{number:02d}-{number:032x}-{length}.npz")
        np.savez_compressed(files[-1], **{key: column for key, column in episode.items() if key not in without})
    return files


def resave(file, **changes):
    """None removes a key."""
    with np.load(file, allow_pickle=True) as stored:
        arrays = {**stored, **changes}
    np.savez(file, **{key: value for key, value in arrays.items() if value is not None})


def save_hdf5(path, arrays, chunk_rows=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            chunked = chunk_rows and np.ndim(values)
            settings = {"chunks": (chunk_rows, *values.shape[1:]), "compression": "gzip"} if chunked else {}
            file.create_dataset(key, data=values, **settings)
    return path


def load_hdf5(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}


def chunk_offset(path, key, number):
    """Of a byte in the middle of a stored chunk."""
    with h5py.File(path) as file:
        chunk = file[key].id.get_chunk_info(number)
        return chunk.byte_offset + chunk.size // 2


def drq_arrays(numbers, length=3):
    episodes = [make_dreamer_episode(n, length, "terminated" if n % 2 else "truncated") for n in numbers]
    arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in ("action", "reward", "discount")}
    arrays["observation"] = np.concatenate([episode["image"] for episode in episodes]).transpose(0, 3, 1, 2)
    return arrays | {"step_type": np.tile([0, *[1] * (length - 1), 2], len(episodes))}


def d4rl_arrays(lengths, flags):
    """`flags` has T (terminal), O (timeout) or - for each episode. The observation drifts, and jumps at each reset."""
    random, ends = np.random.default_rng(0), np.cumsum(lengths) - 1
    walks = [random.normal(size=6) + np.cumsum(random.normal(0, 0.02, (length, 6)), axis=0) for length in lengths]
    rows = np.arange(sum(lengths))
    return {
        "observations": np.concatenate(walks).astype(np.float32),
        "actions": random.normal(size=(len(rows), 2)).astype(np.float32),
        "rewards": random.random(len(rows), np.float32),
        "terminals": np.isin(rows, ends[[flag == "T" for flag in flags]]),
        "timeouts": np.isin(rows, ends[[flag == "O" for flag in flags]]),
    }


def save_recording(path, number, length=7, encoding="objects", older_names=False):
    """Returns the images as the recorder's own loader gives them."""
    steps = np.arange(length)
    images = frames(0, number, steps * (encoding != "table"))
    stored = images
    if encoding != "pixels":
        jpegs = [cv2.imencode(".jpg", image)[1] for image in images]
        stored = np.stack(jpegs) if encoding == "table" else np.fromiter(jpegs, object)
        images = np.stack([cv2.imdecode(jpeg, cv2.IMREAD_COLOR) for jpeg in jpegs])
    joints, action = ("joint_pos", "action") if older_names else ("measured_joint_pos", "command_joint_pos")
    arrays = {joints: coded(1, number, steps, 7, "float64"), action: coded(3, number, steps, 7, "float64")}
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, time=steps * 0.032, front_rgb_image=stored, world_idx=0, version="1.0.0", **arrays)
    return images
