"""The base of formats that keep each episode in an .npz file."""

import re
from abc import abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from episodio.containers.npz import NpzFile, write_npz
from episodio.formats.base.appending import Series, require_files_as_stored, require_fit
from episodio.formats.base.detect import first_valid, majority, schema_form, unread_files
from episodio.formats.base.reader import Reader
from episodio.formats.base.writer import Batch, Job
from episodio.model.columns import column_or_error
from episodio.model.episode import DEFAULT_SPLIT, EpisodeData, ending_from_flags
from episodio.model.errors import Code, DataError, UsageError, parsing
from episodio.model.manifest import MANIFEST_NAME, Manifest
from episodio.model.schema import Field, Schema, dtype_name, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.io import ReadOptions
from episodio.storage.files import entries, files_in, relative_name
from episodio.storage.workspace import Workspace

_EPISODES = Series("episode_", 6)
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
    stores_splits = has_own_lengths = True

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
        return bool(files) and first_valid(files, lambda file: cls.recognises(NpzFile(file)))

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        files = cls.files(path)
        return cls.over(path, files, manifest, by_vote=True).with_notes(*unread_files(path, [".npz"], files))

    @classmethod
    def over(cls, path: Path, files: Sequence[Path], manifest: Manifest | None = None, by_vote: bool = False) -> View:
        """The dataset of just these files, in this order. `by_vote`: a first file unlike the next is the odd one."""
        if not files:
            raise DataError("there are no .npz files here. Check the path.", path)

        def describe(file: Path) -> Schema:
            with parsing(file):
                return cls.schema_of(NpzFile(file), manifest)

        schema, splits = majority(files, describe, cls.form_of if by_vote else None), split_folders(path)
        table = EpisodeTable.of(
            len(files),
            file=[relative_name(file, path) for file in files],
            split=[splits.get(file.parent, DEFAULT_SPLIT) for file in files],
            name=[file.stem for file in files],
        )
        return View.of(cls(path, schema), schema, table)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        episode = self.episode_of(NpzFile(self.file_of(ref)))
        return replace(episode, ending=ending_from_flags(episode.columns, self.schema))

    def episode_of(self, file: NpzFile) -> EpisodeData:
        own = [key for key, header in file.headers.items() if key in self.schema.attributes or not header.shape]
        columns = {key: column_or_error(key, self.column_of, file, key) for key in file.headers if key not in own}
        return EpisodeData(columns, {key: file.value(key) for key in own})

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


def needs_split_folders(view: View) -> bool:
    splits = view.table.split_counts()
    if unfit := [split for split in splits if not re.fullmatch(r"\w[\w.\- ]*", split)]:
        raise UsageError(f"The split name {unfit[0]!r} cannot be a folder's name.")
    return set(splits) != {DEFAULT_SPLIT}


@dataclass(frozen=True)
class NpzJob(Job):
    split_folders: bool
    series: Series = field(default=_EPISODES, kw_only=True)
    folders: Mapping[str, str] = field(default_factory=dict, kw_only=True)  # By split, those that a destination has.

    def file_name(self, number: int, episode: EpisodeData) -> str:
        return f"{self.series.name(number)}.npz"

    def following(self, view: View, existing: View) -> Self:
        """The job whose files go beside the destination's, and after them in order."""
        root, table = existing.sources[0].reader.path, existing.table.columns
        files, places = table["file"].tolist(), split_folders(root)
        if len(set(files)) < len(files) or any(table["detail"]):
            raise DataError("its files are not one episode each. Use `episodio merge`.", root, Code.UNFIT)
        require_files_as_stored(existing)
        require_fit(view, existing)
        folders = {split: file[: file.rfind("/") + 1] for split, file in zip(table["split"], files, strict=True)}
        # Beside a manifest any folder is a split, unless there are episodes at the top.
        if files_in(root, ".npz"):
            for split in view.table.split_counts().keys() - folders.keys():
                if not _SPLIT_FOLDER.fullmatch(split):
                    raise UsageError(f"{root} has no folders for splits, so it can gain val or test, but not {split}.")
        elif strays := [f for f in entries(root)[1] if f not in places and files_in(f, ".npz")]:
            raise UsageError(f"{strays[0]} would be taken for a split after an append. Move it away.")
        return replace(self, split_folders=True, series=self.series.after(files), folders=folders)

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        for number, episode in enumerate(episodes, batch.first_episode):
            self.write_episode(number, episode, work)

    def write_episode(self, number: int, episode: EpisodeData, work: Workspace) -> None:
        folder = self.folders.get(episode.split, f"{episode.split}/" if self.split_folders else "")
        arrays = {key: episode.columns[key] for key in self.schema.fields}
        for key, spec in self.schema.attributes.items():
            arrays[key] = np.asarray(episode.attributes[key], spec.dtype if spec.is_numeric else object)
        with work.output(folder + self.file_name(number, episode)) as path:
            write_npz(path, arrays)
