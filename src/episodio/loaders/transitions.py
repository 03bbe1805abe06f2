"""All steps in flat arrays, as offline RL libraries take them."""

from collections.abc import Sequence
from math import prod

import numpy as np

from episodio.model.episode import Ending, EpisodeData
from episodio.model.errors import UsageError, listing
from episodio.model.schema import Alignment, Role, Schema
from episodio.model.view import View
from episodio.transforms.alignment import next_observations, realign


def transition_arrays(view: View, rows: np.ndarray, observed: Sequence[str], with_next: bool) -> dict[str, np.ndarray]:
    """`rows` are the episodes' stored lengths. Row t of every array belongs to the step taken on observation t."""
    schema = view.schema
    actions = sorted(key for key, spec in schema.with_role(Role.ACTION).items() if spec.is_numeric)
    if not (actions and len(view)):
        raise UsageError(f"There are no transitions: this dataset has no {'action' if len(view) else 'episodes'}.")
    observed = _observed(schema, observed)
    total, at = int(np.maximum(0, rows - schema.alignment.extra_rows).sum()), 0
    arrays: dict[str, np.ndarray] = {}
    view = realign(view, Alignment.TRANSITIONS, keep_next=with_next)
    schema, later = view.schema, next_observations(view.schema)
    if with_next and (lacking := [key for key in observed if key not in later]):
        raise UsageError(f"This dataset does not hold {listing(lacking)} after each last action. Leave out with_next.")
    for episode in view:
        count = len(episode)
        last = np.arange(count) == count - 1
        part = {"observations": _observations(episode, schema, observed), "actions": _side_by_side(episode, actions)}
        if reward := schema.key_of(Role.REWARD):
            part["rewards"] = np.asarray(episode.columns[reward]).reshape(count)
        part["terminals"] = last & (episode.ending is Ending.TERMINATED)
        part["timeouts"] = last & ~part["terminals"]
        if with_next:
            part["next_observations"] = _observations(episode, schema, [later[key] for key in observed])
        for name, values in part.items():
            if name not in arrays:
                arrays[name] = np.empty((total, *values.shape[1:]), values.dtype)
            arrays[name][at : at + count] = values
        at += count
    if at != total:
        raise UsageError(f"The episodes had {total} steps when counted and {at} when read. Does map() use chance?")
    return arrays


def _observed(schema: Schema, chosen: Sequence[str]) -> list[str]:
    """By default the observations that are not images, in the order of their names, or else the one camera."""
    usable = {key: spec for key, spec in schema.with_role(Role.OBSERVATION).items() if spec.is_numeric}
    keys = list(chosen) or sorted(key for key, spec in usable.items() if not spec.image) or list(usable)
    specs = [schema.fields[key] for key in keys]
    if not keys or not all(spec.is_numeric for spec in specs) or (len(keys) > 1 and any(s.image for s in specs)):
        raise UsageError(
            f"The observation is one camera, or arrays of numbers. Choose observation= from: {listing(usable, 30)}."
        )
    return keys


def _observations(episode: EpisodeData, schema: Schema, keys: Sequence[str]) -> np.ndarray:
    """Images have their channels first, as d3rlpy wants."""
    layout = schema.fields[keys[0]].image
    if not layout:
        return _side_by_side(episode, keys)
    frames = np.asarray(episode.columns[keys[0]])
    return frames[:, None] if layout == "hw" else np.moveaxis(frames, 3, 1) if layout == "hwc" else frames


def _side_by_side(episode: EpisodeData, keys: Sequence[str]) -> np.ndarray:
    columns = [episode.columns[key] for key in keys]
    return np.concatenate([np.asarray(c).reshape(len(c), prod(c.shape[1:])) for c in columns], axis=1)
