import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import EncodedFrames, encoded_field
from episodio.containers import hdf5
from episodio.formats.base.detect import majority, schema_form
from episodio.formats.base.hdf5_groups import AttributeScan, as_scanned
from episodio.formats.base.reader import Reader
from episodio.formats.minari import spaces, storages
from episodio.formats.minari.storages import MAIN_FILE, METADATA, ArrowStorage, Hdf5Storage, Stored, is_files
from episodio.model.columns import Column, LazyColumn, column_or_error
from episodio.model.episode import EpisodeData, ending_from_flags
from episodio.model.errors import DataError, catch_data_error, field_error, parsing_metadata
from episodio.model.inventory import Item
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Alignment, Field, Role, Schema, dtype_name, infer_field
from episodio.model.table import UNKNOWN_LENGTH, EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.storage.files import entries, files_in, read_json, relative_name
from episodio.transforms.alignment import REPEATED, with_final_row

# What describes the files and not the data, and so is not passed on.
OWN_METADATA = (
    *("total_episodes", "total_steps", "data_format", "jpeg_encoding", "dataset_id", "dataset_size"),
    *("minari_version", "observation_space", "action_space"),
)
OWN_ATTRIBUTES = ("id", "total_steps", *(f"rewards_{name}" for name in ("sum", "mean", "std", "min", "max")))
_FLAGS = ("terminations", "truncations")
_MOST_MISSING = 100_000


def data_folder(path: Path) -> Path:
    """`path` is the dataset's folder, the `data` in it, or the HDF5 file in that."""
    return path.parent if path.is_file() else path / "data" if (path / "data").is_dir() else path


class MinariReader(Reader):
    format = "minari"

    def __init__(self, path: Path, storage: Hdf5Storage | ArrowStorage, schema: Schema, short: tuple[str, ...]) -> None:
        super().__init__(path)
        self._storage, self._schema, self._short = storage, schema, short

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_file():
            return path.name == MAIN_FILE and (path.parent / METADATA).is_file()
        folder = data_folder(path)
        if (folder / METADATA).is_file():
            return folder != path or (folder / MAIN_FILE).is_file() or bool(_parts(folder / "0"))
        return folder != path and (folder / MAIN_FILE).is_file()

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        folder = data_folder(path)
        files = [file for file in (folder / METADATA, folder / MAIN_FILE) if file.is_file()]
        for episode in entries(folder)[1]:
            if episode.name.isdecimal():
                files += files_in(episode, ".arrow", ".parquet", METADATA)
        return files

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        folder = data_folder(path)
        with parsing_metadata(folder / METADATA):
            metadata = _metadata(folder)
            leaves, total = _leaves(metadata), int(metadata["total_episodes"])
            require_within("episodes", total)
            storage = _storage(folder, metadata.get("data_format", "hdf5"), leaves)
        scan = AttributeScan()
        refs, notes = _scan(path, storage, total, scan)
        if not refs:
            raise DataError("it holds no episodes.", path)
        valid = [number for number, ref in enumerate(refs) if not ref.problem] or [0]
        fields, single, short = majority(
            valid, partial(_fields, storage, leaves), lambda found: (schema_form(Schema(found[0])), found[2])
        )
        notes += map(REPEATED.about, short)
        lengths = [ref.length for ref in refs]
        if min(lengths) > 0 and (steps := sum(lengths) - total) != metadata.get("total_steps", steps):
            text = "{file} counts {counted} steps, but the episodes have {steps}"
            counts = {"counted": metadata["total_steps"], "steps": steps}
            notes.append(Note(Kind.WARNING, "miscounted", "", text, file=folder / METADATA, **counts))
        kept = {key: value for key, value in metadata.items() if key not in OWN_METADATA}
        schema = Schema(fields, scan.fields() | single, Alignment.FINAL_ROW, metadata=kept)
        reader = cls(path, storage, replace(schema, metadata={}), short)
        return View.of(reader, schema, EpisodeTable.of_refs(refs), [*notes, *scan.notes()])

    def read(self, ref: EpisodeRef) -> EpisodeData:
        left: list[Item] = []
        arrays = self._storage.arrays(ref.start, left)
        steps, specs = _count_steps(arrays), self._schema.attributes
        if ref.length not in (UNKNOWN_LENGTH, steps + 1):
            raise DataError(f"it has {steps} rewards, but its total_steps is {ref.length - 1}. Make the dataset again.")
        attributes = _passed_on(self._storage.attributes(ref.start)) if specs else {}
        columns = {}
        for key, stored in arrays.items():
            if key in specs:
                attributes[key] = np.asarray(stored)[()]
            elif is_files(stored):
                spec = self._schema.fields.get(key) or encoded_field(stored[0])
                columns[key] = column_or_error(key, _with_final_row, key, EncodedFrames.of(stored, spec), steps)
            else:
                columns[key] = column_or_error(
                    key, _with_final_row, key, with_final_row(stored, None) if key in self._short else stored, steps
                )
        ending = ending_from_flags(columns, self._schema)
        return EpisodeData(
            columns,
            as_scanned(attributes, specs),
            ending,
            left=tuple(item for item in left if not item.name.startswith("rewards@")),
        )

    def left(self) -> list[Item]:
        metadata = _metadata(data_folder(self.path))
        return self._storage.left(int(metadata["total_episodes"]), metadata)

    def declarations(self) -> dict[str, dict[str, Any]]:
        return {key: {"space": spec.hints["minari"]} for key, spec in self._schema.fields.items() if spec.hints}

    def file_of(self, ref: EpisodeRef) -> Path:
        return self._storage.location(ref.start)


