"""What appending and editing in place do besides a conversion: to the plan, to the files and to the manifest."""

import filecmp
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from episodio.codecs.text import as_json
from episodio.engine.inventory import is_of_an_episode, keeps_numbers
from episodio.model.errors import counted, listing
from episodio.model.inventory import SideFile
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.storage.backends import storage_of
from episodio.storage.files import inside, read_bytes, relative_name, walk


def without_present_side_files(view: View, folder: Path) -> View:
    """An append brings the side files that the destination lacks, and writes over none."""
    present = [file for file in view.side_files if inside(folder, file.name).exists()]

    def is_same(file: SideFile) -> bool:
        return (own := inside(folder, file.name)).is_file() and read_bytes(own) == read_bytes(file.path)

    moot = {file.item for file in present}
    differing = Note(Kind.LOSS, "left-behind", "", "the destination has another file of this name, which stays")
    notes = [note for note in view.notes if not (note.code == "carried" and note.field in moot)]
    notes += [differing.about(file.name) for file in present if not is_same(file)]
    return replace(view, side_files=tuple(f for f in view.side_files if f not in present), notes=tuple(notes))


def unkept_metadata(view: View, existing: View) -> Iterator[Note]:
    """The destination's stands. What it lacks goes into the manifest."""
    ours, theirs = view.schema.metadata, existing.schema.metadata
    if others := sorted(ours.keys() - theirs.keys()):
        text = "episodio.json keeps the metadata that only the source has ({keys})"
        yield Note(Kind.INFO, "manifest-only", "", text, keys=others)
    for key in sorted(ours.keys() & theirs.keys()):
        if len({json.dumps(values[key], default=as_json, sort_keys=True) for values in (ours, theirs)}) > 1:
            text = "the source and the destination disagree on the metadata {key!r}; the destination's is kept"
            yield Note(Kind.LOSS, "disagreement", "", text, key=key)


def staying_in_place(view: View, existing: View) -> View:
    """Side files are no loss to an edit in place, which says instead what it removes."""
    staying = {file.item for file in existing.side_files}
    notes = [note for note in view.notes if not (note.code == "left-behind" and note.field in staying)]
    notes = [note for note in notes if note.code != "stale-scores"]
    if not keeps_numbers(view):
        text = "is named for episodes that get new numbers, and is left as it is"
        stale = dict.fromkeys(file.item for file in view.side_files if is_of_an_episode(file))
        notes += [Note(Kind.WARNING, "stale-numbers", item, text) for item in stale]
    return replace(view, side_files=(), notes=(*notes, *_removals(view, existing)))


def _removals(view: View, existing: View) -> Iterator[Note]:
    text = "removes {what} for good: {names}"
    if gone := sorted(set(range(len(existing))) - set(view.table.columns["number"].tolist())):
        what = f"{len(gone)} of {counted(len(existing), 'episode')}"
        yield Note(Kind.WARNING, "removed", "", text, what=what, names=listing(_ranges(gone), 40))
    if view.has_segments or view.known_lengths() is None:
        yield Note(Kind.WARNING, "removed", "", "removes for good any steps that the edit leaves out")
    if fields := [note.field for note in view.notes if note.code == "left-out" and note.field]:
        yield Note(Kind.WARNING, "removed", "", text, what="what is left out", names=listing(fields, 40))


def _ranges(numbers: list[int]) -> Iterator[str]:
    for _, members in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in members]
        yield str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}"


def dropped_side_files(view: View, existing: View) -> list[str]:
    staying = {file.name for file in view.side_files}
    return [file.name for file in existing.side_files if file.name not in staying]


def unchanged(names: Iterable[str], staged: Path, folder: Path) -> set[str]:
    """Those that came out as they are already."""
    if not storage_of(folder).has_cheap_reads:
        return set()
    filecmp.clear_cache()
    return {name for name in names if filecmp.cmp(staged / name, folder / name, shallow=False)}


def preview(target: Path, folder: Path, staged: Path, old: Iterable[str], new: Iterable[str]) -> Path:
    """The dataset as it will be, made of links."""
    files = {relative_name(file, folder): file for _, found, _ in walk(folder) for file in found}
    for name in old:
        files.pop(name, None)
    for name, file in (files | {name: staged / name for name in new}).items():
        (link := target / name).parent.mkdir(parents=True, exist_ok=True)
        if not storage_of(link).link(file, link):
            link.symlink_to(file.absolute())
    return target
