import h5py
import numpy as np
import pytest
from support.episodes import LENGTHS, coded, depths, frames
from support.frames import frame_numbers
from support.lab_files import mapping_file, save_runs, save_takes
from support.layouts import LAYOUTS, save_hdf5, save_robomind, save_unitree

import episodio


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return {name: save(tmp_path_factory.mktemp("layout") / "raw") for name, save in LAYOUTS.items()}


def numbers(episode, rows, camera=0):
    return [camera * 2048 + episode * 64 + row for row in range(rows)]


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_is_detected_and_leaves_nothing_behind(saved, tmp_path, name):
    assert episodio.info(saved[name])["format"] == name
    result = episodio.convert(saved[name], tmp_path / "out", to="npz", verify=True, workers=1)
    assert result.episodes == len(LENGTHS)
    assert [line for line in result.losses if "not carried over" in line] == []


@pytest.mark.parametrize("name", LAYOUTS)
def test_map_gives_the_mapping_that_ships(saved, cli, name):
    folder = saved[name].parent if saved[name].is_file() else saved[name]
    ours = episodio.open(folder, map=mapping_file(folder, cli("map", folder).out))[2]
    theirs = episodio.open(saved[name])[2]
    assert {key: ours[key].tolist() for key in ours} == {key: theirs[key].tolist() for key in theirs}


def test_maniskill(saved):
    episode = episodio.open(saved["maniskill"].parent)[2]
    assert frame_numbers(episode["observation/base_camera"]) == numbers(2, 10)
    assert episode["action"].tolist() == [*coded(3, 2, range(9), 3).tolist(), [0, 0, 0]]
    assert (episode.attributes["episode_seed"], episode["task"][0], episode.ending) == (72, "PickCube-v1", "terminated")


@pytest.mark.parametrize(("part", "position"), [("", 2), ("data", 2), ("data/episode2.hdf5", 0)])
def test_robotwin(saved, part, position):
    episode = episodio.open(saved["robotwin"] / part)[position]
    assert frame_numbers(episode["observation/head_camera"]) == numbers(2, 9)
    assert episode["action"].tolist() == coded(1, 2, range(1, 10), 4).tolist()
    assert episode["task"][0] == "lift 2"


def test_droid_cameras_go_by_their_place_and_not_their_serial(saved):
    episode = episodio.open(saved["droid-raw"])[4]
    assert frame_numbers(episode["observation/wrist"]) == numbers(4, 12)
    assert frame_numbers(episode["observation/exterior_1"]) == numbers(4, 12, camera=1)
    assert episode["extrinsics/wrist/left"].tolist() == coded(7, 4, range(12), 6).tolist()


def test_unitree(saved, tmp_path):
    episode = episodio.open(saved["unitree"])[2]
    assert frame_numbers(episode["observation/color_0"]) == numbers(2, 9)
    assert episode["action/left_arm"].tolist() == coded(3, 2, range(9), 3).tolist()
    assert episodio.info(saved["unitree"])["fps"] == 30
    assert "red cup" in str(episodio.info(save_unitree(tmp_path, "Pick up the red cup on the table."))["notes"])


def test_ogbench_marks_are_boundaries_and_no_terminations(saved):
    dataset = episodio.open(saved["ogbench"])
    assert sorted(episode.split for episode in dataset) == ["train"] * 4 + ["val"] * 2
    assert {(episode.length, str(episode.ending)) for episode in dataset} == {(5, "unknown")}
    assert episodio.info(saved["ogbench"])["alignment"] == "final-row"


@pytest.mark.parametrize("joints", [8, 14])
def test_robomind_colours_differ_by_robot(tmp_path, joints):
    episode = episodio.open(save_robomind(tmp_path / "encoded", joints))[4]
    assert frame_numbers(episode["observation/top"]) == numbers(4, 12)
    assert episode["observation/top_depth"].tolist() == depths(4, range(12))[..., 0].tolist()
    assert (episode.split, episode["task"][0]) == ("val", "close drawer 4")
    raw = [frame.tobytes() for frame in frames(0, 0, [0], 480, 640)[..., :: -1 if joints == 8 else 1]]
    arrays = {"puppet/joint_position": np.ones((1, joints)), "puppet/end_effector": np.ones((1, 6))}
    arrays |= {"observations/rgb_images/top": raw, "observations/depth_images/top": [np.ones(480 * 640, np.uint16)]}
    episode = episodio.open(save_hdf5(tmp_path / "raw/trajectory.hdf5", arrays))[0]
    assert frame_numbers(episode["observation/top"]) == [0]
    assert episode["observation/top_depth"].shape == (1, 480, 640)


