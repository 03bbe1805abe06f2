"""Comparing the statistics that a dataset stores with its data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from episodio.analysis.statistics import is_measurable, summarise_fields
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.formats.base.reader import stored_reader
from episodio.model.errors import catch_data_error, parsing_metadata
from episodio.model.schema import Schema
from episodio.model.sketch import RunningStats
from episodio.model.view import View
from episodio.storage.files import has_suffix, read_json

_MOMENTS = ("mean", "std", "min", "max")


def stale_statistics(view: View, workers: Workers, console: Console) -> Iterator[tuple[str, str]]:
    """The field, if it is one field, and what is wrong."""
    yield from (("", problem) for problem in _stale_caches(view))
    reader = stored_reader(view)
    with catch_data_error() as damage, parsing_metadata(f"the statistics in {reader.path}"):
        stored = _stored_moments(reader.stored_statistics(), view.schema)
    if damage.error:
        yield "", str(damage.error)
        return
    for key, summary in summarise_fields(view, stored, workers, console)[0].items() if stored else ():
        if problem := _disagreement(stored[key], summary):
            advice = "Converting renews them, as does `episodio repair`."
            yield key, f"the stored statistics of {key} do not fit its values: {problem}. {advice}"


def _stored_moments(stored: Mapping[str, Any], schema: Schema) -> dict[str, dict[str, np.ndarray]]:
    """Of scalars and vectors. Those of images come from a sample, and LeRobot's quantiles are not true ones."""
    return {
        key: {name: np.array(stored[key][name], np.float64).ravel() for name in _MOMENTS if name in stored[key]}
        for key, spec in schema.fields.items()
        if key in stored and is_measurable(spec) and len(spec.shape) < 2
    }


def _disagreement(stored: Mapping[str, np.ndarray], summary: RunningStats) -> str | None:
    # Wide enough for sums in float32.
    allowed = 1e-3 * (summary.max - summary.min) + 1e-3 * np.abs(summary.mean) + 1e-6
    for name, theirs in stored.items():
        ours = getattr(summary, name)
        if len(theirs) != len(ours):
            return f"{name} has {len(theirs)} dimensions, not {len(ours)}"
        if len(wrong := np.flatnonzero(~(np.abs(ours - theirs) <= allowed) & (summary.count == summary.rows))):
            return f"the {name} of dimension {wrong[0]} is {ours[wrong[0]]:.6g}, not {theirs[wrong[0]]:.6g}"
    return None


def _stale_caches(view: View) -> Iterator[str]:
    """Octo and OpenVLA measure after the user's own transforms, so only the episode count can be judged."""
    reader = stored_reader(view)
    for file in reader.derived_files(reader.path):
        with catch_data_error() as damage:
            stored = read_json(file) if has_suffix(file, ".json") else None
        if damage.error:
            yield str(damage.error)
            continue
        if isinstance(stored, dict) and (count := stored.get("num_trajectories", len(view))) != len(view):
            yield f"{file} describes {count} episodes, but the dataset has {len(view)}. Delete the file."
