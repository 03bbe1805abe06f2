"""Counting a video's frames off against the rows may give up, but must never give an episode another's frames."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from episodio.codecs.video.track import _PACKET, Track
from episodio.formats.lerobot.repair.rows import Run
from episodio.formats.lerobot.repair.videos import Camera
from episodio.formats.lerobot.v3_reader import Period

FAULTS = ("none", "frames dropped", "file missing", "rows lost", "frames of no episode", "episode removed")


def track_of(frames):
    """`frames` are (episode, step). As the recorder's, every second frame of an episode is a keyframe."""
    packets, order = np.zeros(len(frames), _PACKET), np.arange(len(frames))
    packets["size"], packets["is_key"] = 1, [step % 2 == 0 for _, step in frames]
    return Track(Path(), None, 1, 10, packets, order, order, order / 10, order, 0, None)


def session(random, fault):
    count = int(random.integers(2, 9))
    lengths = random.integers(2, 6, count) if random.random() < 0.4 else np.full(count, random.integers(2, 6))
    saved, victim = count - int(random.integers(2)), int(random.integers(count - 1))
    filmed, listed = int(random.integers(saved, count + 1)), int(random.integers(saved + 1)) * int(random.integers(2))
    if fault.startswith("frames") and (fault == "frames dropped") == (filmed == count):
        saved = filmed = count  # With a half-saved episode too, the two faults can cancel out.
    runs = [Run(n, "", 0, int(lengths[n]), int(lengths[:n].sum())) for n in range(count)]
    videos, periods = [[]], {}
    for run in runs[:filmed]:
        videos += [[]] * (bool(videos[-1]) and random.random() < 0.4)
        frames = [(run.number, step) for step in range(run.length)]
        if fault == "frames dropped" and random.random() < 0.4:
            frames = [(None, step) for step in range(random.integers(1, run.length))]
        if fault == "frames of no episode" and run.number == victim:
            videos[-1] += [(None, step) for step in range(random.integers(1, 6))]
        if not (fault == "episode removed" and run.number == victim):
            start, stop = len(videos[-1]) / 10, (len(videos[-1]) + len(frames)) / 10
            videos[-1] += frames
            if run.number < listed:
                periods[run] = Period(str(len(videos) - 1), start, stop, stop)
    videos = {str(number): frames for number, frames in enumerate(videos) if frames}
    if fault == "file missing":
        del videos[str(random.integers(len(videos)))]
    if fault in ("rows lost", "episode removed"):
        periods.pop(runs.pop(victim), None)
    camera = Camera(
        {name: int(name) for name in videos},
        lambda name: track_of(videos[name]),
        10,
        int(lengths[:saved].sum()),
        lambda run: run.number >= saved,
    )
    return camera.place(runs, periods), videos, filmed


@pytest.mark.parametrize("fault", FAULTS)
def test_no_episode_gets_frames_that_are_not_its_own(fault):
    outcomes = Counter()
    for seed in range(500):
        placed, videos, filmed = session(np.random.default_rng(seed), fault)
        for run, found in placed.items():
            if isinstance(found, str):
                assert fault != "none" or run.number >= filmed, seed
            else:
                own = [(run.number, step) for step in range(run.length)]
                assert videos[found.file][found.start :][: run.length] == own, seed
            outcomes[isinstance(found, str)] += 1
    assert outcomes[False] > outcomes[True] / 5
