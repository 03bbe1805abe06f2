"""Choosing episodes by number, by a condition on the index, and by return."""

from typing import Any

import numpy as np

from episodio.analysis.index import build_index
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.conditions import Condition
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role, Schema
from episodio.model.selection import Selection
from episodio.model.view import View

_ROLES = {"return": Role.REWARD, "task": Role.TASK}


def select(view: View, selection: Selection, workers: Workers, console: Console) -> View:
    """Raises if nothing is left. Episodes keep their source's number, in `view.table[position].number`."""
    return require_some(select_by_content(select_by_number(view, selection), selection, workers, console), selection)


def select_by_number(view: View, selection: Selection) -> View:
    """--episodes, which reads nothing."""
    if selection.episodes is None:
        return view
    return _narrowed(view, selection.positions(len(view)), "--episodes")


def select_by_content(view: View, selection: Selection, workers: Workers, console: Console) -> View:
    """--where, then --top. Episodes are read only if the scan does not know the columns that they use."""
    if not (selection.where or selection.top) or not len(view):
        return view
    for role in lacking_roles(view.schema, selection):
        raise UsageError(
            f"Episodes cannot be chosen by a {role} that this dataset lacks. "
            f"If a field holds it, name that with --rename FIELD={role} in `episodio convert`."
        )
    index, positions = _index(view, selection.columns, workers, console), list(range(len(view)))
    if selection.where:
        holds = Condition(selection.where).holds
        positions = [at for at in positions if holds({name: column[at] for name, column in index.items()})]
        view = _narrowed(view, positions, f"--where {selection.where}")
    if selection.top:
        # NaN sorts last, and of equal returns the earlier episode wins.
        ranked = np.argsort(-np.array(index["return"], np.float64)[positions], kind="stable")
        view = _narrowed(view, sorted(ranked[: selection.top_count(len(view))].tolist()), f"--top {selection.top}")
    return view


def require_some(view: View, selection: Selection) -> View:
    if selection.where and not len(view):
        raise UsageError(f"No episode meets --where {selection.where!r}. `episodio index` lists their values.")
    return view


def lacking_roles(schema: Schema, selection: Selection) -> list[Role]:
    """The roles that the selection goes by, and that no field has."""
    present = {spec.role for spec in schema.fields.values()}
    present |= {spec.role for spec in schema.attributes.values() if spec.role is Role.TASK}
    return [role for column, role in _ROLES.items() if column in selection.columns and role not in present]


def _index(view: View, names: set[str], workers: Workers, console: Console) -> dict[str, list[Any]]:
    table = view.table.columns
    scanned = {"episode": table["number"], "split": table["split"], "name": table["name"]}
    if (lengths := view.known_lengths()) is not None:
        scanned["length"] = lengths
    read = build_index(view, workers, console) if names - scanned.keys() else {}
    return {name: scanned[name].tolist() if name in scanned else read[name] for name in names}


def _narrowed(view: View, positions: list[int], flag: str) -> View:
    note = Note(Kind.EDIT, "", f"{flag} keeps {len(positions)} of {len(view)} episodes")
    return view.select(np.array(positions, np.int64)).noting(note)
