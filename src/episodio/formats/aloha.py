"""ALOHA and ACT: one HDF5 file an episode."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import EncodedFrames, can_copy, encoded_field
from episodio.codecs.images import JPEG_QUALITY, encode
from episodio.containers import hdf5
from episodio.containers.hdf5_entries import Entry, column_entries, value_entry, write_entries
from episodio.formats.base import adapt
from episodio.formats.base.appending import Series, require_files_as_stored, require_fit
from episodio.formats.base.detect import first_verdict, majority, may_belong, schema_form, unread_files
from episodio.formats.base.hdf5_groups import AttributeScan, attribute_entries, fit_groups, located
from episodio.formats.base.reader import Reader
from episodio.formats.base.writer import Batch, Job, Writer
from episodio.model.columns import Column, Computed, column_or_error, stretches
from episodio.model.episode import EpisodeData, ending_from_flags
from episodio.model.errors import Code, DataError, Location, UsageError, field_error, parsing
from episodio.model.inventory import Item
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import Transform, View
from episodio.options.formats import JpegOrderOptions
from episodio.storage.files import files_in, relative_name
from episodio.storage.workspace import Workspace
from episodio.transforms import fields, vectors
from episodio.transforms.alignment import realign

_QPOS, _QVEL, _IMAGES = "observations/qpos", "observations/qvel", "observations/images/"
_COMPRESS, _LENGTHS = "compress", "compress_len"
_EPISODES = Series("episode_", 1)
_EPISODE = re.compile(r"episode_?\d+\.(hdf5|h5)", re.IGNORECASE)
_JOINT_LABELS = ("qpos", "state", "measured_joint_pos", "joint_pos", "joint_states", "robot0_joint_pos", "joint")


def _is_episode(path: Path) -> bool:
    return hdf5.has_datasets(path, "action", _QPOS)


class AlohaReader(Reader):
    format = "aloha"
    has_own_lengths = True

    def __init__(self, path: Path, schema: Schema, swapped: bool) -> None:
        super().__init__(path)
        self._schema, self.swapped = schema, swapped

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
    def open(cls, path: Path, options: JpegOrderOptions, manifest: Manifest | None) -> View:
        files, swapped = cls.files(path), options.jpeg_order != "rgb"
        schema = majority(files, partial(_schema_of, swapped=swapped), schema_form)
        names = [relative_name(file, path) for file in files]
        table = EpisodeTable.of(len(files), file=names, name=[file.stem for file in files])
        text = (
            "red and blue are exchanged in ALOHA's JPEGs, and are put right; if not so in yours, use --jpeg-order rgb"
        )
        notes = [Note(Kind.INFO, "jpeg-order", key, text) for key, spec in schema.fields.items() if spec.swapped]
        return View.of(cls(path, schema, swapped), schema, table, notes + unread_files(path, hdf5.SUFFIXES, files))

    def read(self, ref: EpisodeRef) -> EpisodeData:
        left: list[Item] = []
        datasets, attributes = _contents(hdf5.open_hdf5(self.file_of(ref)), left)
        columns = {key: column_or_error(key, self._column, key, dataset) for key, dataset in datasets.items()}
        return EpisodeData(columns, attributes, ending_from_flags(columns, self._schema), left=tuple(left))

    def _column(self, key: str, dataset: Any) -> Column:
        """Compression is a choice made for each file, so this one may differ from the first."""
        spec = self._schema.fields.get(key)
        if spec and _is_compressed(key, dataset):
            return EncodedFrames.of(hdf5.StoredFiles(dataset), replace(spec, swapped=self.swapped))
        if spec and can_copy(spec):  # A writer that expects to copy JPEGs would encode these pixels as JPEG.
            raise field_error(
                key, "is not compressed, as it is in other files. Convert the two kinds apart.", Code.UNFIT
            )
        return hdf5.column_of(key, dataset)


def _contents(file: Any, left: list[Item] | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    datasets, attributes = hdf5.contents(file, [_COMPRESS], left)
    return {key: dataset for key, dataset in datasets.items() if key != _LENGTHS}, attributes


def _is_compressed(key: str, dataset: Any) -> bool:
    is_bytes = len(dataset.shape) == 2 and dataset.dtype == np.uint8
    return key.startswith(_IMAGES) and (is_bytes or (len(dataset.shape) == 1 and dataset.dtype.kind in "OS"))


def _schema_of(path: Path, swapped: bool) -> Schema:
    with hdf5.open_hdf5(path) as file, parsing(path):
        (datasets, attributes), specs = _contents(file), {}
        for key, dataset in datasets.items():
            if _is_compressed(key, dataset):
                spec = encoded_field(hdf5.StoredFiles(dataset)[0], swapped)
            else:
                spec = hdf5.field_of(dataset)
            specs[key] = infer_field(key, spec, unnamed=None)
        if "base_action" in specs and "action" in specs:
            specs["action"] = replace(specs["action"], label="arms")
            specs["base_action"] = replace(specs["base_action"], role=Role.ACTION, label="base")
    scan = AttributeScan()
    scan.add(attributes)
    return Schema(specs, scan.fields())


class AlohaWriter(Writer):
    format = "aloha"

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        require_files_as_stored(existing)
        (view, job), theirs = self.adapt(view), existing.schema
        view = replace(view, notes=tuple(note for note in view.notes if note.code != "sim"))
        if "sim" in theirs.attributes and "sim" not in view.schema.attributes:
            is_sim, why = existing.read(0).attributes["sim"], Note(Kind.INFO, "sim", "", "as in the destination")
            schema = replace(view.schema, attributes={**view.schema.attributes, "sim": Field("bool")})
            view = view.then(Transform(schema, partial(_with_sim, is_sim), [why.about("sim")]))
        require_fit(view, existing)
        _require_known_order(view, existing)
        codecs = {key: s.encoding for key, s in theirs.fields.items() if key.startswith(_IMAGES) and s.encoding}
        view = _with_jpeg_losses(view, [key for key, codec in codecs.items() if codec == "jpeg"])
        series = job.series.after(existing.table.columns["file"])
        return view, _AlohaJob(view.schema, False, series, codecs)

    def adapt(self, view: View) -> tuple[View, "_AlohaJob"]:
        view = adapt.drop_boundary_flags(adapt.drop_irregular(view, self.format))
        view = realign(adapt.one_action(view, "action", self.format), Alignment.TRANSITIONS)
        if view.schema.format != self.format:
            view = adapt.channels_last(view)
            view = vectors.reshape(view, "action", view.schema.fields["action"].fixed_shape or (1,))
            view = adapt.name_fields(_with_qpos(view), self.format, _name_of)
        if _QPOS not in view.schema.fields:
            raise adapt.lacking(view, "aloha needs joint positions", _QPOS)
        if _LENGTHS in view.schema.fields:
            raise UsageError(f"aloha needs the name {_LENGTHS} for itself. Move yours with --rename.")
        if _QVEL not in view.schema.fields and not adapt.lacked_as_stored(view, _QVEL, self.format):
            like = view.schema.fields[_QPOS]
            spec = Field(like.dtype, like.shape, Role.OBSERVATION, "qvel")
            why = Note(Kind.INVENTED, "added", _QVEL, "ACT's loaders read velocities and there are none, so 0")
            view = fields.add_constant(view, _QVEL, spec, 0, why)
        adds_sim = "sim" not in view.schema.attributes and not adapt.lacked_as_stored(view, "sim", self.format)
        if adds_sim:
            text = "`sim` is set, since without it ACT's loaders start each chunk of actions one row early"
            view = view.with_notes(Note(Kind.INFO, "sim", "", text))
        view = fit_groups(view, self.format, [_COMPRESS])
        return view, _AlohaJob(view.schema, adds_sim)


@dataclass(frozen=True)
class _AlohaJob(Job):
    adds_sim: bool
    series: Series = _EPISODES
    # The codec of each camera that a destination has encoded. Without a destination, JPEGs are kept, and none is made.
    compresses: Mapping[str, str] | None = None

    @property
    def _cameras(self) -> dict[str, Field]:
        return {key: spec for key, spec in sorted(self.schema.fields.items()) if key.startswith(_IMAGES)}

    def handling(self, key: str) -> str:
        if key in self._cameras and self.compresses is not None:
            if key not in self.compresses:
                return super().handling(key)
            return "copy" if _has_own_jpeg(self._cameras[key]) else f"encode as {self.compresses[key]}"
        copies = key in self._cameras and all(_has_own_jpeg(spec) for spec in self._cameras.values())
        return "copy" if copies else super().handling(key)

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        for position, episode in enumerate(episodes):
            with work.output(f"{self.series.name(batch.first_episode + position)}.hdf5") as path:
                write_entries(path, located(self._entries(episode), batch.view, position))

    def _entries(self, episode: EpisodeData) -> Iterator[Entry]:
        compressed = self._compressed(episode)
        yield value_entry("attribute", _COMPRESS, bool(compressed))
        if self.adds_sim:
            yield value_entry("attribute", "sim", True)
        yield from attribute_entries(episode, self.schema.attributes)
        lengths = {key: [len(payload) for payload in _payloads(column)] for key, column in compressed.items()}
        for key in self.schema.fields:
            column = episode.columns[key]
            if key in compressed:
                width = max(map(max, lengths.values()))
                column = Computed(compressed[key], partial(_padded, width), (width,), np.uint8)
            yield from column_entries(key, column)
        if compressed:
            yield value_entry("array", _LENGTHS, np.array(list(lengths.values()), np.float32))

    def _compressed(self, episode: EpisodeData) -> Mapping[str, Column]:
        """Those that a destination has encoded. Else the cameras, if all are JPEG in ALOHA's channel order already."""
        columns = {key: episode.columns[key] for key in self._cameras}
        if self.compresses is not None:
            codecs = sorted(self.compresses.items())
            return {key: _as_own_files(columns[key], self._cameras[key], codec) for key, codec in codecs}
        are_files = all(map(_are_own_files, columns.values()))
        return columns if are_files and len(episode) and all(map(_has_own_jpeg, self._cameras.values())) else {}


