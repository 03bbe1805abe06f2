"""GR00T's meta/modality.json. Its slices become the parts of a field's dimensions, and are written from those."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from episodio.model.notes import Kind, Note
from episodio.model.schema import MIX, Dimension, Field
from episodio.model.view import View

KEY = "modality"
_DEFAULT_COLUMNS = {
    "state": "observation.state",
    "action": "action",
    "video": "observation.images.{}",
    "annotation": "annotation.{}",
}
_AND = "|"  # Between the parts of an element that is in several.
_OF_ANY_ELEMENTS = ("original_key", "absolute", "dtype")  # Unlike rotation_type, which is of just these in this order.
_OF_ANY_VALUES = ("original_key", "start", "end", "dtype")


def entries(modality: Any) -> Iterator[tuple[str, str, Mapping[str, Any], str]]:
    """Each with its section and name, and then its column."""
    for section, default in _DEFAULT_COLUMNS.items() if isinstance(modality, Mapping) else ():
        for name, entry in modality[section].items() if isinstance(modality.get(section), Mapping) else ():
            entry = entry if isinstance(entry, Mapping) else {}
            yield section, name, entry, str(entry.get("original_key") or default.format(name))


def _range(entry: Mapping[str, Any]) -> range:
    bounds = [entry.get("start"), entry.get("end")]
    return range(entry["start"], entry["end"]) if all(isinstance(bound, int) for bound in bounds) else range(0)


def _parts(modality: Any) -> dict[tuple[str, str], str]:
    """An entry's part is its name, with the section if the name stands for two slices of one column."""
    firsts: dict[tuple[str, str], range] = {}
    return {
        (section, name): name if firsts.setdefault((column, name), _range(e)) == _range(e) else f"{section}.{name}"
        for section, name, e, column in entries(modality)
    }


def annotation_columns(modality: Any) -> list[str]:
    """Columns whose numbers, like task_index, stand for entries in the list of tasks."""
    return [column for section, _, _, column in entries(modality) if section == "annotation" and column != "task_index"]


def with_parts(key: str, spec: Field, modality: Any) -> Field:
    parts = _parts(modality)
    slices = {parts[section, name]: _range(e) for section, name, e, column in entries(modality) if column == key}
    if not any(slices.values()) or not spec.is_numeric or len(spec.shape) > 1:
        return spec
    dimensions = tuple(
        dimension._replace(part=_AND.join(part for part, elements in slices.items() if at in elements))
        for at, dimension in enumerate(spec.dimensions or [Dimension()] * (spec.fixed_shape or (1,))[0])
    )
    return replace(spec, dimensions=dimensions)


def carried(view: View, stored: list[Mapping[str, Any]]) -> tuple[dict[str, Any] | None, list[Note]]:
    """The first, as it holds after the edits. The `stored` metadata of LeRobot sources goes before a manifest's."""
    stored = [] if MIX in view.schema.hints else stored  # A mix has one only if all its sources agree on it.
    modality, notes = next((own[KEY] for own in (*stored, view.schema.metadata) if KEY in own), None), []
    if not isinstance(modality, Mapping):
        return None, []
    kept: dict[str, Any] = {
        s: {} if s in _DEFAULT_COLUMNS and isinstance(own, Mapping) else own for s, own in modality.items()
    }
    parts = _parts(modality)
    for section, name, entry, column in entries(modality):
        found = (column, entry) if column == "task_index" else _follow(view, column, entry, parts[section, name])
        if found is None:
            text = "modality.json loses its entry {entry}, since that part of {column} is gone or no longer one slice"
            notes.append(Note(Kind.WARNING, "modality", "", text, entry=f"{section}.{name}", column=column))
            continue
        key, followed = found
        if any(_changes(note, column, entry) for note in view.notes):
            followed = {name: value for name, value in followed.items() if name in _OF_ANY_VALUES}
        kept[section][name] = {**followed, **({} if key == column else {"original_key": key})}
        if untrue := [own for own in entry if own not in followed]:
            text = "the entry {entry} of modality.json has other values now, and loses its {keys}"
            notes.append(Note(Kind.WARNING, "modality", "", text, entry=f"{section}.{name}", keys=untrue))
    return kept, notes


def _changes(note: Note, column: str, entry: Mapping[str, Any]) -> bool:
    """Whether --set gives the entry other values. Without elements, it is of the whole field."""
    elements = dict(note.data).get("elements") if note.code == "set" and note.field == column else None
    return elements is not None and (not elements or any(int(at) in _range(entry) for at in elements))


def _follow(view: View, column: str, entry: Mapping[str, Any], part: str) -> tuple[str, Mapping[str, Any]] | None:
    """The field that an entry's values are in now, and the entry for it."""
    fields = view.schema.fields
    stored = next((s.schema.fields[column] for s in view.sources if column in s.schema.fields), None)
    is_native = any(source.reader.format.startswith("lerobot") for source in view.sources)
    # After a trip through another format the column has had another name, and its own again.
    heirs = [key for key, spec in fields.items() if column in spec.origins or (key == column and not is_native)]
    heirs.sort(key=lambda key: key != column)
    said = [note for note in view.notes if note.field == column]
    is_sliced = any(note.code in ("sliced", "reordered") or _changes(note, column, {}) for note in said)
    if heirs and not _range(entry):
        return heirs[0], entry
    if heirs and stored and is_native and not is_sliced and fields[heirs[0]].shape == stored.shape:
        return heirs[0], entry
    stem = (stored and stored.label) or column  # A joined vector's elements are named after what they came from.
    for key in (*heirs, *(key for key in fields if key not in heirs)):
        dimensions = fields[key].dimensions
        is_joined = any(note.code == "joined" and dict(note.data).get("into") == key for note in view.notes)
        found = [
            at
            for at, own in enumerate(dimensions)
            if part in own.part.split(_AND)
            and ((key in heirs and not is_joined) or f"{own.name}.".startswith(f"{stem}."))
        ]
        if found and found[-1] - found[0] + 1 == len(found):
            elements = _range(entry)
            names = ((stored and stored.names) or ())[elements.start : elements.stop]
            is_same = len(found) == len(elements) and all(map(str.endswith, (dimensions[n].name for n in found), names))
            rest = {name: value for name, value in entry.items() if is_same or name in _OF_ANY_ELEMENTS}
            return key, rest | {"start": found[0], "end": found[-1] + 1}
    return None
