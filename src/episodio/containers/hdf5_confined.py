"""h5py's File and Group, kept within the file's folder.

HDF5 follows links to any path on the machine. Here each step of a name is looked at first, so the cost follows what
is read and not the size of the file.
"""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any

import h5py

from episodio.model.errors import DataError
from episodio.model.limits import require_within
from episodio.storage.files import inside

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
        raise DataError(
            f"field {dataset.name.lstrip('/')} keeps its values in other files, which may lie outside the dataset's "
            "folder. Save it as an ordinary dataset."
        )
    if layout == h5py.h5d.CHUNKED:
        require_within("array", prod(creation.get_chunk()) * dataset.id.get_type().get_size())
    return dataset


def _shown(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