def _require_known_order(view: View, existing: View) -> None:
    """The destination's JPEGs are taken as the recorder's, which is in doubt once the user says that some are not."""
    key = next((key for key, spec in existing.schema.fields.items() if spec.swapped), None)
    if key and any(isinstance(source.reader, AlohaReader) and not source.reader.swapped for source in view.sources):
        raise DataError(
            "--jpeg-order rgb describes the source, and these JPEGs cannot tell their own order. If both hold ordinary "
            "JPEGs, append without --jpeg-order, which copies the bytes. If these have red and blue exchanged, "
            "convert the source to aloha with --jpeg-order rgb, and append the result. Otherwise use `episodio merge`.",
            Location(existing.sources[0].reader.path, field=key),
            Code.UNFIT,
        )


def _with_sim(is_sim: Any, episode: EpisodeData) -> EpisodeData:
    return replace(episode, attributes={**episode.attributes, "sim": np.bool_(is_sim)})


def _with_jpeg_losses(view: View, keys: list[str]) -> View:
    text = "encoded as JPEG at quality {quality}, since the destination's frames are JPEG"
    text += " (taken to have red and blue exchanged, as the recorder's have)"
    why, schema = Note(Kind.LOSS, "encoded", "", text, quality=JPEG_QUALITY), view.schema
    if encoded := [key for key in keys if not _has_own_jpeg(schema.fields[key])]:
        lossy = {key: replace(schema.fields[key], lossy=True) for key in encoded}
        view = replace(view, schema=schema.with_fields(lossy)).with_notes(*schema.notes(why, encoded))
    if copied := {key: why.about(schema.origin_of(key)) for key in keys if key not in encoded}:
        view = view.then(Transform(view.schema, partial(_note_pixels, copied)))
    return view


