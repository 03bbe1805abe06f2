import os
import subprocess
import sys
from functools import partial

import av
import numpy as np
import pytest
from support.frames import frame_numbers, numbered_frames
from support.videos import frame_times, packets, read_video, write_video

from episodio.codecs.video import column as columns
from episodio.codecs.video.column import VideoFrames, pixels_as
from episodio.codecs.video.track import Span, Track, whole
from episodio.codecs.video.writing import Encoding, copy_video, encode_video
from episodio.model.errors import DataError, UsageError

STYLES = {
    "short groups": {"g": 2},
    "b-frames": {"x264_params": "keyint=12:scenecut=0:b-adapt=0:bframes=3"},
    "open groups": {"x264_params": "keyint=10:scenecut=0:b-adapt=0:bframes=3:open-gop=1"},
    "hevc": {"codec": "libx265", "x265_params": "log-level=none:keyint=10:scenecut=0:b-adapt=0"},
    "mpeg4": {"codec": "mpeg4", "g": 7, "bf": 2},
    "fragments": {"g": 5, "container_options": {"movflags": "frag_keyframe+empty_moov"}},
}


def column_of(path, length, shape=(48, 64, 3), **more):
    return VideoFrames(partial(whole, path, length), length, shape, **more)


@pytest.mark.parametrize("style", STYLES)
def test_any_rows_give_the_frames_of_a_plain_decode(tmp_path, style):
    path = write_video(tmp_path / "a.mp4", numbered_frames(range(40)), **STYLES[style])
    column, expected = column_of(path, 40), np.stack(read_video(path))
    assert frame_numbers(column) == list(range(40))
    for rows in ([39, 0, 17, 17, 3], *([row] for row in range(39, -1, -1)), list(range(1, 40, 9))):
        assert np.array_equal(np.asarray(column[rows]), expected[rows])


def test_windows_go_on_without_seeking(tmp_path, monkeypatch):
    column = column_of(write_video(tmp_path / "a.mp4", numbered_frames(range(40)), **STYLES["b-frames"]), 40)
    starts, decode = [], columns._decode
    monkeypatch.setattr(columns, "_decode", lambda track, *ends: starts.append(ends[0]) or decode(track, *ends))
    assert [n for at in range(0, 40, 3) for n in frame_numbers(column[at : at + 3])] == list(range(40))
    assert starts == [0]


def test_planes_can_be_read_as_stored(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered_frames([0]), pixel_format="yuv444p", qp=0)
    planes = column_of(path, 1, (3, 48, 64), convert=pixels_as("yuv444p"))[0]
    assert planes[:, 0, 0].tolist() == [16, 128, 128]


def test_joined_clips_with_b_frames_keep_count_order_and_packets(tmp_path):
    clips = [
        write_video(tmp_path / f"{start}.mp4", numbered_frames(range(start, stop)), **STYLES["b-frames"])
        for start, stop in ((0, 1), (1, 16), (16, 30))
    ]
    copy_video(tmp_path / "all.mp4", map(whole, clips), 30000 / 1001)
    assert frame_numbers(read_video(tmp_path / "all.mp4")) == list(range(30))
    assert frame_numbers(column_of(tmp_path / "all.mp4", 30)) == list(range(30))
    assert frame_times(tmp_path / "all.mp4") == pytest.approx(np.arange(30) * 1001 / 30000, abs=1e-9)
    assert packets(tmp_path / "all.mp4") == packets(*clips)


@pytest.mark.parametrize("style", ["b-frames", "open groups"])
def test_every_clean_cut_decodes_alone(tmp_path, style):
    track = Track.open(write_video(tmp_path / "a.mp4", numbered_frames(range(26)), **STYLES[style]))
    spans = [Span(track, start, stop) for start in range(26) for stop in range(start + 1, 27)]
    clean = [span for span in spans if span.is_clean_cut]
    assert 3 < len(clean) < 30
    for span in clean:
        copy_video(tmp_path / "cut.mp4", [span], 10)
        assert frame_numbers(read_video(tmp_path / "cut.mp4")) == list(range(span.start, span.stop))


