import os

import numpy as np
import pytest
from support.episodes import save_episodes
from support.outputs import TARGETS

import episodio


@pytest.mark.parametrize("target", TARGETS)
def test_a_folder_whose_name_is_not_utf8_is_written_and_read(cli, tmp_path, target):
    steps = np.arange(4, dtype=np.float32)[:, None]
    episode = {"image": np.zeros((4, 64, 64, 3), np.uint8), "state": steps, "action": -steps}
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    name, flags = TARGETS[target]
    cli("convert", save_episodes(folder / "source", [episode] * 2), "-o", folder / name, *flags, "--verify")
    cli("check", folder / name)
    assert episodio.info(folder / name)["episodes"] == 2
