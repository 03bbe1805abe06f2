"""An observation's next-observation column follows each edit."""

import h5py
import numpy as np
import pytest

import episodio


@pytest.mark.parametrize(
    "edit",
    [
        {"rename": "obs/eef=obs/proprio"},
        {"rename": "obs/object=aim"},
        {"rename": "obs=observation"},
        {"drop": "obs/object"},
        {"keep": ["obs/object", "next_obs", "actions"]},
        {"keep": ["obs", "next_obs/eef", "actions"]},
        {"slice": "obs/eef[1]"},
        {"slice": ["z=obs/eef[1]", "a=obs/eef[0]"]},
        {"join": "pose=obs/object+obs/eef"},
        {"cast": "obs/eef=float64"},
        {"stride": 2},
    ],
    ids=str,
)
def test_next_observations_are_the_next_rows_observations(tmp_path, edit):
    walk = np.arange(7, dtype="float32")[:, None] + np.float32([0, 10])
    demo = {"actions": walk[:-1], "obs/eef": walk[:-1], "next_obs/eef": walk[1:]}
    demo |= {"obs/object": walk[:-1] + 100, "next_obs/object": walk[1:] + 100}
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update({f"data/demo_0/{key}": values for key, values in demo.items()})
    episodio.convert(tmp_path / "source.hdf5", tmp_path / "out.hdf5", to="d4rl", verify=True, **edit)
    with h5py.File(tmp_path / "out.hdf5") as file:
        if "next_obs/eef" in edit.get("keep", ()):
            assert "next_observations" not in file
        else:
            assert np.array_equal(file["observations"][1:], file["next_observations"][:-1])
