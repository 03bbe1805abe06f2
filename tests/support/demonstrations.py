"""A day's teleoperation: smooth motion under sensor noise, with frames that carry their own number."""

import numpy as np

import episodio
from support.frames import numbered_frames

FPS, TASK = 20, "pick up the cube"
CAMERA, STATE = "observation.images.front", "observation.state"


def demonstration(number, steps=None, rests=(0, 0), noise=0.003, seed=0, has_camera=True):
    """The arm follows its target, which moves for `steps` between the two `rests`. `row` counts from 0."""
    random = np.random.default_rng([seed, number])
    steps = steps or int(random.integers(60, 80))
    phase = np.r_[np.zeros(rests[0]), np.linspace(0, 1, steps), np.ones(rests[1])][:, None]
    target = random.uniform(0.7, 1, 4) * np.sin(2 * np.pi * phase + np.arange(4) + random.uniform(0, 0.3, 4))
    target = np.hstack([target, np.zeros_like(phase), (phase > 0.4) & (phase < 0.8)])  # An unused joint; a gripper.
    jitter = noise * random.normal(size=(2, *target.shape)) * [1, 1, 1, 1, 1, 0]
    rows = np.arange(len(phase))
    episode = {
        STATE: (target + jitter[0]).astype(np.float32),
        "action": (target + jitter[1]).astype(np.float32),
        "row": rows,
        "task": TASK,
    }
    return episode | ({CAMERA: numbered_frames(256 * (number % 16) + rows, 32, 32)} if has_camera else {})


def with_sensor_noise(frames, sigma=3, seed=0):
    return (frames + np.random.default_rng(seed).normal(0, sigma, frames.shape)).clip(0, 255).astype(np.uint8)


def save(path, episodes, format="npz", **options):
    options = {"video_codec": "h264"} | options if format.startswith("lerobot") else options
    episodio.write(episodes, path, format=format, fps=FPS, progress=False, **options)
    return path


def rows_of(path):
    return [episode["row"].tolist() for episode in episodio.open(path)]
