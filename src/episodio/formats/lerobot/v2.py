"""LeRobot v2.0 and v2.1: a data file and a video for each episode, listed in JSON lines."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.video.track import Span, whole
from episodio.containers.parquet import ParquetRows
from episodio.formats.base.writer import Assembly
from episodio.formats.lerobot import layout, statistics
from episodio.formats.lerobot.assemble import FinishedRows, Placed, parts_of
from episodio.formats.lerobot.bookkeeping import numbered_tasks, stored_numbers
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing, Tasks
from episodio.formats.lerobot.video import Clip
from episodio.formats.lerobot.writer import BaseJob, BaseWriter
from episodio.model.errors import DataError, catch_data_error, parsing, parsing_metadata
from episodio.model.inventory import items
from episodio.model.notes import Note
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import has_suffix, inside, read_bytes
from episodio.storage.workspace import Workspace

DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def file_name(template: str, index: int, key: str = "", chunk_size: int | None = None) -> str:
    chunk = index // int(chunk_size or layout.CHUNK_SIZE)
    return layout.fill(template, episode_chunk=chunk, chunk_index=chunk, episode_index=index, video_key=key)


class LeRobotV2Reader(BaseReader):
    format = "lerobot-v2"
    major = "v2."

    def _name(self, entry: str, default: str, index: int, key: str = "") -> str:
        return file_name(self.info.get(entry) or default, index, key, self.info.get("chunks_size"))

    def list_episodes(self) -> Listing:
        with parsing_metadata(self.path / layout.EPISODE_LINES):
            lines = list(layout.read_lines(self.path / layout.EPISODE_LINES))
            entries = [Entry(int(line["episode_index"]), layout.listed_tasks(line.get("tasks"))) for line in lines]
            lengths = [int(line["length"]) for line in lines]
        files = [self._name("data_path", DATA_PATH, entry.episode_index) for entry in entries]
        names = dict.fromkeys(name for line in lines for name in line)
        extras = {n: [line.get(n) for line in lines] for n in names if not layout.OWN_EPISODE_COLUMN.fullmatch(n)}
        return Listing(EpisodeTable.of(len(lines), file=files, length=lengths, detail=entries), extras, {})

    def list_tasks(self) -> Tasks:
        with parsing_metadata(path := self.path / layout.TASK_LINES):
            lines = list(layout.read_lines(path))
            texts = numbered_tasks((line["task_index"], line["task"]) for line in lines)
        others = {name for line in lines for name in line} - {"task_index", "task"}
        return Tasks(texts, left=items("key", (f"{layout.TASK_LINES}/{name}" for name in sorted(others))))

    def is_missing_episodes(self, listed: int) -> bool:
        return sum(has_suffix(file, ".parquet") for file in self.files(self.path)) > listed

    def find_rows(self, ref: EpisodeRef) -> tuple[ParquetRows, EpisodeRef, list[Note]]:
        rows, own = self.data_file(ref.file), ref.detail.episode_index
        if len(rows) != ref.length:
            raise DataError(f"the file has {len(rows)} rows, but episodes.jsonl says {ref.length}. Repair one of them.")
        named = stored_numbers(rows, ref, "episode_index")
        if named is not None and (named != own).any() and not self._is_only_misnumbered(rows, ref, named):
            raise DataError(
                f"its rows say that they are of episode {named[named != own][0]}, so they may not belong with this "
                "episode's videos and task. Put the file in its place, or correct its episode_index."
            )
        return rows, ref, []

    def _is_only_misnumbered(self, rows: ParquetRows, ref: EpisodeRef, named: np.ndarray) -> bool:
        """So it is if `index` puts the rows here, or if the files moved up in order when an episode was removed."""
        numbers = stored_numbers(rows, ref, "index")
        if numbers is not None and np.array_equal(numbers, np.arange(ref.length) + ref.detail.first_row):
            return True
        if (named != named[0]).any() or named[0] < ref.detail.episode_index:
            return False
        with catch_data_error(), parsing(ref.file):
            other = self.data_file(self._name("data_path", DATA_PATH, int(named[0])))
            theirs = stored_numbers(other, ref._replace(length=1), "episode_index")
            return theirs is not None and theirs[0] > named[0]
        return True

    def video_file(self, key: str, entry: Entry) -> Path:
        return inside(self.path, self._name("video_path", VIDEO_PATH, entry.episode_index, key))

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        return whole(self.video_file(key, ref.detail), ref.length)


class _V2Job(BaseJob):
    version = "v2.1"

    def _name(self, index: int, key: str = "") -> str:
        template = self.stored("video_path", VIDEO_PATH) if key else self.stored("data_path", DATA_PATH)
        return file_name(template, index, key, self.stored("chunks_size", None))

    def video_place(self, work: Workspace, key: str, position: int) -> AbstractContextManager[Path]:
        return work.output(self._name(position + (self.appended.episodes if self.appended else 0), key))

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        episodes, kept = self.place(receipts)[0], dict[str, Path]()
        batches = [list(members) for _, members in groupby(episodes, lambda episode: episode.batch)]
        for key in self.contents.videos if self.edited else ():
            clips = (Clip(*clip) for receipt in receipts for clip in receipt["clips"][key])
            kept |= {self._name(at, key): clip.file for at, clip in enumerate(clips) if clip.kept_at is not None}
        keeping = [Assembly(partial(self.keep_videos, kept))] if kept else []
        return [*keeping, *(Assembly(partial(self._write_data, placed), parts_of(placed)) for placed in batches)]

    def _write_data(self, placed: Sequence[Placed], work: Workspace) -> dict[str, Any]:
        rows, number = FinishedRows(self.contents, self.features, work), placed[0].batch
        # The v2.1 loader takes its types from the file, and knows an image column only by this.
        images = {key: {"_type": "Image"} for key, feature in self.features.items() if feature["dtype"] == "image"}
        marks = {"huggingface": json.dumps({"info": {"features": images}})} if images else None
        listed, measured, kept = [], [], []
        for (episode,), (entry,), tables, found in rows.runs(placed, is_apart=True):
            marked = (table.replace_schema_metadata(marks) for table in tables)
            kept += self.write_rows(self._name(episode.episode_index), marked, work)
            index = {"episode_index": episode.episode_index}
            listed.append({**index, "tasks": entry["tasks"], "length": episode.length, **entry["attributes"]})
            of_rows = {key: statistics.named(own[0], episode.length) for key, own in found.items()}
            measured.append({**index, "stats": entry["stats"] | of_rows})
        lists = {layout.EPISODE_LINES: f"listed-{number}", layout.STATS_LINES: f"measured-{number}"}
        for name, records in zip(lists.values(), (listed, measured), strict=True):
            with work.part(name) as path:
                path.write_bytes(_lines(records))
        return self.save_totals(rows, number, work) | lists | {"kept": kept}

    def finish_lists(self, tasks: list[str], assembled: list[Any], work: Workspace) -> list[str]:
        new = list(enumerate(tasks))[len(self.first_tasks) if self.appended else 0 :]
        lines = _lines({"task_index": number, "task": task} for number, task in new)
        work.write(layout.TASK_LINES, self._earlier_lines(layout.TASK_LINES) + lines)
        for name in (layout.EPISODE_LINES, layout.STATS_LINES):
            if self.appended and not (self.appended.root / name).exists():  # v2.0 has no statistics by episode.
                continue
            with work.output(name) as path, path.open("wb") as joined:
                joined.write(self._earlier_lines(name))
                for result in assembled:
                    with work.open_part(result[name]) as part:
                        shutil.copyfileobj(part, joined)
        return []

    def _earlier_lines(self, name: str) -> bytes:
        lines = read_bytes(self.appended.root / name).rstrip() if self.appended else b""
        return lines and lines + b"\n"

    def own_info(self, episodes: int) -> dict[str, Any]:
        return {
            "total_videos": episodes * len(self.contents.videos),
            "total_chunks": -(-episodes // int(self.stored("chunks_size", layout.CHUNK_SIZE))),
            "data_path": self.stored("data_path", DATA_PATH),
            "video_path": self.stored("video_path", VIDEO_PATH) if self.contents.videos else None,
        }


class LeRobotV2Writer(BaseWriter):
    format, job, longest_seconds = "lerobot-v2", _V2Job, 1024


def _lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
