"""The steps round one step of an episode, by number, for a data loader."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.loaders.shape import IS_PAD, Shape
from episodio.model.columns import WINDOW_BYTES, Column, LazyColumn
from episodio.model.errors import UsageError
from episodio.model.schema import TEXT, Alignment
from episodio.model.view import View
from episodio.options.base import parse_size
from episodio.storage.cache import LruCache
from episodio.transforms import images
from episodio.transforms.alignment import realign

if TYPE_CHECKING:
    from episodio.loaders.stream import Stream

_KEPT_BYTES = 128 << 20  # Of rows other than frames, in each process.


class Windows:
    """Each item is a dict of arrays with a row for each of a field's steps. A mask marks those outside the episode."""

    def __init__(self, view: View, rows: np.ndarray, shape: Shape) -> None:
        """Internal: use `Dataset.windows`."""
        if taken := shape.masks.keys() & shape.offsets.keys():
            raise UsageError(f"Windows need the name {min(taken)} for their mask. Leave that field out with keep=.")
        self._given, self._shape = (view, rows), shape
        self._view = realign(view, Alignment.TRANSITIONS)
        steps = rows - view.schema.alignment.extra_rows
        counts = np.maximum(0, (steps - 1 - shape.lead - shape.trail) // shape.stride + 1) * (steps > 0)
        self._firsts = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        specs = {key: self._view.schema.fields[key] for key in shape.offsets}
        self._texts = {key for key, spec in specs.items() if spec.dtype == TEXT}
        self._bytes = sum(spec.row_bytes * len(shape.offsets[key]) for key, spec in specs.items())
        # Finding an episode costs more than a frame does, so all stay open that hold no more than their vectors.
        vectors = {key: spec.row_bytes for key, spec in specs.items() if not spec.image}
        fitting = _KEPT_BYTES // ((sum(vectors.values()) + 8 * len(specs)) * int(steps.max(initial=1)) + 8192)
        self._loaded = set(vectors) if fitting > 1 else set()
        self._light, self._open = LruCache(max(1, fitting)), LruCache(2)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, number: int) -> dict[str, Any]:
        if not -len(self) <= (number := operator.index(number)) < len(self):
            raise IndexError(f"There is no window {number} among {len(self)}.")
        number %= len(self)
        return next(self._cut(self._episode_of(number), [number], True))

    def stream(
        self,
        seed: int = 0,
        *,
        buffer: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        resize: Any = None,
    ) -> "Stream":
        """Each window once an epoch, shuffled through a `buffer` of that many, with frames decoded in sequence.

        It divides itself among a DataLoader's workers and among ranks, by default those of `torch.distributed`.
        `resize` gives every camera a width and a height, such as "224x224".
        """
        from episodio.loaders.stream import Stream

        windows, (view, rows) = self, self._given
        if resize is not None:
            if not (cameras := view.schema.cameras().keys() & self._shape.offsets.keys()):
                raise UsageError("These windows hold no camera to resize.")
            windows = Windows(images.resize(view, parse_size("resize", resize), keys=cameras), rows, self._shape)
        return Stream(windows, seed, buffer, rank, world_size)

    def _episode_of(self, number: int) -> int:
        return int(self._firsts.searchsorted(number, "right")) - 1

    def _in_turn(self, numbers: Iterable[int]) -> Iterator[dict[str, Any]]:
        """Neighbours are cut together, so that a frame that they share is decoded once."""
        most = max(1, 4 * WINDOW_BYTES // max(1, self._bytes))
        for position, run in groupby(numbers, self._episode_of):
            waiting = list(run)
            for start in range(0, len(waiting), most):
                yield from self._cut(position, waiting[start : start + most], start + most >= len(waiting))

    def _cut(self, position: int, numbers: list[int], is_last: bool) -> Iterator[dict[str, Any]]:
        columns, shape = self._columns(position), self._shape
        last = len(next(iter(columns.values()))) - 1
        at = (np.array(numbers)[:, None] - self._firsts[position]) * shape.stride + shape.lead
        found = {}
        for key, column in columns.items():
            rows = np.minimum(np.maximum(at + shape.offsets[key], 0), last)  # The padding repeats the nearest row.
            if isinstance(column, LazyColumn):
                wanted, places = np.unique(rows, return_inverse=True) if rows.size > 1 else (rows[0], rows * 0)
                column, rows = _read(column[wanted], is_last), places.reshape(rows.shape)
            found[key] = column, rows[:, 0] if key in self._texts else rows
        masks = {name: (at + steps < 0) | (at + steps > last) for name, steps in shape.masks.items()}
        for n in range(len(numbers)):
            window = {key: values[rows[n]] for key, (values, rows) in found.items()}
            yield window | {name: mask[n].copy() for name, mask in masks.items()}

    def _columns(self, position: int) -> Mapping[str, Column]:
        def read() -> dict[str, Column]:
            columns = self._view.read(position).columns
            return {key: np.array(columns[key]) if key in self._loaded else columns[key] for key in self._shape.offsets}

        def read_if_light() -> dict[str, Column] | None:
            columns = self._open.get(position, read)
            return columns if all(k in self._loaded or isinstance(c, VideoFrames) for k, c in columns.items()) else None

        return self._light.get(position, read_if_light) or self._open.get(position, read)

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it holds no address.
        offsets, masks, *_, stride = self._shape
        horizon = f"horizon {len(masks[IS_PAD])}, " if IS_PAD in masks else ""
        keys = offsets if horizon else [f"{key} at {steps.tolist()}" for key, steps in offsets.items()]
        shape = f"{horizon}stride {stride}, from {len(self._view)} episodes"
        return f"<{len(self)} windows, {shape}: {', '.join([*keys, *masks])}>"


def _read(column: LazyColumn, is_last: bool) -> np.ndarray:
    """Thousands of episodes stay open, which must not each hold a decoder."""
    values = np.asarray(column)
    if is_last and isinstance(column, VideoFrames):
        column.rest()
    return values
