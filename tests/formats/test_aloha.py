import io

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image
from support.episodes import ENDINGS, SPLITS, coded, frames, save_episodes
from support.frames import frame_numbers
from support.groups import convert, cut_short, load, point_outside, shorten, skipped, view_of

from episodio import DataError

CAMERAS = ("top", "left_wrist")  # Not in the order in which HDF5 lists them.


def record(folder, number, compress=False, true_colours=False, length=4):
    """As the recorder does: RGB frames go to OpenCV's encoder unconverted."""
    folder.mkdir(exist_ok=True)
    steps = np.arange(length)
    with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
        file.attrs.update(sim=False, compress=compress)
        file["action"], file["base_action"] = coded(3, number, steps, 4), coded(4, number, steps, 2)
        file["observations/qpos"], file["observations/qvel"] = coded(1, number, steps, 4), coded(2, number, steps, 4)
        cameras = [frames(camera, number, steps)[..., :: -1 if true_colours else 1] for camera in (0, 1)]
        if compress:
            files = [[cv2.imencode(".jpg", f, [cv2.IMWRITE_JPEG_QUALITY, 50])[1] for f in rows] for rows in cameras]
            file["compress_len"] = lengths = np.float32([[len(payload) for payload in rows] for rows in files])
            cameras = [[np.pad(p, (0, int(lengths.max()) - len(p))) for p in rows] for rows in files]
        for name, rows in zip(CAMERAS, cameras, strict=True):
            file[f"observations/images/{name}"] = rows
    return folder


@pytest.fixture
def recorded(tmp_path):
    for number in (0, 1, 2, 10):
        record(tmp_path / "aloha", number, compress=True)
    return tmp_path / "aloha"


def test_raw_and_compressed_files_give_true_colours_in_numeric_order(recorded):
    record(recorded, 1)
    (recorded / "._episode_0.hdf5").write_bytes(b"litter")
    for number, episode in zip((0, 1, 2, 10), load(recorded), strict=True):
        assert frame_numbers(episode.columns["observations/images/top"]) == [number * 64 + step for step in range(4)]
        np.testing.assert_array_equal(episode.columns["action"], coded(3, number, range(4), 4))
    assert view_of(recorded).schema.fps is None
    assert len(load(recorded / "episode_2.hdf5")) == 1


def test_swapped_jpegs_are_never_copied_into_another_format(recorded, tmp_path, tfds):
    convert(recorded, tmp_path / "rlds", "rlds")
    episode = tfds("with_tfds.read", tmp_path / "rlds")["train"][1]
    assert frame_numbers(episode["steps/observation/left_wrist"]) == [2112, 2113, 2114, 2115]


def test_ordinary_jpegs_are_read_and_copied_with_jpeg_order_rgb(tmp_path):
    source = record(tmp_path / "aloha", 0, compress=True, true_colours=True)
    with pytest.raises(AssertionError, match="exchanged"):
        frame_numbers(load(source)[0].columns["observations/images/top"])
    convert(source, tmp_path / "minari", "minari", jpeg_order="rgb")
    with h5py.File(tmp_path / "minari/data/main_data.hdf5") as file:
        stored = [Image.open(io.BytesIO(row)) for row in file["episode_0/observations/top"]]
    assert ({image.format for image in stored}, frame_numbers(stored)) == ({"JPEG"}, [0, 1, 2, 3, 3])
    convert(source, tmp_path / "copy", jpeg_order="rgb")
    assert frame_numbers(load(tmp_path / "copy")[0].columns["observations/images/top"]) == [0, 1, 2, 3]


def test_a_copy_keeps_the_jpeg_bytes_and_numbers_files_from_zero(recorded, tmp_path):
    assert convert(recorded, tmp_path / "copy", lossless=True).losses == []
    with h5py.File(recorded / "episode_10.hdf5") as theirs, h5py.File(tmp_path / "copy/episode_3.hdf5") as ours:
        assert dict(ours.attrs) == {"sim": False, "compress": True}
        for key in ("action", "base_action", "observations/qvel", *(f"observations/images/{c}" for c in CAMERAS)):
            np.testing.assert_array_equal(ours[key][()], theirs[key][()], strict=True)
        np.testing.assert_array_equal(ours["compress_len"][()], theirs["compress_len"][()][::-1], strict=True)


