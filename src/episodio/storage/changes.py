"""Creating, moving and removing files, on a disk or in an object store."""

import errno
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from episodio.storage.durability import sync
from episodio.storage.remote import address, forget_listings, is_remote, retrying

T = TypeVar("T")


def make_folder(folder: Path) -> None:
    if _has_folders(folder):
        folder.mkdir(parents=True, exist_ok=True)


def _has_folders(path: Path) -> bool:
    return not is_remote(path) or not str(path).startswith(("s3", "gs:", "gcs:", "hf:", "az", "abfs"))


def write_whole(path: Path, content: bytes, durable: bool = True) -> None:
    if is_remote(path):
        system, key = address(path)
        make_folder(path.parent)
        retrying(path, lambda: system.pipe_file(key, content))
        return
    pending = path.with_name(path.name + ".pending")
    pending.write_bytes(content)
    if durable:
        sync(pending)
    pending.replace(path)


def move(source: Path, target: Path) -> None:
    """The target is never seen in part. From a disk to a store this uploads, and within a store it copies there."""
    make_folder(target.parent)
    if is_remote(target):
        copy(source, target)
        remove(source)
        return
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        pending = target.with_name(f".{target.name}.pending")
        shutil.copyfile(source, pending)
        sync(pending)
        pending.replace(target)
        source.unlink()


def copy(source: Path, target: Path) -> None:
    """To a store, or as a link where the disk allows."""
    if is_remote(target):
        system, key = address(target)
        make_folder(target.parent)
        if is_remote(source):
            retrying(target, lambda: system.cp_file(address(source)[1], key))
        else:
            retrying(target, lambda: system.put_file(str(source), key))
        forget_listings(target)
        return
    try:
        os.link(source.resolve(), target)
    except OSError:
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if is_remote(path):
            system, key = address(path)
            retrying(path, lambda: system.rm_file(key))
        else:
            path.unlink()


def remove_tree(folder: Path) -> None:
    if is_remote(folder):
        system, key = address(folder)
        for_each(folder, lambda name: retrying(folder, lambda: system.rm_file(f"{key}/{name}")), sizes_under(folder))
        if _has_folders(folder) and folder.exists():
            system.rm(key, recursive=True)
    elif folder.exists():
        shutil.rmtree(folder)


def sizes_under(folder: Path) -> dict[str, int]:
    """Every file at any depth, by its name within the folder."""
    if not is_remote(folder):
        files = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
        return {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    system, key = address(folder)
    forget_listings(folder)
    found = retrying(folder, lambda: system.find(key, detail=True))
    return {name.removeprefix(key + "/"): info["size"] for name, info in found.items()}


def for_each(place: Path, action: Callable[[T], object], items: Iterable[T]) -> None:
    """In a store, many at once, since each is a round trip."""
    if not is_remote(place):
        for item in items:
            action(item)
        return
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(action, items))