@pytest.mark.parametrize("codec", ["av1", "h264", "hevc"])
@pytest.mark.parametrize("size", [(32, 32), (65, 97)])
def test_encoding_is_repeatable_and_silent(tmp_path, capfd, codec, size):
    for name in "ab":
        encode_video(tmp_path / f"{name}.mp4", numbered_frames(range(9), *size), 12.5, Encoding(*size, codec))
    assert frame_numbers(read_video(tmp_path / "a.mp4")) == list(range(9))
    assert frame_numbers(column_of(tmp_path / "a.mp4", 9, (*size, 3))) == list(range(9))
    assert capfd.readouterr() == ("", "")
    if codec == "av1" and size[1] % 2 and av.__version__.startswith("15."):
        pytest.xfail("PyAV 15's SVT-AV1 gives other bytes from run to run at an odd width")
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()


ENCODE_AND_DIGEST = """
import hashlib, io
import numpy as np
from episodio.codecs.video.writing import CODECS, Encoding, encode_video

scene = np.random.default_rng(0).integers(0, 255, (100, 100, 3), np.uint8).repeat(4, 0).repeat(4, 1)
for codec in CODECS:
    for height, width in ((32, 32), (48, 48), (64, 64), (84, 84), (180, 320)):
        frames = (scene[n : n + height, 2 * n : 2 * n + width] for n in range(9))
        encode_video(file := io.BytesIO(), frames, 10, Encoding(height, width, codec))
        print(codec, height, hashlib.sha256(file.getvalue()).hexdigest())
"""


def test_encoded_bytes_do_not_depend_on_what_fresh_memory_holds():
    """glibc fills each allocation with the byte that MALLOC_PERTURB_ chooses."""
    command = [sys.executable, "-c", ENCODE_AND_DIGEST]
    first, *others = (
        subprocess.check_output(command, env={**os.environ, "MALLOC_PERTURB_": fill}, text=True).splitlines()
        for fill in ("1", "128", "254", "255")
    )
    assert len(first) == 15
    assert others == [first] * 3


def test_hevc_refuses_frames_on_which_its_encoder_can_crash():
    with pytest.raises(UsageError, match="at least 32x32"):
        Encoding(24, 48, "hevc")


@pytest.mark.parametrize("codec", ["av1", "h264"])
@pytest.mark.parametrize("fps", [0.5, 30000 / 1001, 1000])
def test_the_rate_is_constant_and_exact(tmp_path, codec, fps):
    encode_video(tmp_path / "a.mp4", numbered_frames(range(5)), fps, Encoding(48, 64, codec))
    copy_video(tmp_path / "b.mp4", [whole(tmp_path / "a.mp4")] * 2, fps)
    for name, count in (("a.mp4", 5), ("b.mp4", 10)):
        assert frame_times(tmp_path / name) == pytest.approx(np.arange(count) / fps)
        assert Track.open(tmp_path / name).fps == pytest.approx(fps)


def test_exact_video_is_exact(tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (5, 7, 9, 3), np.uint8)
    encode_video(tmp_path / "a.mp4", frames, 10, Encoding(7, 9, crf=None))
    assert np.array_equal(np.asarray(column_of(tmp_path / "a.mp4", 5, (7, 9, 3))), frames)


def test_frames_too_small_for_av1_are_refused():
    with pytest.raises(UsageError, match="at least 32x32"):
        Encoding(16, 16, "av1")


@pytest.mark.parametrize("style", ["short groups", "b-frames"])
@pytest.mark.parametrize("flags", ["faststart", "0"])
@pytest.mark.parametrize("lost", [5, 1200])
def test_a_truncated_video_is_an_error(tmp_path, style, flags, lost):
    frames = numbered_frames(range(40))
    path = write_video(tmp_path / "a.mp4", frames, container_options={"movflags": flags}, **STYLES[style])
    path.write_bytes(path.read_bytes()[: -lost if flags != "0" else -lost - 300])
    with pytest.raises(DataError):
        np.asarray(column_of(path, 40))


@pytest.mark.skipif(not hasattr(os, "sched_getscheduler"), reason="needs Linux's scheduling calls")
def test_encoding_av1_leaves_the_callers_scheduling_alone(tmp_path):
    before = os.sched_getscheduler(0)
    encode_video(tmp_path / "clip.mp4", np.zeros((2, 64, 64, 3), np.uint8), 10, Encoding(64, 64, "av1"))
    assert os.sched_getscheduler(0) == before
