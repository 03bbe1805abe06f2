"""The second stage of writing: rows get their place in the dataset, and are measured on their way to a data file."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import to_numpy
from episodio.formats.lerobot import layout, statistics
from episodio.formats.lerobot.parts import Contents, episodes_part, read_json_part, rows_part
from episodio.model.schema import TEXT
from episodio.model.statistics import Summary
from episodio.storage.workspace import Workspace

_VALUES_AT_ONCE = 1 << 17


class Placed(NamedTuple):
    """An episode, in its part and in the dataset."""

    batch: int
    position: int
    episode_index: int
    first_row: int
    length: int
    size: int
    task_numbers: np.ndarray  # For each of the batch's own numbers, the dataset's.


def place_episodes(receipts: Sequence[Any]) -> tuple[list[Placed], list[str]]:
    """With the tasks, in the order of their first use."""
    placed: list[Placed] = []
    tasks: dict[str, int] = {}
    row = 0
    for receipt in receipts:
        numbers = np.array([tasks.setdefault(task, len(tasks)) for task in receipt["tasks"]], np.int64)
        for position, (length, size) in enumerate(zip(receipt["lengths"], receipt["sizes"], strict=True)):
            placed.append(Placed(receipt["batch"], position, len(placed), row, length, size, numbers))
            row += length
    return placed, list(tasks)


def parts_of(episodes: Sequence[Placed]) -> list[str]:
    return [part(batch) for batch in sorted({e.batch for e in episodes}) for part in (rows_part, episodes_part)]


class FinishedRows:
    """One assembly's episodes."""

    def __init__(self, contents: Contents, features: Mapping[str, Any], work: Workspace) -> None:
        self._contents, self._work = contents, work
        self._order = [key for key, feature in features.items() if feature["dtype"] != "video"]
        numeric = {key: features[key] for key in self._order if features[key]["dtype"] not in ("image", TEXT)}
        # LeRobot keeps only the last axis of a matrix.
        self._totals = {key: Summary(feature["shape"][-1]) for key, feature in numeric.items()}
        self._uncounted: list[dict[str, np.ndarray]] = []
        self._uncounted_values = 0

    def totals(self) -> dict[str, Summary]:
        """Of the rows that have been read."""
        for key, total in self._totals.items() if self._uncounted else ():
            total.add(np.concatenate([numeric[key] for numeric in self._uncounted]))
        self._uncounted, self._uncounted_values = [], 0
        return self._totals

    def _count(self, numeric: dict[str, np.ndarray]) -> None:
        """Short episodes are added many at a time, since each addition has a fixed cost."""
        self._uncounted.append(numeric)
        self._uncounted_values += sum(values.size for values in numeric.values())
        if self._uncounted_values > _VALUES_AT_ONCE:
            self.totals()

    def episodes(self, placed: Sequence[Placed]) -> Iterator[tuple[Placed, dict[str, Any], Iterator[Any]]]:
        """Each with its entry and its tables. The entry has its statistics once the tables have been read."""
        import pyarrow as pa

        for batch, members in groupby(placed, lambda episode: episode.batch):
            entries = read_json_part(self._work, episodes_part(batch))
            with self._work.open_part(rows_part(batch)) as file:
                blocks = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                for episode in members:
                    yield episode, entries[episode.position], self._tables(blocks, episode, entries[episode.position])

    def _tables(self, blocks: Any, episode: Placed, entry: dict[str, Any]) -> Iterator[Any]:
        import pyarrow as pa

        numbers, start = range(*entry["blocks"]), 0
        summaries = {key: Summary(total.dimensions) for key, total in self._totals.items()} if len(numbers) > 1 else {}
        found: dict[str, np.ndarray] = {}
        for block in map(blocks.get_batch, numbers):
            frames = np.arange(start, start + len(block), dtype=np.int64)
            made = {
                "timestamp": layout.frame_times(frames, self._contents.fps).astype(np.float32),
                "frame_index": frames,
                "episode_index": np.full(len(block), episode.episode_index, np.int64),
                "index": frames + episode.first_row,
                **{key: episode.task_numbers[block[key].to_numpy()] for key in self._contents.task_columns},
            }
            numeric = {
                key: (made[key] if key in made else to_numpy(block[key])).reshape(-1, total.dimensions)
                for key, total in self._totals.items()
            }
            self._count(numeric)
            for key, summary in summaries.items():
                summary.add(numeric[key])
            found = {} if summaries else statistics.of_each(numeric)
            yield pa.table({key: made[key] if key in made else block[key] for key in self._order})
            start += len(block)
        found |= {key: statistics.of_summary(summary) for key, summary in summaries.items()}
        # LeRobot takes anything with "image" in its name for a camera, and refuses a vector's statistics under it.
        entry["stats"] |= {k: statistics.named(found[k], episode.length) for k in self._totals if "image" not in k}
