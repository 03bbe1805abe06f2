import shutil

import numpy as np
import pytest
from support.reading import contents
from support.recordings import d4rl_arrays, load_hdf5, save_hdf5

LENGTHS = [300, 40, 500, 7]


@pytest.fixture
def arrays():
    return d4rl_arrays(LENGTHS, "TOT-")


@pytest.mark.parametrize("block_rows", [1 << 20, 64])
@pytest.mark.parametrize("row_shape", [(), (1,)])
def test_ids_returns_and_summary(cli, tmp_path, arrays, row_shape, block_rows, monkeypatch):
    monkeypatch.setattr("episodio.presets.trajectory_info._BLOCK_ROWS", block_rows)
    arrays |= {key: arrays[key].reshape(-1, *row_shape) for key in ("rewards", "terminals")}
    said = cli("trajectory-info", save_hdf5(tmp_path / "data.h5", arrays))
    found = load_hdf5(tmp_path / "data-trajectory-info.hdf5")
    returns = np.array([np.sum(part) for part in np.split(arrays["rewards"], np.cumsum(LENGTHS)[:-1])])
    assert found.keys() == {"tids", "trajectory_returns"} and len(contents(tmp_path)) == 2
    ids = np.repeat(np.arange(4, dtype=np.int32), LENGTHS).reshape(-1, *row_shape)
    np.testing.assert_array_equal(found["tids"], ids, strict=True)
    np.testing.assert_array_equal(found["trajectory_returns"], returns, strict=True)
    assert f"4 episodes, 847 transitions, mean length 211.75, mean return {returns.mean():.2f}" in said.out
    assert "rule 'either': the observation jumps after 2 of 2 sampled terminals" in said.err


def test_other_ids_are_replaced_only_with_overwrite(cli, tmp_path, arrays):
    source, output = save_hdf5(tmp_path / "a.hdf5", arrays), tmp_path / "a-trajectory-info.hdf5"
    cli("trajectory-info", source, "--boundaries", "legacy")
    assert np.bincount(load_hdf5(output)["tids"]).tolist() == [300, 540, 7]
    before = contents(tmp_path)
    cli("trajectory-info", source, output, "--boundaries", "legacy")  # As *.hdf5 gives on a second run.
    assert "different ids" in cli("trajectory-info", source, status=2).err
    assert contents(tmp_path) == before
    cli("trajectory-info", source, "--overwrite", "--max-steps", 400)
    assert np.bincount(load_hdf5(output)["tids"]).tolist() == [300, 40, 400, 100, 7]


def test_without_files_it_takes_the_usual_ones_that_exist(cli, tmp_path, arrays, monkeypatch):
    monkeypatch.setattr("pathlib.Path.home", lambda: tmp_path)
    assert "none of the usual files" in cli("trajectory-info", status=1).err
    for name in ("walker2d-medium-replay-v2", "hopper-heterogeneous-5-v1", "antmaze-umaze-v2"):
        save_hdf5(tmp_path / f"data/d4rl/{name}.hdf5", arrays)
    assert len(cli("trajectory-info", "--workers", 2).out.splitlines()) == 2
    made = sorted(name for name in contents(tmp_path / "data/d4rl") if "info" in name)
    assert made == ["hopper-heterogeneous-5-v1-trajectory-info.hdf5", "walker2d-medium-replay-v2-trajectory-info.hdf5"]


def test_two_inputs_cannot_share_an_output(cli, tmp_path, arrays):
    sources = [save_hdf5(tmp_path / name, arrays) for name in ("a.h5", "a.hdf5")]
    assert "would both write" in cli("trajectory-info", *sources, "--overwrite", status=2).err


def test_a_source_is_safe_behind_a_link(cli, tmp_path, arrays):
    source = save_hdf5(tmp_path / "a.hdf5", arrays)
    (tmp_path / "a-trajectory-info.hdf5").symlink_to(source)
    assert "a file of a source" in cli("trajectory-info", source, "--overwrite", status=2).err


def test_it_needs_only_rewards_and_flags(cli, tmp_path, arrays):
    source = save_hdf5(tmp_path / "a.hdf5", {"rewards": arrays["rewards"], "terminals": arrays["terminals"], "x": [1]})
    assert "3 episodes" in cli("trajectory-info", source).out


def test_an_empty_file(cli, tmp_path, arrays):
    source = save_hdf5(tmp_path / "a.hdf5", {key: values[:0] for key, values in arrays.items()})
    assert "no rows" in cli("trajectory-info", source, status=1).err


def test_door_human(cli, tmp_path, samples):
    source = shutil.copy(samples / "d4rl/door-human-v0.hdf5", tmp_path)
    assert "25 episodes, 6729 transitions" in cli("trajectory-info", source).out


def test_skip_bad_passes_over_a_damaged_file(cli, tmp_path, arrays):
    damaged, valid = (save_hdf5(tmp_path / name, arrays) for name in ("a.hdf5", "b.hdf5"))
    damaged.write_bytes(damaged.read_bytes()[:2000])
    assert "No file is valid" in cli("trajectory-info", damaged, "--skip-bad", status=1).err
    assert f"skipped {damaged}" in cli("trajectory-info", damaged, valid, "--skip-bad").err
    assert [file.name for file in tmp_path.glob("*-info.hdf5")] == ["b-trajectory-info.hdf5"]
