"""Cutting the episodes into tasks, and what each runs. The cuts depend on the data alone, so any number of
workers can resume a run.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from episodio.formats.base.writer import Assembly, Batch, Batching, Job, ShardCutter
from episodio.model.episode import EpisodeData
from episodio.model.manifest import runs
from episodio.model.notes import Note, refuse_losses
from episodio.model.view import View
from episodio.storage.workspace import Workspace, Written

_BATCH_BYTES = 24_000_000  # Decoded.
_BATCH_EPISODES = 2048
_FEWEST_BATCHES = 32


def most_episodes(total: int) -> int:
    return max(1, min(_BATCH_EPISODES, total // _FEWEST_BATCHES))


def plan_batches(
    view: View, batching: Batching, by_split: bool, lengths: np.ndarray, weights: Iterable[int]
) -> Iterator[Batch]:
    most = len(view) if batching.stored_size else most_episodes(len(view))
    row_bytes = batching.row_bytes or view.schema.row_bytes
    cutters: dict[str, ShardCutter] = {}
    number = start = size = row = first_row = 0
    place: tuple[str, int] | None = None
    episodes = zip(view.table.columns["split"], lengths.tolist(), weights, strict=True)
    for position, (split, length, weight) in enumerate(episodes):
        group = split if by_split else ""
        if group not in cutters:
            cutters[group] = ShardCutter(batching.shard_size)
        here = (group, cutters[group].place(weight))
        if place and (here != place or position - start >= most or size + length * row_bytes > _BATCH_BYTES):
            yield Batch(view.detach(slice(start, position)), number, start, *place, first_row)
            row = row if here == place else 0
            number, start, size, first_row = number + 1, position, 0, row
        place, size, row = here, size + length * row_bytes, row + length
    if place:
        yield Batch(view.detach(slice(start, None)), number, start, *place, first_row)


def encode_batch(job: Job, lossless: bool, batch: Batch, staging: Path) -> tuple[Any, Written]:
    table = batch.view.table.columns
    # A job that copies records reads no episode, and leaves these as the scan had them.
    lengths, endings, splits = (table[name].tolist() for name in ("length", "ending", "split"))
    notes: Counter[Note] = Counter()

    def episodes() -> Iterator[EpisodeData]:
        for position, episode in enumerate(batch.view):
            lengths[position], endings[position] = len(episode), episode.ending
            found = [*episode.notes, *(item.left_behind for item in episode.left)]
            if found and lossless:
                refuse_losses(found, batch.view.locate(position))
            notes.update(dict.fromkeys(found, 1))
            yield episode

    work = Workspace(staging)
    receipt = job.encode(batch, episodes(), work)
    counted = [[note.to_json(), count] for note, count in notes.items()]
    facts = {"lengths": runs(lengths), "endings": runs(endings), "splits": runs(splits)}
    return {"receipt": receipt, "episodes": len(lengths), "notes": counted, **facts}, work.written


def assemble(assembly: Assembly, staging: Path) -> tuple[Any, Written]:
    work = Workspace(staging)
    return assembly.run(work), work.written
