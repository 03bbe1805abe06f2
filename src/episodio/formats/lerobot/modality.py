"""GR00T's meta/modality.json, which travels as the dataset's metadata."""

from collections.abc import Iterable, Mapping
from typing import Any

from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Schema

KEY = "modality"
_DEFAULT_COLUMNS = {
    "state": "observation.state",
    "action": "action",
    "video": "observation.images.{}",
    "annotation": "annotation.{}",
}


def _column(section: str, name: str, entry: Any) -> str:
    given = entry.get("original_key") if isinstance(entry, Mapping) else None
    return str(given or _DEFAULT_COLUMNS[section].format(name))


def annotation_columns(modality: Any) -> list[str]:
    """Columns whose numbers, like task_index, stand for entries in the list of tasks."""
    entries = modality.get("annotation") if isinstance(modality, Mapping) else None
    columns = [_column("annotation", *item) for item in entries.items()] if isinstance(entries, Mapping) else []
    return [column for column in columns if column != "task_index"]


def carried(schema: Schema, sources: Iterable[Schema]) -> tuple[dict[str, Any] | None, list[Note]]:
    """Without the entries that edits have made untrue."""
    modality, notes = schema.metadata.get(KEY), []
    if not isinstance(modality, Mapping):
        return None, []
    shapes = {key: spec.shape for source in sources for key, spec in source.fields.items()}

    def holds(column: str, spec: Field | None) -> bool:
        was = spec and shapes.get(spec.origin)
        return column == "task_index" or bool(spec and spec.origin and (spec.image or spec.shape == was))

    kept = dict(modality)
    for section in _DEFAULT_COLUMNS:
        if isinstance(entries := modality.get(section), Mapping):
            columns = {name: _column(section, name, entry) for name, entry in entries.items()}
            gone = [name for name, column in columns.items() if not holds(column, schema.fields.get(column))]
            kept[section] = {name: entry for name, entry in entries.items() if name not in gone}
            text = "modality.json loses its entry {}.{}, since {} is gone or has another shape"
            notes += [Note(Kind.WARNING, "", text.format(section, name, columns[name])) for name in gone]
    return kept, notes
