"""Episodes laid end to end, in HDF5 and in npz."""

import errno

import h5py
import numpy as np
import pytest
from support.reading import arrays_of, view_of
from support.recordings import load_hdf5, save_hdf5

import episodio
from episodio.model.errors import DataError

STEPS = [30, 12, 30, 9]


def walks(steps, seed=0):
    """Smooth runs of N+1 observations that start far apart."""
    random = np.random.default_rng(seed)
    return [(random.normal(0, 0.01, (n + 1, 5)).cumsum(0) + random.normal(0, 3, 5)).astype("f4") for n in steps]


def flat(steps=STEPS, seed=0):
    rows = np.arange(sum(steps), dtype="f4")
    observations = np.concatenate([walk[:-1] for walk in walks(steps, seed)])
    return {"observations": observations, "actions": rows[:, None], "rewards": rows}


def flag(rows, steps=STEPS):
    return np.isin(np.arange(sum(steps)), rows)


def lasts(steps=STEPS):
    return np.cumsum(steps) - 1


def following(steps, seed=0):
    return np.concatenate([walk[1:] for walk in walks(steps, seed)])


EVIDENCE = {
    **{
        name: lambda steps, name=name: {name: flag(lasts(steps), steps)}
        for name in ("terminals", "timeouts", "dones", "done", "terminated", "truncated", "is_last", "ends")
    },
    "episode_terminals": lambda steps: {"episode_terminals": flag(lasts(steps), steps).astype("f4")[:, None]},
    "masks": lambda steps: {"masks": 1.0 - flag(lasts(steps), steps)},
    "is_first": lambda steps: {"is_first": flag(np.r_[0, lasts(steps) + 1], steps)},
    "episode_starts": lambda steps: {"episode_starts": flag(np.r_[0, lasts(steps) + 1], steps).astype("i1")},
    "stops": lambda steps: {"episode_ends": np.cumsum(steps)},
    "last rows": lambda steps: {"episode_ends": lasts(steps)},
    "offsets": lambda steps: {"ep_offset": np.cumsum(steps) - steps, "ep_len": np.array(steps)},
    "lengths": lambda steps: {"traj_lengths": np.array(steps)},
    "numbers": lambda steps: {"episode_index": np.repeat(np.arange(len(steps)), steps)},
    "counter": lambda steps: {"done": flag([], steps), "step_idx": np.concatenate([np.arange(n) for n in steps])},
    "breaks": lambda steps: {"next_observations": following(steps)},
}


@pytest.fixture(params=["hdf5", "npz"])
def save(request, tmp_path):
    def run(arrays):
        if request.param == "hdf5":
            return save_hdf5(tmp_path / "data.hdf5", arrays)
        np.savez(tmp_path / "data.npz", **arrays)
        return tmp_path / "data.npz"

    return run


def lengths(path, **options):
    return [len(episode) for episode in view_of(path, **options)]


def warnings(path):
    return [note.code for note in view_of(path).notes if note.needs_attention]


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_each_kind_of_evidence(save, tmp_path, evidence):
    path = save(flat() | EVIDENCE[evidence](STEPS))
    assert lengths(path) == STEPS and not warnings(path)
    assert list(view_of(path).schema.with_role("observation")) == ["observations"]
    episodio.convert(path, tmp_path / "out.hdf5", to="d4rl", episodes="1:")
    (tmp_path / "out.hdf5.episodio.json").unlink()
    assert lengths(tmp_path / "out.hdf5") == STEPS[1:]
    np.testing.assert_array_equal(load_hdf5(tmp_path / "out.hdf5")["observations"], flat()["observations"][30:])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"terminated": [1, 3], "truncated": [0, 2]}, "OTOT"),
        ({"terminals": [1, 3], "episode_terminals": [0, 1, 2, 3]}, "OTOT"),
        ({"dones": [0, 1, 2, 3], "timeouts": [0, 2]}, "OTOT"),
        ({"dones": [0, 1, 2, 3], "terminals": [1, 3]}, "OTOT"),
        ({"dones": [0, 1, 2, 3]}, "----"),
        ({"terminated": [1], "truncated": [0, 2]}, "OTO-"),
    ],
)
def test_endings(save, flags, expected):
    view = view_of(save(flat() | {key: flag(lasts()[episodes]) for key, episodes in flags.items()}))
    assert "".join({"terminated": "T", "truncated": "O", "unknown": "-"}[e.ending] for e in view) == expected


