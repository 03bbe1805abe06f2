import pickle
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.editing import actions, save_aligned
from support.episodes import LENGTHS, coded
from support.frames import frame_numbers, numbered_frames

import episodio
from episodio.codecs.video import column
from episodio.loaders import stream as streaming

CAMERA = "observation.images.image"
LONG = (70, 1, 33, 100, 8)


@pytest.fixture(scope="module")
def aligned(tmp_path_factory):
    return episodio.open(save_aligned(tmp_path_factory.mktemp("aligned") / "data", "arrival"))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    episodes = (
        {"image": numbered_frames(128 * n + np.arange(length), 64, 64), "action": coded(0, 2 * n, range(length), 1)}
        for n, length in enumerate(LONG)
    )
    output = tmp_path_factory.mktemp("videos") / "data"
    return episodio.open(episodio.write(episodes, output, format="lerobot", fps=10, video_codec="h264").output)


def keys(windows):
    return [float(window["action"][0, 0]) for window in windows]


@pytest.mark.parametrize(("before", "after", "lead", "trail"), [(None, None, 0, 0), (0, 0, 2, 3), (1, 9, 1, 0)])
def test_each_field_has_its_own_steps_and_mask(aligned, before, after, lead, trail):
    windows = aligned.windows({"image": [-2, 0], "action": 4}, pad_before=before, pad_after=after)
    steps = [(n, step) for n, length in enumerate(LENGTHS) for step in range(lead, length - trail)]
    for window, (n, step) in zip(windows, steps, strict=True):
        seen, acted = step + np.array([-2, 0]), step + np.arange(4)
        assert window.keys() == {"image", "action", "image_is_pad", "action_is_pad"}
        assert frame_numbers(window["image"]) == (64 * n + seen.clip(0)).tolist()
        assert (window["action"] == actions(n, acted.clip(0, LENGTHS[n] - 1))).all()
        assert window["image_is_pad"].tolist() == (seen < 0).tolist()
        assert window["action_is_pad"].tolist() == (acted >= LENGTHS[n]).tolist()


@pytest.mark.parametrize(
    "horizons", [{}, {"action": 0}, {"action": []}, {"action": [0.5]}, {"acton": 1}, {"image": "a"}]
)
def test_horizons_that_make_no_sense(aligned, horizons):
    with pytest.raises(episodio.UsageError):
        aligned.windows(horizons)


def test_changing_a_window_changes_no_other(videos):
    windows = videos.windows({CAMERA: 1, "action": 2})
    windows[5]["action"][:] = 0
    assert windows[5]["action"].all()


def test_a_stream_has_every_frame_beside_its_action_and_decodes_in_sequence(videos, monkeypatch):
    packets, new_packet = [], column.new_packet
    monkeypatch.setattr(column, "new_packet", lambda payload: packets.append(1) or new_packet(payload))
    windows = videos.windows({CAMERA: [-2, -1, 0], "action": 16})
    streamed = list(pickle.loads(pickle.dumps(windows.stream(seed=1, buffer=20))))
    assert len(packets) < 1.3 * len(windows)
    assert keys(streamed) != keys(windows) == sorted(keys(streamed))
    for window in streamed:
        n, tens = divmod(int(window["action"][0, 0]), 2000)
        assert frame_numbers(window[CAMERA]) == (128 * n + (tens // 10 + np.arange(-2, 1)).clip(0)).tolist()


def test_a_stream_resizes(videos):
    window = next(iter(videos.windows({CAMERA: 1, "action": 1}).stream(resize="48x32")))
    assert window[CAMERA].shape == (1, 32, 48, 3)


def test_the_order_follows_the_seed_and_the_epoch(videos):
    windows = videos.windows({"action": 1})
    stream = windows.stream(seed=3)
    first, second = keys(stream), keys(stream)
    stream.set_epoch(0)
    assert keys(stream) == first == keys(windows.stream(seed=3)) != second
    assert keys(windows.stream(seed=4)) not in (first, second)


def loaded(stream, workers, batch_size):
    """As a DataLoader does it: each worker has a copy, and they give batches in turn."""
    parts = []
    for worker in range(workers):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(streaming, "_worker", lambda worker=worker: (worker, workers))
            found = keys(pickle.loads(pickle.dumps(stream)))
        parts.append([found[start : start + batch_size] for start in range(0, len(found), batch_size)])
    return [part[turn] for turn in range(max(map(len, parts))) for part in parts if turn < len(part)]


@given(st.integers(1, 3), st.integers(1, 4), st.integers(1, 9), st.integers(1, 300), st.floats(0, 1))
def test_ranks_and_workers_share_an_epoch_and_resume_it(videos, ranks, workers, batch_size, buffer, done):
    windows, found = videos.windows({"action": 1}), []
    for rank in range(ranks):
        stream = windows.stream(buffer=buffer, rank=rank, world_size=ranks)
        stream.set_epoch(2)
        batches = loaded(stream, workers, batch_size)
        found += (own := [key for batch in batches for key in batch])
        assert len(own) == len(stream) and abs(len(own) - len(windows) / ranks) < 1
    stream.set_epoch(2, batches_done=int(done * len(batches)), batch_size=batch_size)
    assert loaded(stream, workers, batch_size) == batches[int(done * len(batches)) :]
    assert sorted(found) == keys(windows)


@pytest.mark.parametrize("taken", [0, 1, 57, sum(LONG) - 1, sum(LONG)])
def test_a_saved_state_resumes_only_the_same_stream(videos, taken):
    windows = videos.windows({"action": 1})
    stream, resumed = windows.stream(buffer=16), windows.stream(buffer=16)
    before = keys(islice(stream, taken))
    resumed.load_state_dict(stream.state_dict())
    assert before + keys(resumed) == keys(windows.stream(buffer=16))
    with pytest.raises(episodio.UsageError, match="saved with buffer 16"):
        windows.stream(buffer=17).load_state_dict(stream.state_dict())
