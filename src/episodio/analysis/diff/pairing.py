"""Finding each field of one dataset in another that names, nests and joins them differently, by its manifest first."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from episodio.engine.manifests import load_manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import INCIDENTAL, TEXT, Field, Role, Schema
from episodio.model.view import View

_GROUPS = (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION)
_PREFIX = re.compile(r"^((next|observations?|obs|images|infos?|episode_metadata|episode)_)+")


@dataclass(frozen=True)
class Lineage:
    source_formats: Sequence[str]
    origins: Mapping[tuple[str, bool], str]  # By key, and whether it is an attribute. Empty for what was made.
    notes: Sequence[Note]

    def said(self, name: str, *kinds: Kind) -> list[Note]:
        """The notes on the source's field of this name."""
        return [note for note in self.notes if note.field == name and note.kind in kinds]

    def changed_values(self, name: str) -> bool:
        """Whether a loss is noted in the rows that were kept."""
        return any(note.code != "final-row-dropped" for note in self.said(name, Kind.LOSS))

    def why_dropped(self, name: str) -> str | None:
        """Only what the target could not hold: after --drop, the datasets do differ."""
        notes = [] if name in self.origins.values() else self.said(name, Kind.LOSS, Kind.INFO)
        return next((note.text for note in notes if note.code == "dropped"), None)

    def starts_from(self, view: View) -> bool:
        names = {*view.schema.fields, *view.schema.attributes, ""}
        return view.sources[0].reader.format in self.source_formats and names.issuperset(self.origins.values())


def lineage_of(view: View) -> Lineage | None:
    manifest = load_manifest(view.sources[0].reader.path)[0]
    if manifest is None:
        return None
    origins = {(key, False): spec.origin for key, spec in manifest.schema.fields.items()}
    origins |= {(key, True): spec.origin for key, spec in manifest.schema.attributes.items()}
    return Lineage(manifest.source_formats, origins, manifest.notes)


@dataclass(frozen=True, eq=False)
class FieldRef:
    """A field, an episode's own value, or a stretch of a vector."""

    side: int  # 0 for A, 1 for B.
    key: str
    spec: Field
    is_attribute: bool = False
    span: range | None = None

    @property
    def name(self) -> str:
        """The one that a conversion's notes use."""
        return self.spec.origin or self.key

    @property
    def size(self) -> int:
        return prod(self.spec.fixed_shape) if self.span is None else len(self.span)

    def __str__(self) -> str:
        return self.key if self.span is None else f"{self.key}[{self.span.start}:{self.span.stop}]"


@dataclass(frozen=True)
class Pair:
    a: FieldRef
    b: FieldRef
    is_guess: bool = False

    def __str__(self) -> str:
        return str(self.a) if str(self.a) == str(self.b) else f"{self.a} / {self.b}"


def pair_fields(
    schemas: tuple[Schema, Schema], lineages: tuple[Lineage | None, Lineage | None], names: Mapping[str, str]
) -> tuple[list[Pair], list[FieldRef]]:
    """The pairs, and what only one side has. The surest rules go first. `names` are the user's, from A to B."""
    pairing = _Pairing(schemas)
    pairing.by(lambda ref: names.get(ref.key) if ref.side == 0 else ref.key)
    for side, lineage in enumerate(lineages):
        if lineage:
            pairing.by_origin(side, lineage)
    pairing.by_element_names(_names_when_joined)
    pairing.by(lambda ref: (ref.key, ref.is_attribute))
    pairing.by(lambda ref: (ref.spec.role, ref.spec.label) if ref.spec.role and ref.spec.label else None)
    pairing.by(lambda ref: None if ref.spec.role in (*_GROUPS, Role.TIME) else ref.spec.role)
    pairing.by(lambda ref: (ref.spec.role, _bare_name(ref)))
    pairing.by(lambda ref: None if ref.spec.role is Role.NEXT_OBSERVATION else (_bare_name(ref), ref.size))
    pairing.by(lambda ref: None if ref.spec.role not in INCIDENTAL or not ref.spec.label else ref.spec.label)
    pairing.by_element_names(lambda part: [part.spec.names] if part.spec.names else [])
    pairing.by(lambda p: p.spec.role not in INCIDENTAL and (p.spec.role, p.size, p.spec.dtype == TEXT), is_guess=True)
    for role in _GROUPS:
        pairing.by_total_size(role)
    order = {key: rank for rank, key in enumerate((*schemas[0].fields, *schemas[0].attributes))}
    return sorted(pairing.pairs, key=lambda pair: order[pair.a.key]), [*pairing.free, *pairing.unclaimed_spans()]


