"""Real datasets: they check without errors, and convert to RLDS and LeRobot with every value verified."""

import h5py
import numpy as np
import pytest
from support.editing import assert_same

import episodio

WHOLE = [
    "bair/bair_sample.npz",
    "d4rl/door-human-v0.hdf5",
    "diffusion-policy/pusht_first5.zarr",
    "dreamer/walker_walk",
    "drqv2/coffee-push",
    "frames/fractal_sample.npz",
    "lerobot/so101_v3.0",
    "lerobot/unitree_g1_v2.1",
    "lerobot/unitree_g1_v3.0",
    "minari/door/human-v2",
    "rlds/octo_bridge_debug",
    "robomimic/isaaclab_snake.hdf5",
]
METADATA_ONLY = ["bridge_oxe", "d4rl_ant_legacy", "fractal", "language_table", "libero_10_no_noops"]


@pytest.mark.parametrize("name", WHOLE)
def test_valid_data_has_no_errors(samples, name):
    result = episodio.check(samples / name, progress=False)
    assert [finding for finding in result["findings"] if finding["level"] == "error"] == []
    shared = [len(finding["episodes"]) for finding in result["findings"] if finding["kind"] == "shared"]
    assert shared == ([25] if name == "rlds/octo_bridge_debug" else [])


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
@pytest.mark.parametrize("name", WHOLE)
def test_each_converts_and_verifies(cli, samples, tmp_path, name, to):
    flags = ["--to", to, "--verify", "--episodes=-1"]
    if to == "lerobot" and not episodio.info(samples / name, progress=False)["fps"]:
        assert "--fps" in cli("convert", samples / name, "-o", tmp_path / "out", *flags, status=2).err
        flags += ["--fps", "10", "--video-codec", "h264"]
    assert "verified: 1 episode" in cli("convert", samples / name, "-o", tmp_path / "out", *flags).err


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
@pytest.mark.parametrize("name", METADATA_ONLY)
def test_metadata_alone_is_refused_by_naming_the_missing_files(cli, samples, tmp_path, name, to):
    run = cli("convert", samples / "rlds" / f"meta_{name}", "-o", tmp_path / "out", "--to", to, "--fps", 10, status=1)
    assert "files are missing" in run.err


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
def test_a_declared_camera_without_files_is_named_and_the_rest_converts(cli, samples, tmp_path, to):
    source, camera = samples / "lerobot/gr00t_picknplace_v2.0", "observation.images.egoview"
    (error,) = (line for line in cli("check", source, "--episodes=0", status=1).out.splitlines() if "error:" in line)
    assert camera in error
    arguments = "convert", source, "-o", tmp_path / "out", "--to", to, "--verify", "--episodes=0"
    assert camera in cli(*arguments, status=1).err.splitlines()[-1]
    assert "verified: 1 episode" in cli(*arguments, "--drop", camera).err


def test_the_two_official_versions_of_one_recording_are_equal(samples):
    old, new = (samples / "lerobot" / f"unitree_g1_{version}" for version in ("v2.1", "v3.0"))
    assert episodio.diff(old, new, episodes=-1, progress=False)["differences"] == []


def datasets_in(group):
    found = {}
    group.visititems(lambda name, node: found.update({name: node[()]}) if isinstance(node, h5py.Dataset) else None)
    return found


@pytest.mark.parametrize(
    ("name", "file", "group"),
    [
        ("minari/door/human-v2", "data/main_data.hdf5", "episode_{}"),
        ("robomimic/isaaclab_snake.hdf5", "", "data/demo_{}"),
    ],
)
def test_a_copy_holds_what_h5py_reads_from_the_source(samples, tmp_path, name, file, group):
    output = tmp_path / name
    count = episodio.convert(samples / name, output, lossless=True, verify=True).episodes
    with h5py.File(samples / name / file) as source, h5py.File(output / file) as copy:
        assert count == len(source[group.rpartition("/")[0] or "/"])
        for number in range(count):
            assert_same(*(datasets_in(side[group.format(number)]) for side in (copy, source)))


@pytest.mark.parametrize("name", ["bair", "dreamer/walker_walk", "drqv2/coffee-push", "frames"])
def test_npz_output_holds_what_numpy_reads_from_the_source(samples, tmp_path, name):
    episodio.convert(samples / name, tmp_path / "out", to="npz", lossless=True)
    sources, copies = (sorted(folder.glob("*.npz")) for folder in (samples / name, tmp_path / "out"))
    for source, copy in zip(sources, copies, strict=True):
        assert_same(dict(np.load(copy)), dict(np.load(source)))
