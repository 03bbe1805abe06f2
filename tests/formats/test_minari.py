import json

import h5py
import numpy as np
import pytest
from support.episodes import ENDINGS, LENGTHS, SPLITS, coded, frames, save_dreamer_episodes, save_episodes, task
from support.frames import frame_numbers
from support.groups import convert, cut_short, load, point_outside, shorten, skipped, view_of

from episodio import DataError, UsageError

MAIN = "data/main_data.hdf5"


@pytest.fixture
def ours(tmp_path):
    convert(save_dreamer_episodes(tmp_path / "dreamer"), tmp_path / "walk-v0", "minari")
    return tmp_path / "walk-v0"


@pytest.fixture
def plain(ours):
    (ours / "episodio.json").unlink()
    return ours


def edit_metadata(folder, **changes):
    path = folder / "data/metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in metadata.items() if value is not None}))


def test_actions_follow_their_observations(ours):
    with h5py.File(ours / MAIN) as file:
        for number, (length, ending) in enumerate(zip(LENGTHS, ENDINGS, strict=True)):
            episode, last = file[f"episode_{number}"], np.arange(length) == length - 1
            assert dict(episode.attrs) == {"id": number, "total_steps": length}
            np.testing.assert_array_equal(episode["observations/image"], frames(0, number, range(length + 1)))
            np.testing.assert_array_equal(episode["actions"], coded(3, number, range(length), 3))
            np.testing.assert_array_equal(episode["rewards"], coded(5, number, range(length)))
            np.testing.assert_array_equal(episode["terminations"], last & (ending == "terminated"))
            np.testing.assert_array_equal(episode["truncations"], last & (ending == "truncated"))


def test_dreamer_episodes_come_back_whole(ours, tmp_path):
    assert convert(ours, tmp_path / "back", "dreamer", lossless=True).losses == []
    for before, after in zip(load(tmp_path / "dreamer"), load(tmp_path / "back"), strict=True):
        assert (after.split, after.ending) == (before.split, before.ending)
        for key in ("image", "position", "action", "reward", "is_terminal"):
            np.testing.assert_array_equal(after.columns[key], before.columns[key])


def test_a_missing_final_observation_is_invented_aloud(tmp_path):
    result = convert(save_episodes(tmp_path / "npz"), tmp_path / "out", "minari")
    assert any("invented: observation/image" in loss and "repeated" in loss for loss in result.losses)
    episodes = load(tmp_path / "out")
    assert [(e.split, e.ending) for e in episodes] == list(zip(SPLITS, ENDINGS, strict=True))
    assert frame_numbers(episodes[0].columns["observations/image"]) == [0, 1, 2, 3, 4, 4]
    assert episodes[2].columns["infos/language_instruction"][0] == task(2)


def test_a_flag_in_mid_episode_is_kept_with_a_warning(cli, tmp_path):
    rows = np.arange(8)
    with h5py.File(source := tmp_path / "door.hdf5", "w") as file:
        file.update(observations=rows[:, None] * 1.0, actions=rows[:, None] * 1.0, rewards=rows * 1.0)
        file.update(terminals=rows % 4 == 3, timeouts=rows == 6)
    flags = "--to=minari", "--boundaries=terminals"
    said = cli("convert", source, "-o", tmp_path / "kept", *flags, "-q").err
    assert "warning: timeouts: is set before the last step" in said and "warning: terminals" not in said
    assert "before the last" not in cli("convert", source, "-o", tmp_path / "mended", *flags, "--drop=timeouts").err
    for name, expected in (("kept", [0, 0, 1, 0]), ("mended", [0, 0, 0, 0])):
        with h5py.File(tmp_path / name / "data/main_data.hdf5") as file:
            assert file["episode_1/truncations"][:].tolist() == expected


def test_bytes_do_not_depend_on_workers(tmp_path):
    source = save_episodes(tmp_path / "npz")
    for workers in (1, 3):
        convert(source, tmp_path / str(workers), "minari", workers=workers, name="same")
    for name in (MAIN, "data/metadata.json"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "3" / name).read_bytes()


@pytest.mark.parametrize(
    ("folder", "name", "expected"),
    [("pick-v3", None, "pick-v3"), ("my data", None, "my_data-v0"), ("out", "lab/pick", "lab/pick-v0")],
)
def test_the_id_is_one_that_minari_parses(ours, tmp_path, folder, name, expected):
    convert(ours, tmp_path / folder, name=name)
    assert json.loads((tmp_path / folder / "data/metadata.json").read_text())["dataset_id"] == expected


def test_an_unfit_name_is_refused(ours, tmp_path):
    with pytest.raises(UsageError, match="--name"):
        convert(ours, tmp_path / "out", name="../up")


