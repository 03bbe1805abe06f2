"""Changing frames: their size, crop, orientation, colour order and layout."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from episodio.codecs.frames import EncodedFrames, can_copy, decoded_frames
from episodio.codecs.images import opencv
from episodio.model.columns import Column, Computed
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import Transform, View
from episodio.options.edits import Box
from episodio.transforms.fields import change_columns

_RESIZABLE = ("uint8", "uint16", "int16", "float32", "float64")


def frame_size(spec: Field) -> tuple[int, int]:
    """Width and height."""
    height, width = spec.fixed_shape[1:] if spec.image == "chw" else spec.fixed_shape[:2]
    return width, height


def with_size(spec: Field, width: int, height: int) -> Field:
    shape = (spec.shape[0], height, width) if spec.image == "chw" else (height, width, *spec.shape[2:])
    return spec.recomputed(shape=shape)


def resize(view: View, size: tuple[int, int], method: str | None = None, keys: Collection[str] | None = None) -> View:
    """By default: area when shrinking, cubic when enlarging, and nearest for depth and masks, which must not blend."""
    cameras = {key: spec for key, spec in view.schema.cameras().items() if keys is None or key in keys}
    if not cameras:
        raise UsageError("--resize found no images in this dataset. `episodio info` lists its fields.")
    (width, height), changed, methods, notes = size, {}, {}, []
    for key, spec in cameras.items():
        if spec.modality in ("depth", "mask"):
            methods[key] = "nearest"
        else:
            methods[key] = method or (
                "area" if spec.is_ragged or np.prod(size) < np.prod(frame_size(spec)) else "cubic"
            )
        changed[key] = with_size(spec, width, height)
        text = "resized to {width}x{height} ({method})"
        note = Note(Kind.EDIT, "resized", "", text, width=width, height=height, method=methods[key])
        notes += view.schema.notes(note, [key])
    apply = partial(_resize_episode, changed, methods)
    return view.then(Transform(view.schema.with_fields(changed), apply, notes, lenient=True))


def _resize_episode(specs: Mapping[str, Field], methods: Mapping[str, str], episode: EpisodeData) -> EpisodeData:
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
    for pixels, frame in zip(decoded_frames(column), frames, strict=True):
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
            if (spec.image, layout) == ("hw", "hwc"):  # The stored files are the same with or without that axis.
                moved = replace(moved, encoding=spec.encoding if can_copy(spec) else None)
            changes[key] = moved, partial(_move_channels, moved)
    note = Note(Kind.INFO, "channels-moved", "", "channels moved {to}", to="last" if layout == "hwc" else "first")
    return change_columns(view, changes, [note.about(view.schema.origin_of(key)) for key in changes])


def _move_channels(spec: Field, column: Column) -> Column:
    def move(rows: Column) -> np.ndarray:
        frames = np.asarray(rows)
        if frames.ndim == 3:
            return frames.reshape(len(frames), *spec.fixed_shape)
        order = (0, 2, 3, 1) if spec.image == "hwc" else (0, 3, 1, 2)
        # OpenCV is three times as fast, but would narrow the wider types.
        return opencv().transposeND(frames, order) if frames.dtype == np.uint8 else frames.transpose(order).copy()

    if isinstance(column, EncodedFrames) and spec.encoding:
        column = column[:]
        column.row_shape = spec.fixed_shape
        return column
    return Computed(column, move, spec.fixed_shape, column.dtype)


def crop(view: View, boxes: Mapping[str, Box]) -> View:
    """Frames may differ in size, as for `resize`."""
    cameras = {key: spec for key, spec in view.schema.cameras().items() if key in boxes}
    notes = []
    for key, spec in cameras.items():
        if not spec.is_ragged and _corner(boxes[key], *frame_size(spec)) is None:
            raise UsageError("--crop {} does not fit {}, which is {}x{}.".format(boxes[key], key, *frame_size(spec)))
        notes.append(Note(Kind.EDIT, "cropped", view.schema.origin_of(key), "cropped to {box}", box=boxes[key]))
    changed = {key: with_size(spec, boxes[key].width, boxes[key].height) for key, spec in cameras.items()}
    transform = Transform(view.schema.with_fields(changed), partial(_crop_episode, changed, boxes), notes, lenient=True)
    return view.then(transform) if changed else view


def _corner(box: Box, width: int, height: int) -> tuple[int, int] | None:
    left, top = box.corner or ((width - box.width) // 2, (height - box.height) // 2)
    return (left, top) if 0 <= left <= width - box.width and 0 <= top <= height - box.height else None


def _crop_episode(specs: Mapping[str, Field], boxes: Mapping[str, Box], episode: EpisodeData) -> EpisodeData:
    cropped = {}
    for key in specs.keys() & episode.columns.keys():
        column, spec = episode.columns[key], specs[key]
        dtype = pixel_type(spec, column)
        cropped[key] = Computed(column, partial(_crop_frames, spec, boxes[key], dtype), spec.fixed_shape, dtype)
    return episode.with_columns(cropped)


def _crop_frames(spec: Field, box: Box, dtype: np.dtype, column: Column) -> np.ndarray:
    frames, before = np.empty((len(column), *spec.fixed_shape), dtype), int(spec.image == "chw")
    for pixels, frame in zip(decoded_frames(column), frames, strict=True):
        height, width = pixels.shape[before : before + 2]
        if (corner := _corner(box, width, height)) is None:
            raise DataError(f"a frame is {width}x{height}, too small for --crop {box}.", code=Code.UNFIT)
        rows, columns = slice(corner[1], corner[1] + box.height), slice(corner[0], corner[0] + box.width)
        part = pixels[:, rows, columns] if before else pixels[rows, columns]
        if part.shape != frame.shape:
            raise DataError(f"a frame has shape {pixels.shape}, with other channels than the dataset's {spec}.")
        frame[...] = part
    return frames


def flip(view: View, ways: Mapping[str, str]) -> View:
    edits: dict[str, tuple[Note, Callable[[np.ndarray], np.ndarray]]] = {}
    for key, spec in view.schema.cameras().items():
        if key in ways:
            down = 2 if spec.image == "chw" else 1
            axes = {"vertical": (down,), "horizontal": (down + 1,), "both": (down, down + 1)}[ways[key]]
            edits[key] = Note(Kind.EDIT, "flipped", "", "flipped ({way})", way=ways[key]), partial(np.flip, axis=axes)
    return _rearrange(view, edits)


def swap_channels(view: View, keys: Collection[str]) -> View:
    edits: dict[str, tuple[Note, Callable[[np.ndarray], np.ndarray]]] = {}
    for key, spec in view.schema.cameras().items():
        if key in keys:
            order = partial(np.take, indices=[2, 1, 0, 3][: spec.channels], axis=1 if spec.image == "chw" else 3)
            edits[key] = Note(Kind.EDIT, "channels-swapped", "", "red and blue exchanged"), order
    return _rearrange(view, edits)


def _rearrange(view: View, edits: Mapping[str, tuple[Note, Callable[[np.ndarray], np.ndarray]]]) -> View:
    schema = view.schema
    for key in edits:
        if schema.fields[key].is_ragged:
            raise UsageError(f"The frames of {key} vary in size. Give them one with --resize or --crop.")
    changes = {key: (schema.fields[key].recomputed(), partial(_rearranged, move)) for key, (_, move) in edits.items()}
    return change_columns(view, changes, [note.about(schema.origin_of(key)) for key, (note, _) in edits.items()])


def _rearranged(move: Callable[[np.ndarray], np.ndarray], column: Column) -> Column:
    return Computed(column, lambda rows: np.ascontiguousarray(move(np.asarray(rows))), column.shape[1:], column.dtype)
