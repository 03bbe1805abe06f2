"""Reading, as far as the versions agree."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from episodio.codecs.frames import EncodedFrames
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.track import Span
from episodio.containers.arrow import to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.contract.reader import Reader
from episodio.formats.lerobot import features, layout, modality
from episodio.formats.lerobot.columns import PictureFiles, TableColumn, task_texts
from episodio.model.columns import Column, Computed, objects
from episodio.model.episode import Ending, Episode, ending_from_flags
from episodio.model.errors import DataError, blame, catch_damage, listing
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.schema import TEXT, Field, Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View, locate_episode
from episodio.storage.files import entries, inside, read_json, relative_name
from episodio.storage.handles import Recent

_PROBED_FILES = 3
_OFF_THE_GRID = Note(
    Kind.LOSS, "timestamp", "is not frame / fps, as it is in the first episode, and is not carried over"
)


class Entry(NamedTuple):
    """An EpisodeRef's detail."""

    episode_index: int
    task: str  # For files without a task_index column.
    videos: tuple[Any, ...] = ()  # By camera, whatever the version needs to find its frames.
    attributes: tuple[Any, ...] = ()


class Listing(NamedTuple):
    """The list of episodes."""

    table: EpisodeTable  # Its details are Entries.
    extras: Mapping[str, list[Any]]
    extra_dtypes: Mapping[str, str | None]


