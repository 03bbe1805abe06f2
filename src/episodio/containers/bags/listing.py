"""Which files in a folder are bags, and which of those are parts of one recording."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from episodio.containers.bags.decoding import Definitions
from episodio.containers.bags.file import WRAPPED, BagFile
from episodio.containers.bags.mcap_file import McapFile
from episodio.containers.bags.ros1_file import Ros1File
from episodio.containers.bags.sqlite_file import SqliteFile, write_ahead_log
from episodio.model.errors import UsageError, catch_data_error, parsing, parsing_metadata
from episodio.storage.files import entries, files_under, has_suffix, read_bytes, relative_name, walk
from episodio.storage.remote import exists

_CONTAINERS: dict[str, type[BagFile]] = {
    ".bag": Ros1File,
    ".bag.active": Ros1File,
    ".mcap": McapFile,
    ".db3": SqliteFile,
}
_SUFFIXES = {suffix + wrapped: kind for suffix, kind in _CONTAINERS.items() for wrapped in ("", *WRAPPED)}
_METADATA = "metadata.yaml"
_NUMBERED = re.compile(r"(.*?)_?(?:\d{4}(?:-\d\d){5})?_(\d+)")  # rosbag puts each part's own time in its name.
_COUNTS_EPISODES = re.compile(r"(?i)(^|[^a-z])(ep|episode|demo|take|run|trial|traj|trajectory|rollout)$")
_SEAM = 250_000_000  # Nanoseconds. No recorder is stopped and started again within them.


class Bag(NamedTuple):
    """The files of one recording."""

    name: str  # Its folder or its first file, within the source.
    files: tuple[Path, ...]
    metadata: Path | None = None
    missing: tuple[str, ...] = ()  # What the metadata lists, and the folder lacks. `files` stop before it.

    def own_files(self) -> list[Path]:
        logs = [log for file in self.files if has_suffix(file, ".db3") and exists(log := write_ahead_log(file))]
        return [*self.files, *logs, *filter(None, [self.metadata])]


def _suffix(path: Path) -> str:
    return next((suffix for suffix in _SUFFIXES if has_suffix(path, suffix)), "")


def _stem(path: Path) -> str:
    return path.name[: len(path.name) - len(_suffix(path))]


def open_bag_file(path: Path) -> BagFile:
    with parsing_metadata(path):
        return _SUFFIXES[_suffix(path)](path)


def read_metadata(path: Path) -> dict[str, Any]:
    """rosbag2's. Another program's file of that name gives nothing."""
    from ruamel.yaml import YAML

    if b"rosbag2_bagfile_information" not in (text := read_bytes(path)):
        return {}
    with parsing_metadata(path):
        return dict(YAML(typ="safe").load(text)["rosbag2_bagfile_information"] or {})


def find_bags(path: Path, join: bool | None = None) -> list[Bag]:
    """`join`: whether numbered files that no metadata lists are one recording. By default, their times tell."""
    if path.is_file():
        return [Bag("", (path,))] if _suffix(path) else []
    return [bag for folder, files, _ in walk(path) for bag in _bags_in(folder, files, path, join)]


def _bags_in(folder: Path, files: list[Path], root: Path, join: bool | None) -> Iterator[Bag]:
    names = {file.name for file in files}
    # Reindexing leaves the original beside the bag, and playing a compressed bag leaves it unpacked.
    copies = {f"{name[:-4]}.orig.bag" for name in names} | {name + wrapped for name in names for wrapped in WRAPPED}
    found = {file.name: file for file in files if _suffix(file) and file.name not in copies}
    if _METADATA in names and (listed := _listed_files(folder / _METADATA)):
        # The bag may have been unpacked since.
        parts = [found.pop(name, None) or found.pop(PurePosixPath(name).stem, None) for name in listed]
        if not any(parts) and len(listed) == len(found) == 1:  # It was renamed.
            parts = [found.popitem()[1]]
        present = [at for at, part in enumerate(parts) if part]
        run = sum(at == present[0] + step for step, at in enumerate(present))
        there = tuple(filter(None, parts))
        missing = tuple(name for name, part in zip(listed, parts, strict=True) if not part)
        yield Bag(relative_name(folder, root), there[:run], folder / _METADATA, missing)
    runs: list[list[Path]] = []
    for file in found.values():
        if runs and join is not False and _goes_on(runs[-1][-1], file, join):
            runs[-1].append(file)
        else:
            runs.append([file])
    yield from (Bag(relative_name(parts[0], root), tuple(parts)) for parts in runs)


def _listed_files(metadata: Path) -> list[str]:
    """None if it is damaged: the files can be read without it."""
    with catch_data_error(), parsing(metadata):
        names = read_metadata(metadata).get("relative_file_paths")
        return [PurePosixPath(str(name)).name for name in names] if isinstance(names, list) else []
    return []


def _goes_on(earlier: Path, later: Path, join: bool | None) -> bool:
    first, second = (_NUMBERED.fullmatch(_stem(file)) for file in (earlier, later))
    if not (first and second and first[1] == second[1] and int(first[2]) + 1 == int(second[2])):
        return False
    if (kind := _SUFFIXES[_suffix(later)]) is not _SUFFIXES[_suffix(earlier)]:
        return False
    is_recorders_name = kind is not Ros1File and first[1] == later.parent.resolve().name
    if join or (_COUNTS_EPISODES.search(first[1]) and not is_recorders_name):
        return bool(join)
    with catch_data_error():
        before, after = _span(earlier), _span(later)
        if before and after:
            return before[0] < after[0] and abs(after[0] - before[1]) < min(_SEAM, before[1] - before[0])
    return is_recorders_name


def _span(path: Path) -> tuple[int, int] | None:
    file = open_bag_file(path)
    with parsing(path):
        file.count_messages()
    return file.span


def find_definitions(source: Path, folder: Path | None = None) -> list[Path]:
    """The .msg files within the source, or beside it if it is a file; then those in the user's folder."""
    own = files_under(source, ".msg") if source.is_dir() else entries(source.parent)[0]
    given = files_under(folder, ".msg") if folder else []
    if folder and not given:
        raise UsageError(f"--msg names {folder}, which holds no .msg files. Check the path.")
    return [file for file in (*own, *given) if has_suffix(file, ".msg")]


def read_definitions(files: list[Path]) -> Definitions:
    """PACKAGE/msg/NAME.msg defines that package's type. Where the package is unknown, the name alone must do."""
    texts = {}
    for file in files:
        with parsing(file):
            text = read_bytes(file).decode("utf-8-sig", "replace").replace("\r\n", "\n")
        folder = file.absolute().parent
        package = folder.parent.name if folder.name == "msg" else folder.name
        texts[f"{package}/msg/{file.stem}"] = text
        # Files of one name that differ can stand for no other package's type.
        texts[file.stem] = text if texts.get(file.stem, text) == text else ""
    return tuple((name, text) for name, text in texts.items() if text or "/" in name)
