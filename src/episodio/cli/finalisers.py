"""Errors that strike while an object is being freed, which Python would print and then ignore."""

import sys
from typing import Any

from episodio.model.errors import lack_of_space


def watch_finalisers() -> None:
    """h5py frees so many objects that Ctrl-C often lands in one. On a full disk, each prints a traceback."""
    print_error, print_ignored = sys.excepthook, sys.unraisablehook

    def on_error(kind: Any, error: BaseException, trace: Any) -> None:  # Cython calls both hooks.
        if not (isinstance(error, KeyboardInterrupt) or lack_of_space(error)):
            print_error(kind, error, trace)

    def on_ignored(details: Any) -> None:
        if isinstance(details.exc_value, KeyboardInterrupt):
            sys.setprofile(_interrupt_next_call)  # Raised here, it would be ignored again.
        elif not lack_of_space(details.exc_value):
            print_ignored(details)

    sys.excepthook, sys.unraisablehook = on_error, on_ignored


def _interrupt_next_call(frame: Any, event: str, argument: Any) -> None:
    if event == "call":
        raise KeyboardInterrupt  # Which also removes this function.
