"""An option is a field of a group. Its flag, its keyword and its key in a recipe all follow from that."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

from episodio.model.errors import UsageError, unknown_name
from episodio.model.limits import positive, whole_number

SEVERAL, REPEATED = {"action": "extend", "nargs": "+"}, {"action": "append"}
_ANSWERS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# The nearest spelling would mislead for these.
_TARGET = "The target's format is to= in convert and merge, and format= in write; the source's is source_format=."
_SAID_OTHERWISE = {"format": _TARGET, "to": _TARGET, "quiet": "Use progress=False."}


class Value(NamedTuple):
    """What an option takes."""

    parse: Callable[[str, Any], Any]  # Of the flag's name and what was given, or what it returned before.
    in_recipe: tuple[type, ...] = (str,)
    as_flag: Mapping[str, Any] = {}  # For argparse.
    items: tuple[type, ...] = (str,)  # Of a recipe's list or table.


class Option(NamedTuple):
    value: Value
    metavar: str
    help: str  # An option with none is a keyword alone.
    flags: tuple[str, ...]  # Where its name does not give them.


def option(value: Value, metavar: str, help: str, *flags: str, default: Any = None) -> Any:
    return field(default=default, metadata={"option": Option(value, metavar, help, flags)})


def switch(help: str) -> Any:
    return option(SWITCH, "", help, default=False)


def choice(help: str, *choices: str, default: str | None = None) -> Any:
    return option(Value(partial(one_of, choices=choices), as_flag={"choices": choices}), "", help, default=default)


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class OptionGroup:
    title: ClassVar[str]  # In --help.

    def __post_init__(self) -> None:
        for spec in fields(self):
            if (given := getattr(self, spec.name)) is not None and given is not spec.default and spec.metadata:
                try:
                    object.__setattr__(self, spec.name, spec.metadata["option"].value.parse(flag_of(spec.name), given))
                except (TypeError, ValueError, AttributeError):
                    raise UsageError(f"{flag_of(spec.name)} cannot take {given!r}. See its --help.") from None

    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """The group's own options from a larger set; None stands for the default."""
        return cls(**{spec.name: given[spec.name] for spec in fields(cls) if given.get(spec.name) is not None})

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {spec.name: value for spec in fields(self) if (value := getattr(self, spec.name)) != spec.default}


def declared(*groups: type[OptionGroup]) -> dict[str, Option]:
    return {spec.name: spec.metadata["option"] for group in groups for spec in fields(group) if spec.metadata}


def chosen_among(given: Mapping[str, Any], *groups: type[OptionGroup]) -> dict[str, Any]:
    return {name: value for group in groups for name, value in group.among(given).chosen().items()}


def require_known(given: Mapping[str, Any], *groups: type[OptionGroup], also: Iterable[str] = ()) -> None:
    accepted = [*declared(*groups), *also]
    for name in given.keys() - accepted:
        if name in _SAID_OTHERWISE:
            raise UsageError(f"There is no option {name!r} here. {_SAID_OTHERWISE[name]}")
        raise unknown_name("option", name, accepted)


def parse_switch(flag: str, given: Any) -> bool:
    if (answer := _ANSWERS.get(str(given).strip().lower())) is None:
        raise UsageError(f"{flag} is True or False, not {given!r}.")
    return answer


def parse_text(flag: str, text: Any) -> str:
    if not isinstance(text, str):
        raise UsageError(f"{flag} takes text, not {text!r}.")
    return text


def parse_number(flag: str, given: Any, lowest: float, highest: float, meaning: str) -> float:
    try:
        number = math.nan if isinstance(given, bool) else float(given)
    except (TypeError, ValueError):
        number = math.nan
    if not lowest <= number <= highest:
        raise UsageError(f"{flag} takes {meaning}, not {given!r}.")
    return number


def parse_size(flag: str, size: str | Iterable[int]) -> tuple[int, int]:
    text = size if isinstance(size, str) else "x".join(map(str, size))
    match = re.fullmatch(r"([1-9]\d*)\s*x\s*([1-9]\d*)", text.strip().lower())
    if not match:
        raise UsageError(f"{flag} takes WIDTHxHEIGHT, such as 320x240, not {size!r}.")
    return int(match[1]), int(match[2])


def parse_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    items = [names] if isinstance(names, str) else names or ()
    return tuple(name.strip() for item in items for name in item.split(",") if name.strip())


def parse_pairs(flag: str, pairs: str | Iterable[str] | Mapping[str, Any] | None) -> dict[str, str]:
    if isinstance(pairs, Mapping):
        return {key: str(value) for key, value in pairs.items()}
    parsed: dict[str, str] = {}
    for pair in parse_names(pairs):
        key, _, value = map(str.strip, pair.partition("="))
        if not (key and value) or key in parsed:
            raise UsageError(f"{flag} takes NAME=VALUE, once for each name, not {pair!r}.")
        parsed[key] = value
    return parsed


def one_of(flag: str, value: str, choices: Iterable[str]) -> str:
    if value not in choices:
        raise unknown_name(f"{flag} value", str(value), choices)
    return value


SWITCH = Value(parse_switch, (bool,), {"action": "store_true"})
WORDS, COUNT, WHOLE = Value(parse_text), Value(positive, (int,)), Value(whole_number, (int,))
RATE = Value(
    partial(parse_number, lowest=1e-9, highest=1e12, meaning="steps a second, as a number above 0"), (int, float)
)
