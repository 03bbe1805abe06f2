import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import hdf5
from episodio.formats.base.detect import majority, schema_form
from episodio.formats.base.hdf5_groups import AttributeScan, as_scanned
from episodio.formats.base.reader import Reader
from episodio.formats.robomimic import libero
from episodio.formats.robomimic.masks import GROUP, read_masks
from episodio.model.columns import Unreadable, column_or_error
from episodio.model.episode import Ending, EpisodeData, ending_from_flags
from episodio.model.errors import DataError, catch_data_error, field_error, parsing, parsing_metadata
from episodio.model.inventory import Item, items, unclaimed
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, TEXT, Alignment, Field, Role, Schema, infer_field
from episodio.model.table import UNKNOWN_LENGTH, EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.formats import LastRowOptions
from episodio.storage.cache import LruCache
from episodio.storage.files import natural_key
from episodio.transforms.alignment import with_final_row

OWN_METADATA = ("total", "num_demos", "fps", libero.TIMING)
LENGTH = "num_samples"
AS_DATASET = "dataset"  # The hint on a per-episode value that is not an HDF5 attribute.
_PER_STEP = ("actions", "rewards", "dones", "states", "obs", "next_obs", "action_dict")
_PER_DEMO = ("initial_state", "src_demo_inds", "src_demo_labels")
_DEMO = re.compile(r"(demo|episode)_\d+")


class RobomimicReader(Reader):
    format = "robomimic"
    has_own_lengths = True

    def __init__(
        self, path: Path, schema: Schema, per_demo: Collection[str], task: str | None, has_masks: bool
    ) -> None:
        super().__init__(path)
        self.has_masks = has_masks
        self._schema, self._per_demo, self._task, self._open = schema, per_demo, task, LruCache(1)

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not hdf5.is_hdf5(path):
            return False
        with hdf5.open_hdf5(path) as file, parsing(path):
            return "data" in file and hdf5.is_group(file["data"]) and any(map(_DEMO.fullmatch, file["data"]))

    @classmethod
    def open(cls, path: Path, options: LastRowOptions, manifest: Manifest | None) -> View:
        with hdf5.open_hdf5(path) as file, parsing_metadata(path):
            data = file["data"]
            stored, demos = hdf5.attributes_of(data), sorted(data, key=natural_key)
            known = manifest.schema.fields if manifest else None
            fields, per_demo = majority(
                enumerate(demos), lambda demo: _fields(path, data, *demo, known), lambda f: schema_form(Schema(f[0]))
            )
            scan = AttributeScan()
            refs = [_scan(path, data, number, demo, per_demo, scan) for number, demo in enumerate(demos)]
            splits, others, notes = read_masks(file, demos, set(manifest.splits if manifest else ()))
            has_masks = GROUP in file
            task = None if any(spec.role is Role.TASK for spec in fields.values()) else libero.instruction(stored)
        if task is not None and not manifest:
            fields[libero.TASK] = Field(TEXT, role=Role.TASK)
        is_late = libero.is_libero(stored) and options.last_row != "real"
        is_late = is_late and (not manifest or manifest.schema.alignment is Alignment.FINAL_ROW)
        attributes = scan.fields()
        attributes |= {key: attributes[key].hinted(cls.format, AS_DATASET) for key in per_demo & set(attributes)}
        alignment = Alignment.FINAL_ROW if is_late else Alignment.TRANSITIONS
        reader = cls(path, Schema(fields, attributes, alignment), per_demo, None if manifest else task, has_masks)
        schema = replace(
            reader._schema,
            fps=_rate(stored),
            metadata={key: value for key, value in stored.items() if key not in OWN_METADATA},
            hints={cls.format: "libero"} if libero.is_libero(stored) else {},
        )
        lengths = [ref.length + (is_late and ref.length > 0) for ref in refs]
        table = EpisodeTable.of_refs(refs).updated(split=splits, detail=others, length=lengths)
        return View.of(reader, schema, table, [*notes, *scan.notes(), *_dialect_notes(path, schema)])

    def read(self, ref: EpisodeRef) -> EpisodeData:
        data = self._open.get("", lambda: hdf5.open_hdf5(self.path)["data"])
        demo, schema, left = data[ref.name], self._schema, list[Item]()
        datasets, attributes = dict(hdf5.datasets(demo, left)), hdf5.attributes_of(demo)
        attributes |= {key: hdf5.value_of(datasets.pop(key)) for key in self._per_demo if key in datasets}
        columns = {key: column_or_error(key, hdf5.column_of, key, dataset) for key, dataset in datasets.items()}
        rows = int(attributes.pop(LENGTH, len(columns.get("actions", next(iter(columns.values()), ())))))
        for key, column in columns.items():
            may_be_longer = schema.role_of(key) not in ACTION_SIDE and schema.alignment is Alignment.TRANSITIONS
            if not (
                len(column) == rows or isinstance(column, Unreadable) or (may_be_longer and len(column) == rows + 1)
            ):
                problem = (
                    f"has {len(column)} rows, but the demo has {rows}. Leave the episode out, or --drop the field."
                )
                columns[key] = Unreadable(field_error(key, problem))
        if self._task is not None:
            columns[libero.TASK] = np.full(rows, self._task, object)
        if schema.alignment is Alignment.FINAL_ROW and rows:
            columns = {k: with_final_row(c, schema.role_of(k), libero.is_late(k)) for k, c in columns.items()}
        # `dones` marks success, the last row or both, and the file does not say which.
        ending = Ending.TERMINATED if attributes.get("success") is np.True_ else ending_from_flags(columns, schema)
        return EpisodeData(columns, as_scanned(attributes, schema.attributes), ending, left=tuple(left))

    def left(self) -> list[Item]:
        with hdf5.open_hdf5(self.path) as file:
            left = [*hdf5.attribute_items(file), *unclaimed(items("node", file), items("node", ("data", GROUP)))]
            if GROUP in file:
                left += hdf5.attribute_items(file[GROUP], GROUP)
            return left


