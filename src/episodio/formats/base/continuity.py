"""What the observations in a flat file show of where the environment was reset."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from episodio.formats.base.marks import Arrays, twins
from episodio.model.errors import catch_damage, parsing
from episodio.model.limits import require_within

_BLOCK_BYTES = 16 << 20
_BATCH_ROWS = 1 << 15
_WIDEST = 1024  # Elements in a row. Wider observations are pictures, which are read only round some flags.
_REACH = 5  # Rows on either side with which a step is compared.
_NOISE = 0.6  # A step this large, against the distance between any two rows, tells nothing.
_LEAP, _FAR = 4.0, 0.4  # What a reset exceeds: so many usual steps, and so much of the spread of all rows.


def is_wide(array: Any) -> bool:
    return prod(array.shape[1:]) > _WIDEST


def without(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As numpy.setdiff1d for rows in order, but with no hashing, which takes a second for a million."""
    return rows[~np.isin(rows, others)]


def _blocks(array: Any, rows: int) -> list[tuple[int, int]]:
    """Each overlaps the next by a row, so that every step lies within one."""
    step = max(1, _BLOCK_BYTES // (4 * max(1, prod(array.shape[1:]))))
    return [(start, min(start + step + 1, rows)) for start in range(0, rows - 1, step)]


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    """Looking round a row takes 250 bytes, and a file may flag millions."""
    return np.array_split(rows, len(rows) // _BATCH_ROWS + 1)


def _read(array: Any, start: int, stop: int) -> np.ndarray | None:
    """Damage is reported with the episodes that lie in it, unless the field is dropped."""
    with catch_damage(), parsing():
        return np.asarray(array[start:stop]).reshape(stop - start, -1)
    return None


def _readable(arrays: list[Any], start: int, stop: int) -> Iterator[tuple[int, list[Any]]]:
    """These rows of each array, in smaller pieces round a damaged chunk."""
    found = [_read(array, start, stop) for array in arrays]
    if all(values is not None for values in found):
        yield start, found
    elif stop - start > 2 and (chunks := getattr(arrays[0], "chunks", None)) and stop - start > chunks[0] // 8:
        middle = (start + stop) // 2
        yield from _readable(arrays, start, middle + 1)
        yield from _readable(arrays, middle, stop)


def find_breaks(arrays: Arrays, rows: int) -> np.ndarray | None:
    """The rows whose next observation is not the next row's. None if the file stores no next observations."""
    pairs = [
        [arrays[key], arrays[later]]
        for key, later in twins(arrays).items()
        if arrays[key].shape[0] == rows
        and 0 not in arrays[key].shape
        and {arrays[key].dtype.kind, arrays[later].dtype.kind} <= set("biuf")
    ]
    found = [np.empty(0, np.int64)]
    for pair in [pair for pair in pairs if not is_wide(pair[0])] or pairs[:1]:
        for block in _blocks(pair[0], rows):
            for start, (now, later) in _readable(pair, *block):
                now, later = now[1:], later[:-1]
                unequal = np.flatnonzero((now != later).any(axis=1))
                if floats := [values.dtype for values in (now, later) if values.dtype.kind == "f"]:
                    # The two may have been rounded differently.
                    rounding = max(1e-6, *(float(np.finfo(dtype).eps) for dtype in floats))
                    unequal = unequal[~np.isclose(now[unequal], later[unequal], rounding, 1e-7, True).all(axis=1)]
                found.append(unequal + start)
    return np.unique(np.concatenate(found)) if pairs else None


def may_leap(observations: list[Any], rows: int) -> bool:
    """Whether most elements ever move far at once. It spares short files the far greater cost of Motion."""
    vectors = [a for a in observations if a.dtype.kind in "biuf" and a.shape[0] >= rows > 1 and not is_wide(a)]
    if rows * sum(prod(array.shape[1:]) for array in vectors) > _BLOCK_BYTES // 4:
        return True
    parts = [part for array in vectors if 0 not in array.shape and (part := _read(array, 0, rows)) is not None]
    if not parts:
        return False
    with np.errstate(all="ignore"):
        values = np.hstack(parts, dtype=np.float32)
        changes = np.abs(values[1:] - values[:-1])
        usual = changes.mean(axis=0)
    far = (changes > _LEAP * usual).sum(axis=1).max()
    return not (usual < 1e9).all() or bool(2 * far >= max(3, (usual > 0).sum()))


class Motion:
    """How far the observations move in each step. Each element counts in units of its own usual change."""

    def __init__(self, observations: list[Any], rows: int, marked: np.ndarray, sample: np.ndarray) -> None:
        """`marked`: rows after which a reset may come. `sample`: those round which pictures are read."""
        require_within("array", 4 * rows)
        self._moved = np.full(rows, np.nan, np.float32)
        self._is_broad = np.zeros(rows, bool)  # Most elements moved far at once.
        self._is_plain = np.ones(rows, bool)
        self._is_plain[marked] = False
        vectors = [array for array in observations if not is_wide(array) and 0 not in array.shape]
        self.is_whole = bool(vectors)
        observations = list(filter(is_wide, observations))
        if vectors:
            for block in _blocks(max(vectors, key=lambda array: prod(array.shape[1:])), rows):
                for start, parts in _readable(vectors, *block):
                    self._measure(np.arange(start, start + len(parts[0])), np.hstack(parts, dtype=np.float32))
        elif observations and len(sample):
            spans = [(max(0, row - _REACH), min(rows, row + _REACH + 2)) for row in sample.tolist()]
            stride = prod(observations[0].shape[1:]) // _WIDEST | 1
            found = [
                (np.arange(*span), values[:, ::stride].astype(np.float32))
                for span in spans
                if (values := _read(observations[0], *span)) is not None
            ]
            if found:
                self._measure(*map(np.concatenate, zip(*found, strict=True)))
        plain = self._moved[self._is_plain & ~np.isnan(self._moved)]
        self._usual = float(plain.mean()) if len(plain) else np.nan

    def _measure(self, numbers: np.ndarray, values: np.ndarray) -> None:
        values[~(np.abs(values) < 1e15)] = 0
        changes, is_step = np.abs(np.diff(values, axis=0)), np.diff(numbers) == 1
        is_plain = is_step & self._is_plain[numbers[:-1]]
        if not is_plain.any():
            return
        usual = is_plain.astype(np.float32) @ changes / np.float32(is_plain.sum())
        spread = values[:: len(values) // 4096 + 1].std(axis=0)
        varies = (usual > 0) & (spread > 0)
        if not varies.any() or (usual[varies] / spread[varies]).mean() > _NOISE:
            return
        is_far = changes > np.maximum(_LEAP * usual, _FAR * spread)
        changes /= np.maximum(usual, 1e-3 * usual.mean())
        steps = numbers[:-1][is_step]
        self._moved[steps] = np.sqrt(np.einsum("ij,ij->i", changes, changes))[is_step]
        self._is_broad[steps] = (2 * is_far.sum(axis=1) >= max(3, varies.sum()))[is_step]

    def _around(self, rows: np.ndarray) -> np.ndarray:
        """The unmarked steps near each row, in rising order, and then NaN."""
        near = rows[:, None] + np.r_[-_REACH:0, 1 : _REACH + 1]
        inside = near.clip(0, len(self._moved) - 1)
        return np.sort(np.where((near == inside) & self._is_plain[inside], self._moved[inside], np.nan), axis=1)

    def jumps(self, rows: np.ndarray) -> np.ndarray:
        """The change after each row, as a multiple of the changes round it. NaN where nothing can be told."""
        return np.concatenate([self._jumps(some) for some in _batches(rows)])

    def _jumps(self, rows: np.ndarray) -> np.ndarray:
        around = self._around(rows)
        median = around[np.arange(len(rows)), (~np.isnan(around)).sum(axis=1) // 2]
        return self._moved[rows] / (np.fmax(median, self._usual / 2) + 1e-9)

    def leaps(self, ends: np.ndarray) -> np.ndarray:
        """The rows other than `ends` after which it looks as if the environment was reset."""
        rows = without(np.flatnonzero(self._is_broad), ends)
        return np.concatenate([self._leaps(some) for some in _batches(rows)])

    def _leaps(self, rows: np.ndarray) -> np.ndarray:
        around = self._around(rows)
        # A sensor that is slower than the rows stands still between its leaps.
        is_moving = (around > 0).sum(axis=1) > (around == 0).sum(axis=1)
        return rows[is_moving & (self._moved[rows] > _LEAP * np.fmax.reduce(around, axis=1))]
