"""The shards: as dataset_info.json lists them, and as their records bear that out."""

import re
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import tfrecord
from episodio.model.errors import DataError, UsageError, catch_data_error, listing, parsing_metadata
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note
from episodio.model.table import EpisodeTable
from episodio.storage.backends import storage_of
from episodio.storage.files import entries, inside, read_json

INFO, FEATURES, METADATA = "dataset_info.json", "features.json", "metadata.json"
TRAINER_STATISTICS = "trainer_statistics.json"  # As --for writes them.
COUNTED_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
OPEN_ENDED_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")
SHARD_FILE = re.compile(r"(.+\.tfrecord-)(\d+)(?:-of-(\d+))?")
WORTH_CACHING = 256  # Records.


@dataclass(frozen=True)
class Shard:
    file: str
    split: str
    episodes: int


@dataclass(frozen=True)
class Layout:
    name: str
    version: str
    shards: tuple[Shard, ...]
    unlisted: tuple[str, ...]  # For each split, the name that one more shard would have.
    info: dict[str, Any]


def shard_name(template: str, name: str, split: str, index: int, count: int) -> str:
    width = max(5, len(str(count)))
    number, total = f"{index:0{width}d}", f"{count:0{width}d}"
    values = {
        "DATASET": name,
        "SPLIT": split,
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": number,
        "NUM_SHARDS": total,
        "SHARD_X_OF_Y": f"{number}-of-{total}",
    }
    return re.sub(r"\{(\w+)\}", lambda match: values[match[1]], template)


def read_layout(folder: Path) -> Layout:
    info = read_json(folder / INFO)
    with parsing_metadata(folder / INFO):
        if (kind := _either(info, "fileFormat", "file_format") or "tfrecord") != "tfrecord":
            raise DataError(
                f"its shards are {kind} files, and only tfrecord is read. Prepare it as tfrecord with TFDS."
            )
        shards, unlisted = [], []
        for split in info.get("splits", ()):
            template = _either(split, "filepathTemplate", "filepath_template") or COUNTED_NAMES
            lengths = [int(length) for length in _either(split, "shardLengths", "shard_lengths") or ()]
            if not (isinstance(split["name"], str) and isinstance(info["name"], str)):
                raise DataError("the names of the dataset and its splits must be text. Correct them.")
            if min(lengths, default=0) < 0:
                raise DataError(f"split {split['name']} has a negative shard length. Correct it.")
            names = [
                shard_name(template, info["name"], split["name"], i, len(lengths)) for i in range(len(lengths) + 1)
            ]
            for name in names:
                inside(folder, name)
            shards += [Shard(name, split["name"], length) for name, length in zip(names, lengths, strict=False)]
            unlisted.append(names[-1])
        if len({shard.file for shard in shards}) < len(shards):
            raise DataError("it gives two shards the same file name. Correct its splits or their filepathTemplate.")
        require_within("episodes", sum(shard.episodes for shard in shards))
        return Layout(info["name"], info.get("version", "1.0.0"), tuple(shards), tuple(unlisted), info)


def _either(values: dict[str, Any], *keys: str) -> Any:
    return next((values[key] for key in keys if key in values), None)


def identity(output: Path, name: str | None) -> tuple[str, str]:
    """The name and version: from a path that ends in name/x.y.z, else from the folder's name."""
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"--name must start with a letter and hold only letters, digits and _, unlike {name!r}.")
    output = output.absolute() if ".." not in output.parts else output.resolve()
    is_versioned = _VERSION.fullmatch(output.name) is not None
    folder, version = (output.parent.name, output.name) if is_versioned else (output.name, "1.0.0")
    return name or _sanitised(folder), version


def _sanitised(folder: str) -> str:
    name = re.sub(r"[^a-z0-9_]+", "_", folder.lower()).strip("_")
    return name if name[:1].isalpha() else f"dataset_{name}".rstrip("_")


class ShardIndex:
    """Scans on first use: a local shard whole, a remote one only as far as the record asked for."""

    def __init__(self, path: Path, listed: int) -> None:
        self._path, self._listed, self._lock = path, listed, threading.Lock()
        self._records, self._is_whole = tfrecord.Records(np.zeros(1, np.int64), {}), False

    def span(self, number: int, use_cache: bool) -> tuple[int, int]:
        """Where the framed record starts, and its size."""
        with self._lock:
            if not self._is_whole and number >= self._records.total:
                self._scan(number, use_cache)
            records = self._records
            if self._is_whole and records.total != self._listed:
                raise DataError(_miscounted(records.total, self._listed))
        if number in records.damage:
            raise DataError(records.damage[number])
        return int(records.offsets[number]), int(records.offsets[number + 1] - records.offsets[number])

    def _scan(self, number: int, use_cache: bool) -> None:
        # Reaching the last listed record takes a whole scan, so a run over the dataset still meets a wrong count.
        may_stop = not storage_of(self._path).has_cheap_reads and number < min(self._listed - 1, WORTH_CACHING)
        if use_cache and self._listed >= WORTH_CACHING and not may_stop:
            from episodio.containers.record_cache import cached_scan

            found = cached_scan(self._path)
        else:
            found = tfrecord.scan(self._path, self._records.offsets.tolist(), number + 1 if may_stop else None)
        self._is_whole = not may_stop or bool(found.damage) or found.total <= number
        self._records = fitted(found, self._listed)