def _bare_name(ref: FieldRef) -> str:
    return _PREFIX.sub("", re.sub(r"[/.]", "_", ref.key.lower()))


def _names_when_joined(part: FieldRef) -> list[tuple[str, ...]]:
    stems, spec = dict.fromkeys((part.spec.label or part.key, part.key)), part.spec
    if not spec.shape:
        return [(stem,) for stem in stems]
    own_names = [spec.names or (), range(part.size)]
    return [tuple(f"{stem}.{name}" for name in own) for stem in stems for own in own_names if len(own) == part.size]


class _Pairing:
    def __init__(self, schemas: tuple[Schema, Schema]) -> None:
        self.free = [
            FieldRef(side, key, spec, is_attribute)
            for side, schema in enumerate(schemas)
            for is_attribute, specs in ((False, schema.fields), (True, schema.attributes))
            for key, spec in specs.items()
        ]
        self.pairs: list[Pair] = []
        self._unclaimed: dict[FieldRef, set[int]] = {}  # The elements of joined vectors that no part has matched.

    def by(self, identity: Callable[[FieldRef], Hashable], is_guess: bool = False) -> None:
        """Pairs the fields that have an identity, where each side has exactly one with it."""
        groups = defaultdict(list)
        for ref in self.free:
            groups[identity(ref)].append(ref)
        for shared, refs in groups.items():
            if shared and [ref.side for ref in refs] == [0, 1]:
                self._add(*refs, is_guess=is_guess)

    def by_origin(self, side: int, lineage: Lineage) -> None:
        def origin(ref: FieldRef) -> str | None:
            return lineage.origins.get((ref.key, ref.is_attribute)) if ref.side == side else ref.spec.origin

        self.by(lambda ref: origin(ref) and (origin(ref), ref.is_attribute))
        self.by(origin)

    def by_element_names(self, names_of: Callable[[FieldRef], list[tuple[str, ...]]]) -> None:
        wholes = [ref for ref in (*self._unclaimed, *self.free) if len(ref.spec.names or ()) == ref.size]
        for whole in sorted(wholes, key=lambda ref: -ref.size):
            for part in list(self.free):
                is_open = whole in self.free or whole in self._unclaimed
                if is_open and part.side != whole.side and _may_join(part, whole):
                    spans = (span for names in names_of(part) for span in _spans(names, whole.spec.names or ()))
                    unclaimed = self._unclaimed.get(whole, set(range(whole.size)))
                    if span := next(filter(unclaimed.issuperset, spans), None):
                        self._add_part(part, whole, span)

    def by_total_size(self, role: Role) -> None:
        """A vector without names, against parts that fill it in the order of their keys."""
        vectors = [p for p in self.free if p.spec.role is role and p.spec.is_numeric and not p.spec.image]
        sides = [[ref for ref in vectors if ref.side == side] for side in (0, 1)]
        wholes, parts = sorted(sides, key=len)
        if len(wholes) == 1 and wholes[0].size == sum(part.size for part in parts):
            start = 0
            for part in sorted(parts, key=lambda ref: ref.key):
                self._add_part(part, wholes[0], range(start, start := start + part.size), is_guess=True)

    def unclaimed_spans(self) -> Iterator[FieldRef]:
        for whole, elements in self._unclaimed.items():
            starts = sorted(at for at in elements if at - 1 not in elements)
            stops = sorted(at + 1 for at in elements if at + 1 not in elements)
            yield from (replace(whole, span=span) for span in map(range, starts, stops))

    def _add_part(self, part: FieldRef, whole: FieldRef, span: range, is_guess: bool = False) -> None:
        self._unclaimed.setdefault(whole, set(range(whole.size))).difference_update(span)
        self.free = [ref for ref in self.free if ref is not whole]
        self._add(part, whole if len(span) == whole.size else replace(whole, span=span), is_guess=is_guess)

    def _add(self, *refs: FieldRef, is_guess: bool) -> None:
        a, b = sorted(refs, key=lambda ref: ref.side)
        self.free = [ref for ref in self.free if ref not in refs]
        self.pairs.append(Pair(a, b, is_guess))


def _may_join(part: FieldRef, whole: FieldRef) -> bool:
    is_plain = part.spec.is_numeric and not (part.is_attribute or part.spec.image or whole.spec.image)
    return is_plain and (part.spec.role is whole.spec.role or {part.spec.role, whole.spec.role} <= {*INCIDENTAL})


def _spans(names: tuple[str, ...], within: tuple[str, ...]) -> Iterator[range]:
    for start, name in enumerate(within):
        if names[:1] == (name,) and tuple(within[start : start + len(names)]) == tuple(names):
            yield range(start, start + len(names))