@pytest.mark.parametrize("inner", ["data", MAIN])
def test_the_data_folder_or_its_file_may_be_named(plain, inner):
    assert [len(episode) - 1 for episode in load(plain / inner)] == list(LENGTHS)


def test_spaces_and_the_jpeg_switch_may_be_absent(plain):
    edit_metadata(plain, observation_space=None, action_space=None, jpeg_encoding=None)
    assert frame_numbers(load(plain)[1].columns["observations/image"]) == [64, 65]


def test_totals_may_be_attributes_of_the_file(plain):
    metadata = json.loads((plain / "data/metadata.json").read_text())
    (plain / "data/metadata.json").unlink()
    with h5py.File(plain / MAIN, "a") as file:
        file.attrs.update(metadata | {"author": "someone"})
    assert view_of(plain).schema.metadata == {"author": "someone"}
    assert len(load(plain)) == len(LENGTHS)


def test_a_seed_that_only_some_episodes_have_stays_with_them(plain, tmp_path):
    with h5py.File(plain / MAIN, "a") as file:
        file["episode_1"].attrs["seed"] = 2**63 + 1
    convert(plain, tmp_path / "out")
    with h5py.File(tmp_path / "out" / MAIN) as file:
        assert [file[f"episode_{number}"].attrs.get("seed") for number in range(3)] == [None, 2**63 + 1, None]


def test_infos_without_a_final_row_are_padded_aloud(plain, tmp_path):
    for number in range(len(LENGTHS)):
        shorten(plain / MAIN, f"episode_{number}/infos/discount")
    assert [loss.split(":")[1] for loss in convert(plain, tmp_path / "out").losses] == [" infos/discount"]


def test_one_episode_with_a_short_info_is_damage(plain, tmp_path):
    shorten(plain / MAIN, "episode_2/infos/discount")
    with pytest.raises(DataError, match=r"episode 2.*infos/discount"):
        convert(plain, tmp_path / "out")


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize(
    ("field", "message"), [("observations/position", "lacks the final observation"), ("actions", "rows")]
)
def test_a_short_column_names_its_episode_and_can_be_skipped(plain, tmp_path, number, field, message):
    shorten(plain / MAIN, f"episode_{number}/{field}")
    with pytest.raises(DataError, match=rf"main_data.hdf5, episode {number}: field {field} .*{message}"):
        convert(plain, tmp_path / "out")
    assert convert(plain, tmp_path / "out", skip_bad=True).episodes == len(LENGTHS) - 1
    assert skipped(tmp_path / "out") == [number]


def test_a_missing_episode_is_not_passed_over(plain, tmp_path):
    with h5py.File(plain / MAIN, "a") as file:
        del file["episode_3"]
    with pytest.raises(DataError, match="episode 3: it is missing"):
        convert(plain, tmp_path / "out")
    convert(plain, tmp_path / "out", skip_bad=True)
    assert [len(episode) - 1 for episode in load(tmp_path / "out")] == [5, 1, 9, 12, 2]


def test_episodes_beyond_the_count_get_a_warning(plain):
    edit_metadata(plain, total_episodes=4)
    assert any("episodes 4, 5 are not read" in note.text for note in view_of(plain).notes)


