"""What storage holds besides the episodes. Whatever no reader claims is carried or named, and never passed over."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from episodio.model.notes import Kind, Note

ItemKind = Literal["file", "column", "node", "attribute", "key", "stream"]


class Item(NamedTuple):
    kind: ItemKind
    name: str

    @property
    def left_behind(self) -> Note:
        return Note(Kind.LOSS, "left-behind", self.name, "this {item} is not carried over", item=self.kind)


def unclaimed(found: Iterable[Item], claimed: Iterable[Item]) -> list[Item]:
    """`found` comes from the storage itself, so what a reader forgets shows as a loss."""
    return sorted(set(found).difference(claimed))


def items(kind: ItemKind, names: Iterable[str]) -> list[Item]:
    return [Item(kind, name) for name in names]


class SideFile(NamedTuple):
    """A file in a dataset's folder that is no part of its episodes."""

    path: Path
    name: str  # Within the folder.
    item: str  # What notes call it: its name, or its folder's where that has many.
    format: str  # Of the dataset.
    travels: bool
    is_document: bool  # A README or a licence, which suits any format.
