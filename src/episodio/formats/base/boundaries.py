"""Where episodes end in a flat file. No one rule fits every published file, so by default all the evidence is heard."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from episodio.formats.base.continuity import Motion, find_breaks, without
from episodio.formats.base.marks import FLAG_SIGNS, Arrays, Mark, Sign
from episodio.model.columns import objects
from episodio.model.episode import Ending
from episodio.model.errors import counted, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Role, Schema

SMOOTH, JUMP = 2.0, 2.5  # The change across a flag, as a multiple of the changes round it.
AGREEMENT = 0.8
SAMPLES = 48  # Flags of each kind, where not all can be looked at.
_CLEAR = 8.0  # A jump that makes an end of one flag, among others that end nothing.
_LEGACY_LIMIT = 1000
_TERMINAL = (Sign.TERMINAL, Sign.CONTINUES)
_SIGNS = {"either": FLAG_SIGNS, "terminals": _TERMINAL, "legacy": _TERMINAL, "timeouts": (Sign.TIMEOUT,)}
_NO_ROWS = np.empty(0, np.int64)


class Boundaries(NamedTuple):
    ends: np.ndarray  # Each episode's last row, the unflagged tail's included.
    rule: str
    reason: str
    is_doubtful: bool = False
    suspects: np.ndarray = _NO_ROWS  # Rows that end nothing, after which the environment seems to be reset.

    def notes(self, path: object, doubts: Sequence[str] = ()) -> list[Note]:
        text = "{path}: episode boundaries follow the rule '{rule}': {reason}"
        kind = Kind.WARNING if self.is_doubtful else Kind.INFO
        notes = [Note(kind, "boundaries", "", text, path=path, rule=self.rule, reason=self.reason)]
        if len(self.suspects):
            where = f"the observation jumps as at a reset after row {listing(self.suspects.tolist(), 4)}"
            doubts = [*doubts, f"{where}, where nothing ends an episode"]
        text = "{path}: episodes seem to run together: {doubt}. Mark the ends in the file, or see --boundaries"
        return [*notes, *(Note(Kind.WARNING, "run-together", "", text, path=path, doubt=doubt) for doubt in doubts)]

    def cut(self, max_steps: int | None) -> "Boundaries":
        return self._replace(ends=_cut(self.ends, max_steps)) if max_steps else self


def stacking_notes(path: object, schema: Schema) -> list[Note]:
    """Arrays of (episodes, steps, ...) and of (steps, environments, ...) look alike, so neither is cut by a guess."""
    specs = schema.with_role(Role.OBSERVATION, Role.ACTION, Role.REWARD)
    shapes = {key: spec.shape for key, spec in specs.items() if spec.is_numeric}
    seconds = {shape[:1] for shape in shapes.values()}
    has_extra_axis = any(len(shapes.get(key, ())) > 1 for key in schema.with_role(Role.ACTION)) or any(
        shapes.get(key) for key in schema.with_role(Role.REWARD)
    )
    sizes = sorted(size[0] or 0 for size in seconds if size)
    if not has_extra_axis or len(shapes) < 2 or () in seconds or sizes[0] < 2 or sizes[-1] - sizes[0] > 1:
        return []
    text = (
        "{path}: episodes seem to be stacked: {fields} all have a second axis of {size}, and only the first is read "
        "as time. If either counts episodes or environments, pass each one's arrays to episodio.write"
    )
    return [Note(Kind.WARNING, "run-together", "", text, path=path, fields=shapes, size=sizes[0])]


def ends_of(marks: Iterable[Mark], *signs: Sign) -> np.ndarray:
    return _union(mark.ends for mark in marks if mark.sign in signs or not signs)


def markers_among(marks: Iterable[Mark]) -> list[Mark]:
    """Those whose only purpose is to mark episodes."""
    return [mark for mark in marks if mark.sign not in FLAG_SIGNS and len(mark.ends)]


def by_rule(rule: str, arrays: Arrays, rows: int, marks: list[Mark]) -> Boundaries:
    if rule == "files":
        return Boundaries(_closed(_NO_ROWS, rows), rule, "as asked")
    if rule == "breaks":
        ends = find_breaks(arrays, rows)
    else:
        chosen = markers_among(marks) if rule == "markers" else [m for m in marks if m.sign in _SIGNS[rule]]
        ends = ends_of(chosen) if chosen else None
    reason = "as asked, though the file has nothing of the kind" if ends is None else "as asked"
    close = _legacy_ends if rule == "legacy" else _closed
    return Boundaries(close(_NO_ROWS if ends is None else ends, rows), rule, reason, ends is None)


def by_evidence(arrays: Arrays, rows: int, marks: list[Mark], observed: list[str], may_be_one: bool) -> Boundaries:
    """`observed`: the observations' keys. `may_be_one`: such files often hold one episode, so no end is no surprise."""
    markers = markers_among(marks)
    flags = [mark for mark in marks if mark.sign in FLAG_SIGNS and len(mark.ends)]
    marked, breaks, reasons, is_doubtful = ends_of(marks), find_breaks(arrays, rows), [], False
    if breaks is not None and 2 * len(without(breaks, marked)) > max(rows - len(marked), 2):
        reasons.append("most next observations are not the next row's, so the rows may be shuffled or interleaved")
        breaks, is_doubtful = None, True
    breaks = _NO_ROWS if breaks is None else breaks
    certain = _closed(_union([ends_of(markers), breaks]), rows)
    open_flags = [] if markers else [(flag, without(flag.ends, certain)) for flag in flags]
    # Pictures are read only where they may change the outcome.
    is_disputed = len(flags) > 1 or len(breaks) or any((np.diff(flag.ends) == 1).any() for flag in flags)
    sample = _union(spread_sample(lone) for _, lone in open_flags if is_disputed)
    observations = [arrays[key] for key in observed if arrays[key].shape[0] in (rows, rows + 1)]
    motion = Motion([a for a in observations if a.dtype.kind in "biuf"], rows, _union([marked, breaks]), sample)
    if markers:
        rule, ends = "markers", certain
        reasons.append(f"the episodes are marked by {listing(mark.key for mark in markers)}")
        if len({_closed(mark.ends, rows).tobytes() for mark in markers}) > 1:
            reasons.append("these disagree, so each one's ends count")
            is_doubtful = True
    else:
        verdicts = [_hear(flag, lone, rows, breaks, motion, may_be_one) for flag, lone in open_flags]
        kept, believed, is_undecided = _weigh(verdicts, rows, bool(len(breaks)), may_be_one)
        rule, ends = _rule_name(believed, bool(len(breaks))), _union([certain, kept])
        reasons += [verdict.reason for verdict in verdicts]
        if is_undecided:
            reasons.append("that does not show which flags are resets; choose with --boundaries")
        is_doubtful |= is_undecided
    if len(unmarked := without(breaks, marked)):
        reasons.append(f"the next observation is not the next row's after {counted(len(unmarked), 'unmarked row')}")
    if not reasons:
        reasons.append("no flag is ever set, so the file is one episode; give the step limit with --max-steps")
        is_doubtful = not may_be_one
    return Boundaries(ends, rule, "; ".join(reasons), is_doubtful, motion.leaps(ends) if motion.is_whole else _NO_ROWS)


