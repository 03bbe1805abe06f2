"""Showing a few of many."""

import numpy as np


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced numbers below `count`, from the first to the last."""
    return np.linspace(0, count - 1, max(0, min(count, most))).round().astype(np.int64)


def every(count: int, stride: int) -> np.ndarray:
    """Every `stride`th number below `count`, and the last: an episode's end says the most."""
    return np.unique(np.append(np.arange(0, count, stride), count - 1)) if count else np.arange(0)
