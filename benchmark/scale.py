"""Time and peak memory as datasets grow: python -m benchmark.scale [CASE...]"""

import os
import shutil
import sys
import time
from dataclasses import replace

import h5py
import numpy as np

import episodio
from benchmark.inputs import FPS, HOME, cached, repeated, rlds, robot_episodes
from benchmark.timing import EPISODIO, Failure, timed
from episodio.engine.discovery import open_dataset
from episodio.engine.plan import make_plan
from episodio.engine.run import run
from episodio.formats.registry import writer_for
from episodio.model.view import Transform
from episodio.options.formats import RldsOptions
from episodio.options.io import RunOptions

OUTPUT = HOME / "scale"


def measure(label, *arguments):
    result = timed(*EPISODIO, *arguments)
    print(f"{label:58} {result.seconds:7.1f} s {result.megabytes:6.0f} MB", flush=True)
    return result


def convert(label, source, name, *flags):
    return measure(label, "convert", source, "-o", OUTPUT / name, "--overwrite", *flags)


def tenfold():
    """RLDS with JPEG frames to LeRobot with AV1 video."""
    for times in (1, 10):
        source = cached(repeated, cached(rlds, 12), times, "rlds")
        frames = episodio.info(source, progress=False)["steps"]
        convert(f"RLDS to LeRobot, {frames} frames of 320x256", source, "tenfold", "--to", "lerobot", "--fps", FPS)


def long_episode(folder, steps):
    """RLDS with one episode of 640x480 JPEG frames, in which a clip of 100 repeats."""
    video, clip = folder.with_name("clip-video"), folder.with_name("clip")
    episodio.write(robot_episodes(1, 125, 640, 480), video, format="lerobot", fps=FPS, crf=20, overwrite=True)
    episodio.convert(video, clip, to="rlds", overwrite=True)
    view = open_dataset(clip, {})

    def loop(episode):
        rows = np.append(np.arange(steps - 1) % (len(episode) - 1), len(episode) - 1)
        return replace(episode, columns={key: column[rows] for key, column in episode.columns.items()})

    view = view.then(Transform(view.schema, loop, changes_length=True))
    run(make_plan(view, writer_for("rlds")(folder, RldsOptions()), {}), RunOptions())


def long():
    source = cached(long_episode, 20_000)
    megabytes = sum(file.stat().st_size for file in source.iterdir()) / 1e6
    label = f"20,000 steps: RLDS (one {megabytes:.0f} MB record) to LeRobot"
    convert(label, source, "long", "--to", "lerobot", "--video-codec", "h264")
    video = OUTPUT / "long"
    convert(
        "20,000 steps: LeRobot to zarr at 96x96", video, "long.zarr", "--to", "diffusion-policy", "--resize", "96x96"
    )
    convert("20,000 steps: LeRobot v3.0 to v2.1", video, "long-v2", "--to", "lerobot-v2")
    convert("20,000 steps: RLDS to RLDS, --max-steps 5000", source, "pieces", "--max-steps", 5000)


def short_episodes(folder, episodes):
    """D4RL with episodes of 2 to 6 steps."""
    random = np.random.default_rng(0)
    ends = np.cumsum(random.integers(2, 7, episodes))
    terminals = np.zeros(ends[-1], bool)
    terminals[ends - 1] = True
    folder.mkdir()
    with h5py.File(folder / "short.hdf5", "w") as file:
        file["terminals"] = terminals
        for name, shape in (("observations", (11,)), ("actions", (3,)), ("rewards", ())):
            file[name] = random.random((len(terminals), *shape), np.float32)


def many():
    for episodes in (100_000, 1_000_000):
        source = cached(short_episodes, episodes)
        measure(f"{episodes:,} episodes: info", "info", source)
        convert(f"{episodes:,} episodes: plan", source, "many", "--to", "rlds", "--dry-run")
        measure(f"{episodes:,} episodes: index", "index", source, "-o", OUTPUT / "index.parquet", "--overwrite")
        convert(f"{episodes:,} episodes: D4RL to RLDS", source, "many", "--to", "rlds")


def droid_like(folder):
    """RLDS with two episodes of about 290 steps, and three 320x180 JPEG cameras."""
    video = folder.with_name("droid-video")
    episodes = (
        episode | {"observation": {"left": frames, "right": frames[:, :, ::-1], "wrist": frames[::-1], "state": state}}
        for episode in robot_episodes(2, 340, 320, 180)
        for frames, state in [episode["observation"].values()]
    )
    episodio.write(episodes, video, format="lerobot", fps=15, video_codec="h264", crf=8, overwrite=True)
    episodio.convert(video, folder, to="rlds", name="robot")


def _cpu_seconds():
    """Of this process, and of its finished children."""
    return np.array([time.process_time(), sum(os.times()[2:4])])


def serial_share():
    """Workers are processes here, so this process's CPU time is the part that more cores cannot share."""
    costs = []
    for times in (1, 1, 9):  # The first run pays for the imports.
        source, before = cached(repeated, cached(droid_like), times, "rlds"), _cpu_seconds()
        options = {"fps": 15, "engine": "processes", "overwrite": True, "progress": False}
        steps = episodio.convert(source, OUTPUT / "droid", to="lerobot", **options).steps
        costs.append((steps, *(_cpu_seconds() - before)))
    steps, driver, workers = np.subtract(costs[2], costs[1])
    print(f"{steps:.0f} more steps cost {workers:.1f} s of CPU in workers and {driver:.3f} s in the driver")
    print(f"{steps / workers:.1f} steps a second a core; serial share {driver / (driver + workers):.3%}")


CASES = {"tenfold": tenfold, "long": long, "many": many, "serial": serial_share}

if __name__ == "__main__":
    try:
        for case in sys.argv[1:] or CASES:
            CASES[case]()
    except Failure as failure:
        sys.exit(str(failure))
    finally:
        shutil.rmtree(OUTPUT, ignore_errors=True)
