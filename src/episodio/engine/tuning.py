"""Settings for a process of our own: the command, or a worker. A library must not choose them for its caller."""

import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_process() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Nothing here uses its threads, and they slow the start.
    gc.set_threshold(50_000)  # Imports make many objects and no garbage.
    if sys.platform == "linux":
        import ctypes

        # glibc hands large buffers back to the kernel at once, and every frame then pays for fresh pages.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 128 << 20)
