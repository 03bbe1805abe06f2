"""Frames that carry their own number, readable after lossy coding and resizing, with a patch that shows red."""

import numpy as np

BITS = 12


def numbered_frame(number, height=48, width=64):
    frame = np.zeros((height, width, 3), np.uint8)
    rows, columns = np.arange(height)[:, None] * 4 // height, np.arange(width) * 4 // width
    cell = rows * 4 + columns
    frame[(number >> np.minimum(cell, BITS)) & 1 == 1] = 235
    frame[cell >= BITS] = (220, 120, 20)
    return frame


def numbered_frames(numbers, height=48, width=64):
    return np.stack([numbered_frame(int(number), height, width) for number in numbers])


def frame_number(frame):
    """Fails if red and blue are exchanged."""
    frame = np.asarray(frame)
    height, width = frame.shape[:2]
    cells = [frame[(2 * (i // 4) + 1) * height // 8, (2 * (i % 4) + 1) * width // 8].astype(int) for i in range(16)]
    assert cells[-2][0] > cells[-2][2] + 100, "red and blue are exchanged"
    return sum(int(cell.mean() > 128) << bit for bit, cell in enumerate(cells[:BITS]))


def frame_numbers(frames):
    return [frame_number(frame) for frame in frames]
