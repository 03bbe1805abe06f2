import h5py
import numpy as np
import pytest
from support.reading import LFS_POINTER, arrays_of, cut, scribble, skipped_episodes, view_of
from support.recordings import chunk_offset, d4rl_arrays, load_hdf5, save_hdf5

import episodio


@pytest.fixture
def arrays():
    return d4rl_arrays([8, 8, 8, 8], "TOTO")


def test_infos_and_metadata_survive(tmp_path, arrays):
    arrays |= {"infos/qpos": np.arange(64.0).reshape(32, 2), "next_observations": arrays["observations"] + 1}
    # Never a value a step, though it has as many rows.
    arrays |= {"metadata/policy/weight": np.arange(32.0), "metadata/algorithm": b"SAC", "metadata/iteration": 7}
    source = save_hdf5(tmp_path / "source.hdf5", arrays)
    assert sorted(view_of(source).schema.metadata) == ["algorithm", "iteration", "policy/weight"]
    assert not episodio.convert(source, tmp_path / "out.hdf5").losses
    np.testing.assert_equal(load_hdf5(tmp_path / "out.hdf5"), arrays)


def test_an_unflagged_tail_stays_apart_from_the_next_file(tmp_path):
    sources = [save_hdf5(tmp_path / f"{name}.hdf5", d4rl_arrays([5, 3], "O-")) for name in "ab"]
    episodio.merge(sources, tmp_path / "out.hdf5")
    assert np.flatnonzero(load_hdf5(tmp_path / "out.hdf5")["timeouts"]).tolist() == [4, 7, 12, 15]


def test_an_absent_chunk_is_not_read_as_zeros(tmp_path, cli, arrays):
    source, out = save_hdf5(tmp_path / "source.hdf5", arrays, chunk_rows=4), tmp_path / "out.hdf5"
    with h5py.File(source, "a") as file:
        file.create_dataset("infos/unused", (32,), np.float32, chunks=(4,))
        goal = file.create_dataset("infos/goal", (32, 2), np.float32, chunks=(4, 1))
        goal[:20], goal[24:], goal[20:24, 0] = 0, 1, 1
    assert "episode 2, field infos/goal: the chunk at row 20" in cli("convert", source, "-o", out, status=1).err
    cli("convert", source, "-o", out, "--skip-bad")
    assert skipped_episodes(tmp_path / "out.hdf5.episodio.json") == [2]


def test_ordinary_mess(tmp_path, arrays):
    messy = arrays | {
        "rewards": arrays["rewards"][:, None].astype(">f4"),
        "terminals": arrays["terminals"][:, None].astype(np.float32),
        "actions": np.asfortranarray(arrays["actions"]),
    }
    source = save_hdf5(tmp_path / "mes données" / "Hopper 1.H5", messy)
    (source.parent / "._Hopper 1.H5").write_bytes(b"\0")
    source.chmod(0o444)
    episodio.convert(f"{source.parent}/", tmp_path / "out", to="rlds")
    episodes = arrays_of(tmp_path / "out")
    for ours, theirs in (("reward", "rewards"), ("is_terminal", "terminals"), ("action", "actions")):
        np.testing.assert_array_equal(np.concatenate([e[ours] for e in episodes]), arrays[theirs], strict=True)
    assert len(episodes) == 4


@pytest.mark.parametrize("key", ["actions", "observations"])
def test_a_damaged_chunk_costs_only_its_episodes(tmp_path, cli, arrays, key):
    source, out = save_hdf5(tmp_path / "source.hdf5", arrays, chunk_rows=4), tmp_path / "out.hdf5"
    scribble(source, chunk_offset(source, key, 3))
    assert f"source.hdf5, episode 1, field {key}" in cli("convert", source, "-o", out, status=1).err
    cli("convert", source, "-o", out, "--skip-bad")
    assert skipped_episodes(tmp_path / "out.hdf5.episodio.json") == [1]
    np.testing.assert_array_equal(load_hdf5(out)[key], np.delete(arrays[key], range(8, 16), axis=0))


@pytest.mark.parametrize(
    ("spoil", "phrase"), [(lambda f: cut(f, 3000), "truncated"), (lambda f: f.write_bytes(LFS_POINTER), "git lfs pull")]
)
def test_a_file_that_cannot_be_opened(tmp_path, cli, arrays, spoil, phrase):
    spoil(source := save_hdf5(tmp_path / "source.hdf5", arrays))
    error = cli("info", source, status=1).err
    assert "source.hdf5" in error and phrase in error


@pytest.mark.parametrize("rows", [31, 33])
def test_a_column_of_another_length_is_an_error_unless_dropped(tmp_path, cli, arrays, rows):
    source = save_hdf5(tmp_path / "source.hdf5", arrays | {"infos/goal": np.zeros(rows)})
    error = cli("convert", source, "-o", tmp_path / "out.hdf5", "--workers", 1, status=1).err
    assert f"episode 0, field infos/goal: it has {rows} rows, but terminals has 32" in error
    cli("convert", source, "-o", tmp_path / "out.hdf5", "--drop", "infos")
    np.testing.assert_equal(load_hdf5(tmp_path / "out.hdf5"), arrays)


