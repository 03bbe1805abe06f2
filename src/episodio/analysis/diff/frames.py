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
_MOTION = 8  # Levels by which a block's brightness changes between frames, to count as moving.
_JUMP = 64  # A change that no codec smooths away, so that one frame is evidence enough.
_VOTES = 8


@dataclass
class _Shift:
    """The evidence that B's frames are those of A's neighbouring step."""

    text: str
    frames: int = 0  # That moved.
    nearer: int = 0
    run: int = 0  # Votes for, less votes against, since `since`.
    since: int = 0
    found: int | None = None

    def vote(self, step: int, weight: int) -> None:
        """A codec may repeat a picture that barely changed, so one frame that is nearer proves nothing."""
        self.frames, self.nearer = self.frames + 1, self.nearer + (weight > 0)
        self.since, self.run = self.since if self.run else step, max(0, self.run + weight)
        if self.found is None and self.run >= _VOTES:
            self.found = self.since

    def verdict(self) -> tuple[int, str] | None:
        if self.found is None and self.nearer == self.frames >= 3:
            return self.since, self.text
        return None if self.found is None else (self.found, self.text)


class FrameJudge:
    """Is shown each step's two frames in turn, as height x width x channels."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._late = _Shift("B's frames are one step late: each is nearer to A's frame before")
        self._early = _Shift("B's frames are one step early: each is nearer to A's next frame")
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
        return self._late.frames >= 3

    def verdict(self) -> tuple[int, str] | None:
        """The step and what is wrong, naming the cause where one is known."""
        causes = [found for found in (self._swapped, self._late.verdict(), self._early.verdict()) if found]
        first = min(causes, default=None)
        return self._too_far if first is None or (self._too_far and self._too_far[0] < first[0] - 1) else first


class _Frame:
    """Averaged over blocks, in which a codec's noise cancels out."""

    def __init__(self, pixels: np.ndarray, scale: float) -> None:
        self.pixels = pixels
        fine = _shrunk(np.nan_to_num(pixels * scale) if pixels.dtype != np.uint8 else pixels, 4)
        self.coarse = _shrunk(fine, 2)
        # Codecs keep brightness far better than colour.
        self.brightness = fine @ np.float32([0.299, 0.587, 0.114]) if fine.shape[2] == 3 else fine.mean(axis=2)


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
    if np.ptp(change) > 0.5 and np.array_equal(frame.pixels, neighbour.pixels):
        return 1
    moving = np.abs(change) >= _MOTION
    if not moving.any():
        return -1 if np.ptp(change) > 0.5 and np.array_equal(frame.pixels, own.pixels) else 0
    change = change[moving]
    way = float((frame.brightness - own.brightness)[moving] @ change / (change @ change))  # 0 is own, 1 neighbour.
    if way > 0.8 and np.abs(change).max() >= _JUMP:
        return _VOTES
    return 1 if way > 0.6 else -1
