"""h5py's File and Group, kept within the file's folder.

HDF5 follows links to any path on the machine. Here each step of a name is looked at first, so the cost follows what
is read and not the size of the file.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, NoReturn

import h5py

from episodio.containers.hdf5 import is_hdf5, open_hdf5
from episodio.model.errors import DataError, UsageError, catch_data_error, field_error, parsing
from episodio.model.limits import require_within
from episodio.storage.files import entries, has_suffix, inside

_MOST_LINKS = 16  # In resolving one name, as in HDF5 itself.


class _Confined:
    id: Any
    location: Path
    open_linked: Callable[[Path], Any]
    depth = 0

    def __getitem__(self, name: str | bytes) -> Any:
        return self._resolve(name.encode() if isinstance(name, str) else name, [])

    def get(self, name: str | bytes, default: Any = None) -> Any:
        """h5py's own, on which `items` and `values` rest, goes round __getitem__."""
        try:
            return self[name]
        except KeyError:
            return default

    def __contains__(self, name: str | bytes) -> bool:
        parent, slash, last = (name.encode() if isinstance(name, str) else name).rstrip(b"/").rpartition(b"/")
        if slash and parent and parent not in self:
            return False
        group = self[parent + slash] if slash else self
        return isinstance(group, _Confined) and (last in (b"", b".") or group.id.links.exists(last))

    def _resolve(self, name: bytes, followed: list[bytes]) -> Any:
        node = self._adopted(h5py.h5o.open(self.id, b"/")) if name.startswith(b"/") else self
        for part in name.split(b"/"):
            if part not in (b"", b"."):
                if not (isinstance(node, _Confined) and node.id.links.exists(part)):
                    raise KeyError(f"there is no {_shown(name)}")
                node = node._child(part, followed)
        return node

    def _child(self, name: bytes, followed: list[bytes]) -> Any:
        kind = self.id.links.get_info(name).type
        if kind == h5py.h5l.TYPE_HARD:
            try:
                return self._adopted(h5py.h5o.open(self.id, name))
            except KeyError as error:  # `get` would take it for a name that is absent.
                raise DataError(f"{_shown(name)} is damaged. Restore the file from a good copy.") from error
        followed.append(name)
        if len(followed) > _MOST_LINKS:
            raise DataError(f"the link {_shown(followed[0])} leads round in a circle. Make the file again.")
        group, target = self, self.id.links.get_val(name)
        if kind != h5py.h5l.TYPE_SOFT:
            group, target = self._linked_file(name, _shown(target[0])), target[1]
            group.depth = self.depth
        try:
            return group._resolve(target, followed)
        except KeyError:
            raise DataError(f"the link {_shown(name)} leads nowhere. Restore the file from a good copy.") from None

    def _linked_file(self, name: bytes, file: str) -> Any:
        try:
            path = inside(self.location.parent, file)
        except DataError:
            problem = f"{_shown(name)} is a link to {file}, outside the dataset's folder. Copy its data into the file."
            raise DataError(problem) from None
        return self.open_linked(path)

    def _adopted(self, identifier: Any) -> Any:
        if isinstance(identifier, h5py.h5d.DatasetID):
            return _contained(h5py.Dataset(identifier, readonly=True))
        if not isinstance(identifier, h5py.h5g.GroupID):
            return h5py.Datatype(identifier)
        require_within("nesting", self.depth + 1)
        group = ConfinedGroup(identifier)
        group.location, group.open_linked, group.depth = self.location, self.open_linked, self.depth + 1
        return group


class ConfinedGroup(_Confined, h5py.Group):  # type: ignore[misc]
    pass


class ConfinedFile(_Confined, h5py.File):  # type: ignore[misc]
    def __init__(self, source: Any, location: Path, open_linked: Callable[[Path], Any]) -> None:
        try:  # As h5py does by default: within a process, HDF5 refuses to open a file in two ways at once.
            super().__init__(source, "r")
        except OSError:  # The file system may have no locks, or a writer may hold this one.
            super().__init__(source, "r", locking=False)
        self.location, self.open_linked = location, open_linked


def _contained(dataset: Any) -> Any:
    """HDF5 looks for these other files in the working folder too, and gives zeros for those that it does not find."""
    creation = dataset.id.get_create_plist()
    layout = creation.get_layout()
    if layout == h5py.h5d.VIRTUAL or creation.get_external_count():
        raise field_error(
            dataset.name.lstrip("/"),
            "keeps its values in other files, which may lie outside the dataset's "
            "folder. Save it as an ordinary dataset.",
        )
    if layout == h5py.h5d.CHUNKED:
        require_within("array", prod(creation.get_chunk()) * dataset.id.get_type().get_size())
        for number, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
            if not _has_filter(number):
                dataset = _Undecodable(dataset.id, readonly=True)
                dataset.missing_filter = f"{number} {_shown(name)}".strip()
    return dataset


def _has_filter(number: int) -> bool:
    if not h5py.h5z.filter_avail(number):
        with suppress(ModuleNotFoundError):
            import_module("hdf5plugin")  # Which registers its filters.
    return h5py.h5z.filter_avail(number)


class _Undecodable(h5py.Dataset):  # type: ignore[misc]
    """It fails only when it is read, so that the other fields can still be had."""

    missing_filter: str

    def __getitem__(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            f"{self.file.filename}: field {self.name.lstrip('/')} needs the HDF5 filter {self.missing_filter}. "
            "Install episodio[hdf5], which has the usual ones, or set HDF5_PLUGIN_PATH, or --drop the field."
        )


def _shown(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def linked_files(files: list[Path]) -> list[Path]:
    """Those that exist and are not among `files`, through any number of links."""
    known, pending, found = set(files), list(files), []

    @cache
    def holds_others(folder: Path) -> bool:
        """Links stay within the folder, so where it holds nothing else, no file needs opening."""
        beside, folders = entries(folder, hidden=True)
        return bool(folders) or any(file not in known and not has_suffix(file, ".json", ".mp4") for file in beside)

    while pending:
        file = pending.pop()
        for target in _targets(file) if holds_others(file.parent) and is_hdf5(file) else ():
            if target not in known and target.is_file():
                known.add(target)
                pending.append(target)
                found.append(target)
    return found


def _targets(path: Path) -> list[Path]:
    """Damage, and a link that leaves the folder, are reported by whatever reads them."""
    names, targets = [], []

    def note(name: bytes, link: Any) -> None:
        if link.type == h5py.h5l.TYPE_EXTERNAL:
            names.append(name)

    with catch_data_error(), open_hdf5(path) as file, parsing(path):
        with catch_data_error(), parsing(path):
            file.id.links.visit(note, info=True)
        for name in names:
            with catch_data_error():
                targets.append(inside(path.parent, file.id.links.get_val(name)[0].decode(errors="surrogateescape")))
    return targets
