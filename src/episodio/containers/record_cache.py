"""Record offsets kept between runs, outside the dataset. A cache that is missing, stale or spoilt only costs time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from episodio.containers import tfrecord
from episodio.storage.backends import storage_of
from episodio.storage.files import file_state

VERSION = 1
_DIGEST_BYTES = 32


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
        with suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            storage_of(entry).write(entry, hashlib.sha256(state + offsets).digest() + offsets, durable=False)
    return records


def _entry(path: Path) -> Path:
    """One for each path, so that a file that changes leaves no old entry behind."""
    from platformdirs import user_cache_dir

    folder = Path(os.environ.get("EPISODIO_CACHE") or user_cache_dir("episodio", False, opinion=False)).expanduser()
    return folder / f"record-offsets-v{VERSION}" / hashlib.sha256(os.fsencode(str(path.resolve()))).hexdigest()