def _parts(folder: Path) -> list[Path]:
    return files_in(folder, ".arrow", ".parquet")


def _metadata(folder: Path) -> dict[str, Any]:
    metadata = dict(read_json(folder / METADATA)) if (folder / METADATA).is_file() else {}
    if "total_episodes" not in metadata and (folder / MAIN_FILE).is_file():  # Up to Minari 0.4.3.
        with hdf5.open_hdf5(folder / MAIN_FILE) as file:
            stored = hdf5.attributes_of(file)
        metadata = {key: np.asarray(value).tolist() for key, value in stored.items()} | metadata
    if "total_episodes" not in metadata:
        raise DataError("it is missing, or has no total_episodes. Restore it from a good copy.")
    return metadata


def _leaves(metadata: Mapping[str, Any]) -> dict[str, spaces.Space]:
    leaves: dict[str, spaces.Space] = {}
    for root, name in (("observations", "observation_space"), ("actions", "action_space")):
        if space := metadata.get(name):
            leaves.update(spaces.leaves(root, json.loads(space) if isinstance(space, str) else space))
    return leaves


def _storage(folder: Path, kind: str, leaves: Mapping[str, spaces.Space]) -> Hdf5Storage | ArrowStorage:
    if kind not in ("hdf5", "arrow", "parquet"):
        raise DataError(f"its data_format is {kind!r}, and only hdf5, arrow and parquet are known.")
    return Hdf5Storage(folder, leaves) if kind == "hdf5" else ArrowStorage(folder, leaves, f".{kind}")


def _passed_on(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in attributes.items() if key not in OWN_ATTRIBUTES}


def _scan(
    path: Path, storage: Hdf5Storage | ArrowStorage, total: int, scan: AttributeScan
) -> tuple[list[EpisodeRef], list[Note]]:
    present, refs, notes, derived = storage.numbers(), [], [], False
    if total > len(present) + _MOST_MISSING:
        raise DataError(f"{METADATA} counts {total} episodes, but there are {len(present)}. Correct it.", path)
    for number in range(total):
        file = storage.location(number)
        ref = EpisodeRef(relative_name(file, path), number, name=f"episode_{number}")
        with catch_data_error() as damage, parsing_metadata(file, number):
            if number not in present:
                raise DataError(f"it is missing, though {METADATA} counts {total}. Restore it from a good copy.")
            attributes = storage.attributes(number)
            length = int(attributes["total_steps"]) + 1 if "total_steps" in attributes else UNKNOWN_LENGTH
            require_within("steps", length)
            derived = derived or "rewards_sum" in attributes
            scan.add(_passed_on(attributes))
            ref = ref._replace(length=length)
        refs.append(ref._replace(problem=damage.error))
    if extra := sorted(number for number in present if number >= total):
        text = "{path}: episodes {episodes} are not read, as {file} counts only {total}"
        notes.append(
            Note(Kind.WARNING, "unread-episodes", "", text, path=path, episodes=extra, file=METADATA, total=total)
        )
    if derived:
        text = "rewards_sum and the like follow from the rewards, and are not passed on"
        notes.append(Note(Kind.INFO, "derived-values", "", text))
    return refs, notes


def _count_steps(arrays: Mapping[str, Stored]) -> int:
    roots = {key.partition("/")[0] for key in arrays}
    if missing := [root for root in ("observations", *storages.PER_ACTION) if root not in roots]:
        raise field_error(missing[0], "is missing. Repair the episode or leave it out.")
    return len(arrays["rewards"])


def _with_final_row(key: str, column: Column, steps: int) -> Column:
    """N+1 rows, whichever the column has as stored."""
    if storages.is_per_action(key):
        if len(column) != steps:
            raise field_error(key, f"has {len(column)} rows, but rewards has {steps}. Leave the episode out.")
        return with_final_row(column, Role.TERMINAL if key in _FLAGS else Role.ACTION)
    if len(column) != steps + 1:
        lack = "lacks the final observation's row: it has" if len(column) == steps else "has"
        raise field_error(
            key,
            f"{lack} {len(column)} rows, where {steps} actions need {steps + 1}. "
            "Repair the episode, or leave it out with --skip-bad.",
        )
    return column


def _fields(
    storage: Hdf5Storage | ArrowStorage, leaves: Mapping[str, spaces.Space], number: int
) -> tuple[dict[str, Field], dict[str, Field], tuple[str, ...]]:
    """The columns, the infos that hold one value an episode, and those that have one for each action."""
    fields, single, short = {}, {}, []
    with parsing_metadata(storage.location(number), number):
        arrays = storage.arrays(number)
        steps = _count_steps(arrays)
        for key, stored in arrays.items():
            is_info = not (storages.is_per_action(key) or key.startswith("observations"))
            has_rows = is_files(stored) or isinstance(stored, np.ndarray | LazyColumn)
            if is_info and not has_rows:
                single[key] = Field(dtype_name(np.asarray(stored).dtype), label=key)
                continue
            if is_info and len(stored) == steps:
                short.append(key)
            fields[key] = _field(key, stored, leaves.get(key))
    return fields, single, tuple(short)


def _field(key: str, stored: Stored, leaf: spaces.Space | None) -> Field:
    spec = encoded_field(stored[0]) if is_files(stored) else Field(dtype_name(stored.dtype), stored.shape[1:])
    spec = infer_field(key, spec, unnamed=None)
    if key == "observations/mission" and spec.dtype == TEXT:  # MiniGrid's and BabyAI's instruction.
        spec = replace(spec, role=Role.TASK, label="")
    return spec.hinted("minari", leaf) if leaf else spec
