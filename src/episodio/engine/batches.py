"""Cutting the episodes into tasks. The cuts depend on the data alone, so any number of workers can resume a run."""

from collections.abc import Iterable, Iterator

import numpy as np

from episodio.formats.contract.writer import Batch, ShardCutter, Writer
from episodio.model.view import View

_BATCH_BYTES = 24_000_000  # Decoded.
_BATCH_EPISODES = 2048
_FEWEST_BATCHES = 32


def most_episodes(total: int) -> int:
    return max(1, min(_BATCH_EPISODES, total // _FEWEST_BATCHES))


def plan_batches(view: View, writer: Writer, lengths: np.ndarray, weights: Iterable[int]) -> Iterator[Batch]:
    most = len(view) if writer.copies_shards else most_episodes(len(view))
    row_bytes = writer.row_work
    cutters: dict[str, ShardCutter] = {}
    number = start = size = row = first_row = 0
    place: tuple[str, int] | None = None
    episodes = zip(view.table.columns["split"], lengths.tolist(), weights, strict=True)
    for position, (split, length, weight) in enumerate(episodes):
        group = split if writer.stores_splits else ""
        if group not in cutters:
            cutters[group] = writer.shard_cutter()
        here = (group, cutters[group].place(weight))
        if place and (here != place or position - start >= most or size + length * row_bytes > _BATCH_BYTES):
            yield Batch(view.detach(slice(start, position)), number, start, *place, first_row)
            row = row if here == place else 0
            number, start, size, first_row = number + 1, position, 0, row
        place, size, row = here, size + length * row_bytes, row + length
    if place:
        yield Batch(view.detach(slice(start, None)), number, start, *place, first_row)
