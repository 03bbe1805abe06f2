"""Comparing one episode of each dataset."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from episodio.analysis.diff.pairing import Pair, Place
from episodio.analysis.diff.values import compare_columns
from episodio.codecs.text import mended
from episodio.model.columns import Chained, Column, objects, windows
from episodio.model.episode import Ending, Episode
from episodio.model.notes import Kind
from episodio.model.schema import ACTION_SIDE, END_FLAGS, TEXT, Alignment, Role, Schema

SIDES = "AB"


@dataclass(frozen=True)
class Rule:
    """How to compare a pair, and what a conversion has owned up to."""

    pair: Pair
    tolerance: float = 0.0
    may_round: bool = True
    may_mend_text: bool = False
    filled_side: int | None = None  # This side has text of its own where the other has none.
    later: tuple[Place | None, Place | None] = (None, None)  # Next observations that only one side has.
    later_is_dropped: bool = False  # All but their last row.


@dataclass(frozen=True)
class Rules:
    paired: list[Rule]
    blank: list[Place]  # Only one side has them, which is no difference while they hold nothing.
    made_terminals: list[Place]  # Flags that a conversion derived from the other side's endings.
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
    remarks: dict[tuple[str, str], float] = field(default_factory=dict)  # By field and text; an amount may end it.

    def remark(self, field: object, text: str, amount: float = 0.0) -> None:
        self.remarks[str(field), text] = amount


class _Side:
    """An episode as N steps of o[t] a[t] r[t], and perhaps the state after the last."""

    def __init__(self, episode: Episode, schema: Schema) -> None:
        self.episode, self.alignment = episode, schema.alignment
        if schema.alignment_guessed and schema.alignment is Alignment.FINAL_ROW:
            acted = (key for key, spec in schema.with_role(Role.ACTION, Role.REWARD).items() if spec.is_numeric)
            if any(np.any(np.asarray(episode.columns[key][-1:])) for key in acted):
                self.alignment = Alignment.TRANSITIONS

    @property
    def steps(self) -> int:
        return len(range(len(self.episode))[self.alignment.transition_rows])

    def rows(self, place: Place, count: int) -> Column:
        if place.is_attribute:
            value = self.episode.attributes[place.key]
            one = np.asarray(value, None if place.spec.is_numeric else object) if not place.spec.is_ragged else None
            return objects([value] * count) if one is None else np.broadcast_to(one, (count, *one.shape))
        column = self.episode.columns[place.key]
        if self.alignment is Alignment.TRANSITIONS:
            return column
        if place.spec.role in ACTION_SIDE:
            return column[self.alignment.transition_rows]
        return column[1:] if place.spec.role in END_FLAGS else column


def compare_episodes(rules: Rules, schemas: tuple[Schema, Schema], ours: Episode, theirs: Episode) -> Findings:
    found, sides = Findings(), (_Side(ours, schemas[0]), _Side(theirs, schemas[1]))
    a, b = sides
    one_has_filler = {a.alignment, b.alignment} == {Alignment.FINAL_ROW, Alignment.TRANSITIONS}
    kept_filler = rules.may_keep_filler and one_has_filler and len(ours) == len(theirs)
    if kept_filler or (rules.is_row_by_row and a.alignment is b.alignment):
        a.alignment = b.alignment = Alignment.TRANSITIONS
    if kept_filler:
        found.remark("", "the last row is filler on one side and a step on the other, and is compared as stored")
    for side, episode in zip(SIDES, (ours, theirs), strict=True):
        for note in episode.remarks:
            if note.kind is Kind.LOSS:
                found.remark(note.field, f"not wholly compared: in {side} it {note.text}")
    found.mismatches += _endings(rules, sides, found)
    if a.steps != b.steps:
        text = f"{a.steps} steps against {b.steps}" + ("" if a.alignment is b.alignment else ", without filler rows")
        found.mismatches.append(Mismatch("length", "", None, text))
        return found
    for rule in rules.paired:
        _compare_pair(rule, sides, found)
    for place in rules.blank:
        if any(window.any() for window in windows(sides[place.side].rows(place, 1))):
            found.mismatches.append(Mismatch("field", str(place), None, f"only {SIDES[place.side]} has it"))
        else:
            found.remark(place, f"only {SIDES[place.side]} has it, and it is all zero or empty")
    return found


def _endings(rules: Rules, sides: tuple[_Side, _Side], found: Findings) -> Iterator[Mismatch]:
    endings = [side.episode.ending for side in sides]
    if endings[0] != endings[1]:
        if Ending.UNKNOWN in endings:
            found.remark("", f"{SIDES[endings.index(Ending.UNKNOWN)]} does not say how the episode ended")
        else:
            yield Mismatch("ending", "", None, f"{endings[0]} against {endings[1]}")
        return
    for place in rules.made_terminals:
        flag = np.asarray(sides[place.side].episode.columns[place.key])
        if flag[:-1].any() or (len(flag) and flag[-1:].any() != (endings[0] is Ending.TERMINATED)):
            yield Mismatch("ending", str(place), None, f"does not show the episode's ending, which is {endings[0]}")


def _compare_pair(rule: Rule, sides: tuple[_Side, _Side], found: Findings) -> None:
    pair, steps = rule.pair, sides[0].steps
    places = pair.a, pair.b
    count = 1 if pair.a.is_attribute and pair.b.is_attribute else steps
    columns = [side.rows(place, count) for side, place in zip(sides, places, strict=True)]
    for at, later in enumerate(rule.later):
        if later and steps and sides[at].alignment is Alignment.TRANSITIONS:
            following = sides[at].rows(later, steps)
            columns[at] = Chained(columns[at], following[-1:])
            if rule.later_is_dropped:
                found.remark(later, f"only its last row is compared, as the conversion to {SIDES[1 - at]} kept no more")
            else:
                # Against the other side's observations, as far as they go.
                own, other = following[: len(columns[1 - at]) - 1], columns[1 - at][1 : steps + 1]
                _judge(rule, str(later), other if at else own, own if at else other, found)
    common = min(map(len, columns))
    if len(columns[0]) != len(columns[1]) and pair.a.spec.role in (Role.OBSERVATION, None) and not pair.a.is_attribute:
        longer = SIDES[len(columns[1]) > common]
        found.remark("", f"only {longer} has values for the state after the last action, which are not compared")
    left, right = (column[:common] for column in columns)
    if pair.a.spec.dtype == TEXT and not (pair.a.spec.shape or pair.b.spec.shape):
        left, right = _excused_text(rule, np.asarray(left), np.asarray(right), found)
    _judge(rule, str(pair), left, right, found)


def _excused_text(rule: Rule, left: np.ndarray, right: np.ndarray, found: Findings) -> tuple[np.ndarray, np.ndarray]:
    texts = [left, right]
    if rule.may_mend_text and (left != right).any():
        texts = [mended(left), mended(right)]
        found.remark(rule.pair, "bytes that are not UTF-8 are not compared, as the conversion replaced them")
    if (at := rule.filled_side) is not None and (filled := (texts[1 - at] == "") & (texts[at] != "")).any():
        texts[at] = np.where(filled, texts[1 - at], texts[at])
        found.remark(rule.pair, f"the conversion to {SIDES[at]} supplied text where there was none")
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
        found.remark(name, f"equal after rounding ({types}); the largest error is", outcome.rounding)
    elif outcome.frame_error is not None:
        text = f"lossy frames agree within the tolerance of {rule.tolerance:g} levels"
        text += "; averaged over 8x8 blocks, the worst frame is off by"
        found.remark(name, text, max(outcome.frame_error, 0.001))
        if outcome.is_too_still:
            found.remark(name, "too little moves for a shift by one frame to show")
