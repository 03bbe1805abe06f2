"""Minari's writer."""

import os
from pathlib import Path

import h5py
import minari
import numpy as np
from gymnasium.spaces import Box
from minari.data_collector import EpisodeBuffer

from benchmark.contenders import serve


def write(source, output):
    with h5py.File(source) as file:
        columns = {name: values[:] for name, values in file.items()}
    stops = np.flatnonzero(columns["terminals"] | columns["timeouts"]) + 1
    episodes = [
        EpisodeBuffer(
            observations=np.vstack([columns["observations"][start:stop], columns["next_observations"][stop - 1]]),
            actions=columns["actions"][start:stop],
            rewards=columns["rewards"][start:stop],
            terminations=columns["terminals"][start:stop],
            truncations=columns["timeouts"][start:stop],
        )
        for start, stop in zip([0, *stops[:-1]], stops, strict=True)
    ]
    os.environ["MINARI_DATASETS_PATH"] = str(Path(output).parent)
    spaces = {"observation_space": Box(-np.inf, np.inf, (11,)), "action_space": Box(-np.inf, np.inf, (3,))}
    minari.create_dataset_from_buffers(Path(output).name, episodes, **spaces)


if __name__ == "__main__":
    serve(globals())
