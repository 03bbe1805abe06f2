import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

from episodio.codecs.frames import can_copy
from episodio.containers import tfrecord
from episodio.formats.contract.writer import Assembly, Batch, ShardCutter, Writer
from episodio.formats.rlds import features, planning
from episodio.formats.rlds.encoding import Record
from episodio.formats.rlds.features import Leaf
from episodio.formats.rlds.layout import COUNTED_NAMES, FEATURES, INFO, METADATA, identity, shard_name
from episodio.formats.rlds.reader import RldsReader
from episodio.model.episode import Episode
from episodio.model.errors import UsageError, blame
from episodio.model.notes import Kind, Note
from episodio.model.options import ShardSize
from episodio.model.view import View
from episodio.storage.durability import start_writeback
from episodio.storage.files import file_state
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import Workspace, copy_range

DEFAULT_SHARD_SIZE = ShardSize(200_000_000, in_bytes=True)
_WRITEBACK_BYTES = 4 << 20


@dataclass
class PlannedShard:
    episodes: int = 0
    size: int = 0
    spans: list[list[Any]] = field(default_factory=list)  # Part, start, size.


class RldsWriter(Writer):
    format = "rlds"
    takes = ("shard_size", "name", "images")
    stores_splits = True
    stores_metadata = True
    last_files = (FEATURES, INFO)
    template: ClassVar[str] = COUNTED_NAMES

    def adapt(self, view: View) -> View:
        if self.options.images == "video":
            raise UsageError("RLDS holds one picture a step, and no video. Use --images frames, or leave it out.")
        self.name, self.version = identity(self.output, self.options.name)
        for split in view.table.split_counts():
            if split == "all" or not re.fullmatch(r"[\w-]+", split):
                raise UsageError(f"TFDS does not accept the split name {split!r}: use letters, digits, _ and -.")
        view = planning.fit(view, self.options.lossless)
        self._steps, self._attributes, notes = planning.plan_leaves(view, self.options.lossless)
        self._copies = view.is_as_stored and all(self._can_copy(source.reader) for source in view.sources)
        if self._copies:
            notes.append(Note(Kind.INFO, "", "records are copied unchanged, with their checksums verified"))
        return view.noting(*notes)

    def _can_copy(self, reader: Any) -> bool:
        if not isinstance(reader, RldsReader):
            return False
        specs = (*reader.schema.fields.values(), *reader.schema.attributes.values())
        stored: list[Leaf] = [spec.hints["rlds"] for spec in specs]
        # An absent optional value needs a declaration that TFDS 4.9.3 refuses.
        return set(stored) == set(self._leaves) and not any(leaf.optional for leaf in stored)

    @property
    def _leaves(self) -> list[Leaf]:
        return [*self._steps.values(), *self._attributes.values()]

    def handling(self, key: str) -> str:
        leaf, spec = self._steps[key], self.schema.fields[key]
        if leaf.encoding != "image" or can_copy(spec) or "rlds" in spec.hints:
            return "copy"
        return f"{'transcode to' if spec.encoding else 'encode as'} {leaf.node['image']['encodingFormat']}"

    @property
    def copies_shards(self) -> bool:
        return self._copies

    def shard_cutter(self) -> ShardCutter:
        return self._cutter() if self._copies else super().shard_cutter()

    def _cutter(self) -> ShardCutter:
        return ShardCutter(self.options.shard_size or DEFAULT_SHARD_SIZE)

    def planned_bytes(self, view: View, position: int, length: int) -> int:
        ref = view.table[position]
        reader = view.sources[ref.source].reader
        return reader.record_span(ref)[1] if self._copies and isinstance(reader, RldsReader) else 0

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        name, sizes = f"records-{batch.number}", []
        payloads = self._copied(batch.view) if self._copies else self._encoded(batch.view, episodes)
        with work.part(name, is_final=self._copies) as path, path.open("wb") as part:
            for payload in payloads:
                sizes.append(tfrecord.write_record(part, payload))
                if self._copies and part.tell() % _WRITEBACK_BYTES < sizes[-1]:
                    start_writeback(path)
        return {"part": name, "split": batch.split, "sizes": sizes}

    def _copied(self, view: View) -> Iterator[bytes]:
        for ref in view.table:
            source = view.sources[ref.source]
            assert isinstance(source.reader, RldsReader)
            with blame(source.locate(ref)):
                payload = source.reader.record(ref)
            yield payload

    def _encoded(self, view: View, episodes: Iterator[Episode]) -> Iterator[bytes]:
        for position, episode in enumerate(episodes):
            record, where = Record(), view.locate(position)
            for leaves, values in ((self._steps, episode.columns), (self._attributes, episode.attributes)):
                for key, leaf in leaves.items():
                    with blame(f"{where}, field {self.schema.origin_of(key)}"):
                        record.add(leaf, values[key])
            yield record.serialise()

    def plan_shards(self, receipts: list[Any]) -> dict[str, list[PlannedShard]]:
        """The one layout from which names, counts and lengths all come."""
        splits: dict[str, list[PlannedShard]] = {}
        cutters: dict[str, ShardCutter] = {}
        for receipt in receipts:
            shards, start = splits.setdefault(receipt["split"], []), 0
            cutter = cutters.setdefault(receipt["split"], self._cutter())
            for size in receipt["sizes"]:
                if cutter.place(size) == len(shards):
                    shards.append(PlannedShard())
                shard = shards[-1]
                if not shard.spans or shard.spans[-1][0] != receipt["part"]:
                    shard.spans.append([receipt["part"], start, 0])
                shard.spans[-1][2] += size
                shard.episodes, shard.size, start = shard.episodes + 1, shard.size + size, start + size
        return splits

    def shard_file(self, split: str, index: int, count: int) -> str:
        return shard_name(self.template, self.name, split, index, count)

    def assemblies(self, receipts: list[Any]) -> list[Assembly]:
        return [
            Assembly(partial(_join, self.shard_file(split, i, len(shards)), shard.spans), [s[0] for s in shard.spans])
            for split, shards in self.plan_shards(receipts).items()
            for i, shard in enumerate(shards)
            if shard.spans
        ]

    def finish(self, receipts: list[Any], assembled: list[Any], work: Workspace) -> None:
        splits = [
            {
                "name": split,
                "shardLengths": [str(shard.episodes) for shard in shards],
                "numBytes": str(sum(shard.size - tfrecord.FRAMING * shard.episodes for shard in shards)),
                "filepathTemplate": self.template,
            }
            for split, shards in self.plan_shards(receipts).items()
        ]
        identity = {"name": self.name, "version": self.version, "fileFormat": "tfrecord"}
        work.write(INFO, _pretty({**identity, **self.schema.hints.get("rlds", {}), "splits": splits}))
        work.write(FEATURES, _pretty(features.to_json(self._leaves)))
        for leaf in self._leaves:
            if leaf.labels is not None:
                work.write(leaf.labels_file, leaf.labels)
        if self.schema.metadata:
            work.write(METADATA, _pretty(dict(self.schema.metadata)))


def _join(name: str, spans: list[list[Any]], work: Workspace) -> None:
    part, _, size = spans[0]
    forget_listings(work.staging)  # Other machines made the parts.
    if len(spans) == 1 and file_state(work.part_path(part))[0] == size:
        work.adopt(name, work.part_path(part))
        return
    with work.output(name) as path, path.open("wb") as shard:
        for part, start, size in spans:
            with work.open_part(part) as source:
                copy_range(source, start, size, shard)
            start_writeback(path)


def _pretty(content: Any) -> str:
    def plain(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value.tolist()

    return json.dumps(content, indent=2, default=plain)
