"""What a window holds, and the steps at which an episode has one."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from episodio.model.errors import UsageError, listing
from episodio.model.limits import positive, require_within
from episodio.model.schema import TEXT, Schema
from episodio.options.base import parse_names
from episodio.transforms.fields import matching

IS_PAD = "is_pad"


class Shape(NamedTuple):
    offsets: Mapping[str, np.ndarray]  # By field: its steps, counted from the window's own.
    masks: Mapping[str, np.ndarray]  # Likewise, by the name of each mask.
    lead: int  # The steps at the start, and at the end, that have no window.
    trail: int
    stride: int


def window_shape(schema: Schema, horizon: Any, keep: Any, before: Any, after: Any, stride: Any) -> Shape:
    """From the arguments of `Dataset.windows`."""
    stride = positive("stride", stride)
    if not isinstance(horizon, Mapping):
        horizon = positive("horizon", horizon)
        before = _padding("pad_before", before, horizon) or 0
        trail = 0 if after is None else horizon - 1 - before - (_padding("pad_after", after, horizon) or 0)
        steps = _offsets("horizon", horizon) - before
        keys = _fields(schema, None if keep is None else parse_names(keep))
        return Shape(dict.fromkeys(keys, steps), {IS_PAD: steps}, 0, trail, stride)
    if keep is not None or not horizon:
        raise UsageError('A dict of horizons names the fields to read, as in {"action": 16}, and takes no keep.')
    named = {name: _fields(schema, [name]) for name in horizon}
    widest_first = sorted(named, key=lambda name: -len(named[name]))
    offsets = {key: _offsets(name, horizon[name]) for name in widest_first for key in named[name]}
    every = np.concatenate(list(offsets.values()))
    before, after = _padding("pad_before", before), _padding("pad_after", after)
    lead = 0 if before is None else max(0, -int(every.min()) - before)
    trail = 0 if after is None else max(0, int(every.max()) - after)
    masks = {f"{key}_{IS_PAD}": steps for key, steps in offsets.items() if schema.fields[key].dtype != TEXT}
    return Shape(offsets, masks, lead, trail, stride)


def _fields(schema: Schema, patterns: Iterable[str] | None) -> list[str]:
    fit = [key for key, spec in schema.fields.items() if spec.is_numeric or (spec.dtype == TEXT and not spec.shape)]
    keys = fit if patterns is None else matching(schema, patterns)
    if unfit := [key for key in keys if key not in fit]:
        raise UsageError(f"Windows hold fields with one shape at every step, which {listing(unfit)} cannot give.")
    if not keys:
        raise UsageError("Windows need at least one field with one shape at every step.")
    return keys


def _offsets(name: str, steps: Any) -> np.ndarray:
    if not isinstance(steps, Iterable):
        require_within("steps", steps := positive(name, steps))
        return np.arange(steps)
    offsets = np.array(list(steps))
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu":
        raise UsageError(f"{name} takes a horizon, or offsets in whole steps such as [-1, 0], not {steps!r}.")
    return offsets.astype(np.int64)


def _padding(name: str, steps: Any, horizon: float = np.inf) -> int | None:
    if steps is not None and (isinstance(steps, bool) or not hasattr(steps, "__index__") or not 0 <= steps < horizon):
        most = f" to {horizon - 1}, one under the horizon" if horizon < np.inf else ""
        raise UsageError(f"{name} takes a whole number from 0{most}, not {steps!r}.")
    return None if steps is None else int(steps)
