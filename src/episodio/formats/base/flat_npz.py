"""Npz files that hold several episodes, end to end."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.blocks import BlockedArray
from episodio.containers.npz import NpzFile
from episodio.formats.base.boundaries import Boundaries, by_evidence, by_rule, endings
from episodio.formats.base.continuity import find_breaks, may_leap
from episodio.formats.base.flat_layout import FlatLayout, episode_value, row_counter
from episodio.formats.base.marks import Arrays, Mark, Sign, find_marks, flat_fields, misfit, sign_of, twins
from episodio.formats.base.npz_folder import NpzReader
from episodio.formats.base.reader import stored_reader
from episodio.model.columns import column_or_error, objects
from episodio.model.episode import Ending, EpisodeData
from episodio.model.errors import DataError, catch_data_error, listing, parsing
from episodio.model.inventory import items
from episodio.model.limits import require_within
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role, Schema, array_dtype, conventional_role, dtype_name, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import Assumption, View
from episodio.storage.cache import LruCache
from episodio.storage.files import file_state

_PROBED = 3  # The first files. With the last, they tell whether all must be searched for boundaries.
_REMEMBERED = 1 << 16  # Files, which a loader reads again and again.
_SEVERAL = "several-episodes"
_SETTLED_BY = "--boundaries: files keeps each file whole, and either, markers or breaks cuts them"
_LOADED = LruCache(2)  # An array inflates only whole, so the tasks of one process share it.


class _Member:
    """An array that is loaded on first use."""

    def __init__(self, file: NpzFile, key: str) -> None:
        header = file.headers[key]
        self._file, self._key = file, key
        self.shape, self.dtype = header.shape, array_dtype(dtype_name(header.dtype))

    @cached_property
    def values(self) -> np.ndarray:
        return self._file.array(self._key)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.values[rows]

    @cached_property
    def blocked(self) -> BlockedArray:
        return BlockedArray(lambda start, stop: self[start:stop], self.shape, self.dtype)


def _members(path: Path) -> dict[str, _Member]:
    file = NpzFile(path)
    return {key: _Member(file, key) for key in file.headers}


class _Cut(NamedTuple):
    """What one file was found to hold."""

    found: Boundaries
    layout: FlatLayout
    schema: Schema
    lists: frozenset[str]  # Lengths and offsets, which the episodes themselves now tell.
    endings: np.ndarray
    notes: list[Note]
    unused: frozenset[str]  # The arrays that mark nothing.


def split_files(view: View, rule: str) -> View:
    """`view` has an episode for each file, and stands if a few files bear that out."""
    whole, refs, notes = stored_reader(view), view.table, []
    known: dict[str, _Cut] = {}
    if rule == "auto":
        probed = sorted({*range(min(_PROBED, len(refs))), len(refs) - 1})
        for position in probed:
            with catch_data_error():  # Reading the episode reports it.
                if (cut := _cut(whole.file_of(refs[position]), rule, len(refs) == 1)) is None:
                    continue
                known[refs[position].file] = cut
                if len(cut.found.ends) > 1:
                    break
                notes += [
                    note for note in cut.notes if note.code in ("boundaries", "run-together") and note.needs_attention
                ]
        else:
            view = view.with_notes(*notes)
            keys = [*view.schema.fields, *view.schema.attributes]
            if len(refs) <= _PROBED + 1 or not (any(map(sign_of, keys)) or twins(view.schema.fields)):
                return view
            note = Note(Kind.INFO, "boundaries", "", "each file is taken to be one episode")
            assert isinstance(whole, SplitNpzReader)
            whole.probed = frozenset(refs[position].file for position in probed)
            return view.assuming(Assumption(note, _several_episodes, _SETTLED_BY))
    return _split(view, rule, known)


def _split(view: View, rule: str, known: Mapping[str, _Cut]) -> View:
    whole, tables, notes = stored_reader(view), [], []
    assert isinstance(whole, SplitNpzReader)
    cuts: list[_Cut | DataError] = []
    for ref in view.table:
        with catch_data_error() as damage:
            cut = known.get(ref.file) or _cut(whole.file_of(ref), rule, True)
            if cut is None:
                raise DataError("it holds no steps. Leave the file out.", whole.file_of(ref))
            cuts.append(cut)
        if damage.error:
            cuts.append(damage.error)
    if not (valid := [cut for cut in cuts if isinstance(cut, _Cut)]):
        return view
    first = next((cut for cut in valid if len(cut.found.ends) > 1), valid[0])
    for ref, found in zip(view.table, cuts, strict=True):
        if isinstance(found, _Cut) and found.layout.alignment is not first.layout.alignment:
            found = DataError("only some of the files have final observations. Convert them apart.", whole.file_of(ref))
        if isinstance(found, DataError):
            tables.append(EpisodeTable.of(1, file=ref.file, split=ref.split, name=ref.name, problem=found))
            continue
        count, unfit = len(found.found.ends), tuple(sorted(first.lists & found.unused))
        tables.append(
            EpisodeTable.of(
                count,
                **found.layout.table_columns(found.found.ends),
                file=ref.file,
                split=ref.split,
                name=[f"{ref.name}_{position}" for position in range(count)] if count > 1 else ref.name,
                ending=found.endings,
                detail=[(found.layout, position, unfit) for position in range(count)],
            )
        )
        notes += [note for note in found.notes if found is first or note.needs_attention]
        doubts = [misfit(key, found.layout.rows) for key in unfit] if rule == "auto" else []
        notes += [note for note in found.found.notes(whole.file_of(ref), doubts) if note.needs_attention]
        if found is first and first.schema.attributes:
            is_proven = len({cut.layout.episodes for cut in valid}) > 1
            notes += first.layout.dealt_notes(first.schema, _members(whole.file_of(ref)), is_proven)
    reader = type(whole)(whole.path, first.schema, first.lists)
    table = EpisodeTable.chain(tables).renumbered()
    return View.of(reader, first.schema, table, [*dict.fromkeys(notes), *view.notes])


def _evidence(arrays: Arrays) -> tuple[dict[str, Field], str, list[Mark], list[str]]:
    specs = {key: Field(dtype_name(array.dtype), array.shape[1:]) for key, array in arrays.items()}
    fields = flat_fields(specs, arrays, Role.OBSERVATION)
    counter = row_counter(fields, arrays)
    return fields, counter, *find_marks(arrays, arrays[counter].shape[0])


def _observed(fields: Mapping[str, Field]) -> list[str]:
    return [key for key, spec in fields.items() if spec.role is Role.OBSERVATION]


def _cut(path: Path, rule: str, is_needed: bool) -> _Cut | None:
    """None for a file without steps. Unless `is_needed`, also for one in which no name tells of boundaries."""
    members = _members(path)
    arrays = {key: member for key, member in members.items() if member.shape}
    if not arrays or not (is_needed or any(map(sign_of, arrays)) or twins(arrays)):
        return None
    with parsing(path):
        fields, counter, marks, doubts = _evidence(arrays)
        if not (rows := arrays[counter].shape[0]):
            return None
        if not (marks or twins(arrays)):
            require_within("steps", rows)
        if rule == "auto":
            found = by_evidence(arrays, rows, marks, _observed(fields), may_be_one=True)
        else:
            found, doubts = by_rule(rule, arrays, rows, marks), []
        layout = FlatLayout.of(counter, len(found.ends), fields, arrays)
        lists = frozenset(mark.key for mark in marks if arrays[mark.key].shape[0] != rows)
        schema, ended, notes = _schema(members, fields, layout, lists), endings(found.ends, marks), []
        for key in schema.attributes:
            if sign_of(key) is Sign.TERMINAL and members[key].shape == (len(ended),):
                ended = objects([Ending.TRUNCATED, Ending.TERMINATED])[(members[key].values != 0).astype(int)]
    if [mark.key for mark in marks] == ["terminals"] and not schema.with_role(Role.REWARD, Role.NEXT_OBSERVATION):
        schema = schema.with_fields({"terminals": replace(fields["terminals"], role=Role.LAST)})
        ended = objects([Ending.UNKNOWN] * len(ended))
        text = "is read as where episodes end, and not as terminations: with no rewards, it may mark final observations"
        notes.append(Note(Kind.WARNING, "terminals-as-ends", "terminals", text + ", as in OGBench"))
    notes = [*found.notes(path, doubts), *layout.notes(schema, arrays), *notes]
    return _Cut(found, layout, schema, lists, ended, notes, frozenset(arrays) - {mark.key for mark in marks})


def _schema(members: dict[str, _Member], found: dict[str, Field], layout: FlatLayout, lists: frozenset[str]) -> Schema:
    fields, attributes = {}, {}
    for key in (key for key in members if key not in lists):
        shape, spec = members[key].shape, found.get(key)
        if spec and layout.has_steps(shape[0]):
            fields[key] = spec
        elif spec and shape[0] == layout.episodes > 1:
            attributes[key] = episode_value(spec)
        elif spec and (conventional_role(key, spec) or spec.image or 2 * shape[0] > max(layout.rows, 8)):
            fields[key] = spec  # It fails on reading.
        else:
            attributes[key] = episode_value(infer_field(key, Field(dtype_name(members[key].dtype), shape), None))
    return Schema(fields, attributes, layout.alignment)


def _examine(path: Path, episode: EpisodeData, observed: list[str]) -> list[Note]:
    """What a file that is read whole would show alone. It uses the episode's arrays, so none is inflated twice."""
    stored = {**episode.columns, **episode.attributes}
    arrays: dict[str, Any] = {key: array for key, array in stored.items() if getattr(array, "shape", ())}
    with catch_data_error():  # Damage is reported where the field is read.
        rows = len(episode.columns[min(episode.columns, key=lambda key: len(episode.columns[key]) or np.inf)])
        (marks, doubts), breaks = find_marks(arrays, rows), find_breaks(arrays, rows)
        is_marked = any((mark.ends < rows - 1).any() for mark in marks) or (breaks is not None and len(breaks))
        if not (doubts or is_marked or may_leap([arrays[key] for key in observed if key in arrays], rows)):
            return []
        fields, counter, marks, doubts = _evidence(arrays)
        found = by_evidence(arrays, len(arrays[counter]), marks, _observed(fields), may_be_one=True)
        if len(found.ends) == 1:
            return [note for note in found.notes(path, doubts) if note.needs_attention]
        text = "the first files hold one episode each, but by the rule '{rule}' this one has an end at row {at} ({why})"
        at = listing(found.ends[:-1].tolist(), 3)
        return [Note(Kind.WARNING, _SEVERAL, "", text, rule=found.rule, at=at, why=found.reason)]
    return []


