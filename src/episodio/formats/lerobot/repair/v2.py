"""The survey of a v2.0 or v2.1 dataset, in which each data file is an episode."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from episodio.codecs.video.track import whole
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.bookkeeping import numbered_tasks
from episodio.formats.lerobot.reader import Entry
from episodio.formats.lerobot.repair.reader import RepairReader, Survey, reason, ref_of
from episodio.formats.lerobot.repair.rows import Run
from episodio.formats.lerobot.repair.scratch import Footage, Scratch
from episodio.formats.lerobot.v2_reader import LeRobotV2Reader
from episodio.model.errors import DataError, catch_damage, parsing
from episodio.model.table import EpisodeTable
from episodio.storage.files import inside, open_file, relative_name


class V2RepairReader(RepairReader, LeRobotV2Reader):
    def survey(self, survey: Survey, scratch: Scratch) -> None:
        lines = list(self._lines(layout.EPISODE_LINES, "episode_index", survey))
        entries = [Entry(line["episode_index"], layout.listed_tasks(line.get("tasks"))) for line in lines]
        names = dict.fromkeys(name for line in lines for name in line if not layout.OWN_EPISODE_COLUMN.fullmatch(name))
        survey.take_list(
            EpisodeTable.of(len(lines), detail=entries), {name: [line.get(name) for line in lines] for name in names}
        )
        lengths, first_row = {line["episode_index"]: line.get("length") for line in lines}, 0
        for number, name in sorted(self._data_files()):
            with catch_damage() as damage, parsing(name):
                run = Run(number, name, 0, len(self.data_file(name)), first_row)
                if not run.length:
                    raise DataError("it has no rows.")
                first_row += run.length
                LeRobotV2Reader.find_rows(self, ref_of(run))
            if damage.error:
                survey.lost.append((number, f"{name}: {reason(damage.error)}"))
                continue
            survey.runs.append(run)
            if lengths.get(number) not in (None, run.length):
                survey.other_length(run, lengths[number])
        if unlisted := [run.number for run in survey.runs if run.number not in lengths]:
            survey.unlisted(unlisted)
        survey.footage = {key: {run: self._video(key, run) for run in survey.runs} for key in self.videos}

    def _data_files(self) -> Iterator[tuple[int, str]]:
        for name in (relative_name(file, self.path) for file in self.files(self.path)):
            for number in set(map(int, re.findall(r"\d+", name))):
                if self._name("data_path", layout.V2_DATA_PATH, number) == name:
                    yield number, name

    def _video(self, key: str, run: Run) -> Footage | str:
        name = self._name("video_path", layout.V2_VIDEO_PATH, run.number, key)
        with catch_damage() as damage, parsing(name):
            whole(inside(self.path, name), run.length).require_present()
        return reason(damage.error) if damage.error else Footage(name)

    def _lines(self, name: str, key: str, survey: Survey | None = None) -> Iterator[dict[str, Any]]:
        """Those that can be read, and have a number under `key`."""
        if not (self.path / name).is_file():
            return
        with open_file(self.path / name) as file:
            for number, line in enumerate(file, 1):
                record = None
                with suppress(ValueError, RecursionError):
                    record = json.loads(line)
                if isinstance(record, dict) and isinstance(record.get(key), int):
                    yield record
                elif survey and line.strip():
                    survey.lose("unread-list", f"line {number} of {name} cannot be read")

    def readable_tasks(self) -> dict[int, str]:
        with catch_damage():
            lines = self._lines(layout.TASK_LINES, "task_index")
            return numbered_tasks((line["task_index"], line["task"]) for line in lines if "task" in line)
        return {}
