import json

import numpy as np
import pytest
from support.episodes import ENDINGS, LENGTHS, SPLITS, save_dreamer_episodes, save_episodes
from support.outputs import TARGETS

import episodio


@pytest.mark.parametrize("target", TARGETS)
def test_splits_and_endings_come_back_from_every_format(cli, tmp_path, target):
    name, flags = TARGETS[target]
    cli("convert", save_dreamer_episodes(tmp_path / "source"), "-o", tmp_path / name, *flags)
    rows = episodio.index(tmp_path / name)
    assert [(row["split"], row["ending"]) for row in rows] == list(zip(SPLITS, ENDINGS, strict=True))
    assert [row["return"] for row in rows] == [row["return"] for row in episodio.index(tmp_path / "source")]


def test_it_is_ignored_with_a_warning_once_the_data_changes(cli, tmp_path):
    cli("convert", save_episodes(tmp_path / "source"), "-o", tmp_path / "out")
    np.savez(
        tmp_path / "out" / "val" / "episode_000005.npz", **np.load(tmp_path / "out" / "train" / "episode_000000.npz")
    )
    result = cli("info", tmp_path / "out", "--json")
    assert "episodio.json is ignored" in result.err
    assert json.loads(result.out)["steps"] == sum(LENGTHS) - LENGTHS[5] + LENGTHS[0]


@pytest.mark.parametrize("text", ["", "[]", '{"manifest_version": 1}'])
def test_a_damaged_one_is_ignored_with_a_warning(cli, tmp_path, text):
    cli("convert", save_episodes(tmp_path / "source"), "-o", tmp_path / "out", "--to", "rlds")
    (tmp_path / "out" / "episodio.json").write_text(text)
    assert "is ignored" in cli("info", tmp_path / "out").err


def test_a_newer_one_asks_for_an_upgrade(cli, tmp_path):
    source = save_episodes(tmp_path / "source")
    (source / "episodio.json").write_text('{"manifest_version": 99}')
    assert "Upgrade" in cli("info", source, status=2).err


@pytest.mark.parametrize("target", ["dreamer", "rlds", "diffusion-policy"])
def test_max_steps_splits_episodes_and_keeps_every_transition(cli, tmp_path, target):
    source = save_dreamer_episodes(tmp_path / "source")
    cli("convert", source, "-o", tmp_path / "whole", "--to", target)
    cli("convert", tmp_path / "whole", "-o", tmp_path / "pieces", "--max-steps", 4)
    rows, extra = episodio.index(tmp_path / "pieces"), target != "diffusion-policy"
    assert [row["length"] - extra for row in rows] == [4, 1, 1, 4, 4, 1, 3, 4, 4, 4, 2]
    assert [row["ending"] for row in rows[:2]] == ["truncated", "terminated"]
    assert sum(row["return"] for row in rows) == sum(row["return"] for row in episodio.index(source))
    for name in ("whole", "pieces"):
        cli("convert", tmp_path / name, "-o", tmp_path / f"{name}.hdf5", "--to", "d4rl")
    whole, pieces = (episodio.open(tmp_path / f"{name}.hdf5") for name in ("whole", "pieces"))
    for key in ("observations", "actions", "rewards", "terminals"):
        assert np.array_equal(*(np.concatenate([episode[key] for episode in found]) for found in (whole, pieces)))
