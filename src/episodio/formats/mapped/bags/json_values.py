"""JSON declares no types, so each message must bear out the layout that was taken from the first."""

import json
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

from episodio.containers.bags.decoding import Layout, Repeated, json_layout
from episodio.containers.bags.recording import Topic
from episodio.formats.mapped.bags.path import Steps, content_fields, follow, path_text
from episodio.model.errors import DataError
from episodio.model.schema import TEXT

T = TypeVar("T")
_ADVICE = "Map paths whose values keep their type, or leave it out with --skip-bad."


def checking(topic: Topic, steps: Steps, layout: Layout, extract: Callable[[Any], T]) -> Callable[[Any], T]:
    """`extract`, for messages that must have `layout` at `steps`."""

    def checked(message: Any) -> T:
        require_layout(follow(message, steps), layout, steps)
        return extract(message)

    return checked if topic.is_json else extract


def require_layout(value: Any, layout: Layout, steps: Steps) -> None:
    if isinstance(layout, dict) and isinstance(value, SimpleNamespace):
        others = {}
        for name, inner in vars(value).items():
            if name in layout and _has_numbers(layout[name]):
                require_layout(inner, layout[name], (*steps, name))
            elif _holds_numbers(inner):  # Text among numbers is not mapped.
                others[name] = json_layout(inner)
        for name, _ in content_fields(others):
            raise DataError(f"{path_text((*steps, name))} holds numbers, unlike in the first message. {_ADVICE}")
    elif isinstance(layout, Repeated) and isinstance(value, list):
        if layout.element != "float64" or {*map(type, value)} != {float}:
            for at, element in enumerate(value):
                require_layout(element, layout.element, (*steps, at))
    elif not _is_exact(value, layout):
        kind = layout if isinstance(layout, str) else "a record" if isinstance(layout, dict) else "a list"
        found = f"{path_text(steps) or 'the message'} is {json.dumps(value, default=vars)[:60]}"
        raise DataError(f"{found}, which cannot be held as {kind}, the type taken from the first message. {_ADVICE}")


def _has_numbers(layout: Layout) -> bool:
    if isinstance(layout, dict):
        return any(map(_has_numbers, layout.values()))
    return _has_numbers(layout.element) if isinstance(layout, Repeated) else layout != TEXT


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, SimpleNamespace | list):
        return any(map(_holds_numbers, value if isinstance(value, list) else vars(value).values()))
    return isinstance(value, int | float)


def _is_exact(value: Any, layout: Layout) -> bool:
    if not isinstance(value, int | float):
        return layout == TEXT and isinstance(value, str)
    if layout == "float64":
        return isinstance(value, float) or float(value) == value
    if layout == "int64":
        return value % 1 == 0 and -(2**63) <= value < 2**63
    return layout == "bool" and value in (0, 1)
