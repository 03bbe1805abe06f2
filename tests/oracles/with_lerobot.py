"""LeRobot as the judge of its format: the current release for v3.0, and 0.3.3 for v2.1."""

import inspect
from pathlib import Path

import datasets
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def _open(root, **options):
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    return LeRobotDataset("tests/local", root=root, video_backend="pyav", **options)


def _plain(values):
    return {key: value.numpy() if hasattr(value, "numpy") else value for key, value in values.items()}


def read(root, **options):
    """Every row, and the statistics that training would use."""
    dataset = _open(root, **options)
    return [_plain(dataset[row]) for row in range(len(dataset))], dataset.meta.stats


def write(root, fps, features, episodes, **options):
    """Each episode is a dict of columns, with "task" among them."""
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    dataset = LeRobotDataset.create("tests/local", fps, features, root=root, video_backend="pyav", **options)
    takes_task = "task" in inspect.signature(dataset.add_frame).parameters
    for episode in episodes:
        for values in zip(*episode.values(), strict=True):
            frame = {k: v if isinstance(v, str) else np.array(v) for k, v in zip(episode, values, strict=True)}
            dataset.add_frame(frame, **({"task": frame.pop("task")} if takes_task else {}))
        dataset.save_episode(**({} if takes_task else {"parallel_encoding": False}))
    if hasattr(dataset, "finalize"):
        dataset.finalize()


def merge(roots, output):
    from lerobot.datasets.dataset_tools import merge_datasets

    merge_datasets([_open(root) for root in roots], "tests/merged", output)


def delete_episodes(root, episodes, output):
    from lerobot.datasets.dataset_tools import delete_episodes

    delete_episodes(_open(root), episodes, output, "tests/fewer")
