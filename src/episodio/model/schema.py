"""What every episode of a dataset holds, and what the names of its fields tell."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from episodio.model.notes import Note

# Text is an object array of str. Bytes that are not UTF-8 survive in it as surrogate escapes.
TEXT = "string"
# Values of a type that the model lacks, such as bytes or records. They travel as Python objects, and never become text.
OPAQUE = "object"
TRAINER = "trainer"  # A schema's hint: the one that the dataset is being written for.
MIX = "mix"  # In the metadata, the record of its sources. As a hint, it marks a field that is the same in each row.
NUMBER_TYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("uint", "int") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)


class Role(StrEnum):
    OBSERVATION = "observation"
    NEXT_OBSERVATION = "next_observation"
    ACTION = "action"
    REWARD = "reward"
    DISCOUNT = "discount"
    TASK = "task"
    FIRST = "first"
    LAST = "last"
    TERMINAL = "terminal"
    TIMEOUT = "timeout"
    TIME = "time"


ACTION_SIDE = (Role.ACTION, Role.REWARD, Role.DISCOUNT)
END_FLAGS = (Role.LAST, Role.TERMINAL, Role.TIMEOUT)
FLAGS = (Role.FIRST, *END_FLAGS)
INCIDENTAL = (None, Role.TIME)  # Recorded with the observation, and not trained on.


class Alignment(StrEnum):
    """How an episode of N actions lies in rows."""

    TRANSITIONS = "transitions"  # N rows of o[t] a[t] r[t].
    FINAL_ROW = "final-row"  # The same, then o[N] with a filler action and reward.
    ARRIVAL = "arrival"  # N+1 rows of o[t] a[t-1] r[t-1]; row 0 has the filler.

    @property
    def extra_rows(self) -> int:
        """Those beyond one for each action."""
        return int(self is not Alignment.TRANSITIONS)

    @property
    def transition_rows(self) -> slice:
        """The rows whose action and reward are real."""
        return {"transitions": slice(None), "final-row": slice(None, -1), "arrival": slice(1, None)}[self.value]


class Dimension(NamedTuple):
    """One element of a vector."""

    name: str = ""
    part: str = ""  # Such as "left_arm".
    unit: str = ""


def dimensions_named(names: Sequence[str] | None, shape: Sequence[int | None]) -> tuple[Dimension, ...]:
    """None unless there is a name for each element."""
    return tuple(map(Dimension, names)) if names and len(names) == prod(size or 0 for size in shape) else ()


@dataclass(frozen=True)
class Field:
    """One value of a step, or of an episode. None in a shape is a size that varies; such a column holds objects."""

    dtype: str
    shape: tuple[int | None, ...] = ()
    role: Role | None = None
    label: str = ""  # The name within its role, free of any format's prefix: "wrist" in "observation/wrist".
    image: Literal["hwc", "chw", "hw"] | None = None
    encoding: str | None = None  # How the frames are stored now: "jpeg", "png", "video", ... None is pixels.
    swapped: bool = False  # The encoded frames have red and blue exchanged, so their bytes cannot be copied.
    lossy: bool = False  # The pixels have been through a lossy codec.
    modality: Literal["rgb", "depth", "mask"] | None = None  # Of an image. It is set on reading, and outlives a name.
    dimensions: tuple[Dimension, ...] = ()  # One for each element, or none.
    description: str = ""
    origins: tuple[str, ...] = ()  # The key in each source; none for a field that was made on the way.
    hints: Mapping[str, Any] = field(default_factory=dict)  # By format name: how that format had stored it.

    def __post_init__(self) -> None:
        assert len(self.dimensions) in (0, prod(self.fixed_shape)), f"{self} has {len(self.dimensions)} dimensions"

    @property
    def names(self) -> tuple[str, ...] | None:
        names = tuple(dimension.name for dimension in self.dimensions)
        return names if any(names) else None

    @property
    def origin(self) -> str:
        return next(filter(None, self.origins), "")

    @cached_property
    def is_ragged(self) -> bool:
        """Whether its values share no shape."""
        return None in self.shape or self.dtype == OPAQUE

    @cached_property
    def is_numeric(self) -> bool:
        """Whether a column of it is one plain array."""
        return self.dtype != TEXT and not self.is_ragged

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        return tuple(size or 0 for size in self.shape)

    @cached_property
    def row_bytes(self) -> int:
        return prod(self.fixed_shape) * np.dtype(self.dtype).itemsize if self.is_numeric else 64

    @property
    def channels(self) -> int | None:
        return {"hwc": self.shape[-1:], "chw": self.shape[:1]}.get(self.image or "", (1,))[0]

    def recomputed(self, **changes: Any) -> "Field":
        """The field after its values were changed, when the way it was stored no longer applies."""
        if prod(size or 0 for size in changes.get("shape", self.shape)) != len(self.dimensions):
            changes = {"dimensions": (), **changes}
        return replace(self, **{"encoding": None, "swapped": False, "hints": {}, **changes})

    def hinted(self, format: str, hint: Any) -> "Field":
        return replace(self, hints={**self.hints, format: hint})

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class Schema:
    """Keys are flat, with "/" for nesting."""

    fields: Mapping[str, Field]
    attributes: Mapping[str, Field] = field(default_factory=dict)  # One value an episode.
    alignment: Alignment = Alignment.TRANSITIONS
    alignment_guessed: bool = False
    format: str = ""  # Whose naming the keys follow.
    fps: float | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)  # One value a dataset: text, numbers, arrays, JSON.
    hints: Mapping[str, Any] = field(default_factory=dict)  # By format name, as on a field.

    def with_role(self, *roles: Role | None) -> dict[str, Field]:
        return {key: spec for key, spec in self.fields.items() if spec.role in roles}

    def role_of(self, key: str) -> Role | None:
        return self.fields[key].role if key in self.fields else None

    def key_of(self, role: Role) -> str | None:
        return next(iter(self.with_role(role)), None)

    @property
    def task_key(self) -> str | None:
        """The instruction at each step, or else the episode's."""
        return self.key_of(Role.TASK) or next((k for k, s in self.attributes.items() if s.role is Role.TASK), None)

    def cameras(self) -> dict[str, Field]:
        return {key: spec for key, spec in self.fields.items() if spec.image}

    def origin_of(self, key: str) -> str:
        return (self.fields.get(key) or self.attributes[key]).origin or key

    def notes(self, note: Note, keys: Collection[str]) -> list[Note]:
        return [note.about(spec.origin or key) for key, spec in self.fields.items() if key in keys]

    @cached_property
    def row_bytes(self) -> int:
        return sum(spec.row_bytes for spec in self.fields.values())

    def with_fields(self, changed: Mapping[str, Field]) -> "Schema":
        return replace(self, fields={**self.fields, **changed})


