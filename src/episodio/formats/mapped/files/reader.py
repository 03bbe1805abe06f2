"""Reading files as a mapping says."""

import json
from collections import abc
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple

import numpy as np

from episodio.containers import hdf5
from episodio.formats.base.detect import majority, schema_form
from episodio.formats.base.hdf5_groups import AttributeScan, as_scanned
from episodio.formats.mapped.files import patterns, rows
from episodio.formats.mapped.files.places import find_cuts, find_groups, find_places
from episodio.formats.mapped.files.recording import Place, Recording, Series, with_parts
from episodio.formats.mapped.files.stores import as_floats
from episodio.formats.mapped.files.syntax import FILE_KEYS, SEQUENCE_KEYS, SYNTAX, require_consistent
from episodio.formats.mapped.files.tree import Tree
from episodio.formats.mapped.kind import TASK, KindReader, Survey
from episodio.formats.mapped.mapping import Entry, Mapping, Mistake
from episodio.model.columns import Column, Unreadable
from episodio.model.episode import DEFAULT_SPLIT, EpisodeData
from episodio.model.errors import Code, DataError, UsageError, catch_data_error, error_context, parsing, unknown_name
from episodio.model.inventory import Item, items
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import has_suffix
from episodio.transforms import sync
from episodio.transforms.alignment import final_observation_notes

SHIPPED = "the built-in mapping"  # In place of a file's name.
_SAMPLED = 16
_RATES_APART = 1.25  # The factor beyond which an episode's clock contradicts the dataset's rate.


class Spot(NamedTuple):
    """Where an episode lies."""

    place: Place
    position: int = 0  # Among the episodes that the place is cut into.
    episodes: int = 0  # How many those are, or 0 if it is not cut.
    stop: int = 0
    total: int | None = None


class _Sample(NamedTuple):
    entries: dict[str, Entry]  # Without wildcards, and without the optional ones that are absent.
    attributes: dict[str, Any]
    series: dict[str, Series]
    recording: Recording


class _Read(NamedTuple):
    """A place, before it is cut."""

    rows: rows.Rows
    texts: dict[str, str]  # Those that hold for every step.
    unreadable: dict[str, Column]
    attributes: dict[str, Any]
    task: str
    left: tuple[Item, ...]


