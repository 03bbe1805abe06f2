"""Adding shards to a dataset, whose own shards and features stay as they are."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from episodio.codecs.frames import can_copy
from episodio.codecs.images import JPEG_QUALITY
from episodio.containers import tfrecord
from episodio.formats.base.appending import require_fit
from episodio.formats.rlds import adapt
from episodio.formats.rlds.features import Leaf
from episodio.formats.rlds.shards import COUNTED_NAMES, Layout, read_layout, shard_name
from episodio.model.errors import Code, DataError, error_context, field_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import View
from episodio.storage.files import open_file
from episodio.transforms.alignment import realign


def fitted(view: View, existing: View, lossless: bool) -> View:
    theirs = existing.schema
    keeps_doubles = lossless or any(spec.dtype == "float64" and spec.role for spec in theirs.fields.values())
    fit = adapt.fit(view, keeps_doubles)
    # Between two RLDS datasets a filler row is only a guess, for which no record should be changed.
    if view.schema.format != "rlds" and fit.schema.alignment is not theirs.alignment:
        fit = adapt.fit(realign(view, theirs.alignment), keeps_doubles)
        if fit.schema.alignment is not theirs.alignment:
            problem = "its episodes have no row for the final observation. Leave the source's out with --drop."
            raise DataError(problem, existing.sources[0].reader.path, Code.UNFIT)
    require_fit(fit, existing)
    return fit


def stored_leaves(ours: Mapping[str, Field], theirs: Mapping[str, Field], notes: list[Note]) -> dict[str, Leaf]:
    leaves: dict[str, Leaf] = {key: theirs[key].hints["rlds"] for key in ours}
    for key, spec in ours.items():
        leaf, own = leaves[key], spec.hints.get("rlds")
        if own and own.labels and leaf.labels and own.labels != leaf.labels:
            raise field_error(key, "has other class names than in the destination. Make them equal.", Code.UNFIT)
        if own and own.labels and not leaf.labels:
            notes.append(Note(Kind.LOSS, "class-names", spec.origin, "the destination has no class names for it"))
        if leaf.node.get("image", {}).get("encodingFormat", "").lower() == "jpeg" and not can_copy(spec):
            text = "encoded as JPEG at quality {quality}, since the destination's frames are JPEG"
            notes.append(Note(Kind.LOSS, "encoded", spec.origin, text, quality=JPEG_QUALITY))
        # TFDS stores such values as float32, whatever it declares.
        if spec.dtype == "float64" and leaf.encoding == "none" and not (own and own.encoding == "none"):
            notes.append(Note(Kind.LOSS, "cast", spec.origin, "rounded to float32, as the destination stores it"))
        if leaf.dtype == "bfloat16" and not (own and own.dtype == "bfloat16"):  # The schema has it as float32.
            notes.append(Note(Kind.LOSS, "cast", spec.origin, "cut to bfloat16, as the destination declares it"))
    return leaves


def with_codecs(view: View, existing: View) -> View:
    lossy = [key for key, spec in existing.schema.fields.items() if spec.encoding == "jpeg"]
    return replace(view, schema=view.schema.with_fields({k: replace(view.schema.fields[k], lossy=True) for k in lossy}))


def _entry(split: Mapping[str, Any], name: str, other: str) -> str:
    """Old releases of TFDS spell its keys with underscores."""
    return other if other in split else name


class Shards:
    """The names of new shards, and dataset_info.json with them."""

    def __init__(self, folder: Path) -> None:
        self.layout: Layout = read_layout(folder)

    def _count(self, split: str) -> int:
        return sum(shard.split == split for shard in self.layout.shards)

    def _template(self, split: str) -> str:
        """The usual names hold the number of shards. That is frozen in the template, so that none is renamed."""
        stored: Mapping[str, Any] = next((own for own in self.layout.info["splits"] if own["name"] == split), {})
        template = stored.get(_entry(stored, "filepathTemplate", "filepath_template")) or COUNTED_NAMES
        if not (count := self._count(split)):
            return template
        template = template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        return template.replace("{NUM_SHARDS}", f"{count:05d}")

    def name(self, split: str, index: int, new: int) -> str:
        count = self._count(split)
        return shard_name(self._template(split), self.layout.name, split, count + index, count + new)

    def info(self, added: Mapping[str, Sequence[tuple[int, int]]]) -> dict[str, Any]:
        """`added` has each new shard's episodes and bytes, by split."""
        info = copy.deepcopy(self.layout.info)
        for name, shards in added.items():
            if not any(split["name"] == name for split in info["splits"]):
                info["splits"].append({"name": name})
            split = next(split for split in info["splits"] if split["name"] == name)
            lengths, size = _entry(split, "shardLengths", "shard_lengths"), _entry(split, "numBytes", "num_bytes")
            split[lengths] = [*split.get(lengths, ()), *(str(episodes) for episodes, _ in shards)]
            split[size] = str(int(split.get(size, 0)) + sum(size for _, size in shards))
            split[_entry(split, "filepathTemplate", "filepath_template")] = self._template(name)
            split.pop("statistics", None)  # Its count of examples would overrule the shards' lengths.
        return info


def lookalikes(existing: View, records: Iterable[tuple[int, Iterable[bytes]]]) -> Iterator[int]:
    """The positions of the episodes whose records have the size and the checksum of one of these."""
    footers: dict[int, set[bytes]] = {}
    for size, blocks in records:
        tfrecord.write_blocks(tail := _Tail(), size, blocks)  # type: ignore[arg-type]
        footers.setdefault(size + tfrecord.FRAMING, set()).add(tail.last)
    folder, first = existing.sources[0].reader.path, 0
    for shard in read_layout(folder).shards:
        offsets = tfrecord.scan(folder / shard.file).offsets.tolist()
        with error_context(folder / shard.file), open_file(folder / shard.file) as file:
            for number, start, stop in zip(range(shard.episodes), offsets, offsets[1:], strict=False):
                if stop - start in footers:
                    file.seek(stop - tfrecord.FOOTER.size)
                    yield from [first + number] * (file.read(tfrecord.FOOTER.size) in footers[stop - start])
        first += shard.episodes


class _Tail:
    """A file that keeps only the last thing written."""

    last = b""

    def write(self, block: bytes) -> None:
        self.last = block
