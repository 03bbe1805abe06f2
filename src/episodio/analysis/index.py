"""One row an episode."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from episodio.engine.progress import Console
from episodio.engine.survey import survey
from episodio.engine.workers import Workers
from episodio.model.episode import Episode, episode_return, episode_task
from episodio.model.schema import Schema
from episodio.model.view import View

COLUMNS = ("episode", "length", "return", "ending", "split", "task", "source", "name")


def build_index(view: View, workers: Workers, console: Console) -> dict[str, list[Any]]:
    """By column."""
    view.require_sound()
    facts = survey(view, partial(_facts, view.schema), workers, console, "indexing")
    table = view.table.columns
    columns = {name: [row[at] for row in facts] for at, name in enumerate(("length", "return", "ending", "task"))}
    del facts
    columns |= {"episode": table["number"].tolist(), "source": list(_files(view))}
    columns |= {name: table[name].tolist() for name in ("split", "name")}
    return {name: columns[name] for name in COLUMNS}


def _facts(schema: Schema, episode: Episode) -> tuple[int, float | None, str, str | None]:
    return len(episode), episode_return(episode, schema), episode.ending.value, episode_task(episode, schema)


def _files(view: View) -> Iterator[str]:
    place, file = None, ""
    for position, here in enumerate(zip(view.table.columns["source"], view.table.columns["file"], strict=True)):
        if here != place:
            place, file = here, str(view.sources[here[0]].reader.file_of(view.table[position]))
        yield file


def as_rows(index: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    return (dict(zip(index, row, strict=True)) for row in zip(*index.values(), strict=True))
