"""Moving a finished dataset into place.

The moves are written down first, so that the next run completes them if this one dies. A new folder arrives in one
rename, as does a single file. In an existing folder, a marker file stands for as long as old and new are mixed.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from episodio.engine.staging import Staging
from episodio.model.manifest import UNFINISHED
from episodio.storage.durability import sync, write_whole
from episodio.storage.workspace import OUTPUT

_COMMIT = "commit.json"
_EXPLANATION = b"Episodio was stopped while replacing this dataset. Run the same command again to finish.\n"


def publish(
    staging: Staging, folder: Path, new: Sequence[str], old: Sequence[str], is_one_file: bool, outcome: dict[str, Any]
) -> None:
    """`old` is in the order of removal and `new` in the order of arrival. Both are relative to `folder`."""
    for parent in {(staging.path / OUTPUT / name).parent for name in new}:
        sync(parent)
    commit = {"folder": str(folder.resolve()), "new": new, "old": old, "is_one_file": is_one_file, "outcome": outcome}
    write_whole(staging.path / _COMMIT, json.dumps(commit).encode())
    finish_publishing(staging)


def finish_publishing(staging: Staging) -> dict[str, Any] | None:
    """Completes a publication that was begun, and returns the outcome recorded with it."""
    if not (staging.path / _COMMIT).exists():
        return None
    commit = json.loads((staging.path / _COMMIT).read_bytes())
    folder, staged = Path(commit["folder"]), staging.path / OUTPUT
    if staged.exists() and not folder.exists():
        staged.rename(folder)
        sync(folder.parent)
    elif staged.exists():
        _move_files(staged, folder, commit["new"], commit["old"], commit["is_one_file"])
    staging.clear()
    return commit["outcome"]


def _move_files(staged: Path, folder: Path, new: list[str], old: list[str], is_one_file: bool) -> None:
    waiting = [name for name in new if (staged / name).exists()]
    if not is_one_file:
        (folder / UNFINISHED).write_bytes(_EXPLANATION)
        sync(folder)
    # Once anything new has arrived, the old is gone. A single file is replaced in one step.
    for name in old if len(waiting) == len(new) else ():
        if not (is_one_file and name == new[0]):
            _remove(folder, name)
    for name in waiting:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        try:
            (staged / name).replace(folder / name)
        except OSError:
            shutil.move(staged / name, folder / name)  # A subfolder may lie on another file system.
    for parent in {(folder / name).parent for name in new}:
        sync(parent)
    if not is_one_file:
        (folder / UNFINISHED).unlink()
        sync(folder)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()
