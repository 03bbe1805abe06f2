"""The files of a source, by their names within it. Every path that a mapping reaches is made here."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from episodio.formats.mapped.files import patterns
from episodio.model.errors import Code, DataError, listing
from episodio.storage.cache import LruCache
from episodio.storage.files import entries, natural_key, relative_name, walk

Found = tuple[str, dict[str, str]]  # A name, and the parts that it gave.


class Tree:
    """`is_trusted`: the mapping is one that ships. It follows links, as any format does, and looks beside a source."""

    def __init__(self, source: Path, is_trusted: bool = False) -> None:
        self.source, self.is_trusted, self.is_file = source, is_trusted, source.is_file()
        self.root = source.parent if self.is_file else source
        self.parsed = LruCache(4)  # Tables and JSON, which many episodes may share.
        self._real = source.resolve()

    def path(self, name: str) -> Path:
        return self.confined(self.root / name if name else self.root)

    def confined(self, path: Path) -> Path:
        if not (self.is_trusted or path.resolve().is_relative_to(self._real)):
            problem = "it lies outside the source, or is a link that leads there. Copy it in, or name the folder above."
            raise DataError(problem, path, Code.UNFIT)
        return path

    def named_in(self, file: str, name: str) -> str:
        """For a name that a file holds. It starts from that file's folder."""
        joined = _normal(posixpath.dirname(file), name.replace("\\", "/"))
        if _leaves(joined) or re.search(r"\0|^[A-Za-z]:", name):
            raise DataError(f"the path {name!r} leads outside the source. Make it relative.", self.root / file)
        return joined

    def find(self, folder: str, pattern: str, numbered: bool = False) -> list[Found]:
        """The files and folders that match, in natural order."""
        whole = _normal(patterns.escape(folder), pattern)
        if _leaves(whole) and not (self.is_trusted or self.is_file):
            raise DataError(f"{pattern!r} leads outside the source. Name the folder above it as SRC.", code=Code.UNFIT)
        if self.is_file and not self.is_trusted:
            names = [self.source.name]
        else:
            names = list(dict.fromkeys(self._candidates("", whole.split("/") if whole else [])))
        found = ((name, patterns.match(whole, name, numbered)) for name in names)
        return sorted(((name, parts) for name, parts in found if parts is not None), key=lambda f: natural_key(f[0]))

    def _candidates(self, name: str, levels: list[str]) -> Iterator[str]:
        here = self.root / name if name else self.root
        if not levels:
            yield from [name] * here.exists()
        elif patterns.is_plain(levels[0]) and (levels[1:] or (here / patterns.as_text(levels[0])).exists()):
            yield from self._candidates(posixpath.join(name, patterns.as_text(levels[0])), levels[1:])
        elif "**" in levels[0]:
            for _, files, folders in walk(here):
                yield from (posixpath.join(name, relative_name(path, here)) for path in (*files, *folders))
        else:
            files, folders = entries(here)
            for path in folders if levels[1:] else (*files, *folders):
                if not levels[1:]:
                    yield posixpath.join(name, path.name)
                elif patterns.match(levels[0], path.name) is not None:
                    yield from self._candidates(posixpath.join(name, path.name), levels[1:])

    def absent(self, folder: str, pattern: str) -> DataError:
        """Says what there is instead, in the deepest folder that the pattern surely names."""
        if self.is_file and not self.is_trusted:
            problem = f"nothing matches {pattern!r}, as the source is one file. Name its folder as SRC."
            return DataError(problem, code=Code.MISSING)
        here = self.root
        for level in _normal(patterns.escape(folder), pattern).split("/")[:-1]:
            if not (patterns.is_plain(level) and (here / patterns.as_text(level)).is_dir()):
                break
            here = here / patterns.as_text(level)
        return DataError(f"nothing matches {pattern!r}. {self.contents(here)}", code=Code.MISSING)

    def contents(self, folder: Path) -> str:
        """As a sentence."""
        files, folders = entries(self.confined(folder))
        has = listing([*(f"{inner.name}/" for inner in folders), *(file.name for file in files)], 12) or "nothing"
        return f"{folder} has: {has}."


def _normal(folder: str, name: str) -> str:
    joined = posixpath.normpath(posixpath.join(folder, name))
    return "" if joined == "." else joined


def _leaves(name: str) -> bool:
    return name.startswith("/") or name.split("/")[0] == ".."
