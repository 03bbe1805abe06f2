"""Logged times as whole nanoseconds."""

import numpy as np

from episodio.containers.table import NANOSECONDS, parse_time
from episodio.model.errors import Code, DataError


def are_stamps(values: np.ndarray) -> bool:
    """Whether each row is whole seconds and nanoseconds, as ROS keeps time."""
    if values.shape[1:] != (2,) or values.dtype.kind not in "iuf":
        return False
    return bool(((values >= 0) & (values < [2**32, NANOSECONDS["s"]]) & (values == np.round(values))).all())


def nanoseconds(values: np.ndarray, unit: str) -> np.ndarray:
    """A float counts as the decimal that it was written from, or 0.3 s would fall just before its tick."""
    if unit == "s" and are_stamps(values):
        return values.astype(np.int64) @ np.array([NANOSECONDS["s"], 1])
    if values.shape[1:] not in ((), (1,)) or not values.shape:
        needed = "one number a row, or whole seconds and nanoseconds"
        raise DataError(f"its time has the shape {list(values.shape)}, and needs {needed}.", code=Code.UNFIT)
    try:
        if values.dtype.kind in "iu" and max(-int(values.min()), int(values.max())) * NANOSECONDS[unit] < 2**63:
            return values.ravel().astype(np.int64) * NANOSECONDS[unit]
        return np.array([parse_time(text, unit) for text in values.ravel().astype(str).tolist()], np.int64)
    except (ValueError, ArithmeticError):
        raise DataError(f"its times, from {values.flat[0]} on, are not all times in {unit}. Check time_unit.") from None
