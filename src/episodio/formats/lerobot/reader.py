"""Reading, as far as the versions agree."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from math import prod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from episodio.codecs.frames import EncodedFrames
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.contents import Extras, extras_of
from episodio.codecs.video.track import Span
from episodio.containers.arrow import to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.base.reader import BOOKKEEPING, Reader
from episodio.formats.lerobot import bookkeeping, card, declarations, features, layout, modality, scores, subtasks
from episodio.formats.lerobot.bookkeeping import REPAIR, curable, repaired, stored_numbers
from episodio.formats.lerobot.columns import ImageFiles, TableColumn, task_texts
from episodio.formats.lerobot.video import only_with_packets
from episodio.model.columns import Column, Computed, Deferred, objects
from episodio.model.episode import Ending, EpisodeData, ending_from_flags
from episodio.model.errors import DataError, Location, catch_damage, catch_data_error, listing, parsing
from episodio.model.inventory import Item, items, unclaimed
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, TEXT, Field, Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View, locate_episode
from episodio.options.io import ReadOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import has_suffix, inside, read_json, relative_name
from episodio.storage.remote import is_remote

OPENPI_STATS = "meta/openpi/norm_stats.json"  # As --for writes them.
_PROBED_FILES = 3
_TASK_NUMBER = Field("int64")
_SURVEYED_FILES = 1000  # Of a local dataset, for the footers that tell of nulls and of lists that vary.
_IF_MISPLACED = "If the metadata is at fault, or a recorder was killed, try `episodio repair SRC -o DST`."
_OFF_THE_GRID = Note(Kind.LOSS, "off-grid", "timestamp", "is not frame / fps, as in the first episode, and is lost")


class Entry(NamedTuple):
    """An EpisodeRef's detail."""

    episode_index: int
    tasks: tuple[str, ...]  # As listed. The first is that of a file without a task_index column.
    videos: tuple[Any, ...] = ()  # By camera, whatever the version needs to find its frames.
    attributes: tuple[Any, ...] = ()
    first_row: int = 0  # In the whole dataset.
    file_rows: int = 0  # Of all the episodes that are listed in its data file, where they share one.


class Listing(NamedTuple):
    """The list of episodes."""

    table: EpisodeTable  # Its details are Entries.
    extras: Mapping[str, list[Any]]
    extra_types: Mapping[str, Any]  # Arrow's, where the list has any.
    faults: Iterable[str] = ()
    left: Iterable[Item] = ()


class Tasks(NamedTuple):
    texts: dict[int, str]
    faults: Iterable[str] = ()
    left: Iterable[Item] = ()


