"""Bags as episodes."""

import uuid
from collections import abc
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.bags.decoding import Definitions
from episodio.containers.bags.listing import Bag, find_bags, find_definitions, read_definitions
from episodio.containers.bags.recording import Recording, Summary
from episodio.formats.base.detect import first_valid
from episodio.formats.mapped.bags import drafting
from episodio.formats.mapped.bags.episodes import Ranges, Stretch, episodes_key, marked
from episodio.formats.mapped.bags.feed import Feed
from episodio.formats.mapped.bags.fields import feed_of
from episodio.formats.mapped.bags.timeline import Timeline
from episodio.formats.mapped.kind import TASK, KindReader, Survey
from episodio.formats.mapped.mapping import SWITCH, TEXT, TEXTS, Entry, Mapping, Syntax, one_of
from episodio.model import schema
from episodio.model.episode import EpisodeData
from episodio.model.errors import (
    Code,
    DataError,
    UsageError,
    catch_data_error,
    error_context,
    field_error,
    unknown_name,
)
from episodio.model.inventory import Item, items
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role, Schema, dtype_name, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.cache import LruCache
from episodio.storage.files import locate
from episodio.transforms.sync import SECOND, Timing, timing_notes, usual_period, usual_rate

_TIME = one_of("log", "header")
_PROMPT = "lerobot.operator_prompt"  # Where Rosetta keeps the task, in metadata.yaml.
_TIMED_BAGS, _TIMED_BY_DECODING = 200, 4  # For the plan's report, from the index alone or from every message.
_RATE_TOLERANCE = 0.2


class _Opened:
    """The recordings in use. A worker process keeps them from task to task, so that a long one is indexed once."""

    def __init__(self, token: str) -> None:
        self.token, self.recordings, self.timelines = token, LruCache(6), LruCache(2)

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return _opened_here, (self.token,)


@lru_cache(2)
def _opened_here(token: str) -> _Opened:
    return _Opened(token)


