"""Writing LeRobot v2.1."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from episodio.formats.base.writer import Assembly
from episodio.formats.lerobot import layout, statistics
from episodio.formats.lerobot.assemble import FinishedRows, Placed, parts_of
from episodio.formats.lerobot.video import Clip
from episodio.formats.lerobot.writer import BaseJob, BaseWriter
from episodio.storage.files import read_bytes
from episodio.storage.workspace import Workspace


class _V2Job(BaseJob):
    version = "v2.1"

    def _name(self, index: int, key: str = "") -> str:
        template = (
            self.stored("video_path", layout.V2_VIDEO_PATH) if key else self.stored("data_path", layout.V2_DATA_PATH)
        )
        return layout.v2_file_name(template, index, key, self.stored("chunks_size", None))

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
            "data_path": self.stored("data_path", layout.V2_DATA_PATH),
            "video_path": self.stored("video_path", layout.V2_VIDEO_PATH) if self.contents.videos else None,
        }


class LeRobotV2Writer(BaseWriter):
    format, job, longest_seconds = "lerobot-v2", _V2Job, 1024


def _lines(records: Iterable[Any]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
