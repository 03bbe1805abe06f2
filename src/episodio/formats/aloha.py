"""ALOHA and ACT: one HDF5 file an episode."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import EncodedFrames, can_copy, picture_field
from episodio.containers import hdf5, hdf5_values
from episodio.containers.hdf5_entries import Entry, column_entries, value_entry, write_entries
from episodio.formats.contract import fitting
from episodio.formats.contract.attributes import AttributeSurvey, attribute_entries
from episodio.formats.contract.group_writing import fit_groups, located
from episodio.formats.contract.reader import Reader
from episodio.formats.contract.sampling import first_verdict, may_belong, prevailing, schema_form, unread_files
from episodio.formats.contract.writer import Batch, Writer
from episodio.model.columns import Column, Computed, stretches
from episodio.model.episode import Episode, ending_from_flags
from episodio.model.errors import DataError, UsageError, blame
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.files import files_in, relative_name
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, values
from episodio.transforms.alignment import realign

_QPOS, _QVEL, _IMAGES = "observations/qpos", "observations/qvel", "observations/images/"
_COMPRESS, _LENGTHS = "compress", "compress_len"
_EPISODE = re.compile(r"episode_?\d+\.(hdf5|h5)", re.IGNORECASE)
_JOINT_LABELS = ("qpos", "state", "measured_joint_pos", "joint_pos", "joint_states", "robot0_joint_pos", "joint")


def _is_episode(path: Path) -> bool:
    return hdf5.has_datasets(path, "action", _QPOS)


class AlohaReader(Reader):
    format = "aloha"

    def __init__(self, path: Path, schema: Schema, swapped: bool) -> None:
        super().__init__(path)
        self._schema, self._swapped = schema, swapped

    @classmethod
    def detect(cls, path: Path) -> bool:
        files = files_in(path, *hdf5.SUFFIXES)
        usual = [file for file in files if _EPISODE.fullmatch(file.name)]
        return first_verdict(usual or files, _is_episode)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """Those with the usual name, and others unless they are plainly of another kind."""
        files = files_in(path, *hdf5.SUFFIXES)
        return [file for file in files if _EPISODE.fullmatch(file.name) or may_belong(file, _is_episode)]

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        files, swapped = cls.files(path), options.jpeg_order != "rgb"
        schema = prevailing(files, partial(_schema_of, swapped=swapped), schema_form)
        names = [relative_name(file, path) for file in files]
        table = EpisodeTable.of(len(files), file=names, name=[file.stem for file in files])
        text = (
            "red and blue are exchanged in ALOHA's JPEGs, and are put right; if not so in yours, use --jpeg-order rgb"
        )
        notes = [Note(Kind.INFO, key, text) for key, spec in schema.fields.items() if spec.swapped]
        return View.of(cls(path, schema, swapped), schema, table, notes + unread_files(path, hdf5.SUFFIXES, files))

    def read(self, ref: EpisodeRef) -> Episode:
        datasets, attributes = _contents(hdf5.open_hdf5(self.file_of(ref)))
        columns = {key: self._column(key, dataset) for key, dataset in datasets.items()}
        return Episode(columns, attributes, ending_from_flags(columns, self._schema))

    def _column(self, key: str, dataset: Any) -> Column:
        """Compression is a choice made for each file, so this one may differ from the first."""
        spec = self._schema.fields.get(key)
        if spec and _is_compressed(key, dataset):
            return EncodedFrames.of(hdf5_values.StoredFiles(dataset), replace(spec, swapped=self._swapped))
        if spec and can_copy(spec):  # A writer that expects to copy JPEGs would encode these pixels as JPEG.
            raise DataError(f"field {key} is not compressed, as it is in other files. Convert the two kinds apart.")
        return hdf5_values.column_of(key, dataset)


def _contents(file: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    datasets, attributes = hdf5_values.contents(file, skipped=[_COMPRESS])
    return {key: dataset for key, dataset in datasets.items() if key != _LENGTHS}, attributes


def _is_compressed(key: str, dataset: Any) -> bool:
    is_bytes = len(dataset.shape) == 2 and dataset.dtype == np.uint8
    return key.startswith(_IMAGES) and (is_bytes or (len(dataset.shape) == 1 and dataset.dtype.kind in "OS"))


def _schema_of(path: Path, swapped: bool) -> Schema:
    with hdf5.open_hdf5(path) as file, blame(path):
        (datasets, attributes), specs = _contents(file), {}
        for key, dataset in datasets.items():
            if _is_compressed(key, dataset):
                spec = picture_field(hdf5_values.StoredFiles(dataset)[0], swapped)
            else:
                spec = hdf5.field_of(dataset)
            specs[key] = infer_field(key, spec, unnamed=None)
        if "base_action" in specs and "action" in specs:
            specs["action"] = replace(specs["action"], label="arms")
            specs["base_action"] = replace(specs["base_action"], role=Role.ACTION, label="base")
    survey = AttributeSurvey()
    survey.add(attributes)
    return Schema(specs, survey.fields())


class AlohaWriter(Writer):
    format = "aloha"
    stores_endings = False

    def adapt(self, view: View) -> View:
        view = fitting.drop_boundary_flags(fitting.drop_irregular(view, self.format))
        view = realign(fitting.one_action(view, "action", self.format), Alignment.TRANSITIONS)
        if view.schema.format != self.format:
            view = fitting.channels_last(view)
            view = values.reshape(view, "action", view.schema.fields["action"].fixed_shape or (1,))
            view = fitting.name_fields(_with_qpos(view), self.format, _name_of)
        if _QPOS not in view.schema.fields:
            raise fitting.lacking(view, "aloha needs joint positions", _QPOS)
        if _LENGTHS in view.schema.fields:
            raise UsageError(f"aloha needs the name {_LENGTHS} for itself. Move yours with --rename.")
        if _QVEL not in view.schema.fields:
            like = view.schema.fields[_QPOS]
            spec = Field(like.dtype, like.shape, Role.OBSERVATION, "qvel")
            view = fields.add_constant(view, _QVEL, spec, 0, "ACT's loaders read velocities and there are none, so 0")
        if "sim" not in view.schema.attributes:
            text = "`sim` is set, since without it ACT's loaders start each chunk of actions one row early"
            view = view.noting(Note(Kind.INFO, "", text))
        return fit_groups(view, self.format, [_COMPRESS])

    @property
    def _cameras(self) -> dict[str, Field]:
        return {key: spec for key, spec in sorted(self.schema.fields.items()) if key.startswith(_IMAGES)}

    def handling(self, key: str) -> str:
        copies = key in self._cameras and all(_has_own_jpeg(spec) for spec in self._cameras.values())
        return "copy" if copies else super().handling(key)

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        for position, episode in enumerate(episodes):
            with work.output(f"episode_{batch.first_episode + position}.hdf5") as path:
                write_entries(path, located(self._entries(episode), batch.view, position))

    def _entries(self, episode: Episode) -> Iterator[Entry]:
        compressed = self._compressed(episode)
        yield value_entry("attribute", _COMPRESS, bool(compressed))
        if "sim" not in self.schema.attributes:
            yield value_entry("attribute", "sim", True)
        yield from attribute_entries(episode, self.schema.attributes)
        lengths = {key: [len(payload) for payload in _payloads(column)] for key, column in compressed.items()}
        for key in self.schema.fields:
            column = episode.columns[key]
            if key in compressed:
                width = max(map(max, lengths.values()))
                column = Computed(column, partial(_padded, width), (width,), np.uint8)
            yield from column_entries(key, column)
        if compressed:
            yield value_entry("array", _LENGTHS, np.array(list(lengths.values()), np.float32))

    def _compressed(self, episode: Episode) -> Mapping[str, Column]:
        """The cameras, if all are JPEG in ALOHA's channel order already. Pixels are never encoded as JPEG."""
        columns = {key: episode.columns[key] for key in self._cameras}
        are_files = all(isinstance(column, EncodedFrames) and column.swapped for column in columns.values())
        return columns if are_files and len(episode) and all(map(_has_own_jpeg, self._cameras.values())) else {}


