"""Curating in Python: an episode's number, its steps, and cameras that are passed on."""

import ctypes
import pickle

import numpy as np
import pytest
from support.demonstrations import CAMERA, demonstration, save
from support.editing import ALIGNMENTS, actions, positions, save_aligned
from support.frames import frame_numbers
from support.videos import packets

import episodio
from episodio.codecs import images


def test_an_episode_keeps_its_number_through_selection_and_map(tmp_path):
    dataset = episodio.open(save_aligned(tmp_path / "a", "arrival"))[[4, 2]]
    assert [episode[1:].number for episode in dataset] == [4, 2]
    assert [e["n"][0] for e in dataset.map(lambda e: e | {"n": np.full(e.length, e.number)})] == [4, 2]
    assert dataset.map(lambda e: {"action": e["action"]})[1].number == 2


@pytest.mark.parametrize("alignment", ALIGNMENTS)
def test_a_slice_counts_steps_in_any_alignment(tmp_path, alignment):
    episode, extra = episodio.open(save_aligned(tmp_path / "a", alignment))[0], alignment != "transitions"
    real = {"transitions": slice(None), "final-row": slice(-1), "arrival": slice(1, None)}[alignment]
    part = episode[2:4]
    assert np.array_equal(part["action"][real], actions(0, [2, 3]))
    assert np.array_equal(part["position"], positions(0, range(2, 4 + extra)))
    assert (part.ending, part["is_first"][0], episode[2:].ending) == ("truncated", True, episode.ending)
    assert episode[::2]["reward"].sum() == episode["reward"].sum()
    assert episode[5:2].length == 0
    with pytest.raises(ValueError, match="backwards"):
        episode[::-1]


PASSES = {
    "episode": lambda e: e[2:],
    "changed": lambda e: (e | {"action": -e["action"]})[2:],
    "dict": lambda e: {"wrist": e[CAMERA][2:], "action": e["action"][2:]},
    "rows": lambda e: {CAMERA: e[CAMERA, 2:], "action": e["action", 2:]},
}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return save(tmp_path_factory.mktemp("video") / "a", [demonstration(n, 8) for n in range(2)], "lerobot-v2")


@pytest.mark.parametrize("how", PASSES)
def test_a_generator_keeps_the_packets_of_a_video(video, tmp_path, how):
    generator = (PASSES[how](episode) for episode in episodio.open(video))
    episodio.write(generator, tmp_path / "b", format="lerobot", fps=20, verify=True, progress=False)
    expected = [packet for file in sorted(video.rglob("*.mp4")) for packet in packets(file)[2:]]
    assert packets(*sorted((tmp_path / "b").rglob("*.mp4"))) == expected


def test_map_keeps_them_too(video, tmp_path):
    episodio.write(episodio.open(video).map(lambda e: e[2 * e.number :]), tmp_path / "b", progress=False)
    first, second = map(packets, sorted(video.rglob("*.mp4")))
    assert packets(*sorted((tmp_path / "b").rglob("*.mp4"))) == first + second[2:]


@pytest.mark.parametrize("how", PASSES)
def test_a_generator_keeps_the_bytes_of_jpeg_frames(tmp_path, how):
    episode = demonstration(0, 6)
    files = [images.encode(frame, "jpeg") for frame in episode[CAMERA]]
    source = episodio.open(
        save(tmp_path / "a", [episode | {CAMERA: files}], "lerobot", images="frames", video_codec=None)
    )
    save(tmp_path / "b", map(PASSES[how], source), "rlds")
    (shard,) = (tmp_path / "b").glob("*.tfrecord-*")
    assert [file in shard.read_bytes() for file in files] == [False] * 2 + [True] * 4


def test_frames_that_were_changed_or_cut_elsewhere_are_not_taken_for_the_stored_ones(video, tmp_path):
    def changed(episode):
        frames = episode[CAMERA]
        with pytest.raises(ValueError, match="WRITEABLE"):
            frames.flags.writeable = True
        cameras = {"odd": frames[1:4], "back": frames[:4:-1], "flipped": frames[:3, ::-1], "copied": frames[:3].copy()}
        return cameras | {"action": episode["action"][:3]}

    episodio.write(map(changed, episodio.open(video)), tmp_path / "b", format="lerobot", fps=20, progress=False)
    written = {key.rpartition(".")[2]: value for key, value in episodio.open(tmp_path / "b")[0].items()}
    assert [frame_numbers(written[key]) for key in ("odd", "back", "copied")] == [[1, 2, 3], [7, 6, 5], [0, 1, 2]]
    assert frame_numbers(written["flipped"][:, ::-1]) == [0, 1, 2]


def test_a_stepped_slice_lowers_the_frame_rate(video, tmp_path):
    dataset = episodio.open(video)
    for name, episodes in {"iterable": (e[1:][::2] for e in dataset), "map": dataset.map(lambda e: e[1::2])}.items():
        episodio.write(episodes, tmp_path / name, format="lerobot", progress=False)
        written = episodio.open(tmp_path / name)
        assert (written.fps, frame_numbers(written[0][CAMERA])) == (10, [1, 3, 5, 7])
    with pytest.raises(episodio.UsageError, match="episode 1 a frame rate of 10, and the first one 20"):
        dataset.map(lambda e: e[:: e.number + 1])[1]
    with pytest.raises(episodio.DataError, match="frame rate: 20 against 10"):
        episodio.write((e[:: e.number + 1] for e in dataset), tmp_path / "mixed", format="npz")


HANDED_BACK = {
    "episode": lambda e, frames: e,
    "same": lambda e, frames: e | {CAMERA: frames},
    "other": lambda e, frames: e | {"task": "go"},
    "steps": lambda e, frames: e[:6],
    "dict": lambda e, frames: {CAMERA: frames, "action": e["action"]},
    "pickled": lambda e, frames: pickle.loads(pickle.dumps(e)),
}


@pytest.mark.parametrize("how", HANDED_BACK)
def test_a_frame_that_was_changed_in_place_is_written(video, tmp_path, how):
    def blanked(episode):
        frames = episode[CAMERA]
        ctypes.memset(frames[3].ctypes.data, 0, frames[3].nbytes)  # As torch.from_numpy allows.
        return HANDED_BACK[how](episode, frames)

    dataset = episodio.open(video)
    expected = dataset[1][CAMERA][:6].copy()
    expected[3] = 0
    for name, episodes in {"iterable": map(blanked, dataset), "map": dataset.map(blanked)}.items():
        episodio.write(episodes, tmp_path / name, format="npz", progress=False)
        (written,) = (values for values in episodio.open(tmp_path / name)[1].values() if values.ndim == 4)
        assert np.array_equal(written[:6], expected)


def test_pixels_that_were_changed_in_place_are_written(tmp_path):
    episode = episodio.open(save(tmp_path / "a", [demonstration(0, 6)], "diffusion-policy"))[0]
    (key,) = (key for key, values in episode.items() if values.ndim == 4)
    ctypes.memset(episode[key].ctypes.data, 0, episode[key].nbytes)
    assert not (episode | {key: episode[key]})[key].any()
