"""Finding damage, and the defects that spoil training."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from episodio.analysis.defects import Defect, Examination, Level, clock_defects, examine, widened
from episodio.analysis.folding import in_order
from episodio.analysis.stale_statistics import stale_statistics
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.formats.contract.reader import stored_reader
from episodio.model.errors import DataError, blame, listing
from episodio.model.table import EpisodeRef
from episodio.model.view import View

CHECK_VERSION = 1


@dataclass(frozen=True)
class Finding:
    level: Level
    kind: str
    field: str
    message: str  # Whole: it names the field and the first episodes.
    episodes: tuple[int, ...] = ()  # Their numbers in the source.

    @classmethod
    def of_damage(cls, error: DataError) -> "Finding":
        return cls("error", "damage", "", str(error))

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "episodes": list(self.episodes)}


@dataclass
class _Seen:
    """What a run of episodes showed."""

    digests: list[bytes | None] = field(default_factory=list)
    defects: dict[tuple[str, ...], tuple[Defect, list[int]]] = field(default_factory=dict)
    bounds: dict[str, np.ndarray] = field(default_factory=dict)
    steps: int = 0

    def note(self, defect: Defect, numbers: list[int]) -> None:
        self.defects.setdefault(defect[:4], (defect, []))[1].extend(numbers)

    def widen(self, bounds: dict[str, np.ndarray]) -> None:
        self.bounds |= {key: widened(self.bounds.get(key), values) for key, values in bounds.items()}


def findings_on_opening(view: View) -> list[Finding]:
    """Those for which no episode is read."""
    findings = [
        Finding("warning", "storage", note.field, f"{note.field}: {note.text}" if note.field else note.text)
        for note in view.notes
        if note.needs_attention
    ]
    for source in view.sources:
        try:
            source.reader.require_complete()
        except DataError as error:
            findings.append(Finding.of_damage(error))
    return findings


def check_view(view: View, workers: Workers, console: Console, is_whole: bool = True) -> list[Finding]:
    """Errors first. Damage is a finding, and never raised. `is_whole`: no episode of the source was left out."""
    findings = findings_on_opening(view)
    if any(finding.level == "error" for finding in findings):
        view = _in_present_files(view)
    elif not len(view):
        findings.append(Finding.of_damage(DataError("there are no episodes.", view.sources[0].reader.path)))
    seen = _Seen()
    for some in in_order([view], _look_at, workers, console, "checking"):
        seen.digests += some.digests
        seen.steps += some.steps
        seen.widen(some.bounds)
        for defect, numbers in some.defects.values():
            seen.note(defect, numbers)
    lacking = {defect.field for defect, _ in seen.defects.values() if defect.kind == "damage" and defect.field}
    findings = [finding for finding in findings if finding.field not in lacking]  # Its warning would repeat the error.
    findings += [_finding(defect, numbers) for defect, numbers in seen.defects.values()]
    findings += [*_repeats(view, seen.digests), *_constant_actions(view, seen)]
    if is_whole and not any(finding.kind == "damage" for finding in findings):
        stale = stale_statistics(view, workers, console)
        findings += [Finding("warning", "stale-statistics", key, text) for key, text in stale]
    return sorted(findings, key=lambda finding: finding.level != "error")


def _in_present_files(view: View) -> View:
    """Missing files are one finding, and not one for each of their episodes."""
    present: dict[tuple[int, str], bool] = {}
    places = list(zip(view.table.columns["source"].tolist(), view.table.columns["file"].tolist(), strict=True))
    for position, place in enumerate(places):
        if place not in present:
            present[place] = view.sources[place[0]].reader.file_of(view.table[position]).exists()
    return view.select(np.flatnonzero([present[place] for place in places]))


def _look_at(view: View) -> _Seen:
    seen = _Seen()
    for position, ref in enumerate(view.table):
        try:
            with blame(view.locate(position)):
                episode = view.read(position)
                found = examine(episode, view.schema)
                found.defects += _stored_clock_defects(view, ref)
            seen.steps += len(range(len(episode))[view.schema.alignment.transition_rows])
        except DataError as error:
            found = Examination(damage=[error])
        seen.digests.append(found.digest)
        seen.widen(found.bounds)
        for defect in (*map(partial(_as_defect, view, position), found.damage), *found.defects):
            seen.note(defect, [ref.number])
    return seen


def _as_defect(view: View, position: int, error: DataError) -> Defect:
    """Damage is told once for each file that has it, and missing files once for each field."""
    where = error.where or view.locate(position)
    if "file is missing" in error.problem and (named := re.search(r", episode \d+, field (.*)$", where)):
        return Defect("error", "damage", named[1], error.problem, f"{where}: {error.problem}")
    file = re.sub(r", episode \d+(, field .*)?$", "", where)
    return Defect("error", "damage", "", f"{file}: {error.problem}", f"{where}: {error.problem}")


def _stored_clock_defects(view: View, ref: EpisodeRef) -> Iterator[Defect]:
    """LeRobot's timestamps are a field only where the first episode's are irregular."""
    reader = stored_reader(view, ref.source)
    if "timestamp" not in view.schema.fields and (times := reader.stored_timestamps(ref)) is not None:
        yield from clock_defects("timestamp", times, view.schema.fps)


def _finding(defect: Defect, numbers: list[int]) -> Finding:
    numbers = list(dict.fromkeys(numbers))
    where = f"episode {numbers[0]}" if len(numbers) == 1 else f"{len(numbers)} episodes: {listing(numbers)}"
    if defect.kind == "damage":
        is_named = len(numbers) == 1 and where in defect.detail
        message = defect.detail if is_named else f"{defect.detail} ({where})"
    else:
        first = "" if len(numbers) == 1 else f"in {numbers[0]}, "
        detail = defect.detail and f" ({first}{defect.detail})"
        message = f"{defect.field} {defect.text}, in {where}{detail}".lstrip()
    return Finding(defect.level, defect.kind, defect.field, message, tuple(numbers))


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
