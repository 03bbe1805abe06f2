"""Normalisation statistics of a dataset, and the file in which OpenVLA and Octo take them."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.analysis.folding import in_order
from episodio.engine.progress import Console
from episodio.engine.side_files import side_file
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.errors import DataError, UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, FLAGS, Field, Role, Schema
from episodio.model.statistics import QUANTILES, Summary
from episodio.model.view import View
from episodio.transforms.fields import matching

STATISTICS_VERSION = 1
_WIDEST = 4096  # Dimensions of a field that is summed up unasked.


def is_measurable(spec: Field) -> bool:
    return spec.is_numeric and np.dtype(spec.dtype).kind in "biuf" and 0 not in spec.shape


def _dimensions(spec: Field) -> int:
    return (spec.channels or 1) if spec.image else prod(spec.fixed_shape)


def default_fields(schema: Schema) -> list[str]:
    return [
        key
        for key, spec in schema.fields.items()
        if is_measurable(spec) and not spec.image and spec.role not in FLAGS and _dimensions(spec) <= _WIDEST
    ]


def named_fields(schema: Schema, patterns: Sequence[str]) -> list[str]:
    keys = [key for key in matching(schema, patterns) if key in schema.fields and is_measurable(schema.fields[key])]
    if not keys:
        raise UsageError(f"No field of numbers for each step matches {listing(patterns)}. `episodio info` lists them.")
    return keys


def summarise_fields(
    view: View, keys: Collection[str], workers: Workers, console: Console
) -> tuple[dict[str, Summary], int]:
    """A summary of each field, with pictures by channel and without filler rows, and the number of real steps."""
    totals, steps = _empty(view.schema, keys), 0
    for summaries, count in in_order([view], partial(_summarise, tuple(keys)), workers, console, "summing up"):
        steps += count
        for key, summary in summaries.items():
            totals[key].merge(summary)
    return totals, steps


def _empty(schema: Schema, keys: Collection[str]) -> dict[str, Summary]:
    return {key: Summary(_dimensions(schema.fields[key])) for key in keys}


def _summarise(keys: Sequence[str], view: View) -> tuple[dict[str, Summary], int]:
    summaries, real, steps = _empty(view.schema, keys), view.schema.alignment.transition_rows, 0
    for episode in view:
        steps += len(range(len(episode))[real])
        for key, summary in summaries.items():
            spec, column = view.schema.fields[key], episode.columns[key]
            for window in windows(column[real] if spec.role in ACTION_SIDE else column):
                values = np.moveaxis(window, 1, -1) if spec.image == "chw" else window
                summary.add(values.reshape(-1, summary.dimensions))
    return summaries, steps


def dataset_statistics(
    view: View, workers: Workers, console: Console, keys: Sequence[str] | None = None
) -> dict[str, Any]:
    """As `episodio stats --json` prints them."""
    view.require_sound()
    summaries, steps = summarise_fields(view, default_fields(view.schema) if keys is None else keys, workers, console)
    for key, summary in summaries.items():
        if unfit := int((summary.rows - summary.count).sum()):
            console.tell([Note(Kind.WARNING, key, f"{unfit} values are NaN or infinite, and are left out")])
    features = {key: _described(view.schema.fields[key], summary) for key, summary in summaries.items()}
    counts = {"episodes": len(view), "transitions": steps}
    return {"statistics_version": STATISTICS_VERSION, **counts, "features": features}


def _described(spec: Field, summary: Summary) -> dict[str, Any]:
    values = {name: getattr(summary, name) for name in ("mean", "std", "min", "max")}
    values |= zip(QUANTILES, summary.quantiles(list(QUANTILES.values())), strict=True)
    return {
        "role": spec.role and spec.role.value,
        "names": list(spec.names) if spec.names and len(spec.names) == summary.dimensions else None,
        "count": summary.count.astype(np.int64).tolist(),
        **{name: array.tolist() for name, array in values.items()},
        "rank_error": summary.rank_error,
    }


def trainer_fields(schema: Schema, action: Sequence[str], proprio: Sequence[str]) -> dict[str, list[str]]:
    """The fields that lie side by side in each of the trainers' two vectors."""
    usable = {key: schema.fields[key] for key in sorted(default_fields(schema))}
    actions = [key for key, spec in usable.items() if spec.role is Role.ACTION]
    observed = {key: spec.label for key, spec in usable.items() if spec.role is Role.OBSERVATION}
    states = [key for label in ("proprio", "state") for key in observed if observed[key] == label][:1]
    if not (action or actions):
        raise UsageError("The statistics file needs an action, and this dataset has none. Name one with --action.")
    return {
        "action": named_fields(schema, action) if action else actions,
        "proprio": named_fields(schema, proprio) if proprio else states or list(observed),
    }


def save_for_trainers(
    statistics: Mapping[str, Any], vectors: Mapping[str, list[str]], path: Path, view: View, overwrite: bool
) -> None:
    features, content = statistics["features"], {}
    # Octo reads p01 and p99, and OpenVLA q01 and q99.
    names = {name: name for name in ("mean", "std", "min", "max", "q01", "q99")} | {"p01": "q01", "p99": "q99"}
    for vector, keys in vectors.items():
        if empty := [key for key in keys if not np.isfinite(features[key]["std"]).all()]:
            raise DataError(f"field {empty[0]} has a dimension with no finite statistics.", view.sources[0].reader.path)
        content[vector] = {name: [v for key in keys for v in features[key][ours]] for name, ours in names.items()}
    if not vectors["proprio"]:  # OpenVLA expects zeros in the action's shape.
        content["proprio"] = {name: [0.0] * len(values) for name, values in content["action"].items()}
    counts = {"num_transitions": statistics["transitions"], "num_trajectories": statistics["episodes"]}
    with side_file(path, view, overwrite) as pending:
        pending.write_text(json.dumps({**content, **counts, "statistics_version": STATISTICS_VERSION}, indent=2) + "\n")
