"""What the recorder keeps beside a dataset until an episode is saved: a picture for each frame, and then a clip."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from episodio.codecs.video.track import whole
from episodio.model.errors import catch_damage, parsing
from episodio.storage.files import entries, files_under, open_file, relative_name

_PICTURE = re.compile(r"images/(?P<key>[^/]+)/episode[-_](?P<episode>\d+)/frame[-_](?P<frame>\d+)\.(png|tiff)")
_CLIP = re.compile(r"tmp\w+/(?P<key>[^/]+)_(?P<episode>\d+|streaming)\.mp4")


class Footage(NamedTuple):
    """Where one camera's frames of an episode are."""

    file: str  # A video, or the first picture.
    start: int | None = 0  # The first frame in the video. None for pictures.


class Scratch:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._pictures: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
        self._clips: dict[tuple[str, int | None], list[str]] = defaultdict(list)  # A streamed one has no number.
        for name in (relative_name(file, root) for file in scratch_files(root)):
            if found := _PICTURE.fullmatch(name):
                self._pictures[found["key"], int(found["episode"])][int(found["frame"])] = name
            elif found := _CLIP.fullmatch(name):
                self._clips[found["key"], int(found["episode"]) if found["episode"].isdigit() else None].append(name)

    def has(self, key: str, number: int) -> bool:
        return (key, number) in self._pictures or (key, number) in self._clips

    def clip(self, key: str, number: int | None, length: int) -> Footage | None:
        fitting = []
        for name in self._clips.get((key, number), ()):
            with catch_damage(), parsing(name):
                whole(self._root / name, length).require_present()
                fitting.append(name)
        return Footage(fitting[0]) if len(fitting) == 1 else None

    def pictures(self, key: str, number: int, length: int) -> Footage | None:
        frames = self._pictures.get((key, number), {})
        return Footage(frames[0], None) if sorted(frames) == list(range(length)) else None

    def recorded(self) -> dict[int, int]:
        """The most pictures that a camera has, by episode."""
        return {number: len(own) for (_, number), own in sorted(self._pictures.items(), key=lambda pair: len(pair[1]))}

    @property
    def is_streaming(self) -> bool:
        return any(number is None for _, number in self._clips)


def scratch_files(root: Path) -> Iterator[Path]:
    for folder in entries(root)[1]:
        for file in files_under(folder) if folder.name == "images" or folder.name.startswith("tmp") else ():
            if _PICTURE.fullmatch(name := relative_name(file, root)) or _CLIP.fullmatch(name):
                yield file


class Pictures(Sequence[bytes]):
    def __init__(self, first: Path, length: int) -> None:
        self._first, self._length = first, length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        name = re.sub(r"\d+", lambda zeros: str(range(self._length)[position]).zfill(len(zeros[0])), self._first.name)
        with open_file(self._first.with_name(name)) as file:
            return file.read()
