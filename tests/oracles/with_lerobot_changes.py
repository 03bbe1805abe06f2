"""What LeRobot's users go on to do with a dataset that was appended to or edited."""

import inspect

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from with_lerobot import _open


def resume(root, episode):
    """Records one more, a dict of columns with "task" among them."""
    if hasattr(LeRobotDataset, "resume"):
        dataset = LeRobotDataset.resume("tests/local", root=root, video_backend="pyav")
    else:
        dataset = _open(root)
    takes_task = "task" in inspect.signature(dataset.add_frame).parameters
    for values in zip(*episode.values(), strict=True):
        frame = {k: v if isinstance(v, str) else np.array(v) for k, v in zip(episode, values, strict=True)}
        dataset.add_frame(frame, **({"task": frame.pop("task")} if takes_task else {}))
    dataset.save_episode(**({} if takes_task else {"parallel_encoding": False}))
    if hasattr(dataset, "finalize"):
        dataset.finalize()


def reword(root, replacements):
    from lerobot.datasets.dataset_tools import modify_tasks

    modify_tasks(_open(root), task_replacements=replacements)
