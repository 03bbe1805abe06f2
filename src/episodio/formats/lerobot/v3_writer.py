"""Writing LeRobot v3.0. Every episode's files are chosen first, and all that is recorded comes from that one layout."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import to_arrow
from episodio.containers.parquet import write_tables
from episodio.formats.contract.writer import Assembly, ShardCutter
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.clips import Clip, join_clips
from episodio.formats.lerobot.rows import FinishedRows, Placed, parts_of, place_episodes
from episodio.formats.lerobot.v3_reader import DATA_PATH, VIDEO_PATH
from episodio.formats.lerobot.writer import BaseWriter
from episodio.model.options import ShardSize
from episodio.model.schema import array_dtype
from episodio.storage.workspace import Workspace

_EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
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
    """For some episodes of one camera: the number of each one's file, and of its first frame there."""

    files: np.ndarray
    first_frames: np.ndarray


def _name(template: str, number: int, key: str = "") -> str:
    chunk, file = divmod(number, layout.CHUNK_SIZE)
    return layout.fill(template, chunk_index=chunk, file_index=file, video_key=key)


class LeRobotWriter(BaseWriter):
    format = "lerobot"
    version = "v3.0"
    takes = ("shard_size", "images", "video_codec", "crf")
    longest_seconds = 2048

    def _clip_part(self, key: str, episode_index: int) -> str:
        return f"clip-{self.contents.videos.index(key)}-{episode_index}.mp4"

    def video_place(self, work: Workspace, key: str, episode_index: int) -> AbstractContextManager[Path]:
        return work.part(self._clip_part(key, episode_index))

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        placed, assemblies, slots = place_episodes(receipts)[0], [], {}
        for key in self.contents.videos:
            clips = [Clip(*clip) for receipt in receipts for clip in receipt["clips"][key]]
            sizes, kinds = [clip.size for clip in clips], [clip.kind for clip in clips]
            slots[key] = Slots(*np.zeros((2, len(placed)), np.int64))
            for number, run in enumerate(_cut(sizes, kinds, self.options.shard_size or _VIDEO_SIZE)):
                slots[key].files[run] = number
                slots[key].first_frames[run] = [e.first_row - placed[run.start].first_row for e in placed[run]]
                members = {self._clip_part(key, e.episode_index): clips[e.episode_index] for e in placed[run]}
                join = partial(join_clips, _name(VIDEO_PATH, number, key), members, self.fps)
                assemblies.append(Assembly(join, [part for part, clip in members.items() if not clip.source]))
        groups = [episode.episode_index // _MOST_EPISODES for episode in placed]
        for number, run in enumerate(_cut([e.size for e in placed], groups, self.options.shard_size or _DATA_SIZE)):
            own = {key: Slots(files[run], frames[run]) for key, (files, frames) in slots.items()}
            assemblies.append(Assembly(partial(self._write_data, number, placed[run], own), parts_of(placed[run])))
        return assemblies

    def _write_data(self, number: int, placed: list[Placed], slots: dict[str, Slots], work: Workspace) -> Any:
        """Writes a data file, and the file of the same number that lists its episodes."""
        rows, entries = FinishedRows(self.contents, self.features, work), []

        def all_tables() -> Iterator[Any]:
            for _, entry, tables in rows.episodes(placed):
                yield from tables
                entry["stats"] = {
                    f"stats/{key}/{name}": np.array(value)
                    for key, found in entry["stats"].items()
                    for name, value in found.items()
                }
                entries.append(entry)

        with work.output(_name(DATA_PATH, number)) as path:
            write_tables(path, all_tables())
        with work.output(_name(_EPISODES_PATH, number)) as path:
            write_tables(path, iter([self._episode_table(number, placed, slots, entries)]))
        return self.save_totals(rows, number, work)

    def _episode_table(self, number: int, placed: list[Placed], slots: dict[str, Slots], entries: list[Any]) -> Any:
        import pyarrow as pa

        def file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
            chunks, files = np.divmod(numbers, layout.CHUNK_SIZE)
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
        for key, (files, frames) in slots.items():
            columns |= file_columns(f"videos/{key}", files)
            columns[f"videos/{key}/from_timestamp"] = layout.frame_times(frames, self.fps)
            columns[f"videos/{key}/to_timestamp"] = layout.frame_times(frames + lengths, self.fps)
        for name in entries[0]["stats"]:
            columns[name] = to_arrow(np.stack([entry["stats"][name] for entry in entries]), is_fixed=False)
        columns |= file_columns("meta/episodes", own_file)
        for key, spec in self.schema.attributes.items():
            values = np.array([entry["attributes"][key] for entry in entries], array_dtype(spec.dtype))
            columns[key] = to_arrow(values, is_fixed=False)
        return pa.table(columns)

    def finish_lists(self, tasks: list[str], episodes: int, assembled: list[Any], work: Workspace) -> dict[str, Any]:
        import pyarrow as pa

        columns = {"task_index": np.arange(len(tasks), dtype=np.int64), "task": pa.array(tasks, pa.string())}
        with work.output(layout.TASKS_TABLE) as path:
            write_tables(path, iter([pa.table(columns, metadata={"pandas": json.dumps(_TASKS_AS_INDEX)})]))
        chosen = self.options.shard_size if self.options.shard_size and self.options.shard_size.in_bytes else None
        return {
            "data_files_size_in_mb": max(1, (chosen or _DATA_SIZE).limit >> 20),
            "video_files_size_in_mb": max(1, (chosen or _VIDEO_SIZE).limit >> 20),
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self.contents.videos else None,
        }


def _cut(sizes: Sequence[int], kinds: Sequence[Any], limit: ShardSize) -> Iterator[slice]:
    """The episodes of each file. Those of different kinds never share one."""
    start = 0
    for _, alike in groupby(zip(sizes, kinds, strict=True), lambda pair: pair[1]):
        cutter = ShardCutter(limit)
        for _, members in groupby([cutter.place(size) for size, _ in alike]):
            stop = start + len(list(members))
            yield slice(start, stop)
            start = stop
