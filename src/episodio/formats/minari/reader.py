import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import EncodedFrames, picture_field
from episodio.containers import hdf5, hdf5_values
from episodio.formats.contract.attributes import AttributeSurvey, as_surveyed
from episodio.formats.contract.reader import Reader
from episodio.formats.contract.sampling import prevailing, schema_form
from episodio.formats.minari import spaces
from episodio.formats.minari.storages import (
    MAIN_FILE,
    METADATA,
    PER_ACTION,
    ArrowStorage,
    Hdf5Storage,
    Stored,
    is_files,
    is_per_action,
)
from episodio.model.columns import Chained, Column, LazyColumn, blank_row, held_row
from episodio.model.episode import Episode, ending_from_flags
from episodio.model.errors import DataError, blame, catch_damage, listing
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import TEXT, Alignment, Field, Role, Schema, dtype_name
from episodio.model.table import UNKNOWN_LENGTH, EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.files import entries, files_in, read_json, relative_name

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
        with blame(folder / METADATA):
            metadata = _metadata(folder)
            leaves, total = _leaves(metadata), int(metadata["total_episodes"])
            require_within("episodes", total)
            storage = _storage(folder, metadata.get("data_format", "hdf5"), leaves)
        survey = AttributeSurvey()
        refs, notes = _scan(path, storage, total, survey)
        if not refs:
            raise DataError("it holds no episodes.", path)
        sound = [number for number, ref in enumerate(refs) if not ref.problem] or [0]
        fields, single, short = prevailing(
            sound, partial(_fields, storage, leaves), lambda found: (schema_form(Schema(found[0])), found[2])
        )
        text = "it has no row for the final state, so its last is repeated"
        notes += [Note(Kind.INVENTED, key, text) for key in short]
        lengths = [ref.length for ref in refs]
        if min(lengths) > 0 and (steps := sum(lengths) - total) != metadata.get("total_steps", steps):
            text = f"{folder / METADATA} counts {metadata['total_steps']} steps, but the episodes have {steps}"
            notes.append(Note(Kind.WARNING, "", text))
        kept = {key: value for key, value in metadata.items() if key not in OWN_METADATA}
        schema = Schema(fields, survey.fields() | single, Alignment.FINAL_ROW, metadata=kept)
        reader = cls(path, storage, replace(schema, metadata={}), short)
        return View.of(reader, schema, EpisodeTable.of_refs(refs), [*notes, *survey.notes()])

    def read(self, ref: EpisodeRef) -> Episode:
        arrays = self._storage.arrays(ref.start)
        steps, specs = _count_steps(arrays), self._schema.attributes
        if ref.length not in (UNKNOWN_LENGTH, steps + 1):
            raise DataError(f"it has {steps} rewards, but its total_steps is {ref.length - 1}. Make the dataset again.")
        attributes = _passed_on(self._storage.attributes(ref.start)) if specs else {}
        columns = {}
        for key, stored in arrays.items():
            if key in specs:
                attributes[key] = np.asarray(stored)[()]
            elif is_files(stored):
                spec = self._schema.fields.get(key) or picture_field(stored[0])
                columns[key] = _with_final_row(key, EncodedFrames.of(stored, spec), steps)
            else:
                columns[key] = _with_final_row(key, held_row(stored) if key in self._short else stored, steps)
        ending = ending_from_flags(columns, self._schema)
        return Episode(columns, as_surveyed(attributes, specs), ending)

    def file_of(self, ref: EpisodeRef) -> Path:
        return self._storage.location(ref.start)


def _parts(folder: Path) -> list[Path]:
    return files_in(folder, ".arrow", ".parquet")


