"""From the dicts, lists and arrays that a user's code gives, to columns and a schema."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from episodio.api.passing import can_pass, stored_frames
from episodio.codecs.frames import EncodedFrames, encoded_field
from episodio.codecs.text import normalised
from episodio.model.columns import Column
from episodio.model.episode import Ending, EpisodeData, ending_from_flags, require_readable, unequal_lengths
from episodio.model.errors import DataError, field_error, listing, parsing
from episodio.model.limits import require_within
from episodio.model.schema import (
    END_FLAGS,
    TEXT,
    Field,
    Role,
    Schema,
    conventional_role,
    dtype_name,
    image_layout,
    infer_field,
    with_meanings,
)

_ATTRIBUTES, _METADATA, _STEPS = "attributes/", "episode_metadata/", "steps/"
EXACT_IN_FLOAT64 = 2**53


def flattened(given: Any) -> dict[str, Any]:
    """Nested dicts by their joined keys. A list of dicts, one a step, becomes a list for each key."""
    if not (isinstance(given, Mapping) or _is_step_list(given)):
        raise DataError(f"it is of type {type(given).__name__}. Give a dict of arrays, or a list with a dict a step.")
    flat: dict[str, Any] = {}
    for path, value in _leaves(given, ""):
        key = path.removeprefix(_STEPS)
        if key in flat or any(part in ("", ".", "..") for part in key.split("/")):
            raise DataError(f"the name {key!r} is {'given twice' if key in flat else 'not usable'}. Choose another.")
        flat[key] = value
    return flat


def _is_step_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(step, Mapping) for step in value)


def _leaves(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    require_within("nesting", prefix.count("/"))
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from _leaves(member, f"{prefix}{key}/")
    elif _is_step_list(value):
        steps = [dict(_leaves(step, prefix)) for step in value]
        for number, step in enumerate(steps):
            if odd := sorted(step.keys() ^ steps[0].keys()):
                raise field_error(odd[0], f"is in only one of steps 0 and {number}. Give every step the same keys.")
        yield from ((key, [step[key] for step in steps]) for key in steps[0])
    else:
        yield prefix[:-1], value


def as_array(key: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        _require_unmasked(value)
        if array.dtype.kind == "O":  # As a pandas column of vectors is.
            array = np.array(value := array.tolist())
            _require_unmasked(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = _unrounded(array, value)
        if array.dtype.kind in "SU" and not isinstance(value, np.ndarray):
            array = np.array(value, object)  # NumPy would make text of any numbers among it.
        if array.dtype.kind not in "biufOSUT":
            raise DataError(f"it holds {array.dtype}, where only real numbers and text can be stored.")
        if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
            kinds = listing(sorted({type(item).__name__ for item in array.flat}))
            raise DataError(f"it holds {kinds}. Give it only numbers, or only text.")
        return normalised(array)
    except DataError as error:
        raise DataError(f"field {key}: {error.problem}") from None
    except (TypeError, ValueError, RuntimeError) as error:
        raise field_error(key, f"is not an array with one shape at every step ({error}).") from None


def _require_unmasked(value: Any) -> None:
    """NumPy drops a mask, even from the rows of a list, and keeps whatever lay under it."""
    level = [value]
    while "numpy.ma" in sys.modules and level:
        kinds = set(map(type, level))
        if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds) and any(map(np.ma.is_masked, level)):
            raise DataError("it holds masked values. Use .filled(), and give the mask as a field of its own.")
        if not any(issubclass(kind, list | tuple) for kind in kinds):
            return
        level = list(chain.from_iterable(row for row in level if isinstance(row, (list, tuple))))


def _unrounded(floats: np.ndarray, value: Any) -> np.ndarray:
    """NumPy makes floats of whole numbers that stand among floats, or on both sides of 2**63."""
    if not (np.isfinite(floats) & (np.abs(floats) >= EXACT_IN_FLOAT64)).any():
        return floats
    given = [np.asarray(item).item() for item in np.asarray(value, object).flat]
    if all(isinstance(number, int) and number >= 0 for number in given):
        return np.array(given, np.uint64).reshape(floats.shape)
    for number in given:
        if isinstance(number, int) and number != float(number):
            raise DataError(
                f"it holds {number}, which float64 would round, among numbers of another type. "
                "Give an array of the type that you want, or put the whole numbers in a field of their own."
            )
    return floats


def _encoded_frames(key: str, value: Any) -> EncodedFrames | None:
    """A camera that is given as a JPEG or PNG file a step."""
    is_list = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "O" and value.ndim == 1
    )
    if not (is_list and len(value) and all(isinstance(item, bytes | bytearray | memoryview) for item in value)):
        return None
    files = list(map(bytes, value))
    if not files[0].startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return None
    with parsing(field=key):
        frames = EncodedFrames.of(files, encoded_field(files[0]))
        frames.payloads()  # A frame that is cut short, or of another size, is named while its episode is at hand.
    return frames


def updated(episode: EpisodeData, values: Mapping[str, Any]) -> EpisodeData:
    """The episode with flattened values laid over it. A value with no axis is one for the whole episode."""
    columns, attributes, tasks = dict(episode.columns), dict(episode.attributes), {}
    for key, value in values.items():
        is_step_field = not key.startswith((_ATTRIBUTES, _METADATA))
        if frames := is_step_field and (stored_frames(value) or _encoded_frames(key, value)):
            columns[key] = frames
            continue
        array = as_array(key, value)
        is_text = array.dtype == object and not array.shape
        if key == "split" and is_text:
            episode = replace(episode, split=array.item())
        elif key == "ending" and is_text:
            episode = replace(episode, ending=_ending(array.item()))
        elif key.startswith((_ATTRIBUTES, _METADATA)):
            attributes[key.removeprefix(_ATTRIBUTES)] = array[()]
        elif array.shape:
            columns[key] = array
        elif is_text and (conventional_role(key, Field(TEXT)) or (None,))[0] is Role.TASK:
            tasks[key] = array.item()
            attributes.pop(key, None)
        elif key in columns:
            raise field_error(key, "has a value at each step, so one value cannot replace it. Use np.full.")
        else:
            attributes[key] = array[()]
    rows = max((len(column) for key, column in columns.items() if key not in tasks), default=0)
    columns |= {key: np.full(rows, text, object) for key, text in tasks.items()}
    return replace(episode, columns=columns, attributes=attributes)


def _ending(text: str) -> Ending:
    if text not in list(Ending):
        raise DataError(f"its ending is {text!r}. Choose from: {listing(Ending)}.")
    return Ending(text)


def with_ending(episode: EpisodeData, before: EpisodeData, schema: Schema) -> EpisodeData:
    """End flags that the user has changed decide the ending. One that they have named has to agree with the flags."""
    flags = {key: episode.columns[key] for key in schema.with_role(*END_FLAGS) if key in episode.columns}
    if episode.ending is not before.ending:
        key, flagged = schema.key_of(Role.TERMINAL), ending_from_flags(flags, schema)
        if key in flags and (flagged is Ending.TERMINATED) != (episode.ending is Ending.TERMINATED):
            raise DataError(f"its ending is {episode.ending}, which the last row of field {key} denies. Correct one.")
        return episode
    if all(column is before.columns.get(key) for key, column in flags.items()):
        return episode
    flagged = ending_from_flags(flags, schema)
    return episode if flagged is ending_from_flags(before.columns, schema) else replace(episode, ending=flagged)


def require_steps(episode: EpisodeData) -> None:
    require_readable(episode)
    if groups := unequal_lengths(episode):
        raise DataError(
            f"its fields differ in length: {groups}. Give each a row a step, "
            'and put arrays that hold for the whole episode under the key "attributes".'
        )
    if not len(episode):
        raise DataError("it has no steps. Give each field as an array with a row a step, or leave the episode out.")


def schema_of(episode: EpisodeData, base: Schema | None, untouched: Sequence[str] = ()) -> Schema:
    """Keys that `base` has keep their meaning, and those `untouched` their encoding. Others go by their names."""
    base = base or Schema({})
    found = {key: _found(column, base.fields.get(key), 1) for key, column in episode.columns.items()}
    named = {key: conventional_role(key, spec) or (None, key) for key, spec in found.items()}
    has_group = any(role is Role.OBSERVATION and label != key for key, (role, label) in named.items())
    fields, attributes = {}, {}
    for key, spec in found.items():
        if (known := base.fields.get(key)) is None:
            fields[key] = infer_field(
                key, spec, None if has_group and not image_layout(key, spec) else Role.OBSERVATION
            )
        elif key in untouched and known.encoding:
            fields[key] = known
        elif spec.shape == known.shape:
            fields[key] = known.recomputed(dtype=spec.dtype)
        else:
            fields[key] = known.recomputed(
                dtype=spec.dtype, shape=spec.shape, dimensions=(), image=image_layout(key, spec)
            )
    for key, value in episode.attributes.items():
        known = base.attributes.get(key)
        spec = _found(np.asarray(value), known, 0)
        attributes[key] = known if known and str(known) == str(spec) else spec
    return replace(base, fields=with_meanings(fields), attributes=attributes)


def _found(values: Column, known: Field | None, skipped_axes: int) -> Field:
    if known and known.is_ragged and (values.dtype == object or not skipped_axes):
        return known
    if isinstance(values, EncodedFrames) and not known and can_pass(values):
        return replace(values.spec, origins=(), hints={})
    if not known and can_pass(values):
        return Field("uint8", values.shape[1:], image="hwc", encoding="video", lossy=True)
    return Field(dtype_name(values.dtype), values.shape[skipped_axes:])
