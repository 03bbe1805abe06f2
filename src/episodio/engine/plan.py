"""What a conversion will do, settled before any work starts."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from episodio.engine.wording import counted
from episodio.formats.contract.writer import Writer
from episodio.model.errors import DataError, UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.version import __version__
from episodio.model.view import View
from episodio.storage.files import file_state


@dataclass(frozen=True)
class Plan:
    source_view: View  # With the user's edits, in the order of writing.
    view: View  # With the writer's steps too.
    writer: Writer
    options: Mapping[str, Any]  # Those that shape the output, as JSON. A "nonce" among them prevents resuming.
    is_drop_in: bool = False

    @property
    def notes(self) -> list[Note]:
        return list(dict.fromkeys(self.view.notes))

    @property
    def sources(self) -> list[dict[str, Any]]:
        counts = np.bincount(self.view.table.columns["source"], minlength=len(self.view.sources)).tolist()
        return [
            {"path": str(source.reader.path), "format": source.reader.format, "episodes": count}
            for source, count in zip(self.view.sources, counts, strict=True)
        ]

    def fingerprint(self) -> str:
        """Changes with the inputs, the options or the release, so that stale work is never used."""
        table = self.view.table.columns
        request = [__version__, type(self.writer).__qualname__, self.options, self.sources]
        digest = hashlib.sha256(json.dumps(request, default=str, sort_keys=True).encode())
        digest.update(file_states(self.view.source_files()).encode())
        for name in ("source", "number", "start", "length"):
            digest.update(table[name].tobytes())
        for name in ("file", "split", "ending", "piece"):
            digest.update(json.dumps(table[name].tolist()).encode())
        digest.update(repr([(key, str(spec), spec.role) for key, spec in self.view.schema.fields.items()]).encode())
        digest.update(self.view.schema.alignment.encode())
        return digest.hexdigest()

    def __str__(self) -> str:
        splits = ", ".join(f"{split} {count}" for split, count in self.view.table.split_counts().items())
        sources = listing(f"{source['path']} ({source['format']})" for source in self.sources)
        episodes = counted(len(self.view), "episode")
        head = f"{sources} -> {self.writer.output} ({self.writer.format}): {episodes} ({splits})"
        return "\n".join([head, *(f"  {line}" for line in self._lines())])

    def _lines(self) -> Iterator[str]:
        """One line a field, then the notes on the whole."""
        schema = self.view.schema
        by_field: dict[str, list[str]] = {}
        for note in self.notes:
            by_field.setdefault(note.field, []).append(
                note.text if note.kind is Kind.INFO else f"{note.kind}: {note.text}"
            )
        general = by_field.pop("", [])
        for key, spec in (*schema.fields.items(), *schema.attributes.items()):
            name = key if spec.origin in ("", key) else f"{spec.origin} -> {key}"
            is_step = schema.fields.get(key) is spec
            handling = "new" if not spec.origin else self.writer.handling(key) if is_step else "per episode"
            yield f"{name} {spec}: " + "; ".join([handling, *by_field.pop(spec.origin or key, [])])
        yield from (f"{field}: {'; '.join(texts)}" for field, texts in by_field.items())
        yield from general


def file_states(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(json.dumps([str(file.absolute()), *file_state(file)]).encode())
    return digest.hexdigest()


def make_plan(view: View, writer: Writer, options: Mapping[str, Any], is_drop_in: bool = False) -> Plan:
    for name in writer.options.chosen().keys() - {"lossless", *writer.takes}:
        raise UsageError(f"--{name.replace('_', '-')} has no meaning for {writer.format} output. Leave it out.")
    view.require_sound()
    if not len(view):
        raise DataError("there are no episodes to write.", view.sources[0].reader.path)
    if writer.stores_splits:
        view = _grouped_by_split(view)
    source_view, view = view, writer.adapt(view)
    writer.schema = view.schema
    if not is_drop_in:
        view = view.noting(*_unstored(view, writer))
    if writer.options.lossless:
        refuse_losses(view.notes)
    return Plan(source_view, view, writer, json.loads(json.dumps(options, default=_plain)), is_drop_in)


def _plain(value: Any) -> Any:
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def _grouped_by_split(view: View) -> View:
    ranks = {split: rank for rank, split in enumerate(view.table.split_counts())}
    if len(ranks) == 1:
        return view
    return view.select(np.argsort([ranks[split] for split in view.table.columns["split"]], kind="stable"))


def _unstored(view: View, writer: Writer) -> Iterator[Note]:
    kept = f"{writer.format} has no place for {{}}: only episodio.json keeps"
    if not writer.stores_splits and list(splits := view.table.split_counts()) != ["train"]:
        text = kept.format(f"splits ({listing(splits)})") + " them, and other loaders will see all episodes as one set"
        yield Note(Kind.WARNING, "", text)
    if not writer.stores_endings:
        yield Note(Kind.INFO, "", kept.format("how each episode ended") + " that")
    if not writer.stores_metadata and view.schema.metadata:
        yield Note(Kind.INFO, "", kept.format(f"the dataset's metadata ({listing(view.schema.metadata)})") + " it")


def refuse_losses(notes: Iterable[Note], where: str = "") -> None:
    if losses := [note for note in dict.fromkeys(notes) if note.kind is Kind.LOSS]:
        lines = "".join(f"\n  {note}" for note in losses)
        raise DataError(f"--lossless cannot be met:{lines}\nChoose another format, or --drop those fields.", where)
