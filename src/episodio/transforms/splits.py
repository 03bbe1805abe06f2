"""Dealing episodes out to splits."""

import random
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.view import View


def assign_splits(view: View, shares: Mapping[str, Fraction], seed: int) -> View:
    """The same count of episodes, shares and seed always give the same splits. The order stays."""
    counts = _counts(len(view), shares)
    draw = random.Random(seed).random  # The one method whose sequence Python promises to keep.
    shuffled = sorted(range(len(view)), key=lambda _: draw())
    dealt = dict(zip(shuffled, (name for name, count in counts.items() for _ in range(count)), strict=True))
    summary = ", ".join(f"{name} {count}" for name, count in counts.items())
    text = "--split deals the episodes out with seed {seed}: {summary}"
    notes = [Note(Kind.EDIT, "split", "", text, seed=seed, summary=summary)]
    if len(earlier := view.table.split_counts()) > 1:
        text = "--split mixes the source's own splits ({splits})"
        notes.append(Note(Kind.WARNING, "splits-mixed", "", text, splits=earlier))
    return replace(view, table=view.table.updated(split=[dealt[at] for at in range(len(view))])).with_notes(*notes)


def _counts(total: int, shares: Mapping[str, Fraction]) -> dict[str, int]:
    """As near to the shares as whole numbers go, with no split empty."""
    if total < len(shares):
        raise UsageError(f"--split names {len(shares)} splits, which is more than the episodes to deal out ({total}).")
    counts = {name: max(1, int(share * total)) for name, share in shares.items()}

    def shortfall(name: str) -> Fraction:
        return shares[name] * total - counts[name]

    while sum(counts.values()) < total:
        counts[max(counts, key=shortfall)] += 1
    while sum(counts.values()) > total:
        counts[min((name for name, count in counts.items() if count > 1), key=shortfall)] -= 1
    return counts
