"""Made-up footage of a robot arm over a table, with about the detail, motion and noise of a real camera's."""

import cv2
import numpy as np

_MARGIN = 16


def footage(random, steps, width=320, height=256):
    """RGB frames, no two of them equal."""
    table = _texture(random, width, height, contrast=30)
    for _ in range(14):
        _put_object(random, table)
    skin = _texture(random, width, height, contrast=14)
    grain = random.normal(0, 1.6, (height + _MARGIN, width + _MARGIN, 1)).round().clip(-6, 6).astype(np.int16)
    phases, size = random.uniform(0, 2 * np.pi, 4), np.array([width, height])
    for step in range(steps):
        sway = np.sin(phases + step * np.array([0.05, 0.08, 0.11, 0.07]))
        joints = np.int32([[0.5, 1.1], 0.15 * sway[:2] + [0.6, 0.7], 0.25 * sway[2:] + [0.45, 0.4]] * size)
        arm = cv2.polylines(np.zeros((height, width), np.uint8), [joints], False, 255, width // 9)
        frame = cv2.copyTo(np.roll(skin, joints[2], (1, 0)), arm, table.copy())
        shake = np.float32([[1, 0, 1.5 * sway[1]], [0, 1, sway[2]]])
        frame = cv2.warpAffine(frame, shake, (width, height), borderMode=cv2.BORDER_REFLECT)
        top, left = random.integers(_MARGIN, size=2)
        yield (frame + grain[top : top + height, left : left + width]).clip(0, 255).astype(np.uint8)


def _texture(random, width, height, contrast):
    """Natural images have detail at every scale, and less of it at the finer ones."""
    image = np.zeros((height, width, 3), np.float32) + random.uniform(90, 160, 3).astype(np.float32)
    for cell in (128, 64, 32, 16, 8, 4, 2):
        cells = (height // cell + 2, width // cell + 2)
        layer = random.normal(size=(*cells, 1)) + random.normal(0, 0.2, (*cells, 3))
        image += contrast * (cell / 128) ** 0.55 * cv2.resize(layer, (width, height), interpolation=cv2.INTER_CUBIC)
    return image.clip(0, 255).astype(np.uint8)


def _put_object(random, table):
    height, width = table.shape[:2]
    centre, axes = random.integers((width, height)), random.integers(width // 50 + 1, width // 9 + 2, 2)
    colour, covered = random.integers(20, 236, 3).tolist(), table.copy()
    cv2.ellipse(covered, centre.tolist(), axes.tolist(), random.uniform(0, 180), 0, 360, colour, -1, cv2.LINE_AA)
    cv2.addWeighted(covered, 0.7, table, 0.3, 0, table)
