import numpy as np
import pytest
from support.episodes import SPLITS, make_episodes, save_episodes
from support.reading import view_of
from support.records import episode_numbers, small_episode

import episodio


def test_numpy_loads_every_key_as_it_was(tmp_path):
    assert not episodio.convert(save_episodes(tmp_path / "source"), tmp_path / "out").losses
    for number, (episode, split) in enumerate(zip(make_episodes(), SPLITS, strict=True)):
        with np.load(tmp_path / f"out/{split}/episode_{number:06d}.npz") as loaded:
            assert loaded.keys() == episode.keys()
            for key, column in episode.items():
                np.testing.assert_array_equal(loaded[key], column, strict=True)


def test_files_are_in_natural_order(tmp_path):
    assert episode_numbers(save_episodes(tmp_path, [small_episode(n) for n in range(12)])) == list(range(12))


def test_arrays_without_a_row_a_step_belong_to_the_episode(tmp_path):
    save_episodes(tmp_path, [small_episode(0, 9) | {"seed": 4, "goal": np.array([1.0, 2.0])}])
    np.testing.assert_equal(dict(view_of(tmp_path).read(0).attributes), {"seed": 4, "goal": [1, 2]})


def test_a_short_action_is_not_mistaken_for_a_value_of_the_episode(tmp_path, cli):
    save_episodes(tmp_path / "in", [small_episode(0, 9) | {"action": np.zeros((2, 2))}])
    assert "differ in length" in cli("convert", tmp_path / "in", "-o", tmp_path / "out", status=1).err


@pytest.mark.parametrize("exists", [True, False])
def test_an_empty_or_mistyped_folder(tmp_path, cli, exists):
    if exists:
        (tmp_path / "in").mkdir()
    (line,) = cli("convert", tmp_path / "in", "-o", tmp_path / "out", status=1).err.splitlines()
    assert str(tmp_path / "in") in line and not (tmp_path / "out").exists()
