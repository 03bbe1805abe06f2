import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from episodio.codecs.frames import can_copy
from episodio.codecs.text import as_json
from episodio.containers import tfrecord
from episodio.formats.base.writer import Assembly, Batch, Batching, Job, ShardCutter, Writer
from episodio.formats.rlds import adapt, appending, features
from episodio.formats.rlds.features import Leaf
from episodio.formats.rlds.reader import ABOUT, LABEL_NAMES, RldsReader
from episodio.formats.rlds.records import Record
from episodio.formats.rlds.shards import (
    COUNTED_NAMES,
    FEATURES,
    INFO,
    METADATA,
    ShardIndex,
    identity,
    read_layout,
    shard_name,
)
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, UsageError, error_context, parsing
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.formats import ShardSize
from episodio.storage.durability import start_writeback
from episodio.storage.files import file_state
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import Workspace, copy_range

DEFAULT_SHARD_SIZE = ShardSize(200_000_000, in_bytes=True)
_Payload = tuple[int, Iterable[bytes]]  # Its size, and its blocks.
_WRITEBACK_BYTES = 4 << 20


@dataclass
class PlannedShard:
    episodes: int = 0
    size: int = 0
    spans: list[list[Any]] = field(default_factory=list)  # Part, start, size.


class RldsWriter(Writer):
    format = "rlds"
    stores = ("splits", "endings", "metadata")
    last_files = (FEATURES, INFO)

    def adapt(self, view: View) -> tuple[View, Job]:
        name, version = identity(self.output, self.options.name)
        view = adapt.fit(self._admitted(view), self.options.lossless)
        steps, attributes, notes = adapt.plan_leaves(view, self.options.lossless)
        job = RldsJob(view.schema, name, version, steps, attributes, self.options.shard_size or DEFAULT_SHARD_SIZE)
        return _copying_if_possible(view.with_notes(*notes), job)

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        shards, notes, theirs = appending.Shards(self.output), list[Note](), existing.schema
        if self.options.name not in (None, shards.layout.name):
            raise UsageError(f"{self.output} is named {shards.layout.name}, and stays so. Leave out --name.")
        view = appending.fitted(self._admitted(view), existing, self.options.lossless)
        steps = appending.stored_leaves(view.schema.fields, theirs.fields, notes)
        attributes = appending.stored_leaves(view.schema.attributes, theirs.attributes, notes)
        view, size = appending.with_codecs(view, existing), self.options.shard_size or DEFAULT_SHARD_SIZE
        job = _AppendingJob(
            view.schema, shards.layout.name, shards.layout.version, steps, attributes, size, folder=self.output
        )
        return _copying_if_possible(view.with_notes(*notes), job)

    def lookalikes(self, view: View, job: Job, existing: View, lengths: Callable[[], np.ndarray]) -> np.ndarray:
        """Reading the destination's records would take far longer than making the new ones twice."""
        stored = existing.table.columns["length"]
        if (stored >= 0).all() and not np.isin(stored, lengths()).any():
            return np.empty(0, np.int64)
        return np.fromiter(
            appending.lookalikes(existing, cast(RldsJob, job).payloads(view, iter(view), None)), np.int64
        )

    def _admitted(self, view: View) -> View:
        if self.options.images == "video":
            raise UsageError("RLDS holds one image a step, and no video. Use --images frames, or leave it out.")
        for split in view.table.split_counts():
            if split == "all" or not re.fullmatch(r"[\w-]+", split):
                raise UsageError(f"TFDS does not accept the split name {split!r}: use letters, digits, _ and -.")
        return replace(view, notes=tuple(note for note in view.notes if note.code != LABEL_NAMES))


def _copying_if_possible(view: View, job: "RldsJob") -> tuple[View, Job]:
    if not (view.is_as_stored and all(job.can_copy(source.reader) for source in view.sources)):
        return view, job
    text = "records are copied unchanged, with their checksums verified"
    return view.with_notes(Note(Kind.INFO, "records-copied", "", text)), replace(job, copies=True)


