"""Datasets read whole, and HDF5 files damaged, for the tests of formats with a group or a file for each episode."""

import json
from dataclasses import replace

import h5py
import numpy as np

import episodio
from episodio.engine.discovery import open_dataset


def convert(source, output, to=None, **options):
    return episodio.convert(source, output, to=to, progress=False, **options)


def view_of(path, **options):
    return open_dataset(path, dict(**options))


def load(path, **options):
    return [
        replace(episode, columns={key: np.asarray(column) for key, column in episode.columns.items()})
        for episode in view_of(path, **options)
    ]


def skipped(output):
    manifest = output / "episodio.json" if output.is_dir() else output.with_name(f"{output.name}.episodio.json")
    return [skip["episode"] for skip in json.loads(manifest.read_text())["skipped"]]


def shorten(path, name):
    with h5py.File(path, "a") as file:
        rows = file[name][:-1]
        del file[name]
        file[name] = rows


def point_outside(path, name, outside, how):
    """Moves a dataset's values to the file `outside`, by a "link", as "raw" storage or as a "virtual" dataset."""
    with h5py.File(path, "a") as file:
        rows = file[name][()]
        del file[name]
        if how == "raw":
            outside.write_bytes(rows.tobytes())
            file.create_dataset(name, rows.shape, rows.dtype, external=[(str(outside), 0, rows.nbytes)])
            return
        with h5py.File(outside, "w") as other:
            other["rows"] = rows
        if how == "link":
            file[name] = h5py.ExternalLink(str(outside), "rows")
        else:
            layout = h5py.VirtualLayout(rows.shape, rows.dtype)
            layout[...] = h5py.VirtualSource(str(outside), "rows", rows.shape)
            file.create_virtual_dataset(name, layout)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
