"""Finding the episodes: as files or folders, as groups in a file, or as runs of rows."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from episodio.containers import hdf5
from episodio.formats.mapped.files import patterns
from episodio.formats.mapped.files.recording import Place, Recording
from episodio.formats.mapped.files.stores import ARRAYS, TABLES, open_hdf5
from episodio.formats.mapped.files.syntax import CUTS, FILE_KEYS, Origin
from episodio.formats.mapped.files.tree import Found, Tree
from episodio.formats.mapped.mapping import Mapping
from episodio.model.errors import Code, DataError, listing, parsing
from episodio.model.limits import require_within
from episodio.storage.files import files_under, natural_key, relative_name


def find_places(tree: Tree, mapping: Mapping) -> list[Place]:
    """Files and folders."""
    if "episodes" in mapping.own:
        found = _matching(tree, mapping.own["episodes"])
    elif tree.is_file:
        found = [(tree.source.name, {})]
    elif own := [entry.own for entry in mapping.fields.values() if not entry.own.keys() & set(FILE_KEYS)]:
        files = files_under(tree.root, *(TABLES if "columns" in own[0] else ARRAYS))
        found = [(name, {}) for name in sorted((relative_name(file, tree.root) for file in files), key=natural_key)]
    else:
        found = [("", {})]
    if not found:
        raise tree.absent("", mapping.own.get("episodes", "*.h5 or *.npz"))
    places = [Place(name, tree.path(name).is_dir(), parts) for name, parts in found]
    # "run_{episode}" may also match run_notes.txt.
    needs_file = any(not entry.own.keys() & set(FILE_KEYS) for entry in mapping.fields.values())
    wants_folders = not needs_file and not re.search(r"\.\w+$", mapping.own.get("episodes", ""))
    return [place for place in places if place.is_folder == wants_folders] or places


def _matching(tree: Tree, pattern: str) -> list[Found]:
    """The source may be one of the pattern's levels, so that a mapping also reads a single episode or task."""
    if not tree.is_file and (found := tree.find("", pattern)):
        return found
    levels, above = pattern.rstrip("/").split("/"), tree.source.resolve().parts
    if tree.is_file:
        for start in range(len(levels)):  # Parts in the levels above it are then unknown.
            own = "/".join((*above[:-1], tree.source.name)[start - len(levels) :])
            if (parts := patterns.match("/".join(levels[start:]), own)) is not None:
                return [(tree.source.name, parts)]
        return [(tree.source.name, {})] if tree.is_trusted else []
    levels = levels[levels[0] == "**" :]
    for count in range(1, len(levels) + 1):
        parts = patterns.match("/".join(levels[:count]), "/".join(above[-count:]))
        if count == len(levels) and re.fullmatch(r"\{\w+\}|\*", levels[-1]):
            break  # Any folder would match.
        if parts is not None and (found := tree.find("", patterns.fill("/".join(levels[count:]), parts))):
            return [(name, parts | more) for name, more in found]
    return []


def find_groups(tree: Tree, place: Place, pattern: str) -> tuple[list[Place], list[str]]:
    """With the names of what else the file holds."""
    path, others = tree.path(place.name), list[str]()
    if not hdf5.is_hdf5(path):
        raise DataError("groups is for episodes that lie in HDF5 files, and this is none.", path, Code.UNFIT)

    def below(group: Any, name: str, levels: list[str]) -> Iterator[str]:
        if not levels:
            yield name
            return
        others.extend(f"/{item.name}" for item in hdf5.attribute_items(group, name))
        for inner in sorted(group, key=natural_key):
            if patterns.match(levels[0], inner) is not None and hdf5.is_group(node := group[inner]):
                yield from below(node, posixpath.join(name, inner), levels[1:])
            else:
                others.append("/" + posixpath.join(name, inner))

    pattern = patterns.fill(pattern.strip("/"), place.parts)
    with open_hdf5(tree, path) as file, parsing(path):
        found = [(name, patterns.match(pattern, name)) for name in below(file, "", pattern.split("/"))]
    groups = [place._replace(parts={**place.parts, **parts}, group=name) for name, parts in found if parts is not None]
    if not groups:
        raise DataError(f"no group matches {pattern!r}. It has: {listing(others, 20) or 'none'}.", path, Code.MISSING)
    return groups, others


def whole_numbers(recording: Recording, origin: Origin, columns: int = 1) -> np.ndarray:
    values = np.atleast_1d(recording.node(origin).values())
    is_whole = values.dtype.kind in "iu" or (values.dtype.kind == "f" and bool((values == np.floor(values)).all()))
    if not is_whole or values.size != len(values) * columns or not ((values >= 0) & (values < 2**62)).all():
        named = origin.get("key") or origin.get("columns") or recording.file(origin)
        raise DataError(f"{named} must hold {'pairs of ' * (columns - 1)}row numbers, from 0.", code=Code.UNFIT)
    return values.astype(np.int64).reshape(len(values), columns)


def find_cuts(recording: Recording, cut: Origin) -> tuple[np.ndarray, int | None]:
    """Each episode's start and stop, and the rows that there must be, where the rule tells."""
    rule = next(rule for rule in CUTS if rule in cut)
    origin = recording.beside({}, cut[rule])
    if rule == "ranges":
        bounds, total = whole_numbers(recording, origin, 2) + np.array([0, cut.get("inclusive", False)]), None
    elif "offsets" in cut:
        lengths, starts = (whole_numbers(recording, recording.beside({}, cut[key])) for key in (rule, "offsets"))
        if len(lengths) != len(starts):
            raise DataError(f"it has {len(lengths)} lengths for {len(starts)} offsets. Repair the file.")
        bounds, total = np.hstack([starts, starts + lengths]), None
    else:
        if rule in ("lengths", "stops"):
            numbers = whole_numbers(recording, origin).ravel()
            stops = np.cumsum(numbers) if rule == "lengths" else numbers + cut.get("inclusive", False)
        else:
            values = np.atleast_1d(recording.node(origin).values())
            if values.size != len(values) or (rule != "changes" and not np.isin(values, (0, 1)).all()):
                raise DataError(f"{rule} needs one {'value' if rule == 'changes' else 'flag'} a row.", code=Code.UNFIT)
            values = values.ravel()
            is_last = values[:-1] if rule == "ends" else values[1:] if rule == "starts" else values[1:] != values[:-1]
            stops = np.r_[np.flatnonzero(is_last) + 1, len(values)]
        bounds, total = np.stack([np.r_[0, stops[:-1]], stops], 1), int(stops[-1])
    require_within("episodes", len(bounds))
    if len(empty := np.flatnonzero(bounds[:, 1] <= bounds[:, 0])):
        raise DataError(f"by its {rule}, episode {empty[0]} has no rows. Check cut, and whether it is inclusive.")
    return bounds, total
