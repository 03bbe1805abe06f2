"""From what users type to values, with errors that name the flag."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from episodio.model.errors import UsageError, unknown_name


def parse_bytes(flag: str, size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"{flag} takes a positive number, or a size such as 200MB or 1GiB, not {size!r}.")
    number, unit, binary = match.groups()
    return positive(flag, int(float(number) * (1024 if binary else 1000) ** " kmgt".index(unit or " ")))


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


def positive(flag: str, number: Any) -> int:
    if isinstance(number, bool) or not hasattr(number, "__index__") or number < 1:
        raise UsageError(f"{flag} takes a whole number of 1 or more, not {number!r}.")
    return int(number)


def one_of(flag: str, value: str, choices: Iterable[str]) -> str:
    if value not in choices:
        raise unknown_name(f"{flag} value", str(value), choices)
    return value


@dataclass(frozen=True)
class OptionGroup:
    @classmethod
    def among(cls, given: Mapping[str, Any]) -> Self:
        """The group's own options from a larger set; None stands for the default."""
        return cls(**{spec.name: given[spec.name] for spec in fields(cls) if given.get(spec.name) is not None})

    def chosen(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        defaults = vars(type(self)())
        return {name: value for name, value in vars(self).items() if value != defaults[name]}

    def _parse(self, name: str, parser: Any, *arguments: Any) -> None:
        if (value := getattr(self, name)) is not None:
            object.__setattr__(self, name, parser("--" + name.replace("_", "-"), value, *arguments))