class FilesReader(KindReader):
    syntax = SYNTAX
    stores_splits = True
    is_shipped: ClassVar[bool] = False  # The user did not choose what is mapped, so all else is a loss.

    def __init__(self, path: Path, mapping: Mapping) -> None:
        super().__init__(path, mapping)
        self._tree, self._made = Tree(path, self.is_shipped), LruCache(2)
        self._stored, self._attributes = Schema({}), dict(mapping.own.get("attributes", {}))
        self._parts: dict[str, str] = {}  # The attribute that each becomes.
        self._short: dict[str, Role | None] = {}
        self._starts: dict[str, int] = {}
        self._unmapped: frozenset[str] = frozenset()
        self._beyond_groups: list[str] = []

    @classmethod
    def survey(cls, path: Path) -> Survey | None:
        from episodio.formats.mapped.files.drafting import survey

        return survey(path)

    @classmethod
    def draft(cls, path: Path) -> str:
        from episodio.formats.mapped.files.drafting import draft
        from episodio.formats.mapped.files.layouts import shipped_mapping

        return shipped_mapping(path) or draft(path)

    @classmethod
    def open_mapped(cls, path: Path, mapping: Mapping, options: ReadOptions) -> View:
        for name, entry in mapping.fields.items():
            with _as_mistake(mapping, name):
                require_consistent(entry)
        return cls(path, mapping)._open()

    def _open(self) -> View:
        mapping, notes = self.mapping, list[Note]()
        with _as_mistake(mapping, "episodes"):
            refs = self._refs(find_places(self._tree, mapping))
        spots = list({id(ref.detail.place): ref.detail for ref in refs if not ref.problem}.values())
        with _as_mistake(mapping):
            sample = majority(spots[:_SAMPLED], self._sample, lambda found: schema_form(_schema_of(found.series)))
            stated = self._stated_fps(sample.recording)
            if mapping.task is not None:
                with error_context(field=TASK):
                    sample.recording.text(mapping.task)
        self.mapping = mapping = replace(mapping, fields=sample.entries, fps=stated)
        alignment = Alignment(mapping.own.get("alignment", Alignment.TRANSITIONS))
        self._attributes, self._stored = sample.attributes, replace(_schema_of(sample.series), alignment=alignment)
        self._stored = replace(self._stored, attributes=self._attribute_fields(refs), fps=self._rate(sample))
        if alignment is Alignment.FINAL_ROW:
            self._short = self._lacking_final_row(sample)
            described = {key: self._described(key, s, mapping.fields[key]) for key, s in self._stored.fields.items()}
            notes += final_observation_notes(Schema(described), self._short) if self._short else []
        self._starts = self._usual_starts(spots[:_SAMPLED], sample)
        with catch_data_error(), _as_mistake(mapping):  # Reading the episode reports damage.
            self._line_up(sample.recording, sample.series)
        beyond = [name for name in dict.fromkeys(self._beyond_groups) if not sample.recording.has_asked_for(name)]
        self._beyond_groups = beyond
        unmapped = [] if self.is_shipped else sample.recording.unused()
        self._unmapped = frozenset(unmapped)
        notes += self._notes(refs, sample)
        self._made = LruCache(2)  # So that no file stays open.
        unmapped += [] if self.is_shipped else beyond
        return self.view(self._stored, EpisodeTable.of_refs(refs), notes, unmapped)

    def _refs(self, places: list[Place]) -> list[EpisodeRef]:
        refs = []
        for place in places:
            with catch_data_error() as damage, parsing(self._tree.root / place.name):
                refs += [self._ref(*found) for found in self._spots(place)]
            if damage.error:
                refs.append(self._ref(Spot(place), 0)._replace(problem=damage.error))
        if all(ref.problem for ref in refs):
            with _as_mistake(self.mapping, "cut" if "cut" in self.mapping.own else "groups"):
                raise refs[0].problem or AssertionError
        return sorted(refs, key=lambda ref: ref.split != DEFAULT_SPLIT) if "splits" in self.mapping.own else refs

    def _spots(self, file: Place) -> abc.Iterator[tuple[Spot, int]]:
        own, places = self.mapping.own, [file]
        if "groups" in own:
            places, others = find_groups(self._tree, file, own["groups"])
            self._beyond_groups += others
        for place in places:
            if "cut" not in own:
                yield Spot(place), 0
                continue
            bounds, total = find_cuts(self._recording(place), own["cut"])
            for position, (start, stop) in enumerate(bounds.tolist()):
                yield Spot(place, position, len(bounds), stop, total), start

    def _ref(self, spot: Spot, start: int) -> EpisodeRef:
        place, own = spot.place, self.mapping.own
        splits = (
            name for name, glob in own.get("splits", {}).items() if patterns.match(f"**/{glob}", place.name) is not None
        )
        stem = place.name if place.is_folder else place.name.removesuffix(PurePosixPath(place.name).suffix)
        name = place.group if self._tree.is_file and place.group else "/".join(filter(None, (stem, place.group)))
        is_exact = spot.episodes and not ("mask" in own or any(map(_changes_rows, self.mapping.fields.values())))
        return EpisodeRef(
            file="" if self._tree.is_file else place.name,
            start=start,
            length=spot.stop - start if is_exact else -1,
            split=next(splits, place.parts.get("split", DEFAULT_SPLIT)),
            name=f"{name}_{spot.position}" if spot.episodes else name,
            detail=spot,
        )

    def _recording(self, place: Place) -> Recording:
        return Recording(self._tree, place, self.mapping.own.get("attributes"))

    def _sample(self, spot: Spot) -> _Sample:
        sample = _Sample({}, {}, {}, recording := self._recording(spot.place))
        given = self.mapping.fields

        def add_field(entry: Entry, is_wild: bool, name: str, origin: Any) -> None:
            is_rowless = is_wild and not origin.keys() & SEQUENCE_KEYS and not recording.peek(origin).shape
            if not (is_wild and (is_rowless or name in given or name in sample.entries)):
                series = recording.series(name, origin)
                recording.claim(recording.beside(origin, origin[key]) for key in origin.keys() & rows.PLACING)
                sample.series[name] = series
                sample.entries[name] = replace(entry, name=name, own=origin)

        def add_attribute(is_wild: bool, name: str, origin: Any) -> None:
            if not (is_wild and (name in self._attributes or name in sample.attributes or name in sample.entries)):
                recording.attribute(origin)
                sample.attributes[name] = origin

        with error_context(self._tree.root / spot.place.name):
            with error_context(field="mask"):
                recording.claim([self.mapping.own["mask"]] if "mask" in self.mapping.own else [])
            if "cut" in self.mapping.own:
                recording.claim(self._cut_origins())
            for name, entry in given.items():
                _for_each(recording, name, dict(entry.own), entry.optional, partial(add_field, entry))
            for name, origin in self._attributes.items():
                _for_each(recording, name, origin, isinstance(origin, dict) and origin.get("optional"), add_attribute)
        return sample

    def _stated_fps(self, recording: Recording) -> float | None:
        fps = self.mapping.own.get("fps")
        if not isinstance(fps, dict):
            return fps
        with error_context(field="fps"):
            value = recording.node(fps).values()
            if value.size != 1 or value.dtype.kind not in "iuf" or not 0 < value.item() < np.inf:
                raise DataError(f"the rate is {str(value)[:40]}, and not a number above 0.", code=Code.UNFIT)
        return float(str(value.ravel()[0]))

    def _rate(self, sample: _Sample) -> float | None:
        mapping = self.mapping
        timed = [key for key, s in sample.series.items() if s.times is not None or "rate" in mapping.fields[key].own]
        if mapping.clock and mapping.clock not in sample.series:
            raise mapping.mistake(f"clock names a field. {unknown_name('field', mapping.clock, sample.series)}")
        if mapping.clock and mapping.clock not in timed:
            raise mapping.mistake("it is the clock, and has no time. Give it time or rate.", mapping.clock)
        if timed and not (mapping.clock or mapping.fps):
            raise mapping.mistake(f'some fields have times, so give fps, or clock = "{timed[0]}", above [fields].')
        if timed and self._stored.alignment is not Alignment.TRANSITIONS:
            raise mapping.mistake("alignment is for fields that are matched by row, and some have times. Remove it.")
        for key in (key for key, entry in mapping.fields.items() if entry.sync != "hold" and not timed):
            raise mapping.mistake("sync is for fields with times. Give it time or rate.", key)
        if mapping.fps or not mapping.clock:
            return mapping.fps
        times = sample.series[mapping.clock].times
        return mapping.fields[mapping.clock].own["rate"] if times is None else sync.usual_rate(times)

    def _lacking_final_row(self, sample: _Sample) -> dict[str, Role | None]:
        entries = self.mapping.fields
        stepped = {key: s for key, s in sample.series.items() if s.column.shape and not rows.is_placed(entries[key])}
        most = max((len(series.column) for series in stepped.values()), default=0)
        roles = {key: self._described(key, series.spec, entries[key]).role for key, series in stepped.items()}
        return {k: role for k, role in roles.items() if len(stepped[k].column) < most and role is not Role.OBSERVATION}

    def _usual_starts(self, spots: list[Spot], sample: _Sample) -> dict[str, int]:
        """For the fields in which a trim or a rate would hide that the first files are missing."""
        starts = {}
        for key, entry in self.mapping.fields.items():
            if sample.series[key].steps is not None and (self.mapping.own.get("trim") or "rate" in entry.own):
                found = []
                for spot in spots:
                    with catch_data_error():
                        found.append(self._recording(spot.place).steps(entry.own))
                if (start := rows.usual_start(steps for steps in found if steps is not None)) is not None:
                    starts[key] = start
        return starts

    def _attribute_fields(self, refs: list[EpisodeRef]) -> dict[str, Field]:
        """Parts are known for all episodes, and the other attributes for a few."""
        scan, spots = AttributeScan(), [ref.detail for ref in refs if not ref.problem]
        for spot in spots[:: -(-len(spots) // _SAMPLED)] if self._attributes else ():
            with catch_data_error():
                scan.add(_own_share(self._read_attributes(self._recording(spot.place)), spot))
        fields, taken = scan.fields(), {*self.mapping.fields, *self.mapping.following}
        for key in fields.keys() & taken:
            raise self.mapping.mistake("it is both a field and an attribute. Rename one.", key)
        taken |= {*fields, *[TASK] * (self.mapping.task is not None)}
        for part in (part for part in spots[0].place.parts if part != "split"):
            texts = {spot.place.parts[part] for spot in spots}
            is_number = part != TASK and all(text.isascii() and text.isdecimal() and len(text) < 19 for text in texts)
            self._parts[part] = name = f"{part}_name" if part in taken else part
            fields[name] = infer_field(name, Field("int64" if is_number else "string"), unnamed=None)
        has_task = self.mapping.task is not None or any(
            infer_field(key, spec).role is Role.TASK for key, spec in self._stored.fields.items()
        )
        return {
            key: replace(spec, role=None) if has_task or spec.role is not Role.TASK else spec
            for key, spec in fields.items()
        }

    def _notes(self, refs: list[EpisodeRef], sample: _Sample) -> abc.Iterator[Note]:
        own = self.mapping.own
        for key, entry in self.mapping.fields.items():
            if self._stored.fields[key].swapped or (entry.own.get("order") == "bgr" and "raw_order" not in entry.own):
                yield Note(Kind.INFO, "colour-order", key, "red and blue are stored exchanged, and are put right")
            if "rate" in entry.own:
                text = "has no times, so its rows are taken as {rate:g} a second from the start of the recording"
                yield Note(Kind.INFO, "even-rows", key, text, rate=entry.own["rate"])
            if "index" in entry.own:
                yield Note(Kind.INFO, "held", key, "keeps each value until the next row that its index names")
        if "mask" in own:
            yield Note(Kind.EDIT, "masked", "", "only the rows that the mask marks are kept")
        if own.get("cut", {}).keys() & {"ranges", "offsets"}:
            yield Note(Kind.INFO, "cut", "", "rows that lie in none of cut's ranges are not read")
        if any(s.times is not None or "rate" in sample.entries[key].own for key, s in sample.series.items()):
            timings = []
            for ref in (ref for ref in refs[:_SAMPLED] if not ref.problem):
                with catch_data_error():
                    synced = self._episode(ref)[1]
                    timings += [{key: timing for key, timing in synced.timings.items() if key}] if synced else []
            scope = f"in {len(timings)} of {len(refs)} episodes" if len(timings) < len(refs) else ""
            yield from sync.timing_notes(timings, scope)

    def _read_attributes(self, recording: Recording) -> dict[str, Any]:
        values = {}
        for name, origin in self._attributes.items():
            with _unless_absent(isinstance(origin, dict) and origin.get("optional")), error_context(field=name):
                values[name] = recording.attribute(origin)
        return values

    def _cut_origins(self) -> list[Any]:
        return [value for value in self.mapping.own["cut"].values() if not isinstance(value, bool)]

    def _line_up(self, recording: Recording, series: dict[str, Series]) -> rows.Rows:
        if "cut" in self.mapping.own:
            recording.claim(self._cut_origins())
        return rows.line_up(recording, self.mapping, series, self._short, self._starts)

    def _read_place(self, place: Place) -> _Read:
        recording, series, unreadable = self._recording(place), {}, dict[str, Column]()
        for key, entry in self.mapping.fields.items():
            with catch_data_error() as damage, parsing(field=key):
                series[key] = recording.series(key, entry.own, self._stored.fields[key])
            if damage.error:  # So that --drop saves the others, unless its times decide their rows.
                if _changes_rows(entry):
                    raise damage.error
                unreadable[key] = Unreadable(damage.error)
        if unreadable and not any(found.column.shape for found in series.values()):
            raise next(column.error for column in unreadable.values() if isinstance(column, Unreadable))
        if (fps := self._stated_fps(recording)) != self.mapping.fps:
            problem = f"its rate is {fps}, and that of the others {self.mapping.fps}. Convert each rate apart."
            raise DataError(problem, code=Code.UNFIT)
        lined_up, attributes = self._line_up(recording, series), self._read_attributes(recording)
        texts = {key: str(found.column[()]) for key, found in series.items() if key not in lined_up.columns}
        task = recording.text(self.mapping.task or "")
        left = *recording.left, *items("key", (key for key in recording.unused() if key not in self._unmapped))
        return _Read(lined_up, texts, unreadable, attributes, task, left)

    def _episode(self, ref: EpisodeRef) -> tuple[EpisodeData, sync.Synced | None, str]:
        spot: Spot = ref.detail
        if spot.episodes:
            read = self._made.get((spot.place.name, spot.place.group), partial(self._read_place, spot.place))
            lined_up = rows.cut(read.rows, ref.start, spot.stop, spot.total, "ranges" in self.mapping.own["cut"])
        else:
            lined_up = (read := self._read_place(spot.place)).rows
        episode, synced = rows.episode_of(lined_up, self.mapping, self._stored.fields)
        texts = {key: np.full(len(episode), text, object) for key, text in read.texts.items()}
        columns = {**episode.columns, **texts, **read.unreadable}
        attributes, specs = _own_share(read.attributes, spot), self._stored.attributes
        for part, name in self._parts.items():
            attributes[name] = np.int64(spot.place.parts[part]) if specs[name].is_numeric else spot.place.parts[part]
        for name, value in attributes.items():  # JSON writes 1.0 as 1.
            if name in specs and specs[name].dtype == "float64" and np.asarray(value).dtype == np.int64:
                attributes[name] = as_floats(np.asarray(value))[()]
        columns = {key: columns[key] for key in self._stored.fields}
        return (
            replace(episode, columns=columns, attributes=as_scanned(attributes, specs), left=read.left),
            synced,
            read.task,
        )

    def read_mapped(self, ref: EpisodeRef) -> EpisodeData:
        episode, synced, task = self._episode(ref)
        clock, fps = self.mapping.clock, self.schema.fps
        rate = synced.timings[clock].rate if synced and clock else None
        if clock and rate and fps and not 1 / _RATES_APART < rate / fps < _RATES_APART:
            text = "is the clock, and runs at another rate than the dataset's {fps:g} steps a second"
            episode = episode.with_notes(Note(Kind.WARNING, "clock-rate", clock, text, fps=fps))
        return episode if self.mapping.task is None else replace(episode, name=task)

    def task_of(self, ref: EpisodeRef, episode: EpisodeData) -> str:
        return episode.name  # Where read_mapped left it. The view names the episode afterwards.

    def left(self) -> list[Item]:
        return items("node", self._beyond_groups if self.is_shipped else ())

    def mapped_files(self) -> list[Path]:
        return self._made.get("files", self._list_files)

    def _list_files(self) -> list[Path]:
        """What is missing is reported by the episode that needs it."""
        own, names = self.mapping.own, dict[str, None]()
        origins = [*(entry.own for entry in self.mapping.fields.values()), *self._attributes.values()]
        origins += [own.get("mask"), own.get("fps"), *own.get("cut", {}).values()]
        origins = [origin for origin in origins if isinstance(origin, abc.Mapping)]
        origins += [inner for origin in origins for inner in origin.values() if isinstance(inner, dict)]
        origins = [origin for origin in origins if origin.keys() & {*FILE_KEYS, "paths"}]
        for file in find_places(self._tree, self.mapping):
            names |= {} if file.is_folder else {file.name: None}
            with catch_data_error():
                has_groups = "groups" in own and origins
                for place in find_groups(self._tree, file, own["groups"])[0] if has_groups else [file]:
                    recording = self._recording(place)
                    for origin in origins:
                        with catch_data_error():
                            names |= dict.fromkeys(recording.files(origin))
        files = [path for name in names if (path := self._tree.root / name).is_file()]
        if not (linking := [file for file in files if has_suffix(file, *hdf5.SUFFIXES)]):
            return files
        from episodio.containers.hdf5_confined import linked_files

        return list(dict.fromkeys([*files, *linked_files(linking)]))


def _schema_of(series: dict[str, Series]) -> Schema:
    return Schema({key: found.spec for key, found in series.items()})


def _changes_rows(entry: Entry) -> bool:
    return bool(entry.own.keys() & {"time", "rate", "index"}) or "time" in patterns.part_names(
        entry.own.get("files", "")
    )


def _own_share(values: dict[str, Any], spot: Spot) -> dict[str, Any]:
    """Of a file that is cut, a list with an item for each episode gives each its own."""

    def own(value: Any) -> Any:
        value = value[spot.position] if spot.episodes and np.shape(value)[:1] == (spot.episodes,) else value
        is_wordings = np.ndim(value) and (value.dtype == object or not value.size)  # Their number varies.
        return json.dumps(value.tolist(), ensure_ascii=False) if is_wordings else value

    return {name: own(value) for name, value in values.items()}


def _for_each(recording: Recording, name: str, origin: Any, optional: Any, add: abc.Callable[..., None]) -> None:
    """For the entry, or for each one that its wildcards make."""
    wild = patterns.part_names(name) if isinstance(origin, dict) else []
    with _unless_absent(optional), parsing(field=name):
        for parts in list(recording.wildcards(wild, origin)) if wild else [{}]:
            with _unless_absent(optional):
                add(bool(wild), patterns.as_text(patterns.fill(name, parts)), with_parts(origin, parts))


@contextmanager
def _unless_absent(optional: Any) -> abc.Iterator[None]:
    try:
        yield
    except DataError as error:
        if not (optional and error.code is Code.MISSING):
            raise


@contextmanager
def _as_mistake(mapping: Mapping, entry: str = "") -> abc.Iterator[None]:
    """What no sampled episode has, or can give, is the mapping's fault and not the data's."""
    try:
        yield
    except DataError as error:
        if error.code not in (Code.MISSING, Code.UNFIT) or mapping.file == SHIPPED or error.has_cure:
            raise
        raise mapping.mistake(
            f"{error.file}: {error.problem}" if error.file else error.problem, error.field or entry
        ) from None
    except UsageError as error:
        raise (error if isinstance(error, Mistake) or not entry else mapping.mistake(error, entry)) from None
