"""Comparing what two datasets hold besides their values, which the reader that they share could miss in both."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from episodio.analysis.diff.episodes import SIDES, Mismatch, Rules
from episodio.analysis.diff.rules import Terms
from episodio.codecs.text import as_json
from episodio.engine.inventory import family
from episodio.formats.base.reader import Reader
from episodio.model.notes import Kind
from episodio.model.view import View
from episodio.storage.files import read_bytes


def compare_inventories(views: tuple[View, View], rules: Rules, terms: Terms) -> tuple[list[Mismatch], list[str]]:
    """The differences, and notes on what only one side could hold."""
    is_one_format = len({family(source.reader.format) for view in views for source in view.sources}) == 1
    found, notes = list(_element_names(rules)), []
    held = [{note.field for note in view.notes if note.code == "left-behind"} - {*terms.ignored} for view in views]
    for side in (0, 1):
        for name in sorted(held[side] - held[1 - side]):
            is_named = (lineage := terms.lineages[1 - side]) and lineage.said(name, Kind.LOSS)
            if is_named or not (is_one_format or terms.is_strict) or (terms.is_strict and side):
                notes.append(f"{name}: only {SIDES[side]} has it" + " (the conversion noted that)" * bool(is_named))
            else:
                found.append(Mismatch("inventory", name, None, f"only {SIDES[side]} has it"))
    ours, theirs = ({file.name: file for file in reversed(view.side_files) if file.travels} for view in views)
    for name in sorted(ours.keys() & theirs.keys() - {*terms.ignored}):
        if read_bytes(ours[name].path) != read_bytes(theirs[name].path):
            found.append(Mismatch("inventory", name, None, "the files differ"))
    if is_one_format:
        found += _declarations(views, rules, terms)
    elif keys := ", ".join({**views[0].schema.metadata, **views[1].schema.metadata}):
        notes.append(f"the datasets' metadata is not compared ({keys})")
    return found, notes


def _element_names(rules: Rules) -> Iterator[Mismatch]:
    for a, b in ((rule.pair.a, rule.pair.b) for rule in rules.paired if rule.pair.a.span is rule.pair.b.span is None):
        ours, theirs = a.spec.names, b.spec.names
        # Joining puts the field's name before each element's.
        if (
            ours
            and theirs
            and not all(
                x == y or y.endswith(f".{x}") or x.endswith(f".{y}") for x, y in zip(ours, theirs, strict=False)
            )
        ):
            yield Mismatch("names", a.key, None, f"its elements are named {list(ours)} against {list(theirs)}")


def _declarations(views: tuple[View, View], rules: Rules, terms: Terms) -> Iterator[Mismatch]:
    lineages = [lineage for lineage in terms.lineages if lineage]
    ours, theirs = map(_declared, views)
    edited = any(note.kind is Kind.EDIT and note.field for lineage in lineages for note in lineage.notes)
    pairs = [(rule.pair.a.name, rule.pair.b.key) for rule in rules.paired if not rule.pair.a.is_attribute]
    for key, other in [("", ""), *pairs]:
        said = [note for lineage in lineages for note in lineage.said(key, *Kind)]
        if key and any(note.kind in (Kind.EDIT, Kind.LOSS) or note.code in ("joined", "cast") for note in said):
            continue
        first, second = ours.get(key, {}), theirs.get(other, {})
        for name in sorted(first.keys() if lineages else first.keys() | second.keys()):
            a, b = (json.dumps(side.get(name), default=as_json, sort_keys=True) for side in (first, second))
            is_noted = any(note.code == "disagreement" for note in said) or (edited and not key)
            if a != b and not is_noted and name not in terms.ignored:
                yield Mismatch("declaration", key, None, f"its {name} is {a[:80]} against {b[:80]}")


def _declared(view: View) -> Mapping[str, Mapping[str, Any]]:
    reader = view.sources[0].reader
    declared = reader.declarations() if isinstance(reader, Reader) else {}
    return {"": view.sources[0].schema.metadata, **declared}
