"""Comparing two datasets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from episodio.analysis.diff.datasets import Matching, compare, match_episodes
from episodio.analysis.diff.frames import TOLERANCE
from episodio.analysis.diff.lineage import Lineage, lineage_of
from episodio.analysis.diff.rules import Terms
from episodio.analysis.selection import select
from episodio.api.describing import inspecting
from episodio.api.options import Inspecting, require_known
from episodio.engine.discovery import open_sources
from episodio.model.errors import UsageError, unknown_name
from episodio.model.notes import Kind
from episodio.model.options import ReadOptions
from episodio.model.parsing import parse_names, parse_pairs
from episodio.model.selection import Selection
from episodio.model.view import View
from episodio.storage.files import PathLike, locate
from episodio.transforms import fields


def diff(
    a: PathLike,
    b: PathLike,
    *,
    drop: str | Sequence[str] = (),
    rename: Mapping[str, str] | Sequence[str] = (),
    tolerance: float = TOLERANCE,
    **options: Unpack[Inspecting],
) -> dict[str, Any]:
    """Whether two datasets of any formats hold the same values, as `episodio diff --json` prints it.

    `equal` is the verdict, `differences` has the first ones, and `notes` says what could not be compared exactly.
    The reading and selection options are for `a`.
    """
    require_known(options, Inspecting)
    if isinstance(tolerance, bool) or not (isinstance(tolerance, int | float) and 0 <= tolerance <= 255):
        raise UsageError(f"--tolerance takes a number of levels from 0 to 255, not {tolerance!r}.")
    selection = Selection.among(options)
    with inspecting(a, options) as (ours, workers, console):
        (theirs,) = open_sources([locate(b)], ReadOptions())
        for view in (ours, theirs):
            console.tell(note for note in view.notes if note.kind is not Kind.INFO)
        ignored = fields.matching(fields.union([ours.schema, theirs.schema]), parse_names(drop))
        names = fields.expand_names(ours.schema, parse_pairs("--rename", rename))
        known = [*theirs.schema.fields, *theirs.schema.attributes]
        for name in set(names.values()).difference(known):
            raise unknown_name("field in B named", name, known)
        theirs_made = _made_from(theirs, ours)
        terms = Terms((None if theirs_made else _made_from(ours, theirs), theirs_made), tolerance, ignored, names)
        chosen = select(ours, selection, workers, console)
        if len(chosen) < len(ours) == len(theirs):
            matching = _among(match_episodes(ours, theirs), chosen)
        else:
            ours, matching = chosen, match_episodes(chosen, theirs)
        for view in (ours.select(matching.ours), theirs.select(matching.theirs)):
            view.require_sound()
        return compare(ours, theirs, matching, terms, workers, console)


def _made_from(view: View, source: View) -> Lineage | None:
    lineage = lineage_of(view)
    return lineage if lineage and lineage.starts_from(source) else None


def _among(matching: Matching, chosen: View) -> Matching:
    """B has all of A's episodes, so the selection is a spot check."""
    kept = np.isin(matching.ours, chosen.table.columns["number"])
    return replace(matching, ours=matching.ours[kept], theirs=matching.theirs[kept])
