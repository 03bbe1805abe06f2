"""What the user asks to have changed on the way."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, NamedTuple, TypeVar

from episodio.model.errors import UsageError
from episodio.model.parsing import OptionGroup, one_of, parse_names, parse_pairs, parse_size, positive
from episodio.model.schema import NUMBER_TYPES

T = TypeVar("T")

EVERY_CAMERA = "*"
FLIPS = ("horizontal", "vertical", "both")


class Box(NamedTuple):
    """Without a corner, it is centred."""

    width: int
    height: int
    corner: tuple[int, int] | None = None  # Left, top.

    def __str__(self) -> str:
        return f"{self.width}x{self.height}" + ("+{}+{}".format(*self.corner) if self.corner else " about the centre")


class Elements(NamedTuple):
    field: str
    spans: tuple[str, ...]  # Each a number or START:STOP:STEP.


@dataclass(frozen=True)
class Edits(OptionGroup):
    """In the order in which they apply. Those for cameras are held by the name or pattern that chooses them."""

    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    crop: Mapping[str, Box] | None = None
    resize: Mapping[str, tuple[int, int]] | None = None
    flip: Mapping[str, str] | None = None
    swap_channels: tuple[str, ...] = ()
    slice: Mapping[str, Elements] | None = None
    join: Mapping[str, tuple[str, ...]] | None = None
    cast: Mapping[str, str] | None = None
    rename: Mapping[str, str] | None = None
    fps: float | None = None
    task: str | None = None
    stride: int = 1
    resample: float | None = None
    split: Mapping[str, Fraction] | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        self._parse(
            "swap_channels", lambda _, names: {True: EVERY_CAMERA, False: ()}[names] if type(names) is bool else names
        )
        for name in ("keep", "drop", "swap_channels"):
            self._parse(name, _parse_fields)
        self._parse("crop", _by_camera, _parse_box)
        self._parse("resize", _by_camera, parse_size)
        self._parse("flip", _by_camera, lambda flag, way: one_of(flag, way, FLIPS))
        self._parse("slice", _parse_slices)
        self._parse("join", _parse_joins)
        self._parse(
            "cast", lambda flag, pairs: {k: one_of(flag, v, NUMBER_TYPES) for k, v in parse_pairs(flag, pairs).items()}
        )
        self._parse("rename", parse_pairs)
        self._parse("fps", _parse_rate)
        self._parse("task", _parse_task)
        self._parse("stride", positive)
        self._parse("resample", _parse_rate)
        self._parse("split", _parse_shares)
        self._parse("seed", _parse_seed)
        if self.resample and self.stride != 1:
            raise UsageError("--stride and --resample both choose the steps to keep. Give one of them.")
        if self.seed is not None and not self.split:
            raise UsageError("--seed decides which episodes go to which split, so it needs --split.")


def _parse_fields(flag: str, names: Any) -> tuple[str, ...]:
    parsed = parse_names(names)
    if not parsed and names not in ((), []):  # As from an unset shell variable.
        raise UsageError(f"{flag} needs the name of a field.")
    return parsed


def _by_camera(flag: str, given: Any, parse: Callable[[str, Any], T]) -> dict[str, T]:
    """From VALUE, CAMERA=VALUE, several of those, or a mapping."""
    if isinstance(given, Mapping):
        return {camera: parse(flag, value) for camera, value in given.items()}
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [str(given)]
    if not all(isinstance(item, str) for item in items):
        return {EVERY_CAMERA: parse(flag, items)}
    pairs = [item if "=" in item else f"{EVERY_CAMERA}={item}" for item in parse_names(items)]
    parsed = [(camera.strip(), parse(flag, value.strip())) for camera, _, value in (p.rpartition("=") for p in pairs)]
    if not parsed or len(dict(parsed)) < len(parsed):
        raise UsageError(f"{flag} takes one value for all cameras, or CAMERA=VALUE once for each, not {given!r}.")
    return dict(parsed)


def _parse_box(flag: str, box: Any) -> Box:
    if isinstance(box, Box):
        return box
    text = "x".join(map(str, box)) if isinstance(box, list | tuple) else str(box)
    match = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)(?:\+(\d+)\+(\d+))?", text.replace(" ", "").lower())
    if not match:
        raise UsageError(f"{flag} takes WIDTHxHEIGHT, or WIDTHxHEIGHT+LEFT+TOP such as 480x480+80+0, not {box!r}.")
    return Box(int(match[1]), int(match[2]), (int(match[3]), int(match[4])) if match[3] else None)


def _parse_slices(flag: str, given: Any) -> dict[str, Elements]:
    if isinstance(given, Mapping):
        if all(isinstance(value, Elements) for value in given.values()):
            return dict(given)
        given = [f"{name}={value}" for name, value in given.items()]
    parsed: dict[str, Elements] = {}
    span = r"(?:-?\d+|(?:-?\d+)?:(?:-?\d+)?(?::[1-9]\d*)?)"
    for item in [given] if isinstance(given, str) else given:
        match = re.fullmatch(r"(?:([^=]+)=)?([^=]+)\[([^\[\]]+)\]", str(item).strip())
        if not (match and re.fullmatch(rf"{span}(,{span})*", spans := match[3].replace(" ", ""))):
            raise UsageError(
                f"{flag} takes FIELD[ELEMENTS] or NEW=FIELD[ELEMENTS], such as action[0:3,6], not {item!r}."
            )
        name = (match[1] or match[2]).strip()
        if name in parsed:
            raise UsageError(f"{flag} makes {name} twice. Name each result, as in arm=action[0:6] gripper=action[6].")
        parsed[name] = Elements(match[2].strip(), tuple(spans.split(",")))
    return parsed


def _parse_joins(flag: str, given: Any) -> dict[str, tuple[str, ...]]:
    joins = given if isinstance(given, Mapping) else parse_pairs(flag, given)
    return {
        name: _parse_fields(flag, parts.split("+") if isinstance(parts, str) else list(parts) or "")
        for name, parts in joins.items()
    }


def _parse_rate(flag: str, rate: Any) -> float:
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) < math.inf:
        raise UsageError(f"{flag} takes steps a second, as a number above 0, not {rate!r}.")
    return float(rate)


def _parse_task(flag: str, task: Any) -> str:
    if not isinstance(task, str) or not task.strip():
        raise UsageError(f'{flag} takes the instruction as text, such as "pick up the cube", not {task!r}.')
    return task


def _parse_shares(flag: str, given: Any) -> dict[str, Fraction]:
    if not isinstance(given, Mapping) and len(names := parse_names(given)) == 1 and "=" not in names[0]:
        given = {names[0]: 1}
    shares = {}
    for name, text in parse_pairs(flag, given).items():
        if not re.fullmatch(r"\w[\w-]*", name):
            raise UsageError(f"{flag} cannot use the name {name!r}. Use letters, digits, _ and -.")
        if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e-\d{1,2})?%?|\d+/[1-9]\d*", text) or not Fraction(text.rstrip("%")):
            raise UsageError(f"{flag} takes shares above 0, such as train=0.9,val=0.1, not {name}={text}.")
        shares[name] = Fraction(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    if abs(float(total := sum(shares.values(), Fraction())) - 1) > 1e-6:
        raise UsageError(f"The shares of {flag} add up to {float(total):g}, not 1. Write them like train=0.9,val=0.1.")
    return {name: share / total for name, share in shares.items()}


def _parse_seed(flag: str, seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0:
        raise UsageError(f"{flag} takes a whole number of 0 or more, not {seed!r}.")
    return int(seed)
