"""Which kind of feed an entry is. It goes by a message's fields, so that a custom type needs only a path."""

from dataclasses import replace
from typing import Any

from episodio.containers.bags.decoding import Layout, Repeated
from episodio.containers.bags.recording import Topic
from episodio.formats.mapped.bags.feed import Feed
from episodio.formats.mapped.bags.joints import joints_feed, named_at
from episodio.formats.mapped.bags.numbers import Numbers, numbers_feed
from episodio.formats.mapped.bags.path import (
    Steps,
    content_fields,
    content_of,
    has_fields,
    parse_path,
    resolve,
    stamp_path,
)
from episodio.formats.mapped.bags.pictures import is_picture, picture_feed
from episodio.formats.mapped.bags.poses import holds_transforms, pose_feed
from episodio.formats.mapped.mapping import Entry
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note


def usual_path(layout: Layout) -> Steps:
    """What is meant by a message as a whole."""
    if not isinstance(layout, dict) or is_picture(layout) or holds_transforms(layout):
        return ()
    if has_fields(layout, "name", "position") and isinstance(layout["name"], Repeated):
        return ("position",)
    for outer, steps in (("points", ("points", 0, "positions")), ("joints", ("joints", "position"))):
        if isinstance(listed := layout.get(outer), Repeated) and has_fields(listed.element, str(steps[-1])):
            return steps
    names = [name for name, _ in content_fields(layout)]
    return (names[0],) if len(names) == 1 else ()


def feed_of(topic: Topic, entry: Entry, time: str = "log") -> Feed:
    """Raises a UsageError where the entry does not fit the messages."""
    whole, own = topic.layout(), entry.own
    steps, outer = resolve(whole, parse_path(own.get("path", "")))
    inner, layout = resolve(outer, usual_path(outer))
    steps += inner
    common: dict[str, Any] = {"topic": topic.name, "steps": steps, "declared": content_of(layout)}
    names_frames = bool(own.keys() & {"frame", "parent"})
    is_pose = holds_transforms(layout) and not steps and (names_frames or has_fields(layout, "transforms"))
    common["is_only_field"] = len(inner) == 1 and isinstance(outer, dict) and len([*content_fields(outer)]) == 1
    if own.get("time", time) == "header":
        common["stamp"] = () if is_pose else _stamp(whole, steps, topic)
    if "order" in own and not is_picture(layout):
        raise UsageError(f"order is for images, and {topic.name} holds {topic.type}. Remove it.")
    if is_pose:
        return pose_feed(topic, own.get("frame"), own.get("parent"), **common)
    if names_frames:
        raise UsageError(f"frame and parent are for transforms, with no path. {topic.name} holds {topic.type}.")
    if is_picture(layout):
        return picture_feed(topic, own.get("order") == "bgr", **common)
    named = named_at(whole, steps)
    if named and (joints := joints_feed(topic, layout, named, entry.names, **common)):
        return joints
    feed = numbers_feed(topic, layout, **common)
    if not (named and isinstance(feed, Numbers)):
        return feed
    text = "the messages on {topic} do not name these values, so they are taken in their order"
    note = Note(Kind.INFO, "by-position", "", text, topic=topic.name)
    return replace(feed, notes=[note], names_at=named.names)


def _stamp(layout: Layout, steps: Steps, topic: Topic) -> Steps:
    """That of the innermost message on the path that has one."""
    for depth in reversed(range(len(steps) + 1)):
        if inner := stamp_path(resolve(layout, steps[:depth])[1]):
            return steps[:depth] + inner
    raise UsageError(
        f'the messages on {topic.name} have no stamp, so header time cannot be used. Give it time = "log".'
    )
