"""From fields to the features of info.json."""

from collections.abc import Mapping
from typing import Any

from episodio.formats.lerobot import layout
from episodio.formats.lerobot.cameras import Camera
from episodio.formats.lerobot.features import CODEC, DECLARED, flat_names, info_of
from episodio.formats.lerobot.reader import BaseReader
from episodio.model.notes import Kind, Note
from episodio.model.schema import Field
from episodio.model.view import View
from episodio.transforms.pictures import is_depth

_REWRITTEN = ("dtype", "shape", "names", "info", "video_info")
_DEPTH_MARKS = ("is_depth_map", "video.is_depth_map")
_FROM_THE_STREAM = ("video.height", "video.width", "video.codec", "video.pix_fmt", "video.fps", "video.channels")


def declare(
    view: View, cameras: Mapping[str, Camera], numbered: Mapping[str, str], fps: float, depth_key: str
) -> tuple[dict[str, dict[str, Any]], list[Note]]:
    """`numbered` are the text fields that are stored as task numbers. Videos still lack their codec."""
    features: dict[str, dict[str, Any]] = {}
    notes: list[Note] = []
    for key, spec in view.schema.fields.items():
        if numbered.get(key) == "task_index":
            continue
        stored = [s.schema.fields[spec.origin].hints for s in view.sources if spec.origin in s.schema.fields]
        declared = [hints[DECLARED] for hints in stored if DECLARED in hints]
        infos = [_without(info_of(feature), _FROM_THE_STREAM) for feature in declared]
        if key in cameras:
            if not cameras[key].copied_codec:  # Settings of an encoder that no longer made these frames.
                infos = [{k: v for k, v in info.items() if not k.startswith("video.")} for info in infos]
            info = _agreed(infos, spec.origin, notes)
            for scale in (hints[CODEC]["depth"] for hints in stored if "depth" in hints.get(CODEC, ())):
                info["depth_unit"] = scale["depth_unit"]
            feature = _camera_feature(key, spec, cameras[key], info, fps, depth_key)
        else:
            names = next((f["names"] for f in declared if flat_names(f.get("names")) == spec.names), spec.names)
            feature = {"dtype": "int64" if key in numbered else spec.dtype, "shape": spec.shape or (1,), "names": names}
            feature |= {"info": info} if (info := _agreed(infos, spec.origin, notes)) else {}
        features[key] = feature | _extras(declared, spec.origin, fps, notes)
    listed = [source.reader.info["features"] for source in view.sources if isinstance(source.reader, BaseReader)]
    for key, dtype in layout.INDEX_COLUMNS.items():
        extras = _extras([source[key] for source in listed if key in source], key, fps, notes)
        features[key] = {"dtype": dtype, "shape": (1,), "names": None, **extras}
    return features, notes


def _camera_feature(
    key: str, spec: Field, camera: Camera, info: dict[str, Any], fps: float, depth_key: str
) -> dict[str, Any]:
    height, width = spec.fixed_shape[:2]
    was_depth = any(info.get(name) for name in _DEPTH_MARKS)
    info = _without(info, _DEPTH_MARKS)
    has_depth = was_depth or (is_depth(key, spec) and spec.dtype != "uint8" and not camera.copied_codec)
    if not camera.picture_codec:
        size = {"video.height": height, "video.width": width, "video.channels": spec.channels}
        info |= {**size, "video.fps": fps, "has_audio": False, depth_key: has_depth}
        if camera.encoding and not camera.copied_codec and camera.encoding.crf is not None:
            info |= {"video.g": camera.encoding.keyframe_interval, "video.crf": camera.encoding.crf}
    elif has_depth:
        info["is_depth_map"] = True
    shape = {"shape": (height, width, spec.channels), "names": ("height", "width", "channels")}
    return {"dtype": "image" if camera.picture_codec else "video", **shape, **({"info": info} if info else {})}


def _extras(declared: list[Any], origin: str, fps: float, notes: list[Note]) -> dict[str, Any]:
    """A feature's other keys, such as a unit. Its own frame rate follows the dataset's."""
    rated = [feature | {"fps": fps} if "fps" in feature else feature for feature in declared]
    return _agreed([_without(feature, _REWRITTEN) for feature in rated], origin, notes)


def _without(values: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _agreed(sources: list[dict[str, Any]], origin: str, notes: list[Note]) -> dict[str, Any]:
    """The entries on which all sources that have them agree."""
    agreed = {}
    for name in dict.fromkeys(name for source in sources for name in source):
        first, *others = (source[name] for source in sources if name in source)
        if differing := [value for value in others if value != first]:
            text = f"the sources disagree on its {name!r} ({first!r} against {differing[0]!r}), which is left out"
            notes.append(Note(Kind.LOSS, origin, text))
        else:
            agreed[name] = first
    return agreed
