"""Writing LeRobot v3.0. All that is recorded comes from one layout of the episodes in files."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import to_arrow
from episodio.containers.parquet import ParquetRows, write_tables
from episodio.formats.base.writer import Assembly, ShardCutter
from episodio.formats.lerobot import episode_list, layout, opaque, recorded, statistics
from episodio.formats.lerobot.assemble import FinishedRows, Placed, Run, parts_of
from episodio.formats.lerobot.features import ARROW
from episodio.formats.lerobot.video import Clip, copy_file, join_clips, sharing_kinds, whole_files
from episodio.formats.lerobot.writer import BaseJob, BaseWriter
from episodio.model.errors import parsing_metadata
from episodio.model.schema import OPAQUE, array_dtype
from episodio.options.formats import ShardSize
from episodio.storage.workspace import Workspace

_DATA_SIZE, _VIDEO_SIZE = (ShardSize(size << 20, in_bytes=True) for size in (100, 200))
_MOST_EPISODES = 20_000  # In a data file, since its assembly holds their statistics.

# Without this, pandas does not take the text as the index, and LeRobot gives each task's number for its text.
_TASKS_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class Slots(NamedTuple):
    """For some episodes of one camera: the number of each one's file, and its time there."""

    files: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


class _V3Job(BaseJob):
    version = "v3.0"

    @property
    def _chunk_size(self) -> int:
        return int(self.stored("chunks_size", layout.CHUNK_SIZE))

    def _name(self, number: int, key: str = "") -> str:
        template = (
            self.stored("video_path", layout.V3_VIDEO_PATH) if key else self.stored("data_path", layout.V3_DATA_PATH)
        )
        chunk, file = divmod(number, self._chunk_size)
        return layout.fill(template, chunk_index=chunk, file_index=file, video_key=key)

    def _clip_part(self, key: str, position: int) -> str:
        return f"clip-{self.contents.videos.index(key)}-{position}.mp4"

    def video_place(self, work: Workspace, key: str, position: int) -> AbstractContextManager[Path]:
        return work.part(self._clip_part(key, position))

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        placed, assemblies, slots = self.place(receipts)[0], list[Assembly](), {}
        for key in self.contents.videos:
            clips = [Clip(*clip) for receipt in receipts for clip in receipt["clips"][key]]
            slots[key] = self._plan_videos(key, clips, placed, assemblies)
        stored = self._stored_numbers("data")
        homes = stored[self.edited.numbers].tolist() if self.edited else [0] * len(placed)
        groups = [(home, 0 if self.edited else at // _MOST_EPISODES) for at, home in enumerate(homes)]
        # The loader joins data files in the order of their names.
        numbers = chain(np.unique(stored).tolist() if self.edited else (), count(int(stored.max(initial=-1)) + 1))
        for number, run in zip(numbers, _cut([e.size for e in placed], groups, self._limit(_DATA_SIZE)), strict=False):
            own = {key: Slots(*(column[run] for column in columns)) for key, columns in slots.items()}
            assemblies.append(Assembly(partial(self._write_data, number, placed[run], own), parts_of(placed[run])))
        return assemblies

    def _limit(self, usual: ShardSize) -> ShardSize | None:
        """An edit leaves each episode in its file."""
        return self.options.shard_size or (None if self.edited else usual)

    def _stored_numbers(self, prefix: str) -> np.ndarray:
        """For each episode that the destination has, the number of its data file or of a camera's video."""
        names, found = ["episode_index", f"{prefix}/chunk_index", f"{prefix}/file_index"], [np.empty((3, 0), np.int64)]
        for file in recorded.episode_lists(self.existing.root) if self.existing else ():
            with parsing_metadata(file):
                table = ParquetRows(file).table(names)
                absent = np.zeros(len(table), np.int64)
                columns = [table[n].to_numpy() if n in table.column_names else absent for n in names]
                found.append(np.nan_to_num(np.stack(columns)).astype(np.int64))
        indexes, chunks, files = np.concatenate(found, axis=1)
        return (chunks * self._chunk_size + files)[np.argsort(indexes, kind="stable")]

    def _plan_videos(self, key: str, clips: list[Clip], placed: list[Placed], assemblies: list[Assembly]) -> Slots:
        stored = self._stored_numbers(f"videos/{self.schema.origin_of(key) if self.edited else key}")
        homes = stored[self.edited.numbers].tolist() if self.edited else [-1] * len(clips)
        wholes = [] if self.options.shard_size else whole_files(clips)
        runs = list(self._video_runs(clips, homes, wholes))
        slots = Slots(np.zeros(len(clips), np.int64), *np.zeros((2, len(clips))))
        kept, fps, copied = {}, self.contents.fps, {run.start for run in wholes}
        for run, number in zip(runs, _video_numbers([homes[run.start] for run in runs], stored), strict=True):
            lengths, name = np.array([episode.length for episode in placed[run]]), self._name(number, key)
            ends, first = np.cumsum(lengths), clips[run.start]
            slots.files[run] = number
            slots.starts[run], slots.stops[run] = layout.frame_times(np.stack([ends - lengths, ends]), fps)
            if first.kept_at is not None:
                slots.starts[run], kept[name] = [clip.kept_at for clip in clips[run]], first.file
                slots.stops[run] = slots.starts[run] + layout.frame_times(lengths, fps)
            elif run.start in copied:
                assemblies.append(Assembly(partial(copy_file, name, first.file)))
            else:
                members = {self._clip_part(key, at): clips[at] for at in range(run.start, run.stop)}
                parts = [part for part, clip in members.items() if not clip.source]
                assemblies.append(Assembly(partial(join_clips, name, members, fps), parts))
        assemblies += [Assembly(partial(self.keep_videos, kept))] if kept else []
        return slots

    def _video_runs(self, clips: list[Clip], homes: list[int], wholes: list[slice]) -> Iterator[slice]:
        """The episodes of each file."""
        kinds: list[Any] = list(zip(homes, sharing_kinds(clips), strict=True))
        sizes = [clip.size for clip in clips]
        for run in wholes:
            kinds[run], sizes[run] = [run.start] * (run.stop - run.start), [0] * (run.stop - run.start)
        for at, clip in enumerate(clips):
            kinds[at] = kinds[at] if clip.kept_at is None else clip.source
        return _cut(sizes, kinds, self._limit(_VIDEO_SIZE))

    def _write_data(self, number: int, placed: list[Placed], slots: dict[str, Slots], work: Workspace) -> Any:
        """Writes a data file, and the part of the list that has its episodes."""
        rows, entries, measured = FinishedRows(self.contents, self.features, work), list[Any](), []

        def all_tables() -> Iterator[Any]:
            for run in rows.runs(placed):
                yield from run.tables
                measured.append(_statistics_columns(run))
                entries.extend(entry | {"stats": None} for entry in run.entries)

        kept = self.write_rows(self._name(number), all_tables(), work)
        listed = self._episode_table(number, placed, slots, entries, measured)
        with work.part(f"list-{number}") as path:
            path.write_bytes(episode_list.packed(listed))
        return self.save_totals(rows, number, work) | {"list": f"list-{number}", "kept": kept}

    def _episode_table(
        self, number: int, placed: list[Placed], slots: dict[str, Slots], entries: list[Any], measured: list[Any]
    ) -> Any:
        import pyarrow as pa

        def file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
            chunks, files = np.divmod(numbers, self._chunk_size)
            return {f"{prefix}/chunk_index": chunks, f"{prefix}/file_index": files}

        indexes, rows, lengths = np.array([(e.episode_index, e.first_row, e.length) for e in placed], np.int64).T
        own_file = np.full(len(placed), number, np.int64)
        columns = {
            "episode_index": indexes,
            "tasks": pa.array([entry["tasks"] for entry in entries], pa.list_(pa.string())),
            "length": lengths,
            **file_columns("data", own_file),
            "dataset_from_index": rows,
            "dataset_to_index": rows + lengths,
        }
        for key, (files, starts, stops) in slots.items():
            columns |= file_columns(f"videos/{key}", files)
            columns |= {f"videos/{key}/from_timestamp": starts, f"videos/{key}/to_timestamp": stops}
        for name in measured[0]:
            columns[name] = to_arrow(np.concatenate([own[name] for own in measured]), is_fixed=False)
        columns |= file_columns("meta/episodes", own_file)
        for key, spec in self.schema.attributes.items():
            values = [entry["attributes"][key] for entry in entries]
            if spec.dtype == OPAQUE:
                columns[key] = opaque.unpacked(values, spec.hints[ARROW])
            else:
                columns[key] = to_arrow(np.array(values, array_dtype(spec.dtype)), is_fixed=False)
        return pa.table(columns)

    def finish_lists(self, tasks: list[str], assembled: list[Any], work: Workspace) -> list[str]:
        self._write_tasks(tasks, work)
        tables = (episode_list.unpacked(work, result["list"]) for result in assembled)
        if self.appended:
            return episode_list.extend(self.appended.root, list(tables), work, self._chunk_size)
        episode_list.write(tables, work, self._chunk_size)
        return []

    def _write_tasks(self, tasks: list[str], work: Workspace) -> None:
        import pyarrow as pa

        if self.appended and tasks == self.first_tasks:
            return
        columns = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": pa.array(tasks, pa.string())}
        if self.appended:  # Whatever else it says of each task stays.
            rows = ParquetRows(self.appended.root / layout.TASKS_TABLE)
            others = rows.table([name for name in rows.names if name not in (*columns, "__index_level_0__")])
            for name, column in zip(others.column_names, others.columns, strict=True):
                columns[name] = pa.chunked_array([*column.chunks, pa.nulls(len(tasks) - len(rows), column.type)])
        with work.output(layout.TASKS_TABLE) as path:
            write_tables(path, iter([pa.table(columns, metadata={"pandas": json.dumps(_TASKS_AS_INDEX)})]))

    def own_info(self, episodes: int) -> dict[str, Any]:
        chosen = self.options.shard_size if self.options.shard_size and self.options.shard_size.in_bytes else None
        usual = {"data_files_size_in_mb": _DATA_SIZE, "video_files_size_in_mb": _VIDEO_SIZE}
        return {
            **{k: max(1, chosen.limit >> 20) if chosen else self.stored(k, s.limit >> 20) for k, s in usual.items()},
            "data_path": self.stored("data_path", layout.V3_DATA_PATH),
            "video_path": self.stored("video_path", layout.V3_VIDEO_PATH) if self.contents.videos else None,
        }


class LeRobotWriter(BaseWriter):
    format, job, longest_seconds = "lerobot", _V3Job, 2048


def _statistics_columns(run: Run) -> dict[str, np.ndarray]:
    lengths = np.array([episode.length for episode in run.placed], np.int64)
    found = {
        key: {name: np.array([entry["stats"][key][name] for entry in run.entries]) for name in names}
        for key, names in run.entries[0]["stats"].items()
    }
    found |= {key: statistics.named_columns(tables, lengths) for key, tables in run.measured.items()}
    return {f"stats/{key}/{name}": column for key, own in found.items() for name, column in own.items()}


def _video_numbers(homes: list[int], stored: np.ndarray) -> list[int]:
    """A file that an edit writes again keeps its number. A new one has -1 for that, and follows all others."""
    fresh, taken, numbers = count(int(stored.max(initial=-1)) + 1), {-1}, []
    for home in homes:
        numbers.append(next(fresh) if home in taken else home)
        taken.add(home)
    # LeRobot resumes recording in the file after the last episode's, and would write over one that is there.
    return numbers if numbers[-1] == max(numbers) else [*numbers[:-1], next(fresh)]


def _cut(sizes: Sequence[int], kinds: Sequence[Any], limit: ShardSize | None) -> Iterator[slice]:
    """The episodes of each file. Those of different kinds never share one."""
    start = 0
    for _, alike in groupby(zip(sizes, kinds, strict=True), lambda pair: pair[1]):
        cutter = ShardCutter(limit)
        for _, members in groupby([cutter.place(size) for size, _ in alike]):
            stop = start + len(list(members))
            yield slice(start, stop)
            start = stop
