import h5py
import numpy as np
import pytest
from support.lab_files import mapping_file

import episodio

SEEDS = 'episodes = "{episode}.h5"\n[attributes]\nseed = { key = "seed" }\n[fields]\naction = { key = "action" }'


@pytest.mark.parametrize("late", [-1, 0.5])
def test_an_attribute_is_not_cast_to_the_type_that_other_episodes_have(tmp_path, late):
    """Of 40 episodes, every third shows its attributes' types."""
    (tmp_path / "raw").mkdir()
    for number in range(40):
        with h5py.File(tmp_path / f"raw/{number}.h5", "w") as file:
            file["action"], file["seed"] = np.zeros((2, 1)), late if number == 1 else np.uint64(2**63 + number)
    with pytest.raises(episodio.DataError, match=r"episode 1.*seed"):
        episodio.convert(tmp_path / "raw", tmp_path / "out", to="rlds", map=mapping_file(tmp_path / "raw", SEEDS))
