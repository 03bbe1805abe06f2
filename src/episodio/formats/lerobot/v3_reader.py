"""Reading LeRobot v3.0, whose episodes share data files and videos."""

from collections import Counter
from collections.abc import Iterable, Iterator
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.video.track import Span, Track
from episodio.containers.arrow import common_type, to_objects
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.bookkeeping import numbered_tasks, repaired
from episodio.formats.lerobot.features import DECLARED, declared_shape
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing, Tasks
from episodio.model.errors import DataError, catch_data_error, listing, parsing, parsing_metadata
from episodio.model.inventory import items
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.cache import LruCache
from episodio.storage.files import inside


class Period(NamedTuple):
    """Where an episode lies in one camera's videos, in seconds."""

    file: str
    start: float
    stop: float | None
    next_start: float | None  # Of the following episode in that file.


class LeRobotReader(BaseReader):
    format = "lerobot"
    major = "v3."

    def __init__(self, path: Path, info: dict[str, Any] | None = None) -> None:
        super().__init__(path, info)
        self._scans, self._unlisted = LruCache(1), LruCache(1)

    def _loaded(self, folder: str) -> tuple[list[str], list[str]]:
        return layout.loaded_files(self.path, folder)

    def list_episodes(self) -> Listing:
        folder, (lists, others) = self.path / layout.EPISODES_FOLDER, self._loaded(layout.EPISODES_FOLDER)
        if not lists:
            raise DataError("the list of episodes is missing. Restore it from a good copy.", folder)
        columns, kinds = _read_columns([self.path / name for name in lists])
        with parsing_metadata(folder):
            count = len(columns.get("episode_index", ()))
            if not count:
                return Listing(EpisodeTable.of(0), {}, {})
            files = self._file_names(columns, "data", self.info.get("data_path") or layout.V3_DATA_PATH)
            rows, lengths = (np.array(_needed(columns, name), np.int64) for name in ("dataset_from_index", "length"))
            indexes, faults = list(map(int, columns["episode_index"])), list(_row_faults(columns, rows, lengths))
            first_rows: dict[str, int] = {}
            for file, row in zip(files, rows.tolist(), strict=True):
                first_rows[file] = min(row, first_rows.get(file, row))
            starts = rows - [first_rows[file] for file in files]
            for file in first_rows:
                inside(self.path, file)
            if set(self._loaded("data")[0]).difference(files):
                faults += self._move(indexes, files, starts, lengths)
            if not all(map(layout.LOADED.fullmatch, first_rows)) or files != sorted(files):
                faults.append("the data files are not in data/*/ in the order of their episodes")
            periods, file_rows = [self._periods(columns, key) for key in self.videos], Counter[str]()
            for file, length in zip(files, lengths.tolist(), strict=True):
                file_rows[file] += length
            tasks = map(layout.listed_tasks, columns.get("tasks", [None] * count))
            entries = [
                Entry(index, own, tuple(videos), file_rows=file_rows[file])
                for index, own, file, *videos in zip(indexes, tasks, files, *periods, strict=True)
            ]
            for key, own in zip(self.videos, periods, strict=True):
                faults += self._period_faults(key, own, lengths)
        extras = {name: values for name, values in columns.items() if not layout.OWN_EPISODE_COLUMN.fullmatch(name)}
        table = EpisodeTable.of(count, file=files, start=starts, length=lengths, detail=entries)
        return Listing(table, extras, kinds, faults, items("file", others))

    def _move(self, indexes: list[int], files: list[str], starts: np.ndarray, lengths: np.ndarray) -> list[str]:
        """LeRobot's loader never looks at the file numbers, so a dataset works for it when they are wrong."""
        moved = []
        for n, index in enumerate(indexes):
            if (place := self._place_of(index, lengths[n])) and place[0] != files[n]:
                files[n], starts[n] = place
                moved.append(index)
        return [f"meta/episodes names the wrong data file for episodes {listing(moved)}"] * bool(moved)

    def _place_of(self, index: int, length: int) -> tuple[str, int] | None:
        """Where the data files have the episode, if that is one run of rows, of this length."""
        runs = self._scans.get("runs", self._find_runs).get(index, [])
        return runs[0][:2] if len(runs) == 1 and runs[0][2] == length else None

    def _find_runs(self) -> dict[int, list[tuple[str, int, int]]]:
        runs: dict[int, list[tuple[str, int, int]]] = {}
        for name in self._loaded("data")[0]:
            with catch_data_error(), parsing(name):
                owners = self.data_file(name).table(["episode_index"])["episode_index"].to_numpy()
                starts = np.flatnonzero(np.r_[True, owners[1:] != owners[:-1]]).tolist()
                for start, stop in zip(starts, [*starts[1:], len(owners)], strict=True):
                    runs.setdefault(int(owners[start]), []).append((name, start, stop - start))
        return runs

    def _period_faults(self, key: str, periods: list[Period | None], lengths: np.ndarray) -> Iterator[str]:
        """Only a start that is no whole frame makes us open the video. An end is often one frame short."""
        fps, known = self.info["fps"], [(p, n) for p, n in zip(periods, lengths.tolist(), strict=True) if p]
        if any(p.stop is not None and not -1.5 < (p.stop - p.start) * fps - length < 0.5 for p, length in known):
            yield f"the from_timestamp and to_timestamp of {key} do not span an episode's length"
        for period, _ in known:
            if abs(period.start - round(period.start * fps) / fps) > layout.TIME_TOLERANCE:
                with catch_data_error(), parsing(period.file):
                    track = self._track(inside(self.path, period.file))
                    if np.abs(track.first_time + track.times - period.start).min() > layout.TIME_TOLERANCE:
                        yield f"a from_timestamp of {key} lies between two frames"
                return

    def _file_names(self, columns: dict[str, list[Any]], prefix: str, template: str, key: str = "") -> list[str]:
        places = list(zip(*(_needed(columns, f"{prefix}/{name}_index") for name in ("chunk", "file")), strict=True))
        names = {
            (c, f): layout.fill(template, chunk_index=int(c), file_index=int(f), video_key=key) for c, f in set(places)
        }
        return [names[place] for place in places]

    def _periods(self, columns: dict[str, list[Any]], key: str) -> list[Period | None]:
        """Each camera has file numbers of its own."""
        prefix, count = f"videos/{key}", len(columns["episode_index"])
        places = {
            name: columns.get(name, [None] * count)
            for name in (f"{prefix}/{end}" for end in ("chunk_index", "file_index", "from_timestamp"))
        }
        known = [
            n for n, row in enumerate(zip(*places.values(), strict=True)) if all(v is not None and v == v for v in row)
        ]
        filled = {
            name: [value if value and value == value else 0 for value in values] for name, values in places.items()
        }
        files = self._file_names(filled, prefix, self.info.get("video_path") or layout.V3_VIDEO_PATH, key)
        starts, stops = filled[f"{prefix}/from_timestamp"], columns.get(f"{prefix}/to_timestamp")
        periods: list[Period | None] = [None] * count
        following: dict[str, float] = {}
        for n in sorted(known, key=starts.__getitem__)[::-1]:
            periods[n] = Period(files[n], starts[n], stops[n] if stops else None, following.get(files[n]))
            following[files[n]] = starts[n]
        return periods

    def list_tasks(self) -> Tasks:
        with parsing_metadata(path := self.path / layout.TASKS_TABLE):
            rows = ParquetRows(path)
            table, column = rows.table(rows.names), "task" if "task" in rows.names else "__index_level_0__"
            numbers, faults = table["task_index"].to_pylist(), []
            texts = numbered_tasks(zip(numbers, table[column].to_pylist(), strict=True))
            if numbers != list(range(len(numbers))):
                faults.append(
                    "LeRobot finds a task by its row in tasks.parquet, where task_index is not in order from 0"
                )
            if (rows.schema.pandas_metadata or {}).get("index_columns") != [column]:
                faults.append("the texts in tasks.parquet are not its pandas index, so LeRobot gives numbers for them")
        others = [name for name in rows.names if name not in ("task_index", column, "__index_level_0__")]
        return Tasks(texts, faults, items("column", (f"{layout.TASKS_TABLE}/{name}" for name in others)))

    def is_missing_episodes(self, listed: int) -> bool:
        return True

    def find_rows(self, ref: EpisodeRef) -> tuple[ParquetRows, EpisodeRef, list[Note]]:
        with catch_data_error() as damage:
            rows = self.data_file(ref.file)
            _require_rows(rows, ref)
        if not damage.error:
            return rows, ref, self._unlisted_rows(ref.file) if len(rows) > ref.detail.file_rows else []
        if not (place := self._place_of(ref.detail.episode_index, ref.length)):
            raise damage.error
        moved = repaired("meta/episodes puts the episode's rows elsewhere than the data files have them")
        return self.data_file(place[0]), ref._replace(file=place[0], start=place[1]), [moved]

    def _unlisted_rows(self, file: str) -> list[Note]:
        def by_file() -> dict[str, list[int]]:
            listed = {entry.episode_index for entry in self.list_episodes().table.columns["detail"]}
            found: dict[str, list[int]] = {}
            for index, runs in self._scans.get("runs", self._find_runs).items():
                for name, _, _ in () if index in listed else runs:
                    found.setdefault(name, []).append(index)
            return found

        unlisted = [] if self._incomplete else self._unlisted.get("files", by_file).get(file, [])
        fault = f"{file} has rows of episodes that are not listed ({listing(unlisted)})"
        return [repaired(fault, Kind.LOSS)] * bool(unlisted)

    def column_faults(self, rows: ParquetRows) -> Iterator[str]:
        """The loader casts each file to what info.json declares."""
        declared = self.info["features"]
        if lacking := [key for key in layout.INDEX_COLUMNS if key not in rows.names]:
            yield f"the data file lacks {listing(lacking)}"
        if others := [name for name in rows.names if name not in declared and not name.startswith("__index_level_")]:
            yield f"info.json does not declare the columns {listing(others)}"
        for key, spec in self.schema.fields.items():
            is_array = spec.is_numeric and not spec.encoding and spec.hints.get(DECLARED)
            if is_array and prod(declared_shape(declared[key])) != prod(spec.fixed_shape):
                yield f"info.json gives {key} the shape {declared[key].get('shape')}, but it is {spec}"

    def _track(self, path: Path) -> Track:
        return self._tracks.get(path, lambda: Track.open(path))

    def video_start(self, key: str, entry: Entry) -> float:
        return float(entry.videos[self.videos.index(key)].start)

    def video_files(self, key: str, entries: Iterable[Entry]) -> set[Path]:
        periods = (entry.videos[self.videos.index(key)] for entry in entries)
        return {inside(self.path, name) for name in {period.file for period in periods if period}}

    def video_file(self, key: str, entry: Entry) -> Path:
        period = entry.videos[self.videos.index(key)]
        return inside(self.path, period.file if period else f"videos/{key}")

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        path, period = self.video_file(key, ref.detail), ref.detail.videos[self.videos.index(key)]
        if period is None:
            raise DataError("meta/episodes does not say where this camera's frames are. Leave it out with --drop.")
        track = self._track(path)

        def frame_at(seconds: float) -> int:
            return int(np.searchsorted(track.times, seconds - 0.5 / self.info["fps"]))

        start = frame_at(period.start)
        found = (len(track) if period.next_start is None else frame_at(period.next_start)) - start
        declared = ref.length if period.stop is None else round((period.stop - period.start) * self.info["fps"])
        # Frames may be left between episodes, where one was removed, and to_timestamp is often one frame short.
        if period.next_start is not None and found > ref.length:
            found = max(declared, ref.length) if period.stop is not None else found
        if found != ref.length:
            raise DataError(
                f"the video has {found} frames from {period.start:g} s on, but the episode has {ref.length} rows. "
                "Repair the episode, or leave it out with --skip-bad."
            )
        return Span(track, start, start + found)


