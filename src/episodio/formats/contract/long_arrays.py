"""The base of writers that lay all episodes end to end, in one chunked array a field.

Episodes and chunks end at different rows, and each chunk must have one writer. So a task compresses the chunks that
lie wholly in its rows, and leaves its rows of the chunks at either end loose. The assembly completes those.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np

from episodio.codecs import deflate
from episodio.containers import hdf5
from episodio.formats.contract.writer import Assembly, Batch, Writer
from episodio.model.columns import objects, windows
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.schema import TEXT, Field, array_dtype
from episodio.storage.workspace import Workspace


class Chunk(NamedTuple):
    key: str
    number: int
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


class LongArrayWriter(Writer):
    needs_lengths = True
    picture_chunk_bytes: ClassVar[int]

    @abstractmethod
    def compress(self, values: np.ndarray) -> bytes:
        """One whole chunk."""

    @abstractmethod
    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None: ...

    def chunk_rows(self, spec: Field) -> int:
        if spec.dtype == TEXT:
            return 1024
        return max(1, (self.picture_chunk_bytes if spec.image else 1 << 17) // spec.row_bytes)

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        name, lengths = f"rows-{batch.number}", []
        with work.part(name) as path, path.open("wb") as part:
            cutters = {
                key: _Cutter(self.chunk_rows(spec), batch.first_row, partial(self._stage, part, number, spec))
                for number, (key, spec) in enumerate(self.schema.fields.items())
            }
            for position, episode in enumerate(episodes):
                if not len(episode):
                    problem = f"it has no steps, which {self.format} cannot express. Leave the episode out."
                    raise DataError(problem, batch.view.locate(position))
                lengths.append(len(episode))
                for key, cutter in cutters.items():
                    for window in windows(episode.columns[key]):
                        cutter.add(window)
            for cutter in cutters.values():
                cutter.flush()
        return {"part": name, "shard": batch.shard, "first_row": batch.first_row, "lengths": lengths}

    def _stage(self, part: BinaryIO, field: int, spec: Field, number: int, values: np.ndarray) -> None:
        is_whole = spec.dtype != TEXT and len(values) == self.chunk_rows(spec)
        if spec.dtype == TEXT:
            content = json.dumps(values.ravel().tolist()).encode()
        else:
            content = self.compress(values) if is_whole else values.tobytes()
        part.write(np.array([field, number, is_whole, len(content)], "<i8").tobytes())
        part.write(content)

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        shards = [list(group) for _, group in groupby(receipts, lambda receipt: receipt["shard"])]
        return [Assembly(partial(self._assemble, shard), [receipt["part"] for receipt in shard]) for shard in shards]

    def _assemble(self, receipts: list[Any], work: Workspace) -> None:
        lengths: list[int] = []
        rows = 0
        for receipt in receipts:
            if receipt["first_row"] != rows:
                raise DataError("An episode changed its length during the run. Run the command again.")
            lengths += receipt["lengths"]
            rows += sum(receipt["lengths"])
        self.write_shard(receipts[0]["shard"], lengths, self._chunks(receipts, work), work)

    def _chunks(self, receipts: list[Any], work: Workspace) -> Iterator[Chunk]:
        fields = list(self.schema.fields.items())
        loose: dict[str, tuple[int, np.ndarray]] = {}
        for receipt in receipts:
            with work.open_part(receipt["part"]) as part:
                while header := part.read(32):
                    field, number, is_whole, size = np.frombuffer(header, "<i8").tolist()
                    (key, spec), content = fields[field], part.read(size)
                    if is_whole:
                        yield Chunk(key, number, content)
                        continue
                    flat = objects(json.loads(content)) if spec.dtype == TEXT else np.frombuffer(content, spec.dtype)
                    values = flat.reshape(-1, *spec.fixed_shape)
                    loose[key] = number, np.concatenate([loose[key][1], values]) if key in loose else values
                    if len(loose[key][1]) == self.chunk_rows(spec):
                        yield self._completed(key, *loose.pop(key))
        for key, (number, values) in loose.items():
            yield self._completed(key, number, values)

    def _completed(self, key: str, number: int, values: np.ndarray) -> Chunk:
        spec = self.schema.fields[key]
        return Chunk(key, number, values if spec.dtype == TEXT else self.compress(self.padded(spec, values)))

    def padded(self, spec: Field, values: np.ndarray) -> np.ndarray:
        shape = (self.chunk_rows(spec) - len(values), *spec.fixed_shape)
        return np.concatenate([values, np.full(shape, "" if spec.dtype == TEXT else 0, array_dtype(spec.dtype))])


class LongHdf5Writer(LongArrayWriter):
    picture_chunk_bytes = 1 << 19

    def compress(self, values: np.ndarray) -> bytes:
        return deflate.zlib_compress(values)

    def write_datasets(self, file: Any, rows: int, chunks: Iterator[Chunk]) -> None:
        fields = self.schema.fields
        datasets = {key: hdf5.create_chunked(file, key, s, rows, self.chunk_rows(s)) for key, s in fields.items()}
        for key, number, content in chunks:
            start = number * self.chunk_rows(fields[key])
            if isinstance(content, bytes):
                datasets[key].id.write_direct_chunk((start, *[0] * len(fields[key].shape)), content)
            else:
                datasets[key][start : start + len(content)] = hdf5.storable(key, content)
