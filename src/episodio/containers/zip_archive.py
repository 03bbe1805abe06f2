"""Zip files, with fast codecs and the same bytes on every run."""

import struct
import zipfile
from pathlib import Path
from typing import IO, BinaryIO

from isal.isal_zlib import crc32

from episodio.codecs import deflate
from episodio.model.errors import DataError
from episodio.model.limits import require_within
from episodio.storage.files import open_file

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_UTF8_FLAG = 1 << 11


def members(path: Path) -> dict[str, zipfile.ZipInfo]:
    with open_file(path) as file:
        return {member.filename: member for member in directory(file)}


def directory(file: BinaryIO) -> list[zipfile.ZipInfo]:
    with zipfile.ZipFile(file) as archive:
        listed = archive.infolist()
    # The directory has no checksum, and zipfile does not notice when one entry's damaged length swallows the next.
    if any(b"PK\x01\x02" in member.comment for member in listed):
        raise DataError("its list of members is damaged. Restore the file from a good copy.")
    return [member for member in listed if member.file_size or not member.filename.endswith("/")]


def read_member(path: Path, member: zipfile.ZipInfo) -> bytes | bytearray:
    """The whole member, its CRC checked."""
    require_within("array", max(member.file_size, member.compress_size))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with open_file(path) as file, zipfile.ZipFile(file) as archive:
            return archive.read(member.filename)
    with open_file(path) as file:
        _seek_data(file, member)
        stored = file.read(member.compress_size)
    content = deflate.raw_decompress(stored, member.file_size) if member.compress_type and member.file_size else stored
    if (crc32(content) if member.file_size else 0) != member.CRC:
        raise DataError(f"{member.filename} fails its CRC check, so the file is damaged. Restore it from a good copy.")
    return content


def read_start(file: BinaryIO, member: zipfile.ZipInfo, size: int) -> bytes:
    """Up to `size` bytes from the start of a member. Far quicker than opening it with zipfile."""
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(file) as archive, archive.open(member.filename) as stream:
            return stream.read(size)
    _seek_data(file, member)
    stored = file.read(min(member.compress_size, 2 * size + 512))
    return deflate.raw_prefix(stored, size) if member.compress_type else stored[:size]


def _seek_data(file: BinaryIO, member: zipfile.ZipInfo) -> None:
    file.seek(member.header_offset)
    signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    name = file.read(name_size)
    encoding = "utf-8" if member.flag_bits & _UTF8_FLAG else "cp437"
    if signature != b"PK\x03\x04" or name != member.orig_filename.encode(encoding):
        raise DataError(f"the header of {member.filename} is damaged. Restore the file from a good copy.")
    file.seek(extra_size, 1)


def create_member(archive: zipfile.ZipFile, name: str, compress: bool = False, large: bool = False) -> IO[bytes]:
    member = zipfile.ZipInfo(name)  # Dated 1980, not now.
    member.create_system, member.external_attr = 3, 0o644 << 16
    member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    stream = archive.open(member, "w", force_zip64=large)
    if compress:
        # zipfile has no hook for this. If the attribute is ever renamed, zlib does the work instead.
        stream._compressor = deflate.Compressor(is_raw=True)  # type: ignore[attr-defined]
    return stream