def _has_own_jpeg(spec: Field) -> bool:
    return spec.encoding == "jpeg" and spec.swapped


def _payloads(column: Any) -> Iterator[bytes]:
    some: Any
    for some in stretches(column, 64):
        yield from some.payloads()


def _padded(width: int, column: Column) -> np.ndarray:
    rows = b"".join(payload.ljust(width, b"\0") for payload in _payloads(column))
    return np.frombuffer(rows, np.uint8).reshape(-1, width)


def _with_qpos(view: View) -> View:
    """The vector that is named like joint positions, or else all vectors side by side."""
    vectors = {k: s for k, s in sorted(view.schema.with_role(Role.OBSERVATION).items()) if s.is_numeric and not s.image}
    named = [key for label in _JOINT_LABELS for key, spec in vectors.items() if spec.label == label]
    chosen = named[:1] or list(vectors)
    if len(chosen) == 1 and len(vectors[chosen[0]].shape) == 1:
        return fields.rename(view, {chosen[0]: _QPOS})
    return values.join(view, chosen, _QPOS, Role.OBSERVATION, "qpos") if chosen else view


def _name_of(key: str, spec: Field) -> str:
    if key == _QPOS or spec.role is not Role.OBSERVATION:
        return key
    is_camera = spec.image == "hwc" and spec.channels == 3 and spec.dtype == "uint8"
    return (_IMAGES if is_camera else "observations/") + fitting.flat_name(key, spec)
