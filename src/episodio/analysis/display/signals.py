"""The numbers of an episode that are worth a plot: action, state and reward."""

from math import prod
from typing import NamedTuple

import numpy as np

from episodio.analysis.statistics import is_measurable
from episodio.model.columns import windows
from episodio.model.episode import Episode
from episodio.model.schema import ACTION_SIDE, Field, Role, Schema

MOST_DIMENSIONS = 64
_MOST_FIELDS_A_ROLE = 6


class Signal(NamedTuple):
    key: str
    names: list[str]  # Of the dimensions that are shown.
    dimensions: int  # Of the field.
    values: np.ndarray  # Rows by shown dimensions, float32; NaN where a row holds only a filler.


def is_plottable(spec: Field) -> bool:
    return is_measurable(spec) and not spec.image


def shown_signals(schema: Schema) -> list[str]:
    def having(role: Role | None) -> list[str]:
        keys = [key for key, spec in schema.with_role(role).items() if is_plottable(spec)]
        return sorted(keys, key=lambda key: key.count("/"))[:_MOST_FIELDS_A_ROLE]  # Deep groups hold the detail.

    # robomimic's "states", for one, has no role.
    unnamed = [key for key in having(None) if schema.fields[key].shape not in ((), (1,))]
    return [*having(Role.ACTION), *having(Role.REWARD), *(having(Role.OBSERVATION) or unnamed)] or having(None)


def crowded_out(schema: Schema) -> list[str]:
    """Action and state fields beyond the few that are shown."""
    shown, wanted = shown_signals(schema), schema.with_role(Role.ACTION, Role.OBSERVATION)
    return [key for key, spec in wanted.items() if is_plottable(spec) and key not in shown]


def dimension_names(spec: Field) -> list[str]:
    count = prod(spec.fixed_shape)
    names = spec.names if spec.names and len(spec.names) == count else range(count)
    return [str(name) for name in names[:MOST_DIMENSIONS]]


def signals_of(episode: Episode, schema: Schema, rows: np.ndarray) -> list[Signal]:
    real = range(len(episode))[schema.alignment.transition_rows]
    signals = []
    for key in shown_signals(schema):
        spec, parts = schema.fields[key], windows(episode.columns[key][rows])
        with np.errstate(over="ignore"):
            values = np.concatenate([part.reshape(len(part), -1)[:, :MOST_DIMENSIONS].astype("<f4") for part in parts])
        if spec.role in ACTION_SIDE:
            values[(rows < real.start) | (rows >= real.stop)] = np.nan
        signals.append(Signal(key, dimension_names(spec), prod(spec.fixed_shape), values))
    return signals
