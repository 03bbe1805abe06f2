import json
import threading

import numpy as np
import pytest
from support.frames import frame_numbers, numbered_frames

import episodio
from episodio.codecs.video import pieces
from episodio.engine.workers import start_workers
from episodio.model.errors import DataError
from episodio.model.sharing import share_out
from episodio.options.io import WorkerOptions


def in_a_task(workers, jobs):
    with start_workers(WorkerOptions(workers=workers, engine="threads")) as pool:
        return dict(pool.map([(0, lambda: share_out(jobs))]))[0]


@pytest.mark.parametrize("workers", [1, 3])
def test_a_long_task_gets_all_workers_and_no_more(workers):
    together = threading.Barrier(workers, timeout=60)

    def job(number):
        together.wait()
        return number, threading.get_ident()

    numbers, threads = zip(*in_a_task(workers, [lambda n=n: job(n) for n in range(6)]), strict=True)
    assert (numbers, len(set(threads))) == (tuple(range(6)), workers)


def test_a_helpers_error_is_the_tasks():
    together, threads = threading.Barrier(2, timeout=60), []

    def job():
        together.wait()
        if threading.current_thread().name.endswith("_1"):
            raise DataError("spoilt")
        threads.append(1)

    with pytest.raises(DataError, match="spoilt"):
        in_a_task(2, [job, job])
    assert threads == [1]


@pytest.fixture
def long_episode(tmp_path, monkeypatch):
    """Of 27 frames, which make three pieces."""
    monkeypatch.setattr(pieces, "_LEAST_FRAMES", 8)
    monkeypatch.setattr(pieces, "_LEAST_PIXELS", 1)
    episode = {"observation": {"image": numbered_frames(range(27))}, "action": np.zeros((27, 1), np.float32)}
    episodio.write([episode], tmp_path / "source", format="npz")
    return tmp_path / "source"


@pytest.mark.parametrize(
    "options", [{"video_codec": "av1"}, {"video_codec": "hevc"}, {"images": "video", "lossless": True}]
)
def test_pieces_make_one_video_whatever_the_workers(options, long_episode, tmp_path, monkeypatch):
    encode, calls = pieces.encode_video, []
    monkeypatch.setattr(pieces, "encode_video", lambda *given: calls.append(encode(*given)))
    for workers in (1, 3):
        episodio.convert(long_episode, tmp_path / str(workers), to="lerobot", fps=10, workers=workers, **options)
    assert len(calls) == 6
    assert frame_numbers(episodio.open(tmp_path / "3")[0]["observation.images.image"]) == list(range(27))
    for name in ("videos/*/*/*.mp4", "meta/stats.json"):
        assert next((tmp_path / "1").glob(name)).read_bytes() == next((tmp_path / "3").glob(name)).read_bytes()
    assert json.loads((tmp_path / "3/meta/stats.json").read_text())["observation.images.image"]["count"] == [27]


@pytest.mark.conformance
@pytest.mark.parametrize(("format", "codec"), [("lerobot", "av1"), ("lerobot-v2", "h264")])
def test_lerobot_reads_across_the_joins(format, codec, long_episode, tmp_path, oracle):
    episodio.convert(long_episode, tmp_path / "out", to=format, fps=10, video_codec=codec)
    rows, _ = oracle(format.replace("-", "_"))("with_lerobot.read", tmp_path / "out")
    assert frame_numbers(row["observation.images.image"].transpose(1, 2, 0) * 255 for row in rows) == list(range(27))