def _require_rows(rows: ParquetRows, ref: EpisodeRef) -> None:
    """The rows must be this episode's, and their neighbours another's."""
    start, stop = max(0, ref.start - 1), min(len(rows), ref.start + ref.length + 1)
    fits = ref.start + ref.length <= len(rows)
    if fits and start < stop and "episode_index" in rows.names:
        owned = rows.values("episode_index", start, stop).ravel() == ref.detail.episode_index
        fits = np.count_nonzero(owned) == ref.length == np.count_nonzero(owned[ref.start - start :][: ref.length])
    if not fits:
        raise DataError(
            f"meta/episodes puts the episode's {ref.length} rows at row {ref.start} of this file, "
            "but the file's own rows say otherwise. Restore the dataset from a good copy."
        )


def _row_faults(columns: dict[str, list[Any]], starts: np.ndarray, lengths: np.ndarray) -> Iterator[str]:
    order = np.argsort(columns["episode_index"], kind="stable")
    if not np.array_equal(starts[order], np.cumsum(lengths[order]) - lengths[order]):
        yield "dataset_from_index in meta/episodes is not where each episode begins"
    if columns.get("dataset_to_index") != (starts + lengths).tolist():
        yield "dataset_to_index in meta/episodes is not dataset_from_index plus length"


def _read_columns(files: list[Path]) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """All but the statistics, with null where a file lacks a column, and the type of each."""
    columns: dict[str, list[Any]] = {}
    kinds: dict[str, list[Any]] = {}
    count = 0
    for file in files:
        with parsing_metadata(file):
            rows = ParquetRows(file)
            require_within("episodes", count + len(rows))
            table = rows.table([n for n in rows.names if not n.startswith(("stats/", "__index_level_"))])
            for name in dict.fromkeys([*columns, *table.column_names]):
                values = to_objects(table[name]) if name in table.column_names else [None] * len(table)
                columns.setdefault(name, [None] * count).extend(values)
            for field in table.schema:
                kinds.setdefault(field.name, []).append(field.type)
            count += len(table)
            _needed(columns, "episode_index")
    return columns, {name: common_type(own) for name, own in kinds.items()}


def _needed(columns: dict[str, list[Any]], name: str) -> list[Any]:
    if name not in columns:
        raise DataError(f"the list of episodes has no column {name}. Restore it from a good copy.")
    return columns[name]
