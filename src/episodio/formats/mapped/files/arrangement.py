"""Guessing from their names which files make an episode."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from episodio.formats.mapped.files import patterns
from episodio.formats.mapped.files.numbering import NUMBER, STEP, run_patterns
from episodio.formats.mapped.files.pictures import IMAGES, VIDEOS
from episodio.formats.mapped.files.stores import ARRAYS, DOCUMENTS, TABLES, open_store
from episodio.formats.mapped.files.tree import Tree
from episodio.model.errors import catch_data_error
from episodio.model.manifest import MANIFEST_NAME
from episodio.storage.files import files_under, relative_name

ACTION = re.compile(r"(?i)(?<![a-z])(act|actions?|cmds?|commands?|commanded|targets?|ctrl|master|leader)(?![a-z])|^u$")
TIME = re.compile(
    r"(?i)(.*[/_. -])?(t|ts|time|times|stamps?|time_?stamps?|seconds|secs?)([_ (\[]+(s|sec|ms|us|ns)[)\]]?)?"
)
_KINDS = (ARRAYS, TABLES, DOCUMENTS, VIDEOS, (".npy",), IMAGES, (".txt",))  # The earlier are likelier to be episodes.
_SENSOR = r"cam|camera|view|sensor|arm|joint|gripper|robot|depth|rgb|colou?r|left|right|front|wrist|top|side|images?"
_ONE_STEP = re.compile(r"(?i)(frame|step|im|img|obs|state|t)?[_-]?[\d.]+\.(npy|npz|json)")
_SPLITS = {"train", "val", "valid", "validation", "test", "eval"}
_TOGETHER = 0.9  # The least share of a recording that all its logs cover.


class Arrangement(NamedTuple):
    episodes: str | None  # None: the source is one.
    own: list[str]  # An episode's files, as patterns from its folder. "" is the episode's own file.


def arrange(tree: Tree) -> Arrangement | None:
    if tree.is_file:
        return (
            Arrangement(None, [""]) if tree.source.name.lower().endswith(ARRAYS + TABLES + DOCUMENTS + VIDEOS) else None
        )
    units = list(_units(tree))
    if all(unit.lower().endswith(".txt") for unit in units):
        return None
    members = _likely_episodes(tree, units)
    if len(members) < 2:
        if not members[0].lower().endswith(ARRAYS) or STEP in members[0]:
            return Arrangement(None, units)
        others = [posixpath.relpath(unit, posixpath.dirname(members[0]) or ".") for unit in units if unit != members[0]]
        return Arrangement(members[0], ["", *others])
    levels = _generalised(members)
    varying = [at for at, level in enumerate(levels[:-1]) if not patterns.is_plain(level)]
    depth = len(levels) - 1 - varying[-1] if varying else 0  # From an episode's folder to its member.
    folders = [member.rsplit("/", depth)[0] for member in members]
    has_folder = depth > 0 and len(set(folders)) == len(members)
    is_folder = has_folder and (STEP in members[0] or not members[0].lower().endswith(ARRAYS))
    if not is_folder and STEP in members[0]:
        return Arrangement(None, units)
    pattern = "/".join(_named(levels[: len(levels) - depth * is_folder], folders if is_folder else members))
    names = folders if is_folder else members
    homes = folders if has_folder else [None] * len(members)
    taken = set() if is_folder else set(members)
    own = _companions(pattern, names, homes, is_folder, [unit for unit in units if unit not in taken])
    return Arrangement(pattern, [""] * (not is_folder) + own)


def _units(tree: Tree) -> Iterator[str]:
    """The data files as patterns, with one for each run of numbered files."""
    runs: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in files_under(tree.root, *(suffix for kind in _KINDS for suffix in kind)):
        folder, name = posixpath.split(relative_name(file, tree.root))
        if name.lower().endswith(IMAGES) or _ONE_STEP.fullmatch(name):
            runs[folder, NUMBER.sub("0", name)].append(name)
        elif not name.endswith(MANIFEST_NAME):
            yield patterns.escape(posixpath.join(folder, name))
    for (folder, _), names in runs.items():
        if NUMBER.search(names[0]) and not _holds_steps(tree, posixpath.join(folder, names[0])):
            yield from (posixpath.join(patterns.escape(folder), run) for run in run_patterns(names))
        elif not names[0].lower().endswith(IMAGES):
            yield from (patterns.escape(posixpath.join(folder, name)) for name in names)


def _holds_steps(tree: Tree, name: str) -> bool:
    """Whether it is an episode that is named by a number, and not one step."""
    if name.lower().endswith((".npz", ".json")):
        with catch_data_error():
            store = open_store(tree, name)
            shapes = [shape for key in store.keys[:50] if (shape := store.node(key).shape)]
            rows = [shape[0] for shape in shapes]
            return any(len(shape) > 1 and 2 * sum(abs(n - shape[0]) < 2 for n in rows) > len(rows) for shape in shapes)
    return False


def _form(name: str) -> str:
    """A number is hidden, unless it tells sensors apart."""
    return re.sub(rf"(?i)((?<![a-z])(?:{_SENSOR})[_-]?\d{{1,2}}(?!\d))|\d+", lambda found: found[1] or "0", name)


def _likely_episodes(tree: Tree, units: list[str]) -> list[str]:
    """The files of which each episode has one."""
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for unit in units:
        *folders, name = unit.split("/")
        sensors = [folder for folder in folders if re.fullmatch(rf"(?i)(({_SENSOR})[_-]?)+\d{{0,2}}", folder)]
        named = [*map(_form, folders[-1:]), name] if STEP in name else [_form(name)]  # A run goes by its folder.
        groups[(*sensors, *named)].append(unit)
    alike: dict[object, list[str]] = defaultdict(list)
    for form, members in groups.items():
        alike[(len(form) == 1 and _contents(tree, members[0])) or form] += members

    def rank(members: list[str]) -> tuple[bool, bool, int, int]:
        kind = next(at for at, suffixes in enumerate(_KINDS) if members[0].lower().endswith(suffixes))
        return len(members) < 2, STEP in members[0] or kind == len(_KINDS) - 1, kind, -len(members)

    members = min(alike.values(), key=rank)
    return members if len(members) > 1 or not members[0].lower().endswith(TABLES) else _takes(tree, units) or members


def _takes(tree: Tree, units: list[str]) -> list[str]:
    """Tables with the same columns. Those of one recording would also cover the same time, or have as many rows."""
    spans: dict[tuple[str, ...], dict[str, np.ndarray]] = defaultdict(dict)
    for unit in (unit for unit in units if unit.lower().endswith(TABLES) and not ACTION.search(unit)):
        with catch_data_error():
            table = open_store(tree, patterns.as_text(unit)).table
            assert table is not None
            time = next((name for name in table.names if TIME.fullmatch(name) and table.is_numeric(name)), None)
            spans[tuple(table.names)][unit] = table.numbers(time)[[0, -1]] if time else np.array([0, len(table)])
    for alike in sorted(spans.values(), key=len, reverse=True):
        starts, ends = np.array(list(alike.values()), float).T
        if len(alike) > 1 and ends.min() - starts.max() < _TOGETHER * (ends.max() - starts.min()):
            return list(alike)
    return []


def _contents(tree: Tree, unit: str) -> frozenset[str] | None:
    """The keys of a file that could be a whole episode. Files with the same ones are episodes, whatever their names."""
    name = patterns.as_text(unit)
    if STEP in unit or re.fullmatch(rf"(?i)(({_SENSOR})[_-]?)+\d{{0,2}}\.\w+", posixpath.basename(name)):
        return None
    with catch_data_error():
        if name.lower().endswith(ARRAYS + TABLES + DOCUMENTS):
            keys = frozenset(re.sub(r"\d+", "0", key) for key in open_store(tree, name).keys)
            return keys if name.lower().endswith(ARRAYS) or any(map(ACTION.search, keys)) else None
    return None


def _generalised(members: Sequence[str]) -> list[str]:
    """Each level as text, or with {part} for what varies in it."""
    paths = [member.split("/") for member in members]
    depth = min(map(len, paths))
    levels = ["**"] * (depth < max(map(len, paths)))
    for texts in map(set, zip(*(path[-depth:] for path in paths), strict=True)):
        if len(texts) == 1:
            levels.append(texts.pop())
            continue
        words = [re.findall(r"\{\{|\}\}|\{\*\}|\{step\}|\d+|[^\W\d_]+|.", text) for text in texts]
        start = shared_start([word[:-1] for word in words])
        end = shared_start([word[len(start) + 1 :][::-1] for word in words])[::-1]
        levels.append("".join(start) + "{part}" + "".join(end))
    return levels


def shared_start(sequences: Sequence[Sequence[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]


def _named(levels: list[str], names: Sequence[str]) -> list[str]:
    """The last part is the episode. A level that repeats another's values has its name."""
    named, seen = list(levels), dict[tuple[str, ...], str]()
    for at in (at for at in reversed(range(len(levels))) if "{part}" in levels[at]):
        found = (patterns.match(levels[at], patterns.as_text(name.split("/")[at - len(levels)])) for name in names)
        values = tuple(parts["part"] if parts else "" for parts in found)
        is_wordy = not any(re.search(r"\d", value) for value in values)
        wishes = ["split"] * (set(values) <= _SPLITS) + ["episode"] + ["task"] * is_wordy + ["session", f"part_{at}"]
        name = seen.setdefault(values, next(wish for wish in wishes if wish not in seen.values()))
        named[at] = levels[at].replace("{part}", f"{{{name}}}")
    return named


