"""A guess made from the first episodes is a claim about every one."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.episodes import save_episodes

import episodio

COMMANDS = {
    "index": lambda source, out, **options: episodio.index(source, **options),
    "stats": lambda source, out, **options: episodio.stats(source, **options),
    "top": lambda source, out, **options: episodio.convert(source, out, top=1, **options),
    "skip": lambda source, out, **options: episodio.convert(source, out, to="npz", skip_bad=True, **options),
    **{
        to: lambda s, out, to=to, **options: episodio.convert(s, out, to=to, **options)
        for to in ("npz", "d4rl", "minari")
    },
}


def with_filler(row, contradicted, key):
    episodes = []
    for number in range(12):
        values = {name: np.arange(1, 6, dtype="float32") for name in ("state", "action", "reward")}
        for name in ("action", "reward"):
            values[name][row] = 7 * (number == contradicted and name == key)
        episodes.append({**values, "is_terminal": np.arange(5) == 4})
    return episodes


@given(st.sampled_from(sorted(COMMANDS)), st.integers(8, 11), st.sampled_from(["action", "reward"]), st.booleans())
def test_a_late_episode_that_contradicts_the_filler_is_refused(tmp_path_factory, command, late, key, is_rlds):
    folder = tmp_path_factory.mktemp("filler")
    source = save_episodes(folder / "npz", with_filler(-1 if is_rlds else 0, late, key))
    flag, settled = ("--last-row", {"last_row": "real"}) if is_rlds else ("--from", {"source_format": "npz"})
    if is_rlds:
        source = folder / "rlds"
        episodio.convert(folder / "npz", source, to="rlds")
        (source / "episodio.json").unlink()
    assert flag in episodio.convert(source, folder / "plan", dry_run=True).plan
    with pytest.raises(episodio.DataError, match=f"episode {late}: field {key} has a real value.*{flag}"):
        COMMANDS[command](source, folder / "out")
    COMMANDS[command](source, folder / "out", **settled)


def walks():
    return [np.arange(steps + 1, dtype="float32")[:, None] + 100 * steps for steps in (4, 6, 5)]


def save_with_final_observations(path, format, runs):
    if format == "npz":
        return save_episodes(path, [{"obs": run, "actions": run[1:] / 2, "rewards": run[1:, 0]} for run in runs])
    path.mkdir()
    for number, run in enumerate(runs):
        names = (
            ("observations/qpos", "action")
            if format == "aloha"
            else (f"data/demo_{number}/{k}" for k in ("obs/x", "actions"))
        )
        with h5py.File(path / (f"episode_{number}.hdf5" if format == "aloha" else "all.hdf5"), "a") as file:
            file.update(zip(names, (run, run[1:] / 2), strict=True))
    return path


@pytest.mark.parametrize("format", ["npz", "aloha", "robomimic"])
def test_one_more_observation_than_actions_is_a_final_observation(tmp_path, format):
    source, runs = save_with_final_observations(tmp_path / "source", format, walks()), walks()
    episodio.convert(source, tmp_path / "out.hdf5", to="d4rl", verify=True)
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert np.array_equal(file["observations"], np.concatenate([run[:-1] for run in runs]))
        assert np.array_equal(file["next_observations"], np.concatenate([run[1:] for run in runs]))
        assert np.array_equal(file["actions"], np.concatenate([run[1:] / 2 for run in runs]))
    assert [row["length"] for row in episodio.index(source, max_steps=4)] == [5, 5, 3, 5, 2]


def test_an_episode_without_the_final_observation_is_refused(tmp_path):
    source = save_with_final_observations(tmp_path, "npz", walks())
    np.savez(
        source / "episode_3.npz", obs=np.ones((4, 1), "f4"), actions=np.ones((4, 1), "f4"), rewards=np.ones(4, "f4")
    )
    with pytest.raises(episodio.DataError, match="episode 3: field actions has 4 rows for 4 observations"):
        episodio.index(source)


def test_a_flag_for_another_format_is_ignored_with_a_warning(tmp_path, cli):
    rows = np.arange(5, dtype="float32")
    episodio.write([{"observation": rows, "action": rows}], tmp_path / "source", format="npz", alignment="arrival")
    said = cli("convert", tmp_path / "source", "-o", tmp_path / "out.hdf5", "--to", "d4rl", "--last-row", "filler").err
    assert "warning: --last-row has no meaning" in said
    with h5py.File(tmp_path / "out.hdf5") as file:
        assert file["actions"][:].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("keys", "roles"), [(["state", "state.grip"], ["observation"] * 2), (["state", "obs/state"], [None, "observation"])]
)
def test_state_is_an_observation_unless_another_has_its_name(tmp_path, keys, roles):
    with h5py.File(tmp_path / "source.hdf5", "w") as file:
        file.update({f"data/demo_0/{key}": np.ones((3, 2)) for key in (*keys, "actions")})
    assert [episodio.open(tmp_path / "source.hdf5").features[key]["role"] for key in keys] == roles
    episodio.convert(tmp_path / "source.hdf5", tmp_path / "out", to="rlds", verify=True)
