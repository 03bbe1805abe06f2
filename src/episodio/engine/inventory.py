"""Accounting for everything in a source: its side files, and whatever its reader left unclaimed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.scan import scan_positions
from episodio.engine.workers import start_workers
from episodio.formats.base.reader import Reader
from episodio.formats.base.writer import Writer
from episodio.model.errors import Code, DataError, catch_data_error, parsing_metadata
from episodio.model.inventory import Item, SideFile
from episodio.model.manifest import MANIFEST_NAME
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.io import WorkerOptions
from episodio.storage.files import file_state, has_suffix, open_file, read_bytes, relative_name, walk
from episodio.storage.workspace import Workspace, copy_range
from episodio.transforms import fields

_DOCUMENT = re.compile(r"(?i)(readme|licen[cs]e|copying|notice|citation)[^/]*")
_OF_AN_EPISODE = re.compile(r"(?i)(?<![a-z])(episode|ep|demo|traj|trajectory)[_-]?\d")
_TEXT_SUFFIXES = (".json", ".jsonl", ".txt")
_MOST_BYTES = 1_000_000_000  # Of side files. More is taken for other things that share the dataset's folder.
_MOST_NAMED = 8  # Files in one folder, beyond which the folder is named instead.


def family(format: str) -> str:
    """The versions of one format are NAME and NAME-vN."""
    return re.sub(r"-v\d+$", "", format)


def with_inventory(view: View, output: Path | None = None) -> View:
    """Everything unclaimed starts as a loss, and stays one unless a plan carries it."""
    reader = view.sources[0].reader
    if not isinstance(reader, Reader):
        return view
    with parsing_metadata(reader.path):
        left = list(reader.left())
    names = [item.name for item in left if item.kind == "file"]
    files = list(_side_files(reader, names, output)) if reader.path.is_dir() else []
    if sum(file_state(file.path)[0] for file in files if file.travels) > _MOST_BYTES:
        files = [file._replace(travels=file.is_document) for file in files]
    items = [item for item in left if item.kind != "file" or not files] + [Item("file", file.item) for file in files]
    return replace(view, side_files=tuple(files)).with_notes(*(item.left_behind for item in dict.fromkeys(items)))


def _side_files(reader: Reader, unclaimed: Sequence[str], output: Path | None) -> Iterator[SideFile]:
    root = reader.path
    own = {*reader.source_files(), *reader.derived_files(root)} - {root / name for name in unclaimed}
    # Files that look like the dataset's own, and were not read, would be taken for part of the copy.
    data = {_top_and_suffix(file.relative_to(root).as_posix()) for file in own if file.is_relative_to(root)}
    data |= {("", suffix) for suffix in (".hdf5", ".h5", ".zip")}
    for folder, files, folders in walk(root):
        folders[:] = [inner for inner in folders if not output or inner.resolve() != output.resolve()]
        others = [file for file in files if file not in own and not has_suffix(file, MANIFEST_NAME) and file != output]
        is_many = len(others) > _MOST_NAMED and folder != root and len(others) == len(files)
        for name in (relative_name(file, root) for file in others):
            top, suffix = _top_and_suffix(name)
            is_data = suffix not in _TEXT_SUFFIXES and bool({(top, suffix), ("", suffix)} & data)
            item = relative_name(folder, root) + "/" if is_many else name
            is_document = _DOCUMENT.fullmatch(name) is not None
            yield SideFile(
                root / name, name, item, family(reader.format), (root / name).is_file() and not is_data, is_document
            )


def _top_and_suffix(name: str) -> tuple[str, str]:
    suffix = ".tfrecord" if ".tfrecord" in name else PurePosixPath(name).suffix.lower() or name
    return name.partition("/")[0] if "/" in name else "", suffix


def drop_unclaimed(
    views: Sequence[View], patterns: Sequence[str], options: WorkerOptions
) -> tuple[list[View], list[str]]:
    """--drop also takes what is in no schema. Gives back the patterns that are about fields, or match nothing."""

    def matched(names: Iterable[str], pattern: str) -> set[str]:
        return {name for name in names if fields.matches(name, pattern)}

    known = fields.union(view.schema for view in views)
    keys = {*known.fields, *known.attributes}
    names = {note.field for view in views for note in view.notes if note.kind is Kind.LOSS and note.field}
    names |= {file.name for view in views for file in view.side_files}
    short = {p for p in patterns if not matched(keys | names, p) and any(fields.full_key(v.schema, p) for v in views)}
    if not all(matched(keys | names, pattern) or pattern in short for pattern in patterns):
        with start_workers(options) as workers:
            for view in views:
                names.update(*scan_positions(view, _strays, workers, Console(quiet=True), "scanning"))
    dropped = sorted({name for pattern in patterns for name in matched(names - keys, pattern)})
    remaining = [pattern for pattern in patterns if matched(keys, pattern) or not matched(dropped, pattern)]
    return [fields.drop(view, dropped).with_notes(*map(fields.BY_DROP.about, dropped)) for view in views], remaining


def _strays(view: View, position: int) -> set[str]:
    """The names in one episode that the schema lacks."""
    ref, schema = view.table[position], view.schema
    with catch_data_error():
        episode = view.sources[ref.source].read_stored(ref)
        names = {*episode.columns, *episode.attributes, *(item.name for item in episode.left)}
        return (names | {note.field for note in episode.notes}) - {*schema.fields, *schema.attributes, ""}
    return set()


def is_of_an_episode(file: SideFile) -> bool:
    return _OF_AN_EPISODE.search(file.name) is not None


def keeps_numbers(view: View) -> bool:
    return np.array_equal(view.table.columns["number"], np.arange(view.sources[0].episodes))


def carry_side_files(view: View, writer: Writer, first_number: int = 0) -> View:
    """Leaves in `side_files` those that go into the output: any within a format, and documents into any folder.

    One that is named for an episode goes only where every episode keeps its number.
    """
    is_renumbered = first_number or not keeps_numbers(view)
    by_name: dict[str, list[SideFile]] = defaultdict(list)
    for file in view.side_files:
        by_name[file.name].append(file)
    carried, lost = [], set()
    for first, *others in by_name.values():
        fits = first.travels and not writer.is_one_file and (first.is_document or first.format == family(writer.format))
        fits = fits and not (is_renumbered and is_of_an_episode(first))
        carried += [first] if fits else []
        if not fits or any(not other.travels or read_bytes(other.path) != read_bytes(first.path) for other in others):
            lost |= {file.item for file in (first, *others)}
    kept = dict.fromkeys(file.item for file in carried if file.item not in lost)
    notes = [note for note in view.notes if not (note.code == "left-behind" and note.field in kept)]
    notes += map(Note(Kind.INFO, "carried", "", "copied unchanged").about, kept)
    differing = Note(Kind.INFO, "carried", "", "the first source's is copied, and the others differ")
    notes += map(differing.about, (file.name for file in carried if len(by_name[file.name]) > 1 and file.item in lost))
    return replace(view, side_files=tuple(carried), notes=tuple(notes))


def copy_side_files(files: Iterable[SideFile], work: Workspace, own: Collection[str]) -> None:
    """Never as links, through which an edit of the copy would reach the source. `own` are the writer's files."""
    for file in files:
        if file.name in own:
            problem = "is no part of its dataset, and the output has a file of this name"
            raise DataError(f"it {problem}. Leave it out with --drop {file.name}.", file.path, Code.UNFIT)
        with open_file(file.path) as source, work.output(file.name) as path, path.open("wb") as target:
            copy_range(source, 0, file_state(file.path)[0], target)
