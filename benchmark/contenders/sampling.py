"""What the contenders that feed a trainer have in common."""

import time

import numpy as np


def drawn(total, count):
    return np.random.default_rng(0).integers(total, size=int(count)).tolist()


def policy_inputs(samples):
    """The CPU time of all threads for each sample, and sums by which to tell that the samples are the same."""
    start, count, actions, pixels = time.process_time(), 0, 0.0, 0.0
    for sample in samples:
        count += 1
        actions += float(np.asarray(sample["action"]).sum(dtype=np.float64))
        frame = np.asarray(sample["observation.images.image"])
        pixels += float((frame[0, ::64, ::64] if frame.ndim == 4 else frame[:, ::64, ::64]).mean())
    return {"cpu": (time.process_time() - start) / count, "count": count, "actions": actions, "pixels": pixels / count}
