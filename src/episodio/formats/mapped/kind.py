"""What a kind of source implements, and what is done alike for all kinds."""

from abc import abstractmethod
from collections import abc
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from episodio.formats.base.reader import Reader
from episodio.formats.mapped.mapping import Entry, Mapping, Syntax
from episodio.model.episode import EpisodeData, ending_from_flags, require_equal_lengths
from episodio.model.errors import DataError, listing, unknown_name
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Alignment, Dimension, Field, Role, Schema, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.transforms.sync import blended_dtype

TASK = "task"


class Listed(NamedTuple):
    """A topic, a key or some files."""

    name: str
    type: str
    total: int | None = None  # Messages, rows or files.
    rate: float | None = None


class Survey(NamedTuple):
    """What `info` says of a source that needs a mapping."""

    layout: str  # Such as "bags" or "hdf5".
    heading: str  # What the contents are: "topic", "key" or "file".
    contents: abc.Sequence[Listed]
    episodes: int | None = None  # As the draft would find them.
    notes: abc.Sequence[Note] = ()


class KindReader(Reader):
    format = "mapped"
    syntax: ClassVar[Syntax]

    def __init__(self, path: Path, mapping: Mapping) -> None:
        super().__init__(path)
        self.mapping, self.schema = mapping, Schema({})

    @classmethod
    @abstractmethod
    def survey(cls, path: Path) -> Survey | None:
        """None if the file or folder holds nothing of this kind."""

    @classmethod
    @abstractmethod
    def draft(cls, path: Path) -> str:
        """The text of a mapping that converts as it stands, for a source that `survey` knows."""

    @classmethod
    @abstractmethod
    def open_mapped(cls, path: Path, mapping: Mapping, options: ReadOptions) -> View: ...

    @abstractmethod
    def read_mapped(self, ref: EpisodeRef) -> EpisodeData:
        """The columns and attributes that were given to `view`."""

    @abstractmethod
    def mapped_files(self) -> list[Path]:
        """All that the episodes are read from."""

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False

    @classmethod
    def open(cls, path: Path, options: Any, manifest: Manifest | None) -> View:
        raise NotImplementedError("MappedReader chooses the kind, and calls open_mapped.")

    def source_files(self) -> list[Path]:
        file = Path(self.mapping.file)
        within = file.is_file() and file.resolve().parent == self.path.resolve()  # Where it is no stray file.
        return [*self.mapped_files(), *([self.path / file.name] if within else [])]

    def view(
        self,
        stored: Schema,
        table: EpisodeTable,
        notes: abc.Sequence[Note] = (),
        unmapped: abc.Sequence[str] = (),
    ) -> View:
        """`stored` has a field for each entry, with its type and shape before any blending, and the clock's rate."""
        mapping, notes = self.mapping, list(notes)
        fields = {key: self._described(key, spec, mapping.fields.get(key)) for key, spec in stored.fields.items()}
        for key, entry in mapping.fields.items():
            if entry.sync != "hold" and key in fields:
                text = "looks ahead, as sync is {sync}: a value may come from after its tick"
                notes.append(Note(Kind.INFO, "looks-ahead", key, text, sync=entry.sync))
        for key, entry in mapping.following.items():
            if entry.next not in stored.fields:
                raise mapping.mistake(unknown_name("field", entry.next, stored.fields), key)
            fields[key] = self._described(key, replace(fields[entry.next], role=None), entry)
            text = "is the next row of {source}, so each episode's last row is left out"
            notes.append(Note(Kind.INFO, "next-row", key, text, source=entry.next))
        if mapping.following:
            if stored.alignment is not Alignment.TRANSITIONS:
                raise mapping.mistake("next needs one row for each action. Remove it, or alignment.")
            lengths = table.columns["length"]
            table = table.updated(length=lengths - (lengths > 0))
        if mapping.task is not None:
            if TASK in fields or any(spec.role is Role.TASK for spec in fields.values()):
                raise mapping.mistake("the task is given above [fields], and as a field too. Remove one.")
            fields[TASK] = Field(TEXT, role=Role.TASK)
        if mapping.clock and stored.fps and not mapping.fps:
            text = "is the clock, and its usual rate is taken as {fps:g} steps a second"
            notes.append(Note(Kind.INFO, "clock-rate", mapping.clock, text, fps=stored.fps))
        if unmapped:
            notes.append(Note(Kind.INFO, "unmapped", "", "not mapped: {names}", names=listing(unmapped, 40)))
        self.schema = replace(stored, fields=fields, fps=mapping.fps or stored.fps)
        return View.of(self, self.schema, table, notes)

    def _described(self, key: str, spec: Field, entry: Entry | None) -> Field:
        spec = infer_field(key, spec, unnamed=None)
        if entry is None:
            return spec
        if entry.role:
            spec = replace(spec, role=None if entry.role == "none" else Role(entry.role))
        if entry.sync == "linear":
            if spec.image or not spec.is_numeric or spec.dtype == "bool":
                raise self.mapping.mistake('images, text and flags cannot be blended. Use "hold" or "nearest".', key)
            spec = replace(spec, dtype=blended_dtype(spec.dtype).name)
        size = prod(spec.fixed_shape)
        if entry.names and len(entry.names) != size:
            raise self.mapping.mistake(f"names has {len(entry.names)} names, but the values are {spec}.", key)
        if entry.names:
            spec = replace(spec, dimensions=tuple(map(Dimension, entry.names)))
        if entry.unit and spec.image:
            return replace(spec, description=f"Depth in {entry.unit}.", modality="depth")
        if entry.unit:
            dimensions = spec.dimensions or (Dimension(),) * size
            spec = replace(spec, dimensions=tuple(dimension._replace(unit=entry.unit) for dimension in dimensions))
        return spec

    def task_of(self, ref: EpisodeRef, episode: EpisodeData) -> str:
        """Called if the mapping has a top-level task."""
        return self.mapping.task or ""

    def read(self, ref: EpisodeRef) -> EpisodeData:
        episode = self.read_mapped(ref)
        if self.mapping.following:
            require_equal_lengths(episode)
            if len(episode) < 2:
                raise DataError("it has fewer than two rows, so none has a next one. Leave it out with --skip-bad.")
            later = {key: episode.columns[entry.next][1:] for key, entry in self.mapping.following.items()}
            episode = replace(episode, columns={key: column[:-1] for key, column in episode.columns.items()} | later)
        if self.mapping.task is not None:
            episode = episode.with_columns({TASK: np.full(len(episode), self.task_of(ref, episode), object)})
        return replace(episode, ending=ending_from_flags(episode.columns, self.schema))