class _Verdict(NamedTuple):
    flag: Mark
    ends: np.ndarray  # Its rows that nothing else confirms, if it is believed.
    clear: np.ndarray  # Those that are ends even if it is not.
    is_real: bool
    is_false: bool
    reason: str


def _hear(flag: Mark, lone: np.ndarray, rows: int, breaks: np.ndarray, motion: Motion, may_be_one: bool) -> _Verdict:
    is_held = np.isin(lone + 1, flag.ends)
    held, lasts, remark = lone[is_held], lone[~is_held], ""
    if len(held) and _is_sticky(flag, held, rows, breaks, motion, may_be_one):
        held, remark = held[(motion.jumps(held) >= _CLEAR) & motion.is_whole], f", which stays set for {len(held)} rows"
    ends = _union([held, lasts])
    jumps = motion.jumps(ends)
    clear, jumps = ends[(jumps >= _CLEAR) & motion.is_whole], jumps[~np.isnan(jumps)]
    if not len(jumps):
        return _Verdict(flag, ends, clear, False, False, f"{flag.key}{remark} marks {counted(len(flag.ends), 'row')}")
    reason = f"the observation jumps after {(jumps >= JUMP).sum()} of {len(jumps)} {flag.key}{remark}"
    return _Verdict(
        flag, ends, clear, (jumps >= JUMP).mean() >= AGREEMENT, (jumps < SMOOTH).mean() >= AGREEMENT, reason
    )


