"""Telling from its files what a dataset is, when any of them may be the damaged one."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from episodio.model.errors import DataError, catch_data_error, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Schema
from episodio.storage.files import files_under, relative_name

S = TypeVar("S")
T = TypeVar("T")
_VOTERS, _JUDGED = 5, 16


def schema_form(schema: Schema) -> Hashable:
    return frozenset((key, str(spec)) for specs in (schema.fields, schema.attributes) for key, spec in specs.items())


def first_valid(candidates: Iterable[S], describe: Callable[[S], T]) -> T:
    """The first description that can be made. If none can, this raises the first failure."""
    return majority(candidates, describe, None)


def first_verdict(files: Sequence[S], judge: Callable[[S], bool]) -> bool:
    """For detection: what the first few files say, passing over those too damaged to tell."""
    for file in files[:_JUDGED]:
        with catch_data_error():
            return judge(file)
    return False


def may_belong(file: S, judge: Callable[[S], bool]) -> bool:
    """A file too damaged to tell counts as the dataset's, so that it is reported and not passed over."""
    with catch_data_error():
        return judge(file)
    return True


def majority(candidates: Iterable[S], describe: Callable[[S], T], form: Callable[[T], Hashable] | None) -> T:
    """The first description whose form is met twice among the first few valid ones, or else the very first."""
    seen: dict[Hashable, T] = {}
    failure: DataError | None = None
    for candidate in candidates:
        with catch_data_error() as damage:
            described = describe(candidate)
        if damage.error:
            failure = failure or damage.error
            continue
        if form is None:
            return described
        if (key := form(described)) in seen:
            return seen[key]
        seen[key] = described
        if len(seen) == _VOTERS:
            break
    if not seen:
        raise failure or DataError("there are no episodes here. Check the path.")
    return next(iter(seen.values()))


def unread_files(folder: Path, suffixes: Sequence[str], read: Iterable[Path]) -> list[Note]:
    """A warning, if there are files at any depth that look like episodes and are left out."""
    unread = [relative_name(file, folder) for file in sorted(set(files_under(folder, *suffixes)) - {folder, *read})]
    text = "{folder} holds {suffix} files that are not read: {files}"
    note = Note(Kind.WARNING, "unread-files", "", text, folder=folder, suffix=suffixes[0], files=listing(unread, 2))
    return [note] if unread else []
