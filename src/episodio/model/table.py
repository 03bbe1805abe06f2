"""Where each episode is: the result of a scan."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from episodio.model.columns import objects
from episodio.model.episode import DEFAULT_SPLIT, Ending, EpisodeData
from episodio.model.errors import DataError
from episodio.model.schema import Schema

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
    segment: tuple[int, int] | None = None  # The range of rows to take, if not all.
    number: int = 0  # Its position in its source.
    source: int = 0
    # The user's changes to this episode alone. It is given the segment, and cuts that too.
    revision: Callable[[Schema, tuple[int, int] | None, EpisodeData], EpisodeData] | None = None


_NUMERIC = ("start", "length", "number", "source")


class EpisodeTable:
    """EpisodeRefs stored by column, at 96 bytes or less an episode.

    `facts` are optional columns, such as the return. They hold for the episodes as read: a transform voids them.
    """

    def __init__(self, columns: dict[str, np.ndarray], facts: Mapping[str, np.ndarray] | None = None) -> None:
        self.columns, self.facts = columns, facts or {}

    def with_facts(self, facts: Mapping[str, np.ndarray]) -> "EpisodeTable":
        return EpisodeTable(self.columns, {**self.facts, **facts})

    def without_facts(self) -> "EpisodeTable":
        return EpisodeTable(self.columns)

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
        return EpisodeTable(
            {**self.columns, **{name: _column(name, v, len(self)) for name, v in given.items()}}, self.facts
        )

    def take(self, positions: slice | np.ndarray | Sequence[int]) -> "EpisodeTable":
        return EpisodeTable(*({name: c[positions] for name, c in part.items()} for part in (self.columns, self.facts)))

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
    if name == "detail" and isinstance(value, np.ndarray) and value.dtype == np.int64:
        return value  # A fifth of the size of Python's numbers.
    if isinstance(value, list | np.ndarray):
        return objects(list(value))
    return np.broadcast_to(objects([value]), count)
