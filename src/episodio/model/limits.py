"""Limits on what a file may ask of us, so that a damaged or hostile one is refused before it fills the memory.

They live in the environment, which every worker inherits.
"""

import os
from collections.abc import Mapping
from functools import cache

from episodio.model.errors import DataError, unknown_name
from episodio.model.parsing import parse_bytes

# Name: default, unit.
LIMITS = {
    "record": (2**31 - 1, "bytes in one record"),
    "array": (16 * 2**30, "bytes in one decompressed array or chunk"),
    "pixels": (2**26, "pixels in one picture"),
    "nesting": (32, "levels of nesting"),
    "episodes": (100_000_000, "episodes"),
    "steps": (100_000_000, "steps in one episode"),
}


@cache
def _variable(name: str) -> str:
    return f"EPISODIO_MAX_{name.upper()}"


def limit(name: str) -> int:
    chosen = os.environ.get(_variable(name))
    return parse_bytes(_variable(name), chosen) if chosen else LIMITS[name][0]


def require_within(name: str, amount: int) -> None:
    """Call it with the size that a file declares, before making room for it."""
    if amount > limit(name):
        raise DataError(
            f"it declares {amount:,} {LIMITS[name][1]}, over the limit of {limit(name):,}. "
            f"If the file is sound, raise the limit with --limit {name}={amount} or {_variable(name)}."
        )


def set_limits(chosen: Mapping[str, str]) -> None:
    for name, amount in chosen.items():
        if name not in LIMITS:
            raise unknown_name("limit", name, LIMITS)
        os.environ[_variable(name)] = str(parse_bytes("--limit", amount))


def limits_in_force() -> dict[str, str]:
    """As environment variables, for workers on other machines."""
    return {_variable(name): str(limit(name)) for name in LIMITS}
