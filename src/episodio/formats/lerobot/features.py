"""From the features that info.json declares to fields. Where the files say otherwise, they are right."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.codecs.text import normalised
from episodio.codecs.video.column import Convert, pixels_as
from episodio.codecs.video.track import Stream, probe
from episodio.containers.arrow import element_dtype, json_texts, to_numpy
from episodio.containers.parquet import ParquetRows
from episodio.model.errors import blame, catch_damage
from episodio.model.limits import require_within
from episodio.model.roles import conventional_role, picture_layout
from episodio.model.schema import NUMBER_TYPES, TEXT, Field, Role, array_dtype, dtype_name

# Field hints. DECLARED is the feature in info.json; CODEC is equal where packets may be copied side by side.
DECLARED, CODEC, AS_JSON = "lerobot", "lerobot-codec", "lerobot-json"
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


def table_field(key: str, feature: Mapping[str, Any], rows: ParquetRows | None, recorded: Field | None) -> Field:
    dtype, shape = feature.get("dtype"), tuple(int(size) for size in feature.get("shape") or ())
    if rows and key in rows.names:
        dtype = element_dtype(rows.schema.field(key).type)
        with catch_damage(), blame(rows.path):
            stored = to_numpy(rows.read(key, 0, 1)).shape[1:]
            shape = shape if shape and prod(shape) == prod(stored) else stored
    if dtype not in (TEXT, *NUMBER_TYPES) or (dtype == TEXT and prod(shape) != 1):
        return Field(TEXT, label=key, hints={AS_JSON: True})
    require_within("array", prod(shape))
    if shape in ((), (1,)):  # LeRobot stores the two alike.
        is_vector = key in ("action", "observation.state") and dtype != TEXT
        shape = recorded.fixed_shape if recorded and recorded.shape in ((), (1,)) else (1,) if is_vector else ()
    names = flat_names(feature.get("names"))
    spec = Field(str(dtype), shape, names=names if shape == (len(names),) else None, hints={DECLARED: feature})
    return with_role(key, replace(spec, image=picture_layout(key, spec)))


def _declared_size(feature: Mapping[str, Any]) -> tuple[int, int, int]:
    """Height, width and channels. Names are not trusted, since many datasets have them in the other order."""
    shape = [int(size) for size in feature["shape"]]
    first, second, third = shape if len(shape) == 3 else [*shape, 1]
    require_within("pixels", prod(shape) // 3)
    return (second, third, first) if first <= 4 < third else (first, second, third)


def _camera(key: str, feature: Mapping[str, Any], size: Sequence[int], recorded: Field | None, **more: Any) -> Field:
    is_flat = size[2] == 1 and recorded is not None and recorded.image == "hw"
    spec = Field(shape=tuple(size[:2] if is_flat else size), image="hw" if is_flat else "hwc", **more)
    return with_role(key, replace(spec, hints={**spec.hints, DECLARED: feature}))


def image_field(key: str, feature: Mapping[str, Any], first: bytes | None, recorded: Field | None) -> Field:
    size, dtype, codec = _declared_size(feature), recorded.dtype if recorded else "uint8", "png"
    with catch_damage(), blame(key):
        if first:
            codec = images.sniff(first)
            pixels = images.decode(first, size[2] if codec == "jpeg" else None)
            size, dtype = (pixels.shape[0], pixels.shape[1], pixels.shape[2]), pixels.dtype.name
    return _camera(key, feature, size, recorded, dtype=dtype, encoding=codec, lossy=codec == "jpeg")


def first_stream(paths: Iterable[Path]) -> Stream | None:
    for path in paths:
        with catch_damage(), blame(path):
            return probe(path)
    return None


def video_field(key: str, feature: Mapping[str, Any], stream: Stream | None, recorded: Field | None) -> Field:
    info, (height, width, channels) = info_of(feature), _declared_size(feature)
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


def _depth_by_code(scale: Mapping[str, Any]) -> np.ndarray:
    low, high, shift = (float(scale[f"video.{name}"]) for name in ("depth_min", "depth_max", "shift"))
    metres = np.linspace(low, high, _DEPTH_CODES)
    if scale["video.use_log"]:
        metres = np.geomspace(low + shift, high + shift, _DEPTH_CODES) - shift
    if scale["depth_unit"] == "m":
        return metres.astype(np.float32)
    return np.rint(metres * 1000).clip(0, 65535).astype(np.uint16)


def episode_values(
    columns: Mapping[str, Sequence[Any]], recorded: Mapping[str, Field], dtypes: Mapping[str, str | None]
) -> Iterator[tuple[str, Field, np.ndarray]]:
    """The extra columns of the episode list. One that is no regular array is read as JSON text."""
    for key, items in columns.items():
        dtype = recorded[key].dtype if key in recorded else dtypes.get(key)
        values = _regular(items, dtype)
        values = json_texts(items) if values is None else values
        yield key, Field(dtype_name(values.dtype), values.shape[1:], label=key), values


def _regular(items: Sequence[Any], dtype: str | None) -> np.ndarray | None:
    cells = np.array(items, object)
    kinds = set(map(type, cells.flat))
    if kinds == {str}:
        return normalised(cells)
    if not kinds or not kinds <= {bool, int, float}:
        return None
    values = np.array(items, array_dtype(dtype) if dtype else None)
    return None if values.dtype == object else values
