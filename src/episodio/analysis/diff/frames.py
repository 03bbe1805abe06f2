"""Judging frames that went through a lossy codec.

A tolerance wide enough for a codec would also pass the neighbouring frame of a slow video, so there are three tests:
the error of each frame, whether it fits better with red and blue exchanged, and whether the parts that move are nearer
to the frame before or after.
"""

from dataclasses import dataclass

import numpy as np

from episodio.codecs.images import opencv

TOLERANCE = 10.0  # Levels of 255: the mean error of a frame's blocks.
_WORST_BLOCK = 8  # Times the tolerance.
# Levels by which a block's brightness changes between frames. A codec often smooths the first away, seldom the second,
# and never the third, so they are evidence of different weight.
_FAINT, _CLEAR, _JUMP = 8, 24, 96
_PROOF = 24
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass
class _Shift:
    """The evidence that B's frames are those of A's neighbouring step."""

    text: str
    odds: int  # By which the evidence must favour a shift of the whole episode.
    nearer: int = 0
    farther: int = 0
    run: int = 0  # The balance since `since`, which finds a shift that starts or ends in mid-episode.
    since: int = 0
    first: int | None = None  # Step with any evidence.
    found: int | None = None

    def vote(self, step: int, weight: int) -> None:
        self.nearer, self.farther = self.nearer + max(0, weight), self.farther + max(0, -weight)
        self.since, self.run = self.since if self.run else step, max(0, self.run + min(weight, 2 * weight))
        self.first = step if self.first is None and weight > 0 else self.first
        if self.found is None and self.run >= _PROOF:
            self.found = self.since

    def verdict(self) -> tuple[int, str] | None:
        step = self.first if self.nearer >= max(_PROOF / 2, self.odds * self.farther) else self.found
        return None if step is None else (step, self.text)

    @property
    def is_ruled_out(self) -> bool:
        return self.farther >= max(_PROOF / 2, 3 * self.nearer)


class FrameJudge:
    """Is shown each step's two frames in turn, as height x width x channels."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        # A codec lags behind faint motion, and does not run ahead of it.
        self._late = _Shift("B's frames are one step late: they are nearer to A's frame before", 2)
        self._early = _Shift("B's frames are one step early: they are nearer to A's next frame", 1)
        self._before: tuple[_Frame, _Frame] | None = None
        self._swapped: tuple[int, str] | None = None
        self._too_far: tuple[int, str] | None = None
        self.error = 0.0  # The largest of any frame.

    def see(self, step: int, ours: np.ndarray, theirs: np.ndarray) -> None:
        scale = 1.0 if np.uint8 in (ours.dtype, theirs.dtype) else 255 / (float(np.nanmax(np.abs(ours))) or 255)
        a, b = _Frame(ours, scale), _Frame(theirs, scale)
        errors = np.abs(a.coarse - b.coarse)
        error, worst = float(errors.mean()), float(errors.max())
        self.error = max(self.error, error)
        if a.coarse.shape[2] == 3 and error > 1.5 and np.abs(a.coarse - b.coarse[..., ::-1]).mean() < error / 2:
            self._swapped = self._swapped or (step, "red and blue are exchanged")
        if not (error <= self._tolerance and worst <= _WORST_BLOCK * self._tolerance):
            text = f"the frames differ by {error:.1f} levels on average and {worst:.0f} in the worst block"
            limits = f"{self._tolerance:g} and {_WORST_BLOCK * self._tolerance:g}"
            self._too_far = self._too_far or (step, f"{text}, where lossy coding is allowed {limits}")
        if self._before:
            earlier_a, earlier_b = self._before
            if weight := _weigh(b, a, earlier_a):
                self._late.vote(step, weight)
            if weight := _weigh(earlier_b, earlier_a, a):
                self._early.vote(step - 1, weight)
        self._before = a, b

    @property
    def saw_motion(self) -> bool:
        """Enough for a shift to have shown."""
        return self._late.is_ruled_out and self._early.is_ruled_out

    def verdict(self) -> tuple[int, str] | None:
        """The step and what is wrong, naming the cause where one is known."""
        causes = [found for found in (self._swapped, self._late.verdict(), self._early.verdict()) if found]
        first = min(causes, default=None)
        return self._too_far if first is None or (self._too_far and self._too_far[0] < first[0] - 1) else first


class _Frame:
    """Averaged over blocks, in which a codec's noise cancels out."""

    def __init__(self, pixels: np.ndarray, scale: float) -> None:
        fine = _shrunk(np.nan_to_num(pixels * scale) if pixels.dtype != np.uint8 else pixels, 4)
        self.coarse = _shrunk(fine, 2)
        # Codecs keep brightness far better than colour.
        self.brightness = fine @ _LUMA if fine.shape[2] == 3 else fine.mean(axis=2)


def _shrunk(pixels: np.ndarray, factor: int) -> np.ndarray:
    cv2, (height, width) = opencv(), (max(1, size // factor) for size in pixels.shape[:2])
    values = np.ascontiguousarray(pixels, np.uint8 if pixels.dtype == np.uint8 else np.float32)
    groups = [values[..., at : at + 4] for at in range(0, values.shape[2], 4)]  # OpenCV takes four channels at most.
    small = [cv2.resize(group, (width, height), interpolation=cv2.INTER_AREA) for group in groups]
    return np.dstack(small).astype(np.float32)


def _weigh(frame: _Frame, own: _Frame, neighbour: _Frame) -> int:
    """Above 0 if the frame is the neighbour's, below if it is its own, and 0 if nothing tells them apart."""
    change = neighbour.brightness - own.brightness
    # Copied frames need no motion. Flat ones can match their neighbour by a rounding error.
    if np.ptp(change) > 0.5:
        for sign, other in ((1, neighbour), (-1, own)):
            if np.array_equal(frame.brightness, other.brightness):
                return sign * _PROOF // 2
    moving = np.abs(change) >= _FAINT
    if not moving.any():
        return 0
    change, peak = change[moving], np.abs(change).max()
    way = float((frame.brightness - own.brightness)[moving] @ change / (change @ change))  # 0 is own, 1 neighbour.
    weight = _PROOF if peak >= _JUMP and abs(way - 0.5) > 0.3 else 4 if peak >= _CLEAR or moving.mean() > 0.25 else 1
    return weight if way > 0.6 else -weight
