"""Several RLDS datasets to one, by copying records."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

from episodio.containers import tfrecord
from episodio.engine.discovery import detect_format, open_dataset
from episodio.engine.manifests import manifest_path
from episodio.engine.plan import Mode, make_plan
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.select import validate
from episodio.formats.rlds.reader import RldsReader
from episodio.formats.rlds.shards import INFO, OPEN_ENDED_NAMES, read_layout
from episodio.formats.rlds.writer import RldsJob, RldsWriter
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.errors import DataError, UsageError, listing
from episodio.model.limits import positive
from episodio.model.notes import Kind, Note
from episodio.options.formats import LastRowOptions, RldsOptions, ShardSize
from episodio.options.io import RunOptions
from episodio.storage.files import file_state, walk
from episodio.transforms.merge import agreed_timing, merge

_RECOMMENDED_BYTES = 200 * 1024 * 1024


def _earlier_output(appends: bool, output: Path) -> list[Path]:
    if not (output / INFO).exists():
        return []
    files = RldsReader.files(output)
    if appends:  # An unlisted shard may be all that is left of a recording.
        listed = {output / shard.file for shard in read_layout(output).shards}
        return [file for file in files if file in listed or ".tfrecord" not in file.name]
    return [*files, *RldsReader.derived_files(output)]


def reshard_rlds(
    rlds_dirs: Sequence[Path], output: Path, shard_size: int, options: RunOptions
) -> tuple[Conversion, int]:
    """Also returns the episodes a shard that give 200 MB."""
    datasets = _find_sources(rlds_dirs, output)
    # The rate and the row alignment matter only where there will be a manifest to record them.
    if options.skip_bad or manifest_path(output).exists():
        views = [open_dataset(dataset, {"source_format": "rlds", "skip_bad": options.skip_bad}) for dataset in datasets]
    else:
        views = [RldsReader.open(dataset, LastRowOptions(last_row="real"), None) for dataset in datasets]
    timing, notes = agreed_timing([view.schema for view in views])
    views = [view.described(fps=timing.fps, alignment=timing.alignment) for view in views]
    view = validate(merge(views).with_notes(*notes), options)
    if swallowed := {split: count for split, count in view.table.split_counts().items() if split != DEFAULT_SPLIT}:
        counts = listing(f"{count} episodes of split '{split}'" for split, count in swallowed.items())
        text = "{counts} go into 'train'; `episodio merge` keeps splits apart"
        view = view.with_notes(Note(Kind.WARNING, "splits-joined", "", text, counts=counts))
    if not options.overwrite and (output / INFO).exists():
        text = "appending to the dataset in {output}; --overwrite would replace it"
        view = view.with_notes(Note(Kind.INFO, "appending", "", text, output=output))
    view = replace(view, table=view.table.updated(split=DEFAULT_SPLIT))
    writer = RldsWriter(output, RldsOptions(shard_size=ShardSize(positive("--shard_size", shard_size))))
    mode, replaced = Mode.UPDATE if options.overwrite else Mode.APPEND, partial(_earlier_output, not options.overwrite)
    plan, first = make_plan(view, writer, {"shard_size": shard_size}, mode, replaced), read_layout(datasets[0])
    job = replace(cast(RldsJob, plan.job), name=first.name, version=first.version, template=OPEN_ENDED_NAMES)
    return run(replace(plan, job=job), options), _recommended_episodes(datasets)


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
