"""What the page says of the whole dataset. Damage is something to show, and never raised."""

import hashlib
import math
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from episodio.analysis.check.dataset import Finding, check_view, findings_on_opening
from episodio.analysis.statistics import dataset_statistics
from episodio.engine.index import column_types, episode_values, index_column, values_of
from episodio.engine.measures import HINTS, MEASURES
from episodio.engine.progress import Console
from episodio.engine.scan import scan_positions
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.episode import episode_return, episode_task
from episodio.model.errors import catch_data_error, listing
from episodio.model.schema import Field, Role
from episodio.model.view import View
from episodio.viewer.episode import crowded_out, dimension_names, is_plottable, shown_cameras, shown_signals
from episodio.viewer.groups import plot_groups
from episodio.viewer.packing import coded, number

_LONGEST_TASK = 500
_MOST_FINDINGS = 500
_RANGE_STATISTICS = ("min", "q01", "mean", "q99", "max", "std")


class _Row(NamedTuple):
    length: int | None = None  # None where the episode cannot be read.
    earned: float | None = None
    ending: str | None = None
    task: str | None = None
    values: Sequence[Any] = ()  # As `episode_values` lists them.


class Overview:
    """It starts from what opening the dataset told. `index`, `check` and `sum_up` each read it, and add to that."""

    def __init__(self, view: View, whole: View | None = None) -> None:
        """`whole` is the dataset from which the view was chosen."""
        self._view, self._whole = view, whole or view
        self.numbers: list[int] = view.table.columns["number"].tolist()
        lengths = view.known_lengths()
        self._rows = [_Row()] * len(view) if lengths is None else list(map(_Row, lengths.tolist()))
        self._findings: list[Finding] = []
        self._ranges: list[dict[str, Any]] = []
        self._files: list[Any] = view.table.columns["file"].tolist()
        self._measures: dict[int, tuple[Any, ...]] = {}
        self._is_indexed = self._is_checked = False

    def index(self, workers: Workers, console: Console) -> None:
        self._findings = findings_on_opening(self._view)
        self._files = index_column(self._view, "source") or []
        ask = partial(_row, list(episode_values(self._view.schema).values()))
        self._rows, self._is_indexed = scan_positions(self._view, ask, workers, console, "indexing"), True

    def check(self, workers: Workers, console: Console) -> None:
        self._findings, self._is_checked = check_view(self._view, workers, console, self._whole, self._measures), True

    def sum_up(self, workers: Workers, console: Console) -> None:
        valid = self._view.select([at for at, row in enumerate(self._rows) if row.length])
        self._ranges = _action_ranges(valid, workers, console)

    @property
    def unfit(self) -> set[int]:
        """The episodes that are empty, or whose rewards and actions cannot be read."""
        return {at for at, row in zip(self.numbers, self._rows, strict=True) if not row.length}

    @property
    def findings(self) -> list[Finding]:
        """The gravest first."""
        damaged = {at for finding in self._findings if finding.kind == "damage" for at in finding.episodes}
        rows = zip(self.numbers, self._rows, strict=True) if self._is_indexed else ()
        # The check names a missing file, but not its episodes.
        unread = tuple(at for at, row in rows if row.length is None and at not in damaged)
        text = f"These episodes cannot be read: {listing(unread)}."
        return [Finding("error", "damage", "", text, unread), *self._findings] if unread else self._findings

    @property
    def flagged(self) -> list[int]:
        """The gravest first."""
        return list(dict.fromkeys(at for f in self.findings if _flags(f, len(self.numbers)) for at in f.episodes))

    def steps_of_findings(self, episode: int) -> list[int]:
        steps = (_steps(finding).get(episode) for finding in self._findings if episode in finding.episodes)
        return [step for step in steps if step is not None]

    def packed(self) -> dict[str, Any]:
        """For `Dataset` in overview.js."""
        view, rows = self._view, self._rows
        reader, schema, table = view.sources[0].reader, view.schema, view.table.columns
        identity = ascii([str(reader.path.resolve()), len(self._whole), list(schema.fields)])
        return {
            "name": dataset_name(reader.path),
            "path": str(reader.path),
            "identity": hashlib.sha256(identity.encode()).hexdigest()[:16],  # Under which a browser keeps the ticks.
            "format": reader.format,
            "fps": schema.fps if schema.fps and 0 < schema.fps < math.inf else None,
            "alignment": schema.alignment.value,
            "fields": [_field_cells(key, spec, "") for key, spec in schema.fields.items()]
            + [_field_cells(key, spec, "one an episode") for key, spec in schema.attributes.items()],
            "playable": bool(shown_cameras(schema) or shown_signals(schema)),
            "groups": plot_groups(schema),
            "unplotted": listing(crowded_out(schema)),
            "indexed": self._is_indexed,
            "checked": self._is_checked,
            "findings": _listed(self.findings, len(view)),
            "ranges": self._ranges,
            "episodes": {
                "episode": self.numbers,
                "length": [row.length for row in rows],
                "return": [number(row.earned) for row in rows],
                "ending": coded(row.ending for row in rows),
                "task": coded(row.task for row in rows),
                "split": coded(table["split"].tolist()),
                "name": coded(table["name"].tolist()),
                "source": coded(map(str, self._files)),
            },
            "values": list(self._other_columns()),
        }

    def _other_columns(self) -> Iterator[tuple[str, str, Any]]:
        """What --where can name besides, each with its type."""
        schema, columns = self._view.schema, dict[str, list[Any]]()
        for place, (name, key) in enumerate(episode_values(schema).items()):
            columns[name] = columns[key] = [row.values[place] if row.values else None for row in self._rows]
        if self._is_checked:
            measured = [self._measures.get(at, [None] * len(MEASURES)) for at in self.numbers]
            columns |= {name: [row[place] for row in measured] for place, name in enumerate(MEASURES)}
            columns["hints"] = self._hints()
            columns["flagged"] = [bool(hints) for hints in columns["hints"]]
        types = column_types(schema)
        for name, column in columns.items():
            yield name, types[name], coded(column) if types[name] == "text" else [number(value) for value in column]

    def _hints(self) -> list[str]:
        """As `index --measures` has them."""
        kinds: dict[int, dict[str, None]] = {}
        for kind in (*HINTS, "empty", "not-finite"):
            for finding in self._findings:
                if finding.kind == kind and (kind != "not-finite" or finding.level == "error"):
                    for at in finding.episodes:
                        kinds.setdefault(at, {})[kind] = None
        return [" ".join(kinds.get(at, ())) for at in self.numbers]


