"""One recording, in however many files: its summary, and each topic's messages in the order of their arrival."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from episodio.containers.bags.chunks import decompress
from episodio.containers.bags.decoding import Decoder, Definitions, Layout, decoder_of, json_layout, type_name
from episodio.containers.bags.file import WRAPPED, BagFile, Channel
from episodio.containers.bags.listing import Bag, open_bag_file, read_metadata
from episodio.model.columns import WINDOW_BYTES
from episodio.model.errors import Code, DataError, error_context, listing, parsing, parsing_metadata
from episodio.model.limits import limit
from episodio.storage.cache import LruCache
from episodio.storage.files import has_suffix

T = TypeVar("T")
_ZSTD = b"\x28\xb5\x2f\xfd"  # No CDR message starts so.
_OPEN_FILES = 16
_AT_ONCE = 256  # Messages of one chunk.


class Summary(NamedTuple):
    types: dict[str, str]  # By topic.
    counts: dict[str, int]
    span: tuple[int, int] | None  # The first and the last message's time.
    damage: DataError | None = None  # Why the rest describes only a part of the recording.
    extras: tuple[str, ...] = ()  # The names of metadata and attachments.

    def has(self, topic: str) -> bool:
        return any(self.counts.get(name) for name in (topic, topic.lstrip("/"), "/" + topic.lstrip("/")))

    @property
    def seconds(self) -> float:
        return (self.span[1] - self.span[0]) / 1e9 if self.span else 0.0


class _Index(NamedTuple):
    """Of one topic. It does not refer to its recording, whose files therefore close as soon as that is dropped."""

    entries: np.ndarray
    times: np.ndarray
    channels: dict[tuple[int, int], Channel]  # By the number of the file, and its own there.
    decoders: dict[tuple[int, int], Decoder]


class Recording:
    """Nothing is read until it is asked for. Threads share it."""

    def __init__(self, bag: Bag, definitions: Definitions = ()) -> None:
        self.bag, self.definitions = bag, definitions
        self._files, self._lock = LruCache(_OPEN_FILES), threading.RLock()
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """For what holds for the whole recording, and so serves each of its episodes."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def file(self, number: int) -> BagFile:
        return self._files.get(number, partial(open_bag_file, self.bag.files[number]))

    @property
    def custom_data(self) -> dict[str, str]:
        data = self._metadata.get("custom_data")
        return {str(key): str(value) for key, value in data.items()} if isinstance(data, dict) else {}

    @property
    def _metadata(self) -> dict[str, Any]:
        return self.once("metadata", lambda: read_metadata(self.bag.metadata) if self.bag.metadata else {})

    def outline(self) -> Summary:
        """The summary, but from metadata.yaml where the files would have to be scanned or unpacked for it."""
        files, stated = self.bag.files, self._metadata if self.bag.files and self._is_costly else {}
        if stated and not self.bag.missing and not any(self._is_short(number) for number in range(len(files))):
            with suppress(KeyError, TypeError, ValueError):
                types, counts = {}, Counter[str]()
                for topic in stated["topics_with_message_count"]:
                    types[name := str(topic["topic_metadata"]["name"])] = str(topic["topic_metadata"]["type"])
                    counts[name] += int(topic["message_count"])
                start = int(stated["starting_time"]["nanoseconds_since_epoch"])
                return Summary(types, dict(counts), (start, start + int(stated["duration"]["nanoseconds"])))
        return self.summary()

    @property
    def _is_costly(self) -> bool:
        return has_suffix(self.bag.files[0], ".db3", *WRAPPED)

    def _is_short(self, number: int) -> bool:
        return not has_suffix(self.bag.files[number], *WRAPPED) and self.file(number).is_cut

    def _readable(self) -> Iterator[tuple[int, BagFile]]:
        """What follows a cut would leave a hole in every stream."""
        for number in range(len(self.bag.files)):
            yield number, (file := self.file(number))
            if file.is_cut:
                return

    def summary(self) -> Summary:
        return self.once("summary", self._summarise)

    def _summarise(self) -> Summary:
        types: dict[str, str] = {}
        counts, times, extras, cut = Counter[str](), list[int](), dict[str, None](), None
        for _, file in self._readable():
            with parsing(file.path):
                file.count_messages()
            for number, channel in file.channels.items():
                types.setdefault(channel.topic, type_name(channel.type) or channel.encoding)
                counts[channel.topic] += file.counts.get(number, 0)
            times += file.span or ()
            extras |= dict.fromkeys([*file.metadata, *file.attachments])
            cut = file.path if file.is_cut else None
        summary = Summary(types, dict(counts), (min(times), max(times)) if times else None, None, tuple(extras))
        if not (cut or self.bag.missing):
            return summary
        what = "the recording is cut off" if cut else f"the recording lacks {listing(self.bag.missing)}"
        saved = f"{counts.total():,} messages in {summary.seconds:.4g} s are whole, and --skip-bad saves them"
        problem = f"{what}. {saved if times else 'No message is whole, and --skip-bad leaves it out'}."
        return summary._replace(damage=DataError(problem, cut or "", Code.DAMAGE if cut else Code.MISSING))

    def find(self, name: str) -> "Topic | None":
        """With or without its leading slash. A topic that has no messages is not found."""
        topics, bare = self.once("topics", self._index), name.lstrip("/")
        found = next((own for own in (name, bare, f"/{bare}") if own in topics), None)
        return None if found is None else Topic(self, found, topics[found])

    def topic(self, name: str) -> "Topic":
        if (topic := self.find(name)) is None:
            raise DataError(f"the bag has no message on {name}. Leave it out with --skip-bad, or map another topic.")
        return topic

    def _index(self) -> dict[str, _Index]:
        parts, channels = defaultdict(list), defaultdict[str, dict[tuple[int, int], Channel]](dict)
        for number, file in self._readable():
            with parsing(file.path):
                entries = file.index()
            if file.span and not np.all(abs(entries["time"] - np.mean(file.span)) < np.ptp(file.span) / 2 + 1e9):
                raise DataError(
                    "its index has times that its summary rules out. Restore it from a good copy.", file.path
                )
            for own, channel in file.channels.items():
                if len(chosen := entries[entries["channel"] == own]):
                    chosen["file"], channels[channel.topic][number, own] = number, channel
                    parts[channel.topic].append(chosen)
        ordered = ((name, _by_time(parts.pop(name))) for name in channels)
        return {name: _Index(entries, entries["time"].copy(), channels[name], {}) for name, entries in ordered}


