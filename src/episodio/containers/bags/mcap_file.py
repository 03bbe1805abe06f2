"""An MCAP file of any profile. `mcap` parses the records; its readers are not used, since they go by time alone."""

import io
import struct
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from episodio.containers.bags.chunks import MISPLACED, Chunk, ChunkedFile
from episodio.containers.bags.file import Channel, entries_of, is_durable, joined
from episodio.model.errors import DataError

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # Opcode and length.
_MESSAGE = struct.Struct("<BQH4xQ8x")  # Then channel and log time.
_CHUNK = struct.Struct("<BQ16xQII")  # Then full size, checksum and the length of the compression's name.
_INDEX = struct.Struct("<BQHI")  # Then channel, and the bytes of its pairs of time and offset.
_FOOTER_BYTES = 29 + len(MAGIC)
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE_OPCODE, _CHUNK_OPCODE, _INDEX_OPCODE = range(2, 8)
_ATTACHMENT, _METADATA, _DATA_END = 9, 12, 15
_UNCHUNKED = 1 << 20  # Messages outside any chunk are grouped by stretches of this many bytes.


class McapFile(ChunkedFile):
    def __init__(self, path: Path) -> None:
        from mcap.reader import SeekingReader

        super().__init__(path)
        self._schemas: dict[int, Any] = {}
        self._chunk_indexes: list[Any] = []
        stored = self._stored
        if not MAGIC.startswith(stored.read(0, min(stored.size, len(MAGIC)))):
            raise DataError("it is not an MCAP file. Restore it from a good copy.")
        has_footer = stored.size > _FOOTER_BYTES and stored.read(stored.size - _FOOTER_BYTES, 1)[0] == _FOOTER
        is_closed = has_footer and stored.read(stored.size - len(MAGIC), len(MAGIC)) == MAGIC
        stored.file.seek(0)
        # Given a store's file itself, the reader would close it.
        source: Any = SimpleNamespace(read=stored.file.read, seek=stored.file.seek, tell=stored.file.tell)
        summary = SeekingReader(source).get_summary() if is_closed else None
        totals = summary and summary.statistics
        if not (summary and totals and self._use_summary(summary, totals)):
            self._summarise(self._scan())
            self.is_cut = self.is_cut or not is_closed

    def _use_summary(self, summary: Any, totals: Any) -> bool:
        """Each part of a summary is optional."""
        counts, schemas = totals.channel_message_counts, {0, *summary.schemas}
        is_whole = sum(counts.values()) == totals.message_count and counts.keys() <= summary.channels.keys()
        if not is_whole or any(channel.schema_id not in schemas for channel in summary.channels.values()):
            return False
        self._schemas, self._chunk_indexes, self.counts = summary.schemas, summary.chunk_indexes, dict(counts)
        self.span = (totals.message_start_time, totals.message_end_time) if totals.message_count else None
        self.attachments = [attachment.name for attachment in summary.attachment_indexes]
        for channel in summary.channels.values():
            self._add_channel(channel)
        for index in summary.metadata_indexes:
            self._add_record(_METADATA, self._stored.read(index.offset + _RECORD.size, index.length - _RECORD.size))
        return True

    def _add_channel(self, channel: Any) -> None:
        schema = self._schemas.get(channel.schema_id)
        name, language, definition = (schema.name, schema.encoding, schema.data) if schema else ("", "", b"")
        is_latched = channel.metadata.get("latching") in ("1", "true") or is_durable(
            channel.metadata.get("offered_qos_profiles", "")
        )
        self.channels[channel.id] = Channel(
            channel.topic, name, channel.message_encoding, language, definition, is_latched
        )

    def _add_record(self, opcode: int, body: bytes) -> None:
        from mcap import records
        from mcap.data_stream import ReadDataStream

        stream = ReadDataStream(io.BytesIO(body))
        if opcode == _SCHEMA:
            schema = records.Schema.read(stream)
            self._schemas[schema.id] = schema
        elif opcode == _CHANNEL:
            self._add_channel(records.Channel.read(stream))
        elif opcode == _ATTACHMENT:
            self.attachments = list(dict.fromkeys([*self.attachments, records.Attachment.read(stream).name]))
        elif (record := records.Metadata.read(stream)).name != "rosbag2":  # That one repeats metadata.yaml.
            self.metadata |= {f"{record.name}.{key}": value for key, value in record.metadata.items()}

    def _read_index(self) -> np.ndarray:
        pairs, chunks, channels, counts = [], [], [], []
        for chunk in sorted(self._chunk_indexes, key=lambda chunk: chunk.chunk_start_offset):
            first = chunk.chunk_start_offset + chunk.chunk_length
            block = self._stored.read(first, chunk.message_index_length)
            for channel, position in chunk.message_index_offsets.items():
                opcode, _, found, size = _INDEX.unpack_from(block, position - first)
                if (opcode, found) != (_INDEX_OPCODE, channel):
                    raise DataError(MISPLACED)
                start = position - first + _INDEX.size
                pairs.append(block[start : start + size])
                chunks.append(chunk.chunk_start_offset)
                channels.append(channel)
                counts.append(size // 16)
        if sum(counts) != sum(self.counts.values()):  # Chunks and their indexes are optional too.
            entries = self._scan()
            if len(entries) != sum(self.counts.values()):
                raise DataError("it has other messages than its summary counts. Restore the bag from a good copy.")
            return entries
        times, offsets = np.frombuffer(b"".join(pairs), "<i8").reshape(-1, 2).T
        return entries_of(times, np.repeat(chunks, counts), offsets, np.repeat(channels, counts))

    def _scan(self) -> np.ndarray:
        """In file order, as far as the records are whole."""
        parts: list[np.ndarray] = []
        self.is_cut = not self._walk(self._stored.read, len(MAGIC), self._stored.size, None, parts)
        return joined(parts)

    def _walk(
        self, read: Callable[[int, int], bytes], position: int, end: int, chunk: int | None, parts: list[np.ndarray]
    ) -> bool:
        """Whether it reached the record that ends the data. `chunk` is None outside one."""
        found: list[tuple[int, int, int, int]] = []
        opcode = 0

        def flush() -> None:
            if found:
                parts.append(entries_of(*zip(*found, strict=True)))
                found.clear()

        while position + _RECORD.size <= end and opcode != _DATA_END:
            head = read(position, min(_CHUNK.size + 16, end - position))
            opcode, length = _RECORD.unpack_from(head)
            after = position + _RECORD.size + length
            if opcode == _CHUNK_OPCODE and chunk is None and len(head) == _CHUNK.size + 16:
                flush()
                stored = self._read_chunk(position)
                if is_open := after > end or not length:  # A writer fills in the length when the chunk is done.
                    stored = Chunk(stored.start, end - stored.start, stored.compression)
                content = self._content(stored)
                self._chunks[position] = stored._replace(checksum=0)
                self._walk(lambda at, size, block=content: block[at : at + size], 0, len(content), position, parts)  # type: ignore[misc]
                if is_open:
                    break
            elif not opcode or after > end:
                break
            elif opcode == _MESSAGE_OPCODE:
                _, _, channel, time = _MESSAGE.unpack_from(head)
                if channel not in self.channels:
                    break
                if chunk is None:  # A negative number tells these from real chunks.
                    found.append((time, -1 - position // _UNCHUNKED, position % _UNCHUNKED, channel))
                else:
                    found.append((time, chunk, position, channel))
                if len(found) >= 1 << 16:
                    flush()
            elif opcode in (_SCHEMA, _CHANNEL, _METADATA, _ATTACHMENT):
                self._add_record(opcode, read(position + _RECORD.size, length))
            position = after
        flush()
        return opcode == _DATA_END

    def read(self, chunk: int, offsets: list[int]) -> Any:
        if chunk >= 0:
            return super().read(chunk, offsets)
        return [self._message_at((-1 - chunk) * _UNCHUNKED + offset) for offset in offsets]

    def _read_chunk(self, position: int) -> Chunk:
        opcode, _, full_size, checksum, length = _CHUNK.unpack(self._stored.read(position, _CHUNK.size))
        if opcode != _CHUNK_OPCODE:
            raise DataError(MISPLACED)
        rest = self._stored.read(position + _CHUNK.size, length + 8)
        start, size = position + _CHUNK.size + len(rest), int.from_bytes(rest[length:], "little")
        return Chunk(start, size, rest[:length].decode(), full_size, checksum)

    def _messages_in(self, content: bytes, offsets: list[int]) -> list[bytes]:
        messages, unpack, body, head = [], _RECORD.unpack_from, _MESSAGE.size, _RECORD.size
        for offset in offsets:
            opcode, length = unpack(content, offset)
            if opcode != _MESSAGE_OPCODE or offset + head + length > len(content):
                raise DataError(MISPLACED)
            messages.append(content[offset + body : offset + head + length])
        return messages

    def _message_at(self, position: int) -> bytes:
        opcode, length = _RECORD.unpack(self._stored.read(position, _RECORD.size))
        if opcode != _MESSAGE_OPCODE:
            raise DataError(MISPLACED)
        return self._stored.read(position + _MESSAGE.size, length + _RECORD.size - _MESSAGE.size)
