"""What a conversion will do, settled before any work starts."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from episodio.engine import changes
from episodio.engine.inventory import carry_side_files
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.formats.base.adapt import drop_unfit
from episodio.formats.base.writer import Job, Writer
from episodio.model.episode import Ending
from episodio.model.errors import DataError, counted, listing
from episodio.model.manifest import manifest_only
from episodio.model.notes import Kind, Note, grouped, refuse_losses
from episodio.model.schema import END_FLAGS, OPAQUE
from episodio.model.version import __version__
from episodio.model.view import View
from episodio.storage.files import file_state


class Written(NamedTuple):
    """What a companion's text is made from, once all else is staged."""

    staged: Path  # Of an append, only the files that it adds or rewrites.
    whole: Callable[[], Path]  # The dataset as it will be. With an append, that takes a disk.
    workers: Workers
    console: Console


Companion: TypeAlias = Callable[[Written], str]


class Mode(StrEnum):
    """What becomes of a dataset at the destination."""

    CREATE = "create"  # There must be none.
    REPLACE = "replace"
    APPEND = "append"  # Its episodes stay, before the new ones.
    EDIT = "edit"  # It is the source too, and keeps the files that would come out the same.
    UPDATE = "update"  # The `replaced` files go, and all else stays. No manifest is added, as for the drop-ins.


@dataclass(frozen=True)
class Plan:
    source_view: View  # With the user's edits, in the order of writing.
    view: View  # With the writer's transforms too.
    writer: Writer
    job: Job
    options: Mapping[str, Any]  # Those that shape the output, as JSON. A "nonce" among them prevents resuming.
    mode: Mode
    replaced: Callable[[Path], list[Path]] | None  # Of the destination, in place of all its dataset's files.
    companions: Mapping[str, Companion] = field(default_factory=dict)  # Files that describe the dataset, by name.
    source_statistics: Callable[[], Any] | None = None  # Of a mix, for the manifest.
    existing: View | None = None  # The dataset that is appended to or edited, if the job was made to fit it.
    dropped: Sequence[str] = ()  # Side files that an edit removes.
    request: str = ""  # By which a later run knows that this change has been made.
    inputs: str = ""  # Likewise, of the files that an append read.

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
        request = [__version__, self.writer.format, self.mode in (Mode.APPEND, Mode.EDIT), self.options, self.sources]
        digest = hashlib.sha256(json.dumps(request, default=str, sort_keys=True).encode())
        digest.update(file_states([*self.view.source_files(), *(file.path for file in self.view.side_files)]).encode())
        if self.existing:
            digest.update(file_states(self.existing.source_files()).encode())
        for name in ("source", "number", "start", "length"):
            digest.update(table[name].tobytes())
        for name in ("file", "split", "ending", "segment"):
            digest.update(json.dumps(table[name].tolist()).encode())
        digest.update(repr([(key, str(spec), spec.role) for key, spec in self.view.schema.fields.items()]).encode())
        digest.update(self.view.schema.alignment.encode())
        return digest.hexdigest()

    def __str__(self) -> str:
        splits = ", ".join(f"{split} {count}" for split, count in self.view.table.split_counts().items())
        sources = listing(f"{source['path']} ({source['format']})" for source in self.sources)
        episodes = counted(len(self.view), "episode")
        head = f"{sources} -> {self.writer.output} ({self.writer.format}): {episodes} ({splits})"
        if self.mode is Mode.EDIT:
            head = f"{sources}, in place: {episodes} ({splits})"
        elif self.existing:
            head += f", after the {len(self.existing)} that it has"
        return "\n".join([head, *(f"  {line}" for line in self._lines())])

    def _lines(self) -> Iterator[str]:
        """One line a field, with the remarks that are its alone. Then the other notes, and last the losses."""
        schema, notes = self.view.schema, list(grouped(self.notes))
        for key, spec in (*schema.fields.items(), *schema.attributes.items()):
            own = [note for note in notes if note.field == (spec.origin or key) and not note.needs_attention]
            notes = [note for note in notes if note not in own]
            name = key if spec.origin in ("", key) else f"{spec.origin} -> {key}"
            is_step = schema.fields.get(key) is spec
            handling = "new" if not spec.origin else self.job.handling(key) if is_step else "per episode"
            texts = (note.text if note.kind is Kind.INFO else f"{note.kind}: {note.text}" for note in own)
            yield f"{name} {spec}: " + "; ".join([handling, *texts])
        yield from map(str, notes)