class BagReader(KindReader):
    """An episode's `detail` is its Bag and its Stretch."""

    syntax = Syntax(
        ("topic",),
        dict.fromkeys(("topic", "path", "frame", "parent"), TEXT)
        | {"time": _TIME, "latched": SWITCH, "order": one_of("rgb", "bgr")},
        {"episodes": episodes_key, "time": _TIME, "join": SWITCH, "bags": TEXTS},
    )

    def __init__(self, path: Path, mapping: Mapping, definitions: Definitions, saves_cut: bool) -> None:
        super().__init__(path, mapping)
        self._definitions, self._saves_cut, self._opened = definitions, saves_cut, _Opened(uuid.uuid4().hex)
        self._feeds: dict[str, Feed] = {}
        self._files: list[Path] = []
        self._left: list[Item] = []
        self._has_tasks = False

    @classmethod
    def survey(cls, path: Path) -> Survey | None:
        return drafting.survey(path)

    @classmethod
    def draft(cls, path: Path) -> str:
        return drafting.draft(path)

    def mapped_files(self) -> list[Path]:
        return self._files

    def left(self) -> list[Item]:
        return self._left

    def _recording(self, bag: Bag) -> Recording:
        return self._opened.recordings.get(bag, partial(Recording, bag, self._definitions))

    def _place(self, bag: Bag) -> Path:
        return self.path / bag.name if bag.name else self.path

    @classmethod
    def open_mapped(cls, path: Path, mapping: Mapping, options: Any) -> View:
        if not (bags := find_bags(path, mapping.own.get("join"))):
            raise DataError("the mapping names topics, but there is no .bag, .db3 or .mcap here.", path, Code.UNFIT)
        if patterns := mapping.own.get("bags"):
            for pattern in (pattern for pattern in patterns if not any(fnmatchcase(bag.name, pattern) for bag in bags)):
                raise mapping.mistake(unknown_name("bag", pattern, (bag.name for bag in bags)), "bags")
            bags = [bag for bag in bags if any(fnmatchcase(bag.name, pattern) for pattern in patterns)]
        if not (mapping.clock or mapping.fps):
            raise mapping.mistake('bags need a clock. Give fps = 30, or clock = "FIELD" for a row at each message.')
        msg_files = find_definitions(path, options.msg and locate(options.msg))
        reader = cls(path, mapping, read_definitions(msg_files), options.skip_bad)
        reader._files = [*msg_files, *(file for bag in bags for file in bag.own_files())]
        return reader._scan(bags)

    @contextmanager
    def _entry(self, name: str) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self.mapping.mistake(error, name) from None

    def _scan(self, bags: list[Bag]) -> View:
        mapping, rule = self.mapping, self.mapping.own.get("episodes", {})
        outlines = {bag: self._outline(bag) for bag in bags}
        topics = {
            topic: None
            for outline in outlines.values()
            if isinstance(outline, Summary)
            for topic, count in outline.counts.items()
            if count
        }
        damaged = list(filter(None, (own if isinstance(own, DataError) else own.damage for own in outlines.values())))
        if damaged and not topics:
            raise damaged[0]
        notes = list(self._plan_feeds(outlines, topics, damaged))
        with self._entry("episodes"):
            if "topic" in rule:
                _require_topic(rule["topic"], topics)
            ranges = (
                Ranges(self.path if self.path.is_dir() else self.path.parent, rule, bags) if "table" in rule else None
            )
        refs: list[EpisodeRef] = []
        report = _Report(_TIMED_BY_DECODING if any(feed.is_costly for feed in self._feeds.values()) else _TIMED_BAGS)
        for bag, outline in outlines.items():
            found = self._episodes(bag, outline, ranges)
            if not found:
                text = "no episode is marked in {bag}, so none of it is read"
                notes.append(Note(Kind.WARNING, "no-episodes", "", text, bag=self._place(bag)))
            elif len(bag.files) > 1 and not bag.metadata and "join" not in mapping.own:
                text = "numbered files that follow on without a pause are one recording (join = false parts them)"
                notes.append(Note(Kind.INFO, "joined", "", text))
            report.add(self, found)
            refs += found
        if ranges:
            ranges.require_placed()
            self._files.append(ranges.path)
        if not refs:
            raise mapping.mistake(f"it marks no episode in {self.path}. Check its topic and paths.", "episodes")
        fields = {key: feed.spec for key, feed in self._feeds.items()}
        notes += self._plan_tasks(fields, refs)
        attributes = {
            name: Field(dtype_name(values.dtype)) for name, values in (ranges.values if ranges else {}).items()
        }
        fps = mapping.fps or report.clock_rate(mapping)
        used = {name.lstrip("/") for feed in self._feeds.values() for name in feed.topics}
        unmapped = [topic for topic in topics if topic.lstrip("/") not in (*used, rule.get("topic", "").lstrip("/"))]
        notes += report.notes(len(refs))
        return self.view(Schema(fields, attributes, fps=fps), EpisodeTable.of_refs(refs), notes, unmapped)

    def _outline(self, bag: Bag) -> Summary | DataError:
        with catch_data_error() as damage, error_context(self._place(bag)):
            recording = self._recording(bag)
            outline = recording.outline()
            self._left += items("key", {*outline.extras, *recording.custom_data} - {i.name for i in self._left})
            return outline
        assert damage.error
        return damage.error

    def _plan_feeds(
        self, outlines: abc.Mapping[Bag, Summary | DataError], topics: abc.Collection[str], damaged: list[DataError]
    ) -> Iterator[Note]:
        """Each from the first bag that has its topic."""
        for key, entry in self.mapping.fields.items():
            name = entry.own["topic"]
            having = [bag for bag, outline in outlines.items() if isinstance(outline, Summary) and outline.has(name)]
            if not having and entry.optional and key != self.mapping.clock:
                continue
            if not having and damaged and not self._saves_cut:
                raise damaged[0]  # The topic may have been in what is lost.
            with self._entry(key), error_context(field=key):
                _require_topic(name, topics)
                self._feeds[key] = feed = first_valid(having, partial(self._feed, entry))
            yield from (note.about(key) for note in feed.notes)
        if not self._feeds:
            raise self.mapping.mistake(unknown_name("topic", name, topics))

    def _feed(self, entry: Entry, bag: Bag) -> Feed:
        with error_context(self._place(bag)):
            return feed_of(self._recording(bag).topic(entry.own["topic"]), entry, self.mapping.own.get("time", "log"))

    def _episodes(self, bag: Bag, outline: Summary | DataError, ranges: Ranges | None) -> list[EpisodeRef]:
        if ranges and not ranges.names(bag):
            return []
        rule, name = self.mapping.own.get("episodes"), bag.name or self.path.name
        with catch_data_error() as damage, error_context(self._place(bag)), self._entry("episodes"):
            if isinstance(outline, DataError):
                raise outline
            if outline.damage and not (self._saves_cut and outline.span):
                raise outline.damage
            recording = self._recording(bag)
            if rule is None:
                stretch = Stretch(task=recording.custom_data.get(_PROMPT))
                return [EpisodeRef(bag.name, name=name, detail=(bag, stretch))]
            topic = None if ranges else recording.find(rule["topic"])
            stretches = ranges.stretches(recording) if ranges else marked(topic, rule) if topic else []
            return [
                EpisodeRef(bag.name, number, name=f"{name}#{number}", detail=(bag, stretch))
                for number, stretch in enumerate(stretches)
            ]
        if ranges:
            ranges.excuse(bag)
        return [EpisodeRef(bag.name, name=name, detail=(bag, Stretch()), problem=damage.error)]

    def _plan_tasks(self, fields: dict[str, Field], refs: list[EpisodeRef]) -> list[Note]:
        """The mapping's own task comes before those of the episodes."""
        if all(ref.detail[1].task is None for ref in refs):
            return []
        entries = self.mapping.fields
        mapped = (entries[key].role or infer_field(key, spec, None).role for key, spec in fields.items())
        if self.mapping.task is not None or Role.TASK in mapped or TASK in fields:
            return [Note(Kind.INFO, "task-replaced", "", "the mapping's task is used, and not the episodes' own")]
        fields[TASK], self._has_tasks = Field(schema.TEXT), True
        self._left = [item for item in self._left if item.name != _PROMPT or "episodes" in self.mapping.own]
        return []

    def timeline(self, ref: EpisodeRef) -> Timeline:
        bag, stretch = ref.detail
        return Timeline(self._recording(bag), self.mapping, self._feeds, stretch.start, stretch.stop)

    def read_mapped(self, ref: EpisodeRef) -> EpisodeData:
        bag, stretch = ref.detail
        notes, summary = list(stretch.notes), self._recording(bag).summary()
        if summary.damage and not self._saves_cut:
            raise summary.damage
        if summary.damage:
            text = "{bag} is incomplete, and only the {seconds:.4g} s that are whole are read"
            notes.append(Note(Kind.WARNING, "cut-off", "", text, bag=self._place(bag), seconds=summary.seconds))
        timeline = self._opened.timelines.get((bag, stretch.start, stretch.stop), lambda: self.timeline(ref).settle())
        columns, rows = timeline.columns(), len(timeline.synced.ticks)
        if self._has_tasks:
            columns[TASK] = np.full(rows, stretch.task or "", object)
            if not stretch.task:
                notes.append(Note(Kind.WARNING, "no-task", TASK, "is empty, since the episode has none"))
        return EpisodeData(columns, dict(stretch.values), notes=(*notes, *timeline.notes, *self._off_rate(timeline)))

    def _off_rate(self, timeline: Timeline) -> list[Note]:
        """The dataset has one rate, so a bag whose clock ran at another would play too fast or too slowly."""
        clock, fps, ticks = self.mapping.clock, self.schema.fps, timeline.synced.ticks
        if not (clock and fps and len(ticks) > 10 and (period := usual_period(ticks))):
            return []
        if abs((rate := SECOND / period) / fps - 1) <= _RATE_TOLERANCE:
            return []
        if self.mapping.fps:
            text = "is the clock, and does not run at the {fps:g} a second that the mapping states"
            return [Note(Kind.WARNING, "other-rate", clock, text, fps=fps)]
        problem = f"is the clock, and runs at {rate:.3g} Hz here, but at {fps:g} in the dataset."
        raise field_error(clock, f"{problem} Give fps in place of clock, or leave the episode out with --skip-bad.")


