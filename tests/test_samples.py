"""Real datasets: they check without errors, and convert to RLDS and LeRobot with every value verified."""

import pytest

import episodio

WHOLE = [
    "bair/bair_sample.npz",
    "d4rl/door-human-v0.hdf5",
    "diffusion-policy/pusht_first5.zarr",
    "dreamer/walker_walk",
    "drqv2/coffee-push",
    "frames/fractal_sample.npz",
    "lerobot/unitree_g1_v2.1",
    "lerobot/unitree_g1_v3.0",
    "rlds/octo_bridge_debug",
    "robomimic/isaaclab_snake.hdf5",
]
METADATA_ONLY = ["bridge_oxe", "d4rl_ant_legacy", "fractal", "language_table", "libero_10_no_noops"]


@pytest.mark.parametrize("name", WHOLE)
def test_sound_data_has_no_errors(samples, name):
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
