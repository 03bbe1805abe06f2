import numpy as np
import pytest
from support.reading import arrays_of, cut, view_of
from support.recordings import load_hdf5

import episodio


def stream(numbers, steps):
    """Rows as DreamerV3's driver makes them: o[t] a[t] r[t-1]. Step t of episode e is worth 100 e + t + 1."""
    episodes = []
    for number, count in zip(numbers, steps, strict=True):
        rows = np.arange(count + 1)
        values, is_last = np.float32(100 * number + rows + 1), rows == count
        episodes.append(
            {
                "vector": values[:, None],
                "action": (values * ~is_last)[:, None],
                "reward": (values - 1) * (rows > 0),
                "is_first": rows == 0,
                "is_last": is_last,
                "is_terminal": is_last & bool(number % 2),
                "stepid": np.zeros((count + 1, 20), np.uint8),
            }
        )
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}


def save_chain(folder, worker, rows, size=8, stop=None, padding=0):
    folder.mkdir(exist_ok=True)
    stop, files = stop or len(rows["reward"]), []
    for number, start in enumerate(range(0, stop, size)):
        chunk = {key: values[start : min(start + size, stop)] for key, values in rows.items()}
        name = (
            f"20240101T0000{number:02d}F00000{worker}-w{worker}c{number}-w{worker}c{number + 1}-{len(chunk['reward'])}"
        )
        files.append(folder / f"{name}.npz")
        np.savez(
            files[-1], **{k: np.concatenate([v, np.ones((padding, *v.shape[1:]), v.dtype)]) for k, v in chunk.items()}
        )
    return files


def notes(path):
    return [note.code for note in view_of(path).notes if note.needs_attention]


@pytest.mark.parametrize("seed", range(4))
def test_episodes_cross_the_chunks_of_their_own_environment(tmp_path, seed):
    source, steps = tmp_path / "replay", np.random.default_rng(seed).integers(1, 20, 6)
    for worker in (0, 1):
        save_chain(source, worker, stream(range(3 * worker, 3 * worker + 3), steps[3 * worker :][:3]), padding=seed)
    assert [episode.ending for episode in view_of(source)] == ["truncated", "terminated"] * 3 and not notes(source)
    episodio.convert(source, tmp_path / "episodes", to="dreamer")
    (tmp_path / "episodes/episodio.json").unlink()
    expected = np.concatenate([100 * number + np.arange(count) + 1 for number, count in enumerate(steps)])
    for path in (source, tmp_path / "episodes"):
        episodio.convert(path, tmp_path / "out.hdf5", to="d4rl", overwrite=True)
        found = load_hdf5(tmp_path / "out.hdf5")
        for key, ahead in (("observations", 0), ("actions", 0), ("rewards", 0), ("next_observations", 1)):
            np.testing.assert_array_equal(found[key].ravel(), expected + ahead)


def test_an_unfinished_episode(tmp_path):
    save_chain(tmp_path / "a", 0, stream([0, 1], [5, 9]), stop=11)
    assert [(len(e), e.ending) for e in view_of(tmp_path / "a")] == [(6, "truncated"), (5, "unknown")]
    assert notes(tmp_path / "a") == ["unfinished"]
    save_chain(tmp_path / "b", 0, stream([0, 1], [5, 9]), stop=7)
    assert len(view_of(tmp_path / "b")) == 1 and notes(tmp_path / "b") == ["no-steps"]


def test_a_chunk_that_was_saved_twice_is_read_once(tmp_path):
    for stop in (3, 12):
        save_chain(tmp_path, 0, stream([0], [11]), stop=stop)
    assert [len(episode) for episode in view_of(tmp_path)] == [12]


def test_rows_are_never_joined_across_a_lost_or_damaged_chunk(tmp_path, cli):
    files = save_chain(source := tmp_path / "replay", 0, stream([0], [23]))
    cut(files[1], 100)
    assert files[1].name in cli("convert", source, "-o", tmp_path / "out", "--to", "npz", status=1).err
    cli("convert", source, "-o", tmp_path / "out", "--to", "npz", "--skip-bad")
    files[1].unlink()
    for path in (source, tmp_path / "out"):
        assert [e["vector"].ravel().tolist() for e in arrays_of(path)] == [[*range(1, 9)], [*range(17, 25)]]
    assert notes(source) == ["mid-episode", "unfinished"]
