"""One row an episode."""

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
    files: dict[tuple[int, str], str] = {}
    places = list(zip(table["source"].tolist(), table["file"].tolist(), strict=True))
    for position, place in enumerate(places):
        if place not in files:
            files[place] = str(view.sources[place[0]].reader.file_of(view.table[position]))
    columns = {name: [row[at] for row in facts] for at, name in enumerate(("length", "return", "ending", "task"))}
    columns |= {"episode": list(range(len(view))), "source": [files[place] for place in places]}
    columns |= {name: table[name].tolist() for name in ("split", "name")}
    return {name: columns[name] for name in COLUMNS}


def _facts(schema: Schema, episode: Episode) -> tuple[int, float | None, str, str | None]:
    return len(episode), episode_return(episode, schema), episode.ending.value, episode_task(episode, schema)


def as_rows(index: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(index, row, strict=True)) for row in zip(*index.values(), strict=True)]
