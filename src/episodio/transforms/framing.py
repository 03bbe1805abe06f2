"""Cropping, flipping and recolouring frames, none of which blends pixels."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from episodio.codecs.frames import pictures
from episodio.model.columns import Column, Computed
from episodio.model.edits import Box
from episodio.model.episode import Episode
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import Step, View
from episodio.transforms.fields import change_columns
from episodio.transforms.pictures import frame_size, pixel_type, with_size


def crop(view: View, boxes: Mapping[str, Box]) -> View:
    """Frames may differ in size, as for `resize`."""
    cameras = {key: spec for key, spec in view.schema.cameras().items() if key in boxes}
    notes = []
    for key, spec in cameras.items():
        if not spec.is_ragged and _corner(boxes[key], *frame_size(spec)) is None:
            raise UsageError("--crop {} does not fit {}, which is {}x{}.".format(boxes[key], key, *frame_size(spec)))
        notes.append(Note(Kind.EDIT, view.schema.origin_of(key), f"cropped to {boxes[key]}"))
    changed = {key: with_size(spec, boxes[key].width, boxes[key].height) for key, spec in cameras.items()}
    step = Step(view.schema.with_fields(changed), partial(_crop_episode, changed, boxes), notes, lenient=True)
    return view.then(step) if changed else view


def _corner(box: Box, width: int, height: int) -> tuple[int, int] | None:
    left, top = box.corner or ((width - box.width) // 2, (height - box.height) // 2)
    return (left, top) if 0 <= left <= width - box.width and 0 <= top <= height - box.height else None


def _crop_episode(specs: Mapping[str, Field], boxes: Mapping[str, Box], episode: Episode) -> Episode:
    cropped = {}
    for key in specs.keys() & episode.columns.keys():
        column, spec = episode.columns[key], specs[key]
        dtype = pixel_type(spec, column)
        cropped[key] = Computed(column, partial(_crop_frames, spec, boxes[key], dtype), spec.fixed_shape, dtype)
    return episode.with_columns(cropped)


def _crop_frames(spec: Field, box: Box, dtype: np.dtype, column: Column) -> np.ndarray:
    frames, before = np.empty((len(column), *spec.fixed_shape), dtype), int(spec.image == "chw")
    for pixels, frame in zip(pictures(column), frames, strict=True):
        height, width = pixels.shape[before : before + 2]
        if (corner := _corner(box, width, height)) is None:
            raise DataError(f"a frame is {width}x{height}, too small for --crop {box}.")
        rows, columns = slice(corner[1], corner[1] + box.height), slice(corner[0], corner[0] + box.width)
        part = pixels[:, rows, columns] if before else pixels[rows, columns]
        if part.shape != frame.shape:
            raise DataError(f"a frame has shape {pixels.shape}, with other channels than the dataset's {spec}.")
        frame[...] = part
    return frames


def flip(view: View, ways: Mapping[str, str]) -> View:
    edits: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {}
    for key, spec in view.schema.cameras().items():
        if key in ways:
            down = 2 if spec.image == "chw" else 1
            axes = {"vertical": (down,), "horizontal": (down + 1,), "both": (down, down + 1)}[ways[key]]
            edits[key] = f"flipped ({ways[key]})", partial(np.flip, axis=axes)
    return _rearrange(view, edits)


def swap_channels(view: View, keys: Collection[str]) -> View:
    edits: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {}
    for key, spec in view.schema.cameras().items():
        if key in keys:
            order = partial(np.take, indices=[2, 1, 0, 3][: spec.channels], axis=1 if spec.image == "chw" else 3)
            edits[key] = "red and blue exchanged", order
    return _rearrange(view, edits)


def _rearrange(view: View, edits: Mapping[str, tuple[str, Callable[[np.ndarray], np.ndarray]]]) -> View:
    schema = view.schema
    for key in edits:
        if schema.fields[key].is_ragged:
            raise UsageError(f"The frames of {key} vary in size. Give them one with --resize or --crop.")
    changes = {key: (schema.fields[key].recomputed(), partial(_rearranged, move)) for key, (_, move) in edits.items()}
    return change_columns(view, changes, [Note(Kind.EDIT, schema.origin_of(k), text) for k, (text, _) in edits.items()])


def _rearranged(move: Callable[[np.ndarray], np.ndarray], column: Column) -> Column:
    return Computed(column, lambda rows: np.ascontiguousarray(move(np.asarray(rows))), column.shape[1:], column.dtype)
