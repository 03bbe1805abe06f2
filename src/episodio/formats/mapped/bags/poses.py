"""The pose of one frame in another, through the tree of transforms."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from episodio.containers.bags.decoding import Layout, Repeated
from episodio.containers.bags.recording import Recording, Topic
from episodio.formats.mapped.bags.feed import Feed, Series
from episodio.formats.mapped.bags.path import has_fields, nanoseconds
from episodio.model.columns import Column
from episodio.model.errors import DataError, UsageError, listing, unknown_name
from episodio.model.schema import Dimension, Field

Tree: TypeAlias = dict[str, dict[str, Series]]  # By child, then by parent. Each has stamps, and rows as `_POSE`.

_POSE = Field(
    "float64",
    (7,),
    dimensions=(*(Dimension(name, unit="m") for name in "xyz"), *(Dimension(f"q{name}") for name in "xyzw")),
)
_BLOCK = 1024


def holds_transforms(layout: Layout) -> bool:
    if isinstance(layout, dict) and isinstance(listed := layout.get("transforms"), Repeated):
        layout = listed.element
    return has_fields(layout, "child_frame_id", "transform") or has_fields(layout, "child_frame_id", "rotation")


def _transforms(message: Any) -> list[tuple[str, str, int, tuple[float, ...]]]:
    found: list[Any] = []
    for one in getattr(message, "transforms", [message]):
        if hasattr(one, "header"):
            parent, stamp, pose = one.header.frame_id, one.header.stamp, one.transform
        else:  # Foxglove's.
            parent, stamp, pose = one.parent_frame_id, one.timestamp, one
        shift, turn = pose.translation, pose.rotation
        values = (shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w)
        found.append((one.child_frame_id.lstrip("/"), parent.lstrip("/"), nanoseconds(stamp), values))
    return found


def _edges(topic: Topic, is_static: bool) -> Iterator[tuple[str, str, Series]]:
    edges: Any = defaultdict(lambda: (array("q"), array("q"), array("d")))
    for start in range(0, len(topic), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(topic)))
        for arrival, transforms in zip(topic.times[rows].tolist(), topic.values(rows, _transforms), strict=True):
            for child, parent, stamp, values in transforms:
                arrivals, stamps, poses = edges[child, parent]
                arrivals.append(arrival)
                stamps.append(stamp)
                poses.extend(values)
    for (child, parent), (arrivals, stamps, poses) in edges.items():
        yield child, parent, Series(np.asarray(arrivals), np.asarray(stamps), np.reshape(poses, (-1, 7)), is_static)


def _topics(name: str) -> tuple[str, str]:
    return name.removesuffix("_static"), name.removesuffix("_static") + "_static"


def tree_of(recording: Recording, name: str) -> Tree:
    def read() -> Tree:
        tree: Tree = {}
        for is_static, topic in reversed(list(enumerate(map(recording.find, _topics(name))))):
            for child, parent, series in _edges(topic, bool(is_static)) if topic else ():
                tree.setdefault(child, {})[parent] = series
        return tree

    return recording.once(("transforms", _topics(name)), read)


def frames_of(tree: Tree) -> list[str]:
    return sorted({*tree, *(parent for parents in tree.values() for parent in parents)})


def ancestors(tree: Tree, frame: str) -> list[str]:
    """From the frame itself up to its root, or to one that changes its parent."""
    line = [frame]
    while len(parents := tree.get(line[-1], ())) == 1 and (parent := next(iter(parents))) not in line:
        line.append(parent)
    return line


@dataclass(frozen=True, eq=False, kw_only=True)
class Pose(Feed):
    frame: str
    parent: str

    @property
    def is_costly(self) -> bool:
        return True

    @property
    def topics(self) -> tuple[str, ...]:
        return _topics(self.topic)

    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        """From the parent up to where the two lines meet, and then down to the frame."""
        tree = tree_of(recording, self.topic)
        up, down = ancestors(tree, self.parent), ancestors(tree, self.frame)
        if (meeting := next((frame for frame in up if frame in down), None)) is None:
            moved = [f" {top} has the parents {listing(tree[top])}." for top in (up[-1], down[-1]) if top in tree]
            raise DataError(f"no one chain of transforms leads from {self.parent} to {self.frame}.{''.join(moved)}")
        links = [(child, True) for child in up[: up.index(meeting)]]
        links += [(child, False) for child in reversed(down[: down.index(meeting)])]
        chain = {}
        for child, is_inverse in links:
            (series,) = tree[child].values()
            keeps_stamps = self.stamp is not None and not series.is_static
            chain[child] = series._replace(stamps=series.stamps if keeps_stamps else None, part=is_inverse)
        return chain

    def combine(self, columns: Sequence[tuple[Any, Column]]) -> Column:
        total = None
        for is_inverse, column in columns:
            pose = _inverse(np.asarray(column)) if is_inverse else np.asarray(column)
            total = pose if total is None else _compose(total, pose)
        assert total is not None
        return total


def _rotate(turn: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Quaternions that were typed into a launch file are seldom quite of length 1."""
    if not (length := np.linalg.norm(turn, axis=1, keepdims=True)).all():
        raise DataError("a transform's quaternion is zero, which is no rotation. Leave the bag out with --skip-bad.")
    axis, scalar = turn[:, :3] / length, turn[:, 3:] / length
    return vector + 2 * np.cross(axis, np.cross(axis, vector) + scalar * vector)


def _inverse(pose: np.ndarray) -> np.ndarray:
    turn = pose[:, 3:] * (-1, -1, -1, 1)
    return np.hstack([-_rotate(turn, pose[:, :3]), turn])


def _compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    shift = outer[:, :3] + _rotate(outer[:, 3:], inner[:, :3])
    a, s, b, t = outer[:, 3:6], outer[:, 6:], inner[:, 3:6], inner[:, 6:]
    turn = np.hstack([s * b + t * a + np.cross(a, b), s * t - (a * b).sum(1, keepdims=True)])
    return np.hstack([shift, turn / np.linalg.norm(turn, axis=1, keepdims=True)])


def pose_feed(topic: Topic, frame: str | None, parent: str | None, /, **common: Any) -> Pose:
    tree = tree_of(topic.recording, topic.name)
    known = frames_of(tree)
    if not (frame and parent) or frame.lstrip("/") == parent.lstrip("/"):
        raise UsageError(
            f"{topic.name} holds transforms. Give a frame and another as its parent: {listing(known, 30)}."
        )
    for name in (frame, parent):
        if name.lstrip("/") not in known:
            raise unknown_name("frame", name, known)
    return Pose(spec=_POSE, quaternions=(3,), frame=frame.lstrip("/"), parent=parent.lstrip("/"), **common)
