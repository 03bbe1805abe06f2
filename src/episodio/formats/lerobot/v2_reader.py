"""Reading LeRobot v2.0 and v2.1: a data file and a video for each episode, listed in JSON lines."""

from pathlib import Path

import numpy as np

from episodio.codecs.video.track import Span, whole
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.bookkeeping import numbered_tasks, stored_numbers
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing, Tasks
from episodio.model.errors import DataError, catch_data_error, parsing, parsing_metadata
from episodio.model.inventory import items
from episodio.model.notes import Note
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import has_suffix, inside


class LeRobotV2Reader(BaseReader):
    format = "lerobot-v2"
    major = "v2."

    def _name(self, entry: str, default: str, index: int, key: str = "") -> str:
        return layout.v2_file_name(self.info.get(entry) or default, index, key, self.info.get("chunks_size"))

    def list_episodes(self) -> Listing:
        with parsing_metadata(self.path / layout.EPISODE_LINES):
            lines = list(layout.read_lines(self.path / layout.EPISODE_LINES))
            entries = [Entry(int(line["episode_index"]), layout.listed_tasks(line.get("tasks"))) for line in lines]
            lengths = [int(line["length"]) for line in lines]
        files = [self._name("data_path", layout.V2_DATA_PATH, entry.episode_index) for entry in entries]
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
            other = self.data_file(self._name("data_path", layout.V2_DATA_PATH, int(named[0])))
            theirs = stored_numbers(other, ref._replace(length=1), "episode_index")
            return theirs is not None and theirs[0] > named[0]
        return True

    def video_file(self, key: str, entry: Entry) -> Path:
        return inside(self.path, self._name("video_path", layout.V2_VIDEO_PATH, entry.episode_index, key))

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        return whole(self.video_file(key, ref.detail), ref.length)
