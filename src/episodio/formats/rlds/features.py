"""features.json, as a flat list of leaves that each know their place in its tree."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from episodio.model.errors import DataError
from episodio.model.limits import require_within

_PREFIX = "tensorflow_datasets.core.features."
_CLASSES = {
    "FeaturesDict": ("features_dict", "featuresDict"),
    "Dataset": ("dataset_feature", "sequence"),
    "Sequence": ("sequence_feature", "sequence"),
    "Tensor": ("tensor_feature", "tensor"),
    "Scalar": ("scalar", "tensor"),
    "Text": ("text_feature", "text"),
    "ClassLabel": ("class_label_feature", "classLabel"),
    "Image": ("image_feature", "image"),
    "Video": ("video_feature", "video"),
    "Audio": ("audio_feature", "audio"),
    "BBoxFeature": ("bounding_boxes", "boundingBox"),
    "Translation": ("translation_feature", "translation"),
    "TranslationVariableLanguages": ("translation_feature", "translation"),
}
# TFDS 4.9.3 refuses a file that has these.
_NEWER_KEYS = ("optional", "minimum", "maximum", "bboxFormat")
_USUAL_CORNERS = "REL_YXYX"


class Repeat(NamedTuple):
    """A Dataset or Sequence on the way to a leaf."""

    kind: str = "Sequence"
    length: int | None = None


STEPS = ("steps", Repeat("Dataset"))


@dataclass(frozen=True)
class Leaf:
    """Equal leaves are stored in equal bytes."""

    path: tuple[str | Repeat, ...]
    dtype: str
    shape: tuple[int | None, ...] = ()
    encoding: str = "none"  # Or "bytes", "zlib", "image".
    frames: tuple[int | None, ...] = ()  # A Video's length.
    labels: str | None = None  # A ClassLabel's file of names.
    optional: bool = False
    node: dict[str, Any] = field(default_factory=dict, compare=False)

    @cached_property
    def key(self) -> str:
        """In the Example."""
        return "/".join(part for part in self.path if isinstance(part, str))

    @cached_property
    def is_step(self) -> bool:
        return self.path[0] == "steps" and len(self.path) > 2 and isinstance(self.path[1], Repeat)

    @property
    def name(self) -> str:
        """In our schema."""
        return self.key.removeprefix("steps/") if self.is_step else self.key

    @cached_property
    def levels(self) -> tuple[int | None, ...]:
        """The lengths of the lists round one element, outermost first, the steps included."""
        return (*(part.length for part in self.path if isinstance(part, Repeat)), *self.frames)

    @property
    def is_loadable(self) -> bool:
        """TFDS writes some features that it cannot read back."""
        if self.encoding in ("bytes", "zlib") and self.dtype in ("uint32", "uint64"):
            return False
        if self.encoding == "image" and self.shape[-1:] == (2,):
            return False
        inner = [part for part in self.path[2:] if isinstance(part, Repeat)]
        return not (self.is_step and any(repeat.length for repeat in inner))

    @property
    def labels_file(self) -> str:
        return self.key.replace("/", "-") + ".labels.txt"


def parse(tree: dict[str, Any]) -> list[Leaf]:
    leaves = list(_leaves(tree, ()))
    if not any(leaf.is_step for leaf in leaves):
        raise DataError("it has no `steps` feature, so this TFDS dataset is not RLDS.")
    return leaves


def _leaves(node: dict[str, Any], path: tuple[str | Repeat, ...]) -> Iterator[Leaf]:
    require_within("nesting", len(path))
    kind, content = _kind_and_content(node)
    if kind == "FeaturesDict":
        for name, child in sorted(content.get("features", {}).items()):
            yield from _leaves(child, (*path, name))
    elif kind in ("Dataset", "Sequence"):
        yield from _leaves(content["feature"], (*path, Repeat(kind, _size(content.get("length")) or None)))
    elif kind == "Translation":
        yield from (text_leaf((*path, language)) for language in content["languages"])
    elif kind == "TranslationVariableLanguages":
        yield from (text_leaf((*path, Repeat(), name)) for name in ("language", "translation"))
    else:
        yield _leaf(kind, content, path, {key: node[key] for key in ("description", "valueRange") if key in node})


def _kind_and_content(node: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Reads the modern form and both older ones."""
    name = node.get("pythonClassName") or node.get("python_class_name") or node["type"]
    kind = name.rpartition(".")[2]
    if kind not in _CLASSES:
        # A class of the user's own, which we never import. What it stores may still be of a known kind.
        kind = next((k for k, (_, key) in _CLASSES.items() if key in node and k != "Dataset"), "")
        if not kind:
            raise DataError(f"it uses the feature class {name}, which Episodio cannot read.")
    if "type" not in node:
        content = _camel(node).get(_CLASSES[kind][1]) or node.get("jsonFeature", {}).get("json", {})
    else:
        content = node["content"]
    content = json.loads(content) if isinstance(content, str) else content
    if kind == "FeaturesDict":
        is_legacy = "type" in node and "proto_cls" not in node
        return kind, {"features": content} if is_legacy else content
    return kind, _camel(content)


