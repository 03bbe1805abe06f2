"""The dataset that a job appends to, or edits in place."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.arrow import element_dtype, to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout, recorded, statistics
from episodio.formats.lerobot.features import SCORES
from episodio.formats.lerobot.reader import BaseReader
from episodio.formats.lerobot.statistics import RECORDED, PixelSample
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.errors import UsageError, catch_data_error, parsing
from episodio.model.sketch import RunningStats
from episodio.options.io import ReadOptions
from episodio.storage.files import inside, relative_name
from episodio.storage.workspace import Workspace

_MOST_SAMPLED = 16  # Earlier episodes whose frames an append decodes.


@dataclass(frozen=True)
class Existing:
    reader: BaseReader

    @property
    def root(self) -> Path:
        return self.reader.path


@dataclass(frozen=True)
class Appended(Existing):
    """Its episodes stay as they are, before the job's own."""

    lengths: np.ndarray
    splits: Mapping[str, str]  # For info.json, with the new episodes.
    features: Mapping[str, Any]  # Likewise.
    data_files: Sequence[str]
    trusts_sketch: bool

    @property
    def episodes(self) -> int:
        return len(self.lengths)

    @property
    def frames(self) -> int:
        return int(self.lengths.sum())

    def like_its_rows(self, tables: Iterator[Any]) -> Iterator[Any]:
        """Loaders take the columns and their types from the first file."""
        import pyarrow as pa

        stored = self.reader.data_file(self.data_files[0]).schema
        marks = {name: mark for name, mark in (stored.metadata or {}).items() if name == b"huggingface"}
        for table in tables:
            fields = [field for field in stored if field.name in table.column_names]
            with parsing(self.root / self.data_files[0]):
                columns = [_as_type(table[field.name].combine_chunks(), field.type) for field in fields]
            yield pa.table(columns, schema=pa.schema(fields, marks or table.schema.metadata))

    def totals(self, widths: Mapping[str, int], restat: bool) -> dict[str, RunningStats]:
        """Of its numeric features: from the stored sketch, or else from one pass over those columns."""
        sketch = recorded.stored_sketch(self.root, self.frames) if self.trusts_sketch and not restat else {}
        if all(key in sketch and sketch[key].dimensions == width for key, width in widths.items()):
            return {key: sketch[key] for key in widths}
        totals = {key: RunningStats(width) for key, width in widths.items()}
        for name in self.data_files:
            with parsing(path := inside(self.root, name)):
                for block in ParquetRows(path).table(list(widths)).combine_chunks().to_batches(1 << 15):
                    for key in block.column_names:
                        totals[key].add(to_numpy(block[key]).reshape(-1, widths[key]))
        return totals

    def camera_tables(self, key: str, restat: bool) -> tuple[np.ndarray, np.ndarray]:
        """A camera's statistics in parts, and the rows of each. Frames are decoded only where none are recorded."""
        spec = self.reader.schema.fields[key]
        width, highest = recorded.camera_width(spec), 1 if spec.dtype == "uint8" else np.inf
        stored = recorded.of_episodes(self.reader, self.episodes, {key: width})[key]
        stored = np.full_like(stored, np.nan) if restat else stored
        if np.isnan(stored).all() and not restat:
            for table in recorded.of_dataset(self.reader, key, width, self.frames):
                if not np.isnan(whole := statistics.plausible(table[None], highest)[0]).any():
                    return whole, np.array([self.frames])
        tables = statistics.plausible(stored, highest)[0]
        if not len(missing := np.flatnonzero(np.isnan(tables[:, 0, 0]))):
            return tables, self.lengths
        sampled = missing[:: 1 if restat else -(-len(missing) // _MOST_SAMPLED)]
        episodes = type(self.reader).open(self.root, ReadOptions(), None).select(sampled)
        for number, episode in zip(sampled.tolist(), episodes, strict=True):
            (sample := PixelSample(spec.channels or 1)).see_some(episode.columns[key])
            tables[number] = statistics.camera_table(sample.summary, sample.frames, spec.dtype)
        # Many datasets record all but a true spread. The sample gives that, or else stands for the others entirely.
        others = np.setdiff1d(missing, sampled)
        stored[others, RECORDED.index("std")] = np.sqrt((tables[sampled, RECORDED.index("std")] ** 2).mean(axis=0))
        mended = statistics.plausible(stored[others], highest)[0]
        tables[others] = np.where(np.isnan(mended), tables[np.resize(sampled, len(others))], mended)
        return tables, self.lengths


@dataclass(frozen=True)
class Edited(Existing):
    """The job writes all its episodes anew, and keeps each file that would come out the same."""

    numbers: np.ndarray  # For each episode to write, the one that it was.
    first_tasks: Sequence[str]
    used_tasks: frozenset[str]  # By its episodes before the edit.
    has_fixed_tasks: bool  # Other columns may hold their numbers, so each keeps its place and its text.

    def own_files(self) -> list[str]:
        """All that Episodio reads of it, and so accounts for."""
        specs = self.reader.schema.fields.values()
        scores = {spec.hints[SCORES].name for spec in specs if SCORES in spec.hints}
        derived = [relative_name(file, self.root) for file in self.reader.derived_files(self.root)]
        unread = {item.name for item in self.reader.left() if item.kind == "file"}
        names = [relative_name(file, self.root) for file in self.reader.files(self.root)]
        return [name for name in names if name not in unread] + [n for n in derived if n in scores or n[:5] == "meta/"]

    def tasks_for(self, used: Sequence[str]) -> list[str]:
        """A new wording takes the number of one that is no longer used, so that no row need change."""
        if self.has_fixed_tasks:
            return list(self.first_tasks)
        wanted, listed = set(used), set(self.first_tasks)
        new = (task for task in used if task not in listed)
        freed = self.used_tasks - wanted
        tasks = [next(new, None) if t in freed else t for t in self.first_tasks]
        return [task for task in tasks if task is not None]

    def keep_if_same(self, name: str, work: Workspace) -> bool:
        """Else the part of this name becomes the data file."""
        path = inside(self.root, name)
        with parsing(path):
            is_same = path.is_file() and _same_rows(ParquetRows(path), ParquetRows(work.part_path(name)))
        if not is_same:
            work.adopt(name, work.part_path(name))
        return is_same


def _as_type(array: Any, kind: Any) -> Any:
    import pyarrow as pa

    if array.type == kind:
        return array
    if element_dtype(kind) and getattr(kind, "storage_type", kind).num_fields and not array.type.num_fields:
        array = pa.FixedSizeListArray.from_arrays(array, 1)
    return array.cast(kind)


def _same_rows(old: ParquetRows, new: ParquetRows) -> bool:
    if len(old) != len(new) or set(old.names) != set(new.names):
        return False
    # The columns that number the rows are small, and the likeliest to differ.
    for name in sorted(new.names, key=lambda name: name not in layout.INDEX_COLUMNS):
        ours, theirs = (rows.table([name])[name] for rows in (new, old))
        if element_dtype(ours.type) != element_dtype(theirs.type):
            return False
        if _holds_images(ours) and _holds_images(theirs):  # The paths beside their bytes lead nowhere.
            ours, theirs = (column.flatten()[0] for column in (ours, theirs))
        if not (ours.equals(theirs) or _same_numbers(ours, theirs)):
            return False
    return True


def _holds_images(column: Any) -> bool:
    import pyarrow as pa

    return pa.types.is_struct(column.type) and [field.name for field in column.type] == ["bytes", "path"]


def _same_numbers(ours: Any, theirs: Any) -> bool:
    """Whatever kind of list holds them, and NaN too."""
    with catch_data_error():
        if element_dtype(ours.type):
            one, other = (to_numpy(column.combine_chunks()) for column in (ours, theirs))
            return one.shape == other.shape and np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
    return False


def split_ranges(splits: Sequence[str]) -> tuple[dict[str, str], bool]:
    """For info.json, which has one range a split, and whether some episodes for training lie in none."""
    ranges, start, has_strays = dict[str, str](), 0, False
    for split, members in groupby(splits):
        stop = start + len(list(members))
        if split in ranges and split != DEFAULT_SPLIT:
            raise UsageError(
                f"LeRobot holds each split as one range of episodes, and others follow {split} in the destination. "
                "Use `episodio merge`, which puts the episodes in order."
            )
        has_strays |= split in ranges
        ranges.setdefault(split, f"{start}:{stop}")
        start = stop
    return ranges, has_strays