def _several_episodes(episode: EpisodeData) -> str | None:
    return next((note.text for note in episode.notes if note.code == _SEVERAL), None)


class SplitNpzReader(NpzReader):
    """Reads whole files until `split_files` has cut them."""

    def __init__(self, path: Path, schema: Schema, lists: frozenset[str] = frozenset()) -> None:
        super().__init__(path, schema)
        self._lists, self._open = lists, LruCache(1)
        self.probed: frozenset[str] = frozenset()  # If only these files were searched, the rest are as they are read.
        self._examined = LruCache(_REMEMBERED)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        if ref.detail is None:
            episode = super().read(ref)
            if not self.probed or ref.file in self.probed:
                return episode
            examine = partial(_examine, self.file_of(ref), episode, _observed(self.schema.fields))
            return episode.with_notes(*self._examined.get(ref.file, examine))
        path, (layout, position, unfit) = self.file_of(ref), ref.detail
        members = self._open.get(
            path, lambda: _LOADED.get((path.absolute(), file_state(path)), partial(_members, path))
        )
        columns, attributes = {}, {}
        for key, member in members.items():
            if spec := self.schema.attributes.get(key):
                is_listed = member.shape == (layout.episodes, *spec.shape)
                attributes[key] = column_or_error(key, member.__getitem__, position if is_listed else ())
            elif not member.shape:
                attributes[key] = column_or_error(key, member.__getitem__, ())
            elif key not in self._lists:
                columns[key] = layout.column(key, member.blocked, self.schema.role_of(key), ref, position)
        return EpisodeData(columns, attributes, left=tuple(items("node", unfit)))
