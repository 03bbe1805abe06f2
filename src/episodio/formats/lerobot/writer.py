"""Writing, as far as the versions agree.

Tasks encode videos and rows (encode.py). Once all lengths and tasks are known, assemblies number the rows
(assemble.py) and write the data files. `finish` adds up their statistics.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.codecs.text import mended
from episodio.containers.parquet import ParquetRows, write_tables
from episodio.formats.base.writer import Batch, Batching, Job, Writer
from episodio.formats.lerobot import (
    adapt,
    changes,
    declarations,
    encode,
    layout,
    modality,
    recorded,
    scores,
    statistics,
    subtasks,
)
from episodio.formats.lerobot.assemble import FinishedRows, Placed, place_episodes, used_tasks
from episodio.formats.lerobot.contents import Contents
from episodio.formats.lerobot.existing import Appended, Edited, split_ranges
from episodio.formats.lerobot.reader import OPENPI_STATS, BaseReader
from episodio.formats.lerobot.video import Chooser, Clip, choose_camera, codec_entries, plan_cameras
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, catch_damage, listing, parsing
from episodio.model.manifest import manifest_only
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Role
from episodio.model.sketch import RunningStats
from episodio.model.view import View
from episodio.storage.files import inside
from episodio.storage.workspace import OUTPUT, Workspace

_COPYING_SPEED = 32  # Roughly, how many frames are copied in the time that one is encoded.
_ANNOTATION_NUMBERS = Note(
    Kind.WARNING,
    "annotation-numbers",
    "",
    "the tasks are numbered again, and its numbers stay as they are; if they stand for tasks, list it under "
    "annotation in meta/modality.json",
)


class BaseWriter(Writer):
    stores = ("splits", "metadata", "opaque")  # Some of the metadata; `adapt` says which.
    last_files = (layout.INFO,)
    job: ClassVar[type["BaseJob"]]
    longest_seconds: ClassVar[float]  # Beyond this, the official loader may reject an episode's own timestamps.

    def adapt(self, view: View) -> tuple[View, Job]:
        view, tables = subtasks.carried(view)
        return self._planned(self._fitted(view), tables, partial(choose_camera, self.options, self._is_v3))

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        changes.require_appendable(existing)
        reader = changes.reader_of(existing)
        # The destination stands first, so that its numbers stay.
        view, tables = subtasks.carried(replace(view, sources=(*existing.sources, *view.sources)))
        view = replace(view, sources=view.sources[1:])
        if not view.schema.fps:
            text = "the source records no frame rate, and the destination's {fps:g} is taken"
            note = Note(Kind.INVENTED, "fps", "", text, fps=existing.schema.fps)
            view = view.described(fps=existing.schema.fps).with_notes(note)
        view = changes.fitted(self._fitted(view), existing)
        choose = partial(changes.like_destination, existing, self.options)
        view, job = self._planned(view, tables, choose, reader.tasks_in_order())
        ours, theirs = view.schema.metadata.get(modality.KEY), existing.schema.metadata.get(modality.KEY)
        columns = set(modality.annotation_columns(theirs or ours)) & set(existing.schema.fields)
        if {key for key in columns if existing.schema.fields[key].dtype == TEXT} != columns & set(
            job.contents.numbered
        ):
            problem = "its modality.json has other annotations than the source's. Make them equal."
            raise DataError(problem, reader.path, Code.UNFIT)
        appended, notes = changes.appended(view, existing, job.features)
        tables = {name: text for name, text in job.tables.items() if not (name == layout.MODALITY and theirs)}
        return view.with_notes(*notes), replace(job, tables=tables, existing=appended)

    def adapt_in_place(self, view: View, existing: View) -> tuple[View, Job]:
        changes.require_all_listed(existing)
        changes.require_no_stray_rows(existing, changes.first_of_each_file(existing))
        view, tables = subtasks.carried(view)
        choose = changes.KeepingVideos(existing, self.options, self._is_v3)
        view, job = self._planned(changes.with_own_timestamps(self._fitted(view), existing), tables, choose)
        edited = changes.edited(view, existing, bool(_unsure_annotations(view)))
        return view.with_notes(*changes.stale_side_files(existing)), replace(job, existing=edited)

    def lookalikes(self, view: View, job: Job, existing: View, lengths: Callable[[], np.ndarray]) -> np.ndarray:
        return changes.lookalikes(view, existing, lengths())

    @property
    def _is_v3(self) -> bool:
        return self.job.version.startswith("v3")

    def _fitted(self, view: View) -> View:
        return adapt.fit(view, self.format, self.options.lossless, self.longest_seconds)

    def _planned(
        self, view: View, tables: dict[str, bytes], choose: Chooser, tasks: list[str] | None = None
    ) -> tuple[View, "BaseJob"]:
        """`tasks` are those that a destination has already."""
        is_v2 = not self._is_v3
        readers = [source.reader for source in view.sources if isinstance(source.reader, BaseReader)]
        infos: list[Mapping[str, Any]] = [reader.info for reader in readers]
        is_whole = (
            len(view.sources) == 1 and len(set(view.table.columns["number"].tolist())) == view.sources[0].episodes
        )
        keeps_steps = view.known_lengths() is not None and len(view) == view.sources[0].episodes
        view, cameras = plan_cameras(view, self.options, self._is_v3, choose)
        schema, fps = view.schema, float(view.schema.fps or 0)
        fps = int(fps) if fps.is_integer() else fps
        gr00t, notes = modality.carried(view, [reader.schema.metadata for reader in readers])
        keys, stale = declarations.other_keys(view, infos, is_whole and keeps_steps)
        texts = [key for key, spec in schema.fields.items() if spec.dtype == TEXT]
        numbered = {layout.TASK: "task_index"} if schema.key_of(Role.TASK) else {}
        numbered |= {key: key for key in modality.annotation_columns(gr00t) if key in texts}
        contents = Contents(
            schema, fps, cameras, numbered, has_rgb_statistics=is_v2, joins_videos=not is_v2, lists_in_json=is_v2
        )
        for key in contents.videos:
            inside(self.output, key)
        features, disagreements = declarations.declare(view, infos, cameras, numbered, fps, self.format)
        if "timestamp" in schema.fields:
            features["timestamp"]["dtype"] = schema.fields["timestamp"].dtype
        if len(view.table.split_counts()) > 1:
            text = "info.json records the splits, but LeRobot's loader reads all episodes unless given `episodes=`"
            notes.append(Note(Kind.WARNING, "unused-splits", "", text))
        if others := [key for key in schema.metadata if key not in (*keys, modality.KEY)]:
            notes.append(manifest_only(self.format, f"the dataset's metadata ({listing(others)})"))
        if gr00t is not None:
            tables[layout.MODALITY] = _pretty(gr00t).encode()
        # The manifest records the metadata, and must say what the files do.
        metadata = {key: value for key, value in schema.metadata.items() if key not in {note.field for note in stale}}
        view = view.described(metadata=metadata | ({} if gr00t is None else {modality.KEY: gr00t}))
        tasks = _first_tasks(view, readers, numbered, is_whole) if tasks is None else tasks
        if (unsure := _unsure_annotations(view)) and not all(_keeps_numbers(reader, tasks) for reader in readers):
            notes += view.schema.notes(_ANNOTATION_NUMBERS, unsure)
        job = self.job(view.schema, contents, features, keys, tables, tasks, self.options)
        view = view if self.options.restat else recorded.carried(view, list(cameras))
        return view.with_notes(*notes, *stale, *disagreements), job


def _unsure_annotations(view: View) -> list[str]:
    """Those that modality.json does not list, and that may yet hold the numbers of tasks."""
    specs = view.schema.fields.items()
    return [key for key, spec in specs if key.startswith("annotation.") and spec.dtype.startswith(("int", "uint"))]


def _first_tasks(view: View, readers: list[BaseReader], numbered: Mapping[str, str], is_whole: bool) -> list[str]:
    """A copy keeps the list of tasks. Output with unsure annotations keeps it after any edit, and its repeats too."""
    if readers and _unsure_annotations(view):
        with catch_damage():  # With the task dropped, the list need not be readable.
            return _as_unicode(readers[0].tasks_in_order())
    if not (readers and is_whole and layout.TASK in numbered) or view.schema.fields[layout.TASK].origin != layout.TASK:
        return []
    if any(note.field == layout.TASK and note.kind is Kind.EDIT for note in view.notes):
        return []
    return list(dict.fromkeys(_as_unicode(readers[0].tasks_in_order())))


def _keeps_numbers(reader: BaseReader, tasks: list[str]) -> bool:
    """Whether each of a source's tasks has its own number in this list."""
    with catch_damage():
        own, kept = reader.tasks(), dict(enumerate(_as_unicode(tasks)))
        return [kept.get(number) for number in own] == _as_unicode(list(own.values()))
    return False


