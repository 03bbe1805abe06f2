"""A worked run on generated data."""

import tempfile
from pathlib import Path

import numpy as np

from episodio.api.convert import convert
from episodio.engine.discovery import open_dataset
from episodio.engine.progress import Console
from episodio.engine.result import Conversion
from episodio.model.errors import DataError, UsageError
from episodio.storage.files import PathLike, entries, locate

_EPISODES, _SIDE = 12, 64


def demo(output: PathLike | None = None, *, progress: bool = True) -> Conversion:
    """Record a point chasing a goal as Dreamer episodes, convert them to RLDS, and compare the two.

    Both datasets stay in the folder `output`, which is a new temporary one by default.
    """
    root = Path(tempfile.mkdtemp(prefix="episodio-demo-")) if output is None else locate(output)
    if any(entries(root)) or root.is_file():
        raise UsageError(f"{root} is not empty. Give the demo a new folder.")
    console, source = Console(quiet=not progress), root / "dreamer"
    source.mkdir(parents=True)
    episodes = [_chase(np.random.default_rng(seed)) for seed in range(_EPISODES)]
    for number, episode in enumerate(episodes):
        name = f"20000101T0000{number:02d}-{number:032x}-{len(episode['reward']) - 1}.npz"
        np.savez_compressed(source / name, **episode)  # type: ignore[arg-type]
    rlds = root / "rlds" / "chase" / "1.0.0"
    console.say(f"Recorded {_EPISODES} episodes. Now running: episodio convert {source} -o {rlds} --to rlds\n")
    conversion = convert(source, rlds, to="rlds", progress=progress)
    for recorded, read in zip(episodes, open_dataset(rlds, {}), strict=True):
        frames, actions = (np.asarray(read.columns[key]) for key in ("observation/image", "action"))
        if not (np.array_equal(frames, recorded["image"]) and np.array_equal(actions[:-1], recorded["action"][1:])):
            raise DataError("the demo's output differs from its input. Please report this.", rlds)
    console.say("\nRead it back: every frame is equal, and each action now lies beside the frame that it was taken on.")
    return conversion


def _chase(random: np.random.Generator) -> dict[str, np.ndarray]:
    position, goal = random.uniform(0.1, 0.9, (2, 2)).astype(np.float32)
    positions, actions = [position], [np.zeros(2, np.float32)]
    while len(positions) < 60 and (len(positions) < 2 or np.linalg.norm(goal - position) > 0.05):
        actions.append((0.1 * (goal - position) + random.normal(0, 0.01, 2)).astype(np.float32))
        position = position + actions[-1]
        positions.append(position)
    rows = np.arange(len(positions))
    arrived = (rows == rows[-1]) & (np.linalg.norm(goal - position) <= 0.05)
    return {
        "image": np.stack([_draw(place, goal) for place in positions]),
        "position": np.stack(positions),
        "action": np.stack(actions),
        "reward": arrived.astype(np.float32),
        "is_first": rows == 0,
        "is_last": rows == rows[-1],
        "is_terminal": arrived,
    }


def _draw(position: np.ndarray, goal: np.ndarray) -> np.ndarray:
    frame = np.full((_SIDE, _SIDE, 3), 240, np.uint8)
    y, x = np.mgrid[:_SIDE, :_SIDE] / _SIDE
    for (centre_x, centre_y), colour in ((goal, (40, 90, 220)), (position, (220, 50, 40))):
        frame[np.hypot(x - centre_x, y - centre_y) < 0.06] = colour
    return frame
