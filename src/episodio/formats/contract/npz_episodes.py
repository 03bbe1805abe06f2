"""The base of formats that keep each episode in an .npz file."""

import re
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.containers.npz import NpzFile, write_npz
from episodio.formats.contract.reader import Reader
from episodio.formats.contract.sampling import first_sound, prevailing, schema_form, unread_files
from episodio.formats.contract.writer import Batch, Writer
from episodio.model.episode import DEFAULT_SPLIT, Episode, ending_from_flags
from episodio.model.errors import DataError, UsageError, blame
from episodio.model.manifest import MANIFEST_NAME, Manifest
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import Field, Schema, dtype_name
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.files import entries, files_in, relative_name
from episodio.storage.workspace import Workspace

_SPLIT_FOLDER = re.compile(r"(train|val|valid|validation|test|eval)(?:_episodes|_eps)?")


def split_folders(path: Path) -> dict[Path, str]:
    """The subfolders that are splits: those with the usual names, or any in a folder that we wrote."""
    folders = entries(path)[1]
    is_ours = (path / MANIFEST_NAME).exists()
    found = {f: match[1] for f in folders if (match := _SPLIT_FOLDER.fullmatch(f.name))}
    if is_ours and not files_in(path, ".npz"):
        found = {folder: folder.name for folder in folders if not (folder / MANIFEST_NAME).exists()}
    return dict(sorted(found.items(), key=lambda item: item[1] != DEFAULT_SPLIT))


class NpzReader(Reader):
    stores_splits = True

    def __init__(self, path: Path, schema: Schema) -> None:
        super().__init__(path)
        self.schema = schema

    @classmethod
    @abstractmethod
    def recognises(cls, sample: NpzFile) -> bool: ...

    @classmethod
    @abstractmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema: ...

    @classmethod
    def form_of(cls, schema: Schema) -> Hashable:
        """Equal for files that can be read as one dataset."""
        return schema_form(schema)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [file for folder in (path, *split_folders(path)) for file in files_in(folder, ".npz")]

    @classmethod
    def detect(cls, path: Path) -> bool:
        files = [file for file in cls.files(path) if file.name.lower().endswith(".npz")]
        return bool(files) and first_sound(files, lambda file: cls.recognises(NpzFile(file)))

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        files = cls.files(path)
        return cls.over(path, files, manifest, by_vote=True).noting(*unread_files(path, [".npz"], files))

    @classmethod
    def over(cls, path: Path, files: Sequence[Path], manifest: Manifest | None = None, by_vote: bool = False) -> View:
        """The dataset of just these files, in this order. `by_vote`: a first file unlike the next is the odd one."""
        if not files:
            raise DataError("there are no .npz files here. Check the path.", path)

        def describe(file: Path) -> Schema:
            with blame(file):
                return cls.schema_of(NpzFile(file), manifest)

        schema, splits = prevailing(files, describe, cls.form_of if by_vote else None), split_folders(path)
        table = EpisodeTable.of(
            len(files),
            file=[relative_name(file, path) for file in files],
            split=[splits.get(file.parent, DEFAULT_SPLIT) for file in files],
            name=[file.stem for file in files],
        )
        return View.of(cls(path, schema), schema, table)

    def read(self, ref: EpisodeRef) -> Episode:
        episode = self.episode_of(NpzFile(self.file_of(ref)))
        return replace(episode, ending=ending_from_flags(episode.columns, self.schema))

    def episode_of(self, file: NpzFile) -> Episode:
        own = [key for key, header in file.headers.items() if key in self.schema.attributes or not header.shape]
        columns = {key: self.column_of(file, key) for key in file.headers if key not in own}
        return Episode(columns, {key: file.array(key)[()] for key in own})

    def column_of(self, file: NpzFile, key: str) -> Any:
        return file.column(key)


def schema_by_names(sample: NpzFile, attributes: Sequence[str]) -> Schema:
    fields, own = {}, {}
    for key, header in sample.headers.items():
        if key in attributes:
            own[key] = infer_field(key, Field(dtype_name(header.dtype), header.shape), unnamed=None)
        else:
            fields[key] = infer_field(key, Field(dtype_name(header.dtype), header.shape[1:]))
    if not fields:
        raise DataError("it holds no array with a row for each step, so it is not an episode.")
    return Schema(fields, own)


class NpzWriter(Writer):
    stores_splits = True
    always_split_folders: ClassVar[bool] = False

    def adapt(self, view: View) -> View:
        splits = view.table.split_counts()
        self._split_folders = self.always_split_folders or set(splits) != {DEFAULT_SPLIT}
        if unfit := [split for split in splits if not re.fullmatch(r"\w[\w.\- ]*", split)]:
            raise UsageError(f"The split name {unfit[0]!r} cannot be a folder's name.")
        return view

    @abstractmethod
    def file_name(self, number: int, episode: Episode) -> str: ...

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        for number, episode in enumerate(episodes, batch.first_episode):
            self.write_episode(number, episode, work)

    def write_episode(self, number: int, episode: Episode, work: Workspace) -> None:
        folder = f"{episode.split}/" if self._split_folders else ""
        arrays = {key: episode.columns[key] for key in self.schema.fields}
        for key, spec in self.schema.attributes.items():
            arrays[key] = np.asarray(episode.attributes[key], spec.dtype if spec.is_numeric else object)
        with work.output(folder + self.file_name(number, episode)) as path:
            write_npz(path, arrays)
