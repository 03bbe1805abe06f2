"""Sources that need a mapping: saying what they hold, and drafting one."""

import shlex
from pathlib import Path
from typing import Any

from episodio.engine.destination import side_file
from episodio.engine.progress import Console
from episodio.formats.mapped.reader import surveyed
from episodio.model.errors import Code, DataError, UsageError
from episodio.model.schema import Schema
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.storage.files import PathLike, has_suffix, locate
from episodio.storage.remote import exists


def describe_unmapped(path: Path, console: Console) -> dict[str, Any] | None:
    """What `info` gives for a layout that no format knows. None if no mapping could read it either."""
    if (found := surveyed(path)) is None:
        return None
    survey = found[1]
    console.log_notes(survey.notes)
    contents = [{"name": c.name, "type": c.type, "count": c.total, "rate": c.rate} for c in survey.contents]
    return {
        "format": None,
        "layout": survey.layout,
        "path": str(path),
        "episodes": survey.episodes,
        "contents_are": survey.heading,
        "contents": contents,
        "next": f"episodio map {shlex.quote(str(path))} -o mapping.toml",
        "notes": [str(note) for note in survey.notes],
    }


def draft_mapping(source: PathLike, output: PathLike | None = None, *, overwrite: bool = False) -> str:
    """The text of a commented mapping, which is saved if there is an `output`."""
    path, target = locate(source), None if output is None else locate(output)
    if target is not None and not has_suffix(target, ".toml"):  # So it can replace no recording.
        raise UsageError(f"A mapping is saved as .toml, and {target} is not.")
    if not exists(path):
        raise DataError("there is no such file or folder. Check the path.", path)
    if (found := surveyed(path)) is None:
        problem = "found no bags, HDF5, npz, tables, images or videos here or below. Check the path."
        raise DataError(problem, path, Code.UNFIT)
    text = found[0].draft(path)
    if target is not None:
        with side_file(target, View(Schema({}), (), EpisodeTable.of(0)), overwrite) as pending:
            pending.write_bytes(text.encode(errors="backslashreplace"))
    return text
