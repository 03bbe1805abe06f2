import cv2
import numpy as np
import pytest
from support.episodes import coded
from support.reading import contents, cut, flip, skipped_episodes
from support.recordings import resave, save_recording
from support.records import episode_numbers


@pytest.fixture
def run(cli, tmp_path):
    def command(*flags, output="out.zarr", status=0):
        return cli("npz-to-zarr", "--in_dir", tmp_path / "in", "--out_dir", tmp_path / output, *flags, status=status)

    return command


@pytest.fixture
def files(tmp_path):
    """In the order of their paths as text."""
    paths = [tmp_path / f"in/{name}.npz" for name in ("env1/a_10", "env1/a_2", "env10/a_0", "env2/a_0")]
    for number, path in enumerate(paths):
        save_recording(path, number)
    return paths


@pytest.mark.parametrize(("flags", "skip"), [([], 3), (["--skip", 2, "-j", 2], 2), (["--skip", 1, "--nproc", 1], 1)])
def test_keys_dtypes_and_values_from_every_encoding(run, tfds, tmp_path, flags, skip):
    kinds = [{"encoding": "objects"}, {"encoding": "table"}, {"encoding": "pixels"}, {"older_names": True}]
    images = [save_recording(tmp_path / f"in/{n}.npz", n, **kind) for n, kind in enumerate(kinds)]
    run(*flags)
    steps = range(0, 7, skip)
    expected = {
        "data/img": np.array([cv2.resize(frame, (320, 240)) for some in images for frame in some[::skip]]),
        "data/joint": np.concatenate([coded(1, n, steps, 7, "float64") for n in range(4)]),
        "data/action": np.concatenate([coded(3, n, steps, 7, "float64") for n in range(4)]),
        "meta/episode_ends": np.arange(1, 5) * len(steps),
    }
    found = tfds("with_zarr2.read", tmp_path / "out.zarr")
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, key, strict=True)


def test_cameras_of_mixed_sizes(run, files, tmp_path):
    resave(files[1], front_rgb_image=np.zeros((7, 20, 30, 3), np.uint8))
    run()
    assert episode_numbers(tmp_path / "out.zarr") == [0, 1, 2, 3]


def test_keywords_say_what_they_selected(run, files, tmp_path):
    said = run("--train_keywords", "env1", "env7").err
    assert "'env1' selected 3 of 4 files" in said and "warning: keyword 'env7' selected 0" in said
    assert episode_numbers(tmp_path / "out.zarr") == [0, 1, 2]
    assert "--train_keywords" in run("--train_keywords", "env7", status=1).err


@pytest.mark.parametrize("skip", [0, -1])
def test_skip_must_be_positive(run, files, skip):
    assert "--skip" in run("--skip", skip, status=2).err


@pytest.mark.parametrize("output", ["out.zarr", "in"])
def test_only_the_earlier_store_is_replaced_even_among_the_inputs(run, files, tmp_path, output):
    inputs = contents(tmp_path / "in")
    run("--skip", 1, output=output)
    (tmp_path / output / "data/notes.txt").write_text("mine")
    run("--train_keywords", "env2", output=output)
    run("--train_keywords", "env2", output="fresh.zarr")
    others = {"data/notes.txt": b"mine"} | (inputs if output == "in" else {})
    assert contents(tmp_path / output) == contents(tmp_path / "fresh.zarr") | others


def test_a_failed_run_leaves_the_earlier_store(run, files, tmp_path):
    run()
    before = contents(tmp_path / "out.zarr")
    resave(files[3], command_joint_pos=np.zeros((6, 7)))
    assert "episode 3: its columns differ in length" in run(status=1).err
    assert contents(tmp_path / "out.zarr") == before


def test_a_chunk_lost_from_the_output_is_an_error(run, files, tmp_path, cli):
    run()
    (tmp_path / "out.zarr/data/joint/0.0").unlink()
    assert "data/joint/0.0 is missing" in cli("convert", tmp_path / "out.zarr", "-o", tmp_path / "x", status=1).err


@pytest.mark.parametrize("spoil", [lambda file: cut(file, 900), lambda file: flip(file, 2000)])
def test_skip_bad_with_a_damaged_first_file(run, files, tmp_path, spoil):
    spoil(files[0])
    assert files[0].name in run(status=1).err.splitlines()[-1]
    run("--skip-bad")
    assert episode_numbers(tmp_path / "out.zarr") == [1, 2, 3]
    assert skipped_episodes(tmp_path / "out.zarr/episodio.json") == [0]
