"""A new footer for a Parquet file whose writer was killed.

The pages are on the disk, each behind a header, and only the footer says to which column and row group they belong.
Given the schema, that can be worked out, and PyArrow then decodes the file as it is. This relies on what PyArrow
writes by default: snappy, and a dictionary page at the start of each column but those of booleans.
"""

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from episodio.model.errors import parsing
from episodio.storage.files import file_state, open_file

_MAGIC = b"PAR1"
_BOOL, _I32, _I64, _BINARY, _STRUCT, _LIST = 2, 8, 10, 11, 12, 15  # Thrift's types.
_SCALARS = {_BOOL: "Bool", 3: "Byte", 4: "Double", 6: "I16", _I32: "I32", _I64: "I64", _BINARY: "Binary"}
_DICTIONARY_PAGE, _SNAPPY = 2, 1
_DATA_HEADERS = {0: 5, 3: 8}  # For each version of data page, by its type: the field that has its own header.
_MOST_HEADER_BYTES = 1 << 16
_FOOTER_START = (b"\x15\x02\x19", b"\x15\x04\x19")  # The version, and then a list.

Struct: TypeAlias = dict[int, tuple[int, Any]]  # By the field's number in parquet.thrift: its type and its value.


class Page(NamedTuple):
    start: int
    stop: int
    unpacked: int  # Bytes.
    values: int | None  # None for a dictionary.


Chunk: TypeAlias = Sequence[Page]  # One column of one row group.


class Leaf(NamedTuple):
    size: int | None  # Values in each row, unless that varies.
    is_bool: bool = False


class Group(NamedTuple):
    rows: int
    chunks: Sequence[Chunk]

    @property
    def stop(self) -> int:
        return self.chunks[-1][-1].stop


def read_pages(path: Path) -> list[Page]:
    """The whole pages, up to the first that is cut short or is none."""
    from thrift.Thrift import TException

    size, pages, start = file_state(path)[0], list[Page](), len(_MAGIC)
    with parsing(path), open_file(path) as file:
        if file.read(start) != _MAGIC:
            return []
        with suppress(TException, EOFError, KeyError, TypeError, ValueError, RecursionError):
            while True:
                header, stop = _struct_at(file, start)
                kind, unpacked, stored = (header[field][1] for field in (1, 2, 3))
                values = None if kind == _DICTIONARY_PAGE else int(header[_DATA_HEADERS[kind]][1][1][1])
                if not 0 <= stored <= size - stop:
                    break
                pages.append(Page(start, stop + int(stored), int(unpacked), values))
                start = pages[-1].stop
    return pages


def unread_bytes(path: Path, groups: Sequence[Group]) -> int:
    """Those after the groups, unless they are the beginning of the footer."""
    stop = groups[-1].stop if groups else len(_MAGIC)
    with open_file(path) as file:
        file.seek(stop)
        head = file.read(3)
    return 0 if head in (b"", *_FOOTER_START) else file_state(path)[0] - stop


def dictionary_runs(pages: Sequence[Page]) -> list[Chunk]:
    """Each is a column, followed by any of booleans."""
    starts = [at for at, page in enumerate(pages) if page.values is None]
    return [pages[start:stop] for start, stop in zip(starts, [*starts[1:], len(pages)], strict=False)]


def values_in(chunk: Chunk) -> int:
    return sum(page.values or 0 for page in chunk)


def row_groups(pages: Sequence[Page], leaves: Sequence[Leaf]) -> Iterator[Group]:
    """The whole ones, up to the first that does not fit the leaves."""
    marked = [at for at, leaf in enumerate(leaves) if not leaf.is_bool]
    # A column that shows the number of rows: its size is fixed, and no booleans share its run of pages.
    gauge = next((at for at in marked if leaves[at].size and (at + 1) % len(leaves) in marked), None)
    runs, start = dictionary_runs(pages), 0
    for run in () if gauge is None else runs[marked.index(gauge) :: len(marked)]:
        rows, chunks = values_in(run) // (leaves[gauge or 0].size or 1), []
        for at, leaf in enumerate(leaves):
            chunks.append(_chunk(pages, start, rows, leaf, leaves[(at + 1) % len(leaves)]))
            if not (rows and chunks[-1]):
                return
            start += len(chunks[-1])
        yield Group(rows, chunks)


