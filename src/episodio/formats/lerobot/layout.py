"""The names that LeRobot fixes, and info.json."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.video.writing import frame_rate
from episodio.model.columns import objects
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.errors import DataError, catch_data_error, parsing_metadata
from episodio.storage.files import files_under, inside, open_file, read_json, relative_name

FORMATS = ("lerobot", "lerobot-v2")
INFO, STATS, MODALITY = "meta/info.json", "meta/stats.json", "meta/modality.json"
EPISODES_FOLDER, TASKS_TABLE = "meta/episodes", "meta/tasks.parquet"
EPISODE_LINES, TASK_LINES, STATS_LINES = "meta/episodes.jsonl", "meta/tasks.jsonl", "meta/episodes_stats.jsonl"
SKETCH = "meta/episodio_sketch.json"
META_FILES = (SKETCH, INFO, STATS, MODALITY, TASKS_TABLE, EPISODE_LINES, TASK_LINES, STATS_LINES)
V2_DATA_PATH = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
CHUNK_SIZE = 1000

TASK = "task"
INDEX_COLUMNS = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
OWN_EPISODE_COLUMN = re.compile(
    r"episode_index|tasks|length|dataset_(from|to)_index|stats/.*"
    r"|(data|meta/episodes|videos/.*)/(chunk|file)_index|videos/.*/(from|to)_timestamp"
)
OWN_INFO_KEY = re.compile(
    r"codebase_version|fps|features|splits|chunks_size|storage_format"
    r"|total_(episodes|frames|tasks|videos|chunks)|(data|video)_(path|files_size_in_mb)|files_size_in_mb"
)
LOADED = re.compile(r"(data|meta/episodes)/[^/]+/[^/]+\.parquet")  # Whatever info.json says.
TIME_TOLERANCE = 1e-4  # Seconds; LeRobot's.


def frame_times(frames: np.ndarray, fps: float) -> np.ndarray:
    """From whole numbers and the rational rate of the videos, so that the two never drift apart."""
    rate = frame_rate(fps)
    return frames * rate.denominator / rate.numerator


def is_v2(root: Path) -> bool | None:
    """None where this is no LeRobot dataset. One whose info.json is damaged is known by its other files."""
    if not (root / INFO).is_file():
        return None
    with catch_data_error(), parsing_metadata(root / INFO):
        return str(read_json(root / INFO)["codebase_version"]).startswith("v2")
    return True if (root / EPISODE_LINES).is_file() else False if (root / TASKS_TABLE).is_file() else None


def read_info(root: Path, major: str) -> dict[str, Any]:
    info = read_json(root / INFO)
    with parsing_metadata(root / INFO):
        if not str(version := info.get("codebase_version")).startswith(major):
            raise DataError(
                f"its version is {version}, where {major}x is expected. Episodio reads v2.0, v2.1 and v3.0."
            )
        if (storage := info.get("storage_format") or "lerobot") != "lerobot":
            raise DataError(f"its storage format is {storage}, which Episodio does not read. Export it as Parquet.")
        if not isinstance(info.get("fps"), int | float) or not 1e-3 < info["fps"] < 1e6:
            raise DataError(f"its fps is {info.get('fps')!r}. Set it to the frame rate.")
        if not info.get("features") or not all("dtype" in feature for feature in info["features"].values()):
            raise DataError("it does not list the features and their types. Restore it from a good copy.")
    return info


def read_lines(path: Path) -> Iterator[Any]:
    with open_file(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                with parsing_metadata(path, part=f"line {number}"):
                    record = json.loads(line)
                yield record


def fill(template: str, **values: object) -> str:
    """Like str.format, but a template from a dataset may only name a value and pad it."""

    def value_of(found: re.Match[str]) -> str:
        if found[1] not in values or not re.fullmatch(r"(0?\d{0,2}d)?", found[2] or ""):
            raise DataError(f"info.json has the path template {template!r}, whose {found[0]} is unknown. Correct it.")
        return format(values[found[1]], found[2] or "")

    return re.sub(r"\{([^{}:]*)(?::([^{}]*))?\}", value_of, template)


def dataset_files(root: Path) -> list[Path]:
    folders = {"data", "videos"}
    with catch_data_error(), parsing_metadata(root / INFO):
        templates = [read_json(root / INFO).get(key) for key in ("data_path", "video_path")]
        folders |= {str(template).split("/")[0] for template in templates if re.match(r"[\w-]+/", str(template))}
    own = [root / name for name in META_FILES if (root / name).is_file()]
    places = [inside(root, name) for name in (EPISODES_FOLDER, *sorted(folders - {"meta"}))]
    return own + [file for place in places if place.is_dir() for file in files_under(place, ".parquet", ".mp4")]


def loaded_files(root: Path, folder: str) -> tuple[list[str], list[str]]:
    """The Parquet files that v3.0's loader takes from a folder, in its order, and the others."""
    names = sorted(relative_name(file, root) for file in files_under(root / folder, ".parquet"))
    return list(filter(LOADED.fullmatch, names)), [name for name in names if not LOADED.fullmatch(name)]


def splits_of(declared: Any, indexes: np.ndarray) -> np.ndarray:
    """Ranges are often stale. An episode in none of them is for training, and one in several takes the narrowest."""
    ranges = []
    for name, text in declared.items() if isinstance(declared, Mapping) else ():
        if found := re.fullmatch(r"\s*(\d{1,18})\s*:\s*(\d{1,18})\s*", str(text)):
            ranges.append((int(found[1]), int(found[2]), name))
    splits = objects([DEFAULT_SPLIT] * len(indexes))
    for start, stop, name in sorted(ranges, key=lambda span: span[0] - span[1]):
        splits[(indexes >= start) & (indexes < stop)] = name
    return splits


def listed_tasks(tasks: Any) -> tuple[str, ...]:
    return tuple(map(sys.intern, map(str, [tasks] if isinstance(tasks, str) else tasks or ())))


def v2_file_name(template: str, index: int, key: str = "", chunk_size: int | None = None) -> str:
    chunk = index // int(chunk_size or CHUNK_SIZE)
    return fill(template, episode_chunk=chunk, chunk_index=chunk, episode_index=index, video_key=key)
