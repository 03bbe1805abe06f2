"""Keeping a full disk to one line of error."""

import sys
from collections.abc import Callable
from typing import Any

from episodio.model.errors import lack_of_space


def hush_full_disk() -> None:
    """After a failed write, h5py prints a traceback for each object that it cannot close."""

    def hushed(hook: Callable[..., Any], error_of: Callable[..., BaseException | None]) -> Callable[..., None]:
        def filtered(*details: Any) -> None:
            if not lack_of_space(error_of(*details)):
                hook(*details)

        return filtered

    sys.excepthook = hushed(sys.excepthook, lambda kind, error, trace: error)
    sys.unraisablehook = hushed(sys.unraisablehook, lambda details: details.exc_value)