def _camel(content: dict[str, Any]) -> dict[str, Any]:
    def camel(key: str) -> str:
        first, *rest = key.split("_")
        return first + "".join(map(str.title, rest))

    return {camel(key): value for key, value in content.items() if value is not None}


def _size(value: Any) -> int | None:
    return None if value is None or int(value) < 0 else int(value)


def _leaf(kind: str, content: dict[str, Any], path: tuple[str | Repeat, ...], extra: dict[str, Any]) -> Leaf:
    sizes = content.get("shape", ())
    shape = tuple(map(_size, sizes.get("dimensions", ()) if isinstance(sizes, dict) else sizes))
    modern = {key: value for key, value in content.items() if key not in _NEWER_KEYS}
    if "shape" in content:
        modern["shape"] = _shape_json(shape)
    node = _node(kind, modern) | extra
    if kind in ("Image", "Video"):
        frames = shape[:1] if kind == "Video" else ()
        return Leaf(path, content.get("dtype", "uint8"), shape[len(frames) :], "image", frames, node=node)
    if (corners := content.get("bboxFormat", _USUAL_CORNERS)) != _USUAL_CORNERS:
        plain = tensor_leaf(path, "float32", (4,), "none")  # Without that key, the class would claim the usual order.
        return replace(plain, node=plain.node | {"description": f"A box, as {corners}."} | extra)
    if kind in ("Text", "ClassLabel", "BBoxFeature"):
        dtype, shape = {"Text": ("string", ()), "ClassLabel": ("int64", ()), "BBoxFeature": ("float32", (4,))}[kind]
        return Leaf(path, dtype, shape, node=node)
    encoding = "none" if kind == "Scalar" else content.get("encoding", "none").lower()
    if encoding not in ("none", "bytes", "zlib"):
        raise DataError(f"feature {Leaf(path, '').key} has the unknown encoding {encoding!r}.")
    dtype = "string" if content.get("lazyDecode") else content.get("dtype", "int64")
    dtype = {"str": "string", "str_": "string", "object": "string", "bool_": "bool"}.get(dtype, dtype)
    return Leaf(path, dtype, shape, encoding, optional=bool(content.get("optional")), node=node)


def _shape_json(shape: Iterable[int | None]) -> dict[str, Any]:
    dimensions = [str(-1 if size is None else size) for size in shape]
    return {"dimensions": dimensions} if dimensions else {}


def _node(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    module, key = _CLASSES[kind]
    return {"pythonClassName": f"{_PREFIX}{module}.{kind}", key: content}


def text_leaf(path: tuple[str | Repeat, ...]) -> Leaf:
    return Leaf(path, "string", node=_node("Text", {}))


def tensor_leaf(path: tuple[str | Repeat, ...], dtype: str, shape: tuple[int | None, ...], encoding: str) -> Leaf:
    content = {"shape": _shape_json(shape), "dtype": dtype, "encoding": encoding}
    return Leaf(path, dtype, shape, encoding, node=_node("Tensor", content))


def image_leaf(path: tuple[str | Repeat, ...], dtype: str, shape: tuple[int | None, ...], codec: str) -> Leaf:
    content = {"shape": _shape_json(shape), "dtype": dtype, "encodingFormat": codec}
    return Leaf(path, dtype, shape, "image", node=_node("Image", content))


def to_json(leaves: list[Leaf], depth: int = 0) -> dict[str, Any]:
    if len(leaves[0].path) == depth:
        return leaves[0].node
    if isinstance(repeat := leaves[0].path[depth], Repeat):
        if depth == 1 and leaves[0].is_step:
            repeat = Repeat("Dataset")  # dlimp takes no Sequence here, and an edit may have changed a fixed length.
        return _node(repeat.kind, {"feature": to_json(leaves, depth + 1), "length": str(repeat.length or -1)})
    children: dict[Any, list[Leaf]] = {}
    for leaf in leaves:
        children.setdefault(leaf.path[depth], []).append(leaf)
    return _node("FeaturesDict", {"features": {name: to_json(group, depth + 1) for name, group in children.items()}})
