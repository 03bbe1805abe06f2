"""Every option, grouped by the stage that uses it. Each group parses and checks its own values."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from episodio.model.errors import UsageError, unknown_name

BOUNDARY_RULES = ("auto", "either", "terminals", "timeouts", "legacy")
LAST_ROW_RULES = ("auto", "real", "filler")


@dataclass(frozen=True)
class ShardSize:
    """A limit in episodes or in bytes."""

    limit: int
    in_bytes: bool = False

    @classmethod
    def parse(cls, size: "int | str | ShardSize") -> "ShardSize":
        if isinstance(size, ShardSize):
            return size
        if str(size).strip().isdecimal():
            return cls(positive("--shard-size", int(size)))
        return cls(parse_bytes("--shard-size", size), in_bytes=True)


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


@dataclass(frozen=True)
class ReadOptions(OptionGroup):
    source_format: str | None = None
    boundaries: str = "auto"
    max_steps: int | None = None
    last_row: str = "auto"

    def __post_init__(self) -> None:
        self._parse("boundaries", one_of, BOUNDARY_RULES)
        self._parse("last_row", one_of, LAST_ROW_RULES)
        self._parse("max_steps", positive)


@dataclass(frozen=True)
class Edits(OptionGroup):
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    rename: Mapping[str, str] | None = None
    resize: tuple[int, int] | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        for name in ("keep", "drop"):
            self._parse(name, lambda _, names: parse_names(names))
        self._parse("rename", parse_pairs)
        self._parse("resize", parse_size)
        self._parse("stride", positive)


@dataclass(frozen=True)
class WriteOptions(OptionGroup):
    lossless: bool = False
    # The rest suit some formats only; a writer lists those that it takes.
    shard_size: ShardSize | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        self._parse("shard_size", lambda _, size: ShardSize.parse(size))


@dataclass(frozen=True)
class RunOptions(OptionGroup):
    """How the work is done. None of these changes the output's bytes."""

    workers: int | None = None
    overwrite: bool = False
    dry_run: bool = False
    progress: bool = True

    def __post_init__(self) -> None:
        self._parse("workers", positive)