def test_flags_that_end_nothing(save):
    assert lengths(save(flat() | {"terminals": flag(lasts()), "timeouts": flag([20, 62])})) == STEPS
    sticky = save(flat() | {"dones": flag([*range(22, 30), 41, *range(60, 72), 79, 80])})
    assert lengths(sticky) == STEPS
    assert len(lengths(sticky, boundaries="either")) == 23
    assert lengths(sticky, boundaries="files") == [81]


@pytest.mark.parametrize("noise", [False, True])
def test_one_episode_with_a_sticky_done(tmp_path, noise):
    arrays = flat([40]) | ({"observations": np.random.default_rng(0).random((40, 3))} if noise else {})
    np.savez(tmp_path / "a.npz", **arrays, done=np.arange(40) > 30)
    assert lengths(tmp_path) == [40] and not warnings(tmp_path)


def test_the_door_sample_as_npz(tmp_path, samples):
    arrays = load_hdf5(samples / "d4rl/door-human-v0.hdf5")
    stops = np.flatnonzero(arrays["terminals"]) + 1
    np.savez(tmp_path / "all.npz", **arrays)
    (tmp_path / "each").mkdir()
    for number, (start, stop) in enumerate(zip([0, *stops], stops, strict=False)):
        np.savez(tmp_path / f"each/{number}.npz", **{key: values[start:stop] for key, values in arrays.items()})
    for name in ("all.npz", "each"):
        assert lengths(tmp_path / name) == np.diff(stops, prepend=0).tolist() and not warnings(tmp_path / name)


def test_check_warns_where_episodes_run_together(save, cli):
    path = save(flat() | {"terminals": flag(lasts()[1:])})
    assert "run together: the observation jumps as at a reset after row 29," in cli("check", path).out


def test_shuffled_transitions_are_not_cut_into_single_steps(save):
    order = np.random.default_rng(0).permutation(81)
    arrays = flat() | {"next_observations": following(STEPS), "terminals": flag([])}
    path = save({key: values[order] for key, values in arrays.items()})
    assert lengths(path) == [81] and warnings(path) == ["boundaries"]


@pytest.mark.parametrize("evidence", ["dones", "lengths"])
def test_a_final_observation_for_each_episode(save, tmp_path, evidence):
    path = save(flat() | EVIDENCE[evidence](STEPS) | {"observations": np.concatenate(walks(STEPS))})
    episodio.convert(path, tmp_path / "out.hdf5", to="d4rl")
    found = load_hdf5(tmp_path / "out.hdf5")
    for key, values in (flat() | {"next_observations": following(STEPS)}).items():
        np.testing.assert_array_equal(found[key], values)


def test_one_final_observation_is_the_last_episodes_alone(save):
    runs = walks(STEPS)
    observations = np.concatenate([flat()["observations"], runs[-1][-1:]])
    path = save(flat() | {"terminals": flag(lasts()), "observations": observations})
    found = [episode["observations"] for episode in arrays_of(path)]
    np.testing.assert_equal(found, [*(np.r_[run[:-1], run[-2:-1]] for run in runs[:-1]), runs[-1]])
    assert warnings(path) == ["repeated-last"]


def test_an_array_with_a_value_for_each_episode(save):
    view = view_of(save(flat() | EVIDENCE["episode_starts"](STEPS) | {"episode_returns": np.arange(4.0)}))
    assert [episode.attributes["episode_returns"] for episode in view] == [0, 1, 2, 3]


