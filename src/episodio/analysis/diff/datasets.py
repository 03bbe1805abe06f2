"""Pairing the episodes of two datasets, and summing up how they compare."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from episodio.analysis.diff.episodes import SIDES, Findings, Mismatch, Rules, compare_episodes
from episodio.analysis.diff.inventory import compare_inventories
from episodio.analysis.diff.rules import Terms, settle
from episodio.engine.progress import Console
from episodio.engine.scan import in_order
from episodio.engine.workers import Workers
from episodio.model.episode import DEFAULT_SPLIT
from episodio.model.errors import listing
from episodio.model.view import View

DIFF_VERSION = 1
_MOST_LISTED = 20
_SPLIT_NAMES = {"valid": "val", "validation": "val"}


@dataclass
class Matching:
    """The positions of the episodes that should be equal."""

    ours: np.ndarray
    theirs: np.ndarray
    mismatches: list[Mismatch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def match_episodes(a: View, b: View) -> Matching:
    """In order within each split, since formats list the splits in different orders."""
    splits = [np.array([_SPLIT_NAMES.get(s, s) for s in view.table.columns["split"]], object) for view in (a, b)]
    counts = [Counter(names.tolist()) for names in splits]
    shared = [split for split in counts[0] if split in counts[1]]
    has_no_splits = [
        set(count) <= {DEFAULT_SPLIT} and not _stores_splits(v) for count, v in zip(counts, (a, b), strict=True)
    ]
    if counts[0] != counts[1] and (len(a) == len(b) or not shared):
        positions = np.arange(min(len(a), len(b)))
        matching = Matching(positions, positions)
    else:
        ours, theirs = (
            np.array([at for s in shared for at in np.flatnonzero(names == s)[: min(c[s] for c in counts)]], np.int64)
            for names in splits
        )
        matching = Matching(np.sort(ours), theirs[np.argsort(ours)])
    if counts[0] == counts[1]:
        return matching
    sizes = " against ".join(
        f"{len(view)} ({listing(f'{split} {n}' for split, n in view.table.split_counts().items())})" for view in (a, b)
    )
    if len(a) == len(b) and any(has_no_splits):
        matching.notes.append(f"{SIDES[has_no_splits.index(True)]}'s format has no splits, so they are not compared")
    else:
        matching.mismatches.append(
            Mismatch("splits" if len(a) == len(b) else "episodes", "", None, f"episodes: {sizes}")
        )
    return matching


def _stores_splits(view: View) -> bool:
    return getattr(view.sources[0].reader, "stores_splits", False)


def compare(a: View, b: View, matching: Matching, terms: Terms, workers: Workers, console: Console) -> dict[str, Any]:
    """As `episodio diff --json` prints it."""
    rules, mismatches, notes = settle((a.schema, b.schema), terms)
    unequal, uncompared = compare_inventories((a, b), rules, terms)
    differences = [_described(mismatch) for mismatch in (*matching.mismatches, *mismatches, *unequal)]
    most = len(differences) + _MOST_LISTED
    a, b = a.select(matching.ours), b.select(matching.theirs)
    tally: dict[tuple[str, str], tuple[int, float]] = {}
    by_field, differing = Counter[str](), 0
    runs = in_order([a, b], partial(_compare_run, rules), workers, console, "comparing")
    for position, found in enumerate(found for run in runs for found in run):
        differing += bool(found.mismatches)
        by_field.update({mismatch.field or mismatch.kind: 1 for mismatch in found.mismatches})
        for mismatch in found.mismatches[: most - len(differences)]:
            differences.append(_described(mismatch, (a.table[position].number, b.table[position].number)))
        for key, amount in found.notes.items():
            count, largest = tally.get(key, (0, 0.0))
            tally[key] = count + 1, max(largest, amount)
    for (name, text), (count, largest) in tally.items():
        some = "" if count == len(a) else f" (in {count} of {len(a)} episodes)"
        figure = f" {largest:.3g}" if largest else ""
        notes.append(f"{name}{': ' if name else ''}{text}{figure}{some}")
    return {
        "diff_version": DIFF_VERSION,
        "equal": not differences,
        "episodes": len(a),
        "differing_episodes": differing,
        "differing_by_field": dict(by_field),
        "fields": [{"a": str(rule.pair.a), "b": str(rule.pair.b)} for rule in rules.paired],
        "differences": differences,
        "notes": [*matching.notes, *notes, *uncompared],
    }


def _compare_run(rules: Rules, a: View, b: View) -> list[Findings]:
    return [compare_episodes(rules, (a.schema, b.schema), *episodes) for episodes in zip(a, b, strict=True)]


def _described(mismatch: Mismatch, numbers: Sequence[int | None] = (None, None)) -> dict[str, Any]:
    ours, theirs = numbers
    episode = "" if ours is None else f"episode {ours}" + ("" if ours == theirs else f" / {theirs}")
    where = ", ".join(filter(None, (episode, mismatch.field, "" if mismatch.step is None else f"step {mismatch.step}")))
    facts = {"kind": mismatch.kind, "episode_a": ours, "episode_b": theirs, "field": mismatch.field}
    return {**facts, "step": mismatch.step, "message": f"{where}: {mismatch.text}" if where else mismatch.text}
