"""Episodes in which every value says which field, episode, step and element it is, saved by NumPy alone."""

import numpy as np

from support.frames import numbered_frames

LENGTHS = (5, 1, 9, 3, 12, 2)
SPLITS = ("train", "train", "train", "train", "val", "val")
ENDINGS = ("terminated", "truncated", "truncated", "terminated", "truncated", "terminated")


def coded(field, episode, steps, width=None, dtype="float32"):
    """FEESSD.5 in decimal, exact in float32 and never zero. Without `width`, one number a step."""
    values = field * 100_000 + episode * 1000 + np.asarray(steps)[:, None] * 10 + np.arange(width or 1) + 0.5
    return (values if width else values[:, 0]).astype(dtype)


def frames(camera, episode, steps, height=48, width=64):
    """For up to 2 cameras, 32 episodes and 64 steps."""
    return numbered_frames(camera * 2048 + episode * 64 + np.asarray(steps), height, width)


def depths(episode, steps, height=48, width=64):
    """Uses all 16 bits."""
    ramp = np.arange(height * width).reshape(height, width, 1) * 19
    return (ramp + (episode * 64 + np.asarray(steps))[:, None, None, None] + 1).astype(np.uint16)


def task(episode):
    return f'put block {episode} in the "café" bowl'


def make_episode(number, length, ending="truncated"):
    """N rows of o[t] a[t] r[t]."""
    steps = np.arange(length)
    last = steps == length - 1
    return {
        "observation/image": frames(0, number, steps),
        "observation/wrist": frames(1, number, steps),
        "observation/depth": depths(number, steps),
        "observation/joints/position": coded(1, number, steps, 3),
        "observation/joints/velocity": coded(2, number, steps, 2, "float64") + 1e-9,  # Float32 cannot hold it.
        "action/arm": coded(3, number, steps, 3),
        "action/gripper": coded(4, number, steps, 1),
        "reward": coded(5, number, steps),
        "infos/contacts": coded(6, number, steps, dtype="int64"),
        "language_instruction": np.full(length, task(number)),
        "terminated": last & (ending == "terminated"),
        "truncated": last & (ending == "truncated"),
    }


def make_episodes():
    return [make_episode(number, *facts) for number, facts in enumerate(zip(LENGTHS, ENDINGS, strict=True))]


def make_dreamer_episode(number, length, ending="truncated"):
    """N+1 rows of o[t] a[t-1] r[t-1]."""
    rows = np.arange(length + 1)
    terminal = (rows == length) & (ending == "terminated")
    return {
        "image": frames(0, number, rows),
        "position": coded(1, number, rows, 3),
        "action": coded(3, number, rows - 1, 3) * (rows > 0)[:, None] + np.float32(0),
        "reward": coded(5, number, rows - 1) * (rows > 0) + np.float32(0),
        "discount": (~terminal).astype(np.float32),
        "is_first": rows == 0,
        "is_last": rows == length,
        "is_terminal": terminal,
    }


def save_episodes(folder, episodes=None, splits=None):
    """As the `npz` format, with a subfolder for each split. By default, `make_episodes` in SPLITS."""
    if episodes is None:
        episodes, splits = make_episodes(), splits or SPLITS
    for number, episode in enumerate(episodes):
        place = folder / splits[number] if splits else folder
        place.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(place / f"episode_{number}.npz", **episode)
    return folder


def save_dreamer_episodes(folder):
    for number, (length, ending, split) in enumerate(zip(LENGTHS, ENDINGS, SPLITS, strict=True)):
        (folder / split).mkdir(parents=True, exist_ok=True)
        name = f"20240101T0000{number:02d}-{number:032x}-{length}.npz"
        np.savez_compressed(folder / split / name, **make_dreamer_episode(number, length, ending))
    return folder
