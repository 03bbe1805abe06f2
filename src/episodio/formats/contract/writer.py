"""What a format implements in order to be written.

The engine calls, in order:

    adapt       once: steps that turn the source's schema into one that the format holds, each with its notes
    encode      a task for each batch of episodes: writes files of the dataset, or parts
    assemblies  once: the tasks that join parts into shards
    or follow   once, beside the tasks: joins parts into a single shard as they arrive
    finish      once: the metadata

A writer is picklable, and only `adapt` and `prepare` change it. Its bytes depend on the data and the options alone.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from episodio.model.episode import Episode
from episodio.model.options import ShardSize, WriteOptions
from episodio.model.schema import Schema
from episodio.model.view import View
from episodio.storage.workspace import Workspace


@dataclass(frozen=True)
class Batch:
    """The episodes of one task, all of one shard."""

    view: View
    number: int
    first_episode: int  # Its position in the output.
    split: str  # Empty unless the writer `stores_splits`.
    shard: int = 0
    first_row: int = 0  # In its shard. Known only to a writer that `needs_lengths`.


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


class Writer(ABC):
    format: ClassVar[str]
    takes: ClassVar[tuple[str, ...]] = ()  # The WriteOptions that it uses, beside `lossless`.
    stores_splits: ClassVar[bool] = False  # If so, batches come grouped by split.
    stores_endings: ClassVar[bool] = True
    stores_metadata: ClassVar[bool] = False
    needs_lengths: ClassVar[bool] = False  # If so, episodes are measured first, and batches know their first row.
    last_files: ClassVar[tuple[str, ...]] = ()  # What makes the dataset loadable: published last, and removed first.

    schema: Schema  # What `adapt` gave; set by the engine.

    def __init__(self, output: Path, options: WriteOptions) -> None:
        self.output, self.options = output, options

    @property
    def is_one_file(self) -> bool:
        """Whether the output is a file, which the writer then names `output.name`, and not a folder."""
        return False

    @property
    def folder(self) -> Path:
        """Where the output's files go."""
        return self.output.parent if self.is_one_file else self.output

    @abstractmethod
    def adapt(self, view: View) -> View: ...

    @abstractmethod
    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        """Returns a receipt: a small JSON value."""

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        return []

    @property
    def holds_interpreter(self) -> bool:
        """Whether `encode` is known to keep the interpreter's lock, so that threads would only take turns."""
        return False

    @property
    def follows_encoding(self) -> bool:
        """Whether `follow` takes the place of `assemblies`, so that no core idles while one file is put together."""
        return False

    def follow(self, receipts: Iterable[Any], work: Workspace) -> None:  # noqa: B027
        """Gets each receipt in order, as soon as it exists. A resumed run starts this again from the first."""

    def finish(self, receipts: list[Any], assembled: list[Any], work: Workspace) -> None:  # noqa: B027
        pass

    def handling(self, key: str) -> str:
        """For the plan, what happens to a field's bytes."""
        return "decode" if self.schema.fields[key].encoding else "copy"

    @property
    def row_work(self) -> int:
        """The bytes that `encode` works through for a row, which set the size of a task."""
        return self.schema.row_bytes

    def shard_cutter(self) -> ShardCutter:
        """For shards that are cut before encoding, by `planned_bytes`."""
        return ShardCutter(None)

    def planned_bytes(self, view: View, position: int, length: int) -> int:
        return length * self.schema.row_bytes

    @property
    def copies_shards(self) -> bool:
        """Whether work is so light that a task should write a whole shard, to spare the parts."""
        return False

    def prepare(self) -> list[Path]:
        """Looks at the destination, once it is locked. Returns the files there on which the output depends."""
        return []

    def earlier_output(self) -> list[Path] | None:
        """For a drop-in, the files that it replaces unasked. None leaves the output to the rules of `convert`."""
        return None
