"""Numbers and text at a path. A message's numbers are flattened in the order of its definition."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.bags.decoding import Layout, Repeated
from episodio.containers.bags.recording import Recording, Topic
from episodio.formats.mapped.bags.feed import Feed, Series
from episodio.formats.mapped.bags.path import Steps, content_fields, follow, path_text
from episodio.model.errors import DataError, UsageError, catch_data_error
from episodio.model.schema import TEXT, Field, dimensions_named

_PROBED = 64  # Messages, since the first may be empty.
_MOST_NAMED = 1024


class Leaf(NamedTuple):
    """A number, or a list of them."""

    steps: Steps
    dtype: str
    size: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Text(Feed):
    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        return self.whole_topic(topic, self.checked(topic, lambda message: str(follow(message, self.steps))))


@dataclass(frozen=True, eq=False, kw_only=True)
class Numbers(Feed):
    leaves: tuple[Leaf, ...]
    lists: tuple[tuple[Steps, int], ...]  # The length of each list on the way to them.
    names_at: Steps = ()  # Where a message could name the values, though the first ones did not.

    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        return self.whole_topic(topic, self.checked(topic, self._row))

    def _row(self, message: Any) -> Any:
        value = follow(message, self.steps)
        if self.names_at and len(follow(message, self.names_at)) == len(value) > 0:
            raise DataError("it names its joints, unlike the first bag's. Convert such bags apart, and merge them.")
        for steps, length in self.lists:
            if (found := len(follow(value, steps))) != length:
                raise DataError(
                    f"{path_text(self.steps + steps)} has {found} values, but {length} in the dataset. Map elements "
                    "that it always has, as path[0], or leave the episode out with --skip-bad."
                )
        if len(self.leaves) == 1:
            return _elements(follow(value, self.leaves[0].steps), self.leaves[0])
        row: list[Any] = []
        for leaf in self.leaves:
            part = _elements(follow(value, leaf.steps), leaf)
            row.extend([part] if leaf.size is None else part)
            if (
                leaf.dtype.endswith("int64")
                and self.spec.dtype == "float64"
                and np.abs(np.float64(part)).max() >= 2**53
            ):
                raise DataError(f"{path_text(self.steps + leaf.steps)} is too large for a float. Map it by itself.")
        return row


def _elements(value: Any, leaf: Leaf) -> Any:
    if leaf.size is None:
        return value
    return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.array(value, leaf.dtype)


def numbers_feed(topic: Topic, layout: Layout, /, **common: Any) -> Feed:
    """`layout` is that at the path."""
    if layout == TEXT:
        return Text(spec=Field(TEXT), **common)
    for row in range(min(len(topic), _PROBED)):
        lists: list[tuple[Steps, int]] = []
        quaternions: list[Steps] = []
        with catch_data_error() as damage, topic.at_message(row):
            leaves = tuple(_leaves(layout, follow(topic.message(row), common["steps"]), (), lists, quaternions))
            if leaves:
                break
    else:
        what = path_text(common["steps"]) or "the message"
        raise damage.error or UsageError(
            f"{what} on {topic.name} holds no numbers. Give the path of some, or of a text."
        )
    sizes = [1 if leaf.size is None else leaf.size for leaf in leaves]
    shape = () if isinstance(layout, str) else (sum(sizes),)
    is_named = leaves[0].steps and sum(sizes) <= _MOST_NAMED
    names = [name for leaf in leaves for name in _names(leaf)] if is_named else []
    dtype = np.result_type(*{leaf.dtype for leaf in leaves}).name
    starts = dict(zip((leaf.steps for leaf in leaves), np.cumsum([0, *sizes]).tolist(), strict=False))
    return Numbers(
        spec=Field(dtype, shape, dimensions=dimensions_named(names, shape)),
        leaves=leaves,
        lists=tuple(lists),
        quaternions=tuple(starts[steps] for steps in quaternions),
        **common,
    )


def _names(leaf: Leaf) -> list[str]:
    return [path_text(leaf.steps)] if leaf.size is None else [path_text((*leaf.steps, n)) for n in range(leaf.size)]


def _leaves(
    layout: Layout, value: Any, steps: Steps, lists: list[tuple[Steps, int]], quaternions: list[Steps]
) -> Iterator[Leaf]:
    if isinstance(layout, dict):
        if sorted(layout) == ["w", "x", "y", "z"]:
            quaternions.append((*steps, next(iter(layout))))
        for name, inner in content_fields(layout):
            yield from _leaves(inner, getattr(value, name), (*steps, name), lists, quaternions)
    elif TEXT in (layout, getattr(layout, "element", None)):
        return
    elif isinstance(layout, Repeated):
        lists.append((steps, len(value)))
        if not isinstance(layout.element, str):
            for at, element in enumerate(value):
                yield from _leaves(layout.element, element, (*steps, at), lists, quaternions)
        elif len(value):
            yield Leaf(steps, layout.element, len(value))
    else:
        yield Leaf(steps, layout, None)
