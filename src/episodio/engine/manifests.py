"""Writing episodio.json, and giving back to a dataset what its format could not hold."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.formats.registry import is_known, reader_for
from episodio.model.columns import objects
from episodio.model.errors import UsageError, blame, catch_damage
from episodio.model.manifest import MANIFEST_NAME, MANIFEST_VERSION, Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.schema import Field
from episodio.model.version import __version__
from episodio.model.view import View
from episodio.storage.files import file_state, open_file, read_json, relative_name

_SAMPLED_FILES, _SAMPLED_BYTES = 8, 1 << 14


def manifest_name(dataset: Path, is_one_file: bool) -> str:
    return f"{dataset.name}.{MANIFEST_NAME}" if is_one_file else MANIFEST_NAME


def manifest_path(dataset: Path) -> Path:
    is_one_file = dataset.is_file()
    return (dataset.parent if is_one_file else dataset) / manifest_name(dataset, is_one_file)


def data_digest(dataset: Path, format: str) -> str:
    """Changes with any file's name or size, and with the ends of a few files. Cheap enough for every opening."""
    files = sorted(reader_for(format).files(dataset))
    digest = hashlib.sha256()
    sizes = {file: file_state(file)[0] for file in files}
    for file in files:
        digest.update(json.dumps([relative_name(file, dataset), sizes[file]]).encode())
    for file in files[:: max(1, -(-len(files) // _SAMPLED_FILES))]:
        with open_file(file) as stream:
            digest.update(stream.read(_SAMPLED_BYTES))
            stream.seek(max(0, sizes[file] - _SAMPLED_BYTES))
            digest.update(stream.read())
    return digest.hexdigest()


def manifest_text(manifest: Manifest, dataset: Path, history: dict[str, Any]) -> str:
    head = {"manifest_version": MANIFEST_VERSION, "written_by": f"episodio {__version__}"}
    content = {**head, **history, "data_digest": data_digest(dataset, manifest.format), **manifest.to_json()}
    return "{\n" + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v, default=str)}" for k, v in content.items()) + "\n}\n"


def load_manifest(dataset: Path) -> tuple[Manifest | None, list[Note]]:
    path = manifest_path(dataset)
    if not path.is_file():
        return None, []
    with catch_damage() as damage, blame(path):
        stored = read_json(path)
        if stored["manifest_version"] > MANIFEST_VERSION:
            raise UsageError(f"{path} was written by a newer Episodio ({stored.get('written_by')}). Upgrade it.")
        manifest = Manifest.from_json(stored)
        if is_known(manifest.format) and stored["data_digest"] == data_digest(dataset, manifest.format):
            return manifest, []
    problem = damage.error.problem if damage.error else "the data has changed since it was written"
    return None, [Note(Kind.WARNING, "", f"{path} is ignored: {problem}")]


def restore(view: View, manifest: Manifest, options: ReadOptions) -> View:
    recorded, schema = manifest.schema, view.schema
    schema = replace(
        schema,
        fields={key: _restored(spec, recorded.fields.get(key)) for key, spec in schema.fields.items()},
        attributes={key: _restored(spec, recorded.attributes.get(key)) for key, spec in schema.attributes.items()},
        fps=schema.fps or recorded.fps,
        metadata={**schema.metadata, **recorded.metadata},
    )
    if options.last_row == "auto":
        schema = replace(schema, alignment=recorded.alignment, alignment_guessed=recorded.alignment_guessed)
    view = replace(view, schema=schema, sources=tuple(replace(source, schema=schema) for source in view.sources))
    return _restore_episodes(view, manifest)


def _restored(found: Field, recorded: Field | None) -> Field:
    if recorded is None or str(recorded) != str(found):
        return found
    return replace(
        found,
        role=recorded.role,
        label=recorded.label,
        image=found.image if found.encoding else recorded.image,
        lossy=found.lossy or recorded.lossy,
        names=found.names or recorded.names,
        description=found.description or recorded.description,
    )


def _restore_episodes(view: View, manifest: Manifest) -> View:
    if len(manifest.lengths) != len(view):  # The user asked for other boundaries.
        return view
    found, splits, order = view.table.columns, objects(manifest.splits), np.arange(len(view))
    if reader_for(manifest.format).stores_splits:  # Its reader may list the splits in another order.
        if sorted(found["split"]) != sorted(splits):
            return view
        order[np.argsort(found["split"], kind="stable")] = np.argsort(splits, kind="stable")
    lengths = np.array(manifest.lengths, np.int64)[order]
    if ((found["length"] >= 0) & (lengths >= 0) & (found["length"] != lengths)).any():
        return view
    endings = [ours or theirs for ours, theirs in zip(objects(manifest.endings)[order], found["ending"], strict=True)]
    table = view.table.updated(length=np.maximum(found["length"], lengths), split=splits[order], ending=endings)
    return replace(view, table=table)
