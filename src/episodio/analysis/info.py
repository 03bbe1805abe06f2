"""What a dataset holds."""

from typing import Any

from episodio.engine.progress import Console
from episodio.engine.scan import measure
from episodio.engine.workers import Workers
from episodio.model.errors import catch_data_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import View
from episodio.storage.backends import storage_of


def summarise(view: View, workers: Workers, console: Console) -> dict[str, Any]:
    reader, schema, notes = view.sources[0].reader, view.schema, list(view.notes)
    steps = None
    with catch_data_error() as damage:
        view.require_valid()
    if damage.error:
        notes.append(Note(Kind.WARNING, "damage", "", "{problem}", problem=damage.error))
    else:
        if not storage_of(reader.path).has_cheap_reads and view.known_lengths() is None:
            text = "steps are not counted, as that would fetch the data; `index` does it"
            notes.append(Note(Kind.INFO, "uncounted", "", text))
        else:
            steps = int(measure(view, workers, console).sum())
    console.log_notes(notes)
    return {
        "format": reader.format,
        "path": str(reader.path),
        "episodes": len(view),
        "steps": steps,
        "splits": view.table.split_counts(),
        "alignment": schema.alignment.value,
        "fps": schema.fps,
        "features": {key: _described(spec) for key, spec in schema.fields.items()},
        "episode_features": {key: _described(spec) for key, spec in schema.attributes.items()},
        "metadata_keys": list(schema.metadata),
        "notes": [str(note) for note in notes],
    }


def _described(spec: Field) -> dict[str, Any]:
    stored = {"image": spec.image, "encoding": spec.encoding}
    return {"dtype": spec.dtype, "shape": list(spec.shape), "role": spec.role and spec.role.value, **stored}