def file_states(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        digest.update(json.dumps([str(file.absolute()), *file_state(file)]).encode())
    return digest.hexdigest()


def make_plan(
    view: View,
    writer: Writer,
    options: Mapping[str, Any],
    mode: Mode = Mode.CREATE,
    replaced: Callable[[Path], list[Path]] | None = None,
    existing: View | None = None,
) -> Plan:
    view.require_valid()
    if not len(view):
        raise DataError("there are no episodes to write.", view.sources[0].reader.path)
    if "splits" in writer.stores:
        view = _grouped_by_split(view)
    source_view, view, dropped = view, _without_opaque(view, writer), list[str]()
    if existing is None:
        view, job = writer.adapt(view)
        if mode in (Mode.CREATE, Mode.REPLACE):
            view = carry_side_files(view, writer).with_notes(*_unstored(view, writer))
    elif mode is Mode.APPEND:
        view, job = writer.adapt_to(view, existing)
        view = changes.without_present_side_files(carry_side_files(view, writer, len(existing)), writer.folder)
        view = view.with_notes(
            *_unstored(view.described(metadata={}), writer), *changes.unkept_metadata(view, existing)
        )
    else:
        view, job = writer.adapt_in_place(view, existing)
        view, dropped = changes.staying_in_place(view, existing), changes.dropped_side_files(view, existing)
        view = view.with_notes(*_unstored(view, writer))
    if writer.options.lossless:
        refuse_losses(view.notes)
    return Plan(
        source_view, view, writer, job, plain_options(options), mode, replaced, existing=existing, dropped=dropped
    )


def plain_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(options, default=_plain))


def _without_opaque(view: View, writer: Writer) -> View:
    specs = {} if "opaque" in writer.stores else {**view.schema.fields, **view.schema.attributes}
    opaque = [key for key, spec in specs.items() if spec.dtype == OPAQUE]
    return drop_unfit(view, opaque, writer.format, "values that are neither numbers nor text")


def _plain(value: Any) -> Any:
    return vars(value) if hasattr(value, "__dataclass_fields__") else str(value)


def _grouped_by_split(view: View) -> View:
    ranks = {split: rank for rank, split in enumerate(view.table.split_counts())}
    if len(ranks) == 1:
        return view
    return view.select(np.argsort([ranks[split] for split in view.table.columns["split"]], kind="stable"))


def _unstored(view: View, writer: Writer) -> Iterator[Note]:
    schema, format = view.schema, writer.format
    if "splits" not in writer.stores and list(splits := view.table.split_counts()) != ["train"]:
        text = "{format} has no place for splits ({splits}): only episodio.json keeps them, "
        text += "and other loaders will see all episodes as one set"
        yield Note(Kind.WARNING, "manifest-only", "", text, format=format, splits=splits)
    flagged = any(s.schema.with_role(*END_FLAGS) for s in view.sources if s.reader.format != format)
    has_endings = any(ending not in (None, Ending.UNKNOWN) for ending in view.table.columns["ending"])
    if "endings" not in writer.stores and (flagged or view.has_segments or has_endings):
        yield manifest_only(format, "how each episode ended")
    if "metadata" not in writer.stores and schema.metadata:
        yield manifest_only(format, f"the dataset's metadata ({listing(schema.metadata)})")
