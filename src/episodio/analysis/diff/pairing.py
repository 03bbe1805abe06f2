"""Finding each field of one dataset in another that names, nests and joins them differently."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod

from episodio.analysis.diff.lineage import Lineage
from episodio.model.schema import TEXT, Field, Role, Schema

_GROUPS = (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION)
_PREFIX = re.compile(r"^((next|observations?|obs|images|infos?|episode_metadata|episode)_)+")


@dataclass(frozen=True, eq=False)
class Place:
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
    a: Place
    b: Place
    is_guess: bool = False

    def __str__(self) -> str:
        return str(self.a) if str(self.a) == str(self.b) else f"{self.a} / {self.b}"


def pair_fields(
    schemas: tuple[Schema, Schema], lineages: tuple[Lineage | None, Lineage | None], names: Mapping[str, str]
) -> tuple[list[Pair], list[Place]]:
    """The pairs, and what only one side has. The surest rules go first. `names` are the user's, from A to B."""
    pairing = _Pairing(schemas)
    pairing.by(lambda place: names.get(place.key) if place.side == 0 else place.key)
    for side, lineage in enumerate(lineages):
        if lineage:
            pairing.by_origin(side, lineage)
    pairing.by_element_names(_names_when_joined)
    pairing.by(lambda place: (place.key, place.is_attribute))
    pairing.by(lambda place: (place.spec.role, place.spec.label) if place.spec.role and place.spec.label else None)
    pairing.by(lambda place: None if place.spec.role in _GROUPS else place.spec.role)
    pairing.by(lambda place: (place.spec.role, _bare_name(place)))
    pairing.by(lambda place: None if place.spec.role is Role.NEXT_OBSERVATION else (_bare_name(place), place.size))
    pairing.by(lambda place: None if place.spec.role or not place.spec.label else place.spec.label)
    pairing.by_element_names(lambda part: [part.spec.names] if part.spec.names else [])
    pairing.by(lambda p: p.spec.role and (p.spec.role, p.size, p.spec.dtype == TEXT), is_guess=True)
    for role in _GROUPS:
        pairing.by_total_size(role)
    order = {key: rank for rank, key in enumerate((*schemas[0].fields, *schemas[0].attributes))}
    return sorted(pairing.pairs, key=lambda pair: order[pair.a.key]), [*pairing.free, *pairing.unclaimed_spans()]


def _bare_name(place: Place) -> str:
    return _PREFIX.sub("", re.sub(r"[/.]", "_", place.key.lower()))


def _names_when_joined(part: Place) -> list[tuple[str, ...]]:
    stems, spec = dict.fromkeys((part.spec.label or part.key, part.key)), part.spec
    if not spec.shape:
        return [(stem,) for stem in stems]
    own_names = [spec.names or (), range(part.size)]
    return [tuple(f"{stem}.{name}" for name in own) for stem in stems for own in own_names if len(own) == part.size]


class _Pairing:
    def __init__(self, schemas: tuple[Schema, Schema]) -> None:
        self.free = [
            Place(side, key, spec, is_attribute)
            for side, schema in enumerate(schemas)
            for is_attribute, specs in ((False, schema.fields), (True, schema.attributes))
            for key, spec in specs.items()
        ]
        self.pairs: list[Pair] = []
        self._unclaimed: dict[Place, set[int]] = {}  # The elements of joined vectors that no part has matched.

    def by(self, identity: Callable[[Place], Hashable], is_guess: bool = False) -> None:
        """Pairs the fields that have an identity, where each side has exactly one with it."""
        groups = defaultdict(list)
        for place in self.free:
            groups[identity(place)].append(place)
        for shared, places in groups.items():
            if shared and [place.side for place in places] == [0, 1]:
                self._add(*places, is_guess=is_guess)

    def by_origin(self, side: int, lineage: Lineage) -> None:
        def origin(place: Place) -> str | None:
            return lineage.origins.get((place.key, place.is_attribute)) if place.side == side else place.spec.origin

        self.by(lambda place: origin(place) and (origin(place), place.is_attribute))
        self.by(origin)

    def by_element_names(self, names_of: Callable[[Place], list[tuple[str, ...]]]) -> None:
        wholes = [place for place in (*self._unclaimed, *self.free) if len(place.spec.names or ()) == place.size]
        for whole in sorted(wholes, key=lambda place: -place.size):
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
        sides = [[place for place in vectors if place.side == side] for side in (0, 1)]
        wholes, parts = sorted(sides, key=len)
        if len(wholes) == 1 and wholes[0].size == sum(part.size for part in parts):
            start = 0
            for part in sorted(parts, key=lambda place: place.key):
                self._add_part(part, wholes[0], range(start, start := start + part.size), is_guess=True)

    def unclaimed_spans(self) -> Iterator[Place]:
        for whole, elements in self._unclaimed.items():
            starts = sorted(at for at in elements if at - 1 not in elements)
            stops = sorted(at + 1 for at in elements if at + 1 not in elements)
            yield from (replace(whole, span=span) for span in map(range, starts, stops))

    def _add_part(self, part: Place, whole: Place, span: range, is_guess: bool = False) -> None:
        self._unclaimed.setdefault(whole, set(range(whole.size))).difference_update(span)
        self.free = [place for place in self.free if place is not whole]
        self._add(part, whole if len(span) == whole.size else replace(whole, span=span), is_guess=is_guess)

    def _add(self, *places: Place, is_guess: bool) -> None:
        a, b = sorted(places, key=lambda place: place.side)
        self.free = [place for place in self.free if place not in places]
        self.pairs.append(Pair(a, b, is_guess))


def _may_join(part: Place, whole: Place) -> bool:
    is_plain = part.spec.is_numeric and not (part.is_attribute or part.spec.image or whole.spec.image)
    return is_plain and part.spec.role is whole.spec.role


def _spans(names: tuple[str, ...], within: tuple[str, ...]) -> Iterator[range]:
    for start, name in enumerate(within):
        if names[:1] == (name,) and tuple(within[start : start + len(names)]) == tuple(names):
            yield range(start, start + len(names))