def _by_time(parts: list[np.ndarray]) -> np.ndarray:
    """Messages of equal time stay as they were written."""
    entries = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if len(parts) == 1 and (entries["time"][1:] >= entries["time"][:-1]).all():
        return entries
    return entries[np.lexsort((entries["offset"], np.abs(entries["chunk"]), entries["file"], entries["time"]))]


class Topic:
    """A row for each message."""

    def __init__(self, recording: Recording, name: str, index: _Index) -> None:
        self.recording, self.name = recording, name
        self._entries, self.times, self._channels, self._decoders = index
        self.is_latched = any(channel.is_latched for channel in self._channels.values())

    def __len__(self) -> int:
        return len(self.times)

    @property
    def type(self) -> str:
        return type_name(next(iter(self._channels.values())).type)

    def first_rows(self) -> np.ndarray:
        """Of each publisher that the container tells apart."""
        return np.unique(self._entries["channel"], return_index=True)[1]

    def _decoder(self, key: tuple[int, int]) -> Decoder:
        if key not in self._decoders:
            with parsing_metadata(self.file_of(key[0])):
                self._decoders[key] = decoder_of(self._channels[key], self.recording.definitions)
        return self._decoders[key]

    def file_of(self, number: int) -> Path:
        return self.recording.bag.files[number]

    def declared_layouts(self) -> list[Layout]:
        """One for each publisher in each file, and none for JSON."""
        return [layout for key in self._channels if (layout := self._decoder(key).layout) is not None]

    @property
    def is_json(self) -> bool:
        return all(channel.encoding == "json" for channel in self._channels.values())

    def layout(self) -> Layout:
        return next(iter(self.declared_layouts()), None) or json_layout(self.message(0))

    def message(self, row: int) -> Any:
        return self.value(row, lambda message: message)

    def value(self, row: int, extract: Callable[[Any], T]) -> T:
        return self.values(np.array([row]), extract)[0]

    def values(self, rows: np.ndarray, extract: Callable[[Any], T]) -> list[T]:
        """Something of each of these messages. Only a few whole messages are in memory at a time."""
        found: list[T] = []
        entries = self._entries[rows].tolist()
        start, at_once = 0, 4
        while start < len(entries):
            _, chunk, _, _, file = entries[start]
            stop, most = start + 1, min(len(entries), start + at_once)
            while stop < most and entries[stop][1] == chunk and entries[stop][4] == file:
                stop += 1
            with parsing(self.file_of(file)):
                stored = self.recording.file(file).read(chunk, [entry[2] for entry in entries[start:stop]])
            for position, data in enumerate(stored, start):
                key = (file, entries[position][3])
                decode = self._decoder(key).decode
                try:
                    if data[:4] == _ZSTD and self._channels[key].encoding == "cdr":
                        data = decompress("zstd", data, limit("record"))
                    found.append(extract(decode(memoryview(data))))
                except Exception:
                    # A message that does not fit its definition fails in any way, and so does JSON that lacks a key.
                    with self.at_message(int(rows[position]), parsing_metadata):
                        raise
            start, at_once = stop, max(1, min(_AT_ONCE, WINDOW_BYTES // (len(data) + 1)))
        return found

    def at_message(self, row: int, context: Callable[..., error_context] = error_context) -> error_context:
        return context(self.file_of(self._entries["file"][row]), part=f"message {row} on {self.name}")
