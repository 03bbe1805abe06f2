"""Reading LeRobot v3.0, whose episodes share data files and videos."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.video.track import Span, Track
from episodio.containers.arrow import element_dtype, to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing
from episodio.model.errors import DataError, blame
from episodio.model.limits import require_within
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import files_under, inside

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


class Period(NamedTuple):
    """Where an episode lies in one camera's videos, in seconds."""

    file: str
    start: float
    stop: float | None
    next_start: float | None  # Of the following episode in that file.


class LeRobotReader(BaseReader):
    format = "lerobot"
    major = "v3."

    def list_episodes(self) -> Listing:
        folder = self.path / layout.EPISODES_FOLDER
        columns, dtypes = _read_columns(folder)
        with blame(folder):
            count = len(columns.get("episode_index", ()))
            if not count:
                return Listing(EpisodeTable.of(0), {}, {})
            files = self._file_names(columns, "data", self.info.get("data_path") or DATA_PATH)
            rows, lengths = (np.array(_needed(columns, name), np.int64) for name in ("dataset_from_index", "length"))
            first_rows: dict[str, int] = {}
            for file, row in zip(files, rows.tolist(), strict=True):
                first_rows[file] = min(row, first_rows.get(file, row))
            starts = rows - [first_rows[file] for file in files]
            periods = [self._periods(columns, key) for key in self.videos]
            tasks = map(layout.first_task, columns.get("tasks", [None] * count))
            entries = [
                Entry(int(index), task, tuple(videos))
                for index, task, *videos in zip(columns["episode_index"], tasks, *periods, strict=True)
            ]
        extras = {name: values for name, values in columns.items() if not layout.OWN_EPISODE_COLUMN.fullmatch(name)}
        return Listing(EpisodeTable.of(count, file=files, start=starts, length=lengths, detail=entries), extras, dtypes)

    def _file_names(self, columns: dict[str, list[Any]], prefix: str, template: str, key: str = "") -> list[str]:
        places = list(zip(*(_needed(columns, f"{prefix}/{name}_index") for name in ("chunk", "file")), strict=True))
        names = {
            (c, f): layout.fill(template, chunk_index=int(c), file_index=int(f), video_key=key) for c, f in set(places)
        }
        return [names[place] for place in places]

    def _periods(self, columns: dict[str, list[Any]], key: str) -> list[Period | None]:
        """Each camera has file numbers of its own."""
        prefix, count = f"videos/{key}", len(columns["episode_index"])
        if f"{prefix}/from_timestamp" not in columns:
            return [None] * count
        files = self._file_names(columns, prefix, self.info.get("video_path") or VIDEO_PATH, key)
        starts, stops = _needed(columns, f"{prefix}/from_timestamp"), columns.get(f"{prefix}/to_timestamp")
        periods: list[Period | None] = [None] * count
        following: dict[str, float] = {}
        for n in np.argsort(starts, kind="stable")[::-1].tolist():
            periods[n] = Period(files[n], starts[n], stops[n] if stops else None, following.get(files[n]))
            following[files[n]] = starts[n]
        return periods

    def list_tasks(self) -> dict[int, str]:
        with blame(path := self.path / layout.TASKS_TABLE):
            rows = ParquetRows(path)
            table = rows.table(rows.names)
            texts = table["task" if "task" in rows.names else "__index_level_0__"].to_pylist()
            return dict(zip(table["task_index"].to_pylist(), map(str, texts), strict=True))

    def is_missing_episodes(self, listed: int) -> bool:
        return True

    def require_rows(self, rows: ParquetRows, ref: EpisodeRef) -> None:
        """The rows must be this episode's, and their neighbours another's."""
        start, stop = max(0, ref.start - 1), min(len(rows), ref.start + ref.length + 1)
        fits = ref.start + ref.length <= len(rows)
        if fits and start < stop and "episode_index" in rows.names:
            owned = to_numpy(rows.read("episode_index", start, stop)).ravel() == ref.detail.episode_index
            fits = np.array_equal(np.flatnonzero(owned) + start, np.arange(ref.length) + ref.start)
        if not fits:
            raise DataError(
                f"meta/episodes puts the episode's {ref.length} rows at row {ref.start} of this file, "
                "but the file's own rows say otherwise. Restore the dataset from a good copy."
            )

    def video_file(self, key: str, entry: Entry) -> Path:
        period = entry.videos[self.videos.index(key)]
        return inside(self.path, period.file if period else f"videos/{key}")

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        path, period = self.video_file(key, ref.detail), ref.detail.videos[self.videos.index(key)]
        if period is None:
            raise DataError("meta/episodes does not say where this camera's frames are. Leave it out with --drop.")
        track = self._tracks.get(path, lambda: Track.open(path))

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


def _read_columns(folder: Path) -> tuple[dict[str, list[Any]], dict[str, str | None]]:
    """All but the statistics, with null where a file lacks a column."""
    columns: dict[str, list[Any]] = {}
    dtypes: dict[str, str | None] = {}
    count, files = 0, files_under(folder, ".parquet")
    if not files:
        raise DataError("the list of episodes is missing. Restore it from a good copy.", folder)
    for file in files:
        with blame(file):
            rows = ParquetRows(file)
            require_within("episodes", count + len(rows))
            table = rows.table([n for n in rows.names if not n.startswith(("stats/", "__index_level_"))])
            for name in dict.fromkeys([*columns, *table.column_names]):
                values = table[name].to_pylist() if name in table.column_names else [None] * len(table)
                columns.setdefault(name, [None] * count).extend(values)
            dtypes |= {field.name: element_dtype(field.type) for field in table.schema}
            count += len(table)
            _needed(columns, "episode_index")
    return columns, dtypes


def _needed(columns: dict[str, list[Any]], name: str) -> list[Any]:
    if name not in columns:
        raise DataError(f"the list of episodes has no column {name}. Restore it from a good copy.")
    return columns[name]
