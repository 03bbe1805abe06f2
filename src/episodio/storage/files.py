"""Naming, listing and reading files. Listings skip hidden files and never depend on the file system's order."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias, cast

from episodio.model.errors import Code, DataError, parsing
from episodio.storage.backends import storage_of
from episodio.storage.remote import is_remote, is_url, remote_path

PathLike: TypeAlias = str | os.PathLike[str]


def locate(path: PathLike) -> Path:
    if isinstance(path, str) and is_url(path):
        return Path(path.removeprefix("file://")) if path.startswith("file://") else remote_path(path)
    return remote_path(path) if is_remote(cast(Path, path)) else Path(path).expanduser()


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts demo_2 before demo_10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))], name


def entries(folder: Path, hidden: bool = False) -> tuple[list[Path], list[Path]]:
    """The files and the folders directly inside, in natural order."""
    if not folder.is_dir():
        return [], []
    with parsing(folder):
        found = [entry for entry in storage_of(folder).children(folder) if hidden or not _is_litter(entry[0])]
    found.sort(key=lambda entry: natural_key(entry[0]))
    files = [folder / name for name, is_folder in found if not is_folder]
    return files, [folder / name for name, is_folder in found if is_folder]


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini", "lost+found")


def has_suffix(path: Path, *suffixes: str) -> bool:
    return path.name.lower().endswith(suffixes)


def files_in(path: Path, *suffixes: str) -> list[Path]:
    """A folder's own files with one of the suffixes; a file stands for itself."""
    if path.is_file():
        return [path]
    return [file for file in entries(path)[0] if has_suffix(file, *suffixes)]


def walk(folder: Path, hidden: bool = False) -> Iterator[tuple[Path, list[Path], list[Path]]]:
    """Like os.walk, in natural order. It follows links, but enters no folder twice."""
    seen, pending = set(), [folder]
    while pending:
        current = pending.pop()
        if (real := current.resolve()) not in seen:
            seen.add(real)
            files, folders = entries(current, hidden)
            yield current, files, folders
            pending.extend(reversed(folders))


def files_under(path: Path, *suffixes: str) -> list[Path]:
    if path.is_file():
        return [path]
    return [file for _, files, _ in walk(path) for file in files if not suffixes or has_suffix(file, *suffixes)]


def relative_name(file: Path, root: Path) -> str:
    return "" if file == root else file.relative_to(root).as_posix()


def inside(folder: Path, name: str) -> Path:
    """folder/name, for a name that comes from data."""
    if name.startswith("/") or re.search(r"[\\\0]|^[A-Za-z]:", name) or ".." in PurePosixPath(name).parts:
        raise DataError(f"the name {name!r} leads outside the dataset's folder. Correct it.", folder)
    return folder / name


def open_file(path: Path) -> BinaryIO:
    try:
        return storage_of(path).open(path)
    except FileNotFoundError:
        raise DataError("the file is missing. Restore it from a good copy.", path, Code.MISSING) from None


def leading_bytes(path: Path, count: int) -> bytes:
    with open_file(path) as file:
        return file.read(count)


def read_json(path: Path) -> Any:
    with parsing(path), open_file(path) as file:
        return json.loads(file.read())


def read_bytes(path: Path) -> bytes:
    """Raises FileNotFoundError, for callers to whom absence is no damage."""
    return storage_of(path).read(path)


def file_state(path: Path) -> tuple[int, str]:
    """The size, and something that changes whenever the content does."""
    return storage_of(path).state(path)
