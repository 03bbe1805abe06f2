"""What is in an object store. A path that the user names is listed once, whole, to answer every question."""

import os
import zlib
from collections import OrderedDict
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from episodio.storage.cache import LruCache
from episodio.storage.remote import address, ask, kind_of, retrying

STAGING = "episodio-staging"  # Ends the name of a folder that many processes write to, so no listing of it holds.
_MARKS = ("ETag", "etag", "generation", "blob_id", "xet_hash", "mtime", "LastModified", "created")
_MOST_WATCHED = 4096
_MOST_PACKED_BYTES = 1 << 20  # It travels with every task.


class Entry(NamedTuple):
    is_folder: bool
    size: int = 0
    mark: str = ""  # Changes whenever the content does.
    listing: bytes = b""  # Tells apart the listings that an entry may come from.


_FOLDER = Entry(True)
Tree = dict[str, dict[str, Entry]]  # By folder and name.


class _Watched:
    """A path that was named, and its tree once that is asked for."""

    def __init__(self, root: Path, received: bytes = b"") -> None:
        self.root, self.received, self._made = root, received, LruCache(2)

    def tree(self) -> Tree:
        import pickle

        if self.received:
            return self._made.get("tree", lambda: pickle.loads(zlib.decompress(self.received)))
        return self._made.get("tree", partial(_list, self.root))

    def packed(self) -> bytes:
        import pickle

        return self.received or self._made.get("packed", lambda: zlib.compress(pickle.dumps(self.tree()), 1))


_watched: OrderedDict[tuple[Any, str], _Watched] = OrderedDict()  # By client and key.


def watch(path: Path) -> None:
    """Nothing is requested until the first question. Other stores than these list a folder at a time anyway."""
    forget(path)
    if kind_of(path):
        _remember(_client(path), address(path)[1], _Watched(path))


def _remember(client: Any, key: str, watched: _Watched) -> None:
    for inner in [name for name in list(_watched) if name[0] == client and f"{name[1]}/".startswith(f"{key}/")]:
        _watched.pop(inner, None)
    _watched[client, key] = watched
    if len(_watched) > _MOST_WATCHED:
        _watched.popitem(last=False)


def packed_around(path: Path) -> tuple[str, bytes] | None:
    """The listing that covers the path, and its key, for a worker that would otherwise have to ask the store."""
    watched = _watched_around(path)
    if watched is None or len(packed := watched.packed()) > _MOST_PACKED_BYTES:
        return None
    return address(watched.root)[1], packed


def receive(path: Path, key: str, packed: bytes) -> None:
    """A process that has named the place itself goes by its own listing."""
    known = _watched.get((client := _client(path), key))
    if known is None or known.received not in (b"", packed):
        root = next(place for place in (path, *path.parents) if address(place)[1] == key)
        _remember(client, key, _Watched(root, packed))


def forget(path: Path) -> None:
    system, key = address(path)
    system.invalidate_cache()
    if STAGING not in key:
        for (client, root), watched in list(_watched.items()):
            if f"{key}/".startswith(f"{root}/") or root.startswith(f"{key}/"):
                _watched[client, root] = _Watched(watched.root)


def is_listed_file(path: Path) -> bool:
    """Within a folder that has been listed."""
    tree = _tree_around(path, above=True)
    return tree is not None and _entry_in(tree, address(path)[1]) not in (None, _FOLDER)


def is_watched(path: Path) -> bool:
    return _watched_around(path) is not None


def entry(path: Path) -> Entry | None:
    """None only if the store says that there is no such thing."""
    key = address(path)[1]
    if (tree := _tree_around(path)) is not None:
        return _entry_in(tree, key)
    try:
        return _entry_of(ask(path, "info"))
    except (FileNotFoundError, NotADirectoryError):
        return None


def children(folder: Path) -> dict[str, Entry]:
    key = address(folder)[1]
    if (tree := _tree_around(folder)) is not None:
        return tree.get(key, {})
    found = {}
    with suppress(FileNotFoundError):  # SeaweedFS lists a folder for a while after its last object has gone.
        found = {item["name"].rstrip("/"): _entry_of(item) for item in ask(folder, "ls", detail=True)}
    # Some tools mark a folder with an empty object of its own name.
    return {name.rpartition("/")[2]: item for name, item in found.items() if name != key}


def sizes_under(folder: Path) -> dict[str, int]:
    """As the store has them now."""
    start = address(folder)[1] + "/"
    found = retrying(folder, partial(_objects, kind_of(folder)))
    return {item["name"].removeprefix(start): item["size"] for item in found if item["name"].startswith(start)}


def _client(path: Path) -> tuple[str, str]:
    return cast(Any, path).protocol, repr(dict(cast(Any, path).storage_options))


def _tree_around(path: Path, above: bool = False) -> Tree | None:
    watched = _watched_around(path, above)
    return watched.tree() if watched else None


def _watched_around(path: Path, above: bool = False) -> _Watched | None:
    """The nearest, which may be the path itself unless `above`."""
    client, key = _client(path), address(path)[1]
    if STAGING in key:
        return None
    key = key.rpartition("/")[0] if above else key
    while key:
        if watched := _watched.get((client, key)):
            return watched
        key = key.rpartition("/")[0]
    return None


def _list(root: Path) -> Tree:
    tree: Tree = {}
    listing, found = os.urandom(8), []
    with suppress(FileNotFoundError):
        found = retrying(root, partial(_objects, kind_of(root)))
    for item in found:
        key, content = item["name"].rstrip("/"), _entry_of(item, listing)
        while key:
            key, _, name = key.rpartition("/")
            siblings = tree.setdefault(key, {})
            if siblings.get(name) == _FOLDER:
                break
            siblings[name], content = content, _FOLDER
    return tree


def _objects(kind: str | None, system: Any, key: str) -> list[dict[str, Any]]:
    system.invalidate_cache()  # A client may keep the pages that it got before a failure.
    if kind:
        # Of a file itself, an earlier fsspec gives the name alone.
        return [item or system.info(name) for name, item in system.find(key, detail=True).items()]
    found, pending = [], [key]
    while pending:  # fsspec's own `find` passes over a folder that it fails to list.
        folder = pending.pop()
        with suppress(FileNotFoundError):
            items = [item for item in system.ls(folder, detail=True) if item["name"] != folder]
            pending += [item["name"] for item in items if item["type"] == "directory"]
            found += [item for item in items if item["type"] != "directory"]
    return found


def _entry_in(tree: Tree, key: str) -> Entry | None:
    folder, _, name = key.rpartition("/")
    return tree.get(folder, {}).get(name)


def _entry_of(item: dict[str, Any], listing: bytes = b"") -> Entry:
    if item["type"] == "directory" or item["name"].endswith("/"):
        return _FOLDER
    return Entry(False, item["size"], str(next(filter(None, map(item.get, _MARKS)), "")), listing)
