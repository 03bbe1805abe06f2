"""The base of writers that give each episode an HDF5 group: workers compress, and one assembler adds them."""

import json
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.containers.hdf5_entries import Entry, load_entries, save_entries, value_entry, write_entries
from episodio.formats.contract import fitting
from episodio.formats.contract.group_reading import HELD_AS_JSON
from episodio.formats.contract.writer import Batch, Writer
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError, blame
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeTable
from episodio.model.view import Step, View
from episodio.storage.durability import start_writeback
from episodio.storage.workspace import Workspace
from episodio.transforms import fields
from episodio.transforms.alignment import realign


class GroupWriter(Writer):
    stores_metadata = True
    group_name: ClassVar[str]  # With {} for the episode's number.

    @property
    @abstractmethod
    def file_name(self) -> str: ...

    @abstractmethod
    def episode_entries(self, number: int, episode: Episode) -> Iterator[Entry]:
        """What goes in the episode's group."""

    @abstractmethod
    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        """What the end of the file needs to know of a batch."""

    def first_entries(self) -> Iterable[Entry]:
        return ()

    def last_entries(self, receipts: list[Any]) -> Iterable[Entry]:
        return ()

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        name, lengths = f"groups-{batch.number}", []

        def entries() -> Iterator[Entry]:
            for position, episode in enumerate(episodes):
                number = batch.first_episode + position
                lengths.append(len(episode))
                yield Entry("group", self.group_name.format(number))
                yield from located(self.episode_entries(number, episode), batch.view, position)

        with work.part(name) as path, path.open("wb") as part:
            save_entries(entries(), part)
        return {"part": name, **self.receipt(batch.view.table, sum(lengths))}

    @property
    def follows_encoding(self) -> bool:
        return True

    @property
    def holds_interpreter(self) -> bool:
        """Only compressing pictures lets go of it."""
        return not self.schema.cameras()

    def follow(self, receipts: Iterable[Any], work: Workspace) -> None:
        def entries(path: Path) -> Iterator[Entry]:
            seen = []
            yield from self.first_entries()
            for receipt in receipts:
                with work.open_part(receipt["part"]) as part:
                    yield from load_entries(part)
                start_writeback(path)
                seen.append(receipt)
            yield from self.last_entries(seen)

        with work.output(self.file_name) as path:
            write_entries(path, entries(path))


def located(entries: Iterator[Entry], view: View, position: int) -> Iterator[Entry]:
    """Names the source's episode in errors. Those of writing arise in the consumer, and stay what they are."""
    try:
        yield from entries
    except Exception:
        with blame(view.locate(position)):
            raise


def fit_groups(view: View, format: str, reserved: Collection[str]) -> View:
    """The last step of `adapt`. `reserved` are the attributes that the format fills in itself."""
    view = fields.rename(view, {}, {key: f"episode/{key}" for key in reserved if key in view.schema.attributes})
    fitting.require_distinct_paths(view)
    for key in (*view.schema.fields, *view.schema.attributes):
        if not key.isprintable() or any(part in ("", ".") for part in key.split("/")):
            raise UsageError(f"{format} cannot hold the name {key!r}. Change it with --rename.")
    return view


def attribute_entries(episode: Episode, specs: Mapping[str, Field], kind: str = "attribute") -> Iterator[Entry]:
    for key, spec in specs.items():
        value = episode.attributes[key]
        if spec.hints.get(HELD_AS_JSON):
            value = json.loads(value)
        elif spec.is_numeric:
            value = np.asarray(value, spec.dtype)
        if value is not None:
            yield value_entry(kind, key, plain(value))


def plain(value: Any) -> Any:
    """As HDF5 can hold it: what is neither text nor an array becomes JSON."""
    if isinstance(value, str | bytes | np.ndarray | np.generic):
        return value
    try:
        values = np.asarray(value)
    except ValueError:
        return json.dumps(value, default=str)
    return values if values.dtype != object else json.dumps(value, default=str)


def with_final_row(view: View) -> View:
    """For a writer that leaves out the action and reward of that row: says so where they are not blank."""
    if view.schema.alignment is Alignment.TRANSITIONS:  # The filler will be ours.
        return realign(view, Alignment.FINAL_ROW)
    view = realign(view, Alignment.FINAL_ROW)
    return view.then(Step(view.schema, partial(_check_filler, view.schema)))


def _check_filler(schema: Schema, episode: Episode) -> Episode:
    if not len(episode):
        raise DataError("it has no steps, and the target needs at least an observation. Leave the episode out.")
    for key, spec in schema.with_role(Role.ACTION, Role.REWARD).items():
        if spec.is_numeric and np.asarray(episode.columns[key][-1:]).any():
            if schema.alignment_guessed:
                raise DataError(
                    f"field {key} has a real value in its last row, where earlier episodes have filler. "
                    "Say which is right with --last-row real or --last-row filler."
                )
            note = Note(Kind.LOSS, schema.origin_of(key), "its filler row is not zero, and is dropped")
            episode = episode.remarking(note)
    return episode
