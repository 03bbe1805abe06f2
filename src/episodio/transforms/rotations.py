"""Rotations in their usual forms, by way of unit quaternions (x, y, z, w). What is no rotation gives NaN."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-6  # Of float32, so that reordering a stored quaternion changes no bit.
_SLACK = 0.02  # How far from a rotation values may be, before that suggests that the wrong ones were named.


class Form(NamedTuple):
    elements: Sequence[str]
    to_quaternions: Callable[[np.ndarray], np.ndarray]
    from_quaternions: Callable[[np.ndarray], np.ndarray]
    is_redundant: bool = False  # It has more than three numbers, so they can be checked.

    def is_doubtful(self, values: np.ndarray) -> bool:
        if not self.is_redundant:
            return False
        return bool((np.abs(self.from_quaternions(self.to_quaternions(values)) - values) > _SLACK).any())


def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """As the product of their matrices: `inner` is applied first."""
    (u, a), (v, b) = np.split(outer, [3], axis=-1), np.split(inner, [3], axis=-1)
    return np.concatenate([a * v + b * u + np.cross(u, v), a * b - (u * v).sum(-1, keepdims=True)], axis=-1)


def invert(quaternions: np.ndarray) -> np.ndarray:
    return quaternions * [-1, -1, -1, 1]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    length = _length(vectors)
    return vectors / np.where(np.abs(length - 1) < _ROUNDING, 1, length)


def _positive(quaternions: np.ndarray) -> np.ndarray:
    return np.where(quaternions[:, 3:] < 0, -quaternions, quaternions)


def _from_axis_angle(vectors: np.ndarray) -> np.ndarray:
    half = _length(vectors) / 2
    return _positive(np.concatenate([vectors * np.sinc(half / np.pi) / 2, np.cos(half)], axis=-1))


def _to_axis_angle(quaternions: np.ndarray) -> np.ndarray:
    quaternions = _positive(quaternions / _length(quaternions))
    half = np.arctan2(_length(quaternions[:, :3]), quaternions[:, 3:])
    return 2 * quaternions[:, :3] / np.sinc(half / np.pi)


def _to_matrix(quaternions: np.ndarray) -> np.ndarray:
    x, y, z, w = (quaternions / _length(quaternions)).T
    off = [-y * y - z * z, x * y - z * w, x * z + y * w]
    off += [x * y + z * w, -x * x - z * z, y * z - x * w]
    off += [x * z - y * w, y * z + x * w, -x * x - y * y]
    return np.eye(3).ravel() + 2 * np.stack(off, axis=-1)


def _from_matrix(flat: np.ndarray) -> np.ndarray:
    """Each row of `outer` is the quaternion times one of its elements. That of the largest is the most precise."""
    matrices = flat.reshape(-1, 3, 3)
    trace, skew = np.trace(matrices, axis1=1, axis2=2), matrices - matrices.swapaxes(1, 2)
    outer = np.empty((len(flat), 4, 4))
    outer[:, :3, :3] = matrices + matrices.swapaxes(1, 2) + (1 - trace)[:, None, None] * np.eye(3)
    outer[:, 3, :3] = outer[:, :3, 3] = skew[:, [2, 0, 1], [1, 2, 0]]
    outer[:, 3, 3] = 1 + trace
    best = outer[np.arange(len(flat)), np.diagonal(outer, axis1=1, axis2=2).argmax(axis=1)]
    is_proper = (np.cross(matrices[:, 0], matrices[:, 1]) * matrices[:, 2]).sum(-1, keepdims=True) > 0
    return np.where(is_proper, _positive(best / _length(best)), np.nan)


def _from_rows(rows: np.ndarray) -> np.ndarray:
    first = rows[:, :3] / _length(rows[:, :3])
    second = rows[:, 3:] - first * (first * rows[:, 3:]).sum(-1, keepdims=True)
    second = second / _length(second)
    return _from_matrix(np.concatenate([first, second, np.cross(first, second)], axis=-1))


def _to_rows(quaternions: np.ndarray) -> np.ndarray:
    return _to_matrix(quaternions)[:, :6]


def _from_euler(axes: str, angles: np.ndarray) -> np.ndarray:
    """Lower case is about fixed axes and upper case about the turning ones, as in SciPy."""
    turns = [_from_axis_angle(angles[:, [at]] * np.eye(3)["xyz".index(axis)]) for at, axis in enumerate(axes.lower())]
    return _positive(reduce(compose, turns if axes.isupper() else turns[::-1]))


def _to_euler(axes: str, quaternions: np.ndarray) -> np.ndarray:
    """The quaternion gives the half sum and half difference of the outer angles. In gimbal lock the last is 0."""
    i, j, k = ("xyz".index(axis) for axis in (axes[::-1].lower() if axes.isupper() else axes))
    is_repeated, k = i == k, 3 - i - j
    parity = (i - j) * (j - k) * (k - i) // 2
    a, b, c, d = quaternions[:, 3], quaternions[:, i], quaternions[:, j], parity * quaternions[:, k]
    if not is_repeated:
        a, b, c, d = a - c, b + d, c + a, d - b
    middle = 2 * np.arctan2(np.hypot(c, d), np.hypot(a, b))
    total, difference, locked = np.arctan2(b, a), np.arctan2(d, c), 1 if axes.isupper() else -1
    difference = np.where(middle < 1e-7, locked * total, difference)
    total = np.where(middle > np.pi - 1e-7, locked * difference, total)
    first, last = total - difference, total + difference
    angles = [first, middle, last] if is_repeated else [first, middle - np.pi / 2, parity * last]
    found = np.stack(angles[::-1] if axes.isupper() else angles, axis=-1)
    return np.where(np.abs(found) > np.pi, found - 2 * np.pi * np.sign(found), found)


_ORDERS = [a + b + c for a, b, c in product("xyz", repeat=3) if a != b != c]
_CELLS = [f"r{row}{column}" for row in "123" for column in "123"]
FORMS = {
    "quat_xyzw": Form(("qx", "qy", "qz", "qw"), _unit, np.asarray, True),
    "quat_wxyz": Form(("qw", "qx", "qy", "qz"), lambda q: _unit(np.roll(q, -1, -1)), lambda q: np.roll(q, 1, -1), True),
    "axis_angle": Form(("rx", "ry", "rz"), _from_axis_angle, _to_axis_angle),
    "matrix": Form(_CELLS, _from_matrix, _to_matrix, True),
    "6d_rows": Form(_CELLS[:6], _from_rows, _to_rows, True),
    "6d_columns": Form(
        _CELLS[::3] + _CELLS[1::3], lambda c: invert(_from_rows(c)), lambda q: _to_rows(invert(q)), True
    ),
} | {
    f"euler_{axes}": Form(
        [f"euler{at}_{axis}" for at, axis in enumerate(axes)], partial(_from_euler, axes), partial(_to_euler, axes)
    )
    for axes in (*_ORDERS, *map(str.upper, _ORDERS))
}
