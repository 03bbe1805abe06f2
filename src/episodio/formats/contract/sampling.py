"""Choosing the episode or file that stands for a dataset, when the first may be the damaged one."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from episodio.model.errors import DataError
from episodio.model.schema import Schema

S = TypeVar("S")
T = TypeVar("T")
_VOTERS = 5


def schema_form(schema: Schema) -> Hashable:
    return frozenset((key, str(spec)) for specs in (schema.fields, schema.attributes) for key, spec in specs.items())


def first_sound(candidates: Iterable[S], describe: Callable[[S], T]) -> T:
    """The first description that can be made. If none can, this raises the first failure."""
    return prevailing(candidates, describe, None)


def prevailing(candidates: Iterable[S], describe: Callable[[S], T], form: Callable[[T], Hashable] | None) -> T:
    """The first description whose form is met twice among the first few sound ones, or else the very first."""
    seen: dict[Hashable, T] = {}
    failure: DataError | None = None
    for candidate in candidates:
        try:
            described = describe(candidate)
        except DataError as error:
            if error.may_pass:
                raise
            failure = failure or error
            continue
        if form is None:
            return described
        if (key := form(described)) in seen:
            return seen[key]
        seen[key] = described
        if len(seen) == _VOTERS:
            break
    if not seen:
        raise failure or DataError("there are no episodes here. Check the path.")
    return next(iter(seen.values()))
