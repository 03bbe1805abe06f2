"""What a run did: for its caller, and for episodio.json."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from episodio.engine.manifests import manifest_name, manifest_text
from episodio.engine.plan import Plan
from episodio.engine.progress import Console
from episodio.engine.staging import Staging
from episodio.engine.wording import counted
from episodio.formats.contract.writer import Writer
from episodio.model.manifest import Manifest, unrolled
from episodio.model.notes import Kind, Note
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


def conversion_of(plan: Plan, steps: int | None, notes: list[Note]) -> Conversion:
    losses = [str(note) for note in notes if note.kind in (Kind.LOSS, Kind.INVENTED)]
    return Conversion(str(plan.writer.output), plan.writer.format, len(plan.view), steps, str(plan), losses)


def sum_up(plan: Plan, results: list[Any], staging: Staging, console: Console) -> Conversion:
    """From the results of the tasks. It also writes the manifest."""
    remarks = _counted_remarks(results)
    console.tell(remarks)
    lengths, endings, splits = (
        [value for result in results for value in unrolled(result[key])] for key in ("lengths", "endings", "splits")
    )
    notes = [*plan.notes, *remarks]
    conversion = conversion_of(plan, sum(lengths) if min(lengths) >= 0 else None, notes)
    if plan.view.skipped or not plan.is_drop_in:
        history = {
            "sources": plan.sources,
            "options": {name: value for name, value in plan.options.items() if name != "nonce"},
            "losses": conversion.losses,
            "notes": [str(note) for note in notes if str(note) not in conversion.losses],
            "skipped": [skip._asdict() for skip in plan.view.skipped],
        }
        manifest = Manifest(plan.writer.format, plan.view.schema, lengths, endings, splits)
        _stage_manifest(plan.writer, manifest, history, staging)
    return conversion


def _counted_remarks(results: list[Any]) -> list[Note]:
    counts: Counter[tuple[str, str, str]] = Counter()
    for kind, field, text, count in (remark for result in results for remark in result["remarks"]):
        counts[kind, field, text] += count
    return [
        Note(Kind(kind), field, f"{text} (in {counted(count, 'episode')})")
        for (kind, field, text), count in counts.items()
    ]


def _stage_manifest(writer: Writer, manifest: Manifest, history: dict[str, Any], staging: Staging) -> None:
    dataset = staging.path / OUTPUT / writer.output.name if writer.is_one_file else staging.path / OUTPUT
    forget_listings(dataset)
    work = Workspace(staging.path)
    work.write(manifest_name(writer.output, writer.is_one_file), manifest_text(manifest, dataset, history))
    staging.record("manifest", None, work.written)