def dtype_name(dtype: np.dtype) -> str:
    return TEXT if dtype.kind in "OSUT" else dtype.name


@cache
def array_dtype(name: str) -> np.dtype:
    return np.dtype(object if name == TEXT else name)


_NAMES = {
    Role.OBSERVATION: "observation observations obs",
    Role.NEXT_OBSERVATION: "next_observation next_observations next_obs",
    Role.ACTION: "action actions",
    Role.REWARD: "reward rewards",
    Role.DISCOUNT: "discount discounts",
    Role.TASK: "language_instruction natural_language_instruction instruction task",
    Role.FIRST: "is_first",
    Role.LAST: "is_last",
    Role.TERMINAL: "is_terminal terminal terminals terminated terminations",
    Role.TIMEOUT: "timeout timeouts truncated truncations",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_GROUPS = (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION)
_BOOKKEEPING = re.compile(r"(infos?/|log[_/]|(time|timestamp|done|dones|success|step_type|index)$|.*_index$)")


def conventional_role(key: str, spec: Field) -> tuple[Role, str] | None:
    """The role and label that a name stands for throughout the field, if any."""
    parts = re.split(r"[/.]", key)
    if spec.dtype == TEXT and not spec.shape and _ROLES.get(parts[-1]) is Role.TASK:
        return Role.TASK, ""
    if key == "next.reward":
        parts = ["reward"]
    if parts[0] == "state" and spec.dtype != TEXT:
        return Role.OBSERVATION, key
    role = _ROLES.get(parts[0])
    if role in _GROUPS:
        rest = parts[2:] if len(parts) > 2 and parts[1] == "images" else parts[1:]
        unnamed = "" if role is Role.ACTION else "image" if spec.image else "state"
        return role, "/".join(rest) or unnamed
    is_one_number = spec.dtype != TEXT and spec.shape in ((), (1,))
    if role in (Role.REWARD, Role.DISCOUNT, *FLAGS) and len(parts) == 1 and is_one_number:
        return role, ""
    return None


def image_layout(key: str, spec: Field) -> Literal["hwc", "chw", "hw"] | None:
    if not spec.is_numeric or spec.dtype == "bool":
        return None
    shape = spec.fixed_shape
    named = re.search(r"image|img|rgb|depth|pixel|cam", key.lower()) is not None
    if len(shape) == 3 and (named or spec.dtype == "uint8"):
        if shape[2] in (1, 3, 4) and min(shape[:2]) > (1 if named else 4):
            return "hwc"
        if (shape[0] == 1 or shape[0] % 3 == 0) and shape[0] <= 24 and min(shape[1:]) > 4:
            return "chw"
    if len(shape) == 2 and min(shape) > 4 and ("depth" in key.lower() or (named and spec.dtype == "uint8")):
        return "hw"
    return None


def infer_field(key: str, spec: Field, unnamed: Role | None = Role.OBSERVATION) -> Field:
    """Adds role, label and image layout. `unnamed` is the role of numbers whose name says nothing."""
    spec = replace(spec, image=spec.image or image_layout(key, spec))
    fallback = None if spec.dtype == TEXT or _BOOKKEEPING.match(key) else unnamed
    role, label = conventional_role(key, spec) or (fallback, key)
    return replace(spec, role=role, label=label)


def is_clock(key: str, spec: Field) -> bool:
    return (
        spec.is_numeric and spec.shape in ((), (1,)) and re.fullmatch(r"(.*[/.])?(time|timestamps?)", key) is not None
    )


def with_meaning(key: str, spec: Field) -> Field:
    """Adds what a name tells in any format: an image's modality, and that a field without a role is a clock."""
    if not spec.image:
        return replace(spec, role=Role.TIME) if spec.role is None and is_clock(key, spec) else spec
    if "depth" in key.lower():
        return replace(spec, modality="depth")
    if re.search("mask|segment", key.lower()):
        return replace(spec, modality="mask")
    return replace(spec, modality=spec.modality or ("depth" if spec.channels == 1 and spec.dtype != "uint8" else "rgb"))


def with_meanings(fields: Mapping[str, Field]) -> dict[str, Field]:
    """A bare `state` gives way to an observation of that name in its group."""
    grouped = {spec.label for key, spec in fields.items() if spec.role is Role.OBSERVATION and key != spec.label}
    outranked = [key for key, spec in fields.items() if spec.role is Role.OBSERVATION and key == spec.label in grouped]
    return {
        key: with_meaning(key, replace(spec, role=None) if key in outranked else spec) for key, spec in fields.items()
    }
