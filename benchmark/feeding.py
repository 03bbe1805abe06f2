"""Feeding a trainer: one frame, the state and 16 actions a sample, in CPU time."""

from functools import cache

import numpy as np

from benchmark import inputs, outputs
from benchmark.inputs import cached
from benchmark.results import Row
from benchmark.running import measure, python_of

SAMPLES, FRAMES = 3000, 10_000


def _source():
    return cached(inputs.repeated, cached(inputs.lerobot, 20), FRAMES // 2000, "lerobot")


def _in_cpu_time(measured):
    seconds = measured.result["cpu"] * SAMPLES
    return measured._replace(seconds=seconds, process_seconds=seconds)


@cache
def _peer():
    (overlay,) = python_of("torchcodec").parent.parent.glob("lib/*/site-packages")
    return _in_cpu_time(measure("lerobot, torchcodec", "with_lerobot", "sample", _source(), SAMPLES, overlay=overlay))


def random_samples():
    ours, peer = _in_cpu_time(measure("Episodio", "ours", "sample", _source(), SAMPLES)), _peer()
    outputs.expect("same actions", np.isclose(ours.result["actions"], peer.result["actions"]), True)
    outputs.expect("same frames", abs(ours.result["pixels"] - peer.result["pixels"]) < 2, True)
    return Row(f"{SAMPLES:,} random samples of a frame and 16 actions, CPU time", ours, [peer], 1)


def streamed_samples():
    ours = _in_cpu_time(measure("Episodio", "ours", "stream", _source()))
    outputs.expect("windows", ours.result["count"], FRAMES)
    return Row(f"{SAMPLES:,} streamed samples, CPU time", ours, [_peer()], 1.8)
