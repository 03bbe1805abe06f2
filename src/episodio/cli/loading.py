"""The two lines of Python that load a dataset."""

import os

_LEROBOT = (
    "from lerobot.datasets.lerobot_dataset import LeRobotDataset",
    "dataset = LeRobotDataset('local/dataset', root={path})",
)
_HDF5 = ("import h5py", "dataset = h5py.File({path})")
_OURS = ("import episodio", "dataset = episodio.open({path})")

# A format whose loader is part of a training script, and no library, has no entry.
_LINES = {
    "rlds": ("import tensorflow_datasets as tfds", "dataset = tfds.builder_from_directory({path}).as_dataset()"),
    "lerobot": _LEROBOT,
    "lerobot-v2": _LEROBOT,
    "minari": ("import minari", "dataset = minari.MinariDataset({data})"),
    "diffusion-policy": (
        "from diffusion_policy.common.replay_buffer import ReplayBuffer",
        "dataset = ReplayBuffer.copy_from_path({path})",
    ),
    "d4rl": _HDF5,
    "robomimic": _HDF5,
}


def loading_lines(format: str, output: str) -> list[str]:
    """Of the official libraries, only TFDS reads from a bucket."""
    is_url = "://" in output
    lines = _LINES.get(format, _OURS) if format == "rlds" or not is_url else _OURS
    path = output if is_url else os.path.abspath(output)
    return [line.format(path=repr(path), data=repr(os.path.join(path, "data"))) for line in lines]
