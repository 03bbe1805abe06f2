"""Memory follows the size of a batch, and not that of the dataset."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

# With batches this small, 20 episodes fill them as 200 do.
SCRIPT = """
import sys
from episodio.engine import tasks
from episodio.cli.main import main
assert tasks._BATCH_BYTES
tasks._BATCH_BYTES = 1
sys.exit(main(sys.argv[1:]))
"""


def high_water_marks(process):
    """In bytes, for a process and all below it that still run."""
    marks = {}
    with suppress(OSError, IndexError):
        marks[process] = int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in children.read_text().split():
                marks |= high_water_marks(child)
    return marks


def peak_of(*arguments):
    marks = {}
    with subprocess.Popen([sys.executable, "-c", SCRIPT, *map(str, arguments)]) as run:
        while run.poll() is None:
            marks |= high_water_marks(run.pid)
            time.sleep(0.02)
    assert run.returncode == 0
    return sum(marks.values()), len(marks)


@pytest.mark.skipif(not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs Linux's /proc")
def test_ten_times_the_episodes_take_no_more_memory(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (10, 128, 128, 3), np.uint8)  # As large encoded as decoded.
    np.savez(episode := tmp_path / "episode.npz", image=noise, action=np.ones((10, 2), np.float32))
    peaks = {}
    for count in (20, 200):
        (source := tmp_path / f"source{count}").mkdir()
        for number in range(count):
            os.link(episode, source / f"episode_{number}.npz")
        flags = ["--to", "rlds", "--lossless", "--engine", "processes", "--workers", 2, "-q"]
        peaks[count], processes = peak_of("convert", source, "-o", tmp_path / f"rlds{count}", *flags)
        assert processes >= 3
    assert peaks[200] - peaks[20] < 180 * noise.nbytes / 4, peaks
