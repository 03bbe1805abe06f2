"""Values that a message names, as JointState and JointTrajectory do. They are matched by name in every message."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.bags.decoding import Layout, Repeated
from episodio.containers.bags.recording import Recording, Topic
from episodio.formats.mapped.bags.feed import Feed, Series
from episodio.formats.mapped.bags.json_values import require_layout
from episodio.formats.mapped.bags.path import Steps, follow, nanoseconds, path_text, resolve
from episodio.model.columns import Column, Computed
from episodio.model.errors import DataError, UsageError, listing, unknown_name
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, dimensions_named

_NAME_LISTS = ("name", "joint_names", "names", "joint_name")
_FIRST, _SPREAD = 100, 8  # The messages that tell which joints there are, and whether publishers share the topic.
_FIRST_FOR_NAMES = 1000
_BLOCK = 4096


class Named(NamedTuple):
    """Where a message has the names, and the values that go with them."""

    names: Steps
    values: Steps

    def of(self, message: Any) -> tuple[tuple[str, ...], Any]:
        """A message without values, such as a trajectory without points, names nothing."""
        try:
            values = follow(message, self.values)
        except DataError:
            return (), ()
        names = tuple(follow(message, self.names)) if len(values) else ()
        if names and (len(names) != len(values) or len(set(names)) != len(names)):
            raise DataError(f"it has {len(values)} values in {path_text(self.values)} for {listing(names, 12)}.")
        return names, values


def named_at(layout: Layout, steps: Steps) -> Named | None:
    """If the path leads to a list of numbers, and some message on the way has a list of names."""
    found = resolve(layout, steps)[1]
    if not isinstance(found, Repeated) or not isinstance(found.element, str) or found.element == TEXT:
        return None
    for depth in reversed(range(len(steps))):
        outer = resolve(layout, steps[:depth])[1]
        fields, wanted = (outer.element, TEXT) if isinstance(outer, Repeated) else (outer, Repeated(TEXT))
        if isinstance(fields, dict) and isinstance(steps[depth], str):
            for name in (name for name in _NAME_LISTS if fields.get(name) == wanted):
                return Named((*steps[:depth], name), steps)
    return None


def _probed(topic: Topic, first: int) -> np.ndarray:
    spread = np.linspace(0, len(topic) - 1, _SPREAD).astype(np.int64)
    return np.unique(np.r_[: min(first, len(topic)), spread, topic.first_rows()])


@dataclass(frozen=True, eq=False, kw_only=True)
class Joints(Feed):
    """Most topics name all joints in each message, so only the messages that ticks take need decoding."""

    named: Named
    joints: tuple[str, ...]
    takes_all: bool  # The mapping lists no names, so a joint that turns up later is a loss.

    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        topic = self.messages(recording)
        if is_thorough or self.stamp or not recording.once((self, "probed"), lambda: self._seems_whole(topic)):
            return recording.once(self, lambda: self._by_publisher(topic))
        return {"": Series(topic.times, None, np.empty(0), is_assumed=True)}

    def _seems_whole(self, topic: Topic) -> bool:
        return self.borne_out(topic.recording, _probed(topic, _FIRST)) is not None

    def borne_out(self, recording: Recording, rows: np.ndarray) -> Column | None:
        topic = recording.topic(self.topic)
        groups = self._grouped(topic, rows)
        if list(groups) != [tuple(range(len(self.joints)))]:
            return None
        ((_, values, _),) = groups.values()
        return Computed(np.arange(len(topic)), lambda at: values[rows.searchsorted(at)], values.shape[1:], values.dtype)

    def _grouped(self, topic: Topic, rows: np.ndarray) -> dict[tuple[int, ...], tuple[np.ndarray, ...]]:
        """The rows, values and stamps of the messages, by which of our joints they have."""
        orders: dict[tuple[str, ...], tuple[tuple[int, ...], list[int]]] = {}
        blocks, is_json = defaultdict(list), topic.is_json

        def extract(message: Any) -> tuple[tuple[int, ...], list[Any], int]:
            names, values = self.named.of(message)
            if is_json and names:
                require_layout(values, self.declared, self.steps)
            if names not in orders:
                present = tuple(at for at, joint in enumerate(self.joints) if joint in names)
                orders[names] = present, [names.index(self.joints[at]) for at in present]
            present, order = orders[names]
            stamp = nanoseconds(follow(message, self.stamp)) if self.stamp else 0
            listed = values.tolist() if isinstance(values, np.ndarray) else values
            return present, [listed[at] for at in order], stamp

        for start in range(0, len(rows), _BLOCK):
            some, alike = rows[start : start + _BLOCK], defaultdict(list)
            for row, (present, values, stamp) in zip(some.tolist(), topic.values(some, extract), strict=True):
                alike[present].append((row, values, stamp))
            for present, found in alike.items():
                kinds: Any = (np.int64, self.spec.dtype, np.int64)
                blocks[present].append([np.array(*pair) for pair in zip(zip(*found, strict=True), kinds, strict=True)])
        self._others(topic.recording).update(name for names in orders for name in names if name not in self.joints)
        return {present: tuple(map(np.concatenate, zip(*parts, strict=True))) for present, parts in blocks.items()}

    def _others(self, recording: Recording) -> set[str]:
        return recording.once((self, "others"), set)

    def findings(self, recording: Recording) -> list[Note]:
        if not (others := sorted(self._others(recording).copy())) or not self.takes_all:
            return []
        text = "{topic} also has {joints}, unlike the first messages; list the joints to take in names"
        return [Note(Kind.LOSS, "other-joints", "", text, topic=self.topic, joints=others)]

    def _by_publisher(self, topic: Topic) -> dict[str, Series]:
        """A series for each set of joints that always come together."""
        groups, together = self._grouped(topic, np.arange(len(topic))), defaultdict(list)
        for at in range(len(self.joints)):
            together[tuple(present for present in groups if at in present)].append(at)
        series = {}
        for sources, members in together.items():
            if not sources:
                absent, others = (self.joints[at] for at in members), listing(sorted(self._others(topic.recording)), 30)
                raise DataError(
                    f"no message on {topic.name} has {path_text(self.steps)} for {listing(absent)}."
                    f"{others and f' It also names: {others}.'} Correct names, or leave the bag out with --skip-bad."
                )
            rows, stamps = (np.concatenate([groups[present][part] for present in sources]) for part in (0, 2))
            values = np.concatenate([groups[p][1][:, [p.index(at) for at in members]] for p in sources])
            order, label = np.argsort(rows), listing((self.joints[at] for at in members), 2)
            own = stamps[order] if self.stamp else None
            series[label] = Series(topic.times[rows[order]], own, values[order], part=members)
        return series

    def combine(self, columns: Sequence[tuple[Any, Column]]) -> Column:
        if len(columns) == 1:
            return super().combine(columns)
        order = np.argsort([at for members, _ in columns for at in members])
        return np.concatenate([np.asarray(column) for _, column in columns], axis=1)[:, order]


def joints_feed(topic: Topic, layout: Layout, named: Named, wanted: Sequence[str], /, **common: Any) -> Joints | None:
    """None if the messages name nothing, or if the names are those of something else in them."""

    def sizes(message: Any) -> tuple[tuple[str, ...], int]:
        try:
            return tuple(follow(message, named.names)), len(follow(message, named.values))
        except DataError:
            return (), 0

    def names_in(rows: np.ndarray) -> dict[str, None]:
        blocks = (topic.values(rows[start : start + _BLOCK], sizes) for start in range(0, len(rows), _BLOCK))
        return {name: None for block in blocks for names, size in block if len(names) == size for name in names}

    found = names_in(_probed(topic, _FIRST if wanted else _FIRST_FOR_NAMES))
    if not found:
        return None
    if not found.keys() >= set(wanted):
        found = names_in(np.arange(len(topic)))
    for name in wanted:
        if name not in found:
            raise unknown_name(f"{path_text(named.values)} on {topic.name} for the joint", name, found)
        if wanted.count(name) > 1:
            raise UsageError(f"names has {name!r} twice. Remove one.")
    joints = tuple(wanted or found)
    assert isinstance(layout, Repeated) and isinstance(layout.element, str)
    spec = Field(layout.element, (len(joints),), dimensions=dimensions_named(joints, (len(joints),)))
    return Joints(spec=spec, named=named, joints=joints, takes_all=not wanted, **common)
