"""What a format implements in order to be read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.model.episode import EpisodeData
from episodio.model.inventory import Item
from episodio.model.manifest import Manifest
from episodio.model.table import EpisodeRef
from episodio.model.view import View
from episodio.storage.files import has_suffix

# The code of a note on numbers that mislead the format's own loader. Converting gets round it; `check` fails on it.
BOOKKEEPING = "bookkeeping"


class Reader(ABC):
    """Travels with every task, so it is small, pickles as a location, and is shared by threads."""

    format: ClassVar[str]
    stores_splits: ClassVar[bool] = False
    has_own_lengths: ClassVar[bool] = False  # Each column of an episode, so observations may have one row more.

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @abstractmethod
    def detect(cls, path: Path) -> bool:
        """Whether this very file or folder is such a dataset, going by its contents."""

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        """The dataset's own files that exist: what must not be written over, and what --overwrite removes."""
        return [path]

    @classmethod
    def derived_files(cls, path: Path) -> list[Path]:
        """Caches that other programs leave in the dataset. They go when it is replaced."""
        return []

    @classmethod
    @abstractmethod
    def open(cls, path: Path, options: Any, manifest: Manifest | None) -> View:
        """Finds the schema and the episodes, reading as little as it can. The engine applies the manifest after.

        `options` are the `read_options` of its Format.
        """

    @abstractmethod
    def read(self, ref: EpisodeRef) -> EpisodeData:
        """The rows as stored, in lazy columns where reading costs anything."""

    def file_of(self, ref: EpisodeRef) -> Path:
        return self.path / ref.file if ref.file else self.path

    def source_files(self) -> list[Path]:
        files = self.files(self.path)
        if not any(has_suffix(file, ".hdf5", ".h5", ".hdf") for file in files):
            return files
        from episodio.containers.hdf5_confined import linked_files

        return [*files, *linked_files(files)]

    def left(self) -> Iterable[Item]:
        """What the dataset's own files hold that is neither read nor carried. An episode has its own in `left`.

        Other files in its folder are the engine's affair.
        """
        return ()

    def declarations(self) -> Mapping[str, Mapping[str, Any]]:
        """What a trip within the format must keep beyond the schema, as JSON values: by field, or "" for the whole."""
        return {}

    def require_complete(self) -> None:  # noqa: B027
        """Raises if files that the metadata lists are missing. Such a dataset can be described, but not read."""

    def stored_statistics(self) -> Mapping[str, Mapping[str, Any]]:
        """For `check`: those on which training normalises, by field and then by min, max, mean and std."""
        return {}

    def loader_faults(self, ref: EpisodeRef) -> Iterable[tuple[str, str]]:
        """For `check`: BOOKKEEPING faults that cost too much to look for on each read, as a field and its fault."""
        return ()

    def stored_timestamps(self, ref: EpisodeRef) -> np.ndarray | None:
        """For `check`: each row's time, where the format stores one that is not a field."""
        return None


def stored_reader(view: View, source: int = 0) -> Reader:
    """Of a view that was opened from files, unlike one of episodes that Python code made."""
    reader = view.sources[source].reader
    assert isinstance(reader, Reader)
    return reader
