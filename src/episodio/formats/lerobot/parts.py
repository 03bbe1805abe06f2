"""The first stage of writing: a batch's videos, and its rows without the numbers that depend on other batches."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs.frames import as_files
from episodio.codecs.video.track import whole
from episodio.codecs.video.writing import copy_video, encode_video
from episodio.containers.arrow import to_arrow
from episodio.formats.contract.writer import Batch
from episodio.formats.lerobot import statistics
from episodio.formats.lerobot.cameras import Camera
from episodio.formats.lerobot.clips import Clip
from episodio.formats.lerobot.statistics import PixelSample
from episodio.model.columns import WINDOW_BYTES, Column, windows
from episodio.model.episode import Episode, episode_task
from episodio.model.schema import Schema
from episodio.model.statistics import Summary
from episodio.storage.workspace import Workspace

# For a camera's key and an episode's index, a local path to write its video to.
VideoPlace = Callable[[Workspace, str, int], AbstractContextManager[Path]]


@dataclass(frozen=True)
class Contents:
    """What the dataset will hold."""

    schema: Schema
    fps: float
    cameras: Mapping[str, Camera]
    numbered: Mapping[str, str]  # For a text field that is stored as task numbers, its column.
    has_rgb_statistics: bool  # Whether every camera's statistics must have three channels.
    joins_videos: bool  # Whether episodes share video files.

    @property
    def videos(self) -> list[str]:
        return [key for key, camera in self.cameras.items() if not camera.picture_codec]

    @property
    def task_columns(self) -> list[str]:
        return list(dict.fromkeys(["task_index", *self.numbered.values()]))

    def camera_statistics(self, key: str, summary: Summary, frames: int) -> dict[str, Any]:
        return statistics.of_camera(summary, frames, self.schema.fields[key].dtype, self.has_rgb_statistics)


def rows_part(batch: int) -> str:
    return f"rows-{batch}"


def episodes_part(batch: int) -> str:
    return f"episodes-{batch}"


def cameras_part(batch: int) -> str:
    return f"cameras-{batch}"


def write_json_part(work: Workspace, name: str, content: Any) -> None:
    with work.part(name) as path:
        path.write_bytes(json.dumps(content).encode())


def read_json_part(work: Workspace, name: str) -> Any:
    with work.open_part(name) as file:
        return json.loads(file.read())


def encode_batch(
    contents: Contents, place: VideoPlace, batch: Batch, episodes: Iterator[Episode], work: Workspace
) -> dict[str, Any]:
    import pyarrow as pa

    tasks: dict[str, int] = {}
    receipt: dict[str, Any] = {"batch": batch.number, "split": batch.split, "lengths": [], "sizes": []}
    clips: dict[str, list[Any]] = {key: [] for key in contents.videos}
    totals, entries, writer, blocks = _new_samples(contents), [], None, 0
    with work.part(rows_part(batch.number)) as path, ExitStack() as stack:
        for index, episode in enumerate(episodes, batch.first_episode):
            samples, own_tasks, first_block, size = _new_samples(contents), dict[str, int](), blocks, 0
            for block in _row_blocks(contents, episode, tasks, own_tasks):
                writer = writer or stack.enter_context(pa.ipc.new_file(str(path), block.schema))
                writer.write_batch(block)
                blocks, size = blocks + 1, size + block.nbytes
            for key, sample in samples.items():
                if key in clips:
                    camera, column = contents.cameras[key], episode.columns[key]
                    clips[key].append(_clip(contents, camera, column, sample, partial(place, work, key, index)))
                else:
                    sample.see_some(episode.columns[key])
                totals[key].summary.merge(sample.summary)
                totals[key].frames += sample.frames
            receipt["lengths"].append(len(episode))
            receipt["sizes"].append(size)
            entries.append(
                {
                    "blocks": [first_block, blocks],
                    "tasks": list(own_tasks),
                    "attributes": {key: np.asarray(value).tolist() for key, value in episode.attributes.items()},
                    "stats": {k: contents.camera_statistics(k, s.summary, s.frames) for k, s in samples.items()},
                }
            )
    write_json_part(work, episodes_part(batch.number), entries)
    if totals:
        write_json_part(
            work, cameras_part(batch.number), {k: [s.summary.to_json(), s.frames] for k, s in totals.items()}
        )
    return receipt | {"tasks": list(tasks), "clips": clips}


def _new_samples(contents: Contents) -> dict[str, PixelSample]:
    return {key: PixelSample(contents.schema.fields[key].channels or 1) for key in contents.cameras}


def _row_blocks(contents: Contents, episode: Episode, tasks: dict[str, int], own: dict[str, int]) -> Iterator[Any]:
    """Tasks are numbered within the batch, in `tasks`. `own` collects this episode's."""
    import pyarrow as pa

    def numbers(texts: Any) -> Any:
        for text in dict.fromkeys(texts):
            own[text] = tasks.setdefault(text, len(tasks))
        return pa.array([own[text] for text in texts], pa.int64())

    specs = {key: spec for key, spec in contents.schema.fields.items() if key not in contents.videos}
    count = max(1, 4 * WINDOW_BYTES // max(1, sum(spec.row_bytes for spec in specs.values())))
    for start in range(0, len(episode), count):
        arrays = {}
        if "task_index" not in contents.numbered.values():
            task = episode_task(episode, contents.schema) or ""
            arrays["task_index"] = numbers([task] * min(count, len(episode) - start))
        for key, column in contents.numbered.items():
            arrays[column] = numbers(np.asarray(episode.columns[key][start : start + count]).ravel().tolist())
        for key, spec in specs.items():
            rows = episode.columns[key][start : start + count]
            if key in contents.cameras:
                files = pa.array(as_files(rows, contents.cameras[key].picture_codec or ""), pa.binary())
                arrays[key] = pa.StructArray.from_arrays([files, pa.nulls(len(rows), pa.string())], ["bytes", "path"])
            elif key not in contents.numbered:
                arrays[key] = to_arrow(np.asarray(rows).reshape(-1) if spec.shape == (1,) else np.asarray(rows))
        yield pa.record_batch(arrays)


def _clip(contents: Contents, camera: Camera, column: Column, sample: PixelSample, place: Callable[[], Any]) -> Clip:
    if span := camera.span_to_copy(column):
        sample.see_some(column)
        if not contents.joins_videos:
            with place() as path:
                copy_video(path, [span], contents.fps)
        return Clip.of(span, is_in_source=contents.joins_videos)
    assert camera.encoding
    with place() as path:
        frames = (frame for window in windows(column) for frame in sample.see(window))
        encode_video(path, frames, contents.fps, camera.encoding)
        return Clip.of(whole(path, len(column)))
