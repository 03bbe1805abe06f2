"""Finding damage, and the defects that spoil training."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from episodio.analysis.check.episode import Defect, Examination, Level, clock_defects, examine, widened
from episodio.analysis.check.statistics import stale_statistics
from episodio.engine.measures import HINTS, Assessment, Norms, duration, norms_of, source_key
from episodio.engine.progress import Console
from episodio.engine.scan import in_order
from episodio.engine.workers import Workers
from episodio.formats.base.reader import BOOKKEEPING, stored_reader
from episodio.model.errors import Code, DataError, catch_data_error, listing
from episodio.model.table import EpisodeRef
from episodio.model.view import View

CHECK_VERSION = 1
_LEVELS = ("error", "warning", "hint")


@dataclass(frozen=True)
class Finding:
    level: Level
    kind: str
    field: str
    message: str  # Whole: it names the field and the first episodes.
    episodes: tuple[int, ...] = ()  # Their numbers in the source.
    steps: tuple[int | None, ...] = ()  # For each of them, the step at which it begins, if it has one.

    @classmethod
    def of_damage(cls, error: DataError) -> "Finding":
        return cls("error", "damage", "", str(error))

    def to_json(self) -> dict[str, Any]:
        steps = list(self.steps) or [None] * len(self.episodes)
        return {**vars(self), "episodes": list(self.episodes), "steps": steps}


@dataclass
class _Seen:
    """What a run of episodes showed."""

    digests: list[bytes | None] = field(default_factory=list)
    defects: dict[tuple[str, ...], tuple[Defect, dict[int, int | None]]] = field(default_factory=dict)
    bounds: dict[str, np.ndarray] = field(default_factory=dict)
    steps: int = 0
    measures: dict[int, tuple[Any, ...]] = field(default_factory=dict)

    def note(self, defect: Defect, steps: Mapping[int, int | None]) -> None:
        """`steps` are by episode."""
        self.defects.setdefault(defect[:4], (defect, {}))[1].update(steps)

    def widen(self, bounds: dict[str, np.ndarray]) -> None:
        self.bounds |= {key: widened(self.bounds.get(key), values) for key, values in bounds.items()}


def findings_on_opening(view: View) -> list[Finding]:
    """Those for which no episode is read."""
    findings = [
        Finding("error", BOOKKEEPING, "", note.text)
        if note.code == BOOKKEEPING
        else Finding("warning", "storage", note.field, f"{note.field}: {note.text}" if note.field else note.text)
        for note in view.notes
        if note.needs_attention
    ]
    with catch_data_error() as damage:
        view.sources[0].reader.require_complete()
    return [*findings, Finding.of_damage(damage.error)] if damage.error else findings


def check_view(
    view: View, workers: Workers, console: Console, whole: View | None = None, measures: dict | None = None
) -> list[Finding]:
    """Errors first. Damage is a finding, and never raised. Hints go by the `whole` from which the view was chosen.

    `measures` is filled with each episode's, by its number and in the order of MEASURES.
    """
    findings = findings_on_opening(view)
    if any(finding.kind == "damage" for finding in findings):
        view = _in_present_files(view)
    elif not len(view):
        findings.append(Finding.of_damage(DataError("there are no episodes.", view.sources[0].reader.path)))
    seen, norms = _Seen(), norms_of(whole or view, workers, console)
    for some in in_order([view], partial(_look_at, norms), workers, console, "checking"):
        seen.digests += some.digests
        seen.steps += some.steps
        if measures is not None:
            measures |= some.measures
        seen.widen(some.bounds)
        for defect, steps in some.defects.values():
            seen.note(defect, steps)
    lacking = {defect.field for defect, _ in seen.defects.values() if defect.kind == "damage" and defect.field}
    findings = [finding for finding in findings if finding.field not in lacking]  # Its warning would repeat the error.
    findings += [_finding(defect, steps) for defect, steps in seen.defects.values()]
    findings += [*_repeats(view, seen.digests), *_constant_actions(view, seen), *_usual_rests(norms)]
    if view.is_whole and not any(finding.kind == "damage" for finding in findings):
        stale = stale_statistics(view, workers, console)
        findings += [Finding("warning", "stale-statistics", key, text) for key, text in stale]
    return sorted(findings, key=lambda f: (_LEVELS.index(f.level), HINTS.index(f.kind) if f.kind in HINTS else 0))


def _usual_rests(norms: Mapping[str, Norms]) -> Iterator[Finding]:
    """What most episodes do sets none of them apart."""
    for usual in norms.values():
        for end, rest in zip(("start", "end"), usual.rests, strict=True):
            if rest > usual.long_rest:
                message = f"most episodes rest at the {end} ({duration(rest, usual.fps)} is usual). "
                yield Finding("hint", "idle", "", message + "`convert --trim-idle` cuts that.")


def _in_present_files(view: View) -> View:
    """Missing files are one finding, and not one for each of their episodes."""
    present: dict[tuple[int, str], bool] = {}
    places = list(zip(view.table.columns["source"].tolist(), view.table.columns["file"].tolist(), strict=True))
    for position, place in enumerate(places):
        if place not in present:
            present[place] = view.sources[place[0]].reader.file_of(view.table[position]).exists()
    return view.select(np.flatnonzero([present[place] for place in places]))


def _look_at(norms: Mapping[str, Norms], view: View) -> _Seen:
    seen = _Seen()
    for position, ref in enumerate(view.table):
        with catch_data_error() as damage:
            episode = view.read(position)
            misleading = [note for note in episode.notes if note.code == BOOKKEEPING]
            found = examine(replace(episode, notes=tuple(n for n in episode.notes if n not in misleading)), view.schema)
            faults = [("", note.text) for note in misleading]
            faults += () if found.damage else stored_reader(view, ref.source).loader_faults(ref)
            found.defects += [Defect("error", BOOKKEEPING, *fault) for fault in faults]
            found.defects += _stored_clock_defects(view, ref)
            if not found.damage:
                assessed = Assessment(norms[source_key(view, position)], view.schema, episode, found.cameras)
                found.defects += [Defect("hint", *hint) for hint in assessed.hints]
                seen.measures[ref.number] = tuple(assessed.measures.values())
            seen.steps += len(range(len(episode))[view.schema.alignment.transition_rows])
        if damage.error:
            found = Examination(damage=[damage.error])
        seen.digests.append(found.digest)
        seen.widen(found.bounds)
        for defect in (*map(partial(_as_defect, view, position), found.damage), *found.defects):
            seen.note(defect, {ref.number: defect.step})
    return seen


def _as_defect(view: View, position: int, error: DataError) -> Defect:
    """Damage is told once for each file that has it, and missing files once for each field."""
    error = error.within(view.locate(position))
    if error.code is Code.MISSING and error.field:
        return Defect("error", "damage", error.field, error.problem, str(error))
    return Defect("error", "damage", "", f"{error.file}: {error.problem}", str(error))


def _stored_clock_defects(view: View, ref: EpisodeRef) -> Iterator[Defect]:
    """LeRobot's timestamps are a field only where the first episode's are irregular."""
    reader = stored_reader(view, ref.source)
    if "timestamp" not in view.schema.fields and (times := reader.stored_timestamps(ref)) is not None:
        yield from clock_defects("timestamp", times, view.schema.fps)


def _finding(defect: Defect, steps: Mapping[int, int | None]) -> Finding:
    numbers = list(steps)
    where = f"episode {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} episodes: {listing(numbers)}"
    if defect.kind == "damage":
        message = defect.detail if len(numbers) == 1 else f"{defect.detail} ({where})"
    else:
        first = "" if len(numbers) == 1 else f"in {numbers[0]}, "
        detail = defect.detail and f" ({first}{defect.detail})"
        message = f"{defect.field} {defect.text}, in {where}{detail}".lstrip()
    return Finding(defect.level, defect.kind, defect.field, message, tuple(numbers), tuple(steps.values()))


def _repeats(view: View, digests: list[bytes | None]) -> Iterator[Finding]:
    """Each repeat is listed once: as a duplicate if its own split had it already, else as shared."""
    firsts: dict[bytes, tuple[str, int]] = {}
    in_split: dict[tuple[bytes, str], int] = {}
    repeats: dict[tuple[str, str], list[tuple[int, int]]] = {}
    table = view.table.columns
    for digest, split, number in zip(digests, table["split"], table["number"].tolist(), strict=True):
        if digest is None:
            continue
        if (digest, split) in in_split:
            repeats.setdefault((split, split), []).append((number, in_split[digest, split]))
        elif digest in firsts:
            repeats.setdefault((split, firsts[digest][0]), []).append((number, firsts[digest][1]))
        firsts.setdefault(digest, (split, number))
        in_split.setdefault((digest, split), number)
    for (split, earlier), pairs in repeats.items():
        kind, verb = ("duplicates", "repeat another") if split == earlier else ("shared", f"are also in {earlier}")
        examples = listing(f"{number} = {first}" for number, first in pairs)
        message = f"{len(pairs)} episodes of {split} {verb}: {examples}. `convert --dedupe` drops them."
        yield Finding("warning", kind, "", message, tuple(number for number, _ in pairs))


def _constant_actions(view: View, seen: _Seen) -> Iterator[Finding]:
    for key, (low, high) in seen.bounds.items():
        names = view.schema.fields[key].names or ()
        constant = [
            f"{at}{f' ({names[at]})' if len(names) == len(low) else ''} = {low[at]:g}"
            for at in np.flatnonzero(low == high)
        ]
        if constant and seen.steps > 1:
            message = f"{key} has dimensions that never change, so their standard deviation is 0: {listing(constant)}"
            yield Finding("warning", "constant-action", key, message)
