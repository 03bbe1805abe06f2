"""The other files that HDF5 files reach through external links. They are part of the dataset."""

from functools import cache
from pathlib import Path
from typing import Any

from episodio.containers.hdf5 import is_hdf5, open_hdf5
from episodio.model.errors import blame, catch_damage
from episodio.storage.files import entries, has_suffix, inside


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
    import h5py

    names, targets = [], []

    def note(name: bytes, link: Any) -> None:
        if link.type == h5py.h5l.TYPE_EXTERNAL:
            names.append(name)

    with catch_damage(), open_hdf5(path) as file, blame(path):
        with catch_damage(), blame(path):
            file.id.links.visit(note, info=True)
        for name in names:
            with catch_damage():
                targets.append(inside(path.parent, file.id.links.get_val(name)[0].decode(errors="surrogateescape")))
    return targets
