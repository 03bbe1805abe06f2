"""Paths into a message, such as `pose.position` or `points[0].positions`."""

import keyword
import re
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from episodio.containers.bags.decoding import Layout, Repeated
from episodio.model.errors import DataError, UsageError, unknown_name

Steps: TypeAlias = tuple[str | int, ...]
_STEP = r"[^.\[\]\s]+"


def parse_path(text: str) -> Steps:
    if text and not re.fullmatch(rf"{_STEP}(\.{_STEP}|\[[0-9]{{1,9}}\])*", text):
        raise UsageError(f"{text!r} is no path. Write one as pose.position or points[0].positions.")
    return tuple(int(step) if step.isdecimal() else step for step in re.findall(_STEP, text))


def path_text(steps: Steps) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")


def resolve(layout: Layout, steps: Steps) -> tuple[Steps, Layout]:
    """The steps as the decoder spells them, and what they lead to. A name goes through a list, to all its elements."""
    spelled: list[str | int] = []
    lists = 0
    for step in steps:
        where = path_text(tuple(spelled)) or "the message"
        while isinstance(step, str) and isinstance(layout, Repeated):
            layout, lists = layout.element, lists + 1
        if isinstance(step, int):
            if lists or not isinstance(layout, Repeated):
                raise UsageError(f"{where} is not one list, so it has no element {step}.")
            layout = layout.element
        elif not isinstance(layout, dict):
            raise UsageError(f"{where} is {layout}, and has no field {step!r}.")
        else:
            step = f"{step}_" if keyword.iskeyword(step) and step not in layout else step
            if step not in layout:
                raise UsageError(f"In {where}: {unknown_name('field', step, layout)}")
            layout = layout[step]
        spelled.append(step)
    for _ in range(lists):
        layout = Repeated(layout)
    return tuple(spelled), layout


def follow(value: Any, steps: Steps) -> Any:
    for at, step in enumerate(steps):
        if isinstance(step, int):
            if step >= len(value):
                raise DataError(f"{path_text(steps[:at])} has {len(value)} elements, and so none at {step}.")
            value = value[step]
        elif hasattr(value, "__len__"):
            return [follow(element, steps[at:]) for element in value]
        else:
            value = getattr(value, step)
    return value


def has_fields(layout: Layout, *names: str) -> bool:
    return isinstance(layout, dict) and all(name in layout for name in names)


def stamp_path(layout: Layout) -> Steps | None:
    """Where a message has its sender's time."""
    if not isinstance(layout, dict):
        return None
    if has_fields(layout.get("header", ""), "stamp"):
        return ("header", "stamp")
    return next(((name,) for name in ("timestamp", "stamp") if _time_fields(layout.get(name, ""))), None)


def _time_fields(layout: Layout) -> bool:
    return any(has_fields(layout, *pair) for pair in _TIMES)


_TIMES = (("sec", "nanosec"), ("seconds", "nanos"), ("sec", "nsec"))


def nanoseconds(stamp: Any) -> int:
    for whole, part in _TIMES:
        if hasattr(stamp, part):
            return int(getattr(stamp, whole)) * 10**9 + int(getattr(stamp, part))
    raise DataError("its stamp is not a time in seconds and nanoseconds.")


def content_fields(layout: Mapping[str, Layout]) -> Iterator[tuple[str, Layout]]:
    """Without those that only describe the message."""
    for name, inner in layout.items():
        is_about = name in ("header", "layout") and isinstance(inner, dict)
        if not (
            is_about or name == "covariance" or name.endswith("_covariance") or (name,) == stamp_path(dict(layout))
        ):
            yield name, inner


def content_of(layout: Layout) -> Layout:
    """The same in ROS 1 and ROS 2, whose headers differ."""
    if isinstance(layout, dict):
        return {name: content_of(inner) for name, inner in content_fields(layout)}
    return Repeated(content_of(layout.element)) if isinstance(layout, Repeated) else layout
