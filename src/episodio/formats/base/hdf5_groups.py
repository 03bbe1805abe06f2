"""The base of formats that give each episode an HDF5 group, with its own values as attributes."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from episodio.containers.hdf5_entries import Entry, load_entries, plain, save_entries, value_entry, write_entries
from episodio.formats.base import adapt
from episodio.formats.base.writer import Batch, Batching, Job
from episodio.model.episode import EpisodeData
from episodio.model.errors import UsageError, error_context
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Field, dtype_name, infer_field
from episodio.model.table import EpisodeTable
from episodio.model.view import View
from episodio.storage.durability import start_writeback
from episodio.storage.workspace import Workspace
from episodio.transforms import fields

_HELD_AS_JSON = "json"  # A hint: its text is JSON, and `null` where the episode has no value.


@dataclass(frozen=True)
class GroupJob(Job):
    """Workers compress, and `finish` adds their groups to the file."""

    group_name: ClassVar[str]  # With {} for the episode's number.
    file_name: str

    @abstractmethod
    def episode_entries(self, number: int, episode: EpisodeData) -> Iterator[Entry]:
        """What goes in the episode's group."""

    @abstractmethod
    def receipt(self, refs: EpisodeTable, rows: int) -> dict[str, Any]:
        """What the end of the file needs to know of a batch."""

    def first_entries(self) -> Iterable[Entry]:
        return ()

    def last_entries(self, receipts: list[Any]) -> Iterable[Entry]:
        return ()

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        name, lengths = f"groups-{batch.number}", []

        def entries() -> Iterator[Entry]:
            for position, episode in enumerate(episodes):
                number = batch.first_episode + position
                lengths.append(len(episode))
                yield Entry("group", self.group_name.format(number))
                yield from located(self.episode_entries(number, episode), batch.view, position)

        with work.part(name) as path, path.open("wb") as part:
            save_entries(entries(), part)
        return {"part": name, **self.receipt(batch.view.table, sum(lengths))}

    @property
    def batching(self) -> Batching:
        """Only compressing images lets go of the interpreter's lock."""
        return Batching(holds_interpreter=not self.schema.cameras(), is_streamed=True)

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> None:
        def entries(path: Path) -> Iterator[Entry]:
            seen = []
            yield from self.first_entries()
            for receipt in receipts:
                with work.open_part(receipt["part"]) as part:
                    yield from load_entries(part)
                start_writeback(path)
                seen.append(receipt)
            yield from self.last_entries(seen)

        with work.output(self.file_name) as path:
            write_entries(path, entries(path))


def located(entries: Iterator[Entry], view: View, position: int) -> Iterator[Entry]:
    """Names the source's episode in errors. Those of writing arise in the consumer, and stay what they are."""
    with error_context(view.locate(position)):
        yield from entries


def fit_groups(view: View, format: str, reserved: Collection[str]) -> View:
    """The last transform of `adapt`. `reserved` are the attributes that the format fills in itself."""
    view = fields.rename(view, {}, {key: f"episode/{key}" for key in reserved if key in view.schema.attributes})
    adapt.require_distinct_paths(view)
    for key in (*view.schema.fields, *view.schema.attributes):
        if not key.isprintable() or any(part in ("", ".") for part in key.split("/")):
            raise UsageError(f"{format} cannot hold the name {key!r}. Change it with --rename.")
    return view


class AttributeScan:
    """Finds one field for each."""

    def __init__(self) -> None:
        self._episodes = 0
        self._forms: dict[str, Counter[tuple[str, tuple[int, ...]]]] = {}

    def add(self, values: Mapping[str, Any]) -> None:
        self._episodes += 1
        for key, value in values.items():
            array = np.asarray(value)
            form = "natural" if _is_natural(array) else dtype_name(array.dtype), array.shape
            self._forms.setdefault(key, Counter())[form] += 1

    def fields(self) -> dict[str, Field]:
        return {key: infer_field(key, self._field(forms), unnamed=None) for key, forms in sorted(self._forms.items())}

    def notes(self) -> list[Note]:
        text = "absent from some episodes or of varying type, so it is held as JSON text"
        return [Note(Kind.INFO, "held-as-json", key, text) for key, spec in self.fields().items() if spec.hints]

    def _field(self, forms: Counter[tuple[str, tuple[int, ...]]]) -> Field:
        dtypes, shapes = {dtype for dtype, _ in forms}, {shape for _, shape in forms}
        # h5py saves a Python integer, such as a seed, as int64 or uint64 by its size.
        wide = "uint64" if "uint64" in dtypes else "int64"
        dtypes = {wide if dtype == "natural" else dtype for dtype in dtypes}
        if forms.total() < self._episodes or len(dtypes) > 1 or len({(len(s), s[1:]) for s in shapes}) > 1:
            return Field(TEXT, hints={_HELD_AS_JSON: True})
        shape = min(shapes)
        return Field(dtypes.pop(), shape if len(shapes) == 1 else (None, *shape[1:]))


def _is_natural(array: np.ndarray) -> bool:
    return bool(array.dtype == np.int64 and (array >= 0).all())


def as_scanned(values: Mapping[str, Any], specs: Mapping[str, Field]) -> dict[str, Any]:
    """An episode's values in the forms that the scan chose."""
    held = dict(values)
    for key, spec in specs.items():
        if spec.hints.get(_HELD_AS_JSON):
            held[key] = json.dumps(values.get(key), default=lambda value: value.tolist())
        elif spec.dtype == "uint64" and key in values and _is_natural(np.asarray(values[key])):
            held[key] = np.asarray(values[key]).astype(np.uint64)[()]
    return held


def attribute_entries(episode: EpisodeData, specs: Mapping[str, Field], kind: str = "attribute") -> Iterator[Entry]:
    for key, spec in specs.items():
        value = episode.attributes[key]
        if spec.hints.get(_HELD_AS_JSON):
            value = json.loads(value)
        elif spec.is_numeric:
            value = np.asarray(value, spec.dtype)
        if value is not None:
            yield value_entry(kind, key, plain(value))
