"""The base of jobs that lay all episodes end to end, in one chunked array a field.

Episodes and chunks end at different rows, and each chunk must have one writer. So a task compresses the chunks that
lie wholly in its rows, and leaves its rows of the chunks at either end loose. The assembly completes those.
"""

import json
import struct
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np

from episodio.formats.base.writer import Assembly, Batch, Batching, Job
from episodio.model.columns import objects, windows
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError
from episodio.model.schema import TEXT, Field, array_dtype
from episodio.options.formats import ShardSize
from episodio.storage.workspace import Workspace

_ENTRY = struct.Struct("<4q")  # In a part: field, chunk number, tile, size.
_LOOSE = -1  # In place of a tile.


class Chunk(NamedTuple):
    key: str
    number: int  # Along the rows.
    tile: int
    content: bytes | np.ndarray  # Compressed, or the rows themselves for text.


class _Cutter:
    """Takes one field's rows from any position, and hands them on cut at chunk boundaries."""

    def __init__(self, chunk_rows: int, row: int, emit: Callable[[int, np.ndarray], None]) -> None:
        self._chunk_rows, self._row, self._emit = chunk_rows, row, emit
        self._held: list[np.ndarray] = []

    def add(self, values: np.ndarray) -> None:
        while len(values):
            room = self._chunk_rows - self._row % self._chunk_rows
            self._held.append(values[:room])
            self._row += len(self._held[-1])
            values = values[room:]
            if self._row % self._chunk_rows == 0:
                self.flush()

    def flush(self) -> None:
        if self._held:
            values = np.concatenate(self._held) if len(self._held) > 1 else np.ascontiguousarray(self._held[0])
            self._held = []
            self._emit((self._row - 1) // self._chunk_rows, values)


@dataclass(frozen=True)
class FlatArrayJob(Job):
    image_chunk_bytes: ClassVar[int]

    file_name: str | None  # Where the output is one file.
    shard_size: ShardSize | None = None

    @property
    def batching(self) -> Batching:
        return Batching(shard_size=self.shard_size, needs_lengths=True, is_streamed=self.shard_size is None)

    @abstractmethod
    def compress(self, spec: Field, values: np.ndarray) -> list[bytes]:
        """A chunk's worth of rows, as one chunk or as several tiles."""

    def store_at_once(self, chunk: Chunk, work: Workspace) -> bool:
        """Where each chunk is a file of its own, writes it and says so."""
        return False

    @abstractmethod
    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        """`lengths` grows as `chunks` is consumed, and always covers the chunks so far."""

    def chunk_rows(self, spec: Field) -> int:
        if spec.dtype == TEXT:
            return 1024
        return max(1, (self.image_chunk_bytes if spec.image else 1 << 17) // spec.row_bytes)

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        name, lengths = f"rows-{batch.number}", []
        with work.part(name) as path, path.open("wb") as part:
            cutters = {
                key: _Cutter(self.chunk_rows(spec), batch.first_row, partial(self._stage, part, work, number, key))
                for number, (key, spec) in enumerate(self.schema.fields.items())
            }
            for position, episode in enumerate(episodes):
                if not len(episode):
                    problem = "it has no steps, which the target cannot express. Leave the episode out."
                    raise DataError(problem, batch.view.locate(position))
                lengths.append(len(episode))
                for key, cutter in cutters.items():
                    for window in windows(episode.columns[key]):
                        cutter.add(window)
            for cutter in cutters.values():
                cutter.flush()
        return {"part": name, "shard": batch.shard, "first_row": batch.first_row, "lengths": lengths}

    def _stage(self, part: BinaryIO, work: Workspace, field: int, key: str, number: int, values: np.ndarray) -> None:
        spec = self.schema.fields[key]
        if spec.dtype == TEXT:
            pieces = [(_LOOSE, json.dumps(values.ravel().tolist()).encode())]
        elif len(values) < self.chunk_rows(spec):
            pieces = [(_LOOSE, values.tobytes())]
        else:
            pieces = list(enumerate(self.compress(spec, values)))
        for tile, content in pieces:
            if tile == _LOOSE or not self.store_at_once(Chunk(key, number, tile, content), work):
                part.write(_ENTRY.pack(field, number, tile, len(content)))
                part.write(content)

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        shards = {shard: list(group) for shard, group in groupby(receipts, lambda receipt: receipt["shard"])}
        return [
            Assembly(partial(self._join, shard, group), [receipt["part"] for receipt in group])
            for shard, group in shards.items()
        ]

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> None:
        if self.batching.is_streamed:
            self._join(0, receipts, work)

    def _join(self, shard: int, receipts: Iterable[Any], work: Workspace) -> None:
        lengths: list[int] = []

        def counted() -> Iterator[Any]:
            rows = 0
            for receipt in receipts:
                if receipt["first_row"] != rows:
                    raise DataError("An episode changed its length during the run. Run the command again.")
                lengths.extend(receipt["lengths"])
                rows += sum(receipt["lengths"])
                yield receipt

        self.write_shard(shard, lengths, self._chunks(counted(), work), work)

    def _chunks(self, receipts: Iterable[Any], work: Workspace) -> Iterator[Chunk]:
        fields = list(self.schema.fields.items())
        loose: dict[str, tuple[int, np.ndarray]] = {}
        for receipt in receipts:
            with work.open_part(receipt["part"]) as part:
                while header := part.read(_ENTRY.size):
                    field, number, tile, size = _ENTRY.unpack(header)
                    (key, spec), content = fields[field], part.read(size)
                    if tile != _LOOSE:
                        yield Chunk(key, number, tile, content)
                        continue
                    flat = objects(json.loads(content)) if spec.dtype == TEXT else np.frombuffer(content, spec.dtype)
                    values = flat.reshape(-1, *spec.fixed_shape)
                    loose[key] = number, np.concatenate([loose[key][1], values]) if key in loose else values
                    if len(loose[key][1]) == self.chunk_rows(spec):
                        yield from self._completed(key, *loose.pop(key))
        for key, (number, values) in loose.items():
            yield from self._completed(key, number, values)

    def _completed(self, key: str, number: int, values: np.ndarray) -> list[Chunk]:
        spec = self.schema.fields[key]
        if spec.dtype == TEXT:
            return [Chunk(key, number, 0, values)]
        return [Chunk(key, number, *tile) for tile in enumerate(self.compress(spec, self.padded(spec, values)))]

    def padded(self, spec: Field, values: np.ndarray) -> np.ndarray:
        shape = (self.chunk_rows(spec) - len(values), *spec.fixed_shape)
        return np.concatenate([values, np.full(shape, "" if spec.dtype == TEXT else 0, array_dtype(spec.dtype))])
