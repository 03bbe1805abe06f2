"""Roles for formats that have only names and shapes to go by."""

import re
from dataclasses import replace
from typing import Literal

from episodio.model.schema import FLAGS, TEXT, Field, Role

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
    role = _ROLES.get(parts[0])
    if role in _GROUPS:
        rest = parts[2:] if len(parts) > 2 and parts[1] == "images" else parts[1:]
        unnamed = "" if role is Role.ACTION else "image" if spec.image else "state"
        return role, "/".join(rest) or unnamed
    is_one_number = spec.dtype != TEXT and spec.shape in ((), (1,))
    if role in (Role.REWARD, Role.DISCOUNT, *FLAGS) and len(parts) == 1 and is_one_number:
        return role, ""
    return None


def picture_layout(key: str, spec: Field) -> Literal["hwc", "chw", "hw"] | None:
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
    """Adds role, label and picture layout. `unnamed` is the role of numbers whose name says nothing."""
    spec = replace(spec, image=spec.image or picture_layout(key, spec))
    fallback = None if spec.dtype == TEXT or _BOOKKEEPING.match(key) else unnamed
    role, label = conventional_role(key, spec) or (fallback, key)
    return replace(spec, role=role, label=label)
