"""Between the three conventions for rows. Each side is written or read without Episodio's own readers."""

import numpy as np
import pytest
from support.episodes import coded
from support.reading import view_of
from support.recordings import load_hdf5, save_dreamer, save_hdf5

import episodio

LENGTHS = (4, 2, 5)


def state(number, rows):
    return coded(1, number, range(rows), 3).tolist()


def actions(number):
    return coded(3, number, range(LENGTHS[number]), 3).tolist()


def rewards(number):
    return coded(5, number, range(LENGTHS[number])).tolist()


def joined(make):
    return [row for number in range(3) for row in make(number)]


def d4rl(with_next):
    rows = np.arange(11)
    arrays = {
        "observations": joined(lambda n: state(n, LENGTHS[n])),
        "actions": joined(actions),
        "rewards": joined(rewards),
    }
    if with_next:
        arrays["next_observations"] = joined(lambda n: state(n, LENGTHS[n] + 1)[1:])
    flags = {"terminals": rows == 5, "timeouts": np.isin(rows, [3, 10])}
    return {key: np.array(values, np.float32) for key, values in arrays.items()} | flags


@pytest.fixture(params=["dreamer", "d4rl", "rlds"])
def source(request, tmp_path):
    """The same three episodes, with final observations. The second terminates."""
    if request.param == "d4rl":
        return save_hdf5(tmp_path / "source.hdf5", d4rl(with_next=True))
    save_dreamer(tmp_path / "source", LENGTHS, without=["image", "discount"])
    if request.param == "dreamer":
        return tmp_path / "source"
    episodio.convert(tmp_path / "source", tmp_path / "rlds", to="rlds")
    (tmp_path / "rlds/episodio.json").unlink()  # So that the filler has to be recognised.
    return tmp_path / "rlds"


def test_to_rlds(source, tmp_path, tfds):
    assert not episodio.convert(source, tmp_path / "out", to="rlds", boundaries="either").losses
    episodes = tfds("with_tfds.read", tmp_path / "out")["train"]
    for number, (episode, length) in enumerate(zip(episodes, LENGTHS, strict=True)):
        (observed,) = (values for key, values in episode.items() if "observation" in key)
        assert observed.tolist() == state(number, length + 1)
        assert episode["steps/action"].tolist() == [*actions(number), [0, 0, 0]]
        assert episode["steps/reward"].tolist() == [*rewards(number), 0]
        assert episode["steps/is_terminal"].tolist() == [False] * length + [number == 1]


def test_to_dreamer(source, tmp_path):
    assert not episodio.convert(source, tmp_path / "out", to="dreamer", boundaries="either").losses
    for number, (file, length) in enumerate(zip(sorted((tmp_path / "out").glob("*.npz")), LENGTHS, strict=True)):
        with np.load(file) as episode:
            assert episode["position" if "position" in episode else "state"].tolist() == state(number, length + 1)
            assert episode["action"].tolist() == [[0, 0, 0], *actions(number)]
            assert episode["reward"].tolist() == [0, *rewards(number)]
            assert episode["is_terminal"].tolist() == [False] * length + [number == 1]


def test_to_d4rl(source, tmp_path):
    assert not episodio.convert(source, tmp_path / "out.hdf5", to="d4rl", boundaries="either").losses
    np.testing.assert_equal(load_hdf5(tmp_path / "out.hdf5"), d4rl(with_next=True))


def test_to_diffusion_policy_which_has_no_final_observation(source, tmp_path, tfds):
    losses = episodio.convert(source, tmp_path / "out.zarr", to="diffusion-policy", boundaries="either").losses
    found = tfds("with_zarr2.read", tmp_path / "out.zarr")
    assert found["meta/episode_ends"].tolist() == [4, 6, 11]
    assert (found["data/action"].tolist(), found["data/reward"].tolist()) == (joined(actions), joined(rewards))
    assert found.get("data/position", found.get("data/state")).tolist() == joined(lambda n: state(n, LENGTHS[n]))
    assert "data/next_observations" in found or "after each episode's last action" in losses[0]


def test_a_final_observation_that_the_source_lacks_is_repeated_and_reported(tmp_path):
    source = save_hdf5(tmp_path / "source.hdf5", d4rl(with_next=False))
    (loss,) = episodio.convert(source, tmp_path / "out", to="dreamer", boundaries="either").losses
    assert loss.startswith("invented: observations")
    assert np.asarray(view_of(tmp_path / "out").read(1).columns["state"]).tolist() == [*state(1, 2), state(1, 2)[-1]]
