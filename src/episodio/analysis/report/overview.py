"""What the page says about the whole dataset. Damage is something to show, and never raised."""

import math
import re
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from episodio.analysis.checks import check_view, findings_on_opening
from episodio.analysis.display.signals import crowded_out, dimension_names, is_plottable
from episodio.analysis.report.packing import coded, number
from episodio.analysis.statistics import dataset_statistics
from episodio.engine.progress import Console
from episodio.engine.survey import survey_positions
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.episode import episode_return, episode_task
from episodio.model.errors import DataError, blame, listing
from episodio.model.schema import Field, Role
from episodio.model.view import View

_LONGEST_TASK = 500
_MOST_FINDINGS = 500
_RANGE_STATISTICS = ("min", "q01", "mean", "q99", "max", "std")


class _Row(NamedTuple):
    length: int | None = None  # None where the episode cannot be read.
    earned: float | None = None
    ending: str = ""
    task: str = ""


def build_overview(view: View, is_checked: bool, workers: Workers, console: Console) -> tuple[dict[str, Any], set[int]]:
    """The page's data, and the episodes that are empty, or whose rewards and actions cannot be read."""
    findings = check_view(view, workers, console) if is_checked else findings_on_opening(view)
    rows = survey_positions(view, _row, workers, console, "indexing")
    damaged = {at for finding in findings if finding.kind == "damage" for at in finding.episodes}
    unread = [at for at, row in enumerate(rows) if row.length is None and at not in damaged]
    listed = [_finding(finding.level, finding.message, list(finding.episodes)) for finding in findings]
    if unread:  # The check names a missing file, but not its episodes.
        listed.insert(0, _finding("error", f"These episodes cannot be read: {listing(unread)}.", unread))
    if rest := listed[_MOST_FINDINGS:]:
        episodes = sorted({at for finding in rest for at in finding["episodes"]})
        text = f"{len(rest)} more findings, which `episodio check` lists."
        listed[_MOST_FINDINGS:] = [_finding(rest[0]["severity"], text, episodes)]
    unfit = {at for at, row in enumerate(rows) if not row.length}
    reader, schema, table = view.sources[0].reader, view.schema, view.table.columns
    overview = {
        "name": _name(reader.path),
        "path": str(reader.path),
        "format": reader.format,
        "fps": schema.fps if schema.fps and 0 < schema.fps < math.inf else None,
        "alignment": schema.alignment.value,
        "fields": [_field_cells(key, spec, "") for key, spec in schema.fields.items()]
        + [_field_cells(key, spec, "one an episode") for key, spec in schema.attributes.items()],
        "unplotted": listing(crowded_out(schema)),
        "checked": is_checked,
        "findings": listed,
        "ranges": _action_ranges(view.select([at for at in range(len(view)) if at not in unfit]), workers, console),
        "episodes": {
            "length": [row.length for row in rows],
            "return": [number(row.earned) for row in rows],
            "ending": coded([row.ending for row in rows]),
            "task": coded([row.task for row in rows]),
            "split": coded(table["split"].tolist()),
            "name": coded([_unless_in(ref.name, ref.file) for ref in view.table]),
            "source": coded([str(file) for file in table["file"]]),
        },
    }
    return overview, unfit


def _row(view: View, position: int) -> _Row:
    try:
        with blame(view.locate(position)):
            episode = view.read(position)
            for key in view.schema.with_role(Role.ACTION):
                deque(windows(episode.columns[key]), maxlen=0)  # So that summing them up later cannot fail.
            task = episode_task(episode, view.schema) or ""
            task = task if len(task) <= _LONGEST_TASK else task[:_LONGEST_TASK] + "…"
            return _Row(len(episode), episode_return(episode, view.schema), episode.ending.value, task)
    except DataError:
        return _Row()


def _finding(severity: str, text: str, episodes: list[int]) -> dict[str, Any]:
    return {"severity": severity, "text": text, "episodes": episodes}


def _unless_in(name: str, file: str) -> str:
    """Where an episode is named after its file, one column says both."""
    return "" if file.rpartition(".")[0].rpartition("/")[2] == name else name


def _name(path: Path) -> str:
    path = path.resolve()
    return f"{path.parent.name} {path.name}" if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path.name


def _field_cells(key: str, spec: Field, scope: str) -> list[str]:
    shape = ", ".join("?" if size is None else str(size) for size in spec.shape)
    role = ", ".join(filter(None, (spec.role, scope)))
    return [key, spec.dtype, f"({shape})", role, spec.encoding or ("pixels" if spec.image else ""), spec.description]


def _action_ranges(sound: View, workers: Workers, console: Console) -> list[dict[str, Any]]:
    actions = {key: spec for key, spec in sound.schema.with_role(Role.ACTION).items() if is_plottable(spec)}
    if not (actions and len(sound)):
        return []
    features = dataset_statistics(replace(sound, is_screened=True), workers, console, list(actions))["features"]
    ranges = []
    for key, spec in actions.items():
        names = dimension_names(spec)
        found = {
            name: [v if math.isfinite(v) else None for v in features[key][name][: len(names)]]
            for name in _RANGE_STATISTICS
        }
        ranges.append({"key": key, "names": names, "dimensions": len(features[key]["min"]), **found})
    return ranges
