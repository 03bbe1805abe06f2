"""NumPy .npz files with any keys: one for each episode, or with episodes end to end."""

from collections import Counter
from pathlib import Path
from typing import Any

from episodio.containers.npz import NpzFile
from episodio.formats.base import adapt
from episodio.formats.base.boundaries import stacking_notes
from episodio.formats.base.flat_npz import SplitNpzReader, split_files
from episodio.formats.base.npz_folder import NpzJob, needs_split_folders, schema_by_names
from episodio.formats.base.writer import Job, Writer
from episodio.model.errors import UsageError
from episodio.model.manifest import Manifest, manifest_only
from episodio.model.schema import Alignment, Field, Schema, dtype_name, infer_field
from episodio.model.view import View
from episodio.transforms import fields
from episodio.transforms.alignment import realign


class PlainNpzReader(SplitNpzReader):
    format = "npz"

    @classmethod
    def recognises(cls, sample: NpzFile) -> bool:
        return any(header.shape for header in sample.headers.values())

    @classmethod
    def open(cls, path: Path, options: Any, manifest: Manifest | None) -> View:
        view = super().open(path, options, manifest)
        if options.boundaries == "files" or (manifest and options.boundaries == "auto"):
            return view
        view = split_files(view, options.boundaries)
        return view.with_notes(*stacking_notes(path, view.schema))

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        return schema_by_names(sample, list(manifest.schema.attributes) if manifest else _episode_values(sample))


def _episode_values(sample: NpzFile) -> list[str]:
    """Arrays with no row for each step. One that is named or shaped as step data stays so, and fails on reading."""
    arrays = {key: header for key, header in sample.headers.items() if header.shape}
    specs = {key: infer_field(key, Field(dtype_name(h.dtype), h.shape[1:]), None) for key, h in arrays.items()}
    per_step = [key for key, spec in specs.items() if spec.role or spec.image]
    counts = Counter(arrays[key].shape[0] for key in per_step or arrays)
    steps = max(counts, key=lambda rows: (counts[rows], rows), default=0)

    def is_step_data(key: str) -> bool:
        rows = arrays[key].shape[0]
        return key in per_step or abs(rows - steps) <= 1 or (len(arrays[key].shape) > 1 and rows > 4)

    return [key for key in sample.headers if key not in arrays or not is_step_data(key)]


class PlainNpzWriter(Writer):
    format = "npz"
    stores = ("splits",)

    def adapt_to(self, view: View, existing: View) -> tuple[View, Job]:
        view, job = self.adapt(realign(view, existing.schema.alignment))
        return view, job.following(view, existing)

    def adapt(self, view: View) -> tuple[View, NpzJob]:
        schema = view.schema
        ragged = [key for key, spec in {**schema.fields, **schema.attributes}.items() if spec.is_ragged]
        view = adapt.drop_unfit(view, ragged, "npz", "values of varying size without a pickle")
        if shared := sorted(view.schema.fields.keys() & view.schema.attributes.keys()):
            view = fields.rename(view, {}, {key: f"episode/{key}" for key in shared})
        if unfit := [key for key in view.schema.fields if "\0" in key or "\\" in key]:
            raise UsageError(f"npz cannot hold the name {unfit[0]!r}. Change it with --rename.")
        if schema.alignment is not Alignment.TRANSITIONS:
            view = view.with_notes(manifest_only("npz", f"the row alignment ({schema.alignment}, as in the source)"))
        return view, NpzJob(view.schema, needs_split_folders(view))
