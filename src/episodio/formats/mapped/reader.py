"""The format that --map selects. It hands the mapping to the kind of source that the mapping is about."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name

from episodio.formats.base.reader import Reader
from episodio.formats.mapped.kind import KindReader, Survey
from episodio.formats.mapped.mapping import Document
from episodio.model.errors import UsageError
from episodio.model.manifest import Manifest
from episodio.model.view import View
from episodio.options.formats import MapOptions

KINDS = ("files.reader:FilesReader", "bags:BagReader")


def _kinds(names: tuple[str, ...] = KINDS) -> Iterator[type[KindReader]]:
    return (resolve_name(f"{__package__}.{name}") for name in names)


def surveyed(path: Path) -> tuple[type[KindReader], Survey] | None:
    """Bags are asked first, since any folder holds files."""
    return next(((kind, survey) for kind in _kinds(KINDS[::-1]) if (survey := kind.survey(path))), None)


class MappedReader(Reader):
    format = "mapped"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return False

    @classmethod
    def open(cls, path: Path, options: MapOptions, manifest: Manifest | None) -> View:
        if options.map is None:
            raise UsageError(f"The format mapped needs --map FILE. `episodio map {path} -o mapping.toml` drafts one.")
        document = Document(options.map)
        kind = next((kind for kind in _kinds() if document.uses(kind.syntax)), None)
        if kind is None:  # Every entry is mistaken, so the source says which keys to suggest.
            kind = found[0] if (found := surveyed(path)) else next(_kinds())
        return kind.open_mapped(path, document.parse(kind.syntax), options)
