"""What a run did: for its caller, and for episodio.json."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from episodio.engine.manifests import (
    appended,
    edited,
    extended,
    load_manifest,
    manifest_name,
    manifest_text,
    stored_manifest,
    with_change,
)
from episodio.engine.plan import Mode, Plan
from episodio.engine.progress import Console
from episodio.engine.staging import Staging
from episodio.formats.base.reader import stored_reader
from episodio.formats.base.writer import Writer
from episodio.model.errors import counted
from episodio.model.manifest import MANIFEST_NAME, Manifest, unrolled
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.storage.files import relative_name
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import OUTPUT, Workspace


@dataclass(frozen=True)
class Conversion:
    """What a conversion did, or after a dry run, what it would do."""

    output: str
    format: str
    episodes: int
    steps: int | None  # None where the episodes were not opened: in a dry run, or when records were copied.
    plan: str
    losses: list[str]  # Everything that was dropped, rounded or invented.
    config: str = field(default="", kw_only=True)  # With a trainer, the lines to paste into it.


def conversion_of(plan: Plan, steps: int | None, notes: list[Note]) -> Conversion:
    losses = [str(note) for note in notes if note.kind in (Kind.LOSS, Kind.INVENTED)]
    return Conversion(str(plan.writer.output), plan.writer.format, len(plan.view), steps, str(plan), losses)


def sum_up(
    plan: Plan, results: list[Any], existing: View | None, obsolete: list[str], staging: Staging, console: Console
) -> tuple[Conversion, list[Note]]:
    """From the results of the tasks. It also writes the manifest, which covers the `existing` episodes too."""
    found = _counted_notes(results)
    console.log_notes(found)
    lengths, endings, splits = (
        [value for result in results for value in unrolled(result[key])] for key in ("lengths", "endings", "splits")
    )
    notes = [*plan.notes, *found]
    conversion = conversion_of(plan, sum(lengths) if min(lengths) >= 0 else None, notes)
    earlier = load_manifest(plan.writer.output)[0] if existing else None
    if plan.view.skipped or earlier or plan.existing or plan.mode in (Mode.CREATE, Mode.REPLACE):
        history = {
            "sources": plan.sources,
            "options": {name: value for name, value in plan.options.items() if name != "nonce"},
            "losses": conversion.losses,
            "notes": [str(note) for note in notes if str(note) not in conversion.losses],
            "side_files": [file.name for file in plan.view.side_files],
            "skipped": [skip._asdict() for skip in plan.view.skipped],
        }
        manifest = Manifest(plan.writer.format, plan.view.schema, lengths, endings, splits, notes)
        files = None
        if existing:
            manifest = appended(manifest, existing, earlier, console)
        elif plan.existing:
            manifest, history = _after_change(plan, plan.existing, manifest, history, console)
            files = _files_after(plan, plan.existing, obsolete, staging)
        history.pop("source_statistics", None)  # An earlier run's no longer hold.
        if plan.source_statistics:
            history["source_statistics"] = plan.source_statistics()
        _stage_manifest(plan.writer, manifest, history, staging, files)
    return conversion, notes


def _after_change(
    plan: Plan, existing: View, manifest: Manifest, history: dict[str, Any], console: Console
) -> tuple[Manifest, dict[str, Any]]:
    """From those of the run alone."""
    stored = stored_manifest(existing)
    earlier = Manifest.from_json(stored) if stored else None
    manifest = edited(manifest, earlier) if plan.mode is Mode.EDIT else extended(manifest, existing, earlier, console)
    return manifest, with_change(stored, history, {"mode": plan.mode, "request": plan.request, "inputs": plan.inputs})


def _files_after(plan: Plan, existing: View, obsolete: list[str], staging: Staging) -> dict[str, Path]:
    """The changed dataset's own files, by name: those that stay, and those that are staged."""
    reader, staged = stored_reader(existing), staging.path / OUTPUT
    forget_listings(staged)
    others = {relative_name(file, staged) for file in reader.derived_files(staged)}
    others |= {MANIFEST_NAME, *(file.name for file in plan.view.side_files)}  # A stopped run may have staged it.
    files, gone = {relative_name(file, reader.path): file for file in reader.files(reader.path)}, set(obsolete)
    new = {name: staged / name for name in staging.output_files() if name not in others}
    return {name: file for name, file in files.items() if name not in gone} | new


def _counted_notes(results: list[Any]) -> list[Note]:
    counts: Counter[Note] = Counter()
    for stored, count in (note for result in results for note in result["notes"]):
        counts[Note.from_json(stored)] += count
    return [
        Note(n.kind, n.code, n.field, "{text} (in {episodes})", **dict(n.data), episodes=counted(count, "episode"))
        for n, count in counts.items()
    ]


def _stage_manifest(
    writer: Writer, manifest: Manifest, history: dict[str, Any], staging: Staging, files: dict[str, Path] | None
) -> None:
    dataset = staging.path / OUTPUT / writer.output.name if writer.is_one_file else staging.path / OUTPUT
    forget_listings(dataset)
    work = Workspace(staging.path)
    work.write(manifest_name(writer.output, writer.is_one_file), manifest_text(manifest, dataset, history, files))
    staging.record("manifest", None, work.written)
