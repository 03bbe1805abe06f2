"""Comparing the statistics that a dataset stores with its data."""

from collections.abc import Iterator

from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.formats.registry import reader_for
from episodio.model.errors import DataError
from episodio.model.view import View
from episodio.storage.files import has_suffix, read_json


def stale_statistics(view: View, workers: Workers, console: Console) -> Iterator[tuple[str, str]]:
    """The field, if it is one field, and what is wrong."""
    yield from (("", problem) for problem in _stale_caches(view))


def _stale_caches(view: View) -> Iterator[str]:
    """Octo and OpenVLA measure after the user's own transforms, so only the episode count can be judged."""
    reader = view.sources[0].reader
    for file in reader_for(reader.format).derived_files(reader.path):
        try:
            stored = read_json(file) if has_suffix(file, ".json") else None
        except DataError as error:
            yield str(error)
            continue
        if isinstance(stored, dict) and (count := stored.get("num_trajectories", len(view))) != len(view):
            yield f"{file} describes {count} episodes, but the dataset has {len(view)}. Delete the file."