def test_other_formats_get_what_the_loaders_read(tmp_path):
    result = convert(save_episodes(tmp_path / "npz"), tmp_path / "out", "aloha")
    assert any("invented: observations/qvel" in loss for loss in result.losses)
    with h5py.File(tmp_path / "out/episode_4.hdf5") as file:
        assert dict(file.attrs) == {"sim": True, "compress": False}
        assert set(file["observations/images"]) == {"image", "wrist"}
        np.testing.assert_array_equal(file["observations/images/wrist"][()], frames(1, 4, range(12)))
        np.testing.assert_array_equal(file["observations/qpos"][:, :3], coded(1, 4, range(12), 3))
        assert file["observations/qvel"].shape == file["observations/qpos"].shape
    assert [(e.split, e.ending) for e in load(tmp_path / "out")] == list(zip(SPLITS, ENDINGS, strict=True))


def test_a_source_without_a_state_is_refused(tmp_path):
    source = save_episodes(tmp_path / "npz")
    with pytest.raises(DataError, match="aloha needs joint positions"):
        convert(source, tmp_path / "out", "aloha", drop="observation/joints")


def test_overwriting_leaves_hdf5_files_of_other_kinds(recorded, tmp_path):
    with h5py.File(recorded / "calibration.hdf5", "w") as file:
        file["matrix"] = np.eye(3)
    convert(record(tmp_path / "new", 0), recorded, overwrite=True)
    assert sorted(file.name for file in recorded.glob("*.hdf5")) == ["calibration.hdf5", "episode_0.hdf5"]


def cut_a_jpeg(path):
    with h5py.File(path, "a") as file:
        file["observations/images/top"][2, 700:] = 0


@pytest.mark.parametrize("number", [0, 2])
@pytest.mark.parametrize(
    "damage",
    [
        cut_short,
        cut_a_jpeg,
        lambda path: shorten(path, "observations/qvel"),
        lambda path: point_outside(path, "observations/qvel", path.parent.parent / "outside", "link"),
    ],
    ids=["truncated", "jpeg", "unequal", "link"],
)
def test_a_damaged_file_is_named_and_can_be_skipped(recorded, tmp_path, number, damage):
    damage(recorded / f"episode_{number}.hdf5")
    with pytest.raises(DataError, match=f"episode_{number}.hdf5"):
        convert(recorded, tmp_path / "out")
    assert convert(recorded, tmp_path / "out", skip_bad=True).episodes == 3
    assert skipped(tmp_path / "out") == [number]


def test_pixels_among_ordinary_jpegs_are_not_encoded_as_jpeg(tmp_path):
    for number in range(3):
        source = record(tmp_path / "aloha", number, compress=number < 2, true_colours=number < 2)
    with pytest.raises(DataError, match=r"episode_2.hdf5.*not compressed"):
        convert(source, tmp_path / "rlds", "rlds", jpeg_order="rgb")


@pytest.mark.parametrize("compress", [False, True])
def test_appended_files_are_compressed_as_the_others_are(cli, tmp_path, compress):
    big = record(tmp_path / "big", 0, compress)
    said = cli("convert", record(tmp_path / "today", 1, not compress), "-o", big, "--append", "--verify")
    assert ("encoded as JPEG" in said.err) == compress
    with h5py.File(big / "episode_1.hdf5") as file:
        assert (file.attrs["compress"], file.attrs["sim"]) == (compress, False)
        stored = file["observations/images/top"][:]
    assert frame_numbers([cv2.imdecode(row, 1) for row in stored] if compress else stored) == [64, 65, 66, 67]