def test_terminals_without_rewards_are_not_taken_for_terminations(tmp_path):
    np.savez(tmp_path / "a.npz", observations=flat()["observations"], actions=np.ones(81), terminals=flag(lasts()))
    assert {episode.ending for episode in view_of(tmp_path)} == {"unknown"}
    assert warnings(tmp_path) == ["terminals-as-ends"]


def test_a_manifest_outranks_the_flags_and_the_user_the_manifest(tmp_path):
    episodio.write([flat() | {"dones": flag(lasts())}], tmp_path / "out", format="npz", progress=False)
    assert lengths(tmp_path / "out") == [81]
    assert lengths(tmp_path / "out", boundaries="either") == STEPS


@pytest.mark.parametrize("seed", range(12))
def test_a_late_episode_that_contradicts_the_others(save, seed):
    """Timeouts end nothing and terminals end all, until one episode has a real timeout, or only a break."""
    random = np.random.default_rng(seed)
    steps = random.integers(14, 40, 120).tolist()
    ends, late = lasts(steps), random.integers(100, 119)
    arrays = flat(steps, seed) | {"terminals": flag(np.delete(ends, late), steps), "timeouts": flag(ends - 7, steps)}
    if seed % 2:
        arrays["timeouts"][ends[late]] = True
    else:
        arrays["next_observations"] = following(steps, seed)
    assert lengths(save(arrays)) == steps


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_a_late_file_with_two_episodes_is_split_or_refused(tmp_path, evidence):
    random = np.random.default_rng(list(evidence.encode()))
    files = [[int(steps)] for steps in random.integers(8, 20, 8)]
    files[random.integers(3, 8)] += [11]
    for number, steps in enumerate(files):
        np.savez(tmp_path / f"{number}.npz", **flat(steps), **EVIDENCE[evidence](steps))
    expected = [length for steps in files for length in steps]
    if len(files[-1]) > 1:
        assert lengths(tmp_path) == expected
        return
    with pytest.raises(DataError, match=r"by the rule '(\w+)'.*--boundaries") as refusal:
        lengths(tmp_path)
    assert not refusal.value.is_damage
    assert lengths(tmp_path, boundaries=refusal.value.problem.split("'")[1]) == expected


@pytest.mark.parametrize("suffix", ["npz", "hdf5"])
@pytest.mark.parametrize(
    ("observations", "actions", "is_stacked"),
    [((20, 8), (20, 1), True), ((21, 8), (20, 2), True), ((8,), (8,), False), ((8,), (16, 7), False)],
)
def test_episodes_stacked_along_an_axis_are_suspected(tmp_path, suffix, observations, actions, is_stacked):
    arrays = {"observations": np.ones((5, *observations), "f4"), "actions": np.ones((5, *actions), "f4")}
    if suffix == "npz":
        np.savez(tmp_path / "runs.npz", **arrays)
    else:
        save_hdf5(tmp_path / "runs.hdf5", arrays | {"terminals": np.zeros(5, bool)})
    plan = episodio.convert(tmp_path, tmp_path / "out", to="rlds", dry_run=True).plan
    assert ("episodes seem to be stacked" in plan) == is_stacked


@pytest.mark.parametrize("steps", [[30], STEPS])
def test_a_pickled_dictionary_blocks_nothing_once_dropped(tmp_path, steps):
    (source := tmp_path / "runs").mkdir()
    np.savez(source / "run.npz", **flat(steps), dones=flag(lasts(steps), steps), metadata={"policy": "expert"})
    with pytest.raises(DataError, match=r"field metadata.*--drop"):
        episodio.convert(source, tmp_path / "out", to="rlds")
    output = episodio.convert(source, tmp_path / "out", to="npz", drop=["metadata"], verify=True).output
    assert [len(episode["actions"]) for episode in episodio.open(output)] == steps