def test_a_folder_of_several_datasets_is_not_taken_for_one(tmp_path):
    LAYOUTS["unitree"](tmp_path / "a")
    LAYOUTS["ogbench"](tmp_path / "b")
    with pytest.raises(episodio.UsageError, match="holds 2 datasets"):
        episodio.info(tmp_path)


def arrays_in(group):
    found = {}
    group.visititems(lambda name, node: found.update({name: node[()]}) if isinstance(node, h5py.Dataset) else None)
    return found


@pytest.mark.parametrize(("name", "groups"), [("maniskill", ["traj_0", "traj_1"]), ("droid-raw", ["/"])])
def test_a_real_sample_holds_all_that_h5py_reads(samples, tmp_path, name, groups):
    result = episodio.convert(samples / name, tmp_path / "out", to="npz", lossless=True, verify=True)
    assert result.episodes == len(groups)
    with h5py.File(samples / name / "trajectory.h5") as file:
        for group, path in zip(groups, sorted((tmp_path / "out").glob("*.npz")), strict=True):
            written = [values for values in np.load(path).values() if values.shape]
            for key, stored in arrays_in(file[group]).items():
                # An end flag marks the row of the observation that its step led to.
                rows = slice(1, None) if key in ("terminated", "truncated") else slice(len(stored))
                assert any(w.dtype == stored.dtype and np.array_equal(w[rows], stored) for w in written), key


@pytest.mark.parametrize("name", [*LAYOUTS, "takes", "runs"])
@pytest.mark.parametrize("to", ["rlds", "lerobot"])
@pytest.mark.conformance
def test_the_official_loaders_read_the_results(saved, oracle, cli, tmp_path, name, to):
    source, options = saved.get(name), {"fps": 15} if name in ("maniskill", "robotwin", "ogbench") else {}
    if source is None:
        source = {"takes": save_takes, "runs": save_runs}[name](tmp_path / "raw")
        text = cli("map", source).out.replace('"cams/wrist"', '"cams/wrist", order = "bgr"')
        options["map"] = mapping_file(source, text)
    dataset = episodio.open(source, **{key: value for key, value in options.items() if key == "map"})
    result = episodio.convert(source, tmp_path / "out", to=to, verify=True, workers=1, **options)
    if to == "rlds":
        (folder,) = {file.parent for file in (tmp_path / "out").rglob("dataset_info.json")}
        episodes = [episode for split in oracle("tfds")("with_tfds.read", folder).values() for episode in split]
        columns = {key: np.concatenate([e[key] for e in episodes]) for key in episodes[0] if key.startswith("steps/")}
        steps = sum(episode.length for episode in dataset)
    else:
        rows = oracle("lerobot")("with_lerobot.read", tmp_path / "out")[0]
        columns = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        columns = {k: np.moveaxis(v, 1, -1) * 255 if v.ndim == 4 else v for k, v in columns.items()}
        steps = result.steps
    actions = next(values for key, values in sorted(columns.items()) if key.removeprefix("steps/").startswith("action"))
    ours = next(key for key in sorted(dataset[0]) if key.startswith("action"))
    cut = slice(-1) if to == "lerobot" and name in ("maniskill", "ogbench") else slice(None)
    assert len(actions) == steps
    assert sorted(actions[:, 0].tolist()) == sorted(value for e in dataset for value in e[ours][cut, 0].tolist())
    for key in (key for key in dataset[0] if dataset[0][key].shape[1:] == (48, 64, 3)):
        loaded = next(values for other, values in columns.items() if other.endswith(key.split("/")[-1]))
        assert sorted(frame_numbers(loaded)) == sorted(n for e in dataset for n in frame_numbers(e[key][cut]))
