"""Where the releases of PyAV differ. lerobot holds its environment at 15."""

from functools import cache
from typing import Any


@cache
def _release() -> int:
    import av

    return int(av.__version__.split(".")[0])


def one_thread() -> dict[str, Any]:
    """For `reformat`, which later takes all cores unless told otherwise."""
    return {"threads": 1} if _release() >= 17 else {}


def reading_options() -> dict[str, Any]:
    """For `av.open`, which once failed on a tag that is not UTF-8 unless told otherwise."""
    options: dict[str, Any] = {"metadata_errors": "replace"} if _release() < 19 else {}
    # Where packets stand in for the index, no parser may judge from their bytes which are keyframes.
    return options if shows_index() else options | {"container_options": {"fflags": "+noparse"}}


def shows_index() -> bool:
    return _release() >= 17
