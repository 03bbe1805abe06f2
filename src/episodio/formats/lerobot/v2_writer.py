"""Writing LeRobot v2.1."""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from episodio.containers.parquet import write_tables
from episodio.formats.contract.writer import Assembly
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.rows import FinishedRows, Placed, parts_of, place_episodes
from episodio.formats.lerobot.v2_reader import DATA_PATH, VIDEO_PATH, file_name
from episodio.formats.lerobot.writer import BaseWriter
from episodio.storage.workspace import Workspace


class LeRobotV2Writer(BaseWriter):
    format = "lerobot-v2"
    version = "v2.1"
    takes = ("images", "video_codec", "crf")
    longest_seconds = 1024

    def video_place(self, work: Workspace, key: str, episode_index: int) -> AbstractContextManager[Path]:
        return work.output(file_name(VIDEO_PATH, episode_index, key))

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
            with work.output(file_name(DATA_PATH, episode.episode_index)) as path:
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
