"""The choices made in the page. The labels file is their only home, so other tabs and editors can change them too."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers.spreadsheet import unguarded, valid_text
from episodio.containers.table import read_table
from episodio.engine.destination import protect_sources, require_makeable
from episodio.engine.labels import Label, Labels, column_name, parse_answer, read_labels, write_labels
from episodio.model.errors import UsageError, listing
from episodio.model.view import View
from episodio.storage.backends import storage_of
from episodio.storage.durability import sync
from episodio.storage.files import has_suffix
from episodio.storage.locks import locked_folder
from episodio.viewer.overview import dataset_name

_CELLS = {"keep": bool, "start": int, "stop": int, "task": str, "success": str}
_LONGEST_TEXT = 10_000
_TRIES = 100


def default_path(dataset: Path) -> Path:
    """In the working folder. The name tells datasets apart, since labels for another would apply without a fault."""
    dataset, folder = dataset.resolve(), Path.cwd().resolve()
    is_local = storage_of(dataset).can_rename
    if is_local and folder.is_relative_to(dataset):
        folder = dataset.parent
    if is_local and dataset.parent == folder:
        name = dataset.name
    else:
        name = re.sub(r"[^\w.-]+", "-", dataset_name(dataset))[:80]
        name += "-" + hashlib.sha256(ascii(str(dataset)).encode()).hexdigest()[:6]
    return Path(os.path.relpath(folder / f"{name}.labels.csv"))


class Choices:
    def __init__(self, path: Path, dataset: View) -> None:
        """`dataset` is whole, and as it was opened."""
        _require_place(path, dataset)
        self.path, self._file, self._count = path, path.resolve(), len(dataset)
        # An episode's value cannot have the name of a field.
        self.success = "episode_success" if "success" in dataset.schema.fields else "success"
        self._lock, self._stamp = threading.Lock(), ""
        self._rows: dict[int, list[Label]] = {}
        self._load()

    def stamp(self) -> str:
        """It changes with the file, and is empty while that holds nothing."""
        try:
            content = self._file.read_bytes()
        except FileNotFoundError:
            return ""
        return hashlib.sha256(content).hexdigest()[:16] if content.strip() else ""

    def _load(self) -> None:
        if (stamp := self.stamp()) == self._stamp:
            return
        labels, rows = read_labels(self._file) if stamp else None, dict[int, list[Label]]()
        for row in _as_saved(labels) if labels else ():
            if row.episode >= self._count:
                raise UsageError(
                    f"{self.path} names episode {row.episode}, and this dataset has {self._count}. "
                    "Give --labels the file that belongs to it."
                )
            rows.setdefault(row.episode, []).append(row)
            self.success = next((h for h in row.values if column_name(h) == column_name(self.success)), self.success)
        self._rows, self._stamp = rows, stamp

    def _cells(self, row: Label) -> dict[str, Any]:
        own = {"keep": row.keep, "start": row.start, "stop": row.stop, "task": row.task}
        return {**own, "success": row.values.get(self.success)}

    def _shown(self, episode: int) -> dict[str, Any]:
        """Of an episode with several rows, what holds for it all, and the ranges that stay."""
        rows = self._rows.get(episode, [])
        cells = [self._cells(row) for row in rows if len(rows) == 1 or not row.has_range]
        shown = {name: value for some in cells for name, value in some.items() if value is not None}
        if len(rows) > 1:
            shown["ranges"] = [[row.start, row.stop] for row in rows if row.has_range and row.keep is not False]
        return shown | ({"succeeded": parse_answer(shown["success"])} if "success" in shown else {})

    def read(self) -> dict[str, Any]:
        with self._lock:
            self._load()
            return {"stamp": self._stamp, "labels": [[episode, self._shown(episode)] for episode in self._rows]}

    def change(self, changes: Any) -> dict[str, Any]:
        """Takes pairs of an episode and cells, in which None empties one. Its answer has the changes that undo them."""
        self._require_changes(changes)
        with self._lock, self._turn_to_write() as folder:
            self._load()
            rows, undo, before = dict(self._rows), list[Any](), self._stamp
            for episode, cells in changes:
                old, *others = rows.pop(episode, [Label(episode)])
                if others:
                    raise UsageError(f"Episode {episode} has several rows in {self.path}. Change them there.")
                undo.insert(0, [episode, {name: self._cells(old)[name] for name in cells}])
                if (new := self._changed(old, cells)) != Label(episode):
                    rows[episode] = [new]
            self._save(rows, folder / self._file.name)
            shown = [[episode, self._shown(episode)] for episode, _ in changes]
            return {"before": before, "stamp": self._stamp, "labels": shown, "undo": undo}

    @contextmanager
    def _turn_to_write(self) -> Iterator[Path]:
        """A folder to write in. Another viewer may hold it for the moment that a save takes."""
        folder = self._file.with_name(f".{self._file.name}.saving")
        with ExitStack() as stack:
            for _ in range(_TRIES):
                with suppress(UsageError):
                    stack.enter_context(locked_folder(folder, self.path))
                    break
                time.sleep(0.05)
            else:
                stack.enter_context(locked_folder(folder, self.path))
            yield folder

    def _require_changes(self, changes: Any) -> None:
        for change in changes if isinstance(changes, list) else [None]:
            match change:
                case [int(episode), dict(cells)] if type(episode) is int and 0 <= episode < self._count:
                    if any(isinstance(value, str) and len(value) > _LONGEST_TEXT for value in cells.values()):
                        raise UsageError(f"A task may have {_LONGEST_TEXT:,} characters at most.")
                    if all(name in _CELLS and _fits(value, _CELLS[name]) for name, value in cells.items()):
                        continue
            raise UsageError(f"A change is an episode of this dataset, with any of: {listing(_CELLS)}.")

    def _changed(self, row: Label, cells: Mapping[str, Any]) -> Label:
        cells = {name: _as_cell(value) if isinstance(value, str) else value for name, value in cells.items()}
        values = {**row.values, **({self.success: cells.pop("success")} if "success" in cells else {})}
        row = replace(row, **cells, values={header: cell for header, cell in values.items() if cell})
        if row.stop is not None and 0 <= row.stop <= (row.start or 0):
            raise UsageError(f"Episode {row.episode} would stop before it starts. Move or clear the other end first.")
        return row

    def _save(self, rows: dict[int, list[Label]], pending: Path) -> None:
        try:
            write_labels(pending, (row for episode in sorted(rows) for row in rows[episode]))
            stamp = hashlib.sha256(pending.read_bytes()).hexdigest()[:16]
            sync(pending)
            pending.replace(self._file)
        finally:
            pending.unlink(missing_ok=True)
        sync(self._file.parent)
        self._rows, self._stamp = rows, stamp


def _as_saved(labels: Labels) -> Iterator[Label]:
    """Rows that mean the same once they are written again. An index stays one, by keeping its computed columns."""
    table = read_table(labels.path, ["episode"]) if labels.computed else None
    computed = {header: table.text(header) for header in labels.computed} if table else {}
    for at, row in enumerate(labels.rows):
        values = {**{header: unguarded(cells[at]) for header, cells in computed.items() if cells[at]}, **row.values}
        for header, number in row.numbers.items():
            if labels.is_index:  # Its digits tell a number that a spreadsheet rounded from one that was changed.
                values[header] = values[header].replace(",", ".")
            elif not values[header].removeprefix("-").isdecimal():
                values[header] = np.format_float_positional(number, trim="0")
        yield replace(row, values=values)


def _fits(value: Any, kind: type) -> bool:
    is_huge = isinstance(value, int) and abs(value) >= 10**18
    return value is None or (type(value) is kind and not is_huge)


def _as_cell(text: str) -> str | None:
    """As it will be read back."""
    return valid_text(re.sub("[\0\ud800-\udc7f\udd00-\udfff]", "", text)).strip() or None


def _require_place(path: Path, dataset: View) -> None:
    sources: Sequence[Path] = [source.reader.path for source in dataset.sources]
    if not storage_of(path).can_rename or not has_suffix(path, ".csv") or path.is_dir():
        raise UsageError(f"The viewer saves labels in a .csv file on this machine, and {path} is not one.")
    if any(storage_of(source).can_rename and path.resolve().is_relative_to(source.resolve()) for source in sources):
        raise UsageError(f"{path} is inside the dataset, which the viewer never writes. Give --labels another place.")
    require_makeable(path)
    protect_sources(dataset, [path])
