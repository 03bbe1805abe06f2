import multiprocessing

import numpy as np
import pytest
from support.editing import actions, rewards, save_aligned
from support.episodes import ENDINGS, LENGTHS
from support.frames import frame_numbers

import episodio

pytestmark = pytest.mark.conformance
STEPS = [(number, np.minimum(start + np.arange(3), n - 1)) for number, n in enumerate(LENGTHS) for start in range(n)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_aligned(tmp_path_factory.mktemp("loaders") / "in", "arrival")


def assert_whole_epoch(rows, camera, action):
    found = sorted(zip(map(frame_numbers, rows[camera]), rows[action], rows["is_pad"], rows["task"], strict=True))
    padding = [(np.diff(steps, prepend=-9) == 0).tolist() for _, steps in STEPS]
    expected = [((64 * n + steps).tolist(), actions(n, steps).tolist()) for n, steps in STEPS]
    assert found == [(*values, is_pad, "go") for values, is_pad in zip(expected, padding, strict=True)]


@pytest.mark.parametrize(
    ("format", "start_method", "camera", "action"),
    [
        ("lerobot", "fork", "observation.images.image", "action"),
        ("robomimic", "fork", "obs/image", "actions"),
        ("rlds", "spawn", "observation/image", "action"),
    ],
)
def test_torch_workers_give_every_window_once(oracle, source, tmp_path, format, start_method, camera, action):
    if start_method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {start_method} here")
    output = tmp_path / ("out.hdf5" if format == "robomimic" else "out")
    episodio.convert(source, output, to=format, fps=10, task="wait", resize="64x64")
    assert_whole_epoch(oracle("loaders")("with_loaders.torch_batches", output, 3, start_method), camera, action)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_torch_workers_share_a_stream_and_resume_it(oracle, source, start_method):
    whole, rest = oracle("loaders")("with_loaders.torch_stream", source, start_method)
    assert_whole_epoch(whole, "image", "action")
    assert rest == {key: rows[12:] for key, rows in whole.items()}


def test_grain_workers_give_every_window_once(oracle, source):
    assert_whole_epoch(oracle("loaders")("with_loaders.grain_batches", source, 3), "image", "action")


def test_d3rlpy_finds_the_same_episodes(oracle, source):
    assert oracle("loaders")("with_loaders.d3rlpy_episodes", source) == [
        (rewards(n, range(length)).tolist(), actions(n, range(length)).tolist(), ENDINGS[n] == "terminated")
        for n, length in enumerate(LENGTHS)
        if length > 1 or ENDINGS[n] == "terminated"  # d3rlpy has no use for a last step that was cut off.
    ]
