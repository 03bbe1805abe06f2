import numpy as np
import pytest
from support.reading import LFS_POINTER, arrays_of, cut, flip, skipped_episodes, view_of
from support.records import bair_trajectory, episode_numbers, record_starts, save_bair


@pytest.fixture
def files(tmp_path):
    return [
        save_bair(tmp_path / f"in/train/traj_{n}_to_{n + 2}.tfrecords", map(bair_trajectory, range(n, n + 3)))
        for n in (2, 10)
    ]


def test_steps_and_files_are_in_the_order_of_their_numbers(files, tmp_path):
    save_bair(tmp_path / "in/test/bair_test_traj_0_to_0.tfrecords", [bair_trajectory(0)])
    np.testing.assert_equal(arrays_of(tmp_path / "in"), [bair_trajectory(n) for n in (2, 3, 4, 10, 11, 12, 0)])
    assert view_of(tmp_path / "in").table.split_counts() == {"train": 6, "test": 1}


def test_a_count_that_differs_from_the_name_is_reported(files):
    cut(files[0], record_starts(files[0])[2])
    assert "holds 2 trajectories, though its name says 3" in view_of(files[0].parent).notes[0].text


def without_camera(file, at):
    first = {key: column for key, column in bair_trajectory(2).items() if key != "image_aux1"}
    save_bair(file, [first, bair_trajectory(3), bair_trajectory(4)])


@pytest.mark.parametrize(
    ("spoil", "skipped"),
    [
        (lambda file, at: flip(file, 2), [0]),
        (lambda file, at: flip(file, 500), [0]),
        (lambda file, at: flip(file, at[1]), [1]),
        (lambda file, at: cut(file, at[1] + 99), [1, 2]),
        (lambda file, at: cut(file, 0), [0, 1, 2]),
        (lambda file, at: file.write_bytes(LFS_POINTER), [0, 1, 2]),
        (without_camera, [0]),
    ],
)
def test_a_damaged_first_file(files, tmp_path, cli, spoil, skipped):
    spoil(files[0], record_starts(files[0]))
    command = ("convert", tmp_path / "in", "-o", tmp_path / "out", "--to", "npz", "--workers", 1)
    assert files[0].name in cli(*command, status=1).err.splitlines()[-1]
    cli(*command, "--skip-bad")
    assert episode_numbers(tmp_path / "out") == np.delete([2, 3, 4, 10, 11, 12], skipped).tolist()
    assert skipped_episodes(tmp_path / "out/episodio.json") == skipped
