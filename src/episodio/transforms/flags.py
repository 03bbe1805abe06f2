"""Saying where and how an episode ends, in the columns that a target reads."""

from functools import partial

import numpy as np

from episodio.model.episode import Ending, Episode
from episodio.model.notes import Kind, Note
from episodio.model.schema import FLAGS, Field, Role
from episodio.model.view import Step, View
from episodio.transforms import fields, values

_MEANINGS = {
    Role.FIRST: "set on each episode's first row",
    Role.LAST: "set on each episode's last row",
    Role.TERMINAL: "set on the last row of episodes known to have terminated",
    Role.TIMEOUT: "set on the last row of episodes not known to have terminated",
}


def plain_scalars(view: View) -> View:
    """Rewards and discounts of shape (N,) and boolean flags, as nearly every loader wants them."""
    for key, spec in view.schema.with_role(Role.REWARD, Role.DISCOUNT, *FLAGS).items():
        if spec.shape == (1,):
            view = values.reshape(view, key, ())
        if spec.role in FLAGS:
            view = values.cast(view, key, "bool")
    return view


def ensure_flag(view: View, role: Role, key: str) -> View:
    """Adds the flag if the source has none. A stored flag is kept, except that a boundary flag is made true."""
    stored = view.schema.key_of(role)
    if stored is None:
        note = Note(Kind.INFO, key, _MEANINGS[role])
        return fields.add_column(view, key, Field("bool", role=role), partial(_flag, role), note)
    if role is Role.TERMINAL:
        return view
    return view.then(Step(view.schema, partial(_correct_flag, role, stored, view.schema.origin_of(stored))))


def _flag(role: Role, episode: Episode) -> np.ndarray:
    terminated = episode.ending is Ending.TERMINATED
    flag = np.zeros(len(episode), bool)
    if role is Role.FIRST:
        flag[:1] = True
    else:
        flag[-1:] = {Role.LAST: True, Role.TERMINAL: terminated, Role.TIMEOUT: not terminated}[role]
    return flag


def _correct_flag(role: Role, key: str, origin: str, episode: Episode) -> Episode:
    stored = np.asarray(episode.columns[key])
    wanted = _flag(role, episode).astype(stored.dtype).reshape(stored.shape)
    if role is Role.TIMEOUT:  # It may rightly be set with a terminal, or carry a meaning of its own mid-episode.
        wanted = np.maximum(wanted, stored)
    if np.array_equal(stored, wanted):
        return episode
    note = Note(Kind.INVENTED, origin, f"did not mark the episode's bounds, and is now {_MEANINGS[role]}")
    return episode.with_columns({key: wanted}).remarking(note)


def ensure_discount(view: View, key: str) -> View:
    """For rows that hold the discount on arrival."""
    if view.schema.key_of(Role.DISCOUNT):
        return view
    note = Note(Kind.INVENTED, key, "the source has no discount: it is 0 on reaching a terminal state, else 1")
    make = partial(_discount, view.schema.key_of(Role.TERMINAL))
    return fields.add_column(view, key, Field("float32", role=Role.DISCOUNT), make, note)


def _discount(terminal: str | None, episode: Episode) -> np.ndarray:
    flag = np.asarray(episode.columns[terminal], bool) if terminal else _flag(Role.TERMINAL, episode)
    return (~flag).astype(np.float32).reshape(len(episode))
