"""Comparing a finished output with its sources."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from episodio.analysis.diff.datasets import compare, match_episodes
from episodio.analysis.diff.frames import TOLERANCE
from episodio.analysis.diff.pairing import Lineage, lineage_of
from episodio.analysis.diff.rules import Terms
from episodio.engine.discovery import open_dataset
from episodio.engine.inventory import with_inventory
from episodio.engine.plan import Mode, Plan
from episodio.engine.progress import Console
from episodio.engine.workers import start_workers
from episodio.model.errors import DataError, counted
from episodio.model.notes import Note
from episodio.model.view import View
from episodio.options.io import RunOptions
from episodio.transforms import fields

_ROUGH_CRF = 35


def verify(plan: Plan, options: RunOptions) -> None:
    """Against the source as the user edited it, and not as the writer adapted it, so that the writer is judged too."""
    output = plan.writer.output
    written = with_inventory(open_dataset(output, {"source_format": plan.writer.format}))
    written.require_valid()
    lineage = lineage_of(written)
    if lineage is None:
        raise DataError("--verify found that the data no longer matches episodio.json. Convert it again.", output)
    advice = "The output is kept for inspection. Do not use it, and keep the source."
    _require_equal(plan, plan.source_view, written, lineage, options, advice)


def verify_change(plan: Plan, options: RunOptions, preview: Path, notes: Sequence[Note]) -> None:
    """Before an append or an edit is published. `preview` is the dataset as it would be."""
    assert plan.existing
    source, schema = plan.source_view, plan.view.schema
    written = with_inventory(open_dataset(preview, {"source_format": plan.writer.format}))
    written.require_valid()
    origins = {(key, False): spec.origin for key, spec in schema.fields.items()}
    origins |= {(key, True): spec.origin for key, spec in schema.attributes.items()}
    lineage, ignored = Lineage([source["format"] for source in plan.sources], origins, notes), ["inventory"]
    if plan.mode is Mode.APPEND:
        earlier, new = Counter(plan.existing.table.split_counts()), []
        for position, split in enumerate(written.table.columns["split"]):
            earlier[split] -= 1
            new += [position] * (earlier[split] < 0)
        # What the destination declares and holds besides is not the source's affair.
        others = written.schema.fields.keys() - schema.fields.keys()
        others |= {
            key for key, spec in written.schema.attributes.items() if str(spec) != str(schema.attributes.get(key))
        }
        source = fields.drop(source, {schema.origin_of(key) for key in others & schema.attributes.keys()})
        written, ignored = fields.drop(written.select(new), others), ["inventory", "declaration"]
    _require_equal(plan, source, written, lineage, options, "The dataset is left as it was.", ignored)


def _require_equal(
    plan: Plan,
    source: View,
    written: View,
    lineage: Lineage,
    options: RunOptions,
    advice: str,
    ignored_kinds: Collection[str] = (),
) -> None:
    output, console = plan.writer.output, Console(quiet=not options.progress)
    tolerance = TOLERANCE * (2 if plan.options.get("crf", 0) > _ROUGH_CRF else 1)
    terms = Terms((None, lineage), tolerance, is_strict=True)
    with start_workers(options) as workers:
        result = compare(source, written, match_episodes(source, written), terms, workers, console)
    if differences := [found for found in result["differences"] if found["kind"] not in ignored_kinds]:
        lines = "".join(f"\n  {difference['message']}" for difference in differences)
        raise DataError(f"--verify found that the source (A) and this output (B) differ:{lines}\n{advice}", output)
    size = f"{counted(result['episodes'], 'episode')} and {counted(len(result['fields']), 'field')}"
    legend = ". Notes, where A is the source and B the output:" if result["notes"] else ""
    console.say(f"verified: {size} agree with the source{legend}")
    for note in result["notes"]:
        console.say(f"  {note}")
