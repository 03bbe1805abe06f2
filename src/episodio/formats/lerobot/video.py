"""How each camera is stored (as image files, copied packets or new video), and each episode's clip of it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from episodio.codecs.frames import can_copy
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.contents import Extras, extras_of
from episodio.codecs.video.track import Span, Track, probe, whole
from episodio.codecs.video.writing import (
    CODECS,
    DEFAULT_CRF,
    Encoding,
    codec_named,
    copy_video,
    reorder_delay,
    smallest_side,
)
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.bookkeeping import mistimed
from episodio.formats.lerobot.features import CODEC, DECLARED
from episodio.model.columns import Column
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError, field_error, listing, parsing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import Transform, View
from episodio.options.formats import VideoOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import locate
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import Workspace, clone_file

_HEADER_BYTES, _INDEX_BYTES = 1000, 32  # At most, for a file and for each frame.
_WORTH_A_FILE, _MOST_SMALL_FILES = 16 << 20, 100
_WITH_PACKETS = {"sound": "its audio track", "rotation": "the rotation with which players show it"}


def only_with_packets(key: str, extras: Extras) -> list[Note]:
    """A reader's losses, which the writer takes back where it copies the packets."""
    text = "{what} is kept only where the video is copied to LeRobot"
    has = {"sound": extras.sound_tracks, "rotation": extras.rotation}
    return [Note(Kind.LOSS, code, key, text, what=what) for code, what in _WITH_PACKETS.items() if has[code]]


@dataclass(frozen=True)
class Camera:
    image_codec: str | None = None  # Set where it is stored as image files, for those that cannot be copied.
    copied_codec: str | None = None  # Packets of this codec are copied where the cuts are clean.
    encoding: Encoding | None = None  # For all other frames.
    pixel_format: str | None = None  # Where copied packets must have this one too.
    kept: frozenset[str] = frozenset()  # The video files that an edit in place leaves as they are.
    in_pieces: bool = False  # Threads may share a long episode. With a video as the source, they would share a decoder.
    depth_scale: Mapping[str, Any] | None = None  # Of depth that is encoded as video.
    is_cut: bool = False  # Episodes lose steps, so only the run can tell which of them are copied.

    def is_kept(self, column: Column) -> bool:
        return isinstance(column, VideoFrames) and str(column.where.file) in self.kept

    def span_to_copy(self, column: Column) -> Span | None:
        span = column.copyable_span() if self.copied_codec and isinstance(column, VideoFrames) else None
        if span is None or self.pixel_format not in (None, span.track.stream.pixel_format):
            return None
        return span if span.track.stream.codec == self.copied_codec else None

    def handling(self, spec: Field) -> str:
        if self.kept:
            return "remux only the files that change" if self.encoding else "keep"
        if self.copied_codec:
            return "remux, or encode again where the cuts fall between keyframes" if self.is_cut else "remux"
        if self.image_codec and can_copy(spec):
            return "copy"
        target = f"{self.encoding.codec} video" if self.encoding else self.image_codec
        return f"{'transcode to' if spec.encoding else 'encode as'} {target}"


# Of the view, a camera's key, and the codecs of its sources' videos.
Chooser = Callable[[View, str, list[str]], Camera]


