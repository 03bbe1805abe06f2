"""Minari as the judge of its own format."""

import os
import warnings
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

warnings.simplefilter("ignore")

SPACE = spaces.Dict(
    camera=spaces.Box(0, 255, (48, 64, 3), np.uint8),
    grid=spaces.Box(0, 255, (7, 7, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(5, start=1), spaces.Box(np.float32([-1, -2]), np.float32([1, np.inf]))]),
    dials=spaces.MultiDiscrete([3, 4]),
    switches=spaces.MultiBinary(3),
    mission=spaces.Text(30, charset="abcdefghijklmnopqrstuvwxyzé 0123456789"),
)


def _use(folder):
    os.environ["MINARI_DATASETS_PATH"] = str(Path(folder).parent)
    return Path(folder).name


def read(folder):
    """Found by its id, as users load it. Each episode is a flat dict under the names that it has in HDF5."""
    dataset = minari.load_dataset(_use(folder))
    attributes = list(dataset.storage.get_episode_metadata(range(len(dataset))))
    episodes = [{key: getattr(episode, key) for key in _PARTS} for episode in dataset]
    return {
        "id": dataset.spec.dataset_id,
        "steps": dataset.total_steps,
        "metadata": dataset.storage.read_raw_metadata(Path(folder) / "data"),
        "episodes": [_flat(episode) for episode in episodes],
        "attributes": attributes,
        "in_space": all(dataset.observation_space.contains(_first(episode["observations"])) for episode in episodes),
    }


_PARTS = ("observations", "actions", "rewards", "terminations", "truncations", "infos")


def _first(rows):
    if isinstance(rows, dict):
        return {name: _first(value) for name, value in rows.items()}
    return tuple(map(_first, rows)) if isinstance(rows, tuple) else np.asarray(rows)[0, ...][()]


def _flat(tree, prefix=""):
    flat = {}
    for name, value in tree.items():
        if isinstance(value, tuple):
            value = {f"_index_{number}": item for number, item in enumerate(value)}
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{name}/"))
        elif value is not None:
            flat[prefix + name] = np.asarray(value)
    return flat


def write(folder, episodes, every_space=True, **options):
    """`episodes` are the keywords of an EpisodeBuffer each."""
    minari.create_dataset_from_buffers(
        _use(folder),
        [EpisodeBuffer(id=number, **episode) for number, episode in enumerate(episodes)],
        observation_space=SPACE if every_space else spaces.Box(-np.inf, np.inf, (1,)),
        action_space=spaces.Box(-np.inf, np.inf, (2,)),
        algorithm_name="by hand",
        author={"A. N. Author"},
        description="déjà vu",
        **options,
    )


def collect(folder, count):
    """Through DataCollector, which draws 64-bit seeds and adds statistics to each episode."""
    name = _use(folder)
    env = minari.DataCollector(gym.make("CartPole-v1", max_episode_steps=12))
    for number in range(count):
        env.reset(seed=2**63 + number if number % 2 else number)
        while not any(env.step(int(number % 2 or env.unwrapped.state[2] > 0))[2:4]):
            pass
    env.create_dataset(name)


def environment_of(folder):
    return minari.load_dataset(_use(folder)).recover_environment().spec.id
