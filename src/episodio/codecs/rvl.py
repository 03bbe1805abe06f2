"""RVL, a lossless code for 16-bit depth images. No packaged library decodes it."""

import struct

import numpy as np

from episodio.model.errors import DataError
from episodio.model.limits import require_within

_DAMAGED = "an RVL depth frame cannot be decoded. Restore the file from a good copy."
_MOST_NIBBLES = 11  # In a number of 32 bits.


def decode(payload: bytes) -> np.ndarray:
    """Width and height, then again and again: a count of zeros, a count of other pixels, and their differences."""
    width, height = struct.unpack_from("<II", payload)
    require_within("pixels", size := width * height)
    numbers = _numbers(payload[8:])
    runs, counts, at, filled = [], numbers.data, 0, 0
    while filled < size:
        if at + 2 > len(numbers):
            raise DataError(_DAMAGED)
        zeros, others = counts[at], counts[at + 1]
        runs.append((at, zeros, others))
        at, filled = at + 2 + others, filled + zeros + others
    if filled != size or at > len(numbers) or not size:
        raise DataError(_DAMAGED)
    table, is_difference = np.array(runs), np.ones(at, bool)
    is_difference[table[:, 0]] = is_difference[table[:, 0] + 1] = False
    zigzag, pixels = numbers[:at][is_difference], np.zeros(size, np.uint16)
    pixels[np.repeat(np.tile([False, True], len(runs)), table[:, 1:].ravel())] = np.cumsum(zigzag >> 1 ^ -(zigzag & 1))
    return pixels.reshape(height, width)


def _numbers(stored: bytes) -> np.ndarray:
    """Little-endian words are read from their top nibble. Each nibble gives three bits, and a fourth if more follow."""
    octets = np.frombuffer(stored, "<u4", len(stored) // 4).astype(">u4").view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max(initial=0) > _MOST_NIBBLES:
        raise DataError(_DAMAGED)
    numbers = nibbles[ends].astype(np.int64)
    for back in range(1, lengths.max(initial=0)):
        longer = np.flatnonzero(lengths > back)
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    return numbers
