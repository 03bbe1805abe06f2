"""Naming, listing and reading files. Listings skip hidden files and never depend on the file system's order."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeAlias

from episodio.model.errors import DataError, blame
from episodio.storage.remote import is_remote as is_remote

PathLike: TypeAlias = str | os.PathLike[str]


def locate(path: PathLike) -> Path:
    return Path(path).expanduser()


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts demo_2 before demo_10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]+)", name))], name


def entries(folder: Path, hidden: bool = False) -> tuple[list[Path], list[Path]]:
    """The files and the folders directly inside, in natural order."""
    if not folder.is_dir():
        return [], []
    with blame(folder), os.scandir(folder) as scan:
        found = [(entry.name, entry.is_dir()) for entry in scan if hidden or not _is_litter(entry.name)]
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
        return path.open("rb")
    except FileNotFoundError:
        raise DataError("the file is missing. Restore it from a good copy.", path) from None


def leading_bytes(path: Path, count: int) -> bytes:
    with open_file(path) as file:
        return file.read(count)


def read_json(path: Path) -> Any:
    with blame(path), open_file(path) as file:
        return json.loads(file.read())
