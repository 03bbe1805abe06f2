"""The base of writers that give each episode an HDF5 group: workers compress, and one assembler adds them."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from episodio.containers.hdf5_entries import Entry, load_entries, save_entries, write_entries
from episodio.formats.contract import fitting
from episodio.formats.contract.writer import Batch, Writer
from episodio.model.episode import Episode
from episodio.model.errors import UsageError, blame
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.storage.durability import start_writeback
from episodio.storage.workspace import Workspace
from episodio.transforms import fields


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
