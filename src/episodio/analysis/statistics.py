"""Normalisation statistics of a dataset, and the file in which OpenVLA and Octo take them."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.engine.destination import side_file
from episodio.engine.progress import Console
from episodio.engine.scan import in_order, scan
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, FLAGS, Field, Role, Schema
from episodio.model.sketch import QUANTILES, RunningStats
from episodio.model.view import View
from episodio.transforms.fields import full_key, matching
from episodio.transforms.mix import SOURCE_INDEX, mixed_sources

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
) -> tuple[dict[str, RunningStats], int]:
    """A summary of each field, with images by channel and without filler rows, and the number of real steps."""
    totals, steps = _empty(view.schema, keys), 0
    for summaries, count in in_order([view], partial(_summarise, tuple(keys)), workers, console, "summing up"):
        steps += count
        for key, summary in summaries.items():
            totals[key].merge(summary)
    return totals, steps


def _empty(schema: Schema, keys: Collection[str]) -> dict[str, RunningStats]:
    return {key: RunningStats(_dimensions(schema.fields[key])) for key in keys}


def _summarise(keys: Sequence[str], view: View) -> tuple[dict[str, RunningStats], int]:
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
    view.require_valid()
    summaries, steps = summarise_fields(view, default_fields(view.schema) if keys is None else keys, workers, console)
    for key, summary in summaries.items():
        if unfit := int((summary.rows - summary.count).sum()):
            text = "{count} values are NaN or infinite, and are left out"
            console.log_notes([Note(Kind.WARNING, "not-finite", key, text, count=unfit)])
    features = {key: _described(view.schema.fields[key], summary) for key, summary in summaries.items()}
    counts = {"episodes": len(view), "transitions": steps}
    return {"statistics_version": STATISTICS_VERSION, **counts, "features": features}


def source_statistics(
    view: View, workers: Workers, console: Console, keys: Sequence[str] | None = None
) -> dict[str, Any]:
    """Of each source of a mix that still has episodes, by its name. Empty for any other dataset."""
    sources, schema = mixed_sources(view.schema), view.schema
    if not sources or (index := full_key(schema, SOURCE_INDEX)) not in schema.fields:
        return {}
    if SOURCE_INDEX in schema.hints:  # The mix is being made, so the table tells.
        numbers = np.array(schema.hints[SOURCE_INDEX])[view.table.columns["source"]]
    else:
        numbers = np.array(scan(view, partial(_first_value, str(index)), workers, console, "scanning"))
    keys = [key for key in (default_fields(schema) if keys is None else keys) if key != index]
    return {
        source["name"]: dataset_statistics(view.select(own), workers, console, keys)
        for number, source in enumerate(sources)
        if len(own := np.flatnonzero(numbers == number))
    }


def _first_value(key: str, episode: EpisodeData) -> int:
    return int(np.asarray(episode.columns[key][:1]).flat[0]) if len(episode) else -1


def _described(spec: Field, summary: RunningStats) -> dict[str, Any]:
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
    text = trainer_statistics(statistics, vectors, view)
    with side_file(path, view, overwrite) as pending:
        pending.write_text(text)


def trainer_statistics(statistics: Mapping[str, Any], vectors: Mapping[str, list[str]], view: View) -> str:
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
    return json.dumps({**content, **counts, "statistics_version": STATISTICS_VERSION}, indent=2) + "\n"
