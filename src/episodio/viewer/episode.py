"""What the pages and the preview all show: which episodes, their cameras as RGB, and the numbers worth a plot."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np

from episodio.analysis.statistics import is_measurable
from episodio.codecs.frames import decoded_frames
from episodio.codecs.images import opencv
from episodio.engine.index import index_column
from episodio.engine.progress import Console
from episodio.engine.select import require_some, select_by_content, select_by_number
from episodio.engine.workers import Workers
from episodio.model.columns import windows
from episodio.model.episode import EpisodeData
from episodio.model.errors import catch_data_error
from episodio.model.schema import ACTION_SIDE, TEXT, Field, Role, Schema
from episodio.model.view import View
from episodio.options.selection import Selection

_PROBED_FRAMES = 5
MOST_DIMENSIONS = 64
_MOST_FIELDS_A_ROLE = 6
_ROBOT = re.compile(r"(?i)joint|qpos|qvel|eef|tcp|gripper|proprio|state$")


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced numbers below `count`, from the first to the last."""
    return np.linspace(0, count - 1, max(0, min(count, most))).round().astype(np.int64)


def every(count: int, stride: int) -> np.ndarray:
    """Every `stride`th number below `count`, and the last: an episode's end says the most."""
    return np.unique(np.append(np.arange(0, count, stride), count - 1)) if count else np.arange(0)


def shown_cameras(schema: Schema) -> list[str]:
    """Next observations only repeat the others, a step later."""
    cameras = {key: spec for key, spec in schema.cameras().items() if spec.dtype != TEXT and 0 not in spec.shape}
    return [key for key, spec in cameras.items() if spec.role is not Role.NEXT_OBSERVATION] or list(cameras)


