"""What the user asks to have changed on the way."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple, TypeVar

from episodio.model.errors import UsageError
from episodio.model.limits import positive
from episodio.options.base import (
    COUNT,
    RATE,
    REPEATED,
    SEVERAL,
    WHOLE,
    OptionGroup,
    Value,
    choice,
    one_of,
    option,
    parse_names,
    parse_pairs,
    parse_size,
)

T = TypeVar("T")

EVERY_CAMERA = "*"
NUMBERED = r"-?\d{1,18}|(?:-?\d{1,18})?:(?:-?\d{1,18})?(?::[1-9]\d{0,17})?"  # Of elements.
_NAMED = r"""'[^']+'|"[^"]+"|[^:'"]*[^\W\d][^:'"]*"""
ENV_ID = re.compile(r"([\w-]+/)?[\w.-]+")
_WIDEST = 65_536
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
    spans: tuple[str, ...]  # Each a number, START:STOP:STEP or a name.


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
    for item in [given] if isinstance(given, str) else given:
        match = re.fullmatch(r"(?:([^=]+)=)?([^=]+)\[([^\[\]]+)\]", str(item).strip())
        if not (match and (spans := _spans(match[3]))):
            raise UsageError(
                f"{flag} takes FIELD[ELEMENTS] or NEW=FIELD[ELEMENTS], such as action[0:3,6], not {item!r}."
            )
        name = (match[1] or match[2]).strip()
        if name in parsed:
            raise UsageError(f"{flag} makes {name} twice. Name each result, as in arm=action[0:6] gripper=action[6].")
        parsed[name] = Elements(match[2].strip(), spans)
    return parsed


def _spans(text: str) -> tuple[str, ...]:
    """None at all if one is malformed."""
    spans = [span.strip() for span in text.split(",")]
    spans = [bare if re.fullmatch(NUMBERED, bare := span.replace(" ", "")) else span for span in spans]
    return tuple(spans) if all(len(s) < 1000 and re.fullmatch(f"{NUMBERED}|{_NAMED}", s) for s in spans) else ()


def _parse_element_names(flag: str, given: Any) -> dict[str, tuple[str, ...]]:
    items = [given] if isinstance(given, str) else given
    pairs = list(given.items()) if isinstance(given, Mapping) else [item.partition("=")[::2] for item in items]
    parsed: dict[str, tuple[str, ...]] = {}
    for field, listed in pairs:
        names = tuple(name.strip() for name in (listed.split(",") if isinstance(listed, str) else listed))
        if not (field.strip() and names and all(names)) or field.strip() in parsed:
            raise UsageError(f"{flag} takes FIELD=NAME,NAME,... once for each field, such as action=x,y,grip.")
        if len(set(names)) < len(names):
            raise UsageError(f"{flag} gives two elements of {field} the same name. Give each its own.")
        parsed[field.strip()] = names
    return parsed


def _parse_assignments(flag: str, given: Any) -> tuple[str, ...]:
    from episodio.options.expressions import BadExpression, parse_assignment

    if isinstance(given, Mapping):
        given = [f"{target} = {value}" for target, value in given.items()]
    texts = (given,) if isinstance(given, str) else tuple(given)
    for text in texts:
        try:
            parse_assignment(text)
        except BadExpression as problem:
            example = "'action[0:3] = action[0:3] - state[0:3]'"
            raise UsageError(f"{flag} cannot use {str(text)[:200]!r}: {problem}. Write it like {example}.") from None
    return tuple(text.strip() for text in texts)


def _parse_sums(flag: str, given: Any) -> tuple[Elements, ...]:
    parsed = []
    for item in [given] if isinstance(given, str) else given:
        match = None if isinstance(item, Elements) else re.fullmatch(r"([^\[\]]+)(?:\[([^\[\]]+)\])?", item.strip())
        if match and (spans := _spans(match[2] or ":")):
            item = Elements(match[1].strip(), spans)
        if not isinstance(item, Elements):
            raise UsageError(f"{flag} takes FIELD or FIELD[ELEMENTS], such as action[0:6], not {item!r}.")
        parsed.append(item)
    return tuple(parsed)


def _parse_widths(flag: str, given: Any) -> dict[str, int]:
    widths = {name: positive(flag, width) for name, width in parse_pairs(flag, given).items()}
    if max(widths.values(), default=0) > _WIDEST:
        raise UsageError(f"{flag} makes vectors of at most {_WIDEST:,} elements.")
    return widths


def _parse_label(flag: str, text: Any) -> str:
    if not isinstance(text, str) or not text.strip():
        raise UsageError(f"{flag} takes a name, not {text!r}.")
    return text.strip()


def _parse_env_id(flag: str, text: Any) -> str:
    if not ENV_ID.fullmatch(name := _parse_label(flag, text)):
        raise UsageError(f"{flag} takes an environment's id, such as Hopper-v5 or ALE/Pong-v5, not {text!r}.")
    return name


def _parse_joins(flag: str, given: Any) -> dict[str, tuple[str, ...]]:
    joins = given if isinstance(given, Mapping) else parse_pairs(flag, given)
    return {
        name: _parse_fields(flag, parts.split("+") if isinstance(parts, str) else list(parts) or "")
        for name, parts in joins.items()
    }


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


def _parse_casts(flag: str, pairs: Any) -> dict[str, str]:
    from episodio.model.schema import NUMBER_TYPES

    return {key: one_of(flag, dtype, NUMBER_TYPES) for key, dtype in parse_pairs(flag, pairs).items()}


def _parse_cameras(flag: str, names: Any) -> tuple[str, ...]:
    """The bare flag, like True, stands for all."""
    if isinstance(names, bool):
        return (EVERY_CAMERA,) if names else ()
    if isinstance(names, list) and all(isinstance(given, list) for given in names):
        names = [name for given in names for name in given or [EVERY_CAMERA]]
    return _parse_fields(flag, names)


def _for_cameras(parse: Callable[[str, Any], Any]) -> Value:
    return Value(partial(_by_camera, parse=parse), _TABLE, REPEATED, (str, int, list))


_TABLE = (str, list, dict)
_FIELDS = Value(_parse_fields, (str, list), SEVERAL)
_CAMERAS = Value(_parse_cameras, (bool, str, list), {**REPEATED, "nargs": "*"})
_BOXES, _SIZES, _FLIPS = (
    _for_cameras(_parse_box),
    _for_cameras(parse_size),
    _for_cameras(partial(one_of, choices=FLIPS)),
)
_SLICES, _CASTS, _PAIRS = (Value(parse, _TABLE, SEVERAL) for parse in (_parse_slices, _parse_casts, parse_pairs))
_ASSIGNMENTS, _SUMS = Value(_parse_assignments, _TABLE, REPEATED), Value(_parse_sums, (str, list), SEVERAL)
_WIDTHS = Value(_parse_widths, _TABLE, SEVERAL, (str, int))
_ELEMENT_NAMES = Value(_parse_element_names, _TABLE, SEVERAL, (str, list))
_JOINS, _SHARES = (
    Value(_parse_joins, _TABLE, SEVERAL, (str, list)),
    Value(_parse_shares, _TABLE, REPEATED, (str, int, float)),
)


@dataclass(frozen=True)
class Edits(OptionGroup):
    """Those for cameras are held by the name or pattern that chooses them."""

    title = "editing, in this order"
    keep: tuple[str, ...] = option(_FIELDS, "FIELD", "keep only these fields, groups or patterns", default=())
    drop: tuple[str, ...] = option(_FIELDS, "FIELD", "leave these out", default=())
    crop: Mapping[str, Box] | None = option(_BOXES, "[CAMERA=]WxH[+X+Y]", "cut out a box, by default at the centre")
    resize: Mapping[str, tuple[int, int]] | None = option(_SIZES, "[CAMERA=]WxH", "resize every camera, or one")
    flip: Mapping[str, str] | None = option(_FLIPS, "[CAMERA=]WAY", "horizontal, vertical or both")
    swap_channels: tuple[str, ...] = option(_CAMERAS, "CAMERA", "exchange red and blue (default: in all)", default=())
    set: tuple[str, ...] = option(_ASSIGNMENTS, "'TARGET = EXPR'", "compute values: 'action = next(state)'", default=())
    slice: Mapping[str, Elements] | None = option(_SLICES, "SLICE", "keep elements: 'action[0:6]', 'state[x,y]'")
    join: Mapping[str, tuple[str, ...]] | None = option(_JOINS, "NEW=A+B", "lay fields side by side in one vector")
    cast: Mapping[str, str] | None = option(_CASTS, "FIELD=DTYPE", "change a type; only floats are ever rounded")
    rename: Mapping[str, str] | None = option(_PAIRS, "OLD=NEW", "rename a field or a group")
    names: Mapping[str, tuple[str, ...]] | None = option(_ELEMENT_NAMES, "FIELD=A,B,...", "name a vector's elements")
    robot_type: str | None = option(Value(_parse_label), "NAME", "the robot, such as so101_follower")
    env_id: str | None = option(Value(_parse_env_id), "ID", "the environment, such as Hopper-v5")
    fps: float | None = option(RATE, "RATE", "the frame rate, where the source has none")
    task: str | None = option(Value(_parse_task), "TEXT", "the instruction, for episodes that have none")
    stride: int = option(COUNT, "N", "keep every Nth step; rewards are summed", default=1)
    resample: float | None = option(RATE, "RATE", "as --stride, down to a frame rate")
    sum: tuple[Elements, ...] = option(_SUMS, "FIELD", "displacements to add up over skipped steps", default=())
    fields: str | None = choice("mix unlike sources: keep the fields of any, or only those of all", "union", "common")
    pad: Mapping[str, int] | None = option(_WIDTHS, "FIELD=N", "lengthen vectors with zeros, and add a mask")
    split: Mapping[str, Fraction] | None = option(_SHARES, "NAME=SHARE,...", "deal episodes out: train=0.9,val=0.1")
    seed: int | None = option(WHOLE, "N", "for --split (default: 0)")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.resample and self.stride != 1:
            raise UsageError("--stride and --resample both choose the steps to keep. Give one of them.")
        if self.sum and self.stride == 1 and not self.resample:
            raise UsageError("--sum adds up the steps that --stride or --resample skips, so it needs one of them.")
        if self.seed is not None and not self.split:
            raise UsageError("--seed decides which episodes go to which split, so it needs --split.")
