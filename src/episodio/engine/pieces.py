"""Splitting long episodes, for --max-steps."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from episodio.engine.progress import Console
from episodio.engine.survey import measure
from episodio.engine.workers import start_workers
from episodio.model.notes import Kind, Note
from episodio.model.options import RunOptions
from episodio.model.pieces import piece_bounds
from episodio.model.view import View


def split_long(view: View, max_steps: int | None, options: RunOptions) -> View:
    """Steps are counted as the source has them, before any stride."""
    if not max_steps:
        return view
    view.require_sound()
    sources = tuple(replace(s, steps=tuple(takewhile(lambda step: step.lenient, s.steps))) for s in view.sources)
    with start_workers(options) as workers:
        lengths = measure(replace(view, sources=sources), workers, Console(quiet=not options.progress))
    alignments = [view.sources[source].schema.alignment for source in view.table.columns["source"].tolist()]
    bounds = [piece_bounds(rows, max_steps, kind) for rows, kind in zip(lengths.tolist(), alignments, strict=True)]
    counts = np.array([max(1, len(pieces)) for pieces in bounds])
    if (counts == 1).all():
        return view
    table = view.table.take(np.repeat(np.arange(len(view)), counts))
    table = table.updated(piece=[piece for pieces in bounds for piece in (pieces if len(pieces) > 1 else [None])])
    text = f"--max-steps splits {(counts > 1).sum()} episodes; each piece but the last ends as truncated"
    return replace(view, table=table).noting(Note(Kind.EDIT, "", text))
