"""Where D4RL episodes end. No one rule fits every published file, so by default the file is asked."""

from typing import Any, NamedTuple

import numpy as np

_SAMPLES = 48  # Flags of each kind.
_REACH = 5  # Rows read on either side of one.
_SMOOTH, _JUMP = 2.0, 2.5  # The change across a flag, as a multiple of the changes round it.
_AGREEMENT = 0.8
_LEGACY_LIMIT = 1000


class Boundaries(NamedTuple):
    ends: np.ndarray  # Each episode's last row, the unflagged tail's included.
    rule: str
    reason: str
    is_doubtful: bool = False


def flagged_rows(file: Any, key: str) -> np.ndarray:
    if key not in file:
        return np.empty(0, np.int64)
    flags, step = file[key], 1 << 20
    blocks = [np.flatnonzero(flags[start : start + step]) + start for start in range(0, len(flags), step)]
    return np.concatenate(blocks) if blocks else np.empty(0, np.int64)


def find_boundaries(
    file: Any, terminals: np.ndarray, timeouts: np.ndarray, rule: str, max_steps: int | None
) -> Boundaries:
    reason, is_doubtful, rows = "as asked", False, len(file["terminals"])
    if rule == "auto":
        rule, reason, is_doubtful = _choose(file, terminals, timeouts, max_steps)
    if rule == "legacy":
        ends = _legacy_ends(terminals, rows)
    else:
        ends = {"terminals": terminals, "timeouts": timeouts}.get(rule)  # type: ignore[assignment]
        ends = _closed(_either(terminals, timeouts) if ends is None else ends, rows)
    return Boundaries(_cut(ends, max_steps) if max_steps else ends, rule, reason, is_doubtful)


def _either(terminals: np.ndarray, timeouts: np.ndarray) -> np.ndarray:
    return np.union1d(terminals, timeouts)


def _closed(ends: np.ndarray, rows: int) -> np.ndarray:
    return ends if not rows or (len(ends) and ends[-1] == rows - 1) else np.append(ends, rows - 1)


def _cut(ends: np.ndarray, limit: int, previous: int = -1) -> np.ndarray:
    """Adds an end every `limit` rows within longer episodes."""
    before = np.append(previous, ends[:-1])[: len(ends)]
    too_long = np.flatnonzero(ends - before > limit)
    return np.sort(np.concatenate([ends, *(np.arange(before[i] + limit, ends[i], limit) for i in too_long)]))


def _legacy_ends(terminals: np.ndarray, rows: int) -> np.ndarray:
    """The old script's ends: no timeouts, no cut before the first terminal, and row 1000 where there is none."""
    ends = _closed(terminals if len(terminals) or rows <= _LEGACY_LIMIT else np.array([_LEGACY_LIMIT]), rows)
    return np.append(ends[:1], _cut(ends[1:], _LEGACY_LIMIT, ends[0])) if rows else ends


def _choose(file: Any, terminals: np.ndarray, timeouts: np.ndarray, max_steps: int | None) -> tuple[str, str, bool]:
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
        f"{(jumps >= _JUMP).sum()} of {len(jumps)} sampled {name}" for name, jumps in evidence.items() if len(jumps)
    )
    reason = f"the observation jumps after {counts}" if counts else "there are no observations to judge the flags by"
    real = [name for name, jumps in evidence.items() if not len(jumps) or (jumps >= _JUMP).mean() >= _AGREEMENT]
    false = [name for name, jumps in evidence.items() if len(jumps) and (jumps < _SMOOTH).mean() >= _AGREEMENT]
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
    for row in flagged[np.linspace(0, len(flagged) - 1, min(_SAMPLES, len(flagged))).astype(int)].tolist():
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