@pytest.mark.parametrize("name", [MAIN, "data/metadata.json"])
def test_a_truncated_file_is_named(plain, tmp_path, name):
    cut_short(plain / name)
    with pytest.raises(DataError, match=name.partition("/")[2]):
        convert(plain, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("how", ["link", "raw", "virtual"])
def test_values_in_another_file_are_refused(plain, tmp_path, how):
    point_outside(plain / MAIN, "episode_2/actions", tmp_path / "outside", how)
    with pytest.raises(DataError, match="episode 2"):
        convert(plain, tmp_path / "out")
    convert(plain, tmp_path / "out", skip_bad=True)
    assert skipped(tmp_path / "out") == [2]


def official_episode(number, length):
    rows, last = np.arange(length + 1), np.arange(length) == length - 1
    observations = {
        "camera": frames(0, number, rows if number else rows * 0),  # Equal JPEGs are stored another way.
        "grid": np.full((length + 1, 7, 7, 3), rows[:, None, None, None], np.uint8),
        "pair": (rows % 5 + 1, np.float32(np.stack([rows / 100, rows], 1))),
        "dials": np.stack([rows % 3, rows % 4], 1),
        "switches": np.int8(rows[:, None] >> np.arange(3) & 1),
        "mission": [f"café {number}"] * (length + 1),
    }
    return {
        "observations": observations,
        "actions": coded(3, number, range(length), 2),
        "rewards": coded(5, number, range(length), dtype="float64").tolist(),
        "terminations": (last & (number == 1)).tolist(),
        "truncations": (last & (number != 1)).tolist(),
        "infos": {"pose": coded(7, number, rows, 6).reshape(-1, 2, 3), "hits": rows.tolist()},
        "seed": 40 + number,
        "options": {"goal": {"x": number + 0.5}},
    }


def assert_same(ours, theirs):
    assert ours.keys() == theirs.keys()
    for key, values in theirs.items():
        np.testing.assert_array_equal(ours[key], values, key, strict=True)


@pytest.mark.conformance
@pytest.mark.parametrize("jpeg", [False, True])
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_minari_reads_our_copy_as_it_reads_its_own(oracle, tmp_path, storage, jpeg):
    minari, source, copy = oracle("minari"), tmp_path / "all-v0", tmp_path / "copy-v1"
    episodes = [official_episode(number, length) for number, length in enumerate((3, 1, 11))]
    minari("with_minari.write", source, episodes, data_format=storage, jpeg_encoding=jpeg)
    theirs, read = minari("with_minari.read", source), load(source)
    assert [episode.ending for episode in read] == ["truncated", "terminated", "truncated"]
    assert frame_numbers(read[2].columns["observations/camera"]) == list(range(128, 140))
    np.testing.assert_array_equal(read[2].columns["actions"][:-1], episodes[2]["actions"])

    assert convert(source, copy, lossless=True).losses == []
    found = minari("with_minari.read", copy)
    for ours, expected in zip(found["episodes"], theirs["episodes"], strict=True):
        assert_same(ours, expected)
    assert found["attributes"] == theirs["attributes"]
    for name in ("observation_space", "action_space"):
        assert json.loads(found["metadata"][name]) == json.loads(theirs["metadata"][name])
    for name in ("jpeg_encoding", "author", "algorithm_name", "description", "total_steps", "total_episodes"):
        assert found["metadata"][name] == theirs["metadata"][name]


@pytest.mark.conformance
def test_minari_reads_converted_episodes(oracle, tmp_path):
    convert(save_episodes(tmp_path / "npz"), tmp_path / "pick-v0", "minari")
    found = oracle("minari")("with_minari.read", tmp_path / "pick-v0")
    assert (found["id"], found["steps"], found["in_space"]) == ("pick-v0", sum(LENGTHS), True)
    for number, (episode, length) in enumerate(zip(found["episodes"], LENGTHS, strict=True)):
        np.testing.assert_array_equal(episode["observations/wrist"][:-1], frames(1, number, range(length)))
        np.testing.assert_array_equal(episode["actions/arm"], coded(3, number, range(length), 3))
        assert episode["terminations"][-1] == (ENDINGS[number] == "terminated")
        assert episode["infos/language_instruction"][0].decode() == task(number)


@pytest.mark.conformance
def test_a_collected_dataset_keeps_its_environment_and_seeds(oracle, tmp_path):
    minari = oracle("minari")
    minari("with_minari.collect", tmp_path / "pole-v0", 3)
    convert(tmp_path / "pole-v0", tmp_path / "copy-v0")
    theirs, ours = (minari("with_minari.read", tmp_path / name) for name in ("pole-v0", "copy-v0"))
    assert [attributes["seed"] for attributes in ours["attributes"]] == [0, 2**63 + 1, 2]
    for found, expected in zip(ours["episodes"], theirs["episodes"], strict=True):
        assert_same(found, expected)
    assert minari("with_minari.environment_of", tmp_path / "copy-v0") == "CartPole-v1"


def long_episode(length):
    steps = np.arange(length + 1, dtype=np.float32)[:, None]
    flags = np.arange(length) == length - 1
    return {
        "observations": steps,
        "actions": steps[:-1].repeat(2, 1),
        "rewards": steps[:-1, 0],
        "terminations": flags,
        "truncations": np.zeros(length, bool),
    }


@pytest.mark.conformance
@pytest.mark.parametrize("storage", ["arrow", "parquet"])
def test_an_episode_in_several_batches_is_read_whole_and_a_cut_one_is_skipped(oracle, tmp_path, storage):
    source = tmp_path / "long-v0"
    episodes = [long_episode(length) for length in (4, 40_000, 5)]
    oracle("minari")("with_minari.write", source, episodes, every_space=False, data_format=storage)
    cut_short(source / f"data/0/part-0.{storage}")
    with pytest.raises(DataError, match=f"part-0.{storage}"):
        convert(source, tmp_path / "out-v0")
    convert(source, tmp_path / "out-v0", skip_bad=True)
    found = oracle("minari")("with_minari.read", tmp_path / "out-v0")["episodes"]
    for ours, expected in zip(found, episodes[1:], strict=True):
        assert_same(ours, expected)
