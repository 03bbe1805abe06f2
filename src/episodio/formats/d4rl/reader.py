from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import hdf5
from episodio.formats.base.boundaries import (
    Boundaries,
    by_evidence,
    by_rule,
    endings,
    ends_of,
    markers_among,
    stacking_notes,
)
from episodio.formats.base.continuity import without
from episodio.formats.base.flat_hdf5 import require_rows
from episodio.formats.base.flat_layout import FlatLayout, episode_value, row_counter
from episodio.formats.base.marks import Mark, Sign, find_marks, flat_fields, sign_of, twins
from episodio.formats.base.reader import Reader
from episodio.formats.d4rl.extras import Contents, Place
from episodio.formats.d4rl.sampled_rule import sampled_rule
from episodio.model.columns import Unreadable
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, catch_data_error, field_error, parsing
from episodio.model.inventory import Item
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field, Role, Schema, infer_field
from episodio.model.table import EpisodeRef, EpisodeTable
from episodio.model.view import View
from episodio.options.formats import BoundaryOptions
from episodio.storage.cache import LruCache

REQUIRED = ("rewards", "terminals")  # By D4RL's own loader.
_ACTIONS = {"actions", "action", "acts", "act", "acs"}
_STEP_DATA = {*_ACTIONS, "observations", "observation", "obs", "states"}
_SMALL_ROWS = 4096  # An array with no more, and far fewer than the steps, describes the dataset.


class D4rlReader(Reader):
    format = "d4rl"

    def __init__(self, path: Path, schema: Schema, layout: FlatLayout, contents: Contents) -> None:
        super().__init__(path)
        self._roles = {key: spec.role for key, spec in schema.fields.items()}
        self._attributes, self._layout = list(schema.attributes), layout
        self._unreadable, self._left, self._open = contents.unreadable, contents.left, LruCache(1)

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not hdf5.is_hdf5(path):
            return False
        if hdf5.has_datasets(path, *REQUIRED):
            return True
        with hdf5.open_hdf5(path) as file, parsing(path):
            if not _STEP_DATA & set(file):
                return False
            with catch_data_error():
                return _is_flat({key: dataset for key, dataset in hdf5.datasets(file) if _is_series(key, dataset)})
        return False

    @classmethod
    def open(cls, path: Path, options: BoundaryOptions, manifest: Manifest | None, is_sampled: bool = False) -> View:
        """`is_sampled`: for the rows' episode numbers alone, by a rule that reads few observations."""
        with hdf5.open_hdf5(path) as file, parsing(path):
            contents = Contents(file)
            series, fields, counter = _series(contents, is_sampled)
            rows = len(series[counter])
            marks, doubts = find_marks(series, rows)
            if options.boundaries != "auto":
                found, doubts = by_rule(options.boundaries, series, rows, marks), []
            elif manifest:
                found, doubts = (
                    Boundaries(np.cumsum(manifest.lengths) - 1, "episodio.json", "it lists the episodes"),
                    [],
                )
            elif is_sampled:
                found, doubts = _sampled(file, series, marks, options.max_steps), []
            else:
                observed = [key for key, spec in fields.items() if spec.role is Role.OBSERVATION]
                found = by_evidence(series, rows, marks, observed, may_be_one=False)
                if options.max_steps and len(found.ends) == 1 and not len(ends_of(marks)):
                    found = Boundaries(found.ends, "either", "no flag is ever set, so --max-steps alone ends episodes")
            layout = FlatLayout.of(counter, len(found.ends), {} if is_sampled else fields, series)
            schema = _schema(contents, series, fields, layout, marks)
            if options.max_steps and not (layout.finals or schema.attributes):  # Else the engine makes segments.
                found = found.cut(options.max_steps)
                found = found._replace(suspects=without(found.suspects, found.ends))
            notes = [*found.notes(path, doubts), *layout.notes(schema, series), *stacking_notes(path, schema)]
            notes += layout.dealt_notes(schema, series)
            notes += _unequal_rows(path, {key: series[key] for key in schema.fields if key in series}, layout)
        text = "cannot be read: {problem}"
        notes += [Note(Kind.WARNING, "unreadable", k, text, problem=e.problem) for k, e in contents.unreadable.items()]
        extras = contents.extras
        extras.fields, extras.marks = (
            frozenset(schema.fields),
            frozenset(m.key for m in marks) & frozenset(schema.fields),
        )
        extras.is_flagged = np.isin(found.ends, ends_of(mark for mark in marks if mark.is_flag))
        extras.is_cut_as_stored = options.boundaries == "auto" and not options.max_steps
        count = len(found.ends)
        columns = layout.table_columns(found.ends)
        table = EpisodeTable.of(count, **columns, ending=endings(found.ends, marks), detail=np.arange(count))
        return View.of(cls(path, schema, layout, contents), schema, table, notes)

    def read(self, ref: EpisodeRef) -> EpisodeData:
        arrays, listed = self._open.get("", self._arrays)
        columns = {
            key: self._layout.column(key, arrays[key], role, ref, ref.detail)
            if key in arrays
            else Unreadable(self._unreadable[key])
            for key, role in self._roles.items()
        }
        return EpisodeData(columns, {key: values[ref.detail] for key, values in listed.items()})

    def _arrays(self) -> tuple[dict[str, Any], dict[str, Any]]:
        file = hdf5.open_hdf5(self.path)
        arrays = {key: hdf5.blocked(file[key], is_dense=True) for key in self._roles if key not in self._unreadable}
        return arrays, {key: hdf5.value_of(file[key]) for key in self._attributes}

    def left(self) -> Iterable[Item]:
        return self._left


