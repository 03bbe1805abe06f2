"""Scores: tables beside the dataset that hold values for some of its frames.

Each is read as a field of records, with None for a frame that has no row, so that it follows every edit of the steps.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.arrow import to_numpy, to_objects
from episodio.containers.parquet import ParquetRows, write_tables
from episodio.formats.lerobot.features import ARROW, SCORES
from episodio.model.errors import DataError, parsing
from episodio.model.schema import OPAQUE, Field
from episodio.storage.files import entries, relative_name

KEYS = ("index", "episode_index", "frame_index")
_FILE = re.compile(r"(scores/[^/]+|[^/]+_progress)\.parquet")  # The second is where reward models used to put them.
_IDENTITY = b"lerobot.scores.dataset"


class ScoreFile(NamedTuple):
    name: str
    columns: tuple[str, ...]  # With the keys.
    metadata: Mapping[bytes, bytes]

    def named_after(self, key: str) -> "ScoreFile":
        return self._replace(name=f"{key}.parquet") if _FILE.fullmatch(f"{key}.parquet") else self


def score_files(root: Path) -> list[Path]:
    found = (file for folder in (root, root / "scores") for file in entries(folder)[0])
    return [file for file in found if _FILE.fullmatch(relative_name(file, root))]


def own_metadata(rows: ParquetRows) -> dict[bytes, bytes]:
    """Without what the library that wrote the file says of its rows and columns."""
    return {k: v for k, v in (rows.schema.metadata or {}).items() if k not in (b"pandas", b"huggingface")}


def score_field(root: Path, path: Path, indexes: np.ndarray, lengths: np.ndarray) -> Field:
    """Raises unless each row stands for one frame. The episodes are in order."""
    import pyarrow as pa

    with parsing(path):
        rows = ParquetRows(path)
        table = rows.table(KEYS)
        keys = {name: to_numpy(table[name].combine_chunks()).astype(np.int64) for name in table.column_names}
        values = [field for field in rows.schema if field.name not in KEYS]
        found, fits = keys.get("index"), True
        if "episode_index" in keys and "frame_index" in keys and len(indexes):
            at, frames = np.searchsorted(indexes, keys["episode_index"]).clip(max=len(indexes) - 1), keys["frame_index"]
            counted = (np.cumsum(lengths) - lengths)[at] + frames
            found = counted if found is None else found
            is_there = (indexes[at] == keys["episode_index"]) & (frames >= 0) & (frames < lengths[at])
            fits = bool((is_there & (found == counted)).all())
        if found is None or not values:
            raise DataError("it has no values by frame")
        if not fits or len(np.unique(found)) < len(found) or ((found < 0) | (found >= lengths.sum())).any():
            raise DataError("its rows no longer match the dataset's frames")
    stored = ScoreFile(relative_name(path, root), tuple(rows.names), own_metadata(rows))
    return Field(OPAQUE, label=stored.name.removesuffix(".parquet"), hints={ARROW: pa.struct(values), SCORES: stored})


class Scores:
    """One file, in memory."""

    def __init__(self, path: Path) -> None:
        with parsing(path):
            rows = ParquetRows(path)
            table = rows.table(rows.names)
            self.is_by_frame = {"episode_index", "frame_index"} <= set(rows.names)
            keys = {name: table[name].to_numpy().astype(np.int64) for name in KEYS if name in rows.names}
            numbers = frame_keys(keys["episode_index"], keys["frame_index"]) if self.is_by_frame else keys["index"]
            self._order = np.argsort(numbers)
            self._numbers, self._values = numbers[self._order], table.drop_columns(list(keys))

    def of(self, numbers: np.ndarray) -> np.ndarray:
        """For `frame_keys`, or else for values of the column `index`."""
        import pyarrow as pa

        found, is_scored = np.full(len(numbers), None, object), np.isin(numbers, self._near(numbers))
        if is_scored.any():
            table = self._values.take(self._order[np.searchsorted(self._numbers, numbers[is_scored])])
            columns = [column.combine_chunks() for column in table.columns]
            found[is_scored] = to_objects(pa.StructArray.from_arrays(columns, fields=list(table.schema)))
        return found

    def _near(self, numbers: np.ndarray) -> np.ndarray:
        low, high = np.searchsorted(self._numbers, [numbers.min(initial=1 << 62), numbers.max(initial=0) + 1])
        return self._numbers[low:high]


def frame_keys(episodes: Any, frames: np.ndarray) -> np.ndarray:
    return (episodes << 32) + frames


def scored_rows(stored: ScoreFile, records: Any, numbers: Mapping[str, np.ndarray]) -> Any:
    """The table for a block of steps, given their new index columns."""
    import pyarrow as pa

    columns = {name: numbers[name] for name in KEYS if name in stored.columns}
    columns |= {field.name: values for field, values in zip(records.type, records.flatten(), strict=True)}
    order = dict.fromkeys([*(name for name in stored.columns if name in columns), *columns])
    return pa.table({name: columns[name] for name in order}).filter(records.is_valid())


def write_scores(path: Path, stored: ScoreFile, tables: Iterable[Any], episodes: int, frames: int) -> None:
    """LeRobot refuses a score that was made for a larger dataset."""
    metadata = dict(stored.metadata)
    if _IDENTITY in metadata:
        with parsing(stored.name):
            identity = dict(json.loads(metadata[_IDENTITY]), total_episodes=episodes, total_frames=frames)
        metadata[_IDENTITY] = json.dumps(identity, sort_keys=True, separators=(",", ":")).encode()
    write_tables(path, (table.replace_schema_metadata(metadata) for table in tables))
