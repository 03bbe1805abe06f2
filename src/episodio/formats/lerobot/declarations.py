"""What info.json declares: written from the schema and the sources' own words, and compared between two datasets."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from episodio.codecs.video.contents import Extras
from episodio.formats.lerobot import layout
from episodio.formats.lerobot.features import ARROW, AXES, CODEC, DECLARED, SCORES, camera_axes, info_of
from episodio.formats.lerobot.video import Camera
from episodio.model.errors import Code, field_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, TRAINER, Field, Schema
from episodio.model.view import View

INFOS = ("info", "video_info")
_REWRITTEN = ("dtype", "shape", "names", *INFOS)
_USUAL_AXES = (AXES, ["height", "width", "channel"])
_DEPTH_MARKS = ("is_depth_map", "video.is_depth_map")
_UNITS = ("unit", "units", "depth_unit")
_OF_THE_VALUES = (*_UNITS, "description")  # --set voids them.
_FROM_THE_STREAM = ("video.height", "video.width", "video.codec", "video.pix_fmt", "video.fps", "video.channels")


def to_keep(info: Mapping[str, Any], schema: Schema, extras: Mapping[str, Extras]) -> dict[str, dict[str, Any]]:
    """Where a declaration is untrue of the files, a copy corrects it, so this has what the files say."""
    kept = {"": {key: value for key, value in _others(info).items() if value is not None and not _is_total(key)}}
    for key, spec in schema.fields.items():
        if not (feature := info["features"].get(key)) or key in layout.INDEX_COLUMNS:
            continue
        told = _without(_told(feature), ("depth_unit",))
        kept[key] = _without(feature, (*_REWRITTEN, "fps")) | ({"info": told} if told else {})
        if spec.encoding:
            sound, rotation, _ = extras.get(key, Extras())
            kept[key] |= camera_axes(feature, spec) | {"sound tracks": sound, "rotation": list(rotation)}
        else:
            kept[key] |= {"names": feature["names"]} if feature.get("names") else {}
            kept[key] |= _opaque_type(spec, [feature]) if spec.is_ragged else {}
    return kept


def _told(feature: Mapping[str, Any]) -> dict[str, Any]:
    """A feature's info, but for how it is stored."""
    info = _without(info_of(feature), (*_DEPTH_MARKS, "has_audio"))
    return {name: value for name, value in info.items() if not name.startswith(("video.", "audio."))}


def _others(info: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in info.items() if not layout.OWN_INFO_KEY.fullmatch(key)}


def _is_total(key: str) -> bool:
    return key.startswith("total_")


def other_keys(view: View, infos: list[Mapping[str, Any]], is_whole: bool) -> tuple[dict[str, Any], list[Note]]:
    """Those of the sources' info.json that are not LeRobot's bookkeeping."""
    metadata = view.schema.metadata
    keys = {key: metadata.get(key) for info in infos for key in _others(info)}
    for key, kind in (("robot_type", str), ("tools", list)):  # They may have come by way of another format.
        keys |= {key: metadata[key]} if isinstance(metadata.get(key), kind) else {}
    stale = [] if is_whole else stale_totals(keys)
    return _without(keys, tuple(note.field for note in stale)), stale


def stale_totals(keys: Iterable[str]) -> list[Note]:
    text = "this total in info.json no longer holds, and is left out"
    return [Note(Kind.LOSS, "stale-total", key, text) for key in keys if _is_total(key)]


def declare(
    view: View,
    infos: list[Mapping[str, Any]],
    cameras: Mapping[str, Camera],
    numbered: Mapping[str, str],
    fps: float,
    format: str,
) -> tuple[dict[str, dict[str, Any]], list[Note]]:
    """`numbered` are the text fields that are stored as task numbers. Videos still lack their codec."""
    features: dict[str, dict[str, Any]] = {}
    notes: list[Note] = []
    is_same_version = all(source.reader.format == format for source in view.sources)
    is_for_trainer = TRAINER in view.schema.hints  # Trainers go by the usual names of a camera's axes.
    for key, spec in view.schema.fields.items():
        if numbered.get(key) == "task_index" or SCORES in spec.hints:
            continue
        stored = view.stored_fields(spec)
        declared = [own.hints[DECLARED] for own in stored if DECLARED in own.hints]
        if _is_set(view, spec):
            declared = [_without(feature, _OF_THE_VALUES) for feature in declared]
        told = [_without(info_of(feature), _FROM_THE_STREAM) for feature in declared]
        if key in cameras:
            if not cameras[key].copied_codec:  # Settings of an encoder that no longer made these frames.
                told = [{k: v for k, v in info.items() if not k.startswith(("video.", "audio."))} for info in told]
            info = _agreed([_without(own, ("has_audio",)) for own in told], spec.origin, notes)
            for scale in (own.hints[CODEC]["depth"] for own in stored if "depth" in own.hints.get(CODEC, ())):
                info["depth_unit"] = scale["depth_unit"]
            feature = _camera_feature(spec, cameras[key], info, fps, _DEPTH_MARKS[format != "lerobot"])
            feature |= camera_axes(declared[0] if declared else {}, spec)
            if is_for_trainer and (feature["names"] not in _USUAL_AXES or feature["shape"][2] != spec.channels):
                feature |= camera_axes({}, spec)
                notes.append(Note(Kind.EDIT, "axes", spec.origin, "is declared as height, width and channels"))
            is_copy = is_same_version and cameras[key].copied_codec and not is_for_trainer
            if is_copy and all(own == declared[0] for own in declared):
                feature = _as_declared(feature, declared[0])
            elif format != "lerobot" and feature["dtype"] == "video" and "channel" in feature["names"]:
                feature["video_info"] = {"video.fps": fps}  # With that name for the axis, GR00T N1 looks only here.
        else:
            feature = {"dtype": "int64" if key in numbered else spec.dtype, "shape": spec.shape or (1,)}
            feature |= _opaque_type(spec, declared) if spec.dtype == OPAQUE else {}
            feature["names"] = next(_declared_names(spec, stored), spec.names)
            feature |= {"info": info} if (info := _agreed(told, spec.origin, notes)) else {}
        features[key] = feature | _extras(declared, spec.origin, fps, notes)
    for key, dtype in layout.INDEX_COLUMNS.items():
        declared = [info["features"][key] for info in infos if key in info["features"]]
        names = declared[0].get("names") if declared else None
        features[key] = {"dtype": dtype, "shape": (1,), "names": names, **_extras(declared, key, fps, notes)}
    return features, notes


