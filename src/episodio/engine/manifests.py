"""Writing episodio.json, and giving back to a dataset what its format could not hold."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.engine.progress import Console
from episodio.formats.registry import is_known, reader_for
from episodio.model.columns import objects
from episodio.model.errors import UsageError, catch_data_error, parsing_metadata
from episodio.model.manifest import MANIFEST_NAME, MANIFEST_VERSION, Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, with_meaning
from episodio.model.version import __version__
from episodio.model.view import View
from episodio.storage.files import file_state, open_file, read_json, relative_name
from episodio.transforms.merge import agreed_timing

_SAMPLED_FILES, _SAMPLED_BYTES = 8, 1 << 14
_HISTORY = ("sources", "options", "losses", "notes", "side_files", "skipped", "changes")


def manifest_name(dataset: Path, is_one_file: bool) -> str:
    return f"{dataset.name}.{MANIFEST_NAME}" if is_one_file else MANIFEST_NAME


def manifest_path(dataset: Path) -> Path:
    is_one_file = dataset.is_file()
    return (dataset.parent if is_one_file else dataset) / manifest_name(dataset, is_one_file)


def data_digest(dataset: Path, format: str, named: Mapping[str, Path] | None = None) -> str:
    """Changes with any file's name or size, and with the ends of a few files. Cheap enough for every opening.

    `named` are the dataset's files, while some are not yet in their places.
    """
    named = named or {relative_name(file, dataset): file for file in reader_for(format).files(dataset)}
    names = sorted(named, key=lambda name: dataset / name)
    files, digest = [named[name] for name in names], hashlib.sha256()
    sizes = {file: file_state(file)[0] for file in files}
    for name, file in zip(names, files, strict=True):
        digest.update(json.dumps([name, sizes[file]]).encode())
    for file in files[:: max(1, -(-len(files) // _SAMPLED_FILES))]:
        with open_file(file) as stream:
            digest.update(stream.read(_SAMPLED_BYTES))
            stream.seek(max(0, sizes[file] - _SAMPLED_BYTES))
            digest.update(stream.read())
    return digest.hexdigest()


def manifest_text(
    manifest: Manifest, dataset: Path, history: dict[str, Any], files: Mapping[str, Path] | None = None
) -> str:
    head = {"manifest_version": MANIFEST_VERSION, "written_by": f"episodio {__version__}"}
    content = {**head, **history, "data_digest": data_digest(dataset, manifest.format, files), **manifest.to_json()}
    return "{\n" + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v, default=str)}" for k, v in content.items()) + "\n}\n"


def load_manifest(dataset: Path) -> tuple[Manifest | None, list[Note]]:
    path = manifest_path(dataset)
    if not path.is_file():
        return None, []
    with catch_data_error() as damage, parsing_metadata(path):
        stored = read_json(path)
        if stored["manifest_version"] > MANIFEST_VERSION:
            raise UsageError(f"{path} was written by a newer Episodio ({stored.get('written_by')}). Upgrade it.")
        manifest = Manifest.from_json(stored)
        if is_known(manifest.format) and stored["data_digest"] == data_digest(dataset, manifest.format):
            return manifest, []
    problem = damage.error.problem if damage.error else "the data has changed since it was written"
    return None, [
        Note(Kind.WARNING, "manifest-ignored", "", "{path} is ignored: {problem}", path=path, problem=problem)
    ]


def restore(view: View, manifest: Manifest, with_alignment: bool) -> View:
    recorded, schema = manifest.schema, view.schema
    schema = replace(
        schema,
        fields={
            key: with_meaning(key, _restored(spec, recorded.fields.get(key))) for key, spec in schema.fields.items()
        },
        attributes={key: _restored(spec, recorded.attributes.get(key)) for key, spec in schema.attributes.items()},
        fps=schema.fps or recorded.fps,
        metadata={**schema.metadata, **recorded.metadata},
    )
    if with_alignment:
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
        modality=recorded.modality,
        dimensions=recorded.dimensions
        if found.names in (None, recorded.names) and recorded.dimensions
        else found.dimensions,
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


def appended(new: Manifest, existing: View, earlier: Manifest | None, console: Console) -> Manifest:
    """For the episodes of both."""
    table, notes = existing.table.columns, [*(earlier.notes if earlier else ()), *new.notes]
    schema, disagreements = agreed_timing([existing.schema, new.schema])
    console.log_notes(disagreements)
    lengths, endings, splits = (table[name].tolist() for name in ("length", "ending", "split"))
    return Manifest(new.format, schema, lengths + new.lengths, endings + new.endings, splits + new.splits, notes)


def extended(new: Manifest, existing: View, earlier: Manifest | None, console: Console) -> Manifest:
    """As `appended`, where the new episodes were fitted to the destination and may add to what is known of it."""

    def merged(ours: Mapping[str, Field], theirs: Mapping[str, Field], before: Mapping[str, Field]) -> dict[str, Field]:
        specs = {key: replace(spec, origins=before.get(key, spec).origins) for key, spec in theirs.items()}
        for key in specs.keys() & ours.keys():
            dimensions = specs[key].dimensions if specs[key].names else ours[key].dimensions or specs[key].dimensions
            if str(specs[key]) == str(ours[key]):
                specs[key] = replace(specs[key], lossy=specs[key].lossy or ours[key].lossy, dimensions=dimensions)
        return specs | {key: spec for key, spec in ours.items() if key not in specs}

    both = appended(new, existing, earlier, console)
    before = earlier.schema if earlier else existing.schema
    schema = replace(
        both.schema,
        fields=merged(new.schema.fields, existing.schema.fields, before.fields),
        attributes=merged(new.schema.attributes, existing.schema.attributes, before.attributes),
        metadata={**new.schema.metadata, **existing.schema.metadata},
    )
    return replace(both, schema=schema, notes=_once(both.notes))


def edited(new: Manifest, earlier: Manifest | None) -> Manifest:
    """Fields still name their origins in the sources from which the dataset was first made."""
    if earlier is None:
        return new

    def traced(specs: Mapping[str, Field], before: Mapping[str, Field]) -> dict[str, Field]:
        return {key: replace(spec, origins=before.get(spec.origin, spec).origins) for key, spec in specs.items()}

    fields, attributes = (
        traced(new.schema.fields, earlier.schema.fields),
        traced(new.schema.attributes, earlier.schema.attributes),
    )
    schema = replace(new.schema, fields=fields, attributes=attributes)
    return replace(new, schema=schema, notes=_once([*earlier.notes, *new.notes]))


def _once(notes: Iterable[Note]) -> list[Note]:
    return list({str(note): note for note in notes}.values())


def stored_manifest(dataset: View) -> dict[str, Any]:
    """As JSON, if it held when the dataset was opened."""
    path = manifest_path(dataset.sources[0].reader.path)
    if not path.is_file() or any(note.code == "manifest-ignored" for note in dataset.notes):
        return {}
    return read_json(path)


def with_change(earlier: Mapping[str, Any], run: Mapping[str, Any], change: Mapping[str, Any]) -> dict[str, Any]:
    """A history. Its sources and options stay those of the first run, and each later one is listed under `changes`."""
    history = {"sources": [], "options": {}, **{key: earlier[key] for key in _HISTORY if key in earlier}}
    for key in ("losses", "notes", "side_files"):
        history[key] = list(dict.fromkeys([*earlier.get(key, ()), *run[key]]))
    history["skipped"] = [*earlier.get("skipped", ()), *run["skipped"]]
    history["changes"] = [*earlier.get("changes", ()), {**change, "sources": run["sources"], "options": run["options"]}]
    return history
