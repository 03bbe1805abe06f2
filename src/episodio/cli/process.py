"""Settings of the whole process, which a command may choose and a library must not."""

import gc
import os
import sys
from collections.abc import Callable
from typing import Any

from episodio.model.errors import lack_of_space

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


def hush_full_disk() -> None:
    """After a failed write, h5py prints a traceback for each object that it cannot close."""

    def hushed(hook: Callable[..., Any], error_of: Callable[..., BaseException | None]) -> Callable[..., None]:
        def filtered(*details: Any) -> None:
            if not lack_of_space(error_of(*details)):
                hook(*details)

        return filtered

    sys.excepthook = hushed(sys.excepthook, lambda kind, error, trace: error)
    sys.unraisablehook = hushed(sys.unraisablehook, lambda details: details.exc_value)
