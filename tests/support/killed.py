"""Episodes for a recorder that is to be killed. Every value and frame tells its episode and step."""

import numpy as np

from support.frames import frame_number, numbered_frames

TOP, WRIST, SIDE = (f"observation.images.{name}" for name in ("top", "wrist", "side"))
_OFFSETS = {TOP: 0, WRIST: 1024, SIDE: 2048}
_TABLE = {
    "next.done": ("bool", (1,)),
    "observation.state": ("float32", (3,)),
    "action": ("float32", (3,)),
    "contacts": ("bool", (2,)),
    "note": ("string", (1,)),
}


def features(**cameras):
    """For example top="video", side="image"."""
    declared = {key: {"dtype": dtype, "shape": shape, "names": None} for key, (dtype, shape) in _TABLE.items()}
    for name, dtype in cameras.items():
        axes = ["height", "width", "channels"]
        declared[f"observation.images.{name}"] = {"dtype": dtype, "shape": (48, 64, 3), "names": axes}
    return declared


def episode(number, length, declared):
    steps = 16 * number + np.arange(length)
    return {
        "next.done": (steps == steps[-1])[:, None],
        "observation.state": np.float32(steps[:, None] + [0, 0.25, 0.5]),
        "action": np.float32(-steps[:, None] - [0, 0.25, 0.5]),
        "contacts": steps[:, None] % [2, 3] == 0,
        "note": [f"step {step}" for step in steps],
        **{key: numbered_frames(steps + _OFFSETS[key]) for key in _OFFSETS if key in declared},
        "task": [f"tâche {number // 2}"] * (length - 1) + ["rest"],
    }


def rows_of(episodes):
    episodes = [{key: list(np.asarray(own[key])) for key in own} for own in episodes]
    return [dict(zip(own, row, strict=True)) for own in episodes for row in zip(*own.values(), strict=True)]


def assert_rows(found, episodes):
    """`found` has a dict for each row, with cameras as any loader gives them."""
    expected = rows_of(episodes)
    assert len(found) == len(expected)
    for row, wanted in zip(found, expected, strict=True):
        for key, value in wanted.items():
            if key in _OFFSETS:
                frame = row[key] if row[key].dtype == np.uint8 else row[key].transpose(1, 2, 0) * 255
                assert frame_number(frame) == frame_number(value), key
            else:
                assert np.array_equal(np.ravel(row[key]), np.ravel(value)), key
