"""Diffusion Policy's replay buffer: a zarr store with one long array a field, and the rows at which episodes end."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from episodio.containers import zarr, zarr_writing, zip_archive
from episodio.containers.blocks import BlockedArray
from episodio.formats.contract import fitting
from episodio.formats.contract.long_arrays import Chunk, LongArrayWriter
from episodio.formats.contract.reader import Reader
from episodio.model.episode import Episode, ending_from_flags
from episodio.model.errors import DataError, UsageError, blame, listing
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import Alignment, Field, Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.files import has_suffix
from episodio.storage.handles import Recent
from episodio.storage.workspace import Workspace
from episodio.transforms.alignment import realign

_ENDS = "meta/episode_ends"
# Says that every chunk was written. It lies in the store, so it holds without a manifest and after damage.
_RECORD, _RECORD_VERSION = "data/.zattrs", 1


class DiffusionPolicyReader(Reader):
    format = "diffusion-policy"

    def __init__(self, path: Path, schema: Schema, whole_rows: int) -> None:
        super().__init__(path)
        self._schema, self._whole_rows, self._open = schema, whole_rows, Recent(1)

    @classmethod
    def detect(cls, path: Path) -> bool:
        if path.is_file() and not has_suffix(path, ".zip"):
            return False
        store = zarr.Store(path)
        return any(store.get(f"{_ENDS}/{name}") for name in (".zarray", "zarr.json"))

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [path] if path.is_file() else zarr.store_files(path)

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        store = zarr.Store(path)
        if not store.get(f"{_ENDS}/.zarray"):
            problem = "it is zarr format 3" if store.get("zarr.json") else f"it has no {_ENDS}"
            raise DataError(f"{problem}, so Diffusion Policy could not load it. Save it as zarr format 2.", path)
        with blame(path):
            whole_rows = _whole_rows(store)
            ends, extra = _episode_ends(store, whole_rows), store.arrays("meta").keys() - {"episode_ends"}
            lengths, stored = np.diff(ends, prepend=0), store.arrays("data")
            if not stored:
                raise DataError("it has no arrays under data/. Restore the store from a good copy.")
            arrays = {key: zarr.ZarrArray(store, f"data/{key}") for key in stored}
            fields = {key: _field(key, array, int(lengths.sum())) for key, array in arrays.items()}
            metadata = {
                **store.json(".zattrs"),
                **{k: zarr.ZarrArray(store, f"meta/{k}").whole() for k in sorted(extra)},
            }
            notes = [
                note for key, array in arrays.items() for note in _absences(path, key, array, stored[key], whole_rows)
            ]
        schema = Schema(fields, metadata=metadata)
        table = EpisodeTable.of(len(ends), start=ends - lengths, length=lengths)
        return View.of(cls(path, schema, whole_rows), schema, table, notes)

    def read(self, ref: EpisodeRef) -> Episode:
        columns = {key: array.column(ref.start, ref.length) for key, array in self._open.get(0, self._arrays).items()}
        return Episode(columns, ending=ending_from_flags(columns, self._schema))

    def _arrays(self) -> dict[str, BlockedArray]:
        store = zarr.Store(self.path)
        return {key: zarr.ZarrArray(store, f"data/{key}", self._whole_rows).blocked() for key in self._schema.fields}


def _whole_rows(store: zarr.Store) -> int:
    """The rows that Episodio wrote; other programs may have appended more."""
    return int(store.json(_RECORD).get("episodio", {}).get("whole_rows", 0))


def _episode_ends(store: zarr.Store, whole_rows: int) -> np.ndarray:
    array = zarr.ZarrArray(store, _ENDS, whole_rows)
    if len(array.shape) != 1:
        raise DataError(f"{_ENDS} has shape {array.shape}, and not one number an episode. Make the store again.")
    require_within("episodes", array.shape[0])
    ends = array.whole().astype(np.int64)
    if (falls := np.diff(ends, prepend=0) < 0).any():
        raise DataError(f"{_ENDS} falls at episode {np.argmax(falls)}. Make the store again.")
    return ends


def _absences(path: Path, key: str, array: zarr.ZarrArray, stored: set[str], whole_rows: int) -> Iterator[Note]:
    absent = array.absent_chunks(stored)
    if lost := [name for name, rows in absent.items() if rows.start < whole_rows]:
        yield Note(Kind.WARNING, key, f"{path} has lost chunks {listing(lost)}, so their episodes cannot be read")
    if filled := [name for name, rows in absent.items() if rows.start >= whole_rows]:
        text = f"{path} lacks chunks {listing(filled)}: they may be lost, and are read as fill values, as zarr does"
        yield Note(Kind.WARNING, key, text)


def _field(key: str, array: zarr.ZarrArray, rows: int) -> Field:
    if array.shape[:1] != (rows,):
        raise DataError(
            f"field {key} has shape {array.shape}, but the episodes end at row {rows}. Make the store again."
        )
    is_lossy = any("jpeg" in config["id"] for config in array.codecs)
    return infer_field(key, replace(array.field, lossy=is_lossy))


class DiffusionPolicyWriter(LongArrayWriter):
    format = "diffusion-policy"
    stores_endings = False
    picture_chunk_bytes = 2 << 20
    last_files = (f"{_ENDS}/.zarray", ".zgroup")

    @property
    def is_one_file(self) -> bool:
        return has_suffix(self.output, ".zip")

    def adapt(self, view: View) -> View:
        view = fitting.drop_irregular(fitting.drop_attributes(view, self.format), self.format)
        view = fitting.one_action(view, "action", self.format, required=False)
        view = realign(fitting.drop_boundary_flags(view), Alignment.TRANSITIONS)
        if view.schema.format != self.format:
            view = fitting.channels_last(view)
        view = fitting.name_fields(view, self.format, _name_of)
        if unfit := [key for key in view.schema.fields if key.startswith(".")]:
            raise UsageError(f"zarr cannot hold the name {unfit[0]!r}. Change it with --rename.")
        fitting.require_distinct_paths(view)
        return fitting.only_unicode(view)

    def compress(self, spec: Field, values: np.ndarray) -> list[bytes]:
        return [zarr_writing.encode_chunk(values)]

    def store_at_once(self, chunk: Chunk, work: Workspace) -> bool:
        if not self.is_one_file:
            work.write(*self._chunk_entry(chunk))
        return not self.is_one_file

    def _chunk_entry(self, chunk: Chunk) -> tuple[str, bytes]:
        spec, content = self.schema.fields[chunk.key], chunk.content
        if not isinstance(content, bytes):
            with blame(f"field {chunk.key}"):
                content = zarr_writing.encode_chunk(self.padded(spec, content))
        return f"data/{chunk.key}/{zarr_writing.chunk_name(spec, chunk.number)}", content

    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        with ExitStack() as stack:
            archive = None
            if self.is_one_file:
                archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(work.output(self.output.name)), "w"))
            for key, content in self._entries(lengths, chunks):
                if archive is None:
                    work.write(key, content)
                else:
                    with zip_archive.create_member(archive, key) as member:
                        member.write(content)

    def _entries(self, lengths: list[int], chunks: Iterator[Chunk]) -> Iterator[tuple[str, bytes]]:
        fields = self.schema.fields
        nested = {f"data/{key[:at]}/" for key in fields for at, letter in enumerate(key) if letter == "/"}
        yield from ((f"{group}.zgroup", zarr_writing.GROUP) for group in ("", "data/", "meta/", *sorted(nested)))
        yield from map(self._chunk_entry, chunks)
        for key, spec in fields.items():
            yield f"data/{key}/.zarray", zarr_writing.array_json(spec, sum(lengths), self.chunk_rows(spec))
        yield _RECORD, json.dumps({"episodio": {"version": _RECORD_VERSION, "whole_rows": sum(lengths)}}).encode()
        yield f"{_ENDS}/.zarray", zarr_writing.array_json(Field("int64"), len(lengths), len(lengths))
        yield f"{_ENDS}/0", zarr_writing.encode_chunk(np.cumsum(lengths, dtype=np.int64))


def _name_of(key: str, spec: Field) -> str:
    return "reward" if spec.role is Role.REWARD else fitting.flat_name(key, spec)
