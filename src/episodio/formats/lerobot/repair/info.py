"""info.json, which the recorder empties and writes again after each episode."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.video.track import probe
from episodio.containers.arrow import element_dtype, to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.features import AXES
from episodio.model.errors import DataError, UsageError, catch_damage, parsing, parsing_metadata
from episodio.model.notes import Kind, Note
from episodio.storage.files import files_under, read_json

_COUNTS = re.compile(r"total_.*|splits")


def is_v2(root: Path) -> bool | None:
    """As layout.is_v2, and by the names of the data files where there is no metadata to tell."""
    if (found := layout.is_v2(root)) is not None:
        return found
    names = (file.name for file in files_under(root / "data", ".parquet") if file.parent.name.startswith("chunk-"))
    return next((name.startswith("episode_") for name in names if re.match(r"episode_\d|file-\d", name)), None)


def recovered_info(root: Path, major: str, like: Path | None) -> tuple[dict[str, Any], list[Note]]:
    """The dataset's own if that can be read, else that of the dataset `like`, else what the files show."""
    with catch_damage() as damage, parsing_metadata(root / layout.INFO):
        stored = read_json(root / layout.INFO)
        is_described = stored["fps"] and stored["features"]
    if not damage.error and is_described:
        if like:
            raise UsageError(f"{root / layout.INFO} can be read, so --like is not needed. Leave it out.")
        return layout.read_info(root, major), []
    if like:
        info = {key: value for key, value in layout.read_info(like, major).items() if not _COUNTS.fullmatch(key)}
        text = "meta/info.json is missing or unreadable; the features and the frame rate are those of {like}"
        return info, [Note(Kind.WARNING, "borrowed-info", "", text, like=like)]
    text = (
        "meta/info.json is missing or unreadable; the features and the frame rate are worked out from the files, "
        "without the robot's type, the names of elements and any scale of depth (--like DATASET supplies them)"
    )
    return _from_files(root, major), [Note(Kind.LOSS, "inferred-info", "", text)]


def _from_files(root: Path, major: str) -> dict[str, Any]:
    for file in files_under(root / "data", ".parquet"):
        with catch_damage(), parsing_metadata(file):
            rows = ParquetRows(file)
            features = _cameras(root) | {name: _feature(rows, name) for name in rows.names}
            return {"codebase_version": "v2.1" if major == "v2." else "v3.0", "fps": _fps(rows), "features": features}
    raise DataError(
        "it is missing or unreadable, and no whole data file shows the features and the frame rate. Name a dataset "
        "that was recorded with the same robot and cameras, with --like DATASET.",
        root / layout.INFO,
    )


def _feature(rows: ParquetRows, name: str) -> dict[str, Any]:
    kind = rows.schema.field(name).type
    if [kind.field(at).name for at in range(kind.num_fields)] == ["bytes", "path"]:
        return {"dtype": "image", "shape": [], "names": AXES}
    if (dtype := element_dtype(kind)) is None:
        return {"dtype": "language" if name.startswith("language_") else str(kind), "shape": [1], "names": None}
    shape = to_numpy(rows.read(name, 0, 1)).shape[1:]
    return {"dtype": dtype, "shape": list(shape or (1,)), "names": None}


def _cameras(root: Path) -> dict[str, Any]:
    cameras: dict[str, Any] = {}
    for file in files_under(root / "videos", ".mp4"):
        keys = [part for part in file.relative_to(root / "videos").parts[:-1] if not re.fullmatch(r"chunk-\d+", part)]
        if len(keys) == 1 and not cameras.setdefault(keys[0], {"dtype": "video"}).get("shape"):
            with catch_damage(), parsing(file):
                stream = probe(file)
                cameras[keys[0]] |= {"shape": [stream.height, stream.width, 3], "names": AXES}
    return cameras


def _fps(rows: ParquetRows) -> float:
    """The simplest rate that gives the timestamps."""
    frames, times = (
        to_numpy(rows.read(name, 0, min(len(rows), 1000))).ravel() for name in ("frame_index", "timestamp")
    )
    rough = float(frames.max() / times.max()) if times.max() > 0 else 0
    for fps in filter(None, (round(rough), round(rough, 2), rough)):
        if np.allclose(times, frames / fps, rtol=2e-7, atol=layout.TIME_TOLERANCE / 10):
            return fps
    raise DataError("its timestamps show no frame rate.")
