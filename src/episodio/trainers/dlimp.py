"""What OpenVLA and Octo have in common. Both read RLDS through dlimp, which decodes nothing that TFDS has encoded."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from episodio.analysis.statistics import dataset_statistics, trainer_statistics
from episodio.engine.discovery import open_dataset
from episodio.engine.plan import Companion, Plan, Written
from episodio.formats.rlds.shards import TRAINER_STATISTICS, identity
from episodio.model.columns import objects
from episodio.model.errors import UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Role, Schema
from episodio.model.view import View
from episodio.trainers.inputs import WRIST, action_key, colour_cameras, for_imitation, main_and_wrist, with_instruction
from episodio.trainers.state import relabelled, state_key
from episodio.trainers.trainer import Objection
from episodio.transforms import fields, vectors

STATE, INSTRUCTION = "observation/state", "language_instruction"


def prepare(view: View) -> View:
    view = with_instruction(for_imitation(view, STATE, "action"), INSTRUCTION)
    for key in (key for key in (STATE, "action") if key in view.schema.fields):
        view = vectors.cast(view, key, "float32", why=" so that dlimp reads it")
    names = {}
    for key in (*colour_cameras(view.schema), *_float_depths(view.schema)):
        label = (view.schema.fields[key].label or key).removeprefix("images/").replace("/", "_")
        view, names[key] = relabelled(view, key, label), f"observation/{label}"
    view = fields.rename(view, names)
    schema, depths = view.schema, _float_depths(view.schema)
    changed = {key: schema.fields[key].recomputed() for key in _undecodable(schema)}
    changed |= {key: schema.fields[key].recomputed(image=None, modality=None) for key in depths}
    as_numbers = Note(Kind.INFO, "stored-as-array", "", "stored as an array of floats, which dlimp reads as they are")
    return _with_val(replace(view, schema=schema.with_fields(changed)).with_notes(*schema.notes(as_numbers, depths)))


def _float_depths(schema: Schema) -> list[str]:
    cameras = schema.with_role(Role.OBSERVATION).items()
    return [key for key, s in cameras if s.modality == "depth" and s.dtype == "float32" and not s.is_ragged]


def _undecodable(schema: Schema) -> list[str]:
    """The inputs that an RLDS source stores as raw or compressed bytes."""
    inputs = filter(None, (action_key(schema), state_key(schema), *colour_cameras(schema)))
    return [key for key in inputs if getattr(schema.fields[key].hints.get("rlds"), "encoding", "") in ("bytes", "zlib")]


def _with_val(view: View) -> View:
    splits = view.table.split_counts()
    if "val" in splits or not (held := next((name for name in ("valid", "validation") if name in splits), None)):
        return view
    table = view.table.updated(split=objects(["val" if name == held else name for name in view.table.columns["split"]]))
    note = Note(
        Kind.INFO, "split-renamed", "", "the split {split} becomes val, which the trainer looks for", split=held
    )
    return replace(view, table=table).with_notes(note)


def train_split(view: View) -> Iterator[Objection]:
    if "train" not in (splits := view.table.split_counts()):
        yield Objection(f"No split is named train, among {listing(splits)}. Give --split train=0.95,val=0.05.")


def stored(view: View) -> Iterator[Objection]:
    schema, path = view.schema, view.sources[0].reader.path.absolute()
    if (path.parent.name, path.name) != (wanted := identity(path, None)):
        yield Objection(f"TFDS finds a dataset only in a folder ROOT/NAME/VERSION, such as {'/'.join(wanted)}.")
    for key in _undecodable(schema):
        yield Objection(f"{key} is stored as encoded bytes, which dlimp does not decode.")
    for key in _float_depths(schema):
        if schema.fields[key].hints["rlds"].encoding != "none":
            yield Objection(f"{key} is encoded, and dlimp would read noise if it were given as depth.", False)
    if schema.alignment is not Alignment.TRANSITIONS:
        yield Objection("Each episode's last action is filler, which the trainer would learn from.", False)


def place(output: Path, name: str | None) -> Path:
    """ROOT/NAME/VERSION, which is added to a path that lacks it."""
    whole, (name, version) = output.absolute(), identity(output, name)
    if name != name.lower():
        raise UsageError(f"TFDS looks a dataset up in lower case. Give --name {name.lower()}.")
    if whole.name != version:
        return output / version if whole.name == name else output / name / version
    if whole.parent.name != name:
        raise UsageError(f"TFDS finds a dataset by its folder's name. Give -o {whole.parent.parent / name / version}.")
    return output


def cameras(schema: Schema) -> dict[str, str | None]:
    fixed, on_wrist = ([key.removeprefix("observation/") for key in keys] for keys in main_and_wrist(schema))
    return {"primary": fixed[0], "secondary": next(iter(fixed[1:]), None), "wrist": next(iter(on_wrist), None)}


def depths(schema: Schema) -> dict[str, str | None]:
    """Each goes with the camera of its kind."""
    keys = [key for key, spec in schema.with_role(Role.OBSERVATION).items() if "depth" in key and len(spec.shape) > 1]
    names = [key.removeprefix("observation/") for key in sorted(keys) if key.count("/") == 1]
    on_wrist = [name for name in names if WRIST.search(name)]
    fixed = [name for name in names if name not in on_wrist]
    return {"primary": next(iter(fixed), None), "secondary": None, "wrist": next(iter(on_wrist), None)}


def _statistics(written: Written) -> str:
    view = open_dataset(written.whole(), {"source_format": "rlds", "last_row": "real"})
    chosen = {"action": ["action"], "proprio": [STATE] if STATE in view.schema.fields else []}
    statistics = dataset_statistics(view, written.workers, written.console, ["action", *chosen["proprio"]])
    return trainer_statistics(statistics, chosen, view)


def companions(plan: Plan) -> dict[str, Companion]:
    return {TRAINER_STATISTICS: _statistics}
