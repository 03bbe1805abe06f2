"""Changing the size and layout of frames."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Literal

import numpy as np

from episodio.codecs.frames import pictures
from episodio.codecs.images import opencv
from episodio.model.columns import Column, Computed
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import Step, View
from episodio.transforms.fields import change_columns

_RESIZABLE = ("uint8", "uint16", "int16", "float32", "float64")


def frame_size(spec: Field) -> tuple[int, int]:
    """Width and height."""
    height, width = spec.fixed_shape[1:] if spec.image == "chw" else spec.fixed_shape[:2]
    return width, height


def with_size(spec: Field, width: int, height: int) -> Field:
    shape = (spec.shape[0], height, width) if spec.image == "chw" else (height, width, *spec.shape[2:])
    return spec.recomputed(shape=shape)


def is_depth(key: str, spec: Field) -> bool:
    return bool(spec.image) and ("depth" in key.lower() or (spec.channels == 1 and spec.dtype != "uint8"))


def resize(view: View, size: tuple[int, int], method: str | None = None, keys: Collection[str] | None = None) -> View:
    """By default: area when shrinking, cubic when enlarging, and nearest for depth and masks, which must not blend."""
    cameras = {key: spec for key, spec in view.schema.cameras().items() if keys is None or key in keys}
    if not cameras:
        raise UsageError("--resize found no pictures in this dataset. `episodio info` lists its fields.")
    (width, height), changed, methods, notes = size, {}, {}, []
    for key, spec in cameras.items():
        if is_depth(key, spec) or "mask" in key.lower() or "segment" in key.lower():
            methods[key] = "nearest"
        else:
            methods[key] = method or (
                "area" if spec.is_ragged or np.prod(size) < np.prod(frame_size(spec)) else "cubic"
            )
        changed[key] = with_size(spec, width, height)
        notes.append(Note(Kind.EDIT, view.schema.origin_of(key), f"resized to {width}x{height} ({methods[key]})"))
    apply = partial(_resize_episode, changed, methods)
    return view.then(Step(view.schema.with_fields(changed), apply, notes, lenient=True))


def _resize_episode(specs: Mapping[str, Field], methods: Mapping[str, str], episode: Episode) -> Episode:
    resized = {}
    for key in specs.keys() & episode.columns.keys():
        column, spec = episode.columns[key], specs[key]
        resized[key] = Computed(
            column, partial(_resize_frames, spec, methods[key]), spec.fixed_shape, pixel_type(spec, column)
        )
    return episode.with_columns(resized)


def pixel_type(spec: Field, column: Column) -> np.dtype:
    """Frames of varying size are a column of objects."""
    return np.dtype(spec.dtype) if column.dtype == object else column.dtype


def _resize_frames(spec: Field, method: str, column: Column) -> np.ndarray:
    cv2, size = opencv(), frame_size(spec)
    interpolation = getattr(cv2, f"INTER_{method.upper()}")

    def resize_directly(pixels: np.ndarray, target: np.ndarray) -> None:
        if cv2.resize(pixels, size, target, interpolation=interpolation) is not target:
            raise DataError(f"a frame has shape {pixels.shape}, with other channels than the dataset's {spec}.")

    def resize_as_floats(pixels: np.ndarray, target: np.ndarray) -> None:
        wide = cv2.resize(pixels.astype(np.float64), size, interpolation=interpolation).reshape(target.shape)
        target[...] = wide if pixels.dtype.kind == "f" else np.rint(wide).clip(pixels.min(), pixels.max())

    frames = np.empty((len(column), *spec.fixed_shape), pixel_type(spec, column))
    resize_into = resize_directly if frames.dtype.name in _RESIZABLE else resize_as_floats
    for pixels, frame in zip(pictures(column), frames, strict=True):
        if spec.image == "chw":
            for plane, target in zip(pixels, frame, strict=True):
                resize_into(plane, target)
        else:
            resize_into(pixels, frame)
    return frames


def with_layout(view: View, keys: Collection[str], layout: Literal["hwc", "chw"]) -> View:
    changes: dict[str, tuple[Field, Callable[[Column], Column]]] = {}
    for key in keys:
        spec = view.schema.fields[key]
        if spec.image != layout:
            width, height = frame_size(spec)
            shape = (height, width, spec.channels) if layout == "hwc" else (spec.channels, height, width)
            moved = spec.recomputed(shape=shape, image=layout)
            changes[key] = moved, partial(_move_channels, moved)
    text = "channels moved " + ("last" if layout == "hwc" else "first")
    return change_columns(view, changes, [Note(Kind.INFO, view.schema.origin_of(key), text) for key in changes])


def _move_channels(spec: Field, column: Column) -> Column:
    def move(rows: Column) -> np.ndarray:
        frames = np.asarray(rows)
        if frames.ndim == 3:
            return frames.reshape(len(frames), *spec.fixed_shape)
        order = (0, 2, 3, 1) if spec.image == "hwc" else (0, 3, 1, 2)
        # OpenCV is three times as fast, but would narrow the wider types.
        return opencv().transposeND(frames, order) if frames.dtype == np.uint8 else frames.transpose(order).copy()

    return Computed(column, move, spec.fixed_shape, column.dtype)
