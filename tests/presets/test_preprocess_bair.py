import numpy as np
import pytest
from PIL import Image, ImageSequence
from support.frames import frame_numbers
from support.reading import contents, flip, skipped_episodes
from support.records import bair_trajectory, record_starts, save_bair


@pytest.fixture
def run(cli, tmp_path):
    def command(*flags, source="in", output="out", status=0):
        paths = ("--input_path", tmp_path / source, "--save_path", tmp_path / output)
        return cli("preprocess-bair", *paths, *flags, status=status)

    return command


def save(folder, name, *numbers):
    return save_bair(folder / f"{name}.tfrecords", map(bair_trajectory, numbers))


def gif_episode(path):
    with Image.open(path) as gif:
        assert (gif.info["duration"], gif.info["loop"]) == (50, 0)
        numbers = frame_numbers(frame.convert("RGB") for frame in ImageSequence.Iterator(gif))
    assert numbers == list(range(numbers[0], numbers[0] + 12))
    return (numbers[0] - 2048) // 64  # Of the second camera.


@pytest.mark.parametrize(("flags", "dtype"), [([], "uint8"), (["--pixel-dtype", "int64"], "int64")])
def test_names_keys_dtypes_and_values(run, tmp_path, flags, dtype):
    save(tmp_path / "in/train", "traj_12990_to_12991", 1, 2)
    save(tmp_path / "in/train", "traj_00007_to_00007", 3)
    save(tmp_path / "in/test", "bair_test_traj_0_to_0", 4)
    run(*flags)
    names = {"train/traj_12990.npz": 1, "train/traj_12991.npz": 2, "train/traj_00007.npz": 3, "test/traj_00000.npz": 4}
    assert contents(tmp_path / "out").keys() == names.keys()
    for name, number in names.items():
        given = bair_trajectory(number)
        with np.load(tmp_path / "out" / name) as found:
            assert list(found) == ["image", "action", "aux1_image"]
            np.testing.assert_array_equal(found["image"], given["image_main"].astype(dtype), strict=True)
            np.testing.assert_array_equal(found["aux1_image"], given["image_aux1"].astype(dtype), strict=True)
            np.testing.assert_array_equal(found["action"], given["action"].astype(np.float64), strict=True)


def test_the_real_sample_comes_back_from_its_record(run, tmp_path, samples):
    sample = dict(np.load(samples / "bair/bair_sample.npz"))
    images = {"image_main": sample["image"].astype(np.uint8), "image_aux1": sample["aux1_image"].astype(np.uint8)}
    save_bair(tmp_path / "in/test/traj_0_to_0.tfrecords", [images | {"action": sample["action"]}])
    run("--pixel-dtype", "int64")
    np.testing.assert_equal(dict(np.load(tmp_path / "out/test/traj_00000.npz")), sample)


@pytest.mark.parametrize(("name", "phrase"), [("traj_1_to_2", "both hold traj_00001"), ("more", "gives no numbers")])
def test_unusable_numbers(run, tmp_path, name, phrase):
    save(tmp_path / "in/train", "traj_0_to_1", 0, 1)
    save(tmp_path / "in/train", name, 2, 3)
    assert phrase in run(status=1).err and not (tmp_path / "out").exists()


@pytest.mark.parametrize("apart", [False, True])
def test_gifs_of_one_number_in_two_splits_both_stay(run, tmp_path, apart):
    save(tmp_path / "in/train", "traj_0_to_1", 1, 2)
    save(tmp_path / ("other" if apart else "in") / "test", "traj_0_to_0", 3)
    for _ in range(2):
        for source in ["in", "other"] if apart else ["in"]:
            run("--save_gif", source=source)
        gifs = {file.name: gif_episode(file) for file in (tmp_path / "out/gif").iterdir()}
        assert gifs == {"traj_00000.gif": 1, "traj_00001.gif": 2, "traj_00000_test.gif": 3}


def test_only_earlier_output_of_the_same_split_is_replaced(run, tmp_path):
    old = save(tmp_path / "in/train", "traj_0_to_1", 0, 1)
    test = save(tmp_path / "in/test", "traj_0_to_0", 2)
    run(output="in")
    old.unlink()
    test.unlink()
    save(tmp_path / "in/train", "traj_5_to_5", 5)
    (tmp_path / "in/train/mine.npz").write_bytes(b"mine")
    run(output="in")
    kept = ["test/traj_00000.npz", "train/mine.npz", "train/traj_00005.npz", "train/traj_5_to_5.tfrecords"]
    assert sorted(contents(tmp_path / "in")) == kept


def test_trajectories_after_damage_keep_their_numbers(run, tmp_path):
    file = save(tmp_path / "in/train", "traj_10_to_14", *range(5))
    starts = record_starts(file)
    for offset in (starts[0], starts[1], starts[3] + 99):
        flip(file, offset)
    assert file.name in run(status=1).err
    run("--skip-bad")
    assert skipped_episodes(tmp_path / "out/episodio.json") == [0, 1, 3]
    found = {file.name: np.load(file)["action"][0, 0] // 1000 % 100 for file in (tmp_path / "out/train").iterdir()}
    assert found == {"traj_00012.npz": 2, "traj_00014.npz": 4}