def plan_cameras(view: View, options: VideoOptions, is_v3: bool, choose: Chooser) -> tuple[View, dict[str, Camera]]:
    if options.images == "frames" and (options.video_codec or options.crf is not None):
        raise UsageError("--video-codec and --crf have no meaning with --images frames. Leave them out.")
    if options.lossless and options.crf is not None:
        raise UsageError("--crf asks for lossy video, which --lossless forbids. Leave one of them out.")
    schema, cameras, changed, notes = view.schema, {}, {}, []
    for key, spec in schema.cameras().items():
        if not is_image(spec):
            continue
        codecs = _codecs(view, key)
        in_pieces = all(stored.encoding != "video" for stored in view.stored_fields(spec))
        cameras[key] = camera = replace(choose(view, key, codecs), in_pieces=in_pieces, is_cut=view.has_segments)
        origin, encoding = schema.origin_of(key), camera.encoding
        if camera.image_codec and spec.dtype == "uint16" and not is_v3:
            text = "stored exactly, but lerobot 0.3.3 loads values over 32767 as negative"
            notes.append(Note(Kind.WARNING, "signed-depth", origin, text))
        if camera.image_codec and options.images == "video":
            notes.append(
                Note(Kind.INFO, "stored-as-images", origin, "stored as images, since video would not keep its values")
            )
        is_mixed = camera.copied_codec and codecs != [camera.copied_codec]
        if encoding and encoding.crf is not None and (is_mixed or not camera.copied_codec):
            text = "encoded as {codec} video at CRF {crf}"
            text += " where the source has another codec" if is_mixed else " (--images frames keeps the pixels)"
            notes.append(Note(Kind.LOSS, "encoded", origin, text, codec=encoding.codec, crf=encoding.crf))
            changed[key] = replace(spec, lossy=True)
        if camera.depth_scale and not camera.copied_codec:
            notes.append(_rounded(origin, camera.depth_scale))
            changed[key] = replace(spec, lossy=True)
    schema = schema.with_fields(changed)
    copied = {key: (schema.fields[key].origins, camera) for key, camera in cameras.items() if camera.copied_codec}
    taken_back = [note for note in view.notes for origins, _ in copied.values() if _goes_with(note, origins)]
    view = replace(view, notes=tuple(note for note in view.notes if note not in taken_back))
    return view.then(Transform(schema, partial(_judge_cuts, copied, taken_back), notes)), cameras


def _rounded(origin: str, scale: Mapping[str, Any]) -> Note:
    text = "encoded as depth video, which rounds to 4096 levels and clips to {low} to {high} m"
    return Note(Kind.LOSS, "encoded", origin, text, low=scale["video.depth_min"], high=scale["video.depth_max"])


def _goes_with(note: Note, origins: tuple[str, ...]) -> bool:
    return note.code in _WITH_PACKETS and note.field in origins


def _source_hints(view: View, spec: Field, name: str) -> list[Any]:
    return [stored.hints[name] for stored in view.stored_fields(spec) if name in stored.hints]


def _codecs(view: View, key: str) -> list[str]:
    """Of the sources' videos, if the field is still those videos with no frame left out."""
    spec = view.schema.fields[key]
    if spec.encoding != "video" or any(source.schema.fps not in (None, view.schema.fps) for source in view.sources):
        return []
    if hints := _source_hints(view, spec, CODEC):
        return sorted({hint["codec"] for hint in hints})
    column = view.read(0).columns[key]
    span = column.copyable_span() if isinstance(column, VideoFrames) and spec.channels == 3 else None
    return [span.track.stream.codec] if span else []


def as_image_files(spec: Field) -> Camera:
    return Camera(image_codec="tiff" if spec.dtype == "float32" else "png")


def as_depth_video(stored: Field) -> Camera | None:
    """For frames that are to join this camera's, if it is depth video of a kind that can be encoded."""
    video, (height, width) = stored.hints.get(CODEC, {}), stored.fixed_shape[:2]
    if "depth" not in video or video["codec"] != "hevc" or min(height, width) < smallest_side("hevc"):
        return None
    return Camera(encoding=Encoding(height, width, "hevc", None, is_depth=True), depth_scale=video["depth"])


