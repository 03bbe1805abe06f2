"""How each camera is stored: as picture files, as copied packets, or encoded anew."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from episodio.codecs.frames import can_copy
from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.track import Span
from episodio.codecs.video.writing import CODECS, DEFAULT_CRF, Encoding, codec_named, smallest_side
from episodio.formats.lerobot.features import CODEC, DECLARED
from episodio.formats.lerobot.planning import is_picture
from episodio.model.columns import Column
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.options import WriteOptions
from episodio.model.schema import Field
from episodio.model.view import Step, View


@dataclass(frozen=True)
class Camera:
    picture_codec: str | None = None  # Set where it is stored as picture files, for those that cannot be copied.
    copied_codec: str | None = None  # Packets of this codec are copied where the cuts are clean.
    encoding: Encoding | None = None  # For all other frames.

    def span_to_copy(self, column: Column) -> Span | None:
        span = column.copyable_span() if self.copied_codec and isinstance(column, VideoFrames) else None
        return span if span and span.track.stream.codec == self.copied_codec else None

    def handling(self, spec: Field) -> str:
        if self.copied_codec:
            return "remux"
        if self.picture_codec and can_copy(spec):
            return "copy"
        target = f"{self.encoding.codec} video" if self.encoding else self.picture_codec
        return f"{'transcode to' if spec.encoding else 'encode as'} {target}"


def plan_cameras(view: View, options: WriteOptions, is_v3: bool) -> tuple[View, dict[str, Camera]]:
    if options.images == "frames" and (options.video_codec or options.crf is not None):
        raise UsageError("--video-codec and --crf have no meaning with --images frames. Leave them out.")
    if options.lossless and options.crf is not None:
        raise UsageError("--crf asks for lossy video, which --lossless forbids. Leave one of them out.")
    schema, cameras, changed, notes = view.schema, {}, {}, []
    for key, spec in schema.cameras().items():
        if not is_picture(spec):
            continue
        codecs = _codecs(view, key)
        cameras[key] = camera = _choose(view, spec, codecs, options, is_v3)
        origin, encoding = schema.origin_of(key), camera.encoding
        if camera.picture_codec and spec.dtype == "uint16" and not is_v3:
            notes.append(
                Note(Kind.WARNING, origin, "stored exactly, but lerobot 0.3.3 loads values over 32767 as negative")
            )
        if camera.picture_codec and options.images == "video":
            notes.append(Note(Kind.INFO, origin, "stored as pictures, since video would not keep its values"))
        is_mixed = camera.copied_codec and codecs != [camera.copied_codec]
        if encoding and encoding.crf is not None and (is_mixed or not camera.copied_codec):
            text = f"encoded as {encoding.codec} video at CRF {encoding.crf}"
            text += " where the source has another codec" if is_mixed else " (--images frames keeps the pixels)"
            notes.append(Note(Kind.LOSS, origin, text))
            changed[key] = replace(spec, lossy=True)
    schema = schema.with_fields(changed)
    copied = {key: (schema.origin_of(key), camera) for key, camera in cameras.items() if camera.copied_codec}
    return view.then(Step(schema, partial(_judge_cuts, copied), notes)), cameras


def _source_hints(view: View, spec: Field, name: str) -> list[Any]:
    stored = (source.schema.fields.get(spec.origin, spec).hints for source in view.sources)
    return [hints[name] for hints in stored if name in hints]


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


def _choose(view: View, spec: Field, codecs: list[str], options: WriteOptions, is_v3: bool) -> Camera:
    as_pictures = Camera(picture_codec="tiff" if spec.dtype == "float32" else "png")
    asked = options.video_codec and codec_named(options.video_codec)
    if options.images == "frames":
        return as_pictures
    if (spec.dtype, spec.channels) != ("uint8", 3):
        is_copied = is_v3 and codecs and CODEC in spec.hints and not view.has_pieces
        return Camera(copied_codec=codecs[0]) if is_copied else as_pictures
    wants_video = options.images == "video" or asked or options.crf is not None
    were_pictures = any(feature["dtype"] == "image" for feature in _source_hints(view, spec, DECLARED) if feature)
    if not (wants_video or codecs) and (options.lossless or were_pictures):
        return as_pictures
    if len(codecs) > 1 and not asked:
        raise DataError(
            f"field {spec.origin} is {listing(codecs)} video in different sources, and one camera must have one codec. "
            f"Choose it with --video-codec, and the other videos are encoded again; or use --images frames."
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


def _judge_cuts(copied: dict[str, tuple[str, Camera]], episode: Episode) -> Episode:
    for key, (origin, camera) in copied.items():
        if camera.span_to_copy(episode.columns[key]):
            continue
        why = "its frames do not lie between clean cuts, or have another codec"
        if camera.encoding is None:
            raise DataError(f"field {origin} cannot be copied: {why}. Use --images frames, or choose a --video-codec.")
        kind = Kind.INFO if camera.encoding.crf is None else Kind.LOSS
        episode = episode.remarking(Note(kind, origin, f"encoded again as {camera.encoding.codec}, since {why}"))
    return episode
