"""Where each frame of an MP4 file lies. Packets are then read by position, so no demuxer's seeking is trusted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from episodio.codecs.video.contents import Extras, extras_of, is_fragmented
from episodio.codecs.video.releases import reading_options, shows_index
from episodio.model.errors import Code, DataError
from episodio.model.limits import require_within
from episodio.storage.errors import placeholder_error
from episodio.storage.files import file_state, open_file

_BLOCK_BYTES, _BLOCK_PACKETS = 2 << 20, 4096
_PACKET = np.dtype([("time", "i8"), ("position", "i8"), ("size", "i8"), ("is_key", "?"), ("is_hidden", "?")])
_CUT_SHORT = "the video is cut short. Restore the file from a good copy."
_UNREADABLE = "the file is cut short, or is no MP4 video. Restore it from a good copy."


class Stream(NamedTuple):
    """What a decoder is set up with. Packets can share a file only if their streams are equal."""

    codec: str  # "av1", "h264", "hevc", ...
    pixel_format: str
    height: int
    width: int
    setup: bytes
    colour: tuple[int, int]  # FFmpeg's numbers for the matrix and the range.


class _Feed:
    """What FFmpeg reads from. Once `is_blank`, it gets zeros, and the file is left alone."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.is_blank = file, False
        self.seek, self.tell = file.seek, file.tell

    def read(self, size: int) -> bytes:
        if not self.is_blank:
            return self._file.read(size)
        self._file.seek(size, 1)
        return bytes(size)


@contextmanager
def opened_stream(path: Path) -> Iterator[tuple[Any, _Feed]]:
    import av

    try:
        file = open_file(path)
    except DataError as error:
        if error.code is not Code.MISSING:
            raise
        raise DataError(
            "the video file is missing. Restore it, or leave the camera out with --drop.", code=error.code
        ) from None
    with file:
        if not file.read(1):
            raise DataError("the video file is empty. Restore it from a good copy.")
        file.seek(0)
        try:
            # The container is named, since a playlist under this name could lead FFmpeg to other files.
            container = av.open(feed := _Feed(file), "r", format="mp4", **reading_options())
        except av.FFmpegError:
            raise placeholder_error(path) or DataError(_UNREADABLE) from None
        with container:
            if not container.streams.video or not getattr(container.streams.video[0].codec_context, "pix_fmt", None):
                raise DataError(_UNREADABLE)
            yield container.streams.video[0], feed


def _describe(stream: Any) -> Stream:
    context = stream.codec_context
    require_within("pixels", context.height * context.width)
    codec, colour = context.codec.canonical_name, (int(context.colorspace), int(context.color_range))
    return Stream(codec, context.pix_fmt, context.height, context.width, bytes(context.extradata or b""), colour)


def probe(path: Path) -> Stream:
    """Reads little more than the header."""
    with opened_stream(path) as (stream, _):
        return _describe(stream)