def choose_camera(options: VideoOptions, is_v3: bool, view: View, key: str, codecs: list[str]) -> Camera:
    as_images = as_image_files(spec := view.schema.fields[key])
    asked = options.video_codec and codec_named(options.video_codec)
    if options.images == "frames":
        return as_images
    if (spec.dtype, spec.channels) != ("uint8", 3):
        if not (is_v3 and codecs and CODEC in spec.hints):
            return as_images
        if depth := as_depth_video(spec):
            return replace(depth, copied_codec=codecs[0])
        return as_images if view.has_segments else Camera(copied_codec=codecs[0])
    wants_video = options.images == "video" or asked or options.crf is not None
    were_images = any(feature["dtype"] == "image" for feature in _source_hints(view, spec, DECLARED) if feature)
    if not (wants_video or codecs) and (options.lossless or were_images):
        return as_images
    if len(codecs) > 1 and not asked:
        raise field_error(
            spec.origin,
            f"is {listing(codecs)} video in different sources, and one camera must have one codec. "
            f"Choose it with --video-codec, and the other videos are encoded again; or use --images frames.",
        )
    height, width = spec.fixed_shape[:2]
    is_copied = bool(codecs) and options.crf is None and (not asked or asked in codecs)
    is_exact = options.lossless if not is_copied else not spec.lossy
    usual = "h264" if is_exact or min(height, width) < smallest_side("av1") else "av1"
    codec = asked or (codecs[0] if is_copied else usual)
    if is_exact and codec != "h264":
        raise UsageError("Only h264 holds RGB exactly. Use --video-codec h264 with --lossless, or --images frames.")
    can_encode = codec in CODECS and not (is_copied and min(height, width) < smallest_side(codec))
    crf = None if is_exact else DEFAULT_CRF if options.crf is None else options.crf
    return Camera(None, codec if is_copied else None, Encoding(height, width, codec, crf) if can_encode else None)


def _judge_cuts(
    copied: dict[str, tuple[tuple[str, ...], Camera]], taken_back: list[Note], episode: EpisodeData
) -> EpisodeData:
    for key, (origins, camera) in copied.items():
        if camera.is_kept(column := episode.columns[key]) or camera.span_to_copy(column):
            episode = replace(episode, notes=tuple(note for note in episode.notes if not _goes_with(note, origins)))
            continue
        origin = next(filter(None, origins), key)
        episode = episode.with_notes(*(note for note in taken_back if _goes_with(note, origins)))
        episode = episode.with_notes(_not_copied(origin, camera, column))
    return episode


def _not_copied(origin: str, camera: Camera, column: Column) -> Note:
    if not isinstance(column, VideoFrames):
        if camera.depth_scale:
            return _rounded(origin, camera.depth_scale)
        text, why = "encoded as {codec}, since {why}", "it has pictures in place of a video"
    else:
        text, why = "encoded again as {codec}, since {why}", "its frames are not one run from a keyframe to a clean end"
        why = "its video has another codec or pixel format" if column.copyable_span() else why
    if camera.encoding is None:
        raise field_error(origin, f"cannot be copied: {why}. Write a new dataset with --images frames.")
    kind = Kind.INFO if camera.encoding.crf is None else Kind.LOSS
    return Note(kind, "encoded", origin, text, codec=camera.encoding.codec, why=why)


class Clip(NamedTuple):
    """What a receipt says of it."""

    size: int
    kind: str  # The codec, the pixel format and a digest of the rest. Clips share a file only if it is equal.
    delay: int
    source: tuple[str, int, int] | None = None  # The file and its frames, if no task has written them.
    has_sound: bool = False
    file_frames: int = 0  # Of the source file, if a copy of all of it would serve for this clip.
    kept_at: float | None = None  # Its time in the source file, if that stays as it is.

    @classmethod
    def kept(cls, file: Path, seconds: float) -> "Clip":
        return cls(0, "", 0, (str(file.absolute()), 0, 0), kept_at=seconds)

    @property
    def file(self) -> Path:
        assert self.source
        return locate(self.source[0])

    @classmethod
    def of(cls, span: Span, is_in_source: bool = False) -> "Clip":
        stream, packets = span.track.stream, span.packets
        size = int(packets["size"].sum()) + _HEADER_BYTES + len(stream.setup) + _INDEX_BYTES * len(packets)
        digest = hashlib.sha256(repr((stream, span.track.extras[:2])).encode()).hexdigest()[:12]
        kind = f"{stream.codec} {stream.pixel_format} {digest}"
        source = (str(span.track.path.absolute()), span.start, span.stop) if is_in_source else None
        return cls(size, kind, reorder_delay(span), source, bool(span.track.extras.sound_tracks))


