"""LeRobot v2.0 and v2.1: a data file and a video for each episode, listed in JSON lines."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from episodio.codecs.video.track import Span, whole
from episodio.containers.parquet import ParquetRows, write_tables
from episodio.formats.contract.writer import Assembly
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing
from episodio.formats.lerobot.rows import FinishedRows, Placed, parts_of, place_episodes
from episodio.formats.lerobot.writer import BaseWriter
from episodio.model.errors import DataError, blame
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import has_suffix, inside
from episodio.storage.workspace import Workspace

DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"


def _name(template: str, index: int, key: str = "", chunk_size: int | None = None) -> str:
    chunk = index // int(chunk_size or layout.CHUNK_SIZE)
    return layout.fill(template, episode_chunk=chunk, chunk_index=chunk, episode_index=index, video_key=key)


class LeRobotV2Reader(BaseReader):
    format = "lerobot-v2"
    major = "v2."

    @classmethod
    def detect(cls, path: Path) -> bool:
        return layout.is_v2(path) is True

    def _name(self, entry: str, default: str, index: int, key: str = "") -> str:
        return _name(self.info.get(entry) or default, index, key, self.info.get("chunks_size"))

    def list_episodes(self) -> Listing:
        with blame(self.path / layout.EPISODE_LINES):
            lines = list(layout.read_lines(self.path / layout.EPISODE_LINES))
            entries = [Entry(int(line["episode_index"]), layout.first_task(line.get("tasks"))) for line in lines]
            lengths = [int(line["length"]) for line in lines]
        files = [self._name("data_path", DATA_PATH, entry.episode_index) for entry in entries]
        names = dict.fromkeys(name for line in lines for name in line)
        extras = {n: [line.get(n) for line in lines] for n in names if not layout.OWN_EPISODE_COLUMN.fullmatch(n)}
        return Listing(EpisodeTable.of(len(lines), file=files, length=lengths, detail=entries), extras, {})

    def list_tasks(self) -> dict[int, str]:
        with blame(path := self.path / layout.TASK_LINES):
            return {int(line["task_index"]): str(line["task"]) for line in layout.read_lines(path)}

    def is_missing_episodes(self, listed: int) -> bool:
        return sum(has_suffix(file, ".parquet") for file in self.source_files()) > listed

    def require_rows(self, rows: ParquetRows, ref: EpisodeRef) -> None:
        if len(rows) != ref.length:
            raise DataError(f"the file has {len(rows)} rows, but episodes.jsonl says {ref.length}. Repair one of them.")

    def video_file(self, key: str, entry: Entry) -> Path:
        return inside(self.path, self._name("video_path", VIDEO_PATH, entry.episode_index, key))

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        return whole(self.video_file(key, ref.detail), ref.length)


class LeRobotV2Writer(BaseWriter):
    format = "lerobot-v2"
    version = "v2.1"
    takes = ("images", "video_codec", "crf")
    longest_seconds = 1024

    def video_place(self, work: Workspace, key: str, episode_index: int) -> AbstractContextManager[Path]:
        return work.output(_name(VIDEO_PATH, episode_index, key))

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        batches = [list(members) for _, members in groupby(place_episodes(receipts)[0], lambda e: e.batch)]
        return [Assembly(partial(self._write_data, placed), parts_of(placed)) for placed in batches]

    def _write_data(self, placed: Sequence[Placed], work: Workspace) -> dict[str, Any]:
        rows, number = FinishedRows(self.contents, self.features, work), placed[0].batch
        # The v2.1 loader takes its types from the file, and knows an image column only by this.
        images = {key: {"_type": "Image"} for key, feature in self.features.items() if feature["dtype"] == "image"}
        marks = {"huggingface": json.dumps({"info": {"features": images}})} if images else None
        listed, measured = [], []
        for episode, entry, tables in rows.episodes(placed):
            with work.output(_name(DATA_PATH, episode.episode_index)) as path:
                write_tables(path, (table.replace_schema_metadata(marks) for table in tables))
            index = {"episode_index": episode.episode_index}
            listed.append({**index, "tasks": entry["tasks"], "length": episode.length, **entry["attributes"]})
            measured.append({**index, "stats": entry["stats"]})
        lists = {layout.EPISODE_LINES: f"listed-{number}", layout.STATS_LINES: f"measured-{number}"}
        for name, records in zip(lists.values(), (listed, measured), strict=True):
            with work.part(name) as path:
                path.write_bytes(_lines(records))
        return self.save_totals(rows, number, work) | lists

    def finish_lists(self, tasks: list[str], episodes: int, assembled: list[Any], work: Workspace) -> dict[str, Any]:
        work.write(layout.TASK_LINES, _lines({"task_index": n, "task": task} for n, task in enumerate(tasks)))
        for name in (layout.EPISODE_LINES, layout.STATS_LINES):
            with work.output(name) as path, path.open("wb") as joined:
                for result in assembled:
                    with work.open_part(result[name]) as part:
                        shutil.copyfileobj(part, joined)
        return {
            "total_videos": episodes * len(self.contents.videos),
            "total_chunks": -(-episodes // layout.CHUNK_SIZE),
            "data_path": DATA_PATH,
            "video_path": VIDEO_PATH if self.contents.videos else None,
        }


def _lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
