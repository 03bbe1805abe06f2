"""Episodes that can be had only once, kept on the disk so that the engine can read them as a dataset."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from episodio.api.passing import can_pass
from episodio.codecs.frames import EncodedFrames, as_files
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.track import whole
from episodio.codecs.video.writing import copy_video
from episodio.containers.npz import NpzFile, write_npz
from episodio.engine.destination import require_makeable
from episodio.engine.staging import staging_path
from episodio.model.columns import Column, Computed
from episodio.model.episode import EpisodeData
from episodio.model.inventory import Item
from episodio.model.notes import Note
from episodio.model.schema import Field, Schema, array_dtype
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.storage.backends import storage_of
from episodio.storage.locks import locked_folder


class Spool:
    """One compressed .npz an episode, whose members are numbered, since a key may be any text.

    Video that can be copied lies beside it, as an .mp4 for each camera, and what its reader noted as a .json.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lengths: list[int] = []
        self._splits: list[str] = []
        self._endings: list[str] = []

    def add(self, episode: EpisodeData, schema: Schema) -> None:
        arrays: list[Column] = [
            _packed(episode.columns[key], spec, _video_path(self._folder, len(self._lengths), at))
            for at, (key, spec) in enumerate(schema.fields.items())
        ]
        arrays += [np.asarray(episode.attributes[key]) for key in schema.attributes]
        write_npz(self._folder / f"{len(self._lengths)}.npz", {str(at): array for at, array in enumerate(arrays)})
        if episode.notes or episode.left:
            noted = {"notes": [inherited(note).to_json() for note in episode.notes], "left": episode.left}
            (self._folder / f"{len(self._lengths)}.json").write_text(json.dumps(noted))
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


def inherited(note: Note) -> Note:
    """Under a code of its own: writers take back notes on what they fetch from a source, and a spool has none."""
    if note.code in ("sound", "rotation"):  # These lie in the video that it copies.
        return note
    return Note(note.kind, f"source-{note.code}", note.field, note.template, **dict(note.data))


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

    def read(self, ref: EpisodeRef) -> EpisodeData:
        file, fields = NpzFile(self.folder / f"{ref.start}.npz"), self.schema.fields
        columns = {
            key: _unpacked(file, str(at), spec, ref.length, _video_path(self.folder, ref.start, at))
            for at, (key, spec) in enumerate(fields.items())
        }
        attributes: Mapping[str, np.ndarray] = {
            key: file.array(str(at)).astype(array_dtype(spec.dtype))[()]
            for at, (key, spec) in enumerate(self.schema.attributes.items(), len(fields))
        }
        if not (path := self.folder / f"{ref.start}.json").exists():
            return EpisodeData(columns, attributes)
        noted = json.loads(path.read_text())
        left, notes = tuple(Item(*item) for item in noted["left"]), tuple(map(Note.from_json, noted["notes"]))
        return EpisodeData(columns, attributes, left=left, notes=notes)

    def file_of(self, ref: EpisodeRef) -> Path:
        return self.path

    def source_files(self) -> list[Path]:
        return self.protected

    def require_complete(self) -> None:
        pass


def _video_path(folder: Path, episode: int, member: int) -> Path:
    return folder / f"{episode}-{member}.mp4"


def _packed(column: Column, spec: Field, video: Path) -> Column:
    """Image files go end to end, after their sizes."""
    is_video = spec.encoding == "video" and can_pass(column)
    if is_video and isinstance(column, VideoFrames) and (span := column.copyable_span()):
        copy_video(video, [span], span.track.fps or 1)
        return np.zeros(0, np.uint8)
    if spec.encoding in (None, "video"):
        return column
    files = as_files(column, "png")
    return np.frombuffer(b"".join([np.array(list(map(len, files)), "<i8").tobytes(), *files]), np.uint8)


def _unpacked(file: NpzFile, member: str, spec: Field, length: int, video: Path) -> Column:
    def files() -> list[bytes]:
        content = file.array(member)
        return [
            part.tobytes() for part in np.split(content[8 * length :], content[: 8 * length].view("<i8").cumsum()[:-1])
        ]

    if spec.encoding == "video" and video.exists():
        return VideoFrames(partial(whole, video, length), length, spec.fixed_shape)
    if spec.encoding not in (None, "video"):
        return EncodedFrames(files, length, spec)
    # Whole numbers may stand in a field that other episodes showed to hold fractions.
    column = file.column(member)
    if column.dtype == array_dtype(spec.dtype):
        return column
    return Computed(column, lambda rows: np.asarray(rows, spec.dtype), spec.fixed_shape, spec.dtype)


@contextmanager
def spooling(output: Path) -> Iterator[Spool]:
    """Where the output is staged, since there is room. What a killed run left there is cleared by the next."""
    if not storage_of(output).can_rename:
        with TemporaryDirectory(prefix="episodio-spool-") as temporary:
            yield Spool(Path(temporary))
        return
    require_makeable(output)
    with locked_folder(root := staging_path(output, False, "episodio-spool"), output):
        shutil.rmtree(folder := root / "episodes", ignore_errors=True)
        try:
            folder.mkdir()
            yield Spool(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