def _chunk(pages: Sequence[Page], start: int, rows: int, leaf: Leaf, following: Leaf) -> Chunk:
    """Empty if the pages do not fit."""
    if start >= len(pages) or (pages[start].values is None) is leaf.is_bool:
        return ()
    stop, values = start + (not leaf.is_bool), 0
    while stop < len(pages) and pages[stop].values is not None and (leaf.size is None or values < rows * leaf.size):
        values, stop = values + (pages[stop].values or 0), stop + 1
    fits = values >= rows and not following.is_bool if leaf.size is None else values == rows * leaf.size
    return pages[start:stop] if fits else ()


def footer(schema: Any, groups: Sequence[Group]) -> bytes:
    """That of an empty file of this schema, with these row groups put in."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from thrift.protocol.TCompactProtocol import TCompactProtocol

    pq.write_table(pa.Table.from_batches([], schema), empty := io.BytesIO())
    (size,) = struct.unpack("<I", empty.getvalue()[-8:-4])
    metadata = _struct_at(empty, empty.tell() - 8 - size, size)[0]
    columns = [column[3][1] for column in metadata[4][1][1][0][1][1][1]]  # Those of its one row group.
    metadata[3] = _I64, sum(group.rows for group in groups)
    metadata[4] = _LIST, (_STRUCT, [_row_group(group, columns) for group in groups])
    _write(TCompactProtocol(written := io.BytesIO()), _STRUCT, metadata)
    return _MAGIC + written.getvalue() + struct.pack("<I", written.tell()) + _MAGIC


def _row_group(group: Group, columns: Sequence[Struct]) -> Struct:
    chunks = []
    for empty, pages in zip(columns, group.chunks, strict=True):
        numbers = {
            5: values_in(pages),
            6: sum(page.unpacked for page in pages),
            7: pages[-1].stop - pages[0].start,
            9: next(page.start for page in pages if page.values is not None),
            **({11: pages[0].start} if pages[0].values is None else {}),
        }
        described = {1: empty[1], 2: empty[2], 3: empty[3], 4: (_I32, _SNAPPY)}  # Type, encodings, name and codec.
        chunks.append({2: (_I64, 0), 3: (_STRUCT, described | {field: (_I64, n) for field, n in numbers.items()})})
    unpacked = sum(page.unpacked for pages in group.chunks for page in pages)
    return {1: (_LIST, (_STRUCT, chunks)), 2: (_I64, unpacked), 3: (_I64, group.rows)}


def _struct_at(file: BinaryIO, start: int, most: int = _MOST_HEADER_BYTES) -> tuple[Struct, int]:
    """And where it ends."""
    from thrift.protocol.TCompactProtocol import TCompactProtocol
    from thrift.transport.TTransport import TFileObjectTransport

    file.seek(start)
    found = _read(TCompactProtocol(TFileObjectTransport(file), most, most), _STRUCT)
    return found, file.tell()


def _read(protocol: Any, kind: int) -> Any:
    if kind == _LIST:
        kind, count = protocol.readListBegin()
        items = [_read(protocol, kind) for _ in range(count)]
        protocol.readListEnd()
        return kind, items
    if kind != _STRUCT:
        return getattr(protocol, f"read{_SCALARS[kind]}")()
    fields: Struct = {}
    protocol.readStructBegin()
    while (field := protocol.readFieldBegin())[1]:
        fields[field[2]] = field[1], _read(protocol, field[1])
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return fields


def _write(protocol: Any, kind: int, value: Any) -> None:
    if kind == _LIST:
        protocol.writeListBegin(value[0], len(value[1]))
        for item in value[1]:
            _write(protocol, value[0], item)
        protocol.writeListEnd()
    elif kind == _STRUCT:
        protocol.writeStructBegin("")
        for number, (own, item) in sorted(value.items()):
            protocol.writeFieldBegin("", own, number)
            _write(protocol, own, item)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALARS[kind]}")(value)