def _fields(
    path: Path, data: Any, number: int, name: str, known: Collection[str] | None
) -> tuple[dict[str, Field], set[str]]:
    """The columns, and the datasets that hold one value for the whole demo. `known` are the manifest's columns."""
    with parsing_metadata(path, number, part=name):
        demo = data[name]
        datasets = dict(hdf5.datasets(demo))
        rows = int(demo.attrs[LENGTH]) if LENGTH in demo.attrs else len(datasets.get("actions", ()))

        def is_per_demo(key: str, shape: tuple[int, ...]) -> bool:
            if known is not None:
                return key not in known
            root = key.partition("/")[0]
            is_far_off = not shape or (root not in _PER_STEP and rows > 0 and abs(shape[0] - rows) > 1)
            return is_far_off or root in _PER_DEMO

        per_demo = {key for key, dataset in datasets.items() if is_per_demo(key, dataset.shape)}
        fields = {key: _field(key, hdf5.field_of(dataset)) for key, dataset in datasets.items() if key not in per_demo}
        if not fields:
            raise DataError("it holds no array with a row for each step.")
    return fields, per_demo


def _field(key: str, spec: Field) -> Field:
    spec = infer_field(key, spec, unnamed=None)
    if spec.image and spec.role:
        return replace(spec, label=re.sub(r"(?<=.)_(image|rgb)$", "", spec.label))
    return spec


def _scan(path: Path, data: Any, number: int, name: str, per_demo: Collection[str], scan: AttributeScan) -> EpisodeRef:
    with catch_data_error() as damage, parsing_metadata(path, number, part=name):
        demo = data[name]
        values = hdf5.attributes_of(demo)
        length = int(values.pop(LENGTH, UNKNOWN_LENGTH))
        require_within("steps", length)
        if per_demo:
            values |= {key: hdf5.value_of(dataset) for key, dataset in hdf5.datasets(demo) if key in per_demo}
        scan.add(values)
        return EpisodeRef(name=name, length=max(length, UNKNOWN_LENGTH))
    return EpisodeRef(name=name, problem=damage.error)


def _rate(stored: Mapping[str, Any]) -> float | None:
    """Ours if it is there, since robosuite's no longer holds after --stride."""
    try:
        rate = float(stored["fps"] if "fps" in stored else json.loads(stored["env_args"])["env_kwargs"]["control_freq"])
    except (KeyError, TypeError, ValueError):
        return None
    return rate if 0 < rate < np.inf else None


def _dialect_notes(path: Path, schema: Schema) -> list[Note]:
    notes = libero.timing_notes(schema.fields) if schema.alignment is Alignment.FINAL_ROW else []
    if schema.hints and schema.cameras():
        text = "{path}: LIBERO stores its frames upside down; --flip turns them"
        notes.append(Note(Kind.INFO, "upside-down", "", text, path=path))
    if any(key.startswith("initial_state/") for key in schema.attributes):
        text = "{path}: in Isaac Lab's files, `states` holds the state after each action"
        notes.append(Note(Kind.INFO, "late-states", "", text, path=path))
    return notes