@pytest.mark.parametrize("odd", [0, 4])
@pytest.mark.parametrize(
    ("steps", "evidence", "doubt"),
    [
        ([30, 30], lambda rows: {"dones": np.arange(60) == 59}, "jumps as at a reset after row 29"),
        ([60], lambda rows: {"episode_lengths": [rows]}, "episode_lengths does not fit the 60 rows"),
    ],
)
def test_any_file_of_a_folder_warns_as_it_does_alone(tmp_path, cli, steps, evidence, doubt, odd):
    (source := tmp_path / "runs").mkdir()
    for number in range(8):
        arrays = flat(steps) | evidence(30) if number == odd else flat([60], number) | evidence(60)
        np.savez(source / f"e{number}.npz", **arrays)
    for said in (cli("convert", source, "-o", tmp_path / "out").err, cli("check", source).out):
        (line,) = [line for line in said.splitlines() if "run together" in line]
        assert f"e{odd}.npz" in line and doubt in line
    assert lengths(tmp_path / "out") == [60] * 8
    assert not any(episode.notes for episode in view_of(source, boundaries="files"))


@pytest.mark.parametrize("key", ["observations", "next_observations"])
def test_a_fault_of_the_disk_moves_no_boundary(tmp_path, monkeypatch, key):
    arrays = flat() | {"next_observations": following(STEPS), "terminals": flag(lasts()[1::2])}
    path, read, faults = save_hdf5(tmp_path / "data.hdf5", arrays), h5py.Dataset.__getitem__, [key]

    def fail_once(dataset, *arguments, **options):
        if dataset.name[1:] in faults:
            raise OSError(errno.EIO, f"Input/output error in {faults.pop()}")
        return read(dataset, *arguments, **options)

    monkeypatch.setattr(h5py.Dataset, "__getitem__", fail_once)
    with pytest.raises(DataError, match=r"data.hdf5.*run the same command again") as fault:
        view_of(path)
    assert fault.value.is_transient
    assert lengths(path) == STEPS


@pytest.mark.parametrize(
    ("key", "shape", "steps", "kind"),
    [
        ("goal_xyz", (3,), [30, 12, 30], "warning"),
        ("camera_matrix", (3, 3), [30, 12, 30], "warning"),
        ("obs_mean", (5,), [12] * 5, "warning"),
        ("goal_xyz", (3, 2), [30, 12, 30], "note"),
        ("returns", (3,), [30, 12, 30], "note"),
        ("episode_goal", (3,), [30, 12, 30], "note"),
        ("friction", (9,), [12] * 9, "note"),
    ],
)
def test_an_array_that_is_dealt_out_to_the_episodes_is_named(save, key, shape, steps, kind):
    view = view_of(save(flat(steps) | EVIDENCE["dones"](steps) | {key: np.ones(shape)}))
    assert [(note.kind, note.code) for note in view.notes if note.field == key] == [(kind, "per-episode")]
    assert view.schema.attributes[key].shape == shape[1:]


def test_files_of_other_counts_show_that_an_array_is_of_the_episodes(tmp_path):
    for number, steps in enumerate([[30, 12, 30], [20, 20]]):
        np.savez(tmp_path / f"{number}.npz", **flat(steps), **EVIDENCE["dones"](steps), mass=np.ones(len(steps)))
    assert not warnings(tmp_path)


def test_a_list_that_fits_only_the_first_file_does_not_vanish(tmp_path):
    (source := tmp_path / "runs").mkdir()
    np.savez(source / "a.npz", **flat([30, 40]), lengths=[30, 40])
    np.savez(source / "b.npz", **flat([90]), lengths=[30, 40])
    with pytest.raises(DataError, match=r"(?s)b.npz.*--lossless.*loss: lengths"):
        episodio.convert(source, tmp_path / "out", lossless=True)
    result = episodio.convert(source, tmp_path / "out")
    assert "b.npz: episodes seem to run together: lengths does not fit the 90 rows" in result.plan
    assert [loss.split(": ")[1] for loss in result.losses] == ["lengths"]
    assert episodio.convert(source, tmp_path / "dropped", lossless=True, drop="lengths").losses == []
