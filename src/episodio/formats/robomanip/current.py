"""One .hdf5 file an episode, or one .rmb folder with the cameras as videos."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.track import probe, whole
from episodio.containers import hdf5
from episodio.formats.base.detect import first_verdict, majority, may_belong, schema_form, unread_files
from episodio.formats.base.hdf5_groups import AttributeScan
from episodio.formats.base.reader import Reader
from episodio.formats.robomanip.legacy import LegacyReader, current_name, series_field
from episodio.model.columns import Column
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, Location, parsing
from episodio.model.inventory import Item
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, Role, Schema
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import Assumption, View
from episodio.options.io import ReadOptions
from episodio.storage.files import entries, files_in, has_suffix, inside, natural_key, relative_name, walk

_MAIN, _VIDEO = "main.rmb.hdf5", ".rmb.mp4"
_MARKS = ("RmbData", "RoboManipBaselines")  # How the attribute `format` starts.
_TASK = "task_desc"
_CAMERA_LISTS = ("camera_names", "rgb_tactile_names")
_NAME_LISTS = (*_CAMERA_LISTS, "pointcloud_camera_names")


def _is_compact(path: Path) -> bool:
    return has_suffix(path, ".rmb")


def _is_marked(path: Path) -> bool:
    with hdf5.open_hdf5(path) as file, parsing(path):
        return str(hdf5.as_value(file.attrs.get("format", ""))).startswith(_MARKS)


def _holds_recordings(folder: Path) -> bool:
    if _is_compact(folder) or any(map(_is_compact, entries(folder)[1])):
        return True
    files = [file for file in files_in(folder, *hdf5.SUFFIXES) if has_suffix(file, *hdf5.SUFFIXES)]
    return first_verdict(files, _is_marked)


def _recordings(path: Path) -> list[Path]:
    if path.is_file() or _is_compact(path):
        return [path] if _holds_recordings(path) else []
    found = []
    for _, files, folders in walk(path):
        found += [file for file in files if has_suffix(file, *hdf5.SUFFIXES) and may_belong(file, _is_marked)]
        found += filter(_is_compact, folders)
        folders[:] = [folder for folder in folders if not _is_compact(folder)]
    return sorted(found, key=lambda recording: natural_key(relative_name(recording, path)))


class RecordingReader(Reader):
    """Takes every generation, and hands .npz files to their own reader."""

    format = "robomanip"
    stores_splits = has_own_lengths = True

    def __init__(self, path: Path, schema: Schema) -> None:
        super().__init__(path)
        self._schema = schema

    @classmethod
    def detect(cls, path: Path) -> bool:
        return LegacyReader.detect(path) or cls._detect_current(path)

    @classmethod
    def _detect_current(cls, path: Path) -> bool:
        """A recording, a folder of them, or a session whose subfolders all hold them."""
        if _holds_recordings(path):
            return True
        folders = entries(path)[1]
        return bool(folders) and not files_in(path, ".npz", *hdf5.SUFFIXES) and all(map(_holds_recordings, folders))

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        if not cls._detect_current(path):
            return LegacyReader.files(path)
        return [file for recording in _recordings(path) for file in files_in(recording, _MAIN, _VIDEO)]

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        if not cls._detect_current(path):
            return LegacyReader.open(path, options, manifest)
        recordings = _recordings(path)
        schema = majority(recordings, _schema_of, schema_form)
        files = [relative_name(recording, path) for recording in recordings]
        table = EpisodeTable.of(len(files), file=files, name=[recording.stem for recording in recordings])
        view = View.of(cls(path, schema), schema, table, unread_files(path, [".npz"], ()))
        note = Note(
            Kind.INFO, "fps", "", "the frame rate, {fps:g}, is that of the first recordings", fps=schema.fps or 0
        )
        guess = Assumption(note, partial(_other_rate, schema.fps), "a folder for each rate")
        return view.assuming(guess) if schema.fps else view

    def read(self, ref: EpisodeRef) -> EpisodeData:
        recording = self.file_of(ref)
        left: list[Item] = []
        columns, attributes = _series(hdf5.open_hdf5(_main_file(recording)), left)
        if _is_compact(recording):
            rows = len(next(iter(columns.values()), ()))
            expected = {key: recording / f"{key}{_VIDEO}" for key in self._schema.cameras() if key not in columns}
            for key, video in (expected | _videos(recording)).items():
                columns[key] = _frames(video, rows, self._schema.fields.get(key) or _video_field(key, video))
        return EpisodeData(
            columns, {key: value for key, value in attributes.items() if key not in _NAME_LISTS}, left=tuple(left)
        )


def _main_file(recording: Path) -> Path:
    return recording / _MAIN if _is_compact(recording) else recording


def _series(file: Any, left: list[Item] | None = None) -> tuple[dict[str, Column], dict[str, Any]]:
    """The columns and the episode's own values. The task becomes a column, where every format has a place for it."""
    datasets, values = hdf5.contents(file, ["format"], left)
    columns = {current_name(key): hdf5.column_of(key, dataset) for key, dataset in datasets.items()}
    attributes = {key if key in file.attrs else current_name(key): value for key, value in values.items()}
    if _TASK in attributes and columns:
        columns[_TASK] = np.full(len(next(iter(columns.values()))), attributes.pop(_TASK), object)
    return columns, attributes


