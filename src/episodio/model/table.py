"""Where each episode is: the result of a scan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodio.model.columns import objects
from episodio.model.episode import DEFAULT_SPLIT, Ending
from episodio.model.errors import DataError

UNKNOWN_LENGTH = -1


class EpisodeRef(NamedTuple):
    """Enough for a reader to find one episode again, in any process."""

    file: str = ""  # Relative to the dataset's folder; empty where the dataset is one file.
    start: int = 0  # A row or a record in that file.
    length: int = UNKNOWN_LENGTH  # Stored rows.
    split: str = DEFAULT_SPLIT
    name: str = ""
    ending: Ending | None = None  # Set where the scan knows better than the episode's own rows.
    detail: Any = None  # Whatever else the reader needs; small and picklable.
    problem: DataError | None = None  # Damage that the scan met. Reading raises it, and --skip-bad goes on.
    piece: tuple[int, int] | None = None  # The stored rows to take, where a long episode is split.
    number: int = 0  # Its position in its source.
    source: int = 0


_NUMERIC = ("start", "length", "number", "source")


class EpisodeTable:
    """EpisodeRefs stored by column, at 88 bytes or less an episode."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, count: int, **given: Any) -> "EpisodeTable":
        """Each keyword is an EpisodeRef field, with a list or array of `count` values, or one value for all."""
        values = {**EpisodeRef._field_defaults, "number": np.arange(count), **given}
        return cls({name: _column(name, values[name], count) for name in EpisodeRef._fields})

    @classmethod
    def of_refs(cls, refs: Sequence[EpisodeRef]) -> "EpisodeTable":
        names = (name for name in EpisodeRef._fields if name != "number")
        return cls.of(len(refs), **{name: [getattr(ref, name) for ref in refs] for name in names})

    @classmethod
    def chain(cls, tables: Sequence["EpisodeTable"]) -> "EpisodeTable":
        tables = tables or [cls.of(0)]
        return cls({name: np.concatenate([table.columns[name] for table in tables]) for name in EpisodeRef._fields})

    def renumbered(self) -> "EpisodeTable":
        return self.updated(number=np.arange(len(self)))

    def updated(self, **given: Any) -> "EpisodeTable":
        return EpisodeTable({**self.columns, **{name: _column(name, v, len(self)) for name, v in given.items()}})

    def take(self, positions: slice | np.ndarray | Sequence[int]) -> "EpisodeTable":
        return EpisodeTable({name: column[positions] for name, column in self.columns.items()})

    def __len__(self) -> int:
        return len(self.columns["start"])

    def __getitem__(self, position: int) -> EpisodeRef:
        return EpisodeRef._make([column.item(position) for column in self.columns.values()])

    def __iter__(self) -> Iterator[EpisodeRef]:
        return map(self.__getitem__, range(len(self)))

    def split_counts(self) -> dict[str, int]:
        return dict(Counter(self.columns["split"].tolist()))


def _column(name: str, value: Any, count: int) -> np.ndarray:
    if name in _NUMERIC:
        return np.broadcast_to(np.asarray(value, np.int64), count)
    if isinstance(value, list | np.ndarray):
        return objects(list(value))
    return np.broadcast_to(objects([value]), count)
