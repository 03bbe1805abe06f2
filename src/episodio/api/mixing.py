"""Sources that bring options of their own, and what a conversion does for a mix."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from episodio.analysis.statistics import source_statistics
from episodio.api.dataset import Dataset
from episodio.engine.labelling import labels_digest
from episodio.engine.plan import Mode, Plan
from episodio.engine.progress import Console
from episodio.engine.workers import start_workers
from episodio.formats.registry import conversion_options, read_options
from episodio.model.errors import UsageError, unknown_name
from episodio.model.limits import limit, positive
from episodio.model.notes import Kind, Note
from episodio.model.schema import MIX
from episodio.model.view import View
from episodio.options.base import chosen_among, declared, parse_text
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import RunOptions
from episodio.options.selection import Selection
from episodio.transforms.mix import SOURCE_INDEX, Member, member_of, mixed_sources

_OF_THE_WHOLE = {"split", "seed", "fields", "pad"}
_TIMING = ("stride", "resample", "sum")


class SourceEntry:
    """One table of a recipe's [[sources]], or a dict like it."""

    def __init__(self, table: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
        own = {name: value for name, value in table.items() if value is not None}
        if not isinstance(own.get("path"), str | os.PathLike | Dataset):
            raise UsageError("A source with options of its own needs a `path`.")
        accepted = {*declared(*read_options(), Selection, Curation, Edits), "path", "name", "repeat"} - _OF_THE_WHOLE
        for name in sorted(own.keys() - accepted):
            if name not in (*declared(*conversion_options()), "output", "to"):
                raise unknown_name("option of a source", name, sorted(accepted))
            raise UsageError(f"{name} is for the whole output, not one source. In a recipe, put it above [[sources]].")
        self.path = own.pop("path")
        name, repeat = parse_text("name", own.pop("name", "")), positive("repeat", own.pop("repeat", 1))
        timing = {key: own.pop(key) for key in _TIMING if key in own}
        inherited = ("sum",) if timing.keys() - {"sum"} else _TIMING
        whole = Edits.among({key: shared.get(key) for key in inherited} | timing) if timing else None
        self.member, self.options = Member(name, repeat, whole), own
        self.cuts = bool(Curation.among(own).chosen() or own.get("max_steps"))
        if self.cuts and (Curation.among(shared).chosen() or shared.get("max_steps")):
            raise UsageError("Give labels, trims and max_steps either for single sources or for all, not in both ways.")

    def recorded(self) -> dict[str, Any]:
        """For the manifest, and for the fingerprint of a run."""
        name, repeat, timing = self.member
        chosen = chosen_among(self.options, *read_options(), Selection, Curation, Edits)
        chosen |= labels_digest(Curation.among(self.options))
        return {"name": name, "repeat": repeat, **chosen, **(timing.chosen() if timing else {})}

    def marked(self, view: View) -> View:
        """Its own edits are then part of the source, as far as the options for all are concerned."""
        view = view if self.cuts else view.settled()
        return view.described(hints={**view.schema.hints, MIX: self.member})


def repeated(view: View, members: Sequence[View]) -> View:
    """Done last, so that an episode's copies are no duplicates to --dedupe and lie in one split."""
    repeats = [member_of(member).repeat for member in members for _ in member.sources]
    if max(repeats) == 1:
        return view
    owners = np.array([at for at, member in enumerate(members) for _ in member.sources])[view.table.columns["source"]]
    groups = [(np.flatnonzero(owners == at), member_of(member).repeat) for at, member in enumerate(members)]
    if sum(len(own) * repeat for own, repeat in groups) > limit("episodes"):
        raise UsageError(f"With these repeats there would be over {limit('episodes'):,} episodes. Lower them.")
    text = "the episodes of {source} are written {repeat} times"
    notes = (
        Note(Kind.EDIT, "repeated", "", text, source=member.sources[0].reader.path, repeat=repeat)
        for member in members
        if (repeat := member_of(member).repeat) > 1
    )
    return view.select(np.concatenate([np.tile(own, repeat) for own, repeat in groups])).with_notes(*notes)


def new_names(entries: Sequence[object], edits: Edits) -> list[str]:
    """Those that --rename gives, for all sources or for one."""
    own = (Edits.among(entry.options) for entry in entries if isinstance(entry, SourceEntry))
    return [name for some in (edits, *own) for name in (some.rename or {}).values()]


def require_mixable(view: View, format: str, mode: Mode) -> None:
    if SOURCE_INDEX not in view.schema.hints:
        return
    if mode is Mode.APPEND:
        raise UsageError("A mix numbers its own sources, so it cannot be appended. Mix all the sources in one run.")
    rates = {source.get("fps") for source in mixed_sources(view.schema)}
    if format.startswith("lerobot") and len(rates) > 1 and None not in rates:
        listed = " and ".join(f"{rate:g}" for rate in sorted(rates))
        raise UsageError(f"{format} has one frame rate, and the sources have {listed}. Add --resample {min(rates):g}.")


def with_source_statistics(plan: Plan, running: RunOptions) -> Plan:
    """They are in the manifest, which no later conversion copies, so they cannot go stale."""
    if not mixed_sources(plan.view.schema) or plan.mode is Mode.APPEND:
        return plan
    return replace(plan, source_statistics=partial(_statistics, plan.view, running))


def _statistics(view: View, running: RunOptions) -> dict[str, Any]:
    with start_workers(running) as workers:
        return source_statistics(view, workers, Console(quiet=not running.progress))
