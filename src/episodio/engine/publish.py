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
from episodio.storage.backends import storage_of
from episodio.storage.durability import sync_all_staged
from episodio.storage.files import inside
from episodio.storage.remote import exists, forget_listings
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
    is_partial: bool = False  # Other files of the dataset stay, and the new ones are right only beside those.


def publish(staging: Staging, folder: Path, moves: Moves) -> None:
    files = [staging.path / OUTPUT / name for name in moves.new]
    if staging.storage.needs_sync:
        sync_all_staged([*files, *{file.parent for file in files}])
    staging.storage.write(staging.path / COMMIT, json.dumps(asdict(moves)).encode())
    staging.storage.sync(staging.path)
    _carry_out(staging, folder, moves)


def finish_publishing(staging: Staging, folder: Path) -> dict[str, Any] | None:
    """Completes a publication that was begun, and returns the outcome recorded with it."""
    if (commit := staging.read(COMMIT)) is None:
        return None
    moves = Moves(**json.loads(commit))
    # While the dataset was whole, a recorder may have added to it. A new run looks, and reuses the work if not.
    if moves.is_partial and not _has_begun(staging.path / OUTPUT, folder, moves):
        storage_of(folder).remove(folder / UNFINISHED)
        staging.storage.remove(staging.path / COMMIT)
        forget_listings(folder)
        return None
    _carry_out(staging, folder, moves)
    return moves.outcome


def _has_begun(staged: Path, folder: Path, moves: Moves) -> bool:
    is_all_waiting = storage_of(staged).sizes_under(staged).keys() >= set(moves.new)
    return not (is_all_waiting and all(exists(inside(folder, name)) for name in moves.old))


def _carry_out(staging: Staging, folder: Path, moves: Moves) -> None:
    staged = staging.path / OUTPUT
    if not staging.storage.can_rename or (staged.exists() and folder.exists()):
        _move_files(staged, folder, moves)
    elif staged.exists():
        staged.rename(folder.resolve())
        staging.storage.sync(folder.resolve().parent)
    staging.clear()


def _move_files(staged: Path, folder: Path, moves: Moves) -> None:
    storage = storage_of(folder)
    waiting = storage.sizes_under(staged).keys() & set(moves.new)
    if not moves.one_file:
        storage.write(folder / UNFINISHED, _EXPLANATION)
        storage.sync(folder)
    if len(waiting) == len(moves.new):  # Once anything new has arrived, the old is gone.
        old = set(moves.old) - {moves.one_file}
        for name in [name for name in reversed(moves.last) if name in old]:
            _remove(folder, name)
        storage.for_each(lambda name: _remove(folder, name), sorted(old - set(moves.last)))

    def bring(name: str) -> None:
        storage.move(inside(staged, name), inside(folder, name))

    storage.for_each(bring, sorted(waiting - set(moves.last)))
    for name in moves.last:
        if name in waiting:
            bring(name)
    for parent in {(folder / name).parent for name in moves.new}:
        storage.sync(parent)
    if not moves.one_file:
        storage.remove(folder / UNFINISHED)
        storage.sync(folder)
    forget_listings(folder)


def _remove(folder: Path, name: str) -> None:
    storage, path = storage_of(folder), inside(folder, name)
    if not storage.can_rename:
        storage.remove(path)
    elif not path.is_dir():  # Or a move that was interrupted has already put a new folder here.
        storage.remove(path)
        with suppress(OSError):
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
