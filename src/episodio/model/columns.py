"""Columns that are sliced by step first and read afterwards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from episodio.model.errors import DataError, Location, catch_data_error, error_context, parsing

WINDOW_BYTES = 4 << 20


class LazyColumn(ABC):
    """Chosen rows of something stored. A subclass says only how to fetch rows."""

    errors: ClassVar[type[error_context]] = parsing

    def __init__(self, length: int, row_shape: Sequence[int], dtype: Any) -> None:
        self.rows = np.arange(length)
        self.row_shape, self.dtype = tuple(row_shape), np.dtype(dtype)
        self.where = Location()

    @abstractmethod
    def fetch(self, rows: np.ndarray) -> np.ndarray:
        """The stored rows with these numbers. There is at least one; they may repeat or go backwards."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.row_shape)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: slice | np.ndarray | Sequence[int]) -> Self:
        chosen = object.__new__(type(self))  # As copy.copy does, in a fifth of the time.
        chosen.__dict__.update(self.__dict__, rows=self.rows[rows])
        return chosen

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | np.integer):
            return np.asarray(self.take([int(key)]))[0]
        return np.asarray(self)[key] if isinstance(key, tuple) else self.take(key)

    def __iter__(self) -> Iterator[Any]:
        for window in windows(self):
            yield from window

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        with self.errors(self.where):
            values = self.fetch(self.rows) if len(self) else np.empty(self.shape, self.dtype)
        return values.astype(dtype or values.dtype, copy=bool(copy))

    def __repr__(self) -> str:
        return f"<{self.dtype} column of shape {self.shape}; np.asarray reads it>"


Column: TypeAlias = np.ndarray | LazyColumn


def windows(column: Column, size: int = WINDOW_BYTES) -> Iterator[np.ndarray]:
    """The column as arrays of about `size` bytes, so that a long episode is never whole in memory."""
    rows = max(1, size // max(1, prod(column.shape[1:]) * column.dtype.itemsize))
    return map(np.asarray, stretches(column, rows))


def stretches(column: Column, rows: int) -> Iterator[Column]:
    """As `windows`, by rows and still lazy, so that encoded frames stay encoded."""
    return (column[start : start + rows] for start in range(0, len(column), rows))


def blank_row(column: Column) -> np.ndarray:
    return np.full((1, *column.shape[1:]), "" if column.dtype == object else 0, column.dtype)


def held_row(column: Column, last: bool = True) -> Column:
    """One row longer, by repeating the last or the first."""
    return column[np.minimum(np.arange(len(column) + 1), len(column) - 1) if last else np.r_[0, : len(column)]]


def as_run(rows: np.ndarray) -> slice | None:
    """The same rows as a slice, if they count up by one."""
    if not len(rows):
        return None
    start = rows.item(0)
    is_run = rows.tobytes() == np.arange(start, start + len(rows), dtype=rows.dtype).tobytes()
    return slice(start, start + len(rows)) if is_run else None


def pick(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """values[rows], without a copy when the rows are one run."""
    return values[as_run(rows) or rows]


def objects(items: Sequence[Any]) -> np.ndarray:
    """A one-dimensional object array, whatever the items' shapes."""
    return np.fromiter(items, dtype=object, count=len(items))


class Deferred(LazyColumn):
    """An array that can only be loaded whole: done on first use, once for all its slices."""

    def __init__(self, load: Callable[[], np.ndarray], shape: Sequence[int], dtype: Any) -> None:
        super().__init__(shape[0], shape[1:], dtype)
        self._load = load
        self._loaded: list[np.ndarray] = []

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        if not self._loaded:
            self._loaded.append(self._load())
        return pick(self._loaded[0], rows)


class Computed(LazyColumn):
    """A row-by-row function of another column. The function gets the wanted rows, still lazy."""

    errors = error_context

    def __init__(
        self, column: Column, compute: Callable[[Column], np.ndarray], row_shape: Sequence[int], dtype: Any
    ) -> None:
        super().__init__(len(column), row_shape, dtype)
        self._column, self._compute = column, compute
        self.where = getattr(column, "where", Location())

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        return self._compute(pick(self._column, rows) if isinstance(self._column, np.ndarray) else self._column[rows])


class Chained(LazyColumn):
    """One column after another."""

    errors = error_context

    def __init__(self, *columns: Column) -> None:
        super().__init__(sum(map(len, columns)), columns[0].shape[1:], columns[0].dtype)
        self._columns = columns
        self.where = getattr(columns[0], "where", Location())

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        values, start = np.empty((len(rows), *self.row_shape), self.dtype), 0
        for column in self._columns:
            inside = (rows >= start) & (rows < start + len(column))
            values[inside] = np.asarray(column[rows[inside] - start])
            start += len(column)
        return values


class Decoded(Computed):
    """As `Computed`, where the function is a parser."""

    errors = parsing


class Unreadable(LazyColumn):
    """Stands for a field that a reader could not make sense of, so that dropping it saves the others."""

    def __init__(self, error: DataError) -> None:
        super().__init__(0, (), object)
        self.error = error

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        raise self.error


def column_or_error(key: str, make: Callable[..., Column], *arguments: Any) -> Column:
    with catch_data_error() as damage, parsing(field=key):
        return make(*arguments)
    assert damage.error
    return Unreadable(damage.error)