def _row(keys: list[str], view: View, position: int) -> _Row:
    with catch_data_error():
        episode = view.read(position)
        for key in view.schema.with_role(Role.ACTION):
            deque(windows(episode.columns[key]), maxlen=0)  # So that summing them up later cannot fail.
        if (task := episode_task(episode, view.schema)) and len(task) > _LONGEST_TASK:
            task = task[:_LONGEST_TASK] + "…"
        return _Row(
            len(episode), episode_return(episode, view.schema), episode.ending.value, task, values_of(keys, episode)
        )
    return _Row()


def _steps(finding: Finding) -> dict[int, int]:
    return {at: step for at, step in zip(finding.episodes, finding.steps, strict=False) if step is not None}


def _flags(finding: Finding, episodes: int) -> bool:
    """A warning about every episode sets none apart."""
    return finding.level == "error" or len(finding.episodes) < max(2, episodes)


def _listed(findings: list[Finding], count: int) -> list[dict[str, Any]]:
    if rest := findings[_MOST_FINDINGS:]:
        episodes = tuple(sorted({at for finding in rest for at in finding.episodes}))
        text = f"{len(rest)} more findings, which `episodio check` lists."
        findings = [*findings[:_MOST_FINDINGS], Finding(rest[0].level, "other", "", text, episodes)]
    return [
        {"severity": f.level, "kind": f.kind, "field": f.field, "text": f.message, "episodes": f.episodes}
        | {"steps": _steps(f), "flags": _flags(f, count)}
        for f in findings
    ]


def dataset_name(path: Path) -> str:
    path = path.resolve()
    return f"{path.parent.name} {path.name}" if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path.name


def _field_cells(key: str, spec: Field, scope: str) -> list[str]:
    shape = ", ".join("?" if size is None else str(size) for size in spec.shape)
    role = ", ".join(filter(None, (spec.role, scope)))
    return [key, spec.dtype, f"({shape})", role, spec.encoding or ("pixels" if spec.image else ""), spec.description]


def _action_ranges(valid: View, workers: Workers, console: Console) -> list[dict[str, Any]]:
    actions = {key: spec for key, spec in valid.schema.with_role(Role.ACTION).items() if is_plottable(spec)}
    if not (actions and len(valid)):
        return []
    features = dataset_statistics(replace(valid, is_validated=True), workers, console, list(actions))["features"]
    ranges = []
    for key, spec in actions.items():
        names = dimension_names(spec)
        found = {
            name: [v if math.isfinite(v) else None for v in features[key][name][: len(names)]]
            for name in _RANGE_STATISTICS
        }
        ranges.append({"key": key, "names": names, "dimensions": len(features[key]["min"]), **found})
    return ranges
