"""Which D4RL flags end episodes, by a few observations. It is fixed, since checkpoints rest on the ids it gives."""

from typing import Any

import numpy as np

from episodio.formats.base.boundaries import AGREEMENT, JUMP, SMOOTH, spread_sample

_REACH = 5  # Rows read on either side of a flag.


def sampled_rule(
    file: Any, terminals: np.ndarray, timeouts: np.ndarray, max_steps: int | None
) -> tuple[str, str, bool]:
    """The rule, the reason for it, and whether it is doubtful."""
    if not len(terminals) and not len(timeouts):
        if max_steps:
            return "either", "no flag is ever set, so --max-steps alone ends episodes", False
        return "either", "no flag is ever set, so the file is one episode; give the step limit with --max-steps", True
    if not len(timeouts):
        return "terminals", "no timeout is ever set", False
    if not len(terminals):
        return "timeouts", "no terminal is ever set", False
    flags = {"terminals": terminals, "timeouts": timeouts}
    rows = len(file["terminals"])
    alone = {"terminals": np.setdiff1d(terminals, timeouts), "timeouts": np.setdiff1d(timeouts, terminals)}
    alone = {name: flagged[flagged < rows - 1] for name, flagged in alone.items()}
    if not any(map(len, alone.values())):
        return "either", "both flags mark the same rows", False
    # A flag is judged where it stands alone, since only there does the choice of rule matter.
    evidence = {name: _jumps(file, alone[name] if len(alone[name]) else flags[name]) for name in flags}
    counts = ", ".join(
        f"{(jumps >= JUMP).sum()} of {len(jumps)} sampled {name}" for name, jumps in evidence.items() if len(jumps)
    )
    reason = f"the observation jumps after {counts}" if counts else "there are no observations to judge the flags by"
    real = [name for name, jumps in evidence.items() if not len(jumps) or (jumps >= JUMP).mean() >= AGREEMENT]
    false = [name for name, jumps in evidence.items() if len(jumps) and (jumps < SMOOTH).mean() >= AGREEMENT]
    if len(real) == 2 and counts:
        return "either", reason, False
    if len(real) == len(false) == 1 and len(evidence[real[0]]):
        return real[0], reason, False
    return "either", f"{reason}, which does not show which flags are resets; choose with --boundaries", True


def _jumps(file: Any, flagged: np.ndarray) -> np.ndarray:
    """For a sample of flags, how far the observation moves across each, against how far it moves in a step nearby."""
    observations, rows = file.get("observations"), len(file["terminals"])
    flagged = flagged[flagged < rows - 1]
    has_rows = (getattr(observations, "shape", None) or ())[:1] == (rows,)
    if not has_rows or observations.dtype.kind not in "fiu" or not len(flagged):
        return np.empty(0)
    across, nearby, restarted = [], [], []
    for row in spread_sample(flagged).tolist():
        start = max(0, row - _REACH)
        try:
            window = observations[start : row + _REACH + 2]
            is_restart = _was_replaced(file, row, window[row - start + 1])
        except OSError:
            continue  # A damaged chunk is reported with the episodes that lie in it.
        changes = np.abs(np.diff(np.nan_to_num(window.reshape(len(window), -1).astype(np.float64)), axis=0))
        if len(changes) > 1:
            across.append(changes[row - start])
            nearby.append(np.delete(changes, row - start, axis=0))
            restarted.append(is_restart)
    if not across:
        return np.empty(0)
    # Each element counts in units of its own usual change, so that velocities do not drown positions.
    usual = np.concatenate(nearby).mean(axis=0)
    unit = np.maximum(usual, 1e-3 * usual.mean()) + 1e-12
    moved = np.linalg.norm(np.array(across) / unit, axis=1)
    expected = np.array([np.median(np.linalg.norm(changes / unit, axis=1)) for changes in nearby])
    return np.where(restarted, np.inf, moved / (expected + 1e-9))


def _was_replaced(file: Any, row: int, following: np.ndarray) -> bool:
    """Whether the file itself shows that the step led to something other than the next row."""
    stored = file.get("next_observations")
    return getattr(stored, "shape", None) == file["observations"].shape and not np.allclose(stored[row], following)
