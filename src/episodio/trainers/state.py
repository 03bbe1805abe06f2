"""The state vector: what the robot senses of itself, and so still has once it leaves the simulator."""

import re
from collections.abc import Iterator
from dataclasses import replace

from episodio.model.notes import Kind, Note
from episodio.model.schema import Field, Role, Schema
from episodio.model.view import View
from episodio.transforms import fields, vectors

PREVIOUS_ACTION, PRIVILEGED = "a previous action", "something that only a simulator knows"
_OWN_LABELS = ("state", "proprio")
_ACTIONS = {"action", "actions", "command", "commanded", "commands", "ctrl"}
_SIMULATED = {"object", "objects", "obj", "cube", "block", "goal", "target", "env", "environment", "sim", "privileged"}
_SIMULATED |= {"datagen", "physics"}
_ROBOT = {"joint", "joints", "qpos", "qvel", "eef", "ee", "tcp", "effector", "gripper", "robot", "agent", "proprio"}
_ROBOT |= {"hand", "arm", "finger", "fingers", "base", "effort", "torque", "force", "wrench", "cartesian", "state"}


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def observed_vectors(schema: Schema) -> dict[str, Field]:
    observed = sorted(schema.with_role(Role.OBSERVATION).items(), key=lambda item: item[1].label or item[0])
    return {key: s for key, s in observed if s.is_numeric and not s.image and len(s.shape) < 2 and 0 not in s.shape}


def state_key(schema: Schema) -> str | None:
    """The observation that is called the state. One that the user joined goes before a stored one."""
    named = {key: spec for key, spec in observed_vectors(schema).items() if spec.label in _OWN_LABELS}
    return min(named, key=lambda key: (bool(named[key].origin), _OWN_LABELS.index(named[key].label)), default=None)


def _unfit(name: str) -> str | None:
    words = _words(name)
    return PREVIOUS_ACTION if words & _ACTIONS else PRIVILEGED if words & _SIMULATED else None


def left_out(schema: Schema) -> dict[str, str]:
    """The observed vectors that are no part of the state, each with what it is taken for."""
    labels = {key: spec.label or key for key, spec in observed_vectors(schema).items()}
    reasons = {key: "an embedding" if "embedding" in label else _unfit(label) for key, label in labels.items()}
    # Objects go by any name, so where some fields are named for the robot's parts, only those are trusted.
    if any(_words(label) & _ROBOT for key, label in labels.items() if not reasons[key]):
        others = (key for key, label in labels.items() if not (reasons[key] or _words(label) & _ROBOT))
        reasons |= dict.fromkeys(others, "no part of the robot")
    return {key: reason for key, reason in reasons.items() if reason}


def with_state(view: View, name: str) -> View:
    """Under this name, if the observations give one."""
    schema = view.schema
    if key := state_key(schema):
        notes = [Note(Kind.INFO, "state", "", "the state vector is {parts}", parts=schema.origin_of(key))]
        notes += _doubts(key, schema.fields[key])
        for other in (k for k, s in observed_vectors(schema).items() if k != key and s.label == "state"):
            view = fields.rename(relabelled(view, other, "stored_state"), {other: f"{other}_stored"})
        return as_vector(fields.rename(relabelled(view, key, "state"), {key: name}), name).with_notes(*notes)
    reasons = left_out(schema)
    text = "taken for {reason}, and left out of the state (--join state=A+B chooses its parts)"
    for key, reason in reasons.items():
        view = view.with_notes(Note(Kind.INFO, "not-state", schema.origin_of(key), text, reason=reason))
    parts = [key for key in observed_vectors(schema) if key not in reasons]
    if not parts:
        return view
    said = Note(Kind.INFO, "state", "", "the state vector is {parts}", parts=" + ".join(map(schema.origin_of, parts)))
    return as_vector(gathered(view, parts, name, "state"), name).with_notes(said)


def _doubts(key: str, spec: Field) -> Iterator[Note]:
    """A stored state is used whole, though its elements may tell that an earlier join took in too much."""
    stems = {name.rpartition(".")[0] for name in spec.names or () if spec.origin and re.search(r"\.\d+$", name)}
    if unfit := sorted(filter(_unfit, stems)):
        text = "holds {parts}, which may be previous actions or a simulator's poses: --slice can take them out"
        yield Note(Kind.WARNING, "doubtful-state", spec.origin or key, text, parts=unfit)


def gathered(view: View, keys: list[str], name: str, label: str) -> View:
    """Observations as one, in which each remains a part."""
    if len(keys) == 1:
        return fields.rename(relabelled(view, keys[0], label), {keys[0]: name})
    specs = {key: view.schema.fields[key] for key in keys}
    view = vectors.join(view, keys, name, Role.OBSERVATION, label)
    parts = [spec.label or key for key, spec in specs.items() for _ in range((spec.fixed_shape or (1,))[0])]
    joined = view.schema.fields[name]
    dimensions = tuple(d._replace(part=d.part or part) for d, part in zip(joined.dimensions, parts, strict=True))
    return replace(view, schema=view.schema.with_fields({name: replace(joined, dimensions=dimensions)}))


def relabelled(view: View, key: str, label: str) -> View:
    return replace(view, schema=view.schema.with_fields({key: replace(view.schema.fields[key], label=label)}))


def as_vector(view: View, key: str) -> View:
    """Of floats."""
    spec = view.schema.fields[key]
    view = vectors.reshape(view, key, (1,)) if not spec.shape else view
    return view if spec.dtype in ("float32", "float64") else vectors.cast(view, key, "float32")
