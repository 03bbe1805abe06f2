"""Bags without a mapping: what their summaries say, and a first mapping that has been tried on them."""

import glob
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, inf
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.bags.listing import Bag, find_bags, find_definitions, read_definitions
from episodio.containers.bags.recording import Recording, Summary, Topic
from episodio.formats.mapped.bags.feed import Feed
from episodio.formats.mapped.bags.fields import feed_of
from episodio.formats.mapped.bags.joints import Joints
from episodio.formats.mapped.bags.path import has_fields, path_text
from episodio.formats.mapped.bags.poses import ancestors, frames_of, holds_transforms, tree_of
from episodio.formats.mapped.bags.timeline import Timeline
from episodio.formats.mapped.draft import comment, heading, setting
from episodio.formats.mapped.kind import Listed, Survey
from episodio.formats.mapped.mapping import Entry, Mapping
from episodio.model.errors import Code, DataError, EpisodioError, catch_data_error, error_context, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT
from episodio.storage.files import natural_key
from episodio.transforms.sync import SECOND, Stream, longest_gap, usual_rate

_COMMAND = re.compile(r"(?i)cmd|command|action|target|goal|leader|master|teleop|desired|setpoint|joint_trajectory")
_TASK = re.compile(r"(?i)task|instruction|prompt|language")
_MARK = re.compile(r"(?i)record|episode|active|enable")
_HOUSEKEEPING = re.compile(r"(?i)rosout|parameter_events|diagnostics|camera_info|description|/events/|^/?clock$|theora")
_PLAIN_TYPES = re.compile(r"Pose|Twist|Wrench|Odometry|Imu|Float\d|Point(Stamped)?$|Vector3")
_FILLER = {"image", "images", "raw", "compressed", "compresseddepth", "color", "rect", "rgb", "ffmpeg", "data"}
_TRIED_BAGS, _MOST_VALUES, _USUAL_RATE = 8, 256, 30


def _outlines(path: Path) -> Iterator[tuple[Recording, Summary | DataError]]:
    for bag in find_bags(path):
        recording = Recording(bag)
        with catch_data_error() as damage, error_context(path / bag.name):
            outline = recording.outline()
        yield recording, damage.error or outline


def survey(path: Path) -> Survey | None:
    types: dict[str, str] = {}
    counts, seconds, holders, notes, bags = Counter[str](), dict[str, float](), Counter[str](), [], 0
    for recording, outline in _outlines(path):
        bags += 1
        if error := outline if isinstance(outline, DataError) else outline.damage:
            where = error.where or path / recording.bag.name
            notes.append(Note(Kind.WARNING, "cut-off", "", "{bag}: {problem}", bag=where, problem=error.problem))
        if isinstance(outline, Summary):
            types = outline.types | types
            counts.update(outline.counts)
            for topic in (topic for topic, count in outline.counts.items() if count):
                seconds[topic] = seconds.get(topic, 0) + outline.seconds
                holders[topic] += 1
    if not bags:
        return None
    if rare := [topic for topic, count in holders.items() if count < bags - len(notes)]:
        notes.append(Note(Kind.WARNING, "rare-topics", "", "not every bag has {topics}", topics=rare))

    def rate(topic: str) -> float | None:
        return counts[topic] / seconds[topic] if counts[topic] > holders[topic] and seconds[topic] else None

    contents = [Listed(topic, types[topic], counts[topic], rate(topic)) for topic in sorted(types, key=natural_key)]
    return Survey("bags", "topic", contents, bags, notes)


@dataclass(eq=False)
class _Line:
    """An entry in the making."""

    topic: Topic
    keys: dict[str, Any]
    feed: Feed | None = None
    name: str = ""
    is_on: bool = False
    questions: list[str] = field(default_factory=list)

    def entry(self) -> Entry:
        own = {key: value for key, value in self.keys.items() if key not in ("names", "max_age")}
        return Entry(self.name, own, max_age=self.keys.get("max_age"), names=self.keys.get("names", ()))

    def text(self) -> list[str]:
        keys = {key: list(value) if key == "names" else value for key, value in self.keys.items()}
        return [*map(comment, self.questions), ("" if self.is_on else "# ") + setting(self.name, keys)]


