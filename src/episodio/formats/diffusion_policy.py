"""Diffusion Policy's replay buffer: a zarr store with one long array a field, and the rows at which episodes end."""

import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.text import as_json, normalised
from episodio.containers import zarr, zip_archive
from episodio.containers.blocks import BlockedArray
from episodio.formats.base import adapt
from episodio.formats.base.flat_arrays import Chunk, FlatArrayJob
from episodio.formats.base.reader import Reader
from episodio.formats.base.writer import Job, Writer
from episodio.model.columns import Column, Unreadable
from episodio.model.episode import EpisodeData, ending_from_flags
from episodio.model.errors import DataError, UsageError, error_context, field_error, parsing_metadata
from episodio.model.inventory import Item, items
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Role, Schema, dtype_name, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import has_suffix
from episodio.storage.workspace import Workspace
from episodio.transforms.alignment import realign

_ENDS = "meta/episode_ends"
# Says that every chunk was written. It lies in the store, so it holds without a manifest and after damage.
_RECORD, _RECORD_VERSION = "data/.zattrs", 1


class DiffusionPolicyReader(Reader):
    format = "diffusion-policy"

    def __init__(self, path: Path, schema: Schema, whole_rows: int, rows: int) -> None:
        super().__init__(path)
        self._rows = rows
        self._schema, self._whole_rows, self._open = schema, whole_rows, LruCache(1)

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
        if not store.get(f"{_ENDS}/zarr.json" if store.is_format_3 else f"{_ENDS}/.zarray"):
            raise DataError(f"it has no {_ENDS}, so it is not a Diffusion Policy store. Check the path.", path)
        with parsing_metadata(path):
            whole_rows = _whole_rows(store)
            ends, extra = _episode_ends(store, whole_rows), store.arrays("meta").keys() - {"episode_ends"}
            lengths, stored = np.diff(ends, prepend=0), store.arrays("data")
            if not stored:
                raise DataError("it has no arrays under data/. Restore the store from a good copy.")
            arrays = {key: zarr.ZarrArray(store, f"data/{key}") for key in stored}
            fields = {key: _field(key, array) for key, array in arrays.items()}
            metadata = {
                **store.attributes(""),
                **{k: zarr.ZarrArray(store, f"meta/{k}").whole() for k in sorted(extra)},
            }
            notes = [
                note for key, array in arrays.items() for note in _absences(path, key, array, stored[key], whole_rows)
            ]
        schema = Schema(fields, metadata=metadata)
        table = EpisodeTable.of(len(ends), start=ends - lengths, length=lengths)
        return View.of(cls(path, schema, whole_rows, int(lengths.sum())), schema, table, notes)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        columns = {key: self._column(key, array, ref) for key, array in self._open.get(0, self._arrays).items()}
        return EpisodeData(columns, ending=ending_from_flags(columns, self._schema))

    def _column(self, key: str, array: BlockedArray, ref: EpisodeRef) -> Column:
        problem = (
            f"has shape {array.shape}, but the episodes end at row {self._rows}. Make the store again, or --drop it."
        )
        return (
            array.column(ref.start, ref.length)
            if array.shape[0] == self._rows
            else Unreadable(field_error(key, problem))
        )

    def left(self) -> list[Item]:
        store, left = zarr.Store(self.path), []
        for name in store.names():
            node, _, file = name.rpartition("/")
            if file in (".zattrs", "zarr.json") and node:
                keys = (key for key in store.attributes(node) if (node, key) != ("data", "episodio"))
                left += items("attribute", (f"{node}@{key}" for key in keys))
                left += [] if name.startswith(("data/", "meta/")) else [Item("node", name.partition("/")[0])]
            elif not (name.startswith(("data/", "meta/")) or name in (".zgroup", ".zattrs", ".zmetadata", "zarr.json")):
                left.append(Item("node" if node else "file", name.partition("/")[0]))
        return list(dict.fromkeys(left))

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
        text = "{path} has lost chunks {chunks}, so their episodes cannot be read"
        yield Note(Kind.WARNING, "lost-chunks", key, text, path=path, chunks=lost)
    if filled := [name for name, rows in absent.items() if rows.start >= whole_rows]:
        text = "{path} lacks chunks {chunks}: they may be lost, and are read as fill values, as zarr does"
        yield Note(Kind.WARNING, "absent-chunks", key, text, path=path, chunks=filled)


