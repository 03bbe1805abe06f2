"""Small TFRecord datasets: RLDS and BAIR."""

import numpy as np

import episodio
from episodio.containers import example, tfrecord
from support.episodes import coded, frames, save_episodes
from support.reading import arrays_of


def small_episode(number, length=3):
    steps = np.arange(length)
    return {"observation/image": frames(0, number % 32, steps, 8, 8), "action": coded(3, number, steps, 2)}


def save_rlds(folder, numbers=range(6), splits=None, shard_size=3):
    source = save_episodes(folder.parent / f".{folder.name}", [small_episode(number) for number in numbers], splits)
    episodio.convert(source, folder, to="rlds", shard_size=shard_size, engine="threads", progress=False)
    (folder / "episodio.json").unlink()  # As in a dataset from elsewhere.
    return folder


def episode_numbers(path, key="action", **options):
    """Of episodes whose last action is `coded`."""
    return [int(episode[key][-1, 0]) // 1000 % 100 for episode in arrays_of(path, **options)]


def shards(folder):
    return sorted(folder.glob("*.tfrecord-*"))


def record_starts(path):
    return tfrecord.scan(path).offsets.tolist()


def bair_trajectory(number, steps=12):
    rows = np.arange(steps)
    return {
        "image_main": frames(0, number % 32, rows, 8, 8),
        "image_aux1": frames(1, number % 32, rows, 8, 8),
        "action": coded(3, number, rows, 4),
        "endeffector_pos": coded(1, number, rows, 3),
    }


def save_bair(path, trajectories):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for trajectory in trajectories:
            lists = {}
            for key, column in trajectory.items():
                for step, row in enumerate(column):
                    if key.startswith("image"):
                        lists[f"{step}/{key}/encoded"] = "bytes_list", [[row.tobytes()]]
                    else:
                        lists[f"{step}/{key}"] = "float_list", [row]
            tfrecord.write_record(file, example.serialise(dict(sorted(lists.items()))))
    return path
