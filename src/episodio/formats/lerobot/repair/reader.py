"""Readers that list the episodes which can be saved, and say what became of the others."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import EncodedFrames
from episodio.codecs.video.track import Span, Track
from episodio.containers.parquet import ParquetRows
from episodio.formats.base.reader import BOOKKEEPING
from episodio.formats.lerobot import bookkeeping, features, layout
from episodio.formats.lerobot.reader import BaseReader, Entry, Listing, Tasks
from episodio.formats.lerobot.repair import rows as stored
from episodio.formats.lerobot.repair.info import recovered_info
from episodio.formats.lerobot.repair.rows import Run
from episodio.formats.lerobot.repair.scratch import Footage, Pictures, Scratch, scratch_files
from episodio.formats.lerobot.video import as_depth_video
from episodio.model.columns import Column
from episodio.model.episode import EpisodeData
from episodio.model.errors import (
    Code,
    DataError,
    UsageError,
    as_ranges,
    catch_damage,
    counted,
    listing,
    parsing,
    parsing_metadata,
)
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import Skipped, View
from episodio.storage.errors import placeholder_error
from episodio.storage.files import file_state, inside
from episodio.transforms.fields import matching

_MOST_POINTER_BYTES = 1024
REPAIRED = "repaired"  # The code of a note on what was put right.


@dataclass
class Survey:
    """What was found. Episodes go by their episode_index in the source."""

    runs: list[Run] = field(default_factory=list)  # Those whose rows are good.
    listed: dict[int, Entry] = field(default_factory=dict)
    extras: dict[str, dict[int, Any]] = field(default_factory=dict)
    extra_types: Mapping[str, Any] = field(default_factory=dict)
    footage: dict[str, Mapping[Run, Footage | str]] = field(default_factory=dict)  # By camera; a text says why not.
    lost: list[tuple[int, str]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def repaired(self, *faults: str) -> None:
        self.notes += map(_repaired, faults)

    def lose(self, code: str, what: str) -> None:
        self.notes.append(Note(Kind.LOSS, code, "", "{what}", what=what))

    def unlisted(self, numbers: Sequence[int]) -> None:
        self.repaired(f"the list of episodes lacks {as_ranges(numbers)}")

    def other_length(self, run: Run, listed: object) -> None:
        text = "episode {number} is listed with {listed} rows, but has {length}, which are taken for all of it"
        self.notes.append(Note(Kind.WARNING, REPAIRED, "", text, number=run.number, listed=listed, length=run.length))

    def take_list(self, table: EpisodeTable, extras: Mapping[str, Sequence[Any]]) -> None:
        """Entries that share a number tell nothing."""
        numbers = [entry.episode_index for entry in table.columns["detail"]]
        once = {number for number, count in Counter(numbers).items() if count == 1}
        self.listed |= {entry.episode_index: entry for entry in table.columns["detail"] if entry.episode_index in once}
        for name, values in extras.items():
            self.extras[name] = {n: value for n, value in zip(numbers, values, strict=True) if n in once}
            if len(once) < len(set(numbers)):
                self.lose("left-behind", f"the {name} of episodes that are listed twice is not carried over")
        self.repaired(*["the list of episodes repeats a number"] * (len(once) < len(set(numbers))))


def _repaired(fault: object) -> Note:
    return Note(Kind.INFO, REPAIRED, "", "repaired: {fault}", fault=fault)


def _as_repaired(notes: Iterable[Note]) -> tuple[Note, ...]:
    return tuple(_repaired(dict(note.data)["fault"]) if note.code == BOOKKEEPING else note for note in notes)


def reason(error: DataError) -> str:
    """Without the advice."""
    return error.problem.split(". ")[0].removesuffix(".")


def dropped_fields(schema: Schema, patterns: Sequence[str]) -> list[str]:
    """A pattern may be meant for something else, such as a side file. The conversion judges that."""
    found = []
    for pattern in patterns:
        with suppress(UsageError):
            found += matching(schema, [pattern])
    return found


class RepairReader(BaseReader):
    """An Entry's videos are Footage, or None for a camera that is to be dropped."""

    trusts_statistics = False

    def __init__(self, path: Path, info: dict[str, Any]) -> None:
        super().__init__(path, info)
        self._footers: dict[str, bytes] = {}
        self._task_list = Tasks({})
        self._is_renumbered = False

    @classmethod
    def rescue(cls, path: Path, manifest: Manifest | None, like: Path | None, drop: Sequence[str]) -> View:
        for file in cls.files(path):  # An unfinished download is no damage.
            if 0 < file_state(file)[0] < _MOST_POINTER_BYTES and (placeholder := placeholder_error(file, file)):
                raise placeholder
        info, notes = recovered_info(path, cls.major, like)
        reader, scratch, survey = cls(path, info), Scratch(path), Survey(notes=notes)
        reader.survey(survey, scratch)
        if like:
            reader._require_alike(survey.runs, like)
        declared = Schema(dict.fromkeys(info["features"], Field(OPAQUE)))
        saved = reader._with_footage(survey, scratch, dropped_fields(declared, drop))
        reader._account(survey, saved, scratch)
        if not saved:
            reasons = "".join(f"\n  {note.text}" for note in survey.notes if note.kind is Kind.LOSS)
            raise DataError(f"no episode can be saved{':' if reasons else ', since there are no rows.'}{reasons}", path)
        view = reader.view(reader._listing(survey, saved), manifest)
        skipped = tuple(Skipped(str(path), number, "damaged", problem) for number, problem in survey.lost)
        return replace(view, notes=_as_repaired([*survey.notes, *view.notes]), skipped=skipped)

    @abstractmethod
    def survey(self, survey: Survey, scratch: Scratch) -> None:
        """Fills in all that the version's own files tell."""

    @abstractmethod
    def readable_tasks(self) -> dict[int, str]:
        """Of a list of tasks that cannot be read whole."""

    def _counted(self, name: str) -> int | None:
        count = self.info.get(f"total_{name}")
        return count if isinstance(count, int) else None

    def _in_order(self, run: Run, survey: Survey) -> bool:
        with catch_damage() as damage, parsing(run.file):
            list(bookkeeping.row_faults(self.data_file(run.file), ref_of(run)))
        survey.lost += [(run.number, reason(damage.error))] if damage.error else []
        return damage.error is None

    def _with_footage(
        self, survey: Survey, scratch: Scratch, dropped: Collection[str]
    ) -> dict[Run, tuple[Footage | None, ...]]:
        saved = {}
        for run in survey.runs:
            found = {key: self._footage(key, run, survey, scratch) for key in self.videos}
            needed = {key: own for key, own in found.items() if key not in dropped}
            if lacking := [f"in {key}, {own}" for key, own in needed.items() if isinstance(own, str)]:
                survey.lost.append((run.number, f"{'; '.join(lacking)} (--drop leaves a camera out)"))
            elif self._in_order(run, survey):
                saved[run] = tuple(None if isinstance(own, str) else own for own in found.values())
                for key, own in needed.items():
                    if isinstance(own, Footage) and own != survey.footage[key][run]:
                        place = own.file.rpartition("/")[0]
                        survey.repaired(f"episode {run.number} lacked its video of {key}, which is made from {place}/")
        return dict(sorted(saved.items()))

    def _footage(self, key: str, run: Run, survey: Survey, scratch: Scratch) -> Footage | str:
        if isinstance(found := survey.footage[key][run], Footage):
            return found
        clip = scratch.clip(key, run.number, run.length)
        if not clip and run == survey.runs[-1] and run.number >= (self._counted("episodes") or 0):
            clip = scratch.clip(key, None, run.length)
        pictures = scratch.pictures(key, run.number, run.length)
        if pictures and pictures.file.endswith(".tiff") and not self._can_encode_depth(key):
            pictures = None if any(isinstance(own, Footage) for own in survey.footage[key].values()) else pictures
        return pictures or clip or found  # A clip may be left from an earlier attempt, whose pictures are overwritten.

    def _can_encode_depth(self, key: str) -> bool:
        """If not, pictures cannot join episodes that are in a video."""
        return as_depth_video(features.video_field(key, self.info["features"][key], None, None)) is not None

    def _account(self, survey: Survey, saved: Iterable[Run], scratch: Scratch) -> None:
        """Names every episode of which there is a trace, and that is not saved."""
        require_within("episodes", total := self._counted("episodes") or 0)
        numbers = [run.number for run in saved]
        known, recorded = {*numbers, *(number for number, _ in survey.lost)}, scratch.recorded()
        expected = {*survey.listed, *(range(total) if total > len(survey.listed) else ())}
        survey.lost += [(number, "its rows are in no data file") for number in sorted(expected - known)]
        unsaved = "it was still being recorded, and its rows were only in the recorder's memory"
        for number in sorted(recorded.keys() - expected - known):
            survey.lost.append((number, f"{unsaved} (images/ has {counted(recorded[number], 'frame')})"))
        if scratch.is_streaming and not recorded and max(known, default=-1) < total:
            survey.lost.append((total, unsaved))
        by_reason = defaultdict(list)
        for number, why in sorted(survey.lost):
            by_reason[why].append(number)
        for why, own in by_reason.items():
            survey.lose("not-saved", f"not saved: episode{'s' * (len(own) > 1)} {as_ranges(own)}: {why}")
        self._is_renumbered = numbers != list(range(len(numbers)))
        if self._is_renumbered:
            text = "the saved episodes ({numbers}) are numbered again from 0"
            survey.notes.append(Note(Kind.WARNING, "renumbered", "", text, numbers=as_ranges(numbers)))

    def _listing(self, survey: Survey, saved: Mapping[Run, tuple[Footage | None, ...]]) -> Listing:
        self._task_list = self._recover_tasks(survey, saved)
        refs = []
        for run, footage in saved.items():
            tasks = survey.listed[run.number].tasks if run.number in survey.listed else ()
            refs.append(ref_of(run)._replace(detail=Entry(run.number, tasks, footage)))
        extras = {name: [values.get(run.number) for run in saved] for name, values in survey.extras.items()}
        return Listing(EpisodeTable.of_refs(refs), extras, survey.extra_types)

    def _recover_tasks(self, survey: Survey, saved: Iterable[Run]) -> Tasks:
        with catch_damage() as damage:
            tasks = super().list_tasks()  # type: ignore[safe-super]
        if damage.error:
            tasks = Tasks(self.readable_tasks(), ["the list of tasks is missing or unreadable"])
        texts, used = dict(tasks.texts), {}
        for run in saved:
            if (numbers := bookkeeping.stored_numbers(self.data_file(run.file), ref_of(run), "task_index")) is not None:
                used[run.number] = set(map(int, np.unique(numbers)))
        lacking = set[int]().union(*used.values()) - texts.keys()
        # An episode lists its tasks in any order, so one is known once its others are.
        for number in [*used, *used] if lacking else ():
            unknown = used[number] - texts.keys()
            spare = set(survey.listed[number].tasks if number in survey.listed else ()) - set(texts.values())
            if len(unknown) == len(spare) == 1:
                texts[unknown.pop()] = spare.pop()
        if found := sorted(lacking & texts.keys()):
            survey.repaired(f"the list of tasks lacked {as_ranges(found)}, which the list of episodes gives")
        if unknown := lacking - texts.keys():
            texts |= (names := {number: f"unknown task {number}" for number in sorted(unknown)})
            text = "no file has the text of some tasks, which are called {names} (convert --replace-task names them)"
            survey.notes.append(Note(Kind.INVENTED, "unknown-tasks", layout.TASK, text, names=list(names.values())))
        return tasks._replace(texts=texts)

    def _require_alike(self, runs: Sequence[Run], like: Path) -> None:
        """Columns of one type could be mistaken for each other. The dataset's own statistics would show it."""
        statistics: Mapping[str, Any] = {}
        with catch_damage():
            statistics = self.stored_statistics()
        for run in [run for run in runs if run.file in self._footers][:1]:
            rows = self.data_file(run.file)
            unlike = ["the frame rate"] if self._is_off_the_grid(rows, ref_of(run)) else []
            with parsing_metadata(self.path / layout.STATS):
                unlike += sorted(statistics.keys() - self.info["features"].keys())
                unlike += stored.beyond_statistics(rows, run, statistics)
            if unlike:
                problem = f"it was not recorded like {like}: {listing(unlike)} would not fit. Name another with --like."
                raise DataError(problem, self.path, Code.UNFIT)

    def list_tasks(self) -> Tasks:
        return self._task_list

    def _list_faults(self, indexes: np.ndarray, frames: int) -> Iterator[Note]:
        self._left += self._task_list.left
        yield from map(_repaired, self._task_list.faults)
        for name, count in {"episodes": len(indexes), "frames": frames, "tasks": len(self.tasks())}.items():
            if (told := self._counted(name)) not in (None, count):
                yield _repaired(f"info.json counts {told} {name}, and the output has {count}")

    def _unlisted_files(self, table: EpisodeTable) -> Iterator[Note]:
        """They are named, and never offered for copying, since the output may have files of the same names."""
        left, self._left = self._left, []
        list(super()._unlisted_files(table))
        unlisted, self._left = self._left, left
        return (item.left_behind for item in unlisted)

    def source_files(self) -> list[Path]:
        return [*super().source_files(), *scratch_files(self.path)]

    def data_file(self, name: str) -> ParquetRows:
        opened = partial(ParquetRows, inside(self.path, name), self._images, self._groups, self._footers.get(name))
        return self._files.get(name, opened)

    def find_rows(self, ref: EpisodeRef) -> tuple[ParquetRows, EpisodeRef, list[Note]]:
        return self.data_file(ref.file), ref, []

    def track(self, name: str) -> Track:
        path = inside(self.path, name)
        return self._tracks.get(path, partial(Track.open, path))

    def video_files(self, key: str, entries: Iterable[Entry]) -> set[Path]:
        return {self.video_file(key, entry) for entry in entries}

    def video_file(self, key: str, entry: Entry) -> Path:
        footage = entry.videos[self.videos.index(key)]
        return inside(self.path, footage.file if footage else f"videos/{key}")

    def _located(self, key: str, ref: EpisodeRef) -> Span:
        return self.video_span(key, ref)

    def video_span(self, key: str, ref: EpisodeRef) -> Span:
        if not (footage := ref.detail.videos[self.videos.index(key)]):
            raise DataError("this camera's frames are lost. Leave it out with --drop.")
        return Span(self.track(footage.file), footage.start, footage.start + ref.length)

    def _find_fields(
        self, table: EpisodeTable, recorded: Schema | None, annotations: list[str], notes: list[Note]
    ) -> dict[str, Field]:
        """A camera of which no video was made yet is a camera of pictures."""
        fields = super()._find_fields(table, recorded, annotations, notes)
        for at, key in enumerate(self.videos):
            if all(entry.videos[at] and entry.videos[at].start is None for entry in table.columns["detail"]):
                first = Pictures(self.video_file(key, table[0].detail), 1)[0]
                fields[key] = features.image_field(key, self.info["features"][key], first, None)
        return fields

    def _column(self, rows: ParquetRows, ref: EpisodeRef, key: str, spec: Field) -> Column:
        footage = ref.detail.videos[self.videos.index(key)] if key in self.videos else None
        if footage and footage.start is None:
            return EncodedFrames(partial(Pictures, inside(self.path, footage.file), ref.length), ref.length, spec)
        return super()._column(rows, ref, key, spec)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        """After an episode that is lost, the rows' numbers are bound to be off."""
        episode = super().read(ref)
        notes = [note for note in episode.notes if not (self._is_renumbered and note.code == BOOKKEEPING)]
        return replace(episode, notes=_as_repaired(notes))


def ref_of(run: Run) -> EpisodeRef:
    return EpisodeRef(run.file, run.start, run.length, detail=Entry(run.number, (), first_row=run.first_index))
