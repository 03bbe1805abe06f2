"""BAIR robot pushing: TFRecords in which each Example holds one trajectory, under keys that start with the step."""

import re
from functools import partial
from math import isqrt
from pathlib import Path

import numpy as np

from episodio.containers import tfrecord
from episodio.containers.example import Example, ListKind
from episodio.formats.contract.reader import Reader
from episodio.model.columns import Deferred
from episodio.model.episode import Episode
from episodio.model.errors import DataError, blame
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import Field, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.files import files_in, relative_name

_SPLITS = ("train", "val", "test")
_SUFFIXES = (".tfrecords", ".tfrecord")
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
        if not files:
            return False
        with blame(files[0]):
            keys = Example(tfrecord.read_record(files[0], 0)).keys()
        return bool(keys) and any(_KEY.fullmatch(key) and key.endswith("/encoded") for key in keys)

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        refs, notes = [], []
        for file in cls.files(path):
            offsets, claimed = tfrecord.record_offsets(file)[:-1].tolist(), number_range(file)
            if claimed is not None and len(claimed) != len(offsets):
                text = f"{file} holds {len(offsets)} trajectories, though its name says {len(claimed)}"
                notes.append(Note(Kind.WARNING, "", text))
            is_test = re.search(r"(^|_)test_", file.name) is not None
            split = file.parent.name if file.parent.name in _SPLITS else "test" if is_test else "train"
            for position, offset in enumerate(offsets):
                name = f"traj_{claimed.start + position:05d}" if claimed is not None else ""
                refs.append(EpisodeRef(relative_name(file, path), offset, split=split, name=name))
        if not refs:
            raise DataError("there are no trajectories in .tfrecords files here, or in train/ or test/.", path)
        reader = cls(path)
        with blame(f"{reader.file_of(refs[0])}, episode 0"):
            columns = reader.read(refs[0]).columns
        fields = {key: infer_field(key, Field(c.dtype.name, c.shape[1:])) for key, c in sorted(columns.items())}
        return View.of(reader, Schema(fields), EpisodeTable.of_refs(refs), notes)

    def read(self, ref: EpisodeRef) -> Episode:
        example = Example(tfrecord.read_record(self.file_of(ref), ref.start))
        counts: dict[str, int] = {}
        loose = []
        for key in example.keys():  # noqa: SIM118
            if match := _KEY.fullmatch(key):
                counts[match[2]] = max(counts.get(match[2], 0), int(match[1]) + 1)
            else:
                loose.append(key)
        columns = {name.removesuffix("/encoded"): _column(example, name, count) for name, count in counts.items()}
        remarks = tuple(Note(Kind.LOSS, key, "belongs to no step, and is not read") for key in loose)
        return Episode(columns, remarks=remarks)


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
        raise DataError(f"field {key} has {len(pixels)} bytes, which is not a square picture of raw RGB.")
    return pixels.reshape(side, side, 3)
