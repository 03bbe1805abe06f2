"""A dataset as the pipeline sees it: sources, a table of their episodes, and the transforms to apply on reading."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from episodio.model.columns import LazyColumn
from episodio.model.episode import EpisodeData, cut_segment, require_schema
from episodio.model.errors import Code, DataError, Location, error_context, parsing
from episodio.model.inventory import SideFile
from episodio.model.notes import Note
from episodio.model.schema import Alignment, Field, Schema, with_meanings
from episodio.model.table import EpisodeRef, EpisodeTable


class EpisodeReader(Protocol):
    path: Path

    @property
    def format(self) -> str: ...

    def read(self, ref: EpisodeRef) -> EpisodeData: ...

    def file_of(self, ref: EpisodeRef) -> Path: ...

    def source_files(self) -> list[Path]: ...

    def require_complete(self) -> None: ...


def locate_episode(reader: EpisodeReader, ref: EpisodeRef) -> Location:
    return Location(reader.file_of(ref), ref.number)


@dataclass(frozen=True)
class Transform:
    """A picklable function from episode to episode, with the schema that it gives and what to say about it."""

    schema: Schema
    apply: Callable[[EpisodeData], EpisodeData]
    notes: Sequence[Note] = ()
    changes_length: bool = False
    # It copes with episodes that stray from the schema, and may bring them back to it (--keep, --resize).
    lenient: bool = False


class Assumption(NamedTuple):
    """A guess from a few episodes, which each one must bear out as it is read."""

    note: Note  # For the plan.
    objection: Callable[[EpisodeData], str | None]  # Picklable. What in the stored episode contradicts it, if anything.
    settled_by: str  # The flags with which the user decides.


@dataclass(frozen=True)
class Source:
    reader: EpisodeReader
    schema: Schema
    episodes: int
    assumptions: tuple[Assumption, ...] = ()
    transforms: tuple[Transform, ...] = ()
    settled: int = 0  # The transforms that are part of the dataset as it was opened. Segments are cut after them.

    @property
    def alignment(self) -> Alignment:
        return (self.transforms[-1].schema if self.transforms else self.schema).alignment

    def locate(self, ref: EpisodeRef) -> Location:
        return locate_episode(self.reader, ref)

    def read_stored(self, ref: EpisodeRef, where: Location | None = None) -> EpisodeData:
        with parsing(where or self.locate(ref)):
            if ref.problem:
                raise ref.problem.within(Location())
            return self.reader.read(ref)

    def read(self, ref: EpisodeRef, is_checked: bool = True) -> EpisodeData:
        """Unless `is_checked`, it may stray from the schema, as it does before --keep or --resize has mended it."""
        episode = self.read_stored(ref, where := self.locate(ref))
        with error_context(where):
            ending = ref.ending or episode.ending
            episode = replace(episode, split=ref.split, ending=ending, name=ref.name, number=ref.number)
            for key, column in episode.columns.items():
                if isinstance(column, LazyColumn):
                    column.where = Location(column.where.file or where.file, ref.number, key)
            for assumption in self.assumptions:
                if objection := assumption.objection(episode):
                    raise DataError(f"{objection}. Say which is right with {assumption.settled_by}.", code=Code.UNFIT)
            schema, checked = self.schema, False
            transforms = list(self.transforms)
            if ref.segment or ref.revision:
                before = transforms[self.settled - 1].schema if self.settled else schema
                cut = partial(ref.revision or _cut, before, ref.segment)
                transforms.insert(self.settled, Transform(before, cut, lenient=True))
            for transform in transforms:
                if not (transform.lenient or checked):
                    require_schema(episode, schema)
                    checked = True
                episode, schema = transform.apply(episode), transform.schema
            if is_checked:
                require_schema(episode, schema)
        return episode


def _cut(schema: Schema, segment: tuple[int, int] | None, episode: EpisodeData) -> EpisodeData:
    return cut_segment(schema, *segment, episode) if segment else episode


class Skipped(NamedTuple):
    file: str
    episode: int
    reason: str
    problem: str


@dataclass(frozen=True)
class View:
    schema: Schema
    sources: tuple[Source, ...]
    table: EpisodeTable
    notes: tuple[Note, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    side_files: tuple[SideFile, ...] = ()
    is_validated: bool = False  # Every episode has been read and found valid.

    @classmethod
    def of(cls, reader: EpisodeReader, schema: Schema, table: EpisodeTable, notes: Sequence[Note] = ()) -> "View":
        schema = replace(
            schema,
            format=schema.format or reader.format,
            fields={key: replace(spec, origins=(key,)) for key, spec in with_meanings(schema.fields).items()},
            attributes={key: replace(spec, origins=(key,)) for key, spec in schema.attributes.items()},
        )
        return cls(schema, (Source(reader, schema, len(table)),), table, tuple(notes))

    def __len__(self) -> int:
        return len(self.table)

    def read(self, position: int) -> EpisodeData:
        ref = self.table[position]
        return self.sources[ref.source].read(ref)

    def __iter__(self) -> Iterator[EpisodeData]:
        return map(self.read, range(len(self)))

    def locate(self, position: int) -> Location:
        ref = self.table[position]
        return self.sources[ref.source].locate(ref)

    def select(self, positions: slice | np.ndarray | Sequence[int]) -> "View":
        return replace(self, table=self.table.take(positions))

    def detach(self, positions: slice | np.ndarray | Sequence[int]) -> "View":
        """A selection that carries only the sources it uses: small enough to send to a worker."""
        table = self.table.take(positions)
        used, renumbered = np.unique(table.columns["source"], return_inverse=True)
        return View(self.schema, tuple(self.sources[number] for number in used), table.updated(source=renumbered))

    def then(self, transform: Transform) -> "View":
        sources = tuple(replace(source, transforms=(*source.transforms, transform)) for source in self.sources)
        table = self.table.without_facts()
        return replace(self, schema=transform.schema, sources=sources, table=table).with_notes(*transform.notes)

    def assuming(self, assumption: Assumption) -> "View":
        sources = tuple(replace(source, assumptions=(*source.assumptions, assumption)) for source in self.sources)
        return replace(self, sources=sources).with_notes(assumption.note)

    def settled(self) -> "View":
        """Makes the transforms so far part of the dataset, so that --max-steps cuts what they give."""
        sources = tuple(replace(source, settled=len(source.transforms)) for source in self.sources)
        return self if self.has_segments else replace(self, sources=sources)

    def renumbered(self) -> "View":
        return replace(self, table=self.table.renumbered())

    def stored_fields(self, spec: Field) -> list[Field]:
        """The field as each source that has it stores it."""
        found = (source.schema.fields.get(key) for source, key in zip(self.sources, spec.origins, strict=False))
        return list(filter(None, found))

    @property
    def is_whole(self) -> bool:
        """Whether these are all the episodes that are stored, each once, with the stored values."""
        counts = {len(self), len(np.unique(self.table.columns["number"])), self.sources[0].episodes}
        return self.is_as_stored and len(counts) == 1

    def described(self, **changes: Any) -> "View":
        """Changes what the schema says of the episodes, and not the episodes."""
        return replace(self, schema=replace(self.schema, **changes))

    def with_notes(self, *notes: Note) -> "View":
        return replace(self, notes=(*self.notes, *notes))

    def require_valid(self) -> None:
        """Raises the damage that is known without reading."""
        if not self.is_validated:
            for source in self.sources:
                source.reader.require_complete()
        for problem in filter(None, self.table.columns["problem"]):
            raise problem

    def source_files(self) -> list[Path]:
        return [file for source in self.sources for file in source.reader.source_files()]

    @property
    def is_as_stored(self) -> bool:
        return not (self.has_segments or any(source.transforms for source in self.sources))

    @property
    def has_segments(self) -> bool:
        return any(self.table.columns["segment"])

    def known_lengths(self) -> np.ndarray | None:
        """Each episode's rows, where that takes no reading."""
        lengths = self.table.columns["length"]
        changed = any(transform.changes_length for source in self.sources for transform in source.transforms)
        return None if changed or (lengths < 0).any() or self.has_segments else lengths