@pytest.mark.parametrize(
    "change", [{"rewards": np.zeros(31)}, {"timeouts": np.zeros(5)}, {"terminals": np.zeros((32, 2))}, {"terminals": 1}]
)
def test_unusable_rewards_or_flags(tmp_path, cli, arrays, change):
    assert f"field {next(iter(change))}" in cli("info", save_hdf5(tmp_path / "d.hdf5", arrays | change), status=1).err


def test_the_caller_may_have_the_file_open_too(tmp_path):
    path = tmp_path / "both.hdf5"
    with h5py.File(path, "w") as file:
        file.update(observations=np.ones((4, 2)), actions=np.ones((4, 1)), rewards=np.arange(4.0))
        file["terminals"] = np.arange(4) == 3
    with h5py.File(path):
        dataset = episodio.open(path)
        assert dataset[0]["rewards"].tolist() == [0, 1, 2, 3]
    assert dataset[0]["actions"].shape == (4, 1)
    with h5py.File(path) as file:
        assert len(file["rewards"]) == 4


def everything(path):
    """Each node's and attribute's type and value."""
    found = {}

    def visit(name, node):
        found[name] = (node.dtype, node.shape, repr(np.asarray(node[()]).tolist())) if hasattr(node, "dtype") else None
        for key, value in node.attrs.items():
            found[name, key] = node.attrs.get_id(key).dtype, repr(value)

    with h5py.File(path) as file:
        visit("", file)
        file.visititems(visit)
    return found


@pytest.mark.parametrize(("name", "episodes"), [("d4rl/door-human-v0.hdf5", 25), ("d3rlpy/cartpole_v1.1.0.h5", 1582)])
def test_the_samples_match_what_h5py_reads(tmp_path, samples, name, episodes):
    view, stored = view_of(samples / name), load_hdf5(samples / name)
    assert len(view) == episodes and not any(note.needs_attention for note in view.notes)
    ends = np.cumsum(view.known_lengths()) - 1
    np.testing.assert_array_equal(ends, np.flatnonzero(stored.get("episode_terminals", stored["terminals"])))
    assert [ending == "terminated" for ending in view.table.columns["ending"]] == (
        stored["terminals"][ends] > 0
    ).tolist()
    assert not episodio.convert(samples / name, tmp_path / "out.hdf5").losses
    assert everything(tmp_path / "out.hdf5") == everything(samples / name)
    episodio.convert(samples / name, tmp_path / "out.zarr", to="diffusion-policy")
    actions = np.concatenate([episode["action"] for episode in arrays_of(tmp_path / "out.zarr")])
    np.testing.assert_array_equal(actions.reshape(stored["actions"].shape), stored["actions"])


def test_attributes_and_empty_nodes_stay_where_they_are(tmp_path):
    arrays = d4rl_arrays([8, 8, 5], "TO-") | {"infos/goal": np.ones(21), "version": "1.0", "action_low": np.ones(2)}
    arrays |= {"ep_len": [8, 8, 5], "episode_returns": np.arange(3.0), "names": np.array([b"a", b"bc"])}
    source = save_hdf5(tmp_path / "source.hdf5", arrays)
    with h5py.File(source, "a") as file:
        file.attrs.update(version=3, env="Hopper", fixed=np.bytes_(b"\xff"), joints=["a", "é"], none=h5py.Empty("f4"))
        file["infos"].attrs["scale"], file["actions"].attrs["unit"] = np.float32([1, 2]), "rad"
        file.create_group("notes/empty").attrs["why"] = True
        file["void"], file["no_rows"] = h5py.Empty("i2"), np.zeros((0, 3))
    for before, after in (("source", "once"), ("once", "twice")):
        assert not episodio.convert(tmp_path / f"{before}.hdf5", tmp_path / f"{after}.hdf5").losses
        assert everything(tmp_path / f"{after}.hdf5") == everything(source)
    episodio.convert(source, tmp_path / "edited.hdf5", drop=["infos"], episodes="1:")
    found = everything(tmp_path / "edited.hdf5")
    assert ("actions", "unit") in found and not {"infos/goal", "ep_len", "episode_returns"} & found.keys()


def test_what_cannot_be_carried_is_named_or_dropped(tmp_path, cli, arrays):
    source = save_hdf5(tmp_path / "source.hdf5", arrays | {"infos/records": np.zeros(32, "i4,f4")})
    with h5py.File(source, "a") as file:
        file["kind"], file.attrs["first"] = np.dtype("f4"), file["actions"].ref
    assert sorted(view_of(source).sources[0].reader.left()) == [("attribute", "first"), ("node", "kind")]
    assert "loss: infos/records" in cli("convert", source, "-o", tmp_path / "a.hdf5").err
    cli("convert", source, "-o", tmp_path / "out.hdf5", "--drop", "infos/records")
    np.testing.assert_equal(load_hdf5(tmp_path / "out.hdf5"), arrays)
