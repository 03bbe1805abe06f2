"""The first stage of writing: a batch's videos, and its rows without the numbers that depend on other batches."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from episodio.codecs.frames import EncodedFrames
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.pieces import encode_pieces, pieces_of
from episodio.codecs.video.track import whole
from episodio.codecs.video.writing import copy_video
from episodio.formats.base.writer import Batch
from episodio.formats.lerobot import opaque, recorded, statistics
from episodio.formats.lerobot.blocks import RowBlocks
from episodio.formats.lerobot.contents import Contents
from episodio.formats.lerobot.features import ARROW, depth_coder
from episodio.formats.lerobot.reader import BaseReader
from episodio.formats.lerobot.statistics import CameraTotal, PixelSample
from episodio.formats.lerobot.video import Camera, Clip, is_plain
from episodio.model.columns import Column, LazyColumn, as_run, windows
from episodio.model.episode import EpisodeData
from episodio.model.schema import OPAQUE, Field
from episodio.model.table import EpisodeRef
from episodio.storage.backends import storage_of
from episodio.storage.workspace import Workspace, clone_file

# For a camera's key and an episode's position in the job, a local path to write its video to.
VideoPlace = Callable[[Workspace, str, int], AbstractContextManager[Path]]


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
    contents: Contents, place: VideoPlace, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace
) -> dict[str, Any]:
    receipt: dict[str, Any] = {"batch": batch.number, "split": batch.split, "lengths": [], "sizes": []}
    clips: dict[str, list[Any]] = {key: [] for key in contents.videos}
    totals, entries = {key: CameraTotal(spec) for key, spec in contents.camera_specs.items()}, []
    with _row_blocks(contents, work, rows_part(batch.number)) as blocks:
        for index, episode in enumerate(episodes, batch.first_episode):
            ref = batch.view.table[index - batch.first_episode]
            episode = opaque.with_own_clock(episode, ref, batch.view.sources[ref.source])
            (entry, size), tables = blocks.add(episode), {}
            for key, camera in contents.cameras.items():
                column, fact = episode.columns[key], batch.view.table.facts.get(recorded.fact_of(key))
                stored = None if fact is None else fact[index - batch.first_episode]
                is_carried = stored is not None and not np.isnan(stored[0, 0]) and is_whole(column, ref)
                sample = None if is_carried else totals[key].new_sample()
                if camera.is_kept(column):
                    clips[key].append(_kept_clip(cast(BaseReader, batch.view.sources[ref.source].reader), column, ref))
                elif key in clips:
                    clips[key].append(_clip(contents, camera, column, sample, partial(place, work, key, index)))
                if sample and not sample.frames:
                    sample.see_some(column)
                tables[key] = totals[key].add(sample or cast(np.ndarray, stored), len(episode))
            receipt["lengths"].append(len(episode))
            receipt["sizes"].append(size)
            entries.append(
                {
                    **entry,
                    "attributes": {
                        key: _listed(contents, contents.schema.attributes[key], value)
                        for key, value in episode.attributes.items()
                    },
                    "stats": {key: statistics.of_camera(t, contents.has_rgb_statistics) for key, t in tables.items()},
                }
            )
    write_json_part(work, episodes_part(batch.number), entries)
    if totals:
        write_json_part(work, cameras_part(batch.number), {key: total.to_json() for key, total in totals.items()})
    return receipt | {"tasks": list(blocks.tasks), "clips": clips}


@contextmanager
def _row_blocks(contents: Contents, work: Workspace, part: str) -> Iterator[RowBlocks]:
    import pyarrow as pa

    writer = None

    def write(block: Any) -> None:
        nonlocal writer
        writer = writer or stack.enter_context(pa.ipc.new_file(file, block.schema))
        writer.write_batch(block)

    with work.part(part) as path, path.open("wb") as file, ExitStack() as stack:
        yield (blocks := RowBlocks(contents, write))
        blocks.flush()


def _listed(contents: Contents, spec: Field, value: Any) -> Any:
    if spec.dtype != OPAQUE:
        return np.asarray(value).tolist()
    return value if contents.lists_in_json else opaque.packed(value, spec.hints[ARROW])


def is_whole(column: Column, ref: EpisodeRef) -> bool:
    """Whether these are the stored episode's frames, all of them and in order."""
    is_stored = isinstance(column, VideoFrames | EncodedFrames)
    return is_stored and as_run(cast(LazyColumn, column).rows) == slice(0, ref.length)


def _kept_clip(reader: BaseReader, column: Any, ref: EpisodeRef) -> Clip:
    return Clip.kept(column.where.file, reader.video_start(column.where.field, ref.detail))


def _clip(
    contents: Contents, camera: Camera, column: Column, sample: PixelSample | None, place: Callable[[], Any]
) -> Clip:
    """Frames that are encoded are all shown to `sample` on their way."""
    if span := camera.span_to_copy(column):
        # An assembly would download the packets a second time.
        is_in_source = contents.joins_videos and storage_of(span.track.path).has_cheap_reads
        file_frames = len(span.track) if is_plain(span, contents.fps) else 0
        if not is_in_source:
            with place() as path:
                if file_frames == len(column):
                    clone_file(span.track.path, path)
                else:
                    copy_video(path, [span], contents.fps)
        return Clip.of(span, is_in_source)._replace(file_frames=file_frames)
    assert camera.encoding
    pieces = pieces_of(len(column), camera.encoding) if camera.in_pieces else [slice(None)]
    samples = [sample, *(sample and PixelSample(sample.summary.dimensions) for _ in pieces[1:])]
    if len(pieces) > 1:
        np.asarray(column[:1])  # What is loaded on first use is then loaded once.
    with place() as path:
        sources = [partial(_frames, camera, column[rows], own) for rows, own in zip(pieces, samples, strict=True)]
        encode_pieces(path, sources, contents.fps, camera.encoding)
        for later in filter(None, samples[1:]):
            cast(PixelSample, sample).merge(later)
        return Clip.of(whole(path, len(column)))


def _frames(camera: Camera, column: Column, sample: PixelSample | None) -> Iterator[np.ndarray]:
    frames = (frame for window in windows(column) for frame in (sample.see(window) if sample else window))
    return map(depth_coder(camera.depth_scale), frames) if camera.depth_scale else frames