class BaseReader(Reader):
    stores_splits = True
    major: ClassVar[str]
    schema: Schema

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.info = layout.read_info(path, self.major)
        self.videos, self._images = (
            [key for key, feature in self.info["features"].items() if feature["dtype"] == kind]
            for kind in ("video", "image")
        )
        self._task_columns: dict[str, str] = {}  # For a text field, the column of task numbers.
        self._incomplete = ""
        self._files, self._groups, self._tracks, self._tasks = Recent(16), Recent(8), Recent(16), Recent(1)

    @classmethod
    def detect(cls, path: Path) -> bool:
        return layout.is_v2(path) is (cls.major == "v2.")

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return layout.dataset_files(path)

    @abstractmethod
    def list_episodes(self) -> Listing: ...

    @abstractmethod
    def list_tasks(self) -> dict[int, str]: ...

    @abstractmethod
    def is_missing_episodes(self, listed: int) -> bool:
        """Given that info.json counts more than are listed."""

    @abstractmethod
    def require_rows(self, rows: ParquetRows, ref: EpisodeRef) -> None: ...

    @abstractmethod
    def video_file(self, key: str, entry: Entry) -> Path: ...

    @abstractmethod
    def video_span(self, key: str, ref: EpisodeRef) -> Span: ...

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        reader = cls(path)
        table, extras, dtypes = reader.list_episodes()
        lengths, details = table.columns["length"], list(table.columns["detail"])
        require_within("steps", int(lengths.max(initial=0)))
        indexes = np.array([entry.episode_index for entry in details], np.int64)
        if (lengths < 0).any() or len(np.unique(indexes)) < len(indexes):
            raise DataError("its list of episodes has a negative length or a repeated index. Repair the list.")
        recorded = manifest.schema if manifest else None
        attributes = list(features.episode_values(extras, recorded.attributes if recorded else {}, dtypes))
        if attributes:
            details = [entry._replace(attributes=tuple(a[2][n] for a in attributes)) for n, entry in enumerate(details)]
        table = table.updated(detail=details, split=layout.splits_of(reader.info.get("splits"), indexes))
        table = table.take(np.argsort(indexes, kind="stable")).renumbered()
        metadata = {k: v for k, v in reader.info.items() if v is not None and not layout.OWN_INFO_KEY.fullmatch(k)}
        if (path / layout.MODALITY).is_file():
            metadata[modality.KEY] = read_json(path / layout.MODALITY)
        notes = list(reader._omissions(len(table)))
        fields = reader._find_fields(table, recorded, modality.annotation_columns(metadata.get(modality.KEY)), notes)
        specs = {key: spec for key, spec, _ in attributes}
        reader.schema = Schema(fields, specs, fps=float(reader.info["fps"]), metadata=metadata)
        return View.of(reader, reader.schema, table, notes)

    def _omissions(self, listed: int) -> Iterator[Note]:
        if (counted := self.info.get("total_episodes", listed)) != listed:
            text = f"info.json counts {counted} episodes, but {listed} are listed"
            if isinstance(counted, int) and counted > listed and self.is_missing_episodes(listed):
                self._incomplete = f"{text}. Restore the list of episodes, or keep the listed ones with --skip-bad."
            yield Note(Kind.WARNING, "", f"{self.path}: {text}")
        present = (relative_name(file, self.path) for file in entries(self.path / "meta")[0])
        if unread := [name for name in present if name not in layout.META_FILES]:
            yield Note(Kind.WARNING, "", f"{self.path}: not read, and so not carried over: {listing(unread)}")

    def require_complete(self) -> None:
        if self._incomplete:
            raise DataError(self._incomplete, self.path)

    def _find_fields(
        self, table: EpisodeTable, recorded: Schema | None, annotations: list[str], notes: list[Note]
    ) -> dict[str, Field]:
        first, rows = self._first_sound(table)
        declared = self.info["features"] | {
            name: {} for name in (rows.names if rows else ()) if name not in self.info["features"]
        }
        fields = {}
        for key, feature in declared.items():
            before = recorded.fields.get(key) if recorded else None
            if key in self.videos:
                paths = list(dict.fromkeys(self.video_file(key, ref.detail) for ref in islice(table, _PROBED_FILES)))
                fields[key] = features.video_field(key, feature, features.first_stream(paths), before)
                if paths and not any(path.is_file() for path in paths):
                    notes.append(Note(Kind.WARNING, key, f"its video {paths[0]} is missing (--drop leaves it out)"))
            elif key in self._images:
                fields[key] = features.image_field(key, feature, self._first_picture(rows, key), before)
            elif key not in layout.INDEX_COLUMNS and not key.startswith("__index_level_"):
                fields[key] = features.table_field(key, feature, rows, before)
                if key in annotations and fields[key].dtype.startswith(("int", "uint")) and not fields[key].shape:
                    fields[key], self._task_columns[key] = replace(fields[key], dtype=TEXT), key
        if first and rows and self._is_off_the_grid(rows, first):
            fields["timestamp"] = features.table_field("timestamp", {}, rows, None)
        has_tasks = layout.TASK in recorded.fields if recorded else any(self.tasks().values())
        if has_tasks and layout.TASK not in fields:
            fields = {layout.TASK: Field(TEXT, role=Role.TASK), **fields}
            self._task_columns[layout.TASK] = "task_index"
        return fields

    def _first_sound(self, table: EpisodeTable) -> tuple[EpisodeRef | None, ParquetRows | None]:
        for ref in islice(table, _PROBED_FILES):
            with catch_damage(), blame(ref.file):
                rows = self._rows(ref)
                self._is_off_the_grid(rows, ref)
                return ref, rows
        return None, None

    def _first_picture(self, rows: ParquetRows | None, key: str) -> bytes | None:
        with catch_damage(), blame(key):
            return PictureFiles(self.path, rows, key, 0, 1)[0] if rows else None
        return None

    def tasks(self) -> dict[int, str]:
        return self._tasks.get("tasks", self.list_tasks)

    def _rows(self, ref: EpisodeRef) -> ParquetRows:
        rows = self._files.get(ref.file, lambda: ParquetRows(inside(self.path, ref.file), self._images, self._groups))
        self.require_rows(rows, ref)
        return rows

    def _is_off_the_grid(self, rows: ParquetRows, ref: EpisodeRef) -> bool:
        """Whether the timestamps say more than the row numbers do."""
        stored, regular = _timestamps(rows, ref), layout.frame_times(np.arange(ref.length), self.info["fps"])
        return stored is not None and not np.allclose(stored, regular, rtol=2e-7, atol=layout.TIME_TOLERANCE)

    def read(self, ref: EpisodeRef) -> Episode:
        try:
            rows, schema = self._rows(ref), self.schema
        except DataError as error:  # Several episodes share a file, so its name alone is not enough.
            raise DataError(error.problem, locate_episode(self, ref)) from error.__cause__
        columns = {key: self._column(rows, ref, key, spec) for key, spec in schema.fields.items()}
        attributes = dict(zip(schema.attributes, ref.detail.attributes, strict=True))
        is_lost = "timestamp" not in columns and self._is_off_the_grid(rows, ref)
        ending = ref.ending or self._ending(columns)
        return Episode(columns, attributes, ending, remarks=(_OFF_THE_GRID,) if is_lost else ())

    def _column(self, rows: ParquetRows, ref: EpisodeRef, key: str, spec: Field) -> Column:
        if key in self.videos:
            locate = partial(self.video_span, key, ref)
            frames = VideoFrames(locate, ref.length, spec.fixed_shape, spec.dtype, features.frame_converter(spec))
            frames.where = f"{self.video_file(key, ref.detail)}, episode {ref.number}"
            return frames
        if key in self._images:
            return EncodedFrames(partial(PictureFiles, self.path, rows, key, ref.start, ref.length), ref.length, spec)
        if key not in self._task_columns:
            return TableColumn(rows, key, ref.start, ref.length, spec)
        if key == layout.TASK and "task_index" not in rows.names:
            return objects([ref.detail.task] * ref.length)
        numbers = TableColumn(rows, self._task_columns[key], ref.start, ref.length, Field("int64"))
        return Computed(numbers, partial(task_texts, self.tasks), (), object)

    def _ending(self, columns: Mapping[str, Column]) -> Ending:
        """next.done does not say why an episode ended, unless next.truncated is there to rule out a time limit."""
        ending = ending_from_flags(columns, self.schema)
        is_told = ending is Ending.UNKNOWN and "next.truncated" in columns and len(columns.get("next.done", ()))
        return Ending.TERMINATED if is_told and np.any(columns["next.done"][-1]) else ending

    def stored_timestamps(self, ref: EpisodeRef) -> np.ndarray | None:
        with blame(locate_episode(self, ref)):
            return _timestamps(self._rows(ref), ref)

    def stored_statistics(self) -> Mapping[str, Mapping[str, Any]]:
        return read_json(self.path / layout.STATS) if (self.path / layout.STATS).is_file() else {}


def _timestamps(rows: ParquetRows, ref: EpisodeRef) -> np.ndarray | None:
    if "timestamp" not in rows.names or not ref.length:
        return None
    return to_numpy(rows.read("timestamp", ref.start, ref.start + ref.length)).reshape(ref.length)
