"""Limits on what a file may ask of us, so that a damaged or hostile one is refused before it fills the memory.

They live in the environment, which every worker inherits.
"""

import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from episodio.model.errors import Code, DataError, UsageError, unknown_name

# Name: default, unit.
LIMITS = {
    "record": (2**31 - 1, "bytes in one record"),
    "array": (16 * 2**30, "bytes in one decompressed array or chunk"),
    "pixels": (2**26, "pixels in one image"),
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
            f"If the file is valid, raise the limit with --limit {name}={amount} or {_variable(name)}.",
            code=Code.UNFIT,
            has_cure=True,
        )


def set_limits(chosen: Mapping[str, str]) -> None:
    for name, amount in chosen.items():
        if name not in LIMITS:
            raise unknown_name("limit", name, LIMITS)
        os.environ[_variable(name)] = str(parse_bytes("--limit", amount))


def limits_in_force() -> dict[str, str]:
    """As environment variables, for workers on other machines."""
    return {_variable(name): str(limit(name)) for name in LIMITS}


def parse_bytes(flag: str, size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not match:
        raise UsageError(f"{flag} takes a positive number, or a size such as 200MB or 1GiB, not {size!r}.")
    number, unit, binary = match.groups()
    return positive(flag, int(float(number) * (1024 if binary else 1000) ** " kmgt".index(unit or " ")))


def whole_number(flag: str, given: Any, least: int = 0) -> int:
    number = int(given) if isinstance(given, str) and re.fullmatch(r"\s*\+?\d{1,100}\s*", given) else given
    if isinstance(number, bool) or not hasattr(number, "__index__") or number < least:
        raise UsageError(f"{flag} takes a whole number of {least} or more, not {given!r}.")
    return int(number)


def positive(flag: str, number: Any) -> int:
    return whole_number(flag, number, 1)
