"""What LeRobot's users go on to do with a dataset that was appended to or edited."""

from lerobot.datasets.lerobot_dataset import LeRobotDataset
from with_lerobot import _open, add_episodes


def resume(root, episode):
    """Records one more, a dict of columns with "task" among them."""
    if hasattr(LeRobotDataset, "resume"):
        dataset = LeRobotDataset.resume("tests/local", root=root, video_backend="pyav")
    else:
        dataset = _open(root)
    add_episodes(dataset, [episode])


def reword(root, replacements):
    from lerobot.datasets.dataset_tools import modify_tasks

    modify_tasks(_open(root), task_replacements=replacements)
