"""A ROS 2 bag in SQLite. An entry's `offset` is its row, and its `chunk` a run of rows."""

import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.bags.file import WRAPPED, BagFile, Channel, entries_of, is_durable, unwrapped_blocks
from episodio.model.errors import DataError
from episodio.storage.files import file_state, has_suffix
from episodio.storage.remote import exists, is_remote

MAGIC = b"SQLite format 3\0"
_RUN = 256  # Rows.
_ROW = np.dtype([("id", "i8"), ("topic", "i8"), ("time", "i8")])


def write_ahead_log(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


class SqliteFile(BagFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._lock = threading.Lock()
        self._database = self._connect()
        weakref.finalize(self, self._database.close)
        try:
            self._read_topics()
        except sqlite3.DatabaseError:
            if not self.is_cut:
                raise

    def count_messages(self) -> None:
        self._summarise(self.index())

    def _connect(self) -> sqlite3.Connection:
        path, log = self.path, write_ahead_log(self.path)
        has_log = exists(log) and file_state(log)[0] > 0  # The recorder was killed, and its last messages are there.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # An open database outlives its name.
            if has_log or is_remote(path) or has_suffix(path, *WRAPPED):
                path = Path(folder) / "bag"
                for source, target in [(self.path, path), (log, Path(folder) / "bag-wal")][: 1 + has_log]:
                    with target.open("wb") as file:
                        file.writelines(unwrapped_blocks(source))
            if has_log:
                replay = sqlite3.connect(path)
                replay.execute("PRAGMA journal_mode = DELETE")
                replay.close()
            with path.open("rb") as stored:
                head = stored.read(32)
            if not MAGIC.startswith(head[: len(MAGIC)]):
                raise DataError("it is not an SQLite file. Restore it from a good copy.")
            page, pages = int.from_bytes(head[16:18]), int.from_bytes(head[28:32])
            self._is_short = path.stat().st_size < max(512, pages * (65536 if page == 1 else page))
            self.is_cut = self._is_short or has_log
            database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
            database.execute("PRAGMA trusted_schema = OFF")
            database.execute(f"PRAGMA writable_schema = {self._is_short}")  # Or SQLite refuses a short file outright.
            return database

    def _table(self, name: str) -> list[dict[str, Any]]:
        cursor = self._database.execute(f"SELECT * FROM {name}")
        return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor]

    def _read_topics(self) -> None:
        tables = {table["name"] for table in self._table("sqlite_master") if table["type"] == "table"}
        if not {"topics", "messages"} <= tables:
            raise DataError("it is an SQLite file, but no bag: it lacks the tables `topics` and `messages`.")
        rows = self._table("message_definitions") if "message_definitions" in tables else []
        known = {row["topic_type"]: (row["encoding"], row["encoded_message_definition"].encode()) for row in rows}
        for row in self._table("topics"):
            language, definition = known.get(row["type"], ("", b""))
            is_latched = is_durable(row.get("offered_qos_profiles"))
            encoding = row["serialization_format"] or "cdr"
            self.channels[row["id"]] = Channel(row["name"], row["type"], encoding, language, definition, is_latched)

    def _rows(self, extra: str = "") -> sqlite3.Cursor:
        return self._database.execute(f"SELECT id, topic_id, timestamp{extra} FROM messages ORDER BY id")

    def _whole_rows(self) -> Iterator[tuple[int, int, int]]:
        """SQLite reads what a page lacks as zeros, so the last of these may not be whole after all."""
        with suppress(sqlite3.DatabaseError):
            for row, topic, time, data in self._rows(", data") if self.channels else ():
                if topic not in self.channels or data is None:
                    return
                yield row, topic, time

    def _read_index(self) -> np.ndarray:
        """This visits the rows, but none of the pages that hold a large message."""
        with self._lock:
            rows = np.fromiter(self._whole_rows(), _ROW)[:-1] if self._is_short else np.fromiter(self._rows(), _ROW)
        return entries_of(rows["time"], rows["id"] // _RUN, rows["id"], rows["topic"])

    def read(self, chunk: int, offsets: list[int]) -> Iterable[bytes]:
        rows = sorted(set(offsets))
        query = f"SELECT id, data FROM messages WHERE id IN ({','.join('?' * len(rows))})"
        with self._lock:
            found = dict(self._database.execute(query, rows).fetchall())
        return [found[row] for row in offsets]
