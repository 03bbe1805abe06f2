from collections import Counter

import numpy as np
import pytest
from support.episodes import save_episodes

import episodio
from episodio.model.errors import UsageError


@pytest.fixture
def split(tmp_path):
    """Gives each episode's number with the split that it went to."""
    source = save_episodes(tmp_path / "in", [{"action": np.full(4, number)} for number in range(10)])

    def run(shares, **options):
        episodio.convert(source, tmp_path / "out", split=shares, overwrite=True, **options)
        return sorted((int(episode["action"][0]), episode.split) for episode in episodio.open(tmp_path / "out"))

    return run


@pytest.mark.parametrize(
    ("shares", "counts"),
    [
        ("train=0.9,val=0.1", {"train": 9, "val": 1}),
        ({"train": 0.7, "val": 0.2, "test": 0.1}, {"train": 7, "val": 2, "test": 1}),
        (["train=98%", "val=1%", "test=1%"], {"train": 8, "val": 1, "test": 1}),
        ("a=1/3,b=1/3,c=1/3", {"a": 4, "b": 3, "c": 3}),
        ("val", {"val": 10}),
    ],
)
def test_every_episode_goes_to_one_split(split, shares, counts):
    numbers, splits = zip(*split(shares), strict=True)
    assert (list(numbers), Counter(splits)) == (list(range(10)), counts)


def test_the_seed_alone_decides(split):
    held_out = [
        [n for n, name in split("train=0.7,val=0.3", **o) if name == "val"] for o in ({}, {"seed": 0}, {"seed": 1})
    ]
    assert held_out[0] == held_out[1] == [0, 1, 6] != held_out[2]


def test_pieces_of_an_episode_share_its_split(split):
    pieces = split("train=0.5,val=0.5", max_steps=2)
    assert (len(pieces), len(set(pieces))) == (20, 10)


def test_mixing_existing_splits_is_a_warning(tmp_path, cli):
    source = save_episodes(tmp_path / "in")
    assert (
        "mixes the source's own splits"
        in cli("convert", source, "-o", tmp_path / "o", "--split", "a=.5,b=.5", "-q").err
    )


@pytest.mark.parametrize(
    ("shares", "options", "message"),
    [
        ("train=0.9,val=0.2", {}, "add up to 1.1"),
        ("train=90,val=10", {}, "add up to 100"),
        ("train=1,val=0", {}, "above 0"),
        ("train=nan", {}, "above 0"),
        ("../x=1", {}, "cannot use the name"),
        ("train=0.5,val=0.5", {"episodes": 0}, "more than the episodes"),
        ("train=1", {"seed": -1}, "0 or more"),
        (None, {"seed": 1}, "needs --split"),
    ],
)
def test_splits_that_cannot_be_made(split, shares, options, message):
    with pytest.raises(UsageError, match=message):
        split(shares, **options)
