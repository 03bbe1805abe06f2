import json

import numpy as np
import pytest
from support.episodes import LENGTHS, coded, make_episodes, save_dreamer_episodes, save_episodes

import episodio


def stats(path, *arguments, **options):
    return episodio.stats(path, *arguments, progress=False, **options)


def assert_describes(feature, values):
    values = values.reshape(len(values), -1).astype(np.float64)
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(feature[name], getattr(values, name)(axis=0), rtol=1e-11)
    np.testing.assert_allclose([feature["q01"], feature["q99"]], np.quantile(values, [0.01, 0.99], axis=0), rtol=1e-12)


def joined(key):
    return np.concatenate([episode[key] for episode in make_episodes()])


def test_each_dimension_equals_numpy(tmp_path):
    result = stats(save_episodes(tmp_path))
    assert (result["episodes"], result["transitions"], len(result["features"])) == (6, sum(LENGTHS), 6)
    for key, feature in result["features"].items():
        assert_describes(feature, joined(key))


def test_filler_rows_are_left_out_and_final_observations_are_not(tmp_path):
    result = stats(save_dreamer_episodes(tmp_path))
    assert result["transitions"] == sum(LENGTHS)
    assert_describes(result["features"]["action"], joined("action/arm"))
    positions = [coded(1, number, range(length + 1), 3) for number, length in enumerate(LENGTHS)]
    assert_describes(result["features"]["position"], np.concatenate(positions))


def test_cameras_are_by_channel_in_either_layout(tmp_path):
    episodio.convert(save_episodes(tmp_path / "a"), tmp_path / "b", to="drq", progress=False)
    pixels = joined("observation/image").reshape(-1, 3)
    assert_describes(stats(tmp_path / "a", keep="observation/image")["features"]["observation/image"], pixels)
    by_plane = stats(tmp_path / "b", keep="observation")["features"]["observation"]
    assert (by_plane["min"], by_plane["max"]) == (pixels.min(axis=0).tolist(), pixels.max(axis=0).tolist())


def test_the_worker_count_changes_no_bit_even_where_quantiles_are_estimated(tmp_path):
    random = np.random.default_rng(0)
    episodes = [{"action": random.normal(size=(length, 2))} for length in random.integers(1, 3000, 70)]
    one, many = (stats(save_episodes(tmp_path, episodes), workers=count) for count in (1, 5))
    assert one == many
    feature, values = one["features"]["action"], np.concatenate([episode["action"] for episode in episodes])
    assert 0 < np.abs((values < feature["q99"]).mean(axis=0) - 0.99).max() <= feature["rank_error"] < 1e-4


def test_the_table_a_selection_and_nan(cli, tmp_path):
    episodes = make_episodes()
    episodes[0]["reward"][0] = np.nan
    run = cli("stats", save_episodes(tmp_path, episodes), "--episodes", "0", "--keep", "reward")
    assert run.out.splitlines()[1].split()[:2] == ["reward", "500026"]
    assert "1 values are NaN or infinite" in run.err


def test_the_file_for_trainers(cli, tmp_path):
    source, file = save_episodes(tmp_path / "source"), tmp_path / "statistics.json"
    cli("stats", source, "-o", file, "--action", "action/gripper", "action/arm", "--proprio", "*position")
    saved = json.loads(file.read_text())
    assert_describes(saved["action"], np.hstack([joined("action/gripper"), joined("action/arm")]))
    assert_describes(saved["proprio"], joined("observation/joints/position"))
    assert (saved["action"]["p01"], saved["action"]["p99"]) == (saved["action"]["q01"], saved["action"]["q99"])
    assert (saved["num_transitions"], saved["num_trajectories"]) == (sum(LENGTHS), 6)
    assert "--overwrite" in cli("stats", source, "-o", file, status=2).err
    cli("stats", source, "-o", file, "--overwrite")
    assert_describes(
        json.loads(file.read_text())["action"], np.hstack([joined("action/arm"), joined("action/gripper")])
    )


@pytest.mark.parametrize("flags", [["-o", "x.csv"], ["--action", "action"], ["--keep", "language_instruction"]])
def test_wrong_usage(cli, tmp_path, flags):
    assert flags[-1] in cli("stats", save_episodes(tmp_path), *flags, status=2).err