def draft(path: Path) -> str:
    definitions = read_definitions(find_definitions(path))
    found = [(recording.bag, outline) for recording, outline in _outlines(path)]
    outlines = {bag: outline for bag, outline in found if isinstance(outline, Summary) and outline.span}
    if not outlines:
        errors = (outline if isinstance(outline, DataError) else outline.damage for _, outline in found)
        raise next(filter(None, errors), DataError("the bags hold no messages.", path, Code.UNFIT))
    whole = {bag: outline for bag, outline in outlines.items() if not outline.damage} or outlines
    held = {bag: frozenset(filter(outline.has, outline.counts)) for bag, outline in whole.items()}
    only = []
    if all(map(_HOUSEKEEPING.search, frozenset.intersection(*held.values()))):
        usual = Counter(held.values()).most_common(1)[0][0]
        whole = {bag: outline for bag, outline in whole.items() if held[bag] == usual}
        names = [glob.escape(bag.name) for bag in whole]
        only = [comment("The bags share no topic. Are these the ones?"), setting("bags", names)] if names[0] else []
    bags = list(whole)
    topics = sorted({topic for bag in bags for topic in held[bag]}, key=natural_key)
    tried = [Recording(bag, definitions) for bag in bags[:: -(-len(bags) // _TRIED_BAGS)]]
    lines, unread = [], []
    for name in topics:
        holder = next(bag for bag, outline in whole.items() if outline.has(name))
        recording = next((recording for recording in tried if recording.bag == holder), Recording(holder, definitions))
        try:
            if not _HOUSEKEEPING.search(name) and not (name.endswith("_static") and name[:-7] in topics):
                lines.append(_line(recording.topic(name)))
        except EpisodioError as error:
            unread.append(f"{name}: {getattr(error, 'problem', error)}")
    _name(lines)
    for line in lines:
        if lacking := sum(not outline.has(line.topic.name) for outline in whole.values()):
            line.questions.append(f"{lacking} of the {len(whole)} bags lack this topic. Use it, with --skip-bad?")
            line.is_on = False
    common = [line for line in lines if all(outline.has(line.topic.name) for outline in whole.values())]
    _allow_gaps([line for line in common if line.is_on], whole)
    clock = _choose(common, tried) or _choose(lines, tried[:1])
    if clock is None:
        problem = f"no topic holds images, numbers or text that can be read. {' '.join(unread[:3])}"
        raise DataError(problem.strip(), path, Code.UNFIT)
    return "\n".join([*_top(clock, lines, len(found)), *only, "", "[fields]", *_fields(lines, unread)]) + "\n"


def _line(topic: Topic) -> _Line:
    line = _Line(topic, {"topic": topic.name})
    if len(topic) == 1 and not topic.is_latched:
        line.keys["latched"] = True
        line.questions.append("This has one message. Does its value stay true?")
    if holds_transforms(layout := topic.layout()) and has_fields(layout, "transforms"):
        tree = tree_of(topic.recording, topic.name)
        chain = max((ancestors(tree, frame) for frame in frames_of(tree)), key=len, default=[""])
        line.keys |= {"frame": chain[0], "parent": chain[-1]}
        line.questions.append(f"Do you want a pose? The frames are: {listing(frames_of(tree), 30)}.")
    line.feed = feed = feed_of(topic, line.entry())
    if feed.steps:
        line.keys["path"] = path_text(feed.steps)
    if isinstance(feed, Joints):
        line.keys["names"] = feed.joints
    if 0 in feed.steps:
        line.questions.append("Are these streamed commands? Only the first point is taken, which does not suit a plan.")
    if feed.spec.image and str(getattr(topic.message(0), "encoding", "")).lower() in ("8uc3", "8uc4"):
        line.questions.append('The image does not say its order of colours. Is it order = "bgr"?')
    return line


def _name(lines: list[_Line]) -> None:
    """Also decides which are on, for now. Of several for one role, the first in this order takes the plain name."""
    taken: set[str] = set()
    cameras: set[tuple[str, ...]] = set()

    def rank(line: _Line) -> tuple[bool, bool, bool]:
        assert line.feed
        return not line.feed.spec.image, line.feed.spec.encoding is None, not isinstance(line.feed, Joints)

    lines.sort(key=rank)
    for line in lines:
        assert line.feed
        spec, topic = line.feed.spec, line.topic
        words = re.findall(r"[a-z0-9]+", topic.name.lower()) or ["topic"]
        label = "_".join(dict.fromkeys(word for word in words if word not in _FILLER)) or "image"
        is_small = not spec.image and np.prod(spec.fixed_shape) <= _MOST_VALUES and "frame" not in line.keys
        if spec.image:
            camera = (*(word for word in words if not word.startswith(("compressed", "ffmpeg"))), str(spec.shape))
            names, line.is_on = [f"observation/{label}"], camera not in cameras
            line.questions += [] if line.is_on else ["This seems to be a camera above, in another encoding."]
            cameras.add(camera)
        elif spec.dtype == TEXT:
            line.is_on = _TASK.search(topic.name) is not None and "task" not in taken
            names = ["task"] if line.is_on else [f"notes/{label}"]
        elif _COMMAND.search(topic.name) and is_small and spec.dtype != "bool":
            names, line.is_on = ["action", f"action/{label}"], True
            line.questions.append("Is this what the policy should predict? A bag does not say which topic that is.")
        elif isinstance(line.feed, Joints):
            names, line.is_on = ["observation/state", f"observation/{label}"], True
        else:
            names, line.is_on = [f"observation/{label}"], bool(is_small and _PLAIN_TYPES.search(topic.type))
        names += [f"{names[-1]}_{number}" for number in range(2, len(lines) + 2)]
        line.name = next(name for name in names if name not in taken)
        taken.add(line.name)
    actions = [line for line in lines if line.name.partition("/")[0] == "action"]
    if len(actions) > 1:  # A field cannot also be a group.
        actions[0].name = "action/" + next(name for name in ("main", "first") if f"action/{name}" not in taken)


def _allow_gaps(lines: list[_Line], bags: dict[Bag, Summary]) -> None:
    """The index of each bag tells where a value would go stale."""
    worst: dict[_Line, tuple[float, str]] = {}
    for bag, outline in bags.items():
        recording = Recording(bag)
        for line in lines:
            with catch_data_error():
                times = recording.topic(line.topic.name).times
                if (gap := int(np.diff(times).max(initial=0))) > longest_gap(Stream(times), SECOND / _USUAL_RATE):
                    if line.name.startswith("action") and outline.span:  # Once latched, it also stands to the end.
                        gap = max(gap, outline.span[1] - int(times[-1]))
                    worst[line] = max(worst.get(line, (0, "")), (ceil(gap / 1e7) / 100, bag.name or "the bag"))
    for line, (seconds, name) in worst.items():
        if line.feed and line.feed.spec.dtype != TEXT and "latched" not in line.keys:
            line.keys |= {"latched": True} if line.name.startswith("action") else {"max_age": seconds}
            line.questions.append(f"It is silent for {seconds:g} s in {name}. May its last value stand for so long?")


def _choose(lines: list[_Line], recordings: list[Recording]) -> dict[str, Any] | None:
    """Turns off the lines that would fail, or would cut the episodes short. Gives the settings of the clock."""
    chosen: list[_Line] = []
    best: list[int] = []
    for group in ([line for line in lines if line.is_on], lines):  # With no plain names, anything that can be read.
        for line in group:
            is_event = line.name.startswith("action")
            remedies: list[dict[str, Any]] = [{}, {"latched": True}] if is_event else [{}, {"max_age": inf}]
            keys, problem = dict(line.keys), ""
            for remedy in remedies:
                line.keys = keys | remedy
                try:
                    spans = [_try([*chosen, line], recording) for recording in recordings]
                except EpisodioError as error:
                    problem = str(getattr(error, "problem", error))
                    continue
                if all(2 * span >= before for span, before in zip(spans, best, strict=False)):
                    chosen, best = [*chosen, line], best or spans
                    line.questions += ["It has gaps, or ends early. Does its last value stay true?"] if remedy else []
                    break
                problem = "it is there for less than half of the time that the others are."
            else:
                line.keys = keys
                line.questions.append(f"Do you need this? As it stands: {problem}")
        if chosen:
            break
    for line in lines:
        line.is_on = line in chosen
    return _clock(chosen) if chosen else None


def _clock(lines: list[_Line]) -> dict[str, Any]:
    """A camera's frames, or else a rate that the slowest stream keeps up with."""
    rates = {line.name: usual_rate(line.topic.times) for line in lines}
    for line in lines:
        if line.feed and line.feed.spec.image and rates.get(line.name):
            return {"clock": line.name}
    numeric = [rates.get(line.name) for line in lines if line.feed and line.feed.spec.dtype != TEXT]
    return {"fps": max(1, round(min([_USUAL_RATE, *filter(None, numeric)])))}


def _try(lines: list[_Line], recording: Recording) -> int:
    """The nanoseconds that the episode would last. The last line's values are read, or for a camera a few of them."""
    feeds = {line.name: line.feed for line in lines if line.feed}
    mapping = Mapping("", {line.name: line.entry() for line in lines}, {}, {}, **_clock(lines))
    timeline = Timeline(recording, mapping, feeds).settle()
    column = timeline.columns()[name := lines[-1].name]
    is_large = feeds[name].spec.image or feeds[name].spec.row_bytes > 8 * _MOST_VALUES
    np.asarray(column[[0, -1]] if is_large else column[:: -(-len(column) // 2000)])
    return int(timeline.synced.ticks[-1] - timeline.synced.ticks[0])


def _top(clock: dict[str, Any], lines: list[_Line], bags: int) -> Iterator[str]:
    yield from heading()
    if "clock" in clock:
        yield comment("A row for each frame of this camera. Should rows be evenly spaced instead, as with fps = 30?")
    else:
        yield comment("Is this the rate at which the policy will run?")
    yield from (setting(*pair) for pair in clock.items())
    if not any(line.is_on and line.name == "task" for line in lines):
        yield comment("What is the task?")
        yield "# " + setting("task", "pick up the cube")
    yield comment(f"{'The bag is one episode' if bags == 1 else 'Each bag is an episode'}. Does it hold several?")
    for line in lines:
        assert line.feed
        name = line.topic.name
        if line.name == "task":
            yield "# " + setting("episodes", {"topic": name})
        elif line.topic.type.endswith("/Joy"):
            yield "# " + setting("episodes", {"topic": name, "start": "buttons[0]", "stop": "buttons[1]"})
        elif line.feed.spec.dtype == "bool" and _MARK.search(name) and line.feed.steps:
            yield "# " + setting("episodes", {"topic": name, "flag": path_text(line.feed.steps)})
    yield "# " + setting("episodes", {"table": "ranges.csv"})


def _fields(lines: list[_Line], unread: list[str]) -> Iterator[str]:
    on = [line for line in lines if line.is_on]
    for line in on:
        yield from line.text()
    if not any(line.name.startswith("action") for line in on):
        yield comment("Which topic is the action?")
        if any(line.name == "observation/state" for line in on):
            yield comment("Or should it be the next state?")
            yield "# " + setting("action", {"next": "observation/state"})
    if off := [line for line in lines if not line.is_on]:
        yield from ("", comment("Do you want any of these?"))
        yield from (text for line in off for text in line.text())
    if unread:
        yield from ("", comment("These cannot be mapped as they are."), *map(comment, unread))
