"""Moving a finished dataset into place.

The moves are written down first, so that the next run completes them if this one dies. A new folder on a disk arrives
in one rename, and a single file in one step anywhere. Otherwise a marker stands in the folder until all is there, and
the metadata that makes a dataset loadable leaves first and arrives last.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from episodio.engine.staging import COMMIT, Staging
from episodio.model.manifest import UNFINISHED
from episodio.storage import changes
from episodio.storage.durability import sync, sync_all_staged
from episodio.storage.files import inside
from episodio.storage.remote import forget_listings, is_remote
from episodio.storage.workspace import OUTPUT

_EXPLANATION = b"Episodio was stopped while writing this dataset. Run the same command again to finish.\n"


@dataclass(frozen=True)
class Moves:
    """Names are relative to the destination's folder."""

    old: list[str]
    new: list[str]
    last: list[str]  # The metadata among them, in its order of arrival.
    one_file: str | None  # The dataset's name, if it is a single file.
    outcome: dict[str, Any]


def publish(staging: Staging, folder: Path, moves: Moves) -> None:
    files = [staging.path / OUTPUT / name for name in moves.new]
    sync_all_staged([*files, *{file.parent for file in files}])
    changes.write_whole(staging.path / COMMIT, json.dumps(asdict(moves)).encode())
    finish_publishing(staging, folder)


def finish_publishing(staging: Staging, folder: Path) -> dict[str, Any] | None:
    """Completes a publication that was begun, and returns the outcome recorded with it."""
    if (commit := staging.read(COMMIT)) is None:
        return None
    moves, staged = Moves(**json.loads(commit)), staging.path / OUTPUT
    if is_remote(folder) or (staged.exists() and folder.exists()):
        _move_files(staged, folder, moves)
    elif staged.exists():
        staged.rename(folder.resolve())
        sync(folder.resolve().parent)
    staging.clear()
    return moves.outcome


def _move_files(staged: Path, folder: Path, moves: Moves) -> None:
    waiting = changes.sizes_under(staged).keys() & set(moves.new)
    if not moves.one_file:
        changes.write_whole(folder / UNFINISHED, _EXPLANATION)
        sync(folder)
    if len(waiting) == len(moves.new):  # Once anything new has arrived, the old is gone.
        old = set(moves.old) - {moves.one_file}
        for name in [name for name in reversed(moves.last) if name in old]:
            _remove(folder, name)
        changes.for_each(folder, lambda name: _remove(folder, name), sorted(old - set(moves.last)))

    def bring(name: str) -> None:
        changes.move(inside(staged, name), inside(folder, name))

    changes.for_each(folder, bring, sorted(waiting - set(moves.last)))
    for name in moves.last:
        if name in waiting:
            bring(name)
    for parent in {(folder / name).parent for name in moves.new}:
        sync(parent)
    if not moves.one_file:
        changes.remove(folder / UNFINISHED)
        sync(folder)
    forget_listings(folder)


def _remove(folder: Path, name: str) -> None:
    if not is_remote(folder) and inside(folder, name).is_dir():
        return  # A move that was interrupted has already put a new folder here.
    changes.remove(inside(folder, name))
    if not is_remote(folder):
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
