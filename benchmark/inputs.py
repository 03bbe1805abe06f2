"""The datasets that are measured, made from seeds and kept between runs.

Each maker fills a new folder: `cached(d4rl, 10_000)` gives that folder, and makes it on first use.
"""

import os
import shutil
import tempfile
from pathlib import Path

import h5py
import numpy as np

import episodio
from benchmark.camera import footage

HOME = Path(os.environ.get("EPISODIO_BENCHMARK") or Path(tempfile.gettempdir()) / "episodio-benchmark")
FPS = 10
_VERSION = 1  # Raise it when a maker changes.


def cached(make, *arguments):
    folder = HOME / f"inputs-{_VERSION}" / "-".join([make.__name__, *(Path(str(a)).name for a in arguments)])
    if not folder.exists():
        pending = folder.with_name(f"{folder.name}-pending")
        shutil.rmtree(pending, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        make(pending, *arguments)
        pending.rename(folder)
    return folder


def robot_episodes(count, steps=100, width=320, height=256):
    """For `episodio.write`. They average `steps` rows."""
    for number in range(count):
        random = np.random.default_rng(number)
        length = steps + (number % 5 - 2) * (steps // 10)
        yield {
            "observation": {
                "image": np.stack(list(footage(random, length, width, height))),
                "state": random.normal(size=(length, 7)).astype(np.float32),
            },
            "action": random.normal(size=(length, 7)).astype(np.float32),
            "reward": np.float32(np.arange(length) == length - 1),
            "language_instruction": f"pick up object {number % 7}",
        }


def lerobot(folder, episodes, steps=100):
    """LeRobot v3.0 with one 320x256 AV1 camera."""
    episodio.write(robot_episodes(episodes, steps), folder, format="lerobot", progress=False, fps=FPS)


def rlds(folder, episodes, steps=100):
    """RLDS with one 320x256 JPEG camera. Only lossy frames become JPEG, so these pass through fine video."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        video, fine = Path(scratch) / "video", {"video_codec": "h264", "crf": 8, "fps": FPS}
        episodio.write(robot_episodes(episodes, steps), video, format="lerobot", progress=False, **fine)
        episodio.convert(video, folder, to="rlds", name="robot", progress=False)


def repeated(folder, source, times, format):
    """The episodes of `source` over and over. Frames are copied, so this is the quick way to a large dataset."""
    dataset = episodio.open(source)
    named = {"name": "robot"} if format == "rlds" else {}
    episodio.convert(dataset[list(range(len(dataset))) * times], folder, to=format, progress=False, **named)


def copies(folder, source, count):
    """A subfolder for each."""
    for number in range(count):
        shutil.copytree(source, folder / f"{number:03d}", copy_function=shutil.copyfile)


def short_episodes(folder, count, seed, steps=10):
    """LeRobot v3.0 without a camera."""
    random = np.random.default_rng(seed)
    episodes = (
        {
            "observation": {"state": random.standard_normal((steps, 7), np.float32)},
            "action": random.standard_normal((steps, 7), np.float32),
            "reward": np.float32(np.arange(steps) == steps - 1),
            "language_instruction": f"pick up object {(number + seed) % 7}",
        }
        for number in range(count)
    )
    episodio.write(episodes, folder, format="lerobot", progress=False, fps=FPS)


def d4rl(folder, episodes):
    """`hopper.hdf5`, with episodes of 8 to 36 steps, like those of hopper-random-v2."""
    random = np.random.default_rng(3)
    ends = np.cumsum(random.integers(8, 37, episodes))
    rows, terminals = int(ends[-1]), np.zeros(ends[-1], bool)
    terminals[ends - 1] = True
    observations = random.standard_normal((rows + 1, 11), np.float32)
    columns = {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": random.standard_normal((rows, 3), np.float32),
        "rewards": random.random(rows, np.float32),
        "terminals": terminals,
        "timeouts": np.zeros(rows, bool),
    }
    folder.mkdir()
    with h5py.File(folder / "hopper.hdf5", "w") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, compression="gzip")
