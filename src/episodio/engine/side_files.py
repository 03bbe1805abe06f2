"""Writing a single file that describes a dataset, such as an index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from episodio.engine.destination import protect_sources
from episodio.model.errors import UsageError
from episodio.model.view import View
from episodio.storage.changes import make_folder, move
from episodio.storage.durability import sync
from episodio.storage.remote import is_remote
from episodio.storage.workspace import temporary_folder


@contextmanager
def side_file(path: Path, view: View, overwrite: bool) -> Iterator[Path]:
    """A path to write to, which becomes `path` once it is whole."""
    protect_sources(view, [path])
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file's name.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Replace it with --overwrite, or choose another path.")
    make_folder(path.parent)
    pending = (temporary_folder() if is_remote(path) else path.parent) / f".{os.urandom(6).hex()}.{path.name}"
    try:
        yield pending
        sync(pending)
        move(pending, path)
    finally:
        pending.unlink(missing_ok=True)
