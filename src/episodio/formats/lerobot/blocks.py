"""A batch's rows as Arrow blocks, in which they wait for their assembly."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from episodio.codecs.frames import as_files
from episodio.containers.arrow import from_objects, to_arrow
from episodio.formats.lerobot.contents import Contents
from episodio.formats.lerobot.features import ARROW
from episodio.model.columns import WINDOW_BYTES, Column
from episodio.model.episode import EpisodeData, episode_task
from episodio.model.errors import error_context
from episodio.model.schema import OPAQUE

_SHARED_BYTES = 1 << 17


class RowBlocks:
    """A block has whole episodes, which share its fixed cost, or one piece of a long episode."""

    def __init__(self, contents: Contents, write: Callable[[Any], None]) -> None:
        self._contents, self._write = contents, write
        self._specs = {key: spec for key, spec in contents.schema.fields.items() if key not in contents.videos}
        self._most_rows = max(1, 4 * WINDOW_BYTES // max(1, sum(spec.row_bytes for spec in self._specs.values())))
        self.tasks: dict[str, int] = {}  # Numbered within the batch.
        self._waiting: list[dict[str, Any]] = []
        self._written = self._rows = self._size = 0

    def add(self, episode: EpisodeData) -> tuple[dict[str, Any], int]:
        """The episode's tasks and place, and its bytes."""
        length, tasks, size = len(episode), dict[str, int](), 0
        if is_long := length > self._most_rows:
            self.flush()
        first, row = self._written, self._rows
        for start in range(0, length, self._most_rows):
            count, columns = min(self._most_rows, length - start), episode.columns
            if is_long:
                columns = {key: columns[key][start : start + count] for key in self._specs}
            self._waiting.append(arrays := self._arrays(episode, columns, count, tasks))
            added = sum(array.nbytes for array in arrays.values())
            size, self._size, self._rows = size + added, self._size + added, self._rows + count
            if is_long or self._size >= _SHARED_BYTES:
                self.flush()
        return {"blocks": [first, self._written if is_long else first + 1], "row": row, "tasks": list(tasks)}, size

    def flush(self) -> None:
        import pyarrow as pa

        if self._waiting:
            self._write(
                pa.record_batch({key: _joined([own[key] for own in self._waiting]) for key in self._waiting[0]})
            )
            self._waiting, self._written, self._rows, self._size = [], self._written + 1, 0, 0

    def _arrays(
        self, episode: EpisodeData, columns: Mapping[str, Column], count: int, tasks: dict[str, int]
    ) -> dict[str, Any]:
        """NumPy's for numbers, and Arrow's for the rest. `tasks` collects the episode's."""

        def numbers(texts: list[str]) -> np.ndarray:
            for text in dict.fromkeys(texts):
                tasks[text] = self.tasks.setdefault(text, len(self.tasks))
            return np.fromiter(map(tasks.__getitem__, texts), np.int64, len(texts))

        contents, arrays = self._contents, {}
        if "task_index" not in contents.numbered.values():
            arrays["task_index"] = numbers([episode_task(episode, contents.schema) or ""] * count)
        for key, name in contents.numbered.items():
            arrays[name] = numbers(np.asarray(columns[key]).ravel().tolist())
        for key, spec in self._specs.items():
            if key in contents.cameras:
                arrays[key] = _image_cells(as_files(columns[key], contents.cameras[key].image_codec or ""))
            elif spec.dtype == OPAQUE:
                with error_context(field=key):
                    arrays[key] = from_objects(np.asarray(columns[key]).tolist(), spec.hints[ARROW])
            elif key not in contents.numbered:
                values = np.array(columns[key])  # A view would hold on to all that it was cut from.
                values = values.reshape(-1) if spec.shape == (1,) else values
                arrays[key] = values if spec.is_numeric else to_arrow(values)
        return arrays


def _image_cells(files: list[bytes]) -> Any:
    import pyarrow as pa

    parts = [pa.array(files, pa.binary()), pa.nulls(len(files), pa.string())]
    return pa.StructArray.from_arrays(parts, ["bytes", "path"])


def _joined(arrays: list[Any]) -> Any:
    import pyarrow as pa

    if isinstance(arrays[0], np.ndarray):
        return to_arrow(np.concatenate(arrays))
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
