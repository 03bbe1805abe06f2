"""From the features that info.json declares to fields. Where the files say otherwise, they are right."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.codecs.text import normalised
from episodio.codecs.video.column import Convert, pixels_as
from episodio.codecs.video.track import Stream, probe
from episodio.containers.arrow import common_type, element_dtype, to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.model.columns import objects
from episodio.model.errors import catch_data_error, parsing
from episodio.model.limits import require_within
from episodio.model.schema import (
    NUMBER_TYPES,
    OPAQUE,
    TEXT,
    Field,
    Role,
    array_dtype,
    conventional_role,
    dimensions_named,
    dtype_name,
    image_layout,
)

# Field hints. DECLARED is the feature in info.json; CODEC is equal where packets may be copied side by side.
DECLARED, CODEC = "lerobot", "lerobot-codec"
# Of an opaque value: its Arrow type, whether JSON holds it exactly, and the file of a score.
ARROW, IS_JSON, SCORES = "arrow", "lerobot-json", "lerobot-scores"
AXES = ["height", "width", "channels"]
_DEPTH_DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5, "video.use_log": True}
_DEPTH_CODES = 4096
_END_ROLES = {"next.truncated": Role.TIMEOUT, "next.terminated": Role.TERMINAL}


def info_of(feature: Mapping[str, Any]) -> dict[str, Any]:
    return {**(feature.get("video_info") or {}), **(feature.get("info") or {})}


def flat_names(names: Any) -> tuple[str, ...]:
    """They come as a list, a list in a list, {"motors": [...]} or {name: position}."""
    if isinstance(names, Mapping):
        by_position = all(isinstance(value, int) for value in names.values())
        return flat_names(sorted(names, key=names.__getitem__) if by_position else list(names.values()))
    if isinstance(names, list):
        return tuple(name for item in names for name in flat_names(item))
    return () if names is None else (str(names),)


def with_role(key: str, spec: Field) -> Field:
    if key in _END_ROLES and not spec.shape:
        return replace(spec, role=_END_ROLES[key])
    is_next = key.startswith("next.observation.")
    name = key.removeprefix("next.") if is_next else key
    role, label = conventional_role(name.replace("observation.image.", "observation.images."), spec) or (None, key)
    if spec.image and role is None:
        role = Role.OBSERVATION
    return replace(spec, role=Role.NEXT_OBSERVATION if is_next else role, label=label)


def declared_shape(feature: Mapping[str, Any]) -> tuple[int, ...]:
    """Empty unless it is all sizes."""
    shape = feature.get("shape")
    is_fixed = isinstance(shape, list | tuple) and all(isinstance(size, int | float) and size >= 0 for size in shape)
    return tuple(map(int, feature["shape"])) if is_fixed else ()


def opaque_field(key: str, feature: Mapping[str, Any], files: Iterable[ParquetRows]) -> Field:
    kinds = [rows.schema.field(key).type for rows in files if key in rows.names]
    kind = (common_type(kinds) or common_type(kinds[:1])) if kinds else None
    return Field(OPAQUE, label=key, hints={DECLARED: feature, ARROW: kind})


def table_field(key: str, feature: Mapping[str, Any], rows: ParquetRows | None, recorded: Field | None) -> Field:
    dtype, shape = feature.get("dtype"), declared_shape(feature)
    if rows and key in rows.names:
        dtype = element_dtype(rows.schema.field(key).type)
        with catch_data_error(), parsing(rows.path):
            stored = to_numpy(rows.read(key, 0, 1)).shape[1:]
            shape = shape if shape and prod(shape) == prod(stored) else stored
            dtype = None if dtype == TEXT and stored else dtype
    if dtype not in (TEXT, *NUMBER_TYPES) or (dtype == TEXT and prod(shape) != 1):
        return Field(OPAQUE, label=key)
    require_within("array", prod(shape))
    if shape in ((), (1,)):  # LeRobot stores the two alike.
        is_vector = key in ("action", "observation.state") and dtype != TEXT
        shape = recorded.fixed_shape if recorded and recorded.shape in ((), (1,)) else (1,) if is_vector else ()
    dimensions = dimensions_named(flat_names(feature.get("names")), shape) if len(shape) == 1 else ()
    spec = Field(str(dtype), shape, dimensions=dimensions, hints={DECLARED: feature})
    return with_role(key, replace(spec, image=image_layout(key, spec)))


def declared_size(feature: Mapping[str, Any]) -> tuple[int, int, int]:
    """Height, width and channels. Names are not trusted, since many datasets have them in the other order."""
    shape = declared_shape(feature)
    first, second, third = shape if len(shape) == 3 else (*shape, 1) if len(shape) == 2 else (1, 1, 3)
    require_within("pixels", prod(shape) // 3)
    return (second, third, first) if first <= 4 < third else (first, second, third)


def _camera(key: str, feature: Mapping[str, Any], size: Sequence[int], recorded: Field | None, **more: Any) -> Field:
    is_flat = size[2] == 1 and recorded is not None and recorded.image == "hw"
    spec = Field(shape=tuple(size[:2] if is_flat else size), image="hw" if is_flat else "hwc", **more)
    return with_role(key, replace(spec, hints={**spec.hints, DECLARED: feature}))


def image_field(key: str, feature: Mapping[str, Any], first: bytes | None, recorded: Field | None) -> Field:
    size, dtype, codec = declared_size(feature), recorded.dtype if recorded else "uint8", "png"
    with catch_data_error(), parsing(key):
        if first:
            codec = images.sniff(first)
            pixels = images.decode(first, size[2] if codec == "jpeg" else None)
            size, dtype = (pixels.shape[0], pixels.shape[1], pixels.shape[2]), pixels.dtype.name
    return _camera(key, feature, size, recorded, dtype=dtype, encoding=codec, lossy=codec == "jpeg")


def first_stream(paths: Iterable[Path]) -> Stream | None:
    for path in paths:
        with catch_data_error(), parsing(path):
            return probe(path)
    return None


def video_field(key: str, feature: Mapping[str, Any], stream: Stream | None, recorded: Field | None) -> Field:
    info, (height, width, channels) = info_of(feature), declared_size(feature)
    codec, pixel_format = str(info.get("video.codec")), str(info.get("video.pix_fmt"))
    if stream:
        codec, pixel_format, height, width = stream[:4]
    stored: dict[str, Any] = {"codec": codec, "pixels": "gray" if channels == 1 else "rgb24"}
    dtype = "uint8"
    if pixel_format.startswith("gray1"):
        stored["pixels"], dtype = pixel_format, "uint16"
    if pixel_format == "gray12le" and (info.get("is_depth_map") or info.get("video.is_depth_map")):
        unit = "m" if info.get("depth_unit") == "m" else "mm"
        stored["depth"] = {"depth_unit": unit} | {name: info.get(name, v) for name, v in _DEPTH_DEFAULTS.items()}
        dtype = _depth_by_code(stored["depth"]).dtype.name
    size = (height, width, 3 if stored["pixels"] == "rgb24" else 1)
    # Only the manifest can tell that an RGB stream was encoded without loss.
    lossy = recorded is None or recorded.lossy
    return _camera(key, feature, size, recorded, dtype=dtype, encoding="video", lossy=lossy, hints={CODEC: stored})


def frame_converter(spec: Field) -> Convert:
    stored = spec.hints[CODEC]
    convert = pixels_as(stored["pixels"])
    if "depth" not in stored:
        return convert
    depths = _depth_by_code(stored["depth"])
    return lambda frame: depths[convert(frame)]


def _metres_by_code(scale: Mapping[str, Any]) -> np.ndarray:
    low, high, shift = (float(scale[f"video.{name}"]) for name in ("depth_min", "depth_max", "shift"))
    if scale["video.use_log"]:
        return np.geomspace(low + shift, high + shift, _DEPTH_CODES) - shift
    return np.linspace(low, high, _DEPTH_CODES)


def _depth_by_code(scale: Mapping[str, Any]) -> np.ndarray:
    metres = _metres_by_code(scale)
    if scale["depth_unit"] == "m":
        return metres.astype(np.float32)
    return np.rint(metres * 1000).clip(0, 65535).astype(np.uint16)


def depth_coder(scale: Mapping[str, Any]) -> Callable[[np.ndarray], np.ndarray]:
    """Gives a frame's nearest codes, so one that was decoded with this scale gets its own again. NaN is the lowest."""
    depths = _metres_by_code(scale) * (1 if scale["depth_unit"] == "m" else 1000)
    bounds = (depths[1:] + depths[:-1]) / 2
    if scale["depth_unit"] == "m":
        return lambda frame: np.searchsorted(bounds, np.nan_to_num(frame).reshape(frame.shape[:2])).astype(np.uint16)
    codes = np.searchsorted(bounds, np.arange(1 << 16)).astype(np.uint16)
    return lambda frame: codes[frame.reshape(frame.shape[:2])]


