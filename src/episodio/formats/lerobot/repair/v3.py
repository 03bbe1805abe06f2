"""The survey of a v3.0 dataset. The rows say which episodes there are, and the list adds what it can."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.bookkeeping import stored_numbers
from episodio.formats.lerobot.reader import Entry
from episodio.formats.lerobot.repair import rows as stored
from episodio.formats.lerobot.repair.reader import RepairReader, Survey, reason, ref_of
from episodio.formats.lerobot.repair.rows import Run
from episodio.formats.lerobot.repair.scratch import Scratch
from episodio.formats.lerobot.repair.videos import Camera
from episodio.formats.lerobot.v3_reader import LeRobotReader, Period
from episodio.model.errors import catch_damage, counted, parsing, parsing_metadata
from episodio.model.notes import Note
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.storage.files import relative_name


class _WholeLists(LeRobotReader):
    """The ordinary reader, on the lists of episodes that have a footer and the data files as repaired."""

    def __init__(self, owner: RepairReader, unreadable: Sequence[str]) -> None:
        super().__init__(owner.path, owner.info)
        self._owner, self._unreadable = owner, unreadable

    def _loaded(self, folder: str) -> tuple[list[str], list[str]]:
        names, others = super()._loaded(folder)
        return [name for name in names if name not in self._unreadable], others

    def data_file(self, name: str) -> ParquetRows:
        return self._owner.data_file(name)

    def _unlisted_rows(self, file: str) -> list[Note]:
        return []


class V3RepairReader(RepairReader, LeRobotReader):
    def survey(self, survey: Survey, scratch: Scratch) -> None:
        runs = {(run.file, run.start): run for name in self._loaded("data")[0] for run in self._runs_in(name, survey)}
        lengths, agreed = self._read_lists(survey)
        for ref in agreed:
            first = runs[ref.file, ref.start].first_index if (ref.file, ref.start) in runs else 0
            runs[ref.file, ref.start] = Run(ref.detail.episode_index, ref.file, ref.start, ref.length, first)
        recorded = stored.with_abandoned([runs[place] for place in sorted(runs)])
        survey.runs = list(self._chosen(recorded, lengths, {(ref.file, ref.start) for ref in agreed}, survey))
        if unlisted := [run.number for run in survey.runs if run.number not in lengths]:
            survey.unlisted(unlisted)
        saved = self._counted("episodes")
        for at, key in enumerate(self.videos):
            entries = {run: survey.listed[run.number] for run in survey.runs if run.number in survey.listed}
            periods = {run: entry.videos[at] for run, entry in entries.items() if entry.videos[at]}

            def may_lack(run: Run, key: str = key) -> bool:
                is_last = run == recorded[-1] and (saved is None or run.number >= saved)
                return is_last or scratch.has(key, run.number)

            camera = Camera(self._videos_of(key), self.track, self.info["fps"], self._counted("frames") or 0, may_lack)
            survey.footage[key] = placed = camera.place(recorded, periods)
            for run, period in periods.items():
                found = placed[run]
                if not isinstance(found, str) and (found.file, found.start) != (period.file, self._frame_at(period)):
                    survey.repaired(f"meta/episodes puts frames of {key} elsewhere than the videos have them")

    def _frame_at(self, period: Period) -> int | None:
        with catch_damage(), parsing(period.file):
            return int(np.searchsorted(self.track(period.file).times, period.start - 0.5 / self.info["fps"]))
        return None

    def _runs_in(self, name: str, survey: Survey) -> list[Run]:
        if not _has_footer(path := self.path / name):
            footer, unread = stored.data_footer(path, self.info["features"])
            if footer:
                self._footers[name] = footer
                survey.repaired(f"{name} has no footer")
            if unread:
                where = f"the last {counted(unread, 'byte')} of {name}" if footer else name
                survey.lose("unread-bytes", f"no whole episode can be read from {where}")
            if not footer:
                return []
        with catch_damage() as damage, parsing(name):
            return list(stored.runs_in(name, self.data_file(name)))
        survey.lose("unread-bytes", f"{name}: {damage.error and reason(damage.error)}")
        return []

    def _read_lists(self, survey: Survey) -> tuple[dict[int, int], list[EpisodeRef]]:
        """Each listed episode's length, and the places of those on which the list and the rows agree."""
        names, lengths, agreed = self._loaded(layout.EPISODES_FOLDER)[0], {}, []
        cut = [name for name in names if not _has_footer(self.path / name)]
        for name in cut:
            survey.repaired(f"{name} has no footer")
            for entry in stored.listed_without_footer(self.path / name, self.videos):
                number, periods = entry["episode_index"], tuple(self._period(entry, key) for key in self.videos)
                survey.listed[number] = Entry(number, layout.listed_tasks(entry["tasks"]), periods)
                lengths[number] = entry["length"]
        reader, table = _WholeLists(self, cut), EpisodeTable.of(0)
        with catch_damage() as damage:
            table, extras, survey.extra_types, faults, left = reader.list_episodes()
            survey.take_list(table, extras)
            survey.repaired(*faults)
            self._left += left
        if damage.error and len(names) > len(cut):
            survey.lose("unread-list", f"nothing is taken from meta/episodes: {reason(damage.error)}")
        for ref in (ref for ref in table if ref.detail.episode_index in survey.listed):
            lengths[ref.detail.episode_index] = ref.length
            with catch_damage(), parsing(ref.file):
                _, found, notes = reader.find_rows(ref)
                agreed += [found] * (ref.length > 0)
                survey.notes += notes
        return lengths, agreed

    def _period(self, entry: Mapping[str, Any], key: str) -> Period:
        chunk, file, start, stop = (
            entry[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        )
        return Period(self._video_name(key, chunk, file), start, stop, stop)

    def _video_name(self, key: str, chunk: int, file: int) -> str:
        return layout.fill(
            self.info.get("video_path") or layout.V3_VIDEO_PATH, video_key=key, chunk_index=chunk, file_index=file
        )

    def _videos_of(self, key: str) -> dict[str, int]:
        numbers = {}
        with parsing_metadata(self.path / layout.INFO):
            for name in (relative_name(file, self.path) for file in self.files(self.path)):
                *_, chunk, file = map(int, ["0", "0", *re.findall(r"\d+", name.rpartition(".")[0])])
                for own in {chunk, 0}:  # The template need not name the chunk.
                    if self._video_name(key, own, file) == name:
                        numbers[name] = own * int(self.info.get("chunks_size") or layout.CHUNK_SIZE) + file
        return dict(sorted(numbers.items(), key=lambda pair: pair[1]))

    def _chosen(
        self, runs: Sequence[Run], lengths: Mapping[int, int], agreed: set[tuple[str, int]], survey: Survey
    ) -> Iterator[Run]:
        """At most one for each number."""
        by_number = defaultdict(list)
        for run in runs:
            by_number[run.number].append(run)
        for number, own in by_number.items():
            fitting = [run for run in own if (run.file, run.start) in agreed]
            if len(fitting := fitting or [run for run in own if not run.is_abandoned]) > 1:
                survey.lost.append((number, f"its number is on rows in {len(own)} places"))
                continue
            for run in (run for run in own if run != fitting[0]):
                what = f"{counted(run.length, 'row')} in {run.file} are left out: a later episode took their number"
                survey.lose("abandoned-rows", f"{what}, {number}, as happens when a save is interrupted")
            run, listed = fitting[0], lengths.get(number, fitting[0].length)
            if listed != run.length:
                frames = stored_numbers(self.data_file(run.file), ref_of(run), "frame_index")
                if run.file in self._footers or frames is None or (frames != np.arange(run.length)).any():
                    survey.lost.append((number, f"it has {counted(run.length, 'row')}, and is listed with {listed}"))
                    continue
                survey.other_length(run, listed)
            yield run

    def readable_tasks(self) -> dict[int, str]:
        path = self.path / layout.TASKS_TABLE
        return stored.tasks_without_footer(path) if path.is_file() and not _has_footer(path) else {}


def _has_footer(path: Path) -> bool:
    with catch_damage() as damage, parsing(path):
        ParquetRows(path)
    return damage.error is None
