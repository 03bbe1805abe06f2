"""The keyword arguments that choose episodes."""

from collections.abc import Iterable
from typing import TypedDict


class Selecting(TypedDict, total=False):
    episodes: str | int | slice | Iterable[int] | None
    where: str | None
    top: str | int | None
