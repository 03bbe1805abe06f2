"""TFRecord files: records framed by a length and two CRC-32C checksums."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from fastcrc import crc32

from episodio.model.errors import DataError, blame
from episodio.storage.files import open_file

HEADER, FOOTER = struct.Struct("<QI"), struct.Struct("<I")
FRAMING = HEADER.size + FOOTER.size
_RESTORE = "Restore the file from a good copy."


def masked_crc(data: bytes) -> int:
    crc = crc32.iscsi(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def write_record(file: BinaryIO, payload: bytes) -> int:
    """Returns the bytes written."""
    file.write(HEADER.pack(len(payload), masked_crc(struct.pack("<Q", len(payload)))))
    file.write(payload)
    file.write(FOOTER.pack(masked_crc(payload)))
    return len(payload) + FRAMING


def record_offsets(path: Path) -> np.ndarray:
    """Where each record starts, then where the last one ends. Reads the headers alone."""
    offsets = [0]
    with blame(path), open_file(path) as file:
        size = file.seek(0, 2)
        while offsets[-1] < size:
            number = len(offsets) - 1
            with blame(f"{path}, record {number}"):
                file.seek(offsets[-1])
                offsets.append(offsets[-1] + _payload_size(file) + FRAMING)
                if offsets[-1] > size:
                    raise DataError(f"the file ends in the middle of this record. {_RESTORE}")
    return np.array(offsets)


def read_record(path: Path, offset: int) -> bytes:
    with open_file(path) as file:
        file.seek(offset)
        payload = file.read(_payload_size(file))
        if file.read(FOOTER.size) != FOOTER.pack(masked_crc(payload)):
            raise DataError(f"the record fails its CRC check, so the file is damaged. {_RESTORE}")
    return payload


def _payload_size(file: BinaryIO) -> int:
    header = file.read(HEADER.size)
    if len(header) < HEADER.size:
        raise DataError(f"the file ends in the middle of this record. {_RESTORE}")
    size, crc = HEADER.unpack(header)
    if crc == masked_crc(header[:8]):
        return size
    if header.startswith(b"\x1f\x8b\x08"):
        raise DataError("the file is gzip-compressed. Unpack it with gunzip first.")
    raise DataError(f"the record's length fails its CRC check: the file is damaged, or not a TFRecord. {_RESTORE}")