def _metadata(folder: Path) -> dict[str, Any]:
    metadata = dict(read_json(folder / METADATA)) if (folder / METADATA).is_file() else {}
    if "total_episodes" not in metadata and (folder / MAIN_FILE).is_file():  # Up to Minari 0.4.3.
        with hdf5.open_hdf5(folder / MAIN_FILE) as file:
            stored = hdf5_values.attributes_of(file)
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
    path: Path, storage: Hdf5Storage | ArrowStorage, total: int, survey: AttributeSurvey
) -> tuple[list[EpisodeRef], list[Note]]:
    present, refs, notes, derived = storage.numbers(), [], [], False
    if total > len(present) + _MOST_MISSING:
        raise DataError(f"{METADATA} counts {total} episodes, but there are {len(present)}. Correct it.", path)
    for number in range(total):
        file = storage.location(number)
        ref = EpisodeRef(relative_name(file, path), number, name=f"episode_{number}")
        with catch_damage() as damage, blame(f"{file}, episode {number}"):
            if number not in present:
                raise DataError(f"it is missing, though {METADATA} counts {total}. Restore it from a good copy.")
            attributes = storage.attributes(number)
            length = int(attributes["total_steps"]) + 1 if "total_steps" in attributes else UNKNOWN_LENGTH
            require_within("steps", length)
            derived = derived or "rewards_sum" in attributes
            survey.add(_passed_on(attributes))
            ref = ref._replace(length=length)
        refs.append(ref._replace(problem=damage.error))
    if extra := sorted(number for number in present if number >= total):
        text = f"{path}: episodes {listing(extra)} are not read, as {METADATA} counts only {total}"
        notes.append(Note(Kind.WARNING, "", text))
    if derived:
        notes.append(Note(Kind.INFO, "", "rewards_sum and the like follow from the rewards, and are not passed on"))
    return refs, notes


def _count_steps(arrays: Mapping[str, Stored]) -> int:
    roots = {key.partition("/")[0] for key in arrays}
    if missing := [root for root in ("observations", *PER_ACTION) if root not in roots]:
        raise DataError(f"field {missing[0]} is missing. Repair the episode or leave it out.")
    return len(arrays["rewards"])


def _with_final_row(key: str, column: Column, steps: int) -> Column:
    """N+1 rows. The flags mark a step in Minari, and here the state that it led to."""
    if is_per_action(key):
        if len(column) != steps:
            raise DataError(f"field {key} has {len(column)} rows, but rewards has {steps}. Leave the episode out.")
        rows = (blank_row(column), column) if key in _FLAGS else (column, blank_row(column))
        return Chained(*rows) if len(column.shape) > 2 else np.concatenate(rows)
    if len(column) != steps + 1:
        lack = "lacks the final observation's row: it has" if len(column) == steps else "has"
        raise DataError(
            f"field {key} {lack} {len(column)} rows, where {steps} actions need {steps + 1}. "
            "Repair the episode, or leave it out with --skip-bad."
        )
    return column


def _fields(
    storage: Hdf5Storage | ArrowStorage, leaves: Mapping[str, spaces.Space], number: int
) -> tuple[dict[str, Field], dict[str, Field], tuple[str, ...]]:
    """The columns, the infos that hold one value an episode, and those that have one for each action."""
    fields, single, short = {}, {}, []
    with blame(f"{storage.location(number)}, episode {number}"):
        arrays = storage.arrays(number)
        steps = _count_steps(arrays)
        for key, stored in arrays.items():
            is_info = not (is_per_action(key) or key.startswith("observations"))
            has_rows = is_files(stored) or isinstance(stored, np.ndarray | LazyColumn)
            if is_info and not has_rows:
                single[key] = Field(dtype_name(np.asarray(stored).dtype), label=key)
                continue
            if is_info and len(stored) == steps:
                short.append(key)
            fields[key] = _field(key, stored, leaves.get(key))
    return fields, single, tuple(short)


def _field(key: str, stored: Stored, leaf: spaces.Space | None) -> Field:
    spec = picture_field(stored[0]) if is_files(stored) else Field(dtype_name(stored.dtype), stored.shape[1:])
    spec = infer_field(key, spec, unnamed=None)
    if key == "observations/mission" and spec.dtype == TEXT:  # MiniGrid's and BabyAI's instruction.
        spec = replace(spec, role=Role.TASK, label="")
    return spec.hinted("minari", leaf) if leaf else spec
