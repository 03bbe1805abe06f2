"""Which episodes the user asks for."""

import math
import operator
import re
from collections.abc import Container, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from episodio.model.errors import UsageError
from episodio.options.base import REPEATED, WORDS, OptionGroup, Value, option, parse_names, switch
from episodio.options.conditions import parse_condition
from episodio.options.expressions import names_in, parse

_NUMBER = r"-?[0-9]{1,18}"
_SPAN = re.compile(rf"({_NUMBER})?:({_NUMBER})?(?::([1-9][0-9]{{0,17}})?)?")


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


_EPISODES = Value(_parse_episodes, (str, int, list), REPEATED, (str, int))
_WHERE = Value(lambda _, text: parse_condition(text))


@dataclass(frozen=True)
class Selection(OptionGroup):
    """They apply in this order. Each is held as the text of its flag."""

    title = "choosing episodes"
    episodes: str | None = option(_EPISODES, "LIST", "by number, such as 0:10,15")
    where: str | None = option(_WHERE, "TEST", 'by the index, such as "return > 100 and not flagged"')
    top: str | None = option(Value(_parse_top, (str, int)), "SHARE", "the best, such as 10%% or 50")
    by: str | None = option(WORDS, "COLUMN", "what --top ranks by (default: return)")
    lowest: bool = switch("make --top take the lowest values")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.by is not None or self.lowest) and not self.top:
            raise UsageError("--by and --lowest say how --top ranks the episodes, so they need --top.")

    @property
    def ranking(self) -> str | None:
        return self.top and ("return" if self.by is None else self.by.strip())

    def columns(self, known: Container[str] = ()) -> set[str]:
        """Of the index: those that --where and --top go by."""
        named = names_in(parse(self.where, "a condition", known)) if self.where else []
        return {*named, *([self.ranking] if self.ranking else [])}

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
