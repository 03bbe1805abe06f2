"""What the numbers in the names of a run of files stand for: steps, sensors, or the parts of a time."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate

import numpy as np

from episodio.formats.mapped.files import patterns
from episodio.formats.mapped.files.times import nanoseconds
from episodio.formats.mapped.files.tree import Found
from episodio.model.errors import DataError

STEP = "{step}"
ORDER = "{number}"  # Numbers that skip may be times. If not, they only give the order.
NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
_DAY = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d[-_T ]{0,2}"
_STAMP = re.compile(
    rf"(?<!\d)(?:{_DAY}[012]\d[-_:.]?[0-5]\d[-_:.]?[0-5]\d|[012]\d[-_:.][0-5]\d[-_:.][0-5]\d|1\d{{9}}(?=[-_]\d{{3}}))"
    r"(?P<fraction>\.\d+|[-_]\d{3,9})?(?!\d)"
)
_MOST_SENSORS = 8  # Values of a number in a name, beyond which it counts steps.
_LEAST_DATE = 10**9  # Above any fraction of a second.


def in_order(found: Sequence[Found], time_unit: str) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
    """The names, with their times or their steps. Without a numbered part they stay as they are."""
    part = next((part for part in ("time", "step", "number") if part in found[0][1]), None)
    names = [name for name, _ in found]
    if part is None:
        return names, None, None
    texts = [parts[part] for _, parts in found]
    if part == "time":
        numbers = nanoseconds(np.array(texts), time_unit)
    else:
        numbers = np.array([*map(int if part == "step" else Decimal, texts)])  # As numbers, 0.5 follows 0.25.
    order = np.argsort(numbers, kind="stable")
    names, numbers = [names[at] for at in order], numbers[order]
    if len(twice := np.flatnonzero(np.diff(numbers) == 0)):
        both = " and ".join(names[twice[0] : twice[0] + 2])
        raise DataError(f"{both} have the same number. Make the pattern match one of them.")
    return names, numbers if part == "time" else None, numbers if part == "step" else None


def run_patterns(names: Sequence[str]) -> list[str]:
    """For names that differ in their numbers alone: one pattern for each sensor."""
    split = [NUMBER.split(patterns.escape(name)) for name in names]
    counts = {at: len({pieces[at] for pieces in split}) for at in range(1, len(split[0]), 2)}
    counter = max(counts, key=lambda at: (counts[at], len(split[0][at]), at))
    free = {at for at, count in counts.items() if count > 1 and (count > _MOST_SENSORS or count == len(names))}
    if counter in (stamp := _stamp_pieces(split)):
        counter, free = stamp[-1], free | set(stamp)
    elif counts[counter] == len(names) and any(counts[at] > 1 for at in stamp):  # Each step also has its time.
        free |= set(stamp)

    def piece(at: int, text: str) -> str:
        return STEP if at == counter else "*" if at in free else text

    return list(dict.fromkeys("".join(map(piece, range(len(pieces)), pieces)) for pieces in split))


def _stamp_pieces(split: Sequence[Sequence[str]]) -> list[int]:
    """The places of the numbers that make one time, as in 11_16_21_421. A last one that counts is no part."""
    stamped = [(found, pieces) for pieces in split if (found := _STAMP.search("".join(pieces)))]
    if 2 * len(stamped) < len(split):  # Not all, since a fraction may lack its leading zeros.
        return []
    found, pieces = max(stamped, key=lambda pair: len(pair[0][0]))
    ends = list(accumulate(map(len, pieces)))
    stamp = [at for at in range(1, len(pieces), 2) if found.start() < ends[at] <= found.end()]
    if len(stamp) < 2:
        return []
    lasts = [numbers[-1] for numbers in sorted({tuple(Decimal(pieces[at]) for at in stamp) for pieces in split})]
    return stamp[:-1] if found["fraction"] and _mostly_count(lasts) else stamp


def _mostly_count(numbers: Sequence[Decimal]) -> bool:
    return bool(2 * np.count_nonzero(np.diff(np.array(numbers, object)) == 1) >= len(numbers) - 1)


def ordering_part(pattern: str, found: Sequence[tuple[str, str]]) -> str | None:
    """What to write for {step}, given the names in natural order and their numbers. None if the order is in doubt."""
    numbers = [Decimal(number) for _, number in found]
    is_once = len(set(numbers)) == len(numbers)
    split = [NUMBER.split(name.rpartition("/")[2]) for name, _ in found] if "*" in pattern else []
    stamp = _stamp_pieces(split) if len(set(map(len, split))) == 1 else []
    if stamp and all(pieces[stamp[-1]] == number for pieces, (_, number) in zip(split, found, strict=True)):
        times = [[Decimal(pieces[at]) for at in stamp] for pieces in split]
        return "*" if times == sorted(times) else None
    if is_once and all(number.isdecimal() for _, number in found) and _mostly_count(sorted(numbers)):
        return STEP  # Among numbers that mostly go up by one, a gap is a missing file.
    is_ordering = is_once and (min(numbers) >= _LEAST_DATE or numbers == sorted(numbers))
    return ORDER if is_ordering or "*" not in pattern else None
