"""What every episode of a dataset holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property
from math import prod
from typing import Any, Literal

import numpy as np

# Text is an object array of str. Bytes that are not UTF-8 survive in it as surrogate escapes.
TEXT = "string"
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


ACTION_SIDE = (Role.ACTION, Role.REWARD, Role.DISCOUNT)
END_FLAGS = (Role.LAST, Role.TERMINAL, Role.TIMEOUT)
FLAGS = (Role.FIRST, *END_FLAGS)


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
    names: tuple[str, ...] | None = None  # Of a vector's elements.
    description: str = ""
    origin: str = ""  # The key in the source; empty for a field that was made on the way.
    hints: Mapping[str, Any] = field(default_factory=dict)  # By format name: how that format had stored it.

    @cached_property
    def is_ragged(self) -> bool:
        return None in self.shape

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

    def key_of(self, role: Role) -> str | None:
        return next(iter(self.with_role(role)), None)

    def cameras(self) -> dict[str, Field]:
        return {key: spec for key, spec in self.fields.items() if spec.image}

    def origin_of(self, key: str) -> str:
        return (self.fields.get(key) or self.attributes[key]).origin or key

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
