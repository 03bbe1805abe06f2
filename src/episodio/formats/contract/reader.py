"""What a format implements in order to be read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.model.episode import Episode
from episodio.model.manifest import Manifest
from episodio.model.options import ReadOptions
from episodio.model.table import EpisodeRef
from episodio.model.view import View
from episodio.storage.files import has_suffix


class Reader(ABC):
    """Travels with every task, so it is small, pickles as a location, and is shared by threads."""

    format: ClassVar[str]
    stores_splits: ClassVar[bool] = False

    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    @abstractmethod
    def detect(cls, path: Path) -> bool:
        """Whether this very file or folder is such a dataset, going by its contents."""

    @classmethod
    @abstractmethod
    def files(cls, path: Path) -> list[Path]:
        """The dataset's own files that exist: what must not be written over, and what --overwrite removes."""

    @classmethod
    def derived_files(cls, path: Path) -> list[Path]:
        """Caches that other programs leave in the dataset. They go when it is replaced."""
        return []

    @classmethod
    @abstractmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        """Finds the schema and the episodes, reading as little as it can. The engine applies the manifest after."""

    @abstractmethod
    def read(self, ref: EpisodeRef) -> Episode:
        """The rows as stored, in lazy columns where reading costs anything."""

    def file_of(self, ref: EpisodeRef) -> Path:
        return self.path / ref.file if ref.file else self.path

    def source_files(self) -> list[Path]:
        files = self.files(self.path)
        if not any(has_suffix(file, ".hdf5", ".h5", ".hdf") for file in files):
            return files
        from episodio.containers.hdf5_links import linked_files

        return [*files, *linked_files(files)]

    def require_complete(self) -> None:  # noqa: B027
        """Raises if files that the metadata lists are missing. Such a dataset can be described, but not read."""

    def stored_statistics(self) -> Mapping[str, Mapping[str, Any]]:
        """For `check`: those on which training normalises, by field and then by min, max, mean and std."""
        return {}

    def stored_timestamps(self, ref: EpisodeRef) -> np.ndarray | None:
        """For `check`: each row's time, where the format stores one that is not a field."""
        return None


def stored_reader(view: View, source: int = 0) -> Reader:
    """Of a view that was opened from files, unlike one of episodes that Python code made."""
    reader = view.sources[source].reader
    assert isinstance(reader, Reader)
    return reader
