"""Which lines share a plot: those of one part of the robot, each action with the state that it commands."""

import re
from collections.abc import Iterator
from math import ceil, prod
from typing import Any

from episodio.model.schema import Field, Role, Schema
from episodio.viewer.episode import dimension_names, shown_signals

_COLOURS = 10  # In page.css.
_LIMBS = {
    **dict.fromkeys(("shoulder", "elbow", "forearm", "wrist"), "arm"),
    **dict.fromkeys(("hip", "knee", "ankle", "thigh", "calf"), "leg"),
    **dict.fromkeys(("thumb", "index", "middle", "ring", "little", "pinky", "finger"), "hand"),
}
_POSITIONS = re.compile(r"(.*[/._])?(states?|qpos|pos|positions?|joints|proprio)", re.IGNORECASE)
_JOINED = re.compile(r"^[^.]+\.(?=\D{3})")

Part = tuple[str, list[int]]  # A title, and dimensions.


def plot_groups(schema: Schema) -> list[dict[str, Any]]:
    """Each has a part's title, the names of its lines, and one or two fields with the dimension for each line."""
    specs = {key: schema.fields[key] for key in shown_signals(schema)}
    states = sorted(
        (k for k, s in specs.items() if s.role is Role.OBSERVATION), key=lambda k: not _is_position(specs[k])
    )
    taken: dict[str, set[int]] = {key: set() for key in specs}
    groups = []
    for key, spec in specs.items():  # Actions come first.
        names = dimension_names(spec)
        for title, part in _commanding_parts(spec, [specs[state] for state in states]):
            if not (dimensions := [at for at in part if at not in taken[key]]):
                continue
            fields = [{"key": key, "dimensions": dimensions}]
            for state in states if spec.role is Role.ACTION else ():
                if (partners := _partners(spec, dimensions, specs[state])) and taken[state].isdisjoint(partners):
                    taken[state].update(partners)
                    fields.append({"key": state, "dimensions": partners})
                    break
            shown = [names[at] for at in dimensions] if spec.names or len(names) > 1 else [""]
            groups.append({"part": title, "names": shown, "fields": fields})
    return groups


def _is_position(spec: Field) -> bool:
    return _POSITIONS.fullmatch(spec.label) is not None


def _namesakes(action: Field, state: Field) -> dict[int, int]:
    """A join puts the field's name in front, so arm.elbow is elbow. An axis alone, as in speed.x, tells too little."""
    if not (action.names and state.names):
        return {}
    theirs = dimension_names(state)
    ours = [name if name in theirs else _JOINED.sub("", name) for name in dimension_names(action)]
    return {at: theirs.index(name) for at, name in enumerate(ours) if ours.count(name) == theirs.count(name) == 1}


def _commanding_parts(spec: Field, states: list[Field]) -> Iterator[Part]:
    """Where most of an action's lines have a namesake in a state, the few that have none go apart."""
    named = max((_namesakes(spec, state) for state in states if spec.role is Role.ACTION), key=len, default={})
    for title, part in _parts(spec):
        others = [at for at in part if at not in named]
        if 0 < 2 * len(others) < len(part):
            yield title, [at for at in part if at in named]
            yield f"{title} other".lstrip(), others
        else:
            yield title, part


def _partners(action: Field, dimensions: list[int], state: Field) -> list[int] | None:
    """The state's dimensions that these of the action command: by name, by part, or else by place."""
    namesakes, theirs = _namesakes(action, state), dimension_names(state)
    if all(at in namesakes for at in dimensions):
        return [namesakes[at] for at in dimensions]
    if action.dimensions and (part := action.dimensions[dimensions[0]].part):
        own, other = ([at for at, d in enumerate(s.dimensions) if d.part == part] for s in (action, state))
        if len(own) == len(other) and other[-1] < len(theirs):
            return [other[own.index(at)] for at in dimensions]
    is_alike = prod(action.fixed_shape) == prod(state.fixed_shape) and not (action.names and state.names)
    return dimensions if is_alike and not action.label and _is_position(state) else None


def _parts(spec: Field) -> Iterator[Part]:
    names = dimension_names(spec)
    declared: dict[str, list[int]] = {}
    for at in range(len(names)):
        declared.setdefault(spec.dimensions[at].part if spec.dimensions else "", []).append(at)
    words = [_words(name) for name in names]
    for part, dimensions in declared.items():
        yield from _runs(part, dimensions) if part else _by_words([], dimensions, words)


def _words(name: str) -> list[str]:
    """kLeftWristRoll is left, arm, roll."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", re.sub(r"^k(?=[A-Z])", "", name))
    return [_LIMBS.get(word.lower(), word.lower()) for word in found]


def _by_words(stem: list[str], dimensions: list[int], words: list[list[str]]) -> Iterator[Part]:
    """Splits by the names' next word, until there is a colour for each line."""
    branches: dict[str, list[int]] = {}
    for at in dimensions if len(dimensions) > _COLOURS and len(stem) < 8 else ():
        branches.setdefault("".join(words[at][len(stem) :][:1]), []).append(at)
    branches = {word: some for word, some in branches.items() if word and len(some) > 1}
    for word, some in branches.items():
        yield from _by_words([*stem, word], some, words)
    placed = {at for some in branches.values() for at in some}
    yield from _runs(" ".join([*stem, "other"] if branches else stem), [at for at in dimensions if at not in placed])


def _runs(title: str, dimensions: list[int]) -> Iterator[Part]:
    if len(dimensions) <= _COLOURS:
        yield from [(title, dimensions)] if dimensions else []
        return
    size = ceil(len(dimensions) / ceil(len(dimensions) / 8))
    for start in range(0, len(dimensions), size):
        run = dimensions[start : start + size]
        yield f"{title} {run[0]} to {run[-1]}".lstrip(), run
