"""A dataset as the pipeline sees it: sources, a table of their episodes, and the steps to apply on reading."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from episodio.model.columns import LazyColumn
from episodio.model.episode import Episode, require_equal_lengths, require_schema
from episodio.model.errors import DataError, blame
from episodio.model.notes import Note
from episodio.model.pieces import cut_piece
from episodio.model.schema import Schema
from episodio.model.table import EpisodeRef, EpisodeTable


class EpisodeReader(Protocol):
    path: Path

    @property
    def format(self) -> str: ...

    def read(self, ref: EpisodeRef) -> Episode: ...

    def file_of(self, ref: EpisodeRef) -> Path: ...

    def source_files(self) -> list[Path]: ...

    def require_complete(self) -> None: ...


def locate_episode(reader: EpisodeReader, ref: EpisodeRef) -> str:
    return f"{reader.file_of(ref)}, episode {ref.number}"


@dataclass(frozen=True)
class Step:
    """A picklable function from episode to episode, with the schema that it gives and what to say about it."""

    schema: Schema
    apply: Callable[[Episode], Episode]
    notes: Sequence[Note] = ()
    changes_length: bool = False
    # It copes with episodes that stray from the schema, and may bring them back to it (--keep, --resize).
    lenient: bool = False


@dataclass(frozen=True)
class Source:
    reader: EpisodeReader
    schema: Schema
    steps: tuple[Step, ...] = ()

    def locate(self, ref: EpisodeRef) -> str:
        return locate_episode(self.reader, ref)

    def read(self, ref: EpisodeRef) -> Episode:
        where = self.locate(ref)
        with blame(where):
            if ref.problem:
                raise DataError(ref.problem.problem, ref.problem.where)
            episode = self.reader.read(ref)
            episode = replace(episode, split=ref.split, ending=ref.ending or episode.ending, name=ref.name)
            for key, column in episode.columns.items():
                if isinstance(column, LazyColumn):
                    column.where = f"{column.where or where}, field {key}"
            require_equal_lengths(episode)
            if ref.piece:
                episode = cut_piece(episode, self.schema, *ref.piece)
            schema, checked = self.schema, False
            for step in self.steps:
                if not (step.lenient or checked):
                    require_schema(episode, schema)
                    checked = True
                episode, schema = step.apply(episode), step.schema
            require_schema(episode, schema)
        return episode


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
    is_screened: bool = False  # Every episode has been read and found sound.

    @classmethod
    def of(cls, reader: EpisodeReader, schema: Schema, table: EpisodeTable, notes: Sequence[Note] = ()) -> "View":
        schema = replace(
            schema,
            format=schema.format or reader.format,
            fields={key: replace(spec, origin=key) for key, spec in schema.fields.items()},
            attributes={key: replace(spec, origin=key) for key, spec in schema.attributes.items()},
        )
        return cls(schema, (Source(reader, schema),), table, tuple(notes))

    def __len__(self) -> int:
        return len(self.table)

    def read(self, position: int) -> Episode:
        ref = self.table[position]
        return self.sources[ref.source].read(ref)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.read, range(len(self)))

    def locate(self, position: int) -> str:
        ref = self.table[position]
        return self.sources[ref.source].locate(ref)

    def select(self, positions: slice | np.ndarray | Sequence[int]) -> "View":
        return replace(self, table=self.table.take(positions))

    def detach(self, positions: slice | np.ndarray | Sequence[int]) -> "View":
        """A selection that carries only the sources it uses: small enough to send to a worker."""
        table = self.table.take(positions)
        used, renumbered = np.unique(table.columns["source"], return_inverse=True)
        return View(self.schema, tuple(self.sources[number] for number in used), table.updated(source=renumbered))

    def then(self, step: Step) -> "View":
        sources = tuple(replace(source, steps=(*source.steps, step)) for source in self.sources)
        return replace(self, schema=step.schema, sources=sources).noting(*step.notes)

    def described(self, **changes: Any) -> "View":
        """Changes what the schema says of the episodes, and not the episodes."""
        return replace(self, schema=replace(self.schema, **changes))

    def noting(self, *notes: Note) -> "View":
        return replace(self, notes=(*self.notes, *notes))

    def require_sound(self) -> None:
        """Raises the damage that is known without reading."""
        if not self.is_screened:
            for source in self.sources:
                source.reader.require_complete()
        for problem in filter(None, self.table.columns["problem"]):
            raise problem

    def source_files(self) -> list[Path]:
        return [file for source in self.sources for file in source.reader.source_files()]

    @property
    def is_as_stored(self) -> bool:
        return not (self.has_pieces or any(source.steps for source in self.sources))

    @property
    def has_pieces(self) -> bool:
        return any(self.table.columns["piece"])

    def known_lengths(self) -> np.ndarray | None:
        """Each episode's rows, where that takes no reading."""
        lengths = self.table.columns["length"]
        changed = any(step.changes_length for source in self.sources for step in source.steps)
        return None if changed or (lengths < 0).any() or self.has_pieces else lengths
