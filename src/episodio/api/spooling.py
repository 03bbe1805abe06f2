"""Episodes that can be had only once, kept on the disk so that the engine can read them as a dataset."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from episodio.containers.npz import NpzFile, write_npz
from episodio.engine.destination import require_makeable
from episodio.engine.staging import busy
from episodio.model.columns import Column, Computed
from episodio.model.episode import Episode
from episodio.model.schema import Field, Schema, array_dtype
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.locks import exclusive_lock
from episodio.storage.remote import is_remote
from episodio.storage.workspace import temporary_folder


class Spool:
    """One compressed .npz an episode, whose members are numbered, since a key may be any text."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lengths: list[int] = []
        self._splits: list[str] = []
        self._endings: list[str] = []

    def add(self, episode: Episode, schema: Schema) -> None:
        arrays: list[Column] = [episode.columns[key] for key in schema.fields]
        arrays += [np.asarray(episode.attributes[key]) for key in schema.attributes]
        write_npz(self._folder / f"{len(self._lengths)}.npz", {str(at): array for at, array in enumerate(arrays)})
        self._lengths.append(len(episode))
        self._splits.append(episode.split)
        self._endings.append(episode.ending)

    def view(self, schema: Schema, protected: Iterable[Path]) -> View:
        """`protected` are the files of the datasets that the episodes came from."""
        count, reader = len(self._lengths), _SpoolReader(self._folder, schema, _Protected(protected))
        table = EpisodeTable.of(
            count, start=np.arange(count), length=self._lengths, split=self._splits, ending=self._endings
        )
        return View.of(reader, replace(schema, format=reader.format, hints={}), table)


class _Protected(list[Path]):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Protected, ()  # Only the driver asks for them, and there may be many.


@dataclass
class _SpoolReader:
    folder: Path
    schema: Schema
    protected: list[Path]
    path: Path = Path("<episodes>")
    format: str = "python"

    def read(self, ref: EpisodeRef) -> Episode:
        file, fields = NpzFile(self.folder / f"{ref.start}.npz"), self.schema.fields
        columns = {key: _widened(file.column(str(at)), spec) for at, (key, spec) in enumerate(fields.items())}
        attributes: Mapping[str, np.ndarray] = {
            key: file.array(str(at)).astype(array_dtype(spec.dtype))[()]
            for at, (key, spec) in enumerate(self.schema.attributes.items(), len(fields))
        }
        return Episode(columns, attributes)

    def file_of(self, ref: EpisodeRef) -> Path:
        return self.path

    def source_files(self) -> list[Path]:
        return self.protected

    def require_complete(self) -> None:
        pass


def _widened(column: Column, spec: Field) -> Column:
    """For whole numbers in a field that other episodes showed to hold fractions."""
    if column.dtype == array_dtype(spec.dtype):
        return column
    return Computed(column, lambda rows: np.asarray(rows, spec.dtype), spec.fixed_shape, spec.dtype)


@contextmanager
def spooling(output: Path) -> Iterator[Spool]:
    """Beside the output, where there is known to be room. What a killed run left there is cleared by the next."""
    with ExitStack() as stack:
        try:
            folder = None if is_remote(output) else stack.enter_context(_folder_beside(output))
        except PermissionError:  # As when the output is a mounted volume.
            folder = None
        yield Spool(
            folder or Path(stack.enter_context(TemporaryDirectory(prefix="episodio-spool-", dir=temporary_folder())))
        )


@contextmanager
def _folder_beside(output: Path) -> Iterator[Path]:
    output = output.resolve()
    require_makeable(output)
    root = output.parent / f".{output.name}.episodio-spool"
    made, folder = [parent for parent in root.parents if not parent.exists()], root / "episodes"
    root.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(exclusive_lock(root / "lock"))
        except (BlockingIOError, FileNotFoundError):
            raise busy(output) from None
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            stack.close()
            with suppress(OSError):
                (root / "lock").unlink()
                for empty in (root, *made):
                    empty.rmdir()
