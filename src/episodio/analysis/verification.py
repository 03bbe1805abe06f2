"""Comparing a finished output with its sources."""

from episodio.analysis.diff.datasets import compare, match_episodes
from episodio.analysis.diff.frames import TOLERANCE
from episodio.analysis.diff.lineage import lineage_of
from episodio.analysis.diff.rules import Terms
from episodio.engine.discovery import open_dataset
from episodio.engine.plan import Plan
from episodio.engine.progress import Console
from episodio.engine.wording import counted
from episodio.engine.workers import start_workers
from episodio.model.errors import DataError
from episodio.model.options import ReadOptions, RunOptions

_ROUGH_CRF = 35


def verify(plan: Plan, options: RunOptions) -> None:
    """Against the source as the user edited it, and not as the writer adapted it, so that the writer is judged too."""
    output, source, console = plan.writer.output, plan.source_view, Console(quiet=not options.progress)
    written = open_dataset(output, ReadOptions(source_format=plan.writer.format))
    written.require_sound()
    lineage = lineage_of(written)
    if lineage is None:
        raise DataError("--verify found that the data no longer matches episodio.json. Convert it again.", output)
    tolerance = TOLERANCE * (2 if (plan.writer.options.crf or 0) > _ROUGH_CRF else 1)
    terms = Terms((None, lineage), tolerance, is_strict=True)
    with start_workers(options) as workers:
        result = compare(source, written, match_episodes(source, written), terms, workers, console)
    if not result["equal"]:
        lines = "".join(f"\n  {difference['message']}" for difference in result["differences"])
        advice = "The output is kept for inspection. Do not use it, and keep the source."
        raise DataError(f"--verify found that the source (A) and this output (B) differ:{lines}\n{advice}", output)
    size = f"{counted(result['episodes'], 'episode')} and {counted(len(result['fields']), 'field')}"
    legend = ". Notes, where A is the source and B the output:" if result["notes"] else ""
    console.say(f"verified: {size} agree with the source{legend}")
    for note in result["notes"]:
        console.say(f"  {note}")
