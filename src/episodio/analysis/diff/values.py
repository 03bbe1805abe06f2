"""Comparing two columns whose rows already correspond."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from episodio.analysis.diff.frames import FrameJudge
from episodio.analysis.diff.pairing import FieldRef
from episodio.model.columns import Column
from episodio.model.schema import TEXT

_WINDOW_BYTES = 32 << 20  # Large, as each window of a video starts with a seek.


@dataclass
class Outcome:
    mismatch: tuple[int, str] | None = None  # The first step, and what is wrong there.
    rounding: float = 0.0  # The largest error from holding a value in a narrower float.
    frame_error: float | None = None  # The largest of lossy frames that were not equal.
    is_too_still: bool = False


def row_shape(ref: FieldRef) -> tuple[int | None, ...]:
    """With channels last, and without the sizes of 1 that formats add and remove."""
    shape = ref.spec.shape if ref.span is None else (len(ref.span),)
    shape = (*shape[1:], shape[0]) if ref.spec.image == "chw" else shape
    return tuple(size for size in shape if size != 1)


def shape_problem(a: FieldRef, b: FieldRef) -> str | None:
    ours, theirs = row_shape(a), row_shape(b)
    is_flattened = a.size == b.size and 1 in (len(ours), len(theirs)) and not (a.spec.image and b.spec.image)
    fits = ours == theirs or is_flattened or _is_as_stored(a, b) or a.spec.is_ragged or b.spec.is_ragged
    return None if fits and (a.spec.dtype == TEXT) == (b.spec.dtype == TEXT) else f"{a.spec} against {b.spec}"


def _is_as_stored(a: FieldRef, b: FieldRef) -> bool:
    """Whether one side may simply not know that the field is an image."""
    return a.spec.shape == b.spec.shape and not (a.spec.image and b.spec.image) and a.span is b.span is None


def compare_columns(a: FieldRef, ours: Column, b: FieldRef, theirs: Column, tolerance: float) -> Outcome:
    """With a `tolerance`, the rows are lossy frames."""
    outcome, judge = Outcome(), FrameJudge(tolerance) if tolerance else None
    is_exact = True
    for start, left, right in _windows(a, ours, b, theirs):
        if judge:
            is_exact = is_exact and np.array_equal(left, right)
            for step, frames in enumerate(zip(left, right, strict=True), start):
                judge.see(step, *map(np.atleast_3d, frames))
            continue
        unequal, rounding = _unequal(left, right)
        outcome.rounding = max(outcome.rounding, rounding)
        if unequal.any():
            row, *element = map(int, np.unravel_index(np.argmax(unequal), unequal.shape))
            at = f"element {element} is " if prod(unequal.shape[1:]) > 1 else ""
            values = (_shown(side[(row, *element)]) for side in (left, right))
            outcome.mismatch = start + row, at + " against ".join(values)
            break
    if judge and not is_exact:
        outcome.mismatch, outcome.frame_error = judge.verdict(), judge.error
        outcome.is_too_still = len(ours) > 3 and not judge.saw_motion
    return outcome


def _windows(a: FieldRef, ours: Column, b: FieldRef, theirs: Column) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    rows = max(1, _WINDOW_BYTES // max(1, a.spec.row_bytes, b.spec.row_bytes))
    moves_channels = not _is_as_stored(a, b)
    for start in range(0, len(ours), rows):
        left, right = (
            _arranged(ref, np.asarray(column[start : start + rows]), moves_channels)
            for ref, column in ((a, ours), (b, theirs))
        )
        yield start, left, right.reshape(left.shape) if left.size == right.size else right


def _arranged(ref: FieldRef, values: np.ndarray, moves_channels: bool) -> np.ndarray:
    if ref.span is not None:
        return values.reshape(len(values), -1)[:, ref.span.start : ref.span.stop]
    return np.moveaxis(values, 1, -1) if ref.spec.image == "chw" and moves_channels else values


def _unequal(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, float]:
    """Where they differ by more than rounding to the narrower float, and the largest rounding. NaN equals NaN."""
    if left.shape != right.shape or object in (left.dtype, right.dtype):
        return np.array([not _same_object(*rows) for rows in zip(left, right, strict=True)]), 0.0
    floats = [side for side in (left, right) if side.dtype.kind == "f"]
    if not floats:
        return left != right, 0.0
    narrow = min(floats, key=lambda side: side.dtype.itemsize)
    wide = right if narrow is left else left
    with np.errstate(all="ignore"):
        rounded = wide.astype(narrow.dtype, copy=False)
        unequal = (rounded != narrow) & ~(np.isnan(rounded) & np.isnan(narrow))
        if wide.dtype == narrow.dtype or not wide.size:
            return unequal, 0.0
        back = rounded.astype(wide.dtype)
        errors = np.maximum(wide, back) - np.minimum(wide, back) if wide.dtype != bool else np.zeros(1)
    return unequal | (np.isinf(rounded) & np.isfinite(wide)), float(np.nan_to_num(errors, posinf=0).max())


def _same_object(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, str) and isinstance(theirs, str):
        return ours == theirs
    if not all(isinstance(value, np.ndarray | np.generic | str) for value in (ours, theirs)):
        return repr(ours) == repr(theirs)  # Opaque values, in which NaN equals NaN.
    left, right = np.atleast_1d(ours), np.atleast_1d(theirs)
    if left.shape != right.shape:
        return False
    if "U" in (left.dtype.kind, right.dtype.kind):
        return left.tolist() == right.tolist()
    unequal, rounding = _unequal(left, right)
    return not (unequal.any() or rounding)


def _shown(value: Any) -> str:
    text = repr(str(value)) if isinstance(value, str) else " ".join(str(value).split())
    return text if len(text) <= 80 else text[:77] + "..."
