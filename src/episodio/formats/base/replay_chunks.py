"""DreamerV3's replay: each environment's steps in a chain of npz chunks, whose names give their successors."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodio.containers.npz import NpzFile
from episodio.model.columns import Chained, Column, column_or_error
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, catch_data_error, counted, field_error, parsing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable

CHUNK_NAME = re.compile(r"\d{8}T\d{6}F\d+-(?P<id>\w+)-(?P<successor>\w+)-(?P<length>\d+)")
_AGENTS_OWN = re.compile(r"(step)?id|reset|consec|deter|stoch|(dyn|enc|dec)/.*")
_ON_ARRIVAL = (Role.REWARD, Role.DISCOUNT)


class Piece(NamedTuple):
    """An episode's rows in one chunk."""

    file: str
    start: int
    stop: int


class _Chunk(NamedTuple):
    ref: EpisodeRef
    id: str
    successor: str
    length: int


def without_agent_roles(schema: Schema) -> Schema:
    """The agent's bookkeeping and its recurrent state are not observations."""
    own = filter(_AGENTS_OWN.fullmatch, schema.fields)
    return schema.with_fields({key: replace(schema.fields[key], role=None) for key in own})


def find_episodes(path: Path, files: EpisodeTable) -> tuple[EpisodeTable, list[Note]]:
    """`files` has a row for each chunk. The episodes of one chain come together."""
    refs: list[EpisodeRef] = []
    chunks: dict[str, _Chunk] = {}
    for ref in files:
        if not (name := CHUNK_NAME.fullmatch(ref.name)):
            problem = DataError("it lies among DreamerV3 replay chunks, and is not named as one. Move it away.")
            refs.append(ref._replace(problem=problem))
            continue
        chunk = _Chunk(ref, name["id"], name["successor"], int(name["length"]))
        # Early versions saved a chunk again as it grew.
        chunks[chunk.id] = max(chunks.get(chunk.id, chunk), chunk, key=lambda c: (c.length, c.successor.strip("0")))
    headless, unfinished, stepless = [], [], []
    for chain in _chains(chunks):
        for ref, has_start, has_end in _episodes(path, chain):
            if ref.length == 1:
                stepless.append(ref.name)
                continue
            refs.append(ref)
            headless += [] if has_start else [ref.name]
            unfinished += [] if has_end else [ref.name]
    remarks = (
        (Kind.WARNING, "mid-episode", headless, "whose start is in a lost or damaged chunk; the rest is read"),
        (Kind.WARNING, "unfinished", unfinished, "whose end was not saved; the last action has no outcome"),
        (Kind.LOSS, "no-steps", stepless, "of one row, which makes no step and is left out"),
    )
    notes = [
        Note(
            kind,
            code,
            "",
            "{path} has {count} " + text + " (first: {name})",
            path=path,
            count=counted(len(names), "episode"),
            name=names[0],
        )
        for kind, code, names, text in remarks
        if names
    ]
    moved = "{path} holds DreamerV3 replay chunks: each reward is moved one row earlier, to the action that earned it"
    return EpisodeTable.of_refs(refs), [Note(Kind.INFO, "shifted", "", moved, path=path), *notes]


def _chains(chunks: dict[str, _Chunk]) -> Iterator[list[_Chunk]]:
    """Each chunk is in one, even if damaged names make a fork or a circle."""
    followers, waiting = {chunk.successor for chunk in chunks.values()}, dict(chunks)
    for key in sorted(chunks, key=followers.__contains__):
        chain = []
        while chunk := waiting.pop(key, None):
            chain.append(chunk)
            key = chunk.successor
        if chain:
            yield chain


def _episodes(path: Path, chain: list[_Chunk]) -> Iterator[tuple[EpisodeRef, bool, bool]]:
    """With whether each has its first row, and its last."""
    pieces: list[Piece] = []
    head, has_start, has_end = chain[0].ref, False, False

    def finished() -> Iterator[tuple[EpisodeRef, bool, bool]]:
        if pieces:
            start, length = pieces[0].start, sum(piece.stop - piece.start for piece in pieces)
            ref = head._replace(start=start, length=length, name=f"{head.name}_{start}", detail=tuple(pieces))
            pieces.clear()
            yield ref, has_start, has_end

    for chunk in chain:
        file = path / chunk.ref.file if chunk.ref.file else path
        with catch_data_error() as damage, parsing(file):
            firsts, lasts = _flags(NpzFile(file), chunk.length)
        if damage.error:
            yield from finished()
            yield chunk.ref._replace(problem=damage.error), True, True
            continue
        starts = np.union1d([0], np.flatnonzero(firsts)).tolist() if chunk.length else []
        for start, stop in zip(starts, [*starts[1:], chunk.length], strict=False):
            if firsts[start]:
                yield from finished()
            if not pieces:
                head, has_start = chunk.ref, bool(firsts[start])
            pieces.append(Piece(chunk.ref.file, start, stop))
            has_end = bool(lasts[stop - 1])
    yield from finished()


def _flags(file: NpzFile, length: int) -> Sequence[np.ndarray]:
    """Early versions saved a chunk's unused rows too, so its name gives the length."""
    for key in ("is_first", "is_last"):
        if key not in file or not file.headers[key].shape or file.headers[key].shape[0] < length:
            raise field_error(key, f"lacks the {length} rows of this DreamerV3 replay chunk. Restore the file.")
    return [file.array(key)[:length].reshape(length) != 0 for key in ("is_first", "is_last")]


def chunk_columns(path: Path) -> dict[str, Column]:
    with parsing(path):
        file = NpzFile(path)
    return {key: column_or_error(key, file.column, key) for key in file.headers}


def joined_episode(schema: Schema, parts: Sequence[tuple[Piece, dict[str, Column]]]) -> EpisodeData:
    """A stored row holds the reward on arriving, and the action taken next. Row 0's reward goes round to the end."""

    def join(key: str) -> Column:
        for piece, columns in parts:
            if error := getattr(columns.get(key), "error", None):
                raise error
            if key not in columns or len(columns[key]) < piece.stop:
                raise field_error(key, f"lacks rows in {piece.file}. Restore the file, or --drop the field.")
        pieces = [columns[key][piece.start : piece.stop] for piece, columns in parts]
        if len({(piece.shape[1:], piece.dtype) for piece in pieces}) > 1:
            raise field_error(key, "changes its type from one chunk to the next. Leave it out with --drop.")
        column = Chained(*pieces) if len(pieces) > 1 else pieces[0]
        return column[np.roll(np.arange(len(column)), -1)] if schema.role_of(key) in _ON_ARRIVAL else column

    keys = dict.fromkeys(key for _, columns in parts for key in columns)
    return EpisodeData({key: column_or_error(key, join, key) for key in keys})