def _require_topic(name: str, topics: abc.Collection[str]) -> None:
    if name.lstrip("/") not in (topic.lstrip("/") for topic in topics):
        raise unknown_name("message on the topic", name, topics)


class _Report:
    """How the streams meet the clock in the first so many bags. An episode that fails says so when it is read."""

    def __init__(self, bags: int) -> None:
        self._bags_left = bags
        self._timings: list[dict[str, Timing]] = []
        self._rates: list[float] = []
        self._failure: DataError | None = None

    def add(self, reader: BagReader, refs: list[EpisodeRef]) -> None:
        for ref in refs if self._bags_left > 0 or not self._timings else ():
            with catch_data_error() as damage, error_context(reader.file_of(ref)):
                if ref.problem:
                    raise ref.problem
                timeline = reader.timeline(ref)
                self._timings.append(timeline.synced.timings)
                self._rates += filter(None, [timeline.clock_times is not None and usual_rate(timeline.clock_times)])
            self._failure = self._failure or damage.error
        self._bags_left -= 1

    def clock_rate(self, mapping: Mapping) -> float:
        if not self._rates:
            raise self._failure or mapping.mistake("the clock has one message, and so no rate. Give fps too.")
        return sorted(self._rates)[len(self._rates) // 2]

    def notes(self, episodes: int) -> list[Note]:
        timed = len(self._timings)
        return timing_notes(self._timings, "" if timed == episodes else f"in {timed} of {episodes} episodes")
