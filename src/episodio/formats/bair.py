"""BAIR robot pushing: TFRecords in which each Example holds one trajectory, under keys that start with the step."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from math import isqrt
from pathlib import Path

import numpy as np

from episodio.containers import tfrecord
from episodio.containers.example import Example, ListKind
from episodio.formats.base.detect import first_valid, majority, schema_form
from episodio.formats.base.reader import Reader
from episodio.model.columns import Deferred, column_or_error
from episodio.model.episode import EpisodeData, require_readable
from episodio.model.errors import DataError, Location, catch_data_error, field_error, parsing
from episodio.model.inventory import items
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Schema, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View, locate_episode
from episodio.options.io import ReadOptions
from episodio.storage.errors import parsing_file
from episodio.storage.files import files_in, relative_name

_SPLITS = ("train", "val", "test")
_SUFFIXES = (".tfrecords", ".tfrecord")
_MOST_CLAIMED = 1 << 16  # Trajectories that a damaged file's name can vouch for.
_KEY = re.compile(r"([0-9]+)/(.+)")
_RANGE = re.compile(r"traj_([0-9]+)_to_([0-9]+)")


def number_range(file: Path) -> range | None:
    """The trajectory numbers that a file's name claims."""
    match = _RANGE.search(file.name)
    return range(int(match[1]), int(match[2]) + 1) if match else None


class BairReader(Reader):
    format = "bair"
    stores_splits = True

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        def by_number(file: Path) -> int:
            return (number_range(file) or range(0)).start

        folders = (path, *(path / split for split in _SPLITS))
        return [file for folder in folders for file in sorted(files_in(folder, *_SUFFIXES), key=by_number)]

    @classmethod
    def detect(cls, path: Path) -> bool:
        files = [file for file in cls.files(path) if file.name.lower().endswith(_SUFFIXES)]
        keys = first_valid(files, _first_keys) if files else []
        return any(_KEY.fullmatch(key) and key.endswith("/encoded") for key in keys)

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        notes: list[Note] = []
        refs = [ref for file in cls.files(path) for ref in _trajectories(file, path, notes)]
        if not refs:
            raise DataError("there are no trajectories in .tfrecords files here, or in train/ or test/.", path)
        reader, table = cls(path), EpisodeTable.of_refs(refs)
        return View.of(
            reader, majority(table, reader._schema_of, schema_form if options.skip_bad else None), table, notes
        )

    def _schema_of(self, ref: EpisodeRef) -> Schema:
        with parsing(locate_episode(self, ref)):
            if ref.problem:
                raise ref.problem
            columns = self.read(ref).columns
            require_readable(EpisodeData(columns))
            if not columns:
                raise DataError("it has no keys such as 0/action, so it is not a BAIR trajectory.")
        return Schema({key: infer_field(key, Field(c.dtype.name, c.shape[1:])) for key, c in sorted(columns.items())})

    def read(self, ref: EpisodeRef) -> EpisodeData:
        example = Example(tfrecord.read_record(self.file_of(ref), ref.start))
        counts: Counter[str] = Counter()  # A gap in the steps then shows as a missing key.
        loose = []
        for key in example.keys():  # noqa: SIM118
            if match := _KEY.fullmatch(key):
                counts[match[2]] += 1
            else:
                loose.append(key)
        columns = {
            name.removesuffix("/encoded"): column_or_error("", _column, example, name, count)
            for name, count in counts.items()
        }
        return EpisodeData(columns, left=tuple(items("key", loose)))


def _first_keys(file: Path) -> list[str]:
    records = tfrecord.scan(file, most=4)

    def keys(position: int) -> list[str]:
        with parsing(file, part=f"record {position}"):
            if position in records.damage:
                raise DataError(records.damage[position])
            return Example(tfrecord.read_record(file, int(records.offsets[position]))).keys()

    with parsing_file(file):
        return first_valid(range(records.total), keys)


def _trajectories(file: Path, root: Path, notes: list[Note]) -> Iterator[EpisodeRef]:
    claimed = number_range(file)
    with catch_data_error() as damage:
        records = tfrecord.scan(file)
        if not records.total:
            raise DataError("the file is empty. Restore it from a good copy.")
    if damage.error:
        records = tfrecord.Records(np.zeros(2, np.int64), {0: damage.error.problem})
    if claimed is not None:
        count = claimed.stop - claimed.start
        records = records.padded(min(count, _MOST_CLAIMED))
        if count != records.total:
            text = "{file} holds {found} trajectories, though its name says {named}"
            notes.append(Note(Kind.WARNING, "miscounted", "", text, file=file, found=records.total, named=count))
    is_test = re.search(r"(^|_)test_", file.name) is not None
    split = file.parent.name if file.parent.name in _SPLITS else "test" if is_test else "train"
    relative = relative_name(file, root)
    for position, offset in enumerate(records.offsets[:-1].tolist()):
        name = f"traj_{claimed.start + position:05d}" if claimed is not None else ""
        problem = (
            DataError(records.damage[position], Location(file, part=f"record {position}"))
            if position in records.damage
            else None
        )
        yield EpisodeRef(relative, offset, split=split, name=name, problem=problem)


def _column(example: Example, name: str, count: int) -> Deferred:
    keys = [f"{step}/{name}" for step in range(count)]
    kind = example.kind(keys[-1]) or "float_list"
    first = _value(example, keys[0], kind)
    return Deferred(partial(_stacked, example, keys, kind), (count, *first.shape), first.dtype)


def _stacked(example: Example, keys: list[str], kind: ListKind) -> np.ndarray:
    return np.stack([_value(example, key, kind) for key in keys])


def _value(example: Example, key: str, kind: ListKind) -> np.ndarray:
    if kind != "bytes_list":
        return example.array(key, kind)
    # Raw pixels, despite the key's name. Their size is stored nowhere, and the published sets are square.
    pixels = np.frombuffer(b"".join(example.values(key, kind)), np.uint8)
    side = isqrt(len(pixels) // 3)
    if not side or side * side * 3 != len(pixels):
        raise field_error(key, f"has {len(pixels)} bytes, which is not a square image of raw RGB.")
    return pixels.reshape(side, side, 3)