class BaseReader(Reader):
    stores_splits = True
    major: ClassVar[str]
    trusts_statistics: ClassVar[bool] = True  # Those that it records of each episode, which a copy then carries.
    schema: Schema

    def __init__(self, path: Path, info: dict[str, Any] | None = None) -> None:
        super().__init__(path)
        self.info = info or layout.read_info(path, self.major)
        self.videos, self._images = (
            [key for key, feature in self.info["features"].items() if feature["dtype"] == kind]
            for kind in ("video", "image")
        )
        self._task_columns: dict[str, str] = {}  # For a text field, the column of task numbers.
        self._incomplete = ""
        self._files, self._groups, self._tasks = LruCache(16), LruCache(8), LruCache(1)
        self._tracks = LruCache(16, finds_used=True)
        self._extras, self._scores, self._of_files = LruCache(16), LruCache(16), LruCache(16)
        self._left: list[Item] = []
        self._first_extras: dict[str, Extras] = {}
        self._said: set[Note] = set()  # Of the whole dataset, and so not of each episode.

    @classmethod
    def detect(cls, path: Path) -> bool:
        return layout.is_v2(path) is (cls.major == "v2.")

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return layout.dataset_files(path)

    @classmethod
    def derived_files(cls, path: Path) -> list[Path]:
        """They are read and written again. Other programs add them later, which must not void the manifest."""
        ours = [*card.unedited_in(path), *(file for file in [path / OPENPI_STATS] if file.is_file())]
        return [*scores.score_files(path), *(path / name for name in subtasks.tables_in(path)), *ours]

    def source_files(self) -> list[Path]:
        return [*super().source_files(), *self.derived_files(self.path)]

    @abstractmethod
    def list_episodes(self) -> Listing: ...

    @abstractmethod
    def list_tasks(self) -> Tasks: ...

    @abstractmethod
    def is_missing_episodes(self, listed: int) -> bool:
        """Given that info.json counts more than are listed."""

    @abstractmethod
    def find_rows(self, ref: EpisodeRef) -> tuple[ParquetRows, EpisodeRef, list[Note]]:
        """The episode's data file, its place in that, and what was wrong with the list."""

    @abstractmethod
    def video_file(self, key: str, entry: Entry) -> Path: ...

    @abstractmethod
    def video_span(self, key: str, ref: EpisodeRef) -> Span: ...

    def video_start(self, key: str, entry: Entry) -> float:
        """The time in its file at which the loader takes the episode to begin."""
        return 0

    def column_faults(self, rows: ParquetRows) -> Iterator[str]:
        if lacking := [key for key in layout.INDEX_COLUMNS if key in self.info["features"] and key not in rows.names]:
            yield f"the data file lacks {listing(lacking)}"

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        with catch_data_error() as damage:
            read_json(path / layout.INFO)
        with curable() if damage.error else nullcontext():
            reader = cls(path)
        with curable():
            return reader.view(reader.list_episodes(), manifest)

    def view(self, listed: Listing, manifest: Manifest | None) -> View:
        table, extras, kinds, faults, left = listed
        lengths, details = table.columns["length"], list(table.columns["detail"])
        require_within("steps", int(lengths.max(initial=0)))
        indexes = np.array([entry.episode_index for entry in details], np.int64)
        if (lengths < 0).any() or len(np.unique(indexes)) < len(indexes):
            raise DataError("its list of episodes has a negative length or a repeated index. Repair the list.")
        recorded, order = manifest.schema if manifest else None, np.argsort(indexes, kind="stable")
        attributes = list(features.episode_values(extras, recorded.attributes if recorded else {}, kinds))
        for n, row in zip(order.tolist(), (np.cumsum(lengths[order]) - lengths[order]).tolist(), strict=True):
            details[n] = details[n]._replace(attributes=tuple(a[2][n] for a in attributes), first_row=row)
        table = table.updated(detail=details, split=layout.splits_of(self.info.get("splits"), indexes))
        table = table.take(order).renumbered()
        metadata = {k: v for k, v in self.info.items() if v is not None and not layout.OWN_INFO_KEY.fullmatch(k)}
        if (self.path / layout.MODALITY).is_file():
            metadata[modality.KEY] = read_json(self.path / layout.MODALITY)
        self._left += left
        notes = [*map(repaired, faults), *self._list_faults(indexes, int(lengths.sum()))]
        notes += map(subtasks.only_in_lerobot, subtasks.tables_in(self.path))
        fields = self._find_fields(table, recorded, modality.annotation_columns(metadata.get(modality.KEY)), notes)
        fields = {key: modality.with_parts(key, spec, metadata.get(modality.KEY)) for key, spec in fields.items()}
        fields |= self._score_fields(indexes[order], lengths[order], notes)
        notes += self._unlisted_files(table)
        specs = {key: spec for key, spec, _ in attributes}
        self.schema = Schema(fields, specs, fps=float(self.info["fps"]), metadata=metadata)
        return View.of(self, self.schema, table, notes)

    def _list_faults(self, indexes: np.ndarray, frames: int) -> Iterator[Note]:
        listed, faults = len(indexes), []
        totals = {"episodes": listed, "frames": frames}
        if not np.array_equal(indexes, np.arange(listed)):
            faults.append("the list of episodes does not number them in order from 0")
        with catch_data_error() as damage, curable():
            tasks = self._tasks.get("tasks", self.list_tasks)
            totals["tasks"] = len(tasks.texts)
            faults += tasks.faults
            self._left += tasks.left
        if damage.error:
            yield Note(Kind.WARNING, "no-tasks", layout.TASK, "{problem}", problem=damage.error)
        counted = self.info.get("total_episodes")
        if isinstance(counted, int) and counted > listed and self.is_missing_episodes(listed):
            text = f"info.json counts {counted} episodes, but {listed} are listed"
            self._incomplete = f"{text}, as after a recorder is killed. {REPAIR} --skip-bad keeps only the listed ones."
            yield Note(Kind.WARNING, "miscounted", "", "{path}: {counts}", path=self.path, counts=text)
        else:
            faults += bookkeeping.wrong_totals(self.info, totals, are_needed=self.major == "v3.")
        yield from map(repaired, faults)

    def _unlisted_files(self, table: EpisodeTable) -> Iterator[Note]:
        present = [relative_name(file, self.path) for file in self.files(self.path)]
        claimed = {inside(self.path, name) for name in set(table.columns["file"])}
        claimed |= {file for key in self.videos for file in self.video_files(key, table.columns["detail"])}
        found = items("file", (name for name in present if not name.startswith("meta/")))
        unlisted = unclaimed(found, items("file", (relative_name(file, self.path) for file in claimed)))
        self._left += unlisted
        if loaded := [name for _, name in unlisted if has_suffix(Path(name), ".parquet") and name.count("/") == 2]:
            fault = f"LeRobot loads the rows of {listing(loaded)}, in which the list has no episode"
            text = "{fault}; converting leaves them out, and `episodio repair` takes in any whole episode"
            yield from [Note(Kind.WARNING, BOOKKEEPING, "", text, fault=fault)] * (not self._incomplete)

    def video_files(self, key: str, entries: Iterable[Entry]) -> set[Path]:
        return {self.video_file(key, entry) for entry in entries}

    def left(self) -> Iterable[Item]:
        return self._left

    def declarations(self) -> Mapping[str, Mapping[str, Any]]:
        return declarations.to_keep(self.info, self.schema, self._first_extras)

    def require_complete(self) -> None:
        if self._incomplete:
            raise DataError(self._incomplete, self.path)

    def _find_fields(
        self, table: EpisodeTable, recorded: Schema | None, annotations: list[str], notes: list[Note]
    ) -> dict[str, Field]:
        first, rows = self._first_valid(table)
        declared = self.info["features"] | {
            name: {} for name in (rows.names if rows else ()) if name not in self.info["features"]
        }
        fields, surveyed = {}, cache(partial(self._survey, table))
        for key, feature in declared.items():
            before = recorded.fields.get(key) if recorded else None
            if key in self.videos:
                paths = list(dict.fromkeys(self.video_file(key, ref.detail) for ref in islice(table, _PROBED_FILES)))
                fields[key] = features.video_field(key, feature, features.first_stream(paths), before)
                if paths and not any(path.is_file() for path in paths):
                    text = "its video {file} is missing (--drop leaves it out)"
                    notes.append(Note(Kind.WARNING, "missing-video", key, text, file=paths[0]))
                self._first_extras[key] = self._extras_of(paths[0]) if paths else Extras()
                self._said.update(said := only_with_packets(key, self._first_extras[key]))
                notes += said
            elif key in self._images:
                fields[key] = features.image_field(key, feature, self._first_image(rows, key), before)
            elif key not in layout.INDEX_COLUMNS and not key.startswith("__index_level_"):
                fields[key] = spec = features.table_field(key, feature, rows, before)
                if key in annotations and spec.dtype.startswith(("int", "uint")) and not spec.shape:
                    fields[key], self._task_columns[key] = replace(spec, dtype=TEXT), key
                elif OPAQUE in (spec.dtype, before and before.dtype) or self._is_irregular(key, spec, table, surveyed):
                    fields[key] = features.opaque_field(key, feature, surveyed())
        if first and rows and self._is_off_the_grid(rows, first):
            fields["timestamp"] = features.table_field("timestamp", {}, rows, None)
        has_tasks = True  # Unless the list can be read, and says otherwise.
        with catch_data_error():
            has_tasks = layout.TASK in recorded.fields if recorded else any(self.tasks().values())
        if has_tasks and layout.TASK not in fields:
            fields = {layout.TASK: Field(TEXT, role=Role.TASK), **fields}
            self._task_columns[layout.TASK] = "task_index"
        return fields

    def _survey(self, table: EpisodeTable) -> list[ParquetRows]:
        names, files = list(dict.fromkeys(table.columns["file"])), []
        for name in names[: _PROBED_FILES if is_remote(self.path) else _SURVEYED_FILES]:
            with catch_data_error(), parsing(name):
                files.append(self.data_file(name))
        return files

    def _is_irregular(self, key: str, spec: Field, table: EpisodeTable, files: Callable[[], list[ParquetRows]]) -> bool:
        """Whether it has nulls, or lists of varying length, by nature. In one episode's action they are damage."""
        if spec.role is None and not key.startswith("next."):
            return any(rows.has_gaps(key, prod(spec.fixed_shape)) for rows in files())
        is_irregular = False
        for ref in islice(table, _PROBED_FILES):
            with catch_data_error(), parsing(ref.file):
                rows, ref, _ = self.find_rows(ref)
                if not rows.has_gaps(key, prod(spec.fixed_shape)):
                    return False
                values = rows.read(key, ref.start, ref.start + max(1, ref.length))
                with catch_data_error():
                    to_numpy(values)
                    return False
                is_irregular = True
        return is_irregular

    def _score_fields(self, indexes: np.ndarray, lengths: np.ndarray, notes: list[Note]) -> dict[str, Field]:
        fields = {}
        for file in scores.score_files(self.path):
            with catch_damage() as damage:
                spec = scores.score_field(self.path, file, indexes, lengths)
                fields[spec.label] = spec
            if damage.error:
                name, text = relative_name(file, self.path), "this score is not carried over: {problem}"
                notes.append(Note(Kind.LOSS, "stale-scores", name, text, problem=damage.error.problem))
        return fields

    def _first_valid(self, table: EpisodeTable) -> tuple[EpisodeRef | None, ParquetRows | None]:
        for ref in islice(table, _PROBED_FILES):
            with catch_data_error(), parsing(ref.file):
                rows, ref, _ = self.find_rows(ref)
                self._is_off_the_grid(rows, ref)
                return ref, rows
        return None, None

    def _first_image(self, rows: ParquetRows | None, key: str) -> bytes | None:
        with catch_data_error(), parsing(key):
            return ImageFiles(self.path, rows, key, 0, 1)[0] if rows else None
        return None

    def tasks(self) -> dict[int, str]:
        with curable():
            return self._tasks.get("tasks", self.list_tasks).texts

    def tasks_in_order(self) -> list[str]:
        return [text for _, text in sorted(self.tasks().items())]

    def data_file(self, name: str) -> ParquetRows:
        return self._files.get(name, lambda: ParquetRows(inside(self.path, name), self._images, self._groups))

    def _extras_of(self, video: Path) -> Extras:
        """A video that cannot be read is an error only once its frames are wanted."""
        with catch_data_error(), parsing(video):
            return self._extras.get(video, partial(extras_of, video))
        return Extras()

    def _is_off_the_grid(self, rows: ParquetRows, ref: EpisodeRef) -> bool:
        """Whether the timestamps say more than the row numbers do."""
        stored, regular = _timestamps(rows, ref), layout.frame_times(np.arange(ref.length), self.info["fps"])
        if stored is None or not np.count_nonzero(stored != regular.astype(np.float32)):
            return False
        return not np.allclose(stored, regular, rtol=2e-7, atol=layout.TIME_TOLERANCE)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        with curable(), parsing():
            (rows, ref, notes), schema = self.find_rows(ref), self.schema
        columns = {key: self._column(rows, ref, key, spec) for key, spec in schema.fields.items()}
        attributes = dict(zip(schema.attributes, ref.detail.attributes, strict=True))
        faults, left = self._of_files.get(rows.path, partial(self._unlike_the_schema, rows))
        notes += map(repaired, (*bookkeeping.row_faults(rows, ref), *faults))
        notes += self._task_faults(rows, ref)
        if "timestamp" not in columns and self._is_off_the_grid(rows, ref):
            notes.append(_OFF_THE_GRID)
        for key in self.videos:
            extras = self._extras_of(self.video_file(key, ref.detail))
            notes += [note for note in only_with_packets(key, extras) if note not in self._said]
            left += tuple(Item("stream", f"{key}/{name}") for name in extras.other_streams)
        ending = ref.ending or self._ending(columns)
        return EpisodeData(columns, attributes, ending, left=left, notes=tuple(notes))

    def _unlike_the_schema(self, rows: ParquetRows) -> tuple[list[str], tuple[Item, ...]]:
        """A data file's faults, and its columns that are left."""
        found = items("column", (name for name in rows.names if not name.startswith("__index_level_")))
        claimed = items("column", {*self.schema.fields, *layout.INDEX_COLUMNS}.difference(self.videos))
        return list(self.column_faults(rows)), tuple(unclaimed(found, claimed))

    def _task_faults(self, rows: ParquetRows, ref: EpisodeRef) -> list[Note]:
        """The loader goes by the rows, and so do we."""
        listed, used = set(ref.detail.tasks), {}
        with catch_data_error() as damage:  # It shows when the task is read.
            for column in self._task_columns.values() if listed and ref.length else ():
                if (numbers := stored_numbers(rows, ref, column)) is not None:
                    used[column] = set(task_texts(self.tasks, numbers))
        if damage.error or not listed or not ref.length or layout.TASK not in self._task_columns:
            return []
        if not used.setdefault("task_index", {ref.detail.tasks[0]}) <= listed:
            return [repaired("the list of episodes gives another task than the rows' task_index does")]
        text = "the list of episodes has tasks that no row names, which are not carried over"
        return [Note(Kind.LOSS, "unused-tasks", layout.TASK, text)] * bool(listed.difference(*used.values()))

    def _column(self, rows: ParquetRows, ref: EpisodeRef, key: str, spec: Field) -> Column:
        if key in self.videos:
            locate = partial(self._located, key, ref)
            frames = VideoFrames(locate, ref.length, spec.fixed_shape, spec.dtype, features.frame_converter(spec))
            frames.where = Location(self.video_file(key, ref.detail))
            return frames
        if key in self._images:
            return EncodedFrames(partial(ImageFiles, self.path, rows, key, ref.start, ref.length), ref.length, spec)
        if features.SCORES in spec.hints:
            return Deferred(
                partial(self._scores_of, spec.hints[features.SCORES].name, rows, ref), (ref.length,), object
            )
        if key not in self._task_columns:
            return TableColumn(rows, key, ref.start, ref.length, spec)
        if key == layout.TASK and "task_index" not in rows.names:
            return objects([(*ref.detail.tasks, "")[0]] * ref.length)
        numbers = TableColumn(rows, self._task_columns[key], ref.start, ref.length, _TASK_NUMBER)
        return Computed(numbers, self._task_texts, (), object)

    def _task_texts(self, numbers: Any) -> np.ndarray:
        with curable():
            return task_texts(self.tasks, numbers)

    def _located(self, key: str, ref: EpisodeRef) -> Span:
        with curable(_IF_MISPLACED) if self.major == "v3." else nullcontext():
            return self.video_span(key, ref)

    def _scores_of(self, name: str, rows: ParquetRows, ref: EpisodeRef) -> np.ndarray:
        found, frames = self._scores.get(name, partial(scores.Scores, self.path / name)), np.arange(ref.length)
        if found.is_by_frame:
            return found.of(scores.frame_keys(ref.detail.episode_index, frames))
        numbers = stored_numbers(rows, ref, "index")
        return found.of(frames + ref.detail.first_row if numbers is None else numbers)

    def _ending(self, columns: Mapping[str, Column]) -> Ending:
        """next.done does not say why an episode ended, unless next.truncated is there to rule out a time limit."""
        with catch_data_error(), parsing(self.path):  # A damaged flag is an error only if it is kept.
            ending = ending_from_flags(columns, self.schema)
            is_told = ending is Ending.UNKNOWN and "next.truncated" in columns and len(columns.get("next.done", ()))
            return Ending.TERMINATED if is_told and np.any(columns["next.done"][-1]) else ending
        return Ending.UNKNOWN

    def loader_faults(self, ref: EpisodeRef) -> Iterator[tuple[str, str]]:
        with parsing(locate_episode(self, ref)):
            rows, ref, _ = self.find_rows(ref)
            for key in self.videos:
                span, start = self.video_span(key, ref), self.video_start(key, ref.detail)
                if fault := bookkeeping.mistimed(span, start, self.info["fps"]):
                    yield key, fault
            if self.major == "v3." and self.videos and self._is_off_the_grid(rows, ref):  # GR00T's v2 is often so.
                yield "timestamp", "is not frame / fps, so LeRobot finds another frame of the video or none"

    def stored_timestamps(self, ref: EpisodeRef) -> np.ndarray | None:
        with parsing(locate_episode(self, ref)):
            return _timestamps(*self.find_rows(ref)[:2])

    def stored_statistics(self) -> Mapping[str, Mapping[str, Any]]:
        with curable("`episodio repair SRC -o DST` makes the statistics anew."):
            return read_json(self.path / layout.STATS) if (self.path / layout.STATS).is_file() else {}


def _timestamps(rows: ParquetRows, ref: EpisodeRef) -> np.ndarray | None:
    if "timestamp" not in rows.names or not ref.length:
        return None
    return rows.values("timestamp", ref.start, ref.start + ref.length).reshape(ref.length)
