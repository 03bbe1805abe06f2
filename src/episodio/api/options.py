"""The keyword arguments that several functions share."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, TypedDict

from episodio.model.errors import UsageError, unknown_name

# The nearest spelling would mislead for these.
_TARGET = "The target's format is to= in convert and merge, and format= in write; the source's is source_format=."
_SAID_OTHERWISE = {"format": _TARGET, "to": _TARGET, "quiet": "Use progress=False."}


class Reading(TypedDict, total=False):
    source_format: str | None
    boundaries: str
    max_steps: int | None
    last_row: str
    jpeg_order: str


class Running(TypedDict, total=False):
    workers: int | None
    progress: bool
    engine: str
    address: str | None
    executor: Executor | None


class Selecting(TypedDict, total=False):
    episodes: str | int | slice | Iterable[int] | None
    where: str | None
    top: str | int | None


class Describing(Reading, Running, total=False):
    pass


class Inspecting(Describing, Selecting, total=False):
    pass


def require_known(options: Mapping[str, Any], accepted: type) -> None:
    for name in options.keys() - accepted.__annotations__.keys():
        if name in _SAID_OTHERWISE:
            raise UsageError(f"There is no option {name!r} here. {_SAID_OTHERWISE[name]}")
        raise unknown_name("option", name, accepted.__annotations__)