def _is_sticky(flag: Mark, held: np.ndarray, rows: int, breaks: np.ndarray, motion: Motion, may_be_one: bool) -> bool:
    """Whether a flag on rows that follow each other stays set within an episode, or marks episodes of one step."""
    jumps = motion.jumps(held)
    if len(jumps := jumps[~np.isnan(jumps)]):
        return bool((jumps >= JUMP).mean() < AGREEMENT)
    if np.isin(flag.ends, breaks).any():  # Next observations show this flag's resets, and show none here.
        return True
    runs = np.diff(np.flatnonzero(np.diff(flag.ends, prepend=-2, append=rows + 1) != 1))
    if len(runs) == 1 and flag.ends[-1] == rows - 1:
        return may_be_one or (runs[0] < rows and runs[0] > 2)
    return bool(np.median(runs) > 2)


def _weigh(verdicts: list[_Verdict], rows: int, has_breaks: bool, may_be_one: bool) -> tuple[np.ndarray, list, bool]:
    """A flag across which the observation runs on is overruled only by a better witness: it may mark segments."""
    has_witness = has_breaks or any(verdict.is_real for verdict in verdicts)
    is_closed = may_be_one and any(verdict.flag.ends[-1] == rows - 1 for verdict in verdicts)
    kept, believed = [], []
    for verdict in verdicts:
        if verdict.is_false and (has_witness or (is_closed and verdict.flag.ends[-1] != rows - 1)):
            kept.append(verdict.clear)
        else:
            kept.append(verdict.ends)
            believed.append(verdict)
    unproven = [verdict for verdict in believed if len(verdict.ends) and not verdict.is_real]
    is_undecided = any(
        (may_be_one and one.is_false)
        or any(len(without(other.flag.ends, one.flag.ends)) for other in believed if not has_breaks)
        for one in unproven
    )
    return _union(kept), [verdict.flag.sign for verdict in believed], is_undecided


def _rule_name(signs: list[Sign], has_breaks: bool) -> str:
    if not signs:
        return "breaks" if has_breaks else "either"
    return next(rule for rule in ("terminals", "timeouts", "either") if set(signs) <= set(_SIGNS[rule]))


def endings(ends: np.ndarray, marks: list[Mark]) -> np.ndarray:
    """A `done` alone does not tell a termination from a time limit. Beside a flag for either, it does."""
    signs = {mark.sign for mark in marks}
    terminal, timeout, done = (np.isin(ends, ends_of(marks, *s)) for s in (_TERMINAL, [Sign.TIMEOUT], [Sign.DONE]))
    tells_terminals = bool(signs & set(_TERMINAL))
    if not tells_terminals and Sign.TIMEOUT in signs:
        terminal = done & ~timeout
    kinds = np.where(terminal, 1, np.where(timeout | tells_terminals, 0, 2))
    stated = [mark for mark in marks if mark.sign is not Sign.FIRST]
    if len(ends) and ends[-1] not in ends_of(stated):
        kinds[-1] = 2  # The file was cut to a size, and not at an episode's end.
    return objects([Ending.TRUNCATED, Ending.TERMINATED, Ending.UNKNOWN])[kinds]


def spread_sample(rows: np.ndarray) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(SAMPLES, len(rows))).astype(int)]


def _union(parts: Iterable[np.ndarray]) -> np.ndarray:
    rows = np.sort(np.concatenate([_NO_ROWS, *parts]))
    return rows[np.diff(rows, prepend=rows[:1] - 1) > 0]


def _closed(ends: np.ndarray, rows: int) -> np.ndarray:
    return ends if not rows or (len(ends) and ends[-1] == rows - 1) else np.append(ends, rows - 1)


def _cut(ends: np.ndarray, limit: int, previous: int = -1) -> np.ndarray:
    """Adds an end every `limit` rows within longer episodes."""
    before = np.append(previous, ends[:-1])[: len(ends)]
    too_long = np.flatnonzero(ends - before > limit)
    return np.sort(np.concatenate([ends, *(np.arange(before[i] + limit, ends[i], limit) for i in too_long)]))


def _legacy_ends(terminals: np.ndarray, rows: int) -> np.ndarray:
    """The old script's ends: no timeouts, no cut before the first terminal, and row 1000 where there is none."""
    ends = _closed(terminals if len(terminals) or rows <= _LEGACY_LIMIT else np.array([_LEGACY_LIMIT]), rows)
    return np.append(ends[:1], _cut(ends[1:], _LEGACY_LIMIT, ends[0])) if rows else ends