@dataclass(frozen=True, eq=False)
class Track:
    """Packets are numbered as they are decoded, and frames as they are shown."""

    path: Path
    stream: Stream
    file_size: int
    fps: float
    packets: np.ndarray
    frame_of: np.ndarray  # By packet; -1 where an edit list hides the frame.
    packet_of: np.ndarray  # By frame.
    times: np.ndarray  # By frame: seconds since the first.
    keys: np.ndarray  # The packets at which decoding can start.
    first_time: float  # Of the first frame, on the file's own clock.
    extras: Extras

    @classmethod
    def open(cls, path: Path) -> "Track":
        with opened_stream(path) as (stream, feed):
            described, packets = _describe(stream), _list_packets(stream, feed, path)
            time_base, fps = float(stream.time_base), float(stream.average_rate or 0)
            first = (stream.start_time or 0) * time_base
        shown = np.flatnonzero(~packets["is_hidden"])
        packet_of = shown[np.argsort(packets["time"][shown], kind="stable")]
        frame_of = np.full(len(packets), -1)
        frame_of[packet_of] = np.arange(len(packet_of))
        ticks = packets["time"][packet_of]
        keys = np.union1d([0], np.flatnonzero(packets["is_key"]))
        times = (ticks - ticks[:1]) * time_base
        size, extras = file_state(path)[0], extras_of(path)
        return cls(path, described, size, fps, packets, frame_of, packet_of, times, keys, first, extras)

    def __len__(self) -> int:
        return len(self.packet_of)

    def key_before(self, frame: int) -> int:
        """The packet to start at. In an open group, a frame shown before its keyframe needs the one before that."""
        packet = self.packet_of[frame]
        at = int(np.searchsorted(self.keys, packet, "right")) - 1
        while at and self.packets["time"][self.keys[at]] > self.packets["time"][packet]:
            at -= 1
        return int(self.keys[at])

    def payloads(self, start: int, stop: int, needed: int = _BLOCK_PACKETS) -> Iterator[bytes]:
        """Read in blocks, with no file left open in between. Those after the first `needed` may never be asked for."""
        while start < stop:
            some = self.packets[start : min(stop, start + needed, start + _BLOCK_PACKETS)]
            first, ends = int(some["position"][0]), some["position"] + some["size"]
            beyond = (some["position"] < first) | (ends - first > _BLOCK_BYTES)
            some = some[: max(1, int(beyond.argmax()))] if beyond.any() else some
            size = int(ends[: len(some)].max()) - first
            require_within("record", size)
            with open_file(self.path) as file:
                file.seek(first)
                block = file.read(size)
            for position, size in zip((some["position"] - first).tolist(), some["size"].tolist(), strict=True):
                if position + size > len(block) or not size:
                    raise DataError(_CUT_SHORT)
                yield block[position : position + size]
            start, needed = start + len(some), _BLOCK_PACKETS


def _list_packets(stream: Any, feed: _Feed, path: Path) -> np.ndarray:
    require_within("steps", stream.frames)
    if not shows_index():
        feed.is_blank = not is_fragmented(path)  # The demuxer then goes by the header, whatever it reads.
        return _demuxed(stream, lambda packet: 0 if packet.is_corrupt else packet.size)
    entries = stream.index_entries
    if len(entries) == stream.frames:
        packets = np.fromiter(((e.timestamp, e.pos, e.size, e.is_keyframe, e.is_discard) for e in entries), _PACKET)
        if stream.codec_context.has_b_frames:
            # The index has decoding times only. The demuxer gives the others from the header, whatever it reads.
            feed.is_blank = True
            shown_at = {packet.pos: packet.pts for packet in stream.container.demux(stream) if packet.size}
            if len(shown_at) != len(packets):
                raise DataError(_CUT_SHORT)
            packets["time"] = [shown_at[position] for position in packets["position"].tolist()]
        return packets
    # A fragmented file has no whole index.
    sizes = {entry.pos: entry.size for entry in entries}  # The demuxer shortens a packet that the file's end cuts.
    return _demuxed(stream, lambda packet: sizes.get(packet.pos, packet.size))


def _demuxed(stream: Any, size_of: Callable[[Any], int]) -> np.ndarray:
    found = (packet for packet in stream.container.demux(stream) if packet.size)
    return np.fromiter(((p.pts, p.pos, size_of(p), p.is_keyframe, p.is_discard) for p in found), _PACKET)


class Span(NamedTuple):
    """Frames start to stop of a track."""

    track: Track
    start: int
    stop: int

    @property
    def packets(self) -> np.ndarray:
        return self.track.packets[self.track.packet_of[self.start : self.stop]]

    def require_present(self) -> "Span":
        packets = self.packets
        if (packets["position"] + packets["size"] > self.track.file_size).any() or not packets["size"].all():
            raise DataError(_CUT_SHORT)
        return self

    @property
    def is_clean_cut(self) -> bool:
        """Whether its packets decode to just these frames, without any other."""
        track, first = self.track, int(self.track.packet_of[self.start])
        frames = np.sort(track.frame_of[first : first + self.stop - self.start])
        return bool(track.packets["is_key"][first]) and np.array_equal(frames, np.arange(self.start, self.stop))


def whole(path: Path, length: int | None = None) -> Span:
    """A video that is one episode, of `length` rows."""
    track = Track.open(path)
    if length is not None and len(track) != length:
        raise DataError(
            f"the video has {len(track)} frames, but the episode has {length} rows. "
            "Repair the episode, or leave it out with --skip-bad."
        )
    return Span(track, 0, len(track))
