"""Comparing one episode of each dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from episodio.analysis.diff.pairing import FieldRef, Pair
from episodio.analysis.diff.values import compare_columns
from episodio.codecs.text import mended
from episodio.model.columns import Chained, Column, objects, windows
from episodio.model.episode import Ending, EpisodeData
from episodio.model.notes import Kind
from episodio.model.schema import ACTION_SIDE, END_FLAGS, INCIDENTAL, TEXT, Alignment, Role, Schema

SIDES = "AB"


@dataclass(frozen=True)
class Rule:
    """How to compare a pair, and what a conversion has owned up to."""

    pair: Pair
    tolerance: float = 0.0
    may_round: bool = True
    may_mend_text: bool = False
    filled_side: int | None = None  # This side has text of its own where the other has none.
    later: tuple[FieldRef | None, FieldRef | None] = (None, None)  # Next observations that only one side has.
    later_is_dropped: bool = False  # All but their last row.


@dataclass(frozen=True)
class Rules:
    paired: list[Rule]
    blank: list[FieldRef]  # Only one side has them, which is no difference while they hold nothing.
    made_terminals: list[FieldRef]  # Flags that a conversion derived from the other side's endings.
    is_row_by_row: bool
    may_keep_filler: bool  # Other converters copy a filler row as if it were a step.


class Mismatch(NamedTuple):
    kind: str
    field: str
    step: int | None
    text: str


@dataclass
class Findings:
    mismatches: list[Mismatch] = field(default_factory=list)
    notes: dict[tuple[str, str], float] = field(default_factory=dict)  # By field and text; an amount may end it.

    def note(self, field: object, text: str, amount: float = 0.0) -> None:
        self.notes[str(field), text] = amount


class _Side:
    """An episode as N steps of o[t] a[t] r[t], and perhaps the state after the last."""

    def __init__(self, episode: EpisodeData, schema: Schema) -> None:
        self.episode, self.alignment = episode, schema.alignment

    @property
    def steps(self) -> int:
        return len(range(len(self.episode))[self.alignment.transition_rows])

    def rows(self, ref: FieldRef, count: int) -> Column:
        if ref.is_attribute:
            value = self.episode.attributes[ref.key]
            one = np.asarray(value, None if ref.spec.is_numeric else object) if not ref.spec.is_ragged else None
            return objects([value] * count) if one is None else np.broadcast_to(one, (count, *one.shape))
        column = self.episode.columns[ref.key]
        if self.alignment is Alignment.TRANSITIONS:
            return column
        if ref.spec.role in ACTION_SIDE:
            return column[self.alignment.transition_rows]
        return column[1:] if ref.spec.role in END_FLAGS else column


def compare_episodes(rules: Rules, schemas: tuple[Schema, Schema], ours: EpisodeData, theirs: EpisodeData) -> Findings:
    found, sides = Findings(), (_Side(ours, schemas[0]), _Side(theirs, schemas[1]))
    a, b = sides
    one_has_filler = {a.alignment, b.alignment} == {Alignment.FINAL_ROW, Alignment.TRANSITIONS}
    kept_filler = rules.may_keep_filler and one_has_filler and len(ours) == len(theirs)
    if kept_filler or (rules.is_row_by_row and a.alignment is b.alignment):
        a.alignment = b.alignment = Alignment.TRANSITIONS
    if kept_filler:
        found.note("", "the last row is filler on one side and a step on the other, and is compared as stored")
    for side, episode in zip(SIDES, (ours, theirs), strict=True):
        for note in (*episode.notes, *(item.left_behind for item in episode.left)):
            if note.kind is Kind.LOSS:
                found.note(note.field, f"not wholly compared: in {side}, {note.text}")
    found.mismatches += _endings(rules, sides, found)
    if a.steps != b.steps:
        text = f"{a.steps} steps against {b.steps}" + ("" if a.alignment is b.alignment else ", without filler rows")
        found.mismatches.append(Mismatch("length", "", None, text))
        return found
    for rule in rules.paired:
        _compare_pair(rule, sides, found)
    for ref in rules.blank:
        if any(window.any() for window in windows(sides[ref.side].rows(ref, 1))):
            found.mismatches.append(Mismatch("field", str(ref), None, f"only {SIDES[ref.side]} has it"))
        else:
            found.note(ref, f"only {SIDES[ref.side]} has it, and it is all zero or empty")
    return found


def _endings(rules: Rules, sides: tuple[_Side, _Side], found: Findings) -> Iterator[Mismatch]:
    endings = [side.episode.ending for side in sides]
    if endings[0] != endings[1]:
        if Ending.UNKNOWN in endings:
            found.note("", f"{SIDES[endings.index(Ending.UNKNOWN)]} does not say how the episode ended")
        else:
            yield Mismatch("ending", "", None, f"{endings[0]} against {endings[1]}")
        return
    for ref in rules.made_terminals:
        flag = np.asarray(sides[ref.side].episode.columns[ref.key])
        if flag[:-1].any() or (len(flag) and flag[-1:].any() != (endings[0] is Ending.TERMINATED)):
            yield Mismatch("ending", str(ref), None, f"does not show the episode's ending, which is {endings[0]}")


def _compare_pair(rule: Rule, sides: tuple[_Side, _Side], found: Findings) -> None:
    pair, steps = rule.pair, sides[0].steps
    refs = pair.a, pair.b
    count = 1 if pair.a.is_attribute and pair.b.is_attribute else steps
    columns = [side.rows(ref, count) for side, ref in zip(sides, refs, strict=True)]
    for at, later in enumerate(rule.later):
        if later and steps and sides[at].alignment is Alignment.TRANSITIONS:
            following = sides[at].rows(later, steps)
            columns[at] = Chained(columns[at], following[-1:])
            if rule.later_is_dropped:
                found.note(later, f"only its last row is compared, as the conversion to {SIDES[1 - at]} kept no more")
            else:
                # Against the other side's observations, as far as they go.
                own, other = following[: len(columns[1 - at]) - 1], columns[1 - at][1 : steps + 1]
                _judge(rule, str(later), other if at else own, own if at else other, found)
    common = min(map(len, columns))
    if (
        len(columns[0]) != len(columns[1])
        and pair.a.spec.role in (Role.OBSERVATION, *INCIDENTAL)
        and not pair.a.is_attribute
    ):
        longer = SIDES[len(columns[1]) > common]
        found.note("", f"only {longer} has values for the state after the last action, which are not compared")
    left, right = (column[:common] for column in columns)
    if pair.a.spec.dtype == TEXT and not (pair.a.spec.shape or pair.b.spec.shape):
        left, right = _excused_text(rule, np.asarray(left), np.asarray(right), found)
    _judge(rule, str(pair), left, right, found)


def _excused_text(rule: Rule, left: np.ndarray, right: np.ndarray, found: Findings) -> tuple[np.ndarray, np.ndarray]:
    texts = [left, right]
    if rule.may_mend_text and (left != right).any():
        texts = [mended(left), mended(right)]
        found.note(rule.pair, "bytes that are not UTF-8 are not compared, as the conversion replaced them")
    if (at := rule.filled_side) is not None and (filled := (texts[1 - at] == "") & (texts[at] != "")).any():
        texts[at] = np.where(filled, texts[1 - at], texts[at])
        found.note(rule.pair, f"the conversion to {SIDES[at]} supplied text where there was none")
    return texts[0], texts[1]


def _judge(rule: Rule, name: str, left: Column, right: Column, found: Findings) -> None:
    pair = rule.pair
    outcome = compare_columns(pair.a, left, pair.b, right, rule.tolerance)
    types = f"{pair.a.spec.dtype} against {pair.b.spec.dtype}"
    if outcome.mismatch:
        step, text = outcome.mismatch
        is_own = pair.a.is_attribute and pair.b.is_attribute
        found.mismatches.append(Mismatch("value", name, None if is_own else step, text))
    elif outcome.rounding and not rule.may_round:
        found.mismatches.append(Mismatch("value", name, None, f"rounded, and the conversion did not say so ({types})"))
    elif outcome.rounding:
        found.note(name, f"equal after rounding ({types}); the largest error is", outcome.rounding)
    elif outcome.frame_error is not None:
        text = f"lossy frames agree within the tolerance of {rule.tolerance:g} levels"
        text += "; averaged over 8x8 blocks, the worst frame is off by"
        found.note(name, text, max(outcome.frame_error, 0.001))
        if outcome.is_too_still:
            found.note(name, "too little moves for a shift by one frame to show")