def _is_series(key: str, dataset: Any) -> bool:
    return bool(dataset.shape) and not key.startswith(("metadata/", "virtual/"))


def _is_flat(series: dict[str, Any]) -> bool:
    """Whether something tells where its episodes end. A count of steps is as often in a file of one episode."""
    signs = {sign_of(key) for key, dataset in series.items() if dataset.shape[1:] in ((), (1,))}
    return bool(twins(series) or signs - {None, Sign.STEP})


def _series(contents: Contents, is_strict: bool) -> tuple[dict[str, Any], dict[str, Field], str]:
    """The datasets with rows, what a row of each holds, and the one whose rows are the steps."""
    datasets, specs = contents.datasets, {}
    for key in (*REQUIRED, "timeouts"):
        if key in contents.unreadable:
            raise contents.unreadable[key]
    series = {key: dataset for key, dataset in datasets.items() if _is_series(key, dataset)}
    missing = [key for key in REQUIRED if key not in datasets]
    if missing and (is_strict or not _is_flat(series)):
        raise DataError(f"it has no {missing[0]}, so it is not a D4RL file.")
    if "terminals" in datasets:
        _require_flags(datasets)
    for key in list(series):
        with catch_data_error() as damage:
            specs[key] = hdf5.field_of(series[key])
        if damage.error:
            contents.unreadable[key] = damage.error
            del series[key]
    fields = flat_fields(specs, series, None)
    if missing and not any(spec.role is Role.OBSERVATION for spec in fields.values()):
        fields = flat_fields(specs, series, Role.OBSERVATION)
    return series, fields, "terminals" if "terminals" in series else row_counter(fields, series)


def _require_flags(datasets: dict[str, Any]) -> None:
    """Without these there are no episodes to speak of."""
    needed = {key: datasets[key] for key in (*REQUIRED, "timeouts") if key in datasets}
    if not datasets["terminals"].shape:
        raise DataError("field terminals has no rows. Make the file again.")
    require_rows(needed, "terminals")
    for key in needed.keys() - {"rewards"}:
        if needed[key].shape[1:] not in ((), (1,)) or needed[key].dtype.kind not in "biuf":
            raise field_error(key, f"is {hdf5.field_of(needed[key])}, where a flag is needed. Make the file again.")


def _sampled(file: Any, series: dict[str, Any], marks: list[Mark], max_steps: int | None) -> Boundaries:
    rows = len(series["terminals"])
    if markers := [mark for mark in markers_among(marks) if mark.is_flag and "/" not in mark.key]:
        return by_rule("markers", series, rows, markers)._replace(reason=f"{markers[0].key} marks the episodes")
    flags = [mark for mark in marks if mark.key in ("terminals", "timeouts")]
    rule, reason, is_doubtful = sampled_rule(
        file, ends_of(flags, Sign.TERMINAL), ends_of(flags, Sign.TIMEOUT), max_steps
    )
    return by_rule(rule, series, rows, flags)._replace(reason=reason, is_doubtful=is_doubtful)


def _schema(
    contents: Contents, series: dict[str, Any], found: dict[str, Field], layout: FlatLayout, marks: list[Mark]
) -> Schema:
    """Sorts the datasets into those of steps, of episodes and of the whole."""
    fields, attributes, lists = {}, {}, {mark.key for mark in marks}
    values = [key for key in contents.datasets if key not in series and key not in contents.unreadable]
    for key, spec in found.items():
        length = len(series[key])
        is_step_data = spec.role in (Role.OBSERVATION, Role.NEXT_OBSERVATION, Role.ACTION, Role.REWARD) or spec.image
        if layout.has_steps(length) or (is_step_data and length):
            fields[key] = spec
        elif key in lists or (length == layout.episodes and length > 1 and not key.startswith("infos/")):
            contents.extras.listed[key] = Place(key, None, series[key].dtype), hdf5.whole(series[key])
            if key not in lists:
                attributes[key] = episode_value(spec)
        elif not length or (length <= min(_SMALL_ROWS, layout.rows // 2) and not key.startswith("infos/")):
            values.append(key)
        else:
            fields[key] = spec
    contents.keep(values)
    for key in contents.unreadable:
        # Records are a loss that writers name. A node that did not open passes for a number, so that reading it fails.
        fields[key] = Field(OPAQUE) if key in contents.datasets else infer_field(key, Field("uint8"), None)
    schema = Schema(fields, attributes, layout.alignment, metadata=contents.metadata)
    return replace(schema, hints={"d4rl": contents.extras})


def _unequal_rows(path: Path, series: dict[str, Any], layout: FlatLayout) -> list[Note]:
    """Reading such a field is an error, but the rest can be had with --drop."""
    text = "{path}: field {key} has {found} rows, but {counter} has {rows}"
    facts = {"path": path, "counter": layout.counter, "rows": layout.rows}
    return [
        Note(Kind.WARNING, "unequal-rows", "", text, key=key, found=len(dataset), **facts)
        for key, dataset in series.items()
        if not layout.has_steps(len(dataset))
    ]