def _field(key: str, array: zarr.ZarrArray) -> Field:
    is_lossy = any("jpeg" in config["id"] for config in array.codecs)
    return infer_field(key, replace(array.field, lossy=is_lossy))


class DiffusionPolicyWriter(Writer):
    format = "diffusion-policy"
    stores = ("metadata",)
    last_files = (f"{_ENDS}/.zarray", ".zgroup")

    @property
    def is_one_file(self) -> bool:
        return has_suffix(self.output, ".zip")

    def adapt(self, view: View) -> tuple[View, Job]:
        view = adapt.drop_irregular(adapt.drop_attributes(view, self.format), self.format)
        view = adapt.one_action(view, "action", self.format, required=False)
        view = realign(adapt.drop_boundary_flags(view), Alignment.TRANSITIONS)
        if view.schema.format != self.format:
            view = adapt.channels_last(view)
        view = adapt.name_fields(view, self.format, _name_of)
        if unfit := [key for key in view.schema.fields if key.startswith(".")]:
            raise UsageError(f"zarr cannot hold the name {unfit[0]!r}. Change it with --rename.")
        adapt.require_distinct_paths(view)
        return adapt.only_unicode(view), _ZarrJob(view.schema, self.output.name if self.is_one_file else None)


class _ZarrJob(FlatArrayJob):
    image_chunk_bytes = 2 << 20

    def compress(self, spec: Field, values: np.ndarray) -> list[bytes]:
        return [zarr.encode_chunk(values)]

    def store_at_once(self, chunk: Chunk, work: Workspace) -> bool:
        if not self.file_name:
            work.write(*self._chunk_entry(chunk))
        return not self.file_name

    def _chunk_entry(self, chunk: Chunk) -> tuple[str, bytes]:
        spec, content = self.schema.fields[chunk.key], chunk.content
        if not isinstance(content, bytes):
            with error_context(field=chunk.key):
                content = zarr.encode_chunk(self.padded(spec, content))
        return f"data/{chunk.key}/{zarr.chunk_name(spec, chunk.number)}", content

    def write_shard(self, shard: int, lengths: list[int], chunks: Iterator[Chunk], work: Workspace) -> None:
        with ExitStack() as stack:
            archive = None
            if self.file_name:
                archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(work.output(self.file_name)), "w"))
            for key, content in self._entries(lengths, chunks):
                if archive is None:
                    work.write(key, content)
                else:
                    with zip_archive.create_member(archive, key) as member:
                        member.write(content)

    def _entries(self, lengths: list[int], chunks: Iterator[Chunk]) -> Iterator[tuple[str, bytes]]:
        fields = self.schema.fields
        nested = {f"data/{key[:at]}/" for key in fields for at, letter in enumerate(key) if letter == "/"}
        yield from ((f"{group}.zgroup", zarr.GROUP) for group in ("", "data/", "meta/", *sorted(nested)))
        yield from map(self._chunk_entry, chunks)
        for key, spec in fields.items():
            yield f"data/{key}/.zarray", zarr.array_json(spec, sum(lengths), self.chunk_rows(spec))
        yield from _metadata_entries(self.schema.metadata)
        yield _RECORD, json.dumps({"episodio": {"version": _RECORD_VERSION, "whole_rows": sum(lengths)}}).encode()
        yield f"{_ENDS}/.zarray", zarr.array_json(Field("int64"), len(lengths), len(lengths))
        yield f"{_ENDS}/0", zarr.encode_chunk(np.cumsum(lengths, dtype=np.int64))


def _metadata_entries(metadata: Mapping[str, Any]) -> Iterator[tuple[str, bytes]]:
    """Arrays go under meta/, and the rest into the store's attributes."""
    attributes = {}
    for key, value in metadata.items():
        if (
            isinstance(value, np.ndarray)
            and value.size
            and value.ndim
            and re.fullmatch(r"\w[\w.-]*", key)
            and f"meta/{key}" != _ENDS
        ):
            values = np.ascontiguousarray(normalised(value))
            spec = Field(dtype_name(values.dtype), values.shape[1:])
            yield f"meta/{key}/.zarray", zarr.array_json(spec, len(values), len(values))
            yield f"meta/{key}/{zarr.chunk_name(spec, 0)}", zarr.encode_chunk(values)
        else:
            attributes[key] = value
    if attributes:
        yield ".zattrs", json.dumps(attributes, default=as_json).encode()


def _name_of(key: str, spec: Field) -> str:
    return "reward" if spec.role is Role.REWARD else adapt.flat_name(key, spec)
