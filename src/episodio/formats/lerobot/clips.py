"""One episode's video: encoded into a file of its own, or left in its source until its packets are copied."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from episodio.codecs.video.track import Span, Track, whole
from episodio.codecs.video.writing import copy_video, reorder_delay
from episodio.model.errors import blame
from episodio.storage.files import locate
from episodio.storage.handles import Recent
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import Workspace

_HEADER_BYTES, _INDEX_BYTES = 1000, 32  # At most, for a file and for each frame.


class Clip(NamedTuple):
    """What a receipt says of it."""

    size: int
    kind: str  # The codec, the pixel format and a digest of the rest. Clips share a file only if it is equal.
    delay: int
    source: tuple[str, int, int] | None = None  # The file and its frames, if no task has written them.

    @classmethod
    def of(cls, span: Span, is_in_source: bool = False) -> "Clip":
        stream, packets = span.track.stream, span.packets
        size = int(packets["size"].sum()) + _HEADER_BYTES + len(stream.setup) + _INDEX_BYTES * len(packets)
        kind = f"{stream.codec} {stream.pixel_format} {hashlib.sha256(repr(stream).encode()).hexdigest()[:12]}"
        source = (str(span.track.path.absolute()), span.start, span.stop) if is_in_source else None
        return cls(size, kind, reorder_delay(span), source)


def join_clips(name: str, clips: dict[str, Clip], fps: float, work: Workspace) -> None:
    """`clips` are by the part that holds each, unless it is in a source."""
    forget_listings(work.staging)  # Other machines made the parts.
    with work.output(name) as path:
        copy_video(path, _spans(clips.items(), work), fps, max(clip.delay for clip in clips.values()))


def _spans(clips: Iterable[tuple[str, Clip]], work: Workspace) -> Iterator[Span]:
    tracks = Recent()
    for part, clip in clips:
        if clip.source:
            file, start, stop = clip.source
            yield Span(tracks.get(file, partial(_track, locate(file))), start, stop)
        else:
            yield whole(work.part_path(part))


def _track(path: Path) -> Track:
    with blame(path):
        return Track.open(path)
