"""Several RLDS datasets to one, by copying records."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from episodio.containers import tfrecord
from episodio.engine.discovery import detect_format
from episodio.engine.outcome import Conversion
from episodio.engine.plan import make_plan
from episodio.engine.run import run
from episodio.engine.screening import screen
from episodio.formats.rlds.layout import INFO, OPEN_ENDED_NAMES, read_layout
from episodio.formats.rlds.reader import RldsReader
from episodio.formats.rlds.shards import ShardIndex
from episodio.formats.rlds.writer import PlannedShard, RldsWriter
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.errors import DataError, UsageError, blame, listing
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions, RunOptions, ShardSize, WriteOptions
from episodio.model.parsing import positive
from episodio.model.view import View
from episodio.storage.files import file_state, walk
from episodio.storage.workspace import Workspace
from episodio.transforms.merge import merge

_AS_STORED = ReadOptions(last_row="real")
_RECOMMENDED_BYTES = 200 * 1024 * 1024


class _AppendingWriter(RldsWriter):
    """Existing shards are linked into the new dataset, so that appending copies nothing and stays one commit."""

    template = OPEN_ENDED_NAMES

    def __init__(self, output: Path, options: WriteOptions, first_source: Path, appends: bool) -> None:
        super().__init__(output, options)
        self._first_source, self._appends = first_source, appends
        self._existing: list[tuple[str, Path, PlannedShard]] = []

    def adapt(self, view: View) -> View:
        self._sample = view.detach(slice(1))
        view, layout = super().adapt(view), read_layout(self._first_source)
        self.name, self.version = layout.name, layout.version
        return view

    def earlier_output(self) -> list[Path]:
        if not (self.output / INFO).exists():
            return []
        files = RldsReader.files(self.output)
        if self._appends:  # An unlisted shard may be all that is left of a recording.
            listed = {self.output / shard.file for shard in read_layout(self.output).shards}
            return [file for file in files if file in listed or ".tfrecord" not in file.name]
        return [*files, *RldsReader.derived_files(self.output)]

    def prepare(self) -> list[Path]:
        if not (self._appends and (self.output / INFO).exists()):
            return []
        existing = RldsReader.open(self.output, _AS_STORED, None)
        reader = existing.sources[0].reader
        reader.require_complete()
        merge([existing, self._sample])  # Names the fields that differ.
        if not self._can_copy(reader):
            raise DataError(
                "it stores its fields in other encodings than the sources. Use `episodio merge`.", self.output
            )
        layout = read_layout(self.output)
        self.name, self.version = layout.name, layout.version
        self.schema = replace(self.schema, hints=existing.schema.hints, metadata=existing.schema.metadata)
        for shard in layout.shards:
            file = self.output / shard.file
            index = ShardIndex(file, shard.episodes)
            with blame(file):
                size = sum(index.span(number, use_cache=False)[1] for number in range(shard.episodes))
            self._existing.append((shard.split, file, PlannedShard(shard.episodes, size)))
        return RldsReader.files(self.output)

    def plan_shards(self, receipts: list[Any]) -> dict[str, list[PlannedShard]]:
        splits: dict[str, list[PlannedShard]] = {}
        for split, _, shard in self._existing:
            splits.setdefault(split, []).append(shard)
        splits.setdefault(DEFAULT_SPLIT, []).extend(super().plan_shards(receipts)[DEFAULT_SPLIT])
        return splits

    def finish(self, receipts: list[Any], assembled: list[Any], work: Workspace) -> None:
        counts: dict[str, int] = {}
        for split, file, _ in self._existing:
            counts[split] = counts.get(split, -1) + 1
            work.adopt(self.shard_file(split, counts[split], counts[split] + 1), file)
        super().finish(receipts, assembled, work)


def reshard_rlds(
    rlds_dirs: Sequence[Path], output: Path, shard_size: int, options: RunOptions
) -> tuple[Conversion, int]:
    """Also returns the episodes a shard that give 200 MB."""
    datasets = _find_sources(rlds_dirs, output)
    # Skipping leaves a manifest, which records the row alignment; otherwise that is of no concern.
    reading = ReadOptions(skip_bad=True) if options.skip_bad else _AS_STORED
    view = screen(merge([RldsReader.open(dataset, reading, None) for dataset in datasets]), options)
    if swallowed := {split: count for split, count in view.table.split_counts().items() if split != DEFAULT_SPLIT}:
        counts = listing(f"{count} episodes of split '{split}'" for split, count in swallowed.items())
        view = view.noting(Note(Kind.WARNING, "", f"{counts} go into 'train'; `episodio merge` keeps splits apart"))
    if not options.overwrite and (output / INFO).exists():
        view = view.noting(Note(Kind.INFO, "", f"appending to the dataset in {output}; --overwrite would replace it"))
    view = replace(view, table=view.table.updated(split=DEFAULT_SPLIT))
    writing = WriteOptions(shard_size=ShardSize(positive("--shard_size", shard_size)))
    writer = _AppendingWriter(output, writing, datasets[0], appends=not options.overwrite)
    plan = make_plan(view, writer, {"shard_size": shard_size, "appends": not options.overwrite}, is_drop_in=True)
    return run(plan, options), _recommended_episodes(datasets)


def _recommended_episodes(datasets: Sequence[Path]) -> int:
    size = episodes = 0
    for dataset in datasets:
        for shard in read_layout(dataset).shards:
            with suppress(FileNotFoundError):  # After --skip-bad.
                size += file_state(dataset / shard.file)[0] - tfrecord.FRAMING * shard.episodes
                episodes += shard.episodes
    return max(1, round(_RECOMMENDED_BYTES * episodes / max(1, size)))


def _find_sources(roots: Sequence[Path], output: Path) -> list[Path]:
    found: dict[Path, Path] = {}
    for root in roots:
        if root.resolve() == output.resolve() and RldsReader.detect(root):
            raise UsageError(f"{output} is both a source and the output. Choose another --output_rlds.")
        here = [
            folder
            for folder, _, _ in walk(root)
            if folder.resolve() != output.resolve() and detect_format(folder, ["rlds"])
        ]
        if not here:
            raise DataError("found no RLDS dataset (a folder with features.json) here or below. Check the path.", root)
        for folder in here:
            found.setdefault(folder.resolve(), folder)
    return list(found.values())
