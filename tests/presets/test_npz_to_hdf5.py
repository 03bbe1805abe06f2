import cv2
import numpy as np
import pytest
from support.reading import contents, cut, scribble, skipped_episodes
from support.recordings import drq_arrays, load_hdf5, resave, save_dreamer, save_hdf5
from support.records import episode_numbers


@pytest.fixture
def run(cli, tmp_path):
    def command(*flags, output="out", status=0):
        return cli(
            "npz-to-hdf5", "--input_dir", tmp_path / "in", "--output_dir", tmp_path / output, *flags, status=status
        )

    return command


def test_keys_dtypes_and_values_for_episodes_of_any_length(run, tmp_path):
    episodes = [dict(np.load(file)) for file in save_dreamer(tmp_path / "in", (4, 1, 30))]
    run("--workers", 2)
    joined = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0]}
    resized = [cv2.resize(frame, (84, 84), interpolation=cv2.INTER_CUBIC) for frame in joined["image"]]
    expected = {key: joined[key] for key in ("action", "reward", "discount")}
    expected |= {
        "observation": np.transpose(resized, (0, 3, 1, 2)),
        "step_type": np.array([0.0, 1, 1, 1, 2, 0, 2, 0, *[1] * 29, 2]),
    }
    found = load_hdf5(tmp_path / "out/data.hdf5")
    assert found.keys() == expected.keys() and list(contents(tmp_path / "out")) == ["data.hdf5"]
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, key, strict=True)


def test_paths_are_sorted_as_text(run, tmp_path):
    for file, name in zip(save_dreamer(tmp_path / "in"), ("2", "10", "1"), strict=True):
        file.rename(file.with_stem(name))
    run()
    assert episode_numbers(tmp_path / "out") == [2, 1, 0]


@pytest.mark.parametrize("old_first", [True, False])
def test_old_and_new_files_mix(run, tmp_path, old_first):
    files = save_dreamer(tmp_path / "in", (2, 2, 2, 2))
    old, new = files[not old_first :: 2], files[old_first::2]
    for file in old:
        resave(
            file, is_terminal=None, is_first=None, is_last=None, discount=np.array([1, 0.5, 0.25]), height=np.ones(3)
        )
    for file in new:
        resave(file, discount=None)
    assert "discount: is absent" in run().err
    stored = [1, 0.5, 0.25]
    expected = [*stored, 1, 1, 0] if old_first else [1, 1, 1, *stored]
    assert load_hdf5(tmp_path / "out/data.hdf5")["discount"].tolist() == expected * 2


def test_a_wider_float_is_never_rounded_to_fit_the_first_file(run, tmp_path):
    resave(save_dreamer(tmp_path / "in")[1], reward=np.array([0, 0.1, 0.2]))
    assert "episode 1: field reward is float64[] here" in run(status=1).err


def test_neither_discount_nor_is_terminal(run, tmp_path):
    save_dreamer(tmp_path / "in", without=["discount", "is_terminal"])
    assert "no field discount or is_terminal" in run(status=1).err


@pytest.mark.parametrize(("capacity", "kept"), [(5, [2]), (6, [1, 2]), (7, [1, 2]), (99, [0, 1, 2]), (0, [0, 1, 2])])
def test_capacity_keeps_the_newest(run, tmp_path, capacity, kept):
    save_dreamer(tmp_path / "in", (4, 2, 5))
    run("--capacity", capacity)
    assert episode_numbers(tmp_path / "out") == kept


def test_an_earlier_output_is_replaced_only_by_a_whole_one_and_nothing_else_is_touched(run, tmp_path):
    files = save_dreamer(tmp_path / "in")
    save_hdf5(tmp_path / "in/data.hdf5", drq_arrays([9]))
    save_hdf5(tmp_path / "in/other.hdf5", drq_arrays([8]))
    scribble(files[2], 150)
    before = contents(tmp_path / "in")
    assert files[2].name in run(output="in", status=1).err
    assert contents(tmp_path / "in") == before
    scribble(files[2], 150)
    before = contents(tmp_path / "in")
    run(output="in")
    assert episode_numbers(tmp_path / "in/data.hdf5") == [0, 1, 2]
    assert contents(tmp_path / "in") | {"data.hdf5": None} == before | {"data.hdf5": None}


def test_another_kind_of_file_takes_overwrite(run, tmp_path):
    save_dreamer(tmp_path / "in")
    save_hdf5(tmp_path / "out/data.hdf5", {"mine": [1]})
    assert "--overwrite" in run(status=2).err
    run("--overwrite")
    assert episode_numbers(tmp_path / "out") == [0, 1, 2]


def test_a_source_is_safe_behind_a_link(run, tmp_path):
    file = save_dreamer(tmp_path / "in")[0]
    (tmp_path / "out").mkdir()
    (tmp_path / "out/data.hdf5").symlink_to(file)
    assert "a file of a source" in run("--overwrite", status=2).err


@pytest.mark.parametrize("flags", [[], ["--capacity", 100]])
def test_skip_bad_looks_only_at_the_fields_that_are_written(run, tmp_path, flags):
    files = save_dreamer(tmp_path / "in", (3, 3, 3))
    cut(files[0], 400)
    resave(files[2], position=None)
    assert files[0].name in run(*flags, status=1).err
    assert "3 episodes found: 2 to write, 1 skipped" in run("--skip-bad", *flags).err
    assert episode_numbers(tmp_path / "out") == [1, 2]
    assert skipped_episodes(tmp_path / "out/data.hdf5.episodio.json") == [0]
    files[0].unlink()
    run()
    assert list(contents(tmp_path / "out")) == ["data.hdf5"]


def test_no_input(run, tmp_path):
    assert "no .npz files" in run(status=1).err and not contents(tmp_path)