def _companions(
    pattern: str, names: list[str], homes: Sequence[str | None], is_folder: bool, units: list[str]
) -> list[str]:
    """The first episode's files, in a spelling that also finds the last one's."""
    first, last = (patterns.match(pattern, patterns.as_text(name)) or {} for name in (names[0], names[-1]))
    starts = [name if is_folder else posixpath.dirname(name) for name in (names[0], names[-1])]
    known, found = set(units), []
    for unit in units:
        relative = posixpath.relpath(unit, starts[0] or ".")
        is_within = homes[0] is not None and unit.startswith(f"{homes[0]}/")
        spellings = [relative] * is_within + list(_with_parts(relative, first))
        for spelling in spellings:
            other = posixpath.normpath(posixpath.join(starts[1], patterns.fill(spelling, last)))
            if other in known and other != unit:
                found.append(spelling)
                break
        else:
            if is_within:
                loose = posixpath.join(
                    posixpath.dirname(relative), re.sub(r"\d[\w.-]*(?=\.)", "*", unit.split("/")[-1])
                )
                found.append(relative if STEP in relative else loose)
    return list(dict.fromkeys(found))


def _with_parts(name: str, parts: dict[str, str]) -> Iterator[str]:
    def places(part: str, text: str) -> list[re.Match[str]]:
        return list(re.finditer(rf"(?<![\d{{]){re.escape(patterns.escape(parts[part]))}(?![\d}}])", text))

    found = places("episode", name) if "episode" in parts else []
    for chosen in filter(None, (found[-1:], found, found[:1])):
        text = name
        for place in reversed(chosen):
            text = f"{text[: place.start()]}{{episode}}{text[place.end() :]}"
        yield text
        for part in parts.keys() - {"episode"}:
            for place in places(part, text)[:1]:
                text = f"{text[: place.start()]}{{{part}}}{text[place.end() :]}"
        yield text