def _note_pixels(notes: Mapping[str, Note], episode: EpisodeData) -> EpisodeData:
    """A file may hold pixels where the others hold JPEGs."""
    return episode.with_notes(*(note for key, note in notes.items() if not _are_own_files(episode.columns[key])))


def _are_own_files(column: Column) -> bool:
    return isinstance(column, EncodedFrames) and column.swapped


def _as_own_files(column: Column, spec: Field, codec: str) -> Column:
    if _are_own_files(column):
        return column
    order = [2, 1, 0, 3][: spec.channels] if len(spec.shape) == 3 else slice(None)
    files = [encode(frame[..., order], codec) for frame in column]
    return EncodedFrames.of(files, replace(spec, encoding=codec, swapped=True))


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
    numbers = {k: s for k, s in sorted(view.schema.with_role(Role.OBSERVATION).items()) if s.is_numeric and not s.image}
    named = [key for label in _JOINT_LABELS for key, spec in numbers.items() if spec.label == label]
    chosen = named[:1] or list(numbers)
    if len(chosen) == 1 and len(numbers[chosen[0]].shape) == 1:
        return fields.rename(view, {chosen[0]: _QPOS})
    return vectors.join(view, chosen, _QPOS, Role.OBSERVATION, "qpos") if chosen else view


def _name_of(key: str, spec: Field) -> str:
    if key == _QPOS or spec.role is not Role.OBSERVATION:
        return key
    is_camera = spec.image == "hwc" and spec.channels == 3 and spec.dtype == "uint8"
    return (_IMAGES if is_camera else "observations/") + adapt.flat_name(key, spec)
