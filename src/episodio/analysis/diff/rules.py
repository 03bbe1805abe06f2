"""Settling, from the two schemas and their manifests, what is compared and what counts as a difference."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from episodio.analysis.diff.episodes import SIDES, Mismatch, Rule, Rules
from episodio.analysis.diff.frames import TOLERANCE
from episodio.analysis.diff.pairing import FieldRef, Lineage, Pair, pair_fields
from episodio.analysis.diff.values import shape_problem
from episodio.model.notes import Kind
from episodio.model.schema import FLAGS, TEXT, Role, Schema

# Formats add these of their own accord, to number and bound their rows.
_BOOKKEEPING = re.compile(r"(.*/)?(timestamp|index|(frame|episode|task)_index|step_type|(next\.)?dones?)")


@dataclass(frozen=True)
class Terms:
    """`lineages`: for each side, the record of its making from the other, if it has one."""

    lineages: tuple[Lineage | None, Lineage | None] = (None, None)
    tolerance: float = TOLERANCE
    ignored: Collection[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    is_strict: bool = False  # B was just made from A, so whatever its notes do not own up to is a fault.

    def invented(self, pair: Pair) -> int | None:
        """The side whose making invented values of the pair."""
        return next((side for side, lineage, name in self._names(pair) if lineage.said(name, Kind.INVENTED)), None)

    def lost(self, pair: Pair) -> bool:
        return any(lineage.changed_values(name) for _, lineage, name in self._names(pair))

    def _names(self, pair: Pair) -> Iterator[tuple[int, Lineage, str]]:
        for made, source in ((pair.b, pair.a), (pair.a, pair.b)):
            if lineage := self.lineages[made.side]:
                # A field that an edit made has no origin, so notes use whichever key it had at the time.
                for name in [source.name] if source.spec.origin else [source.key, made.key]:
                    yield made.side, lineage, name


def settle(schemas: tuple[Schema, Schema], terms: Terms) -> tuple[Rules, list[Mismatch], list[str]]:
    """The rules for each episode, the differences that the schemas show, and notes on what is not compared."""
    pairs, lone = pair_fields(schemas, terms.lineages, terms.names)
    lone = [ref for ref in lone if ref.key not in terms.ignored]
    is_one_format = schemas[0].format == schemas[1].format
    rules, mismatches, notes = Rules([], [], [], is_one_format, not terms.is_strict), [], []
    for pair in pairs:
        if pair.a.key in terms.ignored or pair.b.key in terms.ignored:
            continue
        if pair.is_guess:
            notes.append(f"{pair}: paired by role and size alone")
        if problem := shape_problem(pair.a, pair.b):
            mismatches.append(Mismatch("field", str(pair), None, problem))
        elif pair.a.spec.role in FLAGS and _is_corrected(pair, terms):
            notes.append(f"{pair}: not compared, as the conversion made it mark each episode's bounds")
        else:
            rules.paired.append(_rule(pair, lone, terms))
    followed = [later for rule in rules.paired for later in rule.later if later]
    for ref in lone:
        if any(ref.side == later.side and ref.key == later.key for later in followed):
            continue
        if why := _excuse(ref, terms, is_one_format):
            notes.append(f"{ref}: only {SIDES[ref.side]} has it ({why})")
            if ref.spec.role is Role.TERMINAL and _is_made(ref, terms):
                rules.made_terminals.append(ref)
        elif ref.spec.role in (Role.REWARD, Role.TASK) and not (terms.is_strict or ref.spec.is_ragged):
            rules.blank.append(ref)
        else:
            mismatches.append(Mismatch("field", str(ref), None, f"only {SIDES[ref.side]} has it"))
    rates = [schema.fps for schema in schemas]
    if rates[0] and rates[1] and abs(rates[0] / rates[1] - 1) > 1e-6:
        mismatches.append(Mismatch("fps", "", None, f"{rates[0]:g} frames a second against {rates[1]:g}"))
    if not rules.paired:
        mismatches.append(Mismatch("field", "", None, "no field could be compared"))
    return rules, mismatches, notes


def _is_corrected(pair: Pair, terms: Terms) -> bool:
    return pair.a.spec.role is not Role.TERMINAL and terms.invented(pair) is not None


def _rule(pair: Pair, lone: list[FieldRef], terms: Terms) -> Rule:
    specs, lost = (pair.a.spec, pair.b.spec), terms.lost(pair)
    is_lossy = all(spec.image for spec in specs) and any(spec.lossy for spec in specs)
    later = _later(pair.a, pair.b, lone), _later(pair.b, pair.a, lone)
    dropped = (ref and (lineage := terms.lineages[1 - ref.side]) and lineage.said(ref.name, Kind.LOSS) for ref in later)
    return Rule(
        pair,
        tolerance=terms.tolerance if is_lossy and (lost or not terms.is_strict) else 0,
        may_round=lost or not terms.is_strict,
        may_mend_text=lost,
        filled_side=terms.invented(pair) if specs[0].dtype == TEXT else None,
        later=later,
        later_is_dropped=any(dropped),
    )


def _later(ref: FieldRef, partner: FieldRef, lone: list[FieldRef]) -> FieldRef | None:
    """The field that holds this observation one step later, if the other side has none."""
    if Role.OBSERVATION not in (ref.spec.role, partner.spec.role):
        return None
    for other in lone:
        is_next = other.side == ref.side and other.spec.role is Role.NEXT_OBSERVATION and other.span is None
        if is_next and (other.spec.label, str(other.spec)) == (ref.spec.label, str(ref.spec)):
            return other
    return None


def _is_made(ref: FieldRef, terms: Terms) -> bool:
    lineage = terms.lineages[ref.side]
    if lineage is None or ref.span is not None:
        return False
    return not lineage.origins.get((ref.key, ref.is_attribute))


def _excuse(ref: FieldRef, terms: Terms, is_one_format: bool) -> str | None:
    """Why it is no difference that only one side has this."""
    theirs = terms.lineages[1 - ref.side]
    if theirs and (why := theirs.why_dropped(ref.name)):
        return f"the conversion noted: {why}"
    if _is_made(ref, terms):
        return "the conversion added it"
    if 0 in ref.spec.shape:
        return "it is empty"
    if is_one_format and not (ref.spec.role in FLAGS or _BOOKKEEPING.fullmatch(ref.key)):
        return None
    if terms.is_strict and ref.side == 0 and ref.spec.role not in (Role.FIRST, Role.LAST):
        return None
    if ref.spec.role in FLAGS:
        return "lengths and endings are compared instead"
    if ref.spec.role is Role.DISCOUNT and theirs is None:
        return "most formats have no discount"
    return "it numbers or bounds the rows" if _BOOKKEEPING.fullmatch(ref.key) else None
