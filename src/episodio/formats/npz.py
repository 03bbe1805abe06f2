"""One .npz file an episode, with any keys."""

from collections import Counter

from episodio.containers.npz import NpzFile
from episodio.formats.contract import fitting
from episodio.formats.contract.npz_episodes import NpzReader, NpzWriter, schema_by_names
from episodio.model.episode import Episode
from episodio.model.errors import UsageError
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind
from episodio.model.roles import infer_field
from episodio.model.schema import Alignment, Field, Schema, dtype_name
from episodio.model.view import View
from episodio.transforms import fields


class PlainNpzReader(NpzReader):
    format = "npz"

    @classmethod
    def recognises(cls, sample: NpzFile) -> bool:
        return any(header.shape for header in sample.headers.values())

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


class PlainNpzWriter(NpzWriter):
    format = "npz"
    stores_endings = False

    def adapt(self, view: View) -> View:
        schema = view.schema
        ragged = [key for key, spec in {**schema.fields, **schema.attributes}.items() if spec.is_ragged]
        view = fields.drop(view, ragged, "dropped: npz cannot hold values of varying size without a pickle", Kind.LOSS)
        if shared := sorted(view.schema.fields.keys() & view.schema.attributes.keys()):
            view = fields.rename(view, {}, {key: f"episode/{key}" for key in shared})
        if unfit := [key for key in view.schema.fields if "\0" in key or "\\" in key]:
            raise UsageError(f"npz cannot hold the name {unfit[0]!r}. Change it with --rename.")
        if schema.alignment is not Alignment.TRANSITIONS:
            view = fitting.note_manifest_only(view, "npz", f"the row alignment ({schema.alignment}, as in the source)")
        return super().adapt(view)

    def file_name(self, number: int, episode: Episode) -> str:
        return f"episode_{number:06d}.npz"