def _as_unicode(texts: list[str]) -> list[str]:
    return list(mended(np.array(texts, object)).tolist())


@dataclass(frozen=True)
class BaseJob(Job):
    version: ClassVar[str]

    contents: Contents
    features: Mapping[str, Any]
    other_keys: Mapping[str, Any]  # Of info.json.
    tables: Mapping[str, bytes]  # Small files in meta/ that the plan settles.
    first_tasks: list[str]
    options: Any
    existing: Appended | Edited | None = None

    @property
    def appended(self) -> Appended | None:
        return self.existing if isinstance(self.existing, Appended) else None

    @property
    def edited(self) -> Edited | None:
        return self.existing if isinstance(self.existing, Edited) else None

    def stored(self, key: str, default: Any) -> Any:
        """An entry of info.json on the files' names and sizes, which a dataset keeps through changes."""
        return (self.existing and self.existing.reader.info.get(key)) or default

    def place(self, receipts: list[Any]) -> tuple[list[Placed], list[str]]:
        if self.appended:
            return place_episodes(receipts, self.first_tasks, self.appended.episodes, self.appended.frames)
        return place_episodes(
            receipts, self.edited.tasks_for(used_tasks(receipts)) if self.edited else self.first_tasks
        )

    def handling(self, key: str) -> str:
        camera = self.contents.cameras.get(key)
        return camera.handling(self.schema.fields[key]) if camera else super().handling(key)

    @property
    def batching(self) -> Batching:
        copied = sum(self.schema.fields[key].row_bytes for key, c in self.contents.cameras.items() if c.copied_codec)
        row_bytes = self.schema.row_bytes - copied + copied // _COPYING_SPEED
        return Batching(row_bytes, holds_interpreter=all(c.copied_codec for c in self.contents.cameras.values()))

    @abstractmethod
    def video_place(self, work: Workspace, key: str, position: int) -> AbstractContextManager[Path]: ...

    @abstractmethod
    def finish_lists(self, tasks: list[str], assembled: list[Any], work: Workspace) -> list[str]:
        """Writes the version's own metadata. Returns the files of an earlier list that it does not write over."""

    @abstractmethod
    def own_info(self, episodes: int) -> dict[str, Any]:
        """The version's own entries for info.json."""

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        return encode.encode_batch(self.contents, self.video_place, batch, episodes, work)

    def write_rows(self, name: str, tables: Iterator[Any], work: Workspace) -> list[str]:
        """Writes a data file. Returns its name instead, if an edit leaves the file of that name as it is."""
        if not self.edited:
            with work.output(name) as path:
                write_tables(path, self.appended.like_its_rows(tables) if self.appended else tables)
            return []
        with work.part(name, is_final=True) as path:
            write_tables(path, tables)
        return [name] * self.edited.keep_if_same(name, work)

    def keep_videos(self, files: Mapping[str, Path], work: Workspace) -> dict[str, Any]:
        """An assembly, for the videos that an edit leaves as they are. `files` are by the name that each is to have."""
        assert self.edited
        kept = {name for name, file in files.items() if inside(self.edited.root, name).absolute() == file}
        for name in files.keys() - kept:
            work.adopt(name, files[name])
        return {"kept": sorted(kept)}

    def save_totals(self, rows: FinishedRows, number: int, work: Workspace) -> dict[str, Any]:
        """Gives a data assembly's result."""
        encode.write_json_part(work, f"totals-{number}", {key: total.to_json() for key, total in rows.totals().items()})
        parts = [f"scores-{number}-{at}" for at in range(len(rows.scores))]
        for part, tables in zip(parts, rows.scores.values(), strict=True):
            with work.part(part) as path:
                write_tables(path, iter(tables))
        return {"totals": f"totals-{number}", "scores": parts}

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> list[str]:
        placed, tasks = self.place(receipts)
        episodes, frames = placed[-1].episode_index + 1, placed[-1].first_row + placed[-1].length
        data = [result for result in assembled if result and "totals" in result]
        replaced = self.finish_lists(tasks, data, work)
        self._write_statistics(receipts, data, frames, work)
        for name, content in self.tables.items():
            work.write(name, content)
        for at, stored in enumerate(self.contents.scores.values()):
            parts = (ParquetRows(work.part_path(result["scores"][at])) for result in data)
            tables: Iterator[Any] = (rows.table(rows.names) for rows in parts)
            if self.appended and (self.appended.root / stored.name).exists():
                stored, tables = _after_earlier_scores(self.appended.root, stored, tables)
            with work.output(stored.name) as path:
                scores.write_scores(path, stored, tables, episodes, frames)
        totals = {"total_episodes": episodes, "total_frames": frames, "total_tasks": len(tasks)}
        work.write(layout.INFO, _pretty(self._info(receipts, totals)))
        if self.edited:
            kept = {name for result in assembled if result for name in result.get("kept", ())}
            return [name for name in self.edited.own_files() if name not in kept]
        written = [name.removeprefix(f"{OUTPUT}/") for name in work.written]
        return [*replaced, *written, layout.SKETCH, OPENPI_STATS] if self.appended else []

    def _info(self, receipts: list[Any], totals: dict[str, int]) -> dict[str, Any]:
        own = self.own_info(totals["total_episodes"])
        if self.appended:
            info = self.appended.reader.info
            # Any other total is of the earlier episodes alone.
            kept = {k: v for k, v in info.items() if not k.startswith("total_") or layout.OWN_INFO_KEY.fullmatch(k)}
            changed = {key: value for key, value in own.items() if key in info and key.startswith("total_")}
            return kept | totals | changed | {"splits": self.appended.splits, "features": self.appended.features}
        features = dict(self.features)
        for key in self.contents.videos:
            true = codec_entries([Clip(*clip) for receipt in receipts for clip in receipt["clips"][key]])
            infos = {name: info for name, info in features[key].items() if name in declarations.INFOS}
            features[key] = features[key] | {
                name: {k: true.get(k, v) for k, v in i.items()} for name, i in infos.items()
            }
        return {
            "codebase_version": self.stored("codebase_version", self.version),
            "robot_type": None,
            **totals,
            "chunks_size": self.stored("chunks_size", layout.CHUNK_SIZE),
            "fps": self.contents.fps,
            "splits": split_ranges([receipt["split"] for receipt in receipts for _ in receipt["lengths"]])[0],
            **own,
            "features": features,
            **self.other_keys,
        }

    def _write_statistics(self, receipts: list[Any], data: list[Any], frames: int, work: Workspace) -> None:
        totals: dict[str, RunningStats] = {}
        for result in data:
            for key, stored in encode.read_json_part(work, result["totals"]).items():
                summary = RunningStats.from_json(stored)
                totals[key] = totals[key].merge(summary) if key in totals else summary
        if self.appended:
            widths = {key: total.dimensions for key, total in totals.items() if key in self.appended.features}
            earlier = self.appended.totals(widths, self.options.restat)
            totals = {key: total.merge(totals[key]) for key, total in earlier.items()}
        if frames > recorded.WORTH_SKETCHING:
            work.write(layout.SKETCH, recorded.sketch_text(totals, frames))
        measured = {key: statistics.named(statistics.of_summary(total), frames) for key, total in totals.items()}
        measured |= self._camera_statistics(receipts, work)
        if self.version.startswith("v2"):  # GR00T takes every entry here for a vector. LeRobot counts by episode.
            measured = {key: {k: v for k, v in own.items() if k != "count"} for key, own in measured.items()}
        work.write(layout.STATS, _pretty(measured))

    def _camera_statistics(self, receipts: list[Any], work: Workspace) -> dict[str, Any]:
        totals = {key: statistics.CameraTotal(spec) for key, spec in self.contents.camera_specs.items()}
        for receipt in receipts if totals else ():
            for key, stored in encode.read_json_part(work, encode.cameras_part(receipt["batch"])).items():
                totals[key].merge_json(stored)
        found = {}
        for key, total in totals.items():
            parts = [self.appended.camera_tables(key, self.options.restat)] if self.appended else []
            tables, rows = map(np.concatenate, zip(*parts, total.parts(), strict=True))
            found[key] = statistics.of_camera(statistics.pooled(tables, rows), self.contents.has_rgb_statistics)
        return found


def _after_earlier_scores(root: Path, ours: scores.ScoreFile, tables: Iterator[Any]) -> tuple[scores.ScoreFile, Any]:
    with parsing(root / ours.name):
        rows = ParquetRows(root / ours.name)
        earlier = rows.table(rows.names).replace_schema_metadata(None)
    later = (table.select(rows.names).cast(earlier.schema) for table in tables)
    return ours._replace(metadata=scores.own_metadata(rows)), chain([earlier], later)


def _pretty(content: Any) -> str:
    return json.dumps(content, indent=4) + "\n"
