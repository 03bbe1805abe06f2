"""Record offsets kept between runs, outside the dataset. A cache that is missing, stale or spoilt only costs time."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from episodio.containers import tfrecord
from episodio.storage.files import file_state
from episodio.storage.remote import is_remote

VERSION = 1
_DIGEST_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("EPISODIO_CACHE"):
        return Path(chosen).expanduser()
    if base := os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME"):
        return Path(base) / "episodio"
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "episodio"


def cached_scan(path: Path) -> tfrecord.Records:
    try:
        entry, state = _entry(path), repr(file_state(path)).encode()
    except (OSError, RuntimeError):  # No such file, which the scan reports, or no home folder.
        return tfrecord.scan(path)
    with suppress(OSError):
        stored = entry.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(state + stored[_DIGEST_BYTES:]).digest():
            return tfrecord.Records(np.frombuffer(stored, "<i8", offset=_DIGEST_BYTES), {})
    records = tfrecord.scan(path)
    if not records.damage:
        offsets = records.offsets.astype("<i8").tobytes()
        _save(entry, hashlib.sha256(state + offsets).digest() + offsets)
    return records


def _entry(path: Path) -> Path:
    """One for each path, so that a file that changes leaves no old entry behind."""
    name = os.fsencode(str(path if is_remote(path) else path.resolve()))
    return cache_folder() / f"record-offsets-v{VERSION}" / hashlib.sha256(name).hexdigest()


def _save(entry: Path, content: bytes) -> None:
    pending = entry.with_suffix(f".{os.urandom(6).hex()}")
    with suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        try:
            pending.write_bytes(content)
            pending.replace(entry)
        finally:
            pending.unlink(missing_ok=True)
