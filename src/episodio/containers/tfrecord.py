"""TFRecord files: records framed by a length and two CRC-32C checksums."""

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from fastcrc import crc32

from episodio.model.errors import DataError, parsing
from episodio.model.limits import require_within
from episodio.storage.errors import placeholder_error
from episodio.storage.files import open_file

HEADER, FOOTER = struct.Struct("<QI"), struct.Struct("<I")
FRAMING = HEADER.size + FOOTER.size
_SEARCH_BYTES = 1 << 20
_RESTORE = "Restore the file from a good copy."
_CUT_SHORT = f"the file ends before this record does. {_RESTORE}"
_BAD_LENGTH = f"the record's length fails its CRC check: the file is damaged, or not a TFRecord. {_RESTORE}"
_BAD_PAYLOAD = f"the record fails its CRC check, so the file is damaged. {_RESTORE}"


class Records(NamedTuple):
    """A file as a row of stretches. Each is one record, or else damage that hides one or more."""

    offsets: np.ndarray  # Where each starts, then where the last one ends.
    damage: dict[int, str]  # What is wrong, by position in the row.

    @property
    def total(self) -> int:
        return len(self.offsets) - 1

    def padded(self, total: int) -> "Records":
        """Counts damaged stretches as several records, by their size, to reach the total that the file should hold."""
        if not self.damage or total <= self.total:
            return self
        sizes, repeats = np.diff(self.offsets), np.ones(self.total + 1, np.int64)
        valid = np.delete(sizes, list(self.damage))
        *earlier, last = sorted(self.damage)
        spare = total - self.total
        for position in earlier if len(valid) else ():
            more = min(spare, max(0, round(sizes[position] / valid.mean()) - 1))
            repeats[position], spare = 1 + more, spare - more
        repeats[last] += spare
        firsts = (np.cumsum(repeats) - repeats).tolist()
        damage = {firsts[at] + extra: problem for at, problem in self.damage.items() for extra in range(repeats[at])}
        return Records(np.repeat(self.offsets, repeats), damage)


def masked_crc(data: bytes) -> int:
    return _masked(crc32.iscsi(data))


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def write_record(file: BinaryIO, payload: bytes) -> int:
    """Returns the bytes written."""
    return write_blocks(file, len(payload), [payload])


def write_blocks(file: BinaryIO, size: int, blocks: Iterable[bytes]) -> int:
    """As `write_record`, for a payload of `size` bytes that comes in blocks."""
    file.write(HEADER.pack(size, masked_crc(struct.pack("<Q", size))))
    crc = 0
    for block in blocks:
        file.write(block)
        crc = crc32.iscsi(block, crc)
    file.write(FOOTER.pack(_masked(crc)))
    return size + FRAMING


def read_record(path: Path, offset: int) -> bytes:
    with open_file(path) as file:
        file.seek(offset)
        size = _payload_size(file.read(HEADER.size))
        if size is None:
            raise DataError(_BAD_LENGTH)
        require_within("record", size)
        payload = file.read(size)
        if file.read(FOOTER.size) != FOOTER.pack(masked_crc(payload)):
            raise DataError(_BAD_PAYLOAD if len(payload) == size else _CUT_SHORT)
    return payload


def scan(path: Path, known: Sequence[int] = (0,), most: int | None = None) -> Records:
    """Finds the records from their headers, going on from the `known` offsets, and past any damage.

    It stops at `most` records unless it has met damage, since positions then depend on the rest of the file.
    """
    offsets, damage = list(known), dict[int, str]()
    with parsing(path), open_file(path) as file:
        end = file.seek(0, 2)
        while (start := offsets[-1]) < end and (damage or most is None or len(offsets) <= most):
            file.seek(start)
            header = file.read(HEADER.size)
            size = _payload_size(header)
            if size is not None and start + size + FRAMING <= end:
                offsets.append(start + size + FRAMING)
                continue
            problem = _BAD_LENGTH if size is None and len(header) == HEADER.size else _CUT_SHORT
            if not start:
                placeholder = placeholder_error(path)
                problem = placeholder.problem if placeholder else _compression_problem(header) or problem
            elif not _holds_record(file, offsets[-2], start):
                # Bytes were lost or added in the record before, so the next one may start behind us.
                offsets.pop()
                start, problem = offsets[-1], _BAD_PAYLOAD
            damage[len(offsets) - 1] = problem
            offsets.append(_next_header(file, start + 1, end))
    return Records(np.array(offsets, np.int64), damage)


def _payload_size(header: bytes) -> int | None:
    if len(header) < HEADER.size:
        return None
    size, crc = HEADER.unpack(header)
    return size if crc == masked_crc(header[:8]) else None


def _compression_problem(header: bytes) -> str | None:
    return "the file is gzip-compressed. Unpack it with gunzip first." if header.startswith(b"\x1f\x8b\x08") else None


def _holds_record(file: BinaryIO, start: int, stop: int) -> bool:
    require_within("record", stop - start - FRAMING)
    file.seek(start + HEADER.size)
    return FOOTER.pack(masked_crc(file.read(stop - start - FRAMING))) == file.read(FOOTER.size)


def _next_header(file: BinaryIO, start: int, end: int) -> int:
    """Where the next whole record starts, or else the end. Only lengths that fit the file are worth a checksum."""
    for base in range(start, end - FRAMING, _SEARCH_BYTES):
        file.seek(base)
        block = file.read(_SEARCH_BYTES + HEADER.size - 1)
        sizes: np.ndarray = np.ndarray(len(block) - HEADER.size + 1, "<i8", block, strides=(1,))
        room = end - base - FRAMING - np.arange(len(sizes))
        for at in np.flatnonzero((sizes > 0) & (sizes <= room)).tolist():
            if _payload_size(block[at : at + HEADER.size]) is not None:
                return base + at
    return end
