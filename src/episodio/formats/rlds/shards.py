"""Finding the records of a shard, and holding them against the count that dataset_info.json lists."""

import re
import threading
from pathlib import Path

import numpy as np

from episodio.containers import tfrecord
from episodio.formats.rlds.layout import INFO, Layout, Shard
from episodio.model.errors import DataError, catch_damage, listing
from episodio.model.notes import Kind, Note
from episodio.model.table import EpisodeTable
from episodio.storage.files import entries
from episodio.storage.remote import is_remote

SHARD_FILE = re.compile(r"(.+\.tfrecord-)(\d+)(?:-of-(\d+))?")
WORTH_CACHING = 256  # Records.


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
        may_stop = is_remote(self._path) and number < min(self._listed - 1, WORTH_CACHING)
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
            notes.append(Note(Kind.WARNING, "", f"{folder / shard.file}: {mismatch}; all are read"))
    return tables


def _records_in(path: Path, listed: int) -> int:
    with catch_damage():
        return fitted(tfrecord.scan(path), listed).total
    return listed  # Reading each of them meets the same error.


def take_stock(folder: Path, layout: Layout) -> tuple[DataError | None, list[Note]]:
    """What the names of the files show: why the dataset is incomplete, and which shards are not listed."""
    present = [file.name for file in entries(folder)[0]]
    listed, known = {shard.file for shard in layout.shards}, set(present)
    unlisted = [name for name in present if SHARD_FILE.fullmatch(name) and name not in listed]
    unlisted += [name for name in layout.unlisted if "/" in name and name not in listed and (folder / name).exists()]
    text = f"{folder}: {listing(unlisted)} not listed in {INFO}, and so read by neither TFDS nor Episodio"
    notes = [Note(Kind.WARNING, "", text)] if unlisted else []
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