class Camera:
    """One image field of an episode that has steps. Its scale is set once, so that the frames do not flicker."""

    def __init__(self, key: str, spec: Field, episode: EpisodeData, is_hurried: bool = False) -> None:
        """`is_hurried`: where the scale is known beforehand, only the first frame is tried."""
        self.key, self._layout, self._column = key, spec.image, episode.columns[key]
        is_plain = spec.dtype == "uint8" and spec.modality != "depth"
        with catch_data_error() as damage:
            probed = list(self._stored(spread(len(episode), 1 if is_plain and is_hurried else _PROBED_FRAMES)))
        self.problem = damage.error  # It is then shown black, so that the others can still be seen.
        if self.problem:
            height, width = spec.shape[1:] if spec.image == "chw" else spec.shape[:2]
            probed = [np.zeros((min(height or 96, 2048), min(width or 96, 2048), 3), np.uint8)]
        self.size = (probed[0].shape[1], probed[0].shape[0])
        self.is_depth, self.low, self.high = False, 0.0, 255.0
        if is_plain:
            return
        is_grey = all(np.ptp(np.nan_to_num(frame), axis=2).max() <= 2 for frame in probed)
        is_measured = probed[0].shape[2] == 1 and spec.dtype != "uint8"
        self.is_depth = is_measured or (spec.modality == "depth" and is_grey)
        values = np.concatenate([frame.ravel() for frame in probed])
        self.low, self.high = _depth_range(values) if self.is_depth else _colour_range(values)

    @property
    def legend(self) -> str:
        if self.problem:
            return "cannot be read"
        return f"{self.low:.4g} (blue) to {self.high:.4g} (red)" if self.is_depth else ""

    def described(self, side: int) -> dict[str, Any]:
        """For the page, which gets frames of at most `side` pixels."""
        return {"key": self.key, "legend": self.legend, "stored": self.size, "size": size_within(self.size, side)}

    def frames(self, rows: np.ndarray, size: tuple[int, int]) -> Iterator[np.ndarray]:
        """These rows, as (height, width, 3), at `size` in width and height."""
        if self.problem:
            yield from repeat(np.zeros((size[1], size[0], 3), np.uint8), len(rows))
            return
        cv2 = opencv()
        method = cv2.INTER_AREA if size[0] < self.size[0] else cv2.INTER_NEAREST
        for frame in self._stored(rows):
            yield cv2.resize(np.ascontiguousarray(self._rgb(frame)), size, interpolation=method)

    def _stored(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """With one channel or three, last."""
        for frame in decoded_frames(self._column[rows]):
            if self._layout == "chw":  # More than four channels are stacked frames, the newest last.
                frame = np.moveaxis(frame if len(frame) <= 4 else frame[-3:], 0, -1)
            frame = np.atleast_3d(frame)
            yield frame[..., : 3 if frame.shape[2] >= 3 else 1]

    def _rgb(self, frame: np.ndarray) -> np.ndarray:
        if self.is_depth:
            cv2, depth = opencv(), frame[..., 0]
            coloured = cv2.applyColorMap(self._levels(depth), cv2.COLORMAP_TURBO)[..., ::-1]
            return coloured * _has_reading(depth)[..., None]
        levels = frame if frame.dtype == np.uint8 else self._levels(frame)
        return np.broadcast_to(levels, (*levels.shape[:2], 3))

    def _levels(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            unit = (values.astype(np.float64) - self.low) / ((self.high - self.low) or 1)
        return (np.nan_to_num(unit).clip(0, 1) * 255).round().astype(np.uint8)


def cameras_of(episode: EpisodeData, schema: Schema, is_hurried: bool = False) -> list[Camera]:
    return [Camera(key, schema.fields[key], episode, is_hurried) for key in shown_cameras(schema)]


def readable_cameras(cameras: list[Camera]) -> tuple[list[Camera], list[str]]:
    """Those to show, and what is wrong with the others."""
    return [c for c in cameras if not c.problem], [str(c.problem) for c in cameras if c.problem]


def _has_reading(depth: np.ndarray) -> np.ndarray:
    """Sensors give zero where they saw nothing."""
    return np.isfinite(depth) & (depth != 0)


def _depth_range(values: np.ndarray) -> tuple[float, float]:
    readings = values[_has_reading(values)].astype(np.float64)
    low, high = np.quantile(readings, (0.01, 0.99)) if readings.size else (0, 1)
    return float(low), float(high)


def _colour_range(values: np.ndarray) -> tuple[float, float]:
    """The first conventional range that holds the values, or else their own."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    conventions = ((0, 1), (-0.5, 0.5), (-1, 1), (0, 255))
    return next(((start, end) for start, end in conventions if start <= low and high <= end), (low, high))


class Signal(NamedTuple):
    key: str
    names: list[str]  # Of the dimensions that are shown.
    dimensions: int  # Of the field.
    values: np.ndarray  # Rows by shown dimensions, float32; NaN where a row holds only a filler.


def is_plottable(spec: Field) -> bool:
    return is_measurable(spec) and not spec.image


def shown_signals(schema: Schema) -> list[str]:
    def having(role: Role | None) -> list[str]:
        keys = [key for key, spec in schema.with_role(role).items() if is_plottable(spec)]
        # Deep groups hold the detail, and the robot matters more than the objects around it.
        return sorted(keys, key=lambda key: (key.count("/"), not _ROBOT.search(key)))[:_MOST_FIELDS_A_ROLE]

    # robomimic's "states", for one, has no role.
    unnamed = [key for key in having(None) if schema.fields[key].shape not in ((), (1,))]
    return [*having(Role.ACTION), *having(Role.REWARD), *(having(Role.OBSERVATION) or unnamed)] or having(None)


def crowded_out(schema: Schema) -> list[str]:
    """Action and state fields beyond the few that are shown."""
    shown, wanted = shown_signals(schema), schema.with_role(Role.ACTION, Role.OBSERVATION)
    return [key for key, spec in wanted.items() if is_plottable(spec) and key not in shown]


def dimension_names(spec: Field) -> list[str]:
    count = prod(spec.fixed_shape)
    names = spec.names or range(count)
    return [str(name) for name in names[:MOST_DIMENSIONS]]


def signal_values(episode: EpisodeData, schema: Schema, key: str, rows: np.ndarray) -> np.ndarray:
    parts = windows(episode.columns[key][rows])
    with np.errstate(over="ignore"):
        values = np.concatenate([part.reshape(len(part), -1)[:, :MOST_DIMENSIONS].astype("<f4") for part in parts])
    real = real_rows(episode, schema, key)
    values[(rows < real.start) | (rows >= real.stop)] = np.nan
    return values


def real_rows(episode: EpisodeData, schema: Schema, key: str) -> range:
    """Those in which the field holds no filler."""
    return range(len(episode))[schema.alignment.transition_rows if schema.role_of(key) in ACTION_SIDE else slice(None)]


def signals_of(episode: EpisodeData, schema: Schema, rows: np.ndarray) -> list[Signal]:
    return [
        Signal(key, dimension_names(spec), prod(spec.fixed_shape), signal_values(episode, schema, key, rows))
        for key in shown_signals(schema)
        for spec in [schema.fields[key]]
    ]


def size_within(size: tuple[int, int], side: int) -> tuple[int, int]:
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def choose_episodes(
    whole: View, selection: Selection, unfit: Collection[int], by_default: int, workers: Workers, console: Console
) -> list[int]:
    """With --top, the best first. An `unfit` episode is chosen only if --episodes alone names it."""
    view = select_by_number(whole, selection)
    if selection.where or selection.top or not selection.episodes:
        numbers = view.table.columns["number"].tolist()
        view = view.select([at for at, number in enumerate(numbers) if number not in unfit])
    if selection.chosen():
        view = replace(view, is_validated=True)  # Files that are missing for other episodes do not matter here.
        view = require_some(select_by_content(view, selection, workers, console, whole), selection)
    else:
        view = view.select(spread(len(view), by_default))
    if selection.ranking:
        values = np.array(index_column(view, selection.ranking), np.float64)
        view = view.select(np.argsort(values if selection.lowest else -values, kind="stable"))
    return view.table.columns["number"].tolist()
