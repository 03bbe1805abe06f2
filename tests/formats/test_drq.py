import numpy as np
import pytest
from support.reading import LFS_POINTER, cut, scribble, skipped_episodes, view_of
from support.recordings import chunk_offset, drq_arrays, load_hdf5, save_dreamer, save_hdf5
from support.records import episode_numbers

import episodio


@pytest.fixture
def shards(tmp_path):
    """Two episodes each."""
    return [save_hdf5(tmp_path / f"in/shard_{n}.hdf5", drq_arrays([n, n + 1]), chunk_rows=4) for n in (0, 2, 10)]


def test_shards_are_read_in_natural_order_with_their_endings(shards):
    assert episode_numbers(shards[0].parent) == [0, 1, 2, 3, 10, 11]
    assert [episode.ending for episode in view_of(shards[0])] == ["truncated", "terminated"]


def test_shards_are_cut_at_episode_ends_and_suit_the_loader(tmp_path):
    save_dreamer(tmp_path / "in", [3] * 5)
    episodio.convert(tmp_path / "in", tmp_path / "out", to="drq", shard_size=2)
    files = sorted((tmp_path / "out").glob("*.hdf5"))
    for file, numbers in zip(files, ([0, 1], [2, 3], [4]), strict=True):
        found = load_hdf5(file)
        assert {len(values) for values in found.values()} == {4 * len(numbers)}
        assert not any("/" in key for key in found)
        for key, values in drq_arrays(numbers).items():
            np.testing.assert_array_equal(found[key], values, strict=True)


def test_a_shard_that_starts_in_mid_episode_is_reported(tmp_path):
    view = view_of(save_hdf5(tmp_path / "a.hdf5", {key: values[2:] for key, values in drq_arrays([0, 1]).items()}))
    assert [len(episode) for episode in view] == [2, 4] and "mid-episode" in view.notes[0].text


def rewritten(**changes):
    return lambda file: save_hdf5(file, load_hdf5(file) | changes)


@pytest.mark.parametrize(
    ("spoil", "phrase", "skipped", "kept"),
    [
        (lambda file: cut(file, 3000), "truncated", [0], []),
        (lambda file: file.write_bytes(LFS_POINTER), "git lfs pull", [0], []),
        (lambda file: scribble(file, chunk_offset(file, "observation", 0)), "episode 0, field observation", [0], [1]),
        (rewritten(action=np.zeros((7, 3), np.float32)), "field action: it has 7 rows", [0, 1], []),
        (rewritten(action=np.zeros((8, 9), np.float32)), "float32[9]", [0, 1], []),
        (rewritten(extra=np.zeros(8)), "extra is in only some shards", [0, 1], []),
        (rewritten(step_type=np.full(8, 7)), "other than 0, 1 and 2", [0], []),
    ],
)
def test_a_damaged_first_shard(shards, tmp_path, cli, spoil, phrase, skipped, kept):
    spoil(shards[0])
    error = cli("convert", tmp_path / "in", "-o", tmp_path / "out", status=1).err.splitlines()[-1]
    assert "shard_0.hdf5" in error and phrase in error
    cli("convert", tmp_path / "in", "-o", tmp_path / "out", "--skip-bad")
    assert episode_numbers(tmp_path / "out") == [*kept, 2, 3, 10, 11]
    assert skipped_episodes(tmp_path / "out/episodio.json") == skipped


def test_a_damaged_shard_is_still_a_source(shards, cli):
    cut(shards[0], 3000)
    assert (
        "a file of a source"
        in cli("convert", shards[0].parent, "-o", shards[0], "--skip-bad", "--overwrite", status=2).err
    )