def _is_set(view: View, spec: Field) -> bool:
    return any(note.code == "set" and note.field == spec.origin for note in view.notes)


def lost_in_appending(view: View, destination: Schema) -> Iterator[Note]:
    """The destination's declarations come to stand for the new episodes too, so another unit is refused."""
    for key, spec in view.schema.fields.items():
        theirs = _meaning(destination.fields[key]) if key in destination.fields else {}
        for own in view.stored_fields(spec):
            for name, value in _without(_meaning(own), _OF_THE_VALUES if _is_set(view, spec) else ()).items():
                if value == theirs.get(name):
                    continue
                if name in _UNITS and name in theirs:
                    problem = f"has the {name} {value!r} here, and {theirs[name]!r} in the destination."
                    raise field_error(
                        key, f"{problem} Convert its values with --set, or correct info.json.", Code.UNFIT
                    )
                text = "its {name!r} ({value}) is not kept, since the destination declares {stored}"
                stored = repr(theirs[name]) if name in theirs else "none"
                yield Note(Kind.LOSS, "declaration", spec.origin, text, name=name, value=repr(value), stored=stored)


def _meaning(spec: Field) -> dict[str, Any]:
    """What a stored field's declaration says of its values."""
    feature, scale = spec.hints.get(DECLARED, {}), spec.hints.get(CODEC, {}).get("depth")
    entries = _told(feature) | _without(feature, (*_REWRITTEN, "fps"))
    entries |= {"depth_unit": scale["depth_unit"]} if scale else {}
    return {name: value for name, value in entries.items() if value is not None}


def _declared_names(spec: Field, stored: list[Field]) -> Iterator[Any]:
    """In their own form, which need not be one for each element, unless an edit has changed the elements."""
    for own in stored:
        if (own.shape, own.names) == (spec.shape, spec.names) and own.hints.get(DECLARED, {}).get("names") is not None:
            yield own.hints[DECLARED]["names"]


def _opaque_type(spec: Field, declared: list[Any]) -> dict[str, Any]:
    feature: Mapping[str, Any] = next(filter(None, declared), {})
    return {"dtype": feature.get("dtype") or str(spec.hints[ARROW]), "shape": feature.get("shape", [1])}


def _camera_feature(spec: Field, camera: Camera, info: dict[str, Any], fps: float, depth_key: str) -> dict[str, Any]:
    height, width = spec.fixed_shape[:2]
    was_depth, was_marked = any(info.get(name) for name in _DEPTH_MARKS), "is_depth_map" in info
    info = _without(info, _DEPTH_MARKS)
    has_depth = was_depth or (spec.modality == "depth" and spec.dtype != "uint8" and not camera.copied_codec)
    if not camera.image_codec:
        info |= dict.fromkeys(_FROM_THE_STREAM) | {"video.height": height, "video.width": width}
        info |= {"video.channels": spec.channels, "video.fps": fps, "has_audio": False, depth_key: has_depth}
        if camera.encoding and not camera.copied_codec and camera.encoding.crf is not None:
            info |= {"video.g": camera.encoding.keyframe_interval, "video.crf": camera.encoding.crf}
    elif has_depth or was_marked:
        info["is_depth_map"] = has_depth
    return {"dtype": "image" if camera.image_codec else "video", **({"info": info} if info else {})}


def _as_declared(feature: dict[str, Any], declared: Mapping[str, Any]) -> dict[str, Any]:
    """The source's own entries with the true values, since LeRobot merges only datasets whose features are equal."""
    true = {name: feature["info"][name] for name in _FROM_THE_STREAM}
    own = {key: {k: true.get(k, v) for k, v in declared[key].items()} for key in INFOS if declared.get(key)}
    return _without(feature, INFOS) | own if own else feature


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
            text = "the sources disagree on its {name!r} ({first} against {second}), which is left out"
            notes.append(
                Note(Kind.LOSS, "disagreement", origin, text, name=name, first=repr(first), second=repr(differing[0]))
            )
        else:
            agreed[name] = first
    return agreed
