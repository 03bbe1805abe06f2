"""Reading a dataset into plain values, and spoiling its files."""

import json
from uuid import uuid4

import numpy as np

from episodio.engine.discovery import open_sources
from episodio.storage.remote import remote_path

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123456\n"


def view_of(path, **options):
    (view,) = open_sources([path], dict(**options))
    return view


def arrays_of(path, **options):
    """Each episode as a dict of arrays."""
    view = view_of(path, **options)
    view.require_valid()
    return [{key: np.asarray(column) for key, column in episode.columns.items()} for episode in view]


def plain(value):
    """Nested lists, with text as bytes."""
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    values = np.asarray(value) if hasattr(value, "dtype") else value
    if getattr(values, "dtype", None) == np.dtype(object):
        return [plain(item) for item in values] if values.ndim else plain(values.item())
    return values.tolist() if hasattr(values, "tolist") else values


def contents(folder):
    """The bytes of every file below a folder."""
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def in_memory(path):
    """A copy of a file or folder in fsspec's in-memory store, which is reached as any object store is."""
    remote = remote_path(f"memory://{uuid4().hex}") / path.name
    for name, data in contents(path).items() if path.is_dir() else [("", path.read_bytes())]:
        (remote / name if name else remote).write_bytes(data)
    return remote


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)


def scribble(path, offset):
    """In a deflate stream one flipped bit can leave the values as they were; this many cannot."""
    for at in range(offset, offset + 16):
        flip(path, at, at % 8)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def skipped_episodes(manifest):
    return [skip["episode"] for skip in json.loads(manifest.read_text())["skipped"]]