def is_plain(span: Span, fps: float) -> bool:
    """Whether its file has just one video, in which these frames are at the times that a new file would give them."""
    track, start = span.track, float(layout.frame_times(np.array(span.start), fps))
    is_bare = not track.extras.other_streams and len(track.packets) == len(track)
    return is_bare and not track.first_time and not mistimed(span, start, fps)


def whole_files(clips: Sequence[Clip]) -> list[slice]:
    """The runs of clips to copy as the files that they are. Small files are joined if they are many, or one episode."""
    runs = list(_whole_runs(clips))
    is_large = [sum(clip.size for clip in clips[run]) >= _WORTH_A_FILE for run in runs]
    are_few = is_large.count(False) <= _MOST_SMALL_FILES
    return [run for run, large in zip(runs, is_large, strict=True) if large or (are_few and run.stop - run.start > 1)]


def _whole_runs(clips: Sequence[Clip]) -> Iterator[slice]:
    start, end = 0, None
    for at, clip in enumerate(clips):
        if not (clip.source and clip.file_frames):
            end = None
            continue
        file, first, stop = clip.source
        start = start if first else at
        end = (file, stop) if not first or end == (file, first) else None
        if end and stop == clip.file_frames:
            yield slice(start, at + 1)


def codec_entries(clips: Sequence[Clip]) -> dict[str, Any]:
    """What info.json says of the streams."""
    first, has_sound = clips[0], any(clip.has_sound for clip in clips)
    if first.kept_at is None:
        codec, pixel_format, _ = first.kind.split()
    else:
        with parsing(first.file):
            (codec, pixel_format), has_sound = probe(first.file)[:2], bool(extras_of(first.file).sound_tracks)
    return {"video.codec": codec, "video.pix_fmt": pixel_format, "has_audio": has_sound}


def sharing_kinds(clips: Iterable[Clip]) -> Iterator[tuple[str, int]]:
    """Equal for neighbours that can share a file. Sound cannot be joined at a frame, so it must run on."""
    run, end = 0, None
    for clip in clips:
        run += clip.has_sound and (not clip.source or end != (clip.source[0], clip.source[1]))
        end = clip.source and (clip.source[0], clip.source[2])
        yield clip.kind, run


def join_clips(name: str, clips: dict[str, Clip], fps: float, work: Workspace) -> None:
    """`clips` are by the part that holds each, unless it is in a source."""
    forget_listings(work.staging)  # Other machines made the parts.
    with work.output(name) as path:
        copy_video(path, _spans(clips.items(), work), fps, max(clip.delay for clip in clips.values()))


def copy_file(name: str, source: Path, work: Workspace) -> None:
    with work.output(name) as path:
        clone_file(source, path)


def _spans(clips: Iterable[tuple[str, Clip]], work: Workspace) -> Iterator[Span]:
    tracks = LruCache()
    for part, clip in clips:
        if clip.source:
            file, start, stop = clip.source
            yield Span(tracks.get(file, partial(_track, locate(file))), start, stop)
        else:
            yield whole(work.part_path(part))


def _track(path: Path) -> Track:
    with parsing(path):
        return Track.open(path)


def is_image(spec: Field) -> bool:
    """Whether LeRobot can hold it as an image or a video. Other images are stored as plain arrays."""
    channels = {"uint8": (1, 3, 4), "uint16": (1,), "float32": (1,)}.get(spec.dtype, ())
    return bool(spec.image) and spec.channels in channels
