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


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"set": "obs/eef = obs/eef * 100"}, lambda values: values * 100),
        ({"set": "obs/eef[0] = 0"}, lambda values: values * [0, 1]),
        ({"slice": "obs/eef[1]"}, lambda values: values[:, 1:]),
        ({"pad": "obs/eef=3"}, lambda values: np.pad(values, [(0, 0), (0, 1)])),
        ({"cast": "obs/eef=float16"}, lambda values: values),
        ({"drop": "obs/eef"}, None),
    ],
)
def test_a_twin_of_another_type_follows_and_keeps_its_type(tmp_path, edit, change):
    walk = np.arange(14.0).reshape(7, 2) + 0.1
    demo = {"actions": walk[:-1], "obs/eef": walk[:-1].astype("float32"), "next_obs/eef": walk[1:]}
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update({f"data/demo_0/{key}": values for key, values in (demo | {"obs/object": walk[:-1]}).items()})
    episodio.convert(tmp_path / "source.hdf5", tmp_path / "out.hdf5", verify=True, lossless=True, **edit)
    with h5py.File(tmp_path / "out.hdf5") as file:
        if change is None:
            assert "data/demo_0/next_obs/eef" not in file
        else:
            np.testing.assert_array_equal(file["data/demo_0/next_obs/eef"], change(walk[1:]), strict=True)


def test_a_camera_twin_of_another_type_is_flipped(tmp_path):
    depth = np.arange(3 * 64).reshape(3, 8, 8, 1)
    demo = {"actions": np.ones((2, 2)), "obs/depth": np.float32(depth[:-1]), "next_obs/depth": np.float64(depth[1:])}
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update({f"data/demo_0/{key}": values for key, values in demo.items()})
    episodio.convert(tmp_path / "source.hdf5", tmp_path / "out.hdf5", flip="obs/depth=vertical")
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert np.array_equal(file["data/demo_0/next_obs/depth"], depth[1:, ::-1])
