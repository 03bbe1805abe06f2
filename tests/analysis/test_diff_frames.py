"""Lossy frames, made by the codecs themselves."""

import io
from itertools import islice

import av
import numpy as np
import pytest
from support.frames import numbered_frames

from episodio.analysis.diff.frames import TOLERANCE, FrameJudge


def decoded(file, count=None):
    with av.open(file) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in islice(container.decode(video=0), count)])


def through_h264(frames):
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "30", "g": "2", "preset": "veryfast"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return decoded(io.BytesIO(file.getvalue()))


def judged(ours, theirs):
    judge = FrameJudge(TOLERANCE)
    for step, frames in enumerate(zip(ours, theirs, strict=True)):
        judge.see(step, *frames)
    return judge


def creeping_square(contrast=50):
    """A faint square moves one pixel a frame over a textured scene, with sensor noise."""
    random = np.random.default_rng(0)
    scene = random.integers(40, 160, (12, 16, 3)).repeat(8, 0).repeat(8, 1) + np.array([40, 10, 0])
    frames = scene + random.normal(0, 1.5, (40, *scene.shape))
    for step, frame in enumerate(frames):
        frame[40:56, 20 + step : 36 + step] += contrast
    return frames.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module", params=["numbered", "creeping", "unitree_g1_v2.1", "gr00t_picknplace_v2.0"])
def clip(request):
    if request.param in ("numbered", "creeping"):
        frames = creeping_square() if request.param == "creeping" else numbered_frames(range(40))
    else:
        frames = decoded(str(min((request.getfixturevalue("samples") / "lerobot" / request.param).rglob("*.mp4"))), 40)
    return frames, through_h264(frames)


def test_lossy_coding_passes_and_rules_out_a_shift(clip):
    judge = judged(*clip)
    assert judge.verdict() is None
    assert judge.error > 0
    assert judge.saw_motion


def test_a_shift_by_one_frame_is_found(clip):
    frames, coded = clip
    assert judged(frames[1:], coded[:-1]).verdict()
    assert judged(frames[:-1], coded[1:]).verdict()
    assert judged(frames[1:], frames[:-1]).verdict()


def test_exchanged_colours_are_found(clip):
    frames, coded = clip
    assert judged(frames[:2], coded[:2, ..., ::-1]).verdict() == (0, "red and blue are exchanged")


def test_a_frame_lost_in_mid_episode_is_found_though_each_frame_is_within_the_tolerance():
    frames = creeping_square(contrast=110)
    judge = judged(frames[:-1], through_h264(np.delete(frames, 10, axis=0)))
    assert judge.error < TOLERANCE
    assert "one step early" in judge.verdict()[1]
    assert 10 <= judge.verdict()[0] <= 15


def test_a_black_frame_or_patch_is_found():
    frames = creeping_square()
    for part in (np.s_[7], np.s_[7, :16, :16]):
        spoiled = frames.copy()
        spoiled[part] = 0
        assert judged(frames, spoiled).verdict()[0] == 7


def test_a_still_scene_is_said_to_prove_nothing():
    frames = np.repeat(creeping_square()[:1], 10, axis=0)
    judge = judged(frames, through_h264(frames))
    assert (judge.verdict(), judge.saw_motion) == (None, False)
