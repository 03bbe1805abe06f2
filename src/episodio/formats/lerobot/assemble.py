"""The second stage of writing: rows get their place in the dataset, and are measured on their way to a data file."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import to_numpy
from episodio.formats.lerobot import layout, scores, statistics
from episodio.formats.lerobot.contents import Contents
from episodio.formats.lerobot.encode import episodes_part, read_json_part, rows_part
from episodio.model.schema import OPAQUE, TEXT
from episodio.model.sketch import RunningStats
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


def used_tasks(receipts: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(task for receipt in receipts for task in receipt["tasks"]))


def place_episodes(
    receipts: Sequence[Any], first_tasks: Sequence[str], first: int = 0, row: int = 0
) -> tuple[list[Placed], list[str]]:
    """From this episode and row on. With the tasks: those given, then the others in the order of their first use."""
    placed: list[Placed] = []
    given = set(first_tasks)
    tasks = [*first_tasks, *(task for task in used_tasks(receipts) if task not in given)]
    number_of = {task: number for number, task in reversed(list(enumerate(tasks)))}
    for receipt in receipts:
        numbers = np.array([number_of[task] for task in receipt["tasks"]], np.int64)
        for position, (length, size) in enumerate(zip(receipt["lengths"], receipt["sizes"], strict=True)):
            placed.append(Placed(receipt["batch"], position, first + len(placed), row, length, size, numbers))
            row += length
    return placed, tasks


def parts_of(episodes: Sequence[Placed]) -> list[str]:
    return [part(batch) for batch in sorted({e.batch for e in episodes}) for part in (rows_part, episodes_part)]


class Run(NamedTuple):
    """Episodes that follow each other in one block, or one episode in several blocks."""

    placed: list[Placed]
    entries: list[dict[str, Any]]
    tables: Iterator[Any]
    # Filled once the tables have been read: for each feature, a table of statistics for each episode.
    measured: dict[str, np.ndarray]


class FinishedRows:
    """One assembly's episodes."""

    def __init__(self, contents: Contents, features: Mapping[str, Any], work: Workspace) -> None:
        self._contents, self._work = contents, work
        self._order = [key for key, feature in features.items() if feature["dtype"] != "video"]
        opaque = [key for key, spec in contents.schema.fields.items() if spec.dtype == OPAQUE]
        numeric = {
            k: features[k] for k in self._order if features[k]["dtype"] not in ("image", TEXT) and k not in opaque
        }
        self.scores: dict[str, list[Any]] = {key: [] for key in contents.scores}
        # LeRobot keeps only the last axis of a matrix.
        self._totals = {key: RunningStats(feature["shape"][-1]) for key, feature in numeric.items()}
        self._uncounted: list[dict[str, np.ndarray]] = []
        self._uncounted_values = 0

    def totals(self) -> dict[str, RunningStats]:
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

    def runs(self, placed: Sequence[Placed], is_apart: bool = False) -> Iterator[Run]:
        """`is_apart`: each episode is a run of its own."""
        import pyarrow as pa

        for batch, members in groupby(placed, lambda episode: episode.batch):
            entries = read_json_part(self._work, episodes_part(batch))
            with self._work.open_part(rows_part(batch)) as file:
                blocks = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
                pairs = ((episode, entries[episode.position]) for episode in members)
                for _, run in groupby(pairs, lambda pair: pair[0].position if is_apart else pair[1]["blocks"]):
                    episodes, own = map(list, zip(*run, strict=True))
                    measured: dict[str, np.ndarray] = {}
                    yield Run(episodes, own, self._tables(blocks, episodes, own[0], measured), measured)

    def _tables(
        self, blocks: Any, episodes: list[Placed], first: dict[str, Any], measured: dict[str, np.ndarray]
    ) -> Iterator[Any]:
        import pyarrow as pa

        lengths = np.array([episode.length for episode in episodes])
        ends, numbers, start = np.cumsum(lengths), range(*first["blocks"]), 0
        # LeRobot takes anything with "image" in its name for a camera, and refuses a vector's statistics under it.
        keys = [key for key in self._totals if "image" not in key]
        summaries = {key: RunningStats(self._totals[key].dimensions) for key in keys if len(numbers) > 1}
        for block in map(blocks.get_batch, numbers):
            block = block.slice(first["row"], ends[-1])
            rows = np.arange(start, start + len(block), dtype=np.int64)
            owners = np.searchsorted(ends, rows, "right").astype(np.int64)
            frames = rows - (ends - lengths)[owners]
            made = {
                "timestamp": layout.frame_times(frames, self._contents.fps).astype(np.float32),
                "frame_index": frames,
                "episode_index": owners + episodes[0].episode_index,
                "index": rows + episodes[0].first_row,
                **{key: episodes[0].task_numbers[block[key].to_numpy()] for key in self._contents.task_columns},
            }
            made = {key: values for key, values in made.items() if key != "timestamp" or key not in block.column_names}
            numeric = {
                key: (made[key] if key in made else to_numpy(block[key])).reshape(-1, total.dimensions)
                for key, total in self._totals.items()
            }
            self._count(numeric)
            for key, tables in self.scores.items():
                tables.append(scores.scored_rows(self._contents.scores[key], block[key], made))
            for key, summary in summaries.items():
                summary.add(numeric[key])
            if not summaries:
                measured |= statistics.of_episodes({key: numeric[key] for key in keys}, lengths)
            yield pa.table({key: made[key] if key in made else block[key] for key in self._order})
            start += len(block)
        measured |= {key: statistics.of_summary(summary)[None] for key, summary in summaries.items()}
