"""Making MP4 files, from pixels or from the packets of others. The bytes depend on the input alone."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from episodio.codecs.video.column import new_packet
from episodio.codecs.video.releases import one_thread
from episodio.codecs.video.track import Span, opened_stream
from episodio.model.errors import UsageError, parsing, unknown_name

DEFAULT_CRF = 30
_HEVC_BLOCK = 64
_SOUND_LEAD = Fraction(1, 5)  # Seconds.
_FASTEST = Fraction(240)  # SVT-AV1 refuses a higher rate. The times in the file do not depend on what it is told.
_ENCODERS = {"av1": "libsvtav1", "h264": "libx264", "hevc": "libx265"}
_ALIASES = {"h265": "hevc", **{encoder: codec for codec, encoder in _ENCODERS.items()}}
CODECS = tuple(_ENCODERS)


def codec_named(name: str) -> str:
    codec = _ALIASES.get(name.lower(), name.lower())
    if codec not in CODECS:
        raise unknown_name("video codec", name, CODECS)
    return codec


def smallest_side(codec: str) -> int:
    """SVT-AV1 and x265 can kill the process on smaller frames."""
    return 1 if codec == "h264" else 32


@cache
def frame_rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(10_000)


@dataclass(frozen=True)
class Encoding:
    """How frames of one size are encoded."""

    height: int
    width: int
    codec: str = "h264"
    crf: int | None = DEFAULT_CRF  # None is exact: RGB in H.264, or depth in HEVC.
    keyframe_interval: int = 2
    is_depth: bool = False  # Frames are 12-bit codes, and not colours.

    def __post_init__(self) -> None:
        lowest, highest = (1, 63) if self.codec == "av1" else (0, 51)
        if self.crf is not None and not lowest <= self.crf <= highest:
            raise UsageError(f"--crf for {self.codec} goes from {lowest} to {highest}, not {self.crf}.")
        smallest = smallest_side(self.codec)
        if min(self.height, self.width) < smallest:
            raise UsageError(
                f"{self.codec} needs frames of at least {smallest}x{smallest}, and these are "
                f"{self.width}x{self.height}. Use --video-codec h264 or --images frames."
            )

    @property
    def pixel_format(self) -> str:
        """As a decoder reports it."""
        if self.crf is None:
            return "gray12le" if self.is_depth else "gbrp"
        return "yuv444p" if self.codec != "av1" and (self.height % 2 or self.width % 2) else "yuv420p"

    @property
    def options(self) -> dict[str, str]:
        """One thread each: the pipeline's workers fill the cores, and x264's bytes change with its thread count."""
        quality = {"qp": "0"} if self.crf is None else {"crf": str(self.crf)}
        # x265 reads uninitialised memory if a frame is one block wide, and so does x264's AVX-512 rate control.
        # With smaller blocks, x265's cutree corrupts the heap at widths of 33 to 48.
        blocks = ":ctu=16:cutree=0" if self.width <= _HEVC_BLOCK else ""
        own = {
            "av1": {"preset": "12", "svtav1-params": "lp=1"},
            "h264": {"x264-params": "cpu-independent=1"},
            "hevc": {"x265-params": "log-level=none:pools=none:frame-threads=1:info=0:open-gop=0:bframes=0" + blocks},
        }
        if self.is_depth:
            quality = {"preset": "ultrafast"}
            own["hevc"]["x265-params"] += ":lossless=1"
        return {"g": str(self.keyframe_interval), "threads": "1", **quality, **own[self.codec]}


@contextmanager
def _new_file(target: Path | BinaryIO) -> Iterator[Any]:
    import av

    name = str(target.absolute()) if isinstance(target, Path) else target
    with av.open(name, "w", format="mp4", container_options={"fflags": "+bitexact"}) as container:
        yield container


@contextmanager
def _keeping_priority() -> Iterator[None]:
    """Under root, SVT-AV1 leaves its caller a real-time thread, which then starves the rest of the machine."""
    if not hasattr(os, "sched_getscheduler"):
        yield
        return
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        yield
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)


def encode_video(target: Path | BinaryIO, frames: Iterable[np.ndarray], fps: float, encoding: Encoding) -> None:
    """`frames` are uint8 RGB, channels last, or the uint16 codes of depth with no channel."""
    import av
    from av.video.reformatter import VideoReformatter

    os.environ.setdefault("SVT_LOG", "1")  # Errors only: it prints a banner for each episode otherwise.
    is_rgb, reformatter = encoding.pixel_format == "gbrp", VideoReformatter()
    with _new_file(target) as container, ThreadPoolExecutor(1) as aside:

        def encode(frame: Any) -> None:
            try:
                # x265 can leave its thread's x87 registers in use, and NumPy's next % there then gives NaN.
                is_x265 = encoding.codec == "hevc"
                with _keeping_priority():
                    packets = aside.submit(stream.encode, frame).result() if is_x265 else stream.encode(frame)
            except av.FFmpegError as error:
                size = f"{encoding.width}x{encoding.height}"
                raise UsageError(
                    f"{encoder} refuses frames of {size} ({error.strerror}). Choose another codec."
                ) from None
            for packet in packets:
                packet.duration = 1
                container.mux_one(packet)

        encoder = "libx264rgb" if is_rgb else _ENCODERS[encoding.codec]
        stream = container.add_stream(encoder, frame_rate(fps), encoding.options)
        context = stream.codec_context
        context.time_base, context.framerate = 1 / frame_rate(fps), min(frame_rate(fps), _FASTEST)
        context.height, context.width = encoding.height, encoding.width
        context.pix_fmt = pixel_format = "rgb24" if is_rgb else encoding.pixel_format
        for number, pixels in enumerate(frames):
            if encoding.is_depth:
                frame = av.VideoFrame.from_ndarray(pixels, pixel_format)
            else:
                frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels), "rgb24")
                frame = reformatter.reformat(frame, format=pixel_format, **one_thread())
            frame.pts = number
            encode(frame)
        encode(None)


def copy_video(target: Path, spans: Iterable[Span], fps: float, delay: int | None = None) -> None:
    """Joins clean cuts of equal streams. Times are made from frame numbers, so they never drift.

    `delay` is the greatest `reorder_delay` of the spans. Without it, they are all held at once.
    Sound is copied too, so spans that have any must follow one another in one file.
    """
    if delay is None:
        spans = list(spans)
        delay = max(map(reorder_delay, spans))
    tick, written, stream = 1 / frame_rate(fps), 0, None
    with _new_file(target) as container, ExitStack() as sources:
        sound: dict[Any, Any] = {}
        for span in spans:
            track, (first, stop) = span.track, _packet_range(span)
            if stream is None:
                with parsing(""):
                    template, start = sources.enter_context(opened_stream(track.path))[0], span.start
                    stream = container.add_stream_from_template(template, opaque=True)
                    for heard in template.container.streams.audio:
                        sound[heard] = container.add_stream_from_template(heard, opaque=True)
                stream.time_base = Fraction(1, tick.denominator)
            shown: Sequence[int] = (track.frame_of[first:stop] - span.start + written).tolist()
            keys = track.packets["is_key"][first:stop].tolist()
            for payload, frame, is_key in zip(track.payloads(first, stop), shown, keys, strict=True):
                packet = new_packet(payload)
                packet.stream, packet.time_base, packet.is_keyframe = stream, tick, is_key
                packet.pts, packet.dts, packet.duration = frame, written - delay, 1
                container.mux_one(packet)
                written += 1
        for heard, copy in sound.items():
            assert span.stop - start == written
            for packet in _sound_of(span._replace(start=start), heard):
                packet.stream = copy
                container.mux_one(packet)


def _sound_of(span: Span, stream: Any) -> Iterator[Any]:
    """On the span's clock. It begins a little early, for the decoder's sake, and the file's edit list hides that."""
    track = span.track
    start, stop = (
        round((track.first_time + track.times[frame]) / stream.time_base) if frame < len(track) else None
        for frame in (span.start, span.stop)
    )
    assert start is not None
    earliest = start - round(_SOUND_LEAD / stream.time_base)
    with parsing(track.path):
        stream.container.seek(earliest, stream=stream)
        for packet in stream.container.demux(stream):
            if packet.size and stop is not None and packet.pts >= stop:
                return
            if packet.size and (not span.start or packet.pts + packet.duration > earliest):
                packet.pts, packet.dts = packet.pts - start, packet.dts - start
                yield packet


def _packet_range(span: Span) -> tuple[int, int]:
    first = int(span.track.packet_of[span.start])
    return first, first + span.stop - span.start


def reorder_delay(span: Span) -> int:
    """By how many frames decoding must run ahead of showing."""
    first, stop = _packet_range(span)
    return int((np.arange(span.start, span.stop) - span.track.frame_of[first:stop]).max())