def fitted(records: tfrecord.Records, listed: int) -> tfrecord.Records:
    """TFDS overlooks a few stray bytes after the last record."""
    offsets, damage = records
    if records.total == listed + 1 and listed in damage and offsets[-1] - offsets[-2] < tfrecord.HEADER.size:
        return tfrecord.Records(offsets[:-1], {at: problem for at, problem in damage.items() if at != listed})
    return records.padded(listed)


def _miscounted(found: int, listed: int) -> str:
    return f"the shard holds {found} episodes, but {INFO} lists {listed}. Restore or correct one, or use --skip-bad."


def table_of(shard: Shard, count: int, problem: DataError | None = None) -> EpisodeTable:
    return EpisodeTable.of(
        count, file=shard.file, start=np.arange(count), split=shard.split, detail=count, problem=problem
    )


def salvaged_tables(folder: Path, layout: Layout, notes: list[Note]) -> list[EpisodeTable]:
    """Goes by the records that are there, and adds a damaged episode for each that a split is short of."""
    counts = [_records_in(folder / shard.file, shard.episodes) for shard in layout.shards]
    short = dict.fromkeys((shard.split for shard in layout.shards), 0)
    for shard, count in zip(layout.shards, counts, strict=True):
        short[shard.split] += shard.episodes - count
    tables = []
    for shard, count in zip(layout.shards, counts, strict=True):
        tables.append(table_of(shard, count))
        mismatch = f"the shard holds {count} episodes, but {INFO} lists {shard.episodes}"
        if (lost := min(shard.episodes - count, short[shard.split])) > 0:
            short[shard.split] -= lost
            tables.append(table_of(shard, lost, DataError(f"{mismatch}. Restore it from a good copy.")))
        elif count != shard.episodes:
            text = "{file}: {mismatch}; all are read"
            notes.append(Note(Kind.WARNING, "miscounted", "", text, file=folder / shard.file, mismatch=mismatch))
    return tables


def _records_in(path: Path, listed: int) -> int:
    with catch_data_error():
        return fitted(tfrecord.scan(path), listed).total
    return listed  # Reading each of them meets the same error.


def take_stock(folder: Path, layout: Layout) -> tuple[DataError | None, list[Note]]:
    """What the names of the files show: why the dataset is incomplete, and which shards are not listed."""
    present = [file.name for file in entries(folder)[0]]
    listed, known = {shard.file for shard in layout.shards}, set(present)
    unlisted = [name for name in present if SHARD_FILE.fullmatch(name) and name not in listed]
    unlisted += [name for name in layout.unlisted if "/" in name and name not in listed and (folder / name).exists()]
    text = "{folder}: {shards} not listed in {file}, and so read by neither TFDS nor Episodio"
    notes = (
        [Note(Kind.WARNING, "unlisted-shards", "", text, folder=folder, shards=unlisted, file=INFO)] if unlisted else []
    )
    if missing := [s.file for s in layout.shards if s.file not in known and not (folder / s.file).exists()]:
        gaps = _gaps_in_series(unlisted)
        other = f" The shards here are numbered otherwise than {INFO} says, and lack {listing(gaps)}." if gaps else ""
        return DataError(f"files are missing: {listing(missing)}.{other} Download or restore them.", folder), notes
    # No episode leads to a shard that is listed as empty, so no read would notice its records.
    for file in (folder / shard.file for shard in layout.shards if not shard.episodes):
        if count := fitted(tfrecord.scan(file), 0).total:
            return DataError(_miscounted(count, 0), file), notes
    return None, notes


def _gaps_in_series(names: list[str]) -> list[str]:
    series = {(match[1], match[3]) for name in names if (match := SHARD_FILE.fullmatch(name)) and match[3]}
    wanted = {f"{stem}{i:0{len(n)}d}-of-{n}" for stem, n in series for i in range(min(int(n), 100_000))}
    return sorted(wanted - set(names))