def camera_axes(feature: Mapping[str, Any], spec: Field) -> dict[str, Any]:
    """The shape and names as declared, if they are true of the frames."""
    size = (*spec.fixed_shape[:2], spec.channels)
    if len(declared_shape(feature)) == 3 and declared_size(feature) == size and feature.get("names"):
        return {"shape": list(declared_shape(feature)), "names": feature["names"]}
    return {"shape": list(size), "names": AXES}


def episode_values(
    columns: Mapping[str, Sequence[Any]], recorded: Mapping[str, Field], kinds: Mapping[str, Any]
) -> Iterator[tuple[str, Field, np.ndarray]]:
    """The extra columns of the episode list, with the Arrow types of those that have one."""
    for key, items in columns.items():
        kind = kinds.get(key)
        dtype = recorded[key].dtype if key in recorded else kind and (element_dtype(kind) or OPAQUE)
        if dtype != OPAQUE and (values := _regular(items, dtype)) is not None:
            yield key, Field(dtype_name(values.dtype), values.shape[1:], label=key), values
        else:
            hints = {ARROW: kind or _exact_type(items), IS_JSON: key not in kinds or _is_json(items)}
            yield key, Field(OPAQUE, label=key, hints=hints), objects(items)


def _exact_type(items: Sequence[Any]) -> Any:
    """Arrow has none for records with different keys, or for numbers among texts."""
    import pyarrow as pa

    with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeError):
        array = pa.array(items)
        return array.type if array.to_pylist() == list(items) and "struct<>" not in str(array.type) else None
    return None


def _is_json(items: Sequence[Any]) -> bool:
    return bool(json.loads(json.dumps(items, default=lambda _: None)) == items)


def _regular(items: Sequence[Any], dtype: str | None) -> np.ndarray | None:
    cells = np.array(items, object)
    kinds = set(map(type, cells.flat))
    if kinds == {str}:
        return normalised(cells)
    if not kinds or not (kinds == {bool} or kinds <= {int, float}):
        return None
    values = np.array(items, array_dtype(dtype) if dtype else None)
    return None if values.dtype == object else values
