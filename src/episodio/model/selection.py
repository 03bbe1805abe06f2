"""Which episodes the user asks for."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from episodio.model.conditions import Condition
from episodio.model.errors import UsageError
from episodio.model.parsing import OptionGroup, parse_names

_NUMBER = r"-?[0-9]{1,18}"
_SPAN = re.compile(rf"({_NUMBER})?:({_NUMBER})?(?::([1-9][0-9]{{0,17}})?)?")


@dataclass(frozen=True)
class Selection(OptionGroup):
    """They apply in this order. Each is held as the text of its flag."""

    episodes: str | None = None
    where: str | None = None
    top: str | None = None

    def __post_init__(self) -> None:
        self._parse("episodes", _parse_episodes)
        self._parse("where", lambda _, text: Condition(text).text)
        self._parse("top", _parse_top)

    @property
    def columns(self) -> set[str]:
        """Of the index: those that --where and --top go by."""
        return (Condition(self.where).columns if self.where else set()) | ({"return"} if self.top else set())

    def positions(self, count: int) -> list[int]:
        """What --episodes names among `count` episodes, in the order given, each once."""
        everything, named = range(count), list[int]()
        for item in (self.episodes or ":").split(","):
            if span := _SPAN.fullmatch(item):
                found = everything[slice(*(int(bound) if bound else None for bound in span.groups()))]
            else:
                found = everything[int(item) :][:1] if int(item) >= -count else range(0)
            if not found:
                raise UsageError(
                    f"--episodes {item} names no episode. There are {count}, numbered from 0, "
                    "and a range stops before its second number."
                )
            named += found
        return list(dict.fromkeys(named))

    def top_count(self, count: int) -> int:
        """A share is rounded up."""
        top = self.top or "100%"
        return math.ceil(Fraction(top[:-1]) * count / 100) if top.endswith("%") else min(int(top), count)


def _parse_episodes(flag: str, episodes: Any) -> str:
    given = episodes if isinstance(episodes, Iterable) and not isinstance(episodes, str) else [episodes]
    items = [re.sub(r"\s*:\s*", ":", item) for item in parse_names([_episode_text(item) for item in given])]
    for item in items or [""]:
        if not (re.fullmatch(_NUMBER, item) or _SPAN.fullmatch(item)):
            raise UsageError(f"{flag} takes numbers and START:STOP:STEP ranges, such as 0:10,15, not {item!r}.")
    return ",".join(items)


def _episode_text(item: Any) -> str:
    if isinstance(item, slice):
        return ":".join("" if bound is None else str(bound) for bound in (item.start, item.stop, item.step))
    is_flag = type(item).__name__.startswith("bool")
    return str(operator.index(item) if hasattr(item, "__index__") and not is_flag else item)


def _parse_top(flag: str, top: Any) -> str:
    text = re.sub(r"\s+%", "%", str(top).strip())
    is_share = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)%", text) and 0 < float(text[:-1]) <= 100
    if not (is_share or re.fullmatch(r"[1-9][0-9]{0,17}", text)):
        raise UsageError(f"{flag} takes a share such as 10%, or a number of episodes such as 50, not {top!r}.")
    return text