@pytest.mark.parametrize("compress", [False, True])
def test_an_append_does_not_guess_the_destinations_order_against_the_sources(tmp_path, compress):
    big = record(tmp_path / "big", 0, compress=True, true_colours=True)
    today = record(tmp_path / "today", 1, compress, true_colours=compress)
    with pytest.raises(DataError, match=r"big, field observations/images/left_wrist: .*--jpeg-order"):
        convert(today, big, append=True, jpeg_order="rgb")
    assert [file.name for file in big.iterdir()] == ["episode_0.hdf5"]


def test_the_ways_out_of_that_refusal_give_true_colours(tmp_path):
    today = record(tmp_path / "today", 1, compress=True, true_colours=True)
    ordinary, exchanged = (record(tmp_path / str(true), 0, True, true) for true in (True, False))
    convert(today, ordinary, append=True, lossless=True)
    convert(today, tmp_path / "pixels", jpeg_order="rgb")
    convert(tmp_path / "pixels", exchanged, append=True)
    convert(today, record(tmp_path / "raw", 0), append=True, jpeg_order="rgb")
    for episodes in (load(ordinary, jpeg_order="rgb"), load(exchanged), load(tmp_path / "raw")):
        assert [frame_numbers(episode.columns["observations/images/top"])[0] for episode in episodes] == [0, 64]


def test_a_grey_camera_is_not_mirrored_by_an_append(tmp_path):
    ramp = np.tile(np.arange(0, 256, 8, dtype="u1"), (4, 32, 1))
    for number, rows in enumerate([[cv2.imencode(".png", frame)[1] for frame in ramp], ramp]):
        with h5py.File(record(tmp_path / str(number), number) / f"episode_{number}.hdf5", "a") as file:
            file["observations/images/grey"] = rows
    convert(tmp_path / "1", tmp_path / "0", append=True)
    np.testing.assert_allclose(load(tmp_path / "0")[1].columns["observations/images/grey"], ramp.astype(int), atol=3)


def test_an_append_encodes_only_the_cameras_that_the_destination_has_encoded(tmp_path):
    for number in (0, 1):
        with h5py.File(record(tmp_path / str(number), number, True) / f"episode_{number}.hdf5", "a") as file:
            del file["observations/images/top"]
            file["observations/images/top"] = frames(0, number, range(4))
    assert convert(tmp_path / "1", tmp_path / "0", append=True, lossless=True, verify=True).losses == []
    with h5py.File(tmp_path / "1/episode_1.hdf5") as theirs, h5py.File(tmp_path / "0/episode_1.hdf5") as ours:
        np.testing.assert_array_equal(ours["observations/images/top"][()], frames(0, 1, range(4)), strict=True)
        copied, stored = (file["observations/images/left_wrist"][()] for file in (ours, theirs))
        np.testing.assert_array_equal(copied, stored[:, : copied.shape[1]], strict=True)


def test_a_raw_file_among_compressed_ones_is_not_encoded_unsaid(recorded, tmp_path):
    record(recorded, 10)
    big = record(tmp_path / "big", 20, compress=True)
    with pytest.raises(DataError, match=r"(?s)episode_10.hdf5.*--lossless.*encoded as JPEG"):
        convert(recorded, big, append=True, lossless=True)
    losses = convert(recorded, big, append=True, verify=True).losses
    assert len(losses) == 2 and all("encoded as JPEG" in loss and loss.endswith("(in 1 episode)") for loss in losses)


@pytest.mark.parametrize(("dtype", "channels"), [("u2", ()), ("u1", (3,)), ("u1", (4,))])
def test_frames_that_join_pngs_stay_exact(tmp_path, dtype, channels):
    pixels = np.arange(4 * 32 * 32 * np.prod(channels, dtype=int)).astype(dtype).reshape(4, 32, 32, *channels)
    for number, rows in enumerate([[cv2.imencode(".png", pixels[0])[1]] * 4, pixels]):
        with h5py.File(record(tmp_path / str(number), number) / f"episode_{number}.hdf5", "a") as file:
            file["observations/images/pixels"] = rows
    convert(tmp_path / "1", tmp_path / "0", append=True, lossless=True)
    np.testing.assert_array_equal(load(tmp_path / "0")[1].columns["observations/images/pixels"], pixels, strict=True)