def _videos(recording: Path) -> dict[str, Path]:
    return {video.name[: -len(_VIDEO)]: video for video in files_in(recording, _VIDEO)}


def _schema_of(recording: Path) -> Schema:
    with hdf5.open_hdf5(_main_file(recording)) as file, parsing(recording):
        columns, attributes = _series(file)
        specs = {key: Field(TEXT if c.dtype == object else c.dtype.name, c.shape[1:]) for key, c in columns.items()}
        if not specs:
            raise DataError("it holds no array with a row for each step, so it is not an episode.")
        if _is_compact(recording):
            videos = dict(_listed_videos(recording, attributes, specs)) | _videos(recording)
            specs |= {key: _video_field(key, video) for key, video in sorted(videos.items())}
        fps = _rate(np.asarray(columns["time"])) if "time" in columns else None
    fields = {key: series_field(key, spec) for key, spec in specs.items()}
    if _TASK in fields:
        fields[_TASK] = replace(fields[_TASK], role=Role.TASK, label="")
    scan = AttributeScan()
    scan.add({key: value for key, value in attributes.items() if key not in _NAME_LISTS})
    names = {key: attributes[key].tolist() for key in _NAME_LISTS if np.size(attributes.get(key, ())) > 0}
    return Schema(fields, scan.fields(), fps=fps, metadata=names)


def _listed_videos(recording: Path, attributes: dict[str, Any], stored: dict[str, Field]) -> Iterator[tuple[str, Path]]:
    """The recorder goes on after a video fails, so a listed camera must have its colour file."""
    for key in (f"{camera}_rgb_image" for names in _CAMERA_LISTS for camera in np.ravel(attributes.get(names, ()))):
        if key not in stored:
            yield key, inside(recording, key + _VIDEO)


def _rate(times: np.ndarray) -> float | None:
    """A simulator's steps are even. A real robot's are not, and then --fps must say."""
    steps = np.diff(times.ravel().astype(np.float64))
    is_even = len(steps) > 0 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-4, atol=0)
    return round(float(1 / steps.mean()), 3) if is_even else None


def _other_rate(fps: float | None, episode: EpisodeData) -> str | None:
    rate = _rate(np.asarray(episode.columns["time"])) if "time" in episode.columns else None
    return f"its times advance at {rate:g} steps a second, and not {fps:g}" if rate and rate != fps else None


def _video_field(key: str, video: Path) -> Field:
    with parsing(video):
        stream = probe(video)
    if "depth_image" in key:
        return Field("float32", (stream.height, stream.width), image="hw")
    return Field("uint8", (stream.height, stream.width, 3), image="hwc", encoding="video", lossy=True)


def _frames(video: Path, rows: int, spec: Field) -> Column:
    column = VideoFrames(
        partial(whole, video, rows), rows, spec.fixed_shape, spec.dtype, _metres if spec.image == "hw" else None
    )
    column.where = Location(video)
    return column


def _metres(frame: Any) -> np.ndarray:
    """Millimetres: the high byte is plane 2, and the low byte is plane 0, counting down where the high one is odd."""
    if frame.format.name not in ("yuv444p", "yuvj444p"):
        raise DataError(f"a depth video must be yuv444p, and this is {frame.format.name}. Restore the original.")
    low, _, high = frame.to_ndarray().astype(np.uint16)
    return (high << 8 | np.where(high & 1, 255 - low, low)).astype(np.float32) / np.float32(1000)