@dataclass(frozen=True)
class RldsJob(Job):
    name: str
    version: str
    steps: Mapping[str, Leaf]
    attributes: Mapping[str, Leaf]
    shard_size: ShardSize
    copies: bool = False
    template: str = COUNTED_NAMES
    existing: Sequence[tuple[str, Path, PlannedShard]] = ()  # With their splits. They are linked, and not copied.

    @property
    def batching(self) -> Batching:
        return Batching(shard_size=self.shard_size, stored_size=_record_size) if self.copies else Batching()

    def can_copy(self, reader: Any) -> bool:
        if not isinstance(reader, RldsReader):
            return False
        specs = (*reader.schema.fields.values(), *reader.schema.attributes.values())
        stored: list[Leaf] = [spec.hints["rlds"] for spec in specs]
        # An absent optional value needs a declaration that TFDS 4.9.3 refuses.
        return set(stored) == set(self._leaves) and not any(leaf.optional for leaf in stored)

    def appended_to(self, existing: View) -> Job:
        folder, shards = existing.sources[0].reader.path, []
        if not self.can_copy(existing.sources[0].reader):
            problem = "it stores its fields in other encodings than the sources. Use `episodio merge`."
            raise DataError(problem, folder, Code.UNFIT)
        layout = read_layout(folder)
        for shard in layout.shards:
            index = ShardIndex(file := folder / shard.file, shard.episodes)
            with error_context(file):
                size = sum(index.span(number, use_cache=False)[1] for number in range(shard.episodes))
            shards.append((shard.split, file, PlannedShard(shard.episodes, size)))
        schema = replace(self.schema, metadata=existing.schema.metadata)
        return replace(self, schema=schema, name=layout.name, version=layout.version, existing=shards)

    @property
    def _leaves(self) -> list[Leaf]:
        return [*self.steps.values(), *self.attributes.values()]

    def handling(self, key: str) -> str:
        leaf, spec = self.steps[key], self.schema.fields[key]
        if leaf.encoding != "image" or can_copy(spec) or "rlds" in spec.hints:
            return "copy"
        return f"{'transcode to' if spec.encoding else 'encode as'} {leaf.node['image']['encodingFormat']}"

    def encode(self, batch: Batch, episodes: Iterator[EpisodeData], work: Workspace) -> Any:
        name, sizes = f"records-{batch.number}", []
        with work.part(name, is_final=self.copies) as path, path.open("wb") as part:
            for record in self.payloads(batch.view, episodes, path.parent):
                sizes.append(tfrecord.write_blocks(part, *record))
                if self.copies and part.tell() % _WRITEBACK_BYTES < sizes[-1]:
                    start_writeback(path)
        return {"part": name, "split": batch.split, "sizes": sizes}

    def payloads(self, view: View, episodes: Iterator[EpisodeData], scratch: Path | None) -> Iterator[_Payload]:
        return self._copied(view) if self.copies else self._encoded(view, episodes, scratch)

    def _copied(self, view: View) -> Iterator[_Payload]:
        for ref in view.table:
            source = view.sources[ref.source]
            with parsing(source.locate(ref)):
                payload = cast(RldsReader, source.reader).record(ref)
            yield len(payload), [payload]

    def _encoded(self, view: View, episodes: Iterator[EpisodeData], scratch: Path | None) -> Iterator[_Payload]:
        for position, episode in enumerate(episodes):
            record, where = Record(scratch), view.locate(position)
            for leaves, values in ((self.steps, episode.columns), (self.attributes, episode.attributes)):
                for key, leaf in leaves.items():
                    with error_context(where.file, where.episode, self.schema.origin_of(key)):
                        record.add(leaf, values[key])
            yield record.draft.serialised()

    def plan_shards(self, receipts: list[Any]) -> dict[str, list[PlannedShard]]:
        """The one layout from which names, counts and lengths all come."""
        splits: dict[str, list[PlannedShard]] = {}
        cutters: dict[str, ShardCutter] = {}
        for receipt in receipts:
            shards, start = splits.setdefault(receipt["split"], []), 0
            cutter = cutters.setdefault(receipt["split"], ShardCutter(self.shard_size))
            for size in receipt["sizes"]:
                if cutter.place(size) == len(shards):
                    shards.append(PlannedShard())
                shard = shards[-1]
                if not shard.spans or shard.spans[-1][0] != receipt["part"]:
                    shard.spans.append([receipt["part"], start, 0])
                shard.spans[-1][2] += size
                shard.episodes, shard.size, start = shard.episodes + 1, shard.size + size, start + size
        for split, _, shard in reversed(self.existing):
            splits = {split: [shard, *splits.pop(split, ())], **splits}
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

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> list[str] | None:
        planned = self.plan_shards(receipts)
        for split, shards in planned.items():
            for number, file in enumerate(file for own, file, _ in self.existing if own == split):
                work.adopt(self.shard_file(split, number, len(shards)), file)
        splits = [
            {
                "name": split,
                "shardLengths": [str(shard.episodes) for shard in shards],
                "numBytes": str(sum(shard.size - tfrecord.FRAMING * shard.episodes for shard in shards)),
                "filepathTemplate": self.template,
            }
            for split, shards in planned.items()
        ]
        metadata = dict(self.schema.metadata)
        about = metadata.pop(ABOUT, None)
        identity = {"name": self.name, "version": self.version, "fileFormat": "tfrecord"}
        work.write(INFO, _pretty({**identity, **(about if isinstance(about, dict) else {}), "splits": splits}))
        work.write(FEATURES, _pretty(features.to_json(self._leaves)))
        for leaf in self._leaves:
            if leaf.labels is not None:
                work.write(leaf.labels_file, leaf.labels)
        if metadata:
            work.write(METADATA, _pretty(metadata))
        return None


@dataclass(frozen=True)
class _AppendingJob(RldsJob):
    folder: Path = field(kw_only=True)

    @cached_property
    def _shards(self) -> appending.Shards:
        return appending.Shards(self.folder)

    def shard_file(self, split: str, index: int, count: int) -> str:
        return self._shards.name(split, index, count)

    def finish(self, receipts: Any, assembled: list[Any], work: Workspace) -> list[str]:
        added = {
            split: [(shard.episodes, shard.size - tfrecord.FRAMING * shard.episodes) for shard in shards]
            for split, shards in self.plan_shards(receipts).items()
        }
        work.write(INFO, _pretty(self._shards.info(added)))
        # Octo and OpenVLA would go on normalising with the statistics that they cached.
        return [INFO, *(file.name for file in RldsReader.derived_files(self.folder))]


def _record_size(view: View, position: int) -> int:
    ref = view.table[position]
    return cast(RldsReader, view.sources[ref.source].reader).record_span(ref)[1]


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
    return json.dumps(content, indent=2, default=as_json)
