"""What a format implements in order to be written.

A Writer's `adapt` turns the source's schema into one that the format holds, and returns a Job. The engine then calls:
    encode      a task for each batch of episodes: writes files of the dataset, or parts
    assemblies  once: the tasks that join parts into shards
    finish      once: the metadata

Both are frozen, and a Job is picklable. Its bytes depend on the data and the options alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError
from episodio.model.schema import Schema
from episodio.model.view import View
from episodio.options.formats import ShardSize
from episodio.storage.workspace import Workspace


@dataclass(frozen=True)
class Batch:
    """The episodes of one task, all of one shard."""

    view: View
    number: int
    first_episode: int  # Its position in the output.
    split: str  # Empty unless the format has splits.
    shard: int = 0
    first_row: int = 0  # In its shard. Known only to a job that `needs_lengths`.


@dataclass(frozen=True)
class Assembly:
    """A picklable task that returns a small JSON value. Parts are deleted once no later assembly names them."""

    run: Callable[[Workspace], Any]
    parts: Sequence[str] = ()


class ShardCutter:
    """Numbers the shards for a run of episodes. A shard passes a byte limit only if one episode alone does."""

    def __init__(self, size: ShardSize | None) -> None:
        self._size, self._filled, self._shard = size, 0, 0

    def place(self, size_in_bytes: int) -> int:
        if self._size:
            weight = size_in_bytes if self._size.in_bytes else 1
            if self._filled and self._filled + weight > self._size.limit:
                self._shard, self._filled = self._shard + 1, 0
            self._filled += weight
        return self._shard


class Batching(NamedTuple):
    """How the engine cuts a job into tasks."""

    row_bytes: int | None = None  # What `encode` works through for a row, if not all of it. It sets a task's size.
    shard_size: ShardSize | None = None  # For shards that are cut before encoding.
    stored_size: Callable[[View, int], int] | None = None  # Where episodes are only copied: a task is then a shard.
    needs_lengths: bool = False  # Episodes are measured first, and batches know their first row.
    holds_interpreter: bool = False  # `encode` keeps the interpreter's lock, so threads would only take turns.
    is_streamed: bool = (
        False  # There are no assemblies: `finish` runs beside the tasks, and gets receipts as they come.
    )


@dataclass(frozen=True)
class Job(ABC):
    schema: Schema

    @property
    def batching(self) -> Batching:
        return Batching()

    def handling(self, key: str) -> str:
        """For the plan, what happens to a field's bytes."""
        return "decode" if self.schema.fields[key].encoding else "copy"

    def appended_to(self, existing: View) -> "Job":
        """The job that keeps these episodes of the destination before its own."""
        raise UsageError(f"Episodes cannot be appended to {existing.schema.format}. Use `episodio merge`.")

    @abstractmethod
    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        """Returns a receipt: a small JSON value."""

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        return []

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> list[str] | None:  # noqa: B027
        """`receipts` are in order. A resumed run starts this again from the first.

        A job that appends or edits in place returns the names of the destination's files that go or are written over.
        """


@dataclass(frozen=True)
class Writer(ABC):
    format: ClassVar[str]
    # Of "splits" (batches then come by split), "endings", "metadata" and "opaque".
    stores: ClassVar[Collection[str]] = ()
    last_files: ClassVar[tuple[str, ...]] = ()  # What makes the dataset loadable: published last, and removed first.

    output: Path
    options: Any  # The `write_options` of its Format.

    @property
    def is_one_file(self) -> bool:
        """Whether the output is a file, which the job then names `output.name`, and not a folder."""
        return False

    @property
    def folder(self) -> Path:
        """Where the output's files go."""
        return self.output.parent if self.is_one_file else self.output

    @abstractmethod
    def adapt(self, view: View) -> tuple[View, Job]:
        """Adds the transforms that the format needs, each with its notes."""

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        """As `adapt`, for episodes that are to follow those of the destination, and be stored as they are."""
        raise UsageError(f"Episodes cannot be appended to {self.format}, which is written whole. Use `episodio merge`.")

    def adapt_in_place(self, view: View, existing: View) -> tuple[View, Job]:
        """As `adapt`, for a view of the destination itself."""
        raise UsageError(f"--in-place is for LeRobot datasets, and this is {self.format}. Write a new one with -o.")

    def lookalikes(self, view: View, job: Job, existing: View, lengths: Callable[[], np.ndarray]) -> np.ndarray:
        """The positions of the destination's episodes that may equal one of the view's, which have these lengths."""
        stored = existing.table.columns["length"]
        return np.flatnonzero((stored < 0) | np.isin(stored, lengths()))
