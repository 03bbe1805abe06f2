"""How each field is named and stored in RLDS."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from episodio.codecs.frames import can_copy
from episodio.codecs.images import JPEG_QUALITY
from episodio.formats.base import adapt
from episodio.formats.rlds.features import STEPS, Leaf, Repeat, image_leaf, tensor_leaf, text_leaf
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Alignment, Field, Role
from episodio.model.view import View
from episodio.transforms import defaults, images, vectors
from episodio.transforms.alignment import next_observations, realign

_FLAGS = {Role.FIRST: "is_first", Role.LAST: "is_last", Role.TERMINAL: "is_terminal"}
_NAMES = {**_FLAGS, Role.REWARD: "reward", Role.DISCOUNT: "discount", Role.TASK: "language_instruction"}
_GROUPS = (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION)
_TRAINED_ON = (*_GROUPS, Role.REWARD, Role.DISCOUNT)


def fit(view: View, lossless: bool) -> View:
    is_foreign = view.schema.format != "rlds"
    if is_foreign:
        view = _follow_conventions(view)
    for role in (Role.FIRST, Role.LAST):
        if not view.is_as_stored and not view.schema.key_of(role):
            view = defaults.ensure_flag(view, role, _FLAGS[role])
    everything = {**view.schema.fields, **view.schema.attributes}
    view = adapt.drop_unfit(view, [k for k, s in everything.items() if 0 in s.shape], "rlds", "empty values", Kind.INFO)
    for key, spec in view.schema.fields.items():
        is_plain = spec.dtype == "float64" and spec.is_numeric and is_foreign
        if is_plain and spec.role in _TRAINED_ON and not spec.image and not lossless:
            view = vectors.cast(view, key, "float32", why=" so that dlimp reads it (--lossless keeps it)")
    if any(key.split("/")[0] == "steps" for key in view.schema.attributes):
        raise UsageError("RLDS needs the name `steps` for itself. Move the episode value of that name with --rename.")
    adapt.require_distinct_paths(view)
    return view


def _follow_conventions(view: View) -> View:
    view = defaults.plain_scalars(view)
    if view.schema.alignment is Alignment.ARRIVAL or next_observations(view.schema):
        view = realign(view, Alignment.FINAL_ROW)
    elif view.schema.alignment is Alignment.TRANSITIONS:
        text = "the source has no final observation, so no row is added, and each last row's action and reward are real"
        view = view.with_notes(Note(Kind.INFO, "no-final-observation", "", text))
    view = images.with_layout(view, [k for k, s in view.schema.cameras().items() if _fits_image(s)], "hwc")
    first_of = {role: view.schema.key_of(role) for role in _NAMES}

    def name_of(key: str, spec: Field) -> str:
        if spec.role in _GROUPS:
            return f"{spec.role}/{spec.label}".rstrip("/")
        return _NAMES[spec.role] if spec.role and first_of.get(spec.role) == key else key

    view = adapt.name_fields(view, "rlds", name_of)
    for role, key in _FLAGS.items():
        view = defaults.ensure_flag(view, role, key)
    return view


def _fits_image(spec: Field) -> bool:
    is_whole = spec.dtype in ("uint8", "uint16") and spec.channels in (1, 3, 4)
    return is_whole or (spec.dtype == "float32" and spec.channels == 1)


def _stored_leaf(spec: Field) -> Leaf | None:
    stored = spec.hints.get("rlds")
    return stored if stored and stored.is_loadable else None


def plan_leaves(view: View, lossless: bool) -> tuple[dict[str, Leaf], dict[str, Leaf], list[Note]]:
    """A leaf for each step field and each episode value."""
    schema, notes = view.schema, []
    steps = {key: _leaf(key, spec, STEPS, lossless) for key, spec in schema.fields.items()}
    for key, spec in schema.fields.items():
        if steps[key].node.get("image", {}).get("encodingFormat") == "jpeg" and not (
            can_copy(spec) or _stored_leaf(spec)
        ):
            text = "encoded again as JPEG at quality {quality} (--lossless uses PNG)"
            notes.append(Note(Kind.LOSS, "encoded", schema.origin_of(key), text, quality=JPEG_QUALITY))
    attributes = {key: _leaf(key, spec, (), lossless) for key, spec in schema.attributes.items()}
    notes += [*_lost_labels(view, schema.fields, steps), *_lost_labels(view, schema.attributes, attributes)]
    return steps, attributes, notes


def _lost_labels(view: View, specs: Mapping[str, Field], leaves: dict[str, Leaf]) -> Iterator[Note]:
    read = [spec for s in view.sources for spec in (*s.schema.fields.values(), *s.schema.attributes.values())]
    labelled = {spec.origin for spec in read if (stored := _stored_leaf(spec)) and stored.labels}
    text = "its class names differ between sources or no longer apply: only the numbers stay"
    lost = (spec.origin for key, spec in specs.items() if spec.origin in labelled and not leaves[key].labels)
    return (Note(Kind.LOSS, "class-names", origin, text) for origin in lost)


def _leaf(key: str, spec: Field, root: tuple[str | Repeat, ...], lossless: bool) -> Leaf:
    stored = _stored_leaf(spec)
    if stored and stored.name == key:
        return stored
    path: tuple[str | Repeat, ...] = (*root, *key.split("/"))
    if stored and len(stored.levels) - len(stored.frames) == stored.is_step:
        return replace(stored, path=path)
    leaf = _new_leaf(path, spec, lossless)
    return replace(leaf, node=leaf.node | {"description": spec.description}) if spec.description else leaf


def _new_leaf(path: tuple[str | Repeat, ...], spec: Field, lossless: bool) -> Leaf:
    shape = spec.shape
    if spec.image == "hwc" and _fits_image(spec):
        stays_jpeg = spec.lossy and spec.dtype == "uint8" and spec.channels != 4 and not lossless
        codec = spec.encoding if can_copy(spec) and spec.encoding else "jpeg" if stays_jpeg else "png"
        return image_leaf(path, spec.dtype, shape, codec)
    while None in shape and (shape[0] is None or spec.dtype in (TEXT, "uint32", "uint64")):
        path, shape = (*path, Repeat()), shape[1:]
    if spec.dtype == TEXT:
        return tensor_leaf(path, TEXT, shape, "none") if shape else text_leaf(path)
    if spec.dtype != "bool" and not spec.dtype.startswith(("int", "uint", "float")):
        raise UsageError(f"RLDS cannot hold {spec.origin}, which is {spec.dtype}. Leave it out with --drop.")
    # Unencoded floats are stored as float32. TFDS cannot read encoded uint32 or uint64.
    needs_blob = spec.dtype == "float64" or None in shape
    wants_zlib = spec.image and spec.dtype not in ("uint32", "uint64")
    return tensor_leaf(path, spec.dtype, shape, "zlib" if wants_zlib else "bytes" if needs_blob else "none")
