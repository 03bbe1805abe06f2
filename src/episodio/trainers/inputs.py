"""Finding and arranging what a policy is trained on: cameras, an action and an instruction."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from episodio.formats.base import adapt
from episodio.model.episode import EpisodeData
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Alignment, Field, Role, Schema
from episodio.model.view import View
from episodio.trainers.state import as_vector, relabelled, with_state
from episodio.transforms import defaults, fields, vectors
from episodio.transforms.alignment import realign

WRIST = re.compile(r"wrist|hand|gripper", re.IGNORECASE)
_MAIN = re.compile(r"^(image|rgb)$|agentview|primary|front|high|top|head|ego|base|exterior", re.IGNORECASE)


def for_imitation(view: View, state: str, action: str) -> View:
    """Rows of an observation and the action taken on it, since these trainers would learn from a row of filler."""
    view = realign(defaults.plain_scalars(view), Alignment.TRANSITIONS)
    why = Note(Kind.LOSS, "dropped", "", "dropped: the trainer has no use for next observations")
    view = adapt.colour_as_bytes(fields.drop(view, view.schema.with_role(Role.NEXT_OBSERVATION), why))
    view = with_action(with_state(view, state), action)
    if action_key(view.schema):
        view = as_vector(vectors.reshape(view, action, (width(view.schema, action),)), action)
    return adapt.channels_last(view, colour_cameras(view.schema))


def action_parts(schema: Schema) -> list[str]:
    """A field that is the whole action goes before its named parts."""
    parts = {key: spec for key, spec in sorted(schema.with_role(Role.ACTION).items()) if spec.is_numeric}
    return [key for key, spec in parts.items() if not spec.label][:1] or list(parts)


def action_key(schema: Schema) -> str | None:
    return parts[0] if len(parts := action_parts(schema)) == 1 else None


def with_action(view: View, name: str) -> View:
    parts = action_parts(view.schema)
    view = set_aside(view, view.schema.with_role(Role.ACTION).keys() - set(parts))
    if len(parts) > 1:
        text = "the action is {parts}, in the order of their names (--join action=A+B chooses another)"
        note = Note(Kind.INFO, "action-order", "", text, parts=" + ".join(map(view.schema.origin_of, parts)))
        return vectors.join(view, parts, name, Role.ACTION).with_notes(note)
    return fields.rename(relabelled(view, parts[0], ""), {parts[0]: name}) if parts else view


def set_aside(view: View, keys: Collection[str]) -> View:
    """They stay, under names that no trainer takes for an input."""
    specs = {key: spec for key, spec in view.schema.fields.items() if key in keys}
    view = replace(view, schema=view.schema.with_fields({key: replace(s, role=None) for key, s in specs.items()}))
    return fields.rename(view, {key: f"extra/{key}" for key in specs})


def width(schema: Schema, key: str) -> int:
    return prod(schema.fields[key].fixed_shape)


def colour_cameras(schema: Schema) -> list[str]:
    """The main view first, then other fixed ones, then those on a wrist."""
    found = {
        key: spec.label or key
        for key, spec in schema.with_role(Role.OBSERVATION).items()
        if spec.image and (spec.modality, spec.dtype, spec.channels) == ("rgb", "uint8", 3)
    }
    return sorted(found, key=lambda key: (bool(WRIST.search(found[key])), not _MAIN.search(found[key]), found[key]))


def main_and_wrist(schema: Schema) -> tuple[list[str], list[str]]:
    """The first colour camera counts as the main one, wherever it is."""
    cameras = colour_cameras(schema)
    on_wrist = [key for key in cameras[1:] if WRIST.search(schema.fields[key].label or key)]
    return [key for key in cameras if key not in on_wrist], on_wrist


def instructions(key: str, episode: EpisodeData) -> np.ndarray:
    """One for each step."""
    if key in episode.attributes:
        return np.full(len(episode), episode.attributes[key], object)
    return np.asarray(episode.columns[key], object)


def with_instruction(view: View, name: str) -> View:
    """At each step, and under this name."""
    key = view.schema.task_key
    if key is None or key in view.schema.fields:
        return fields.rename(view, {key: name}) if key else view
    note = Note(Kind.INFO, "added", name, "the episode's {key}, at each step", key=key)
    view = fields.add_column(view, name, Field(TEXT, role=Role.TASK), partial(instructions, key), note)
    return view.described(attributes={**view.schema.attributes, key: replace(view.schema.attributes[key], role=None)})
