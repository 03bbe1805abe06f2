from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import hdf5
from episodio.formats.contract.long_hdf5 import LongHdf5Reader, require_rows
from episodio.formats.d4rl.boundaries import Boundaries, find_boundaries, flagged_rows
from episodio.model.columns import objects
from episodio.model.episode import Ending
from episodio.model.errors import DataError, blame
from episodio.model.limits import require_within
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions
from episodio.model.roles import infer_field
from episodio.model.schema import Schema
from episodio.model.table import EpisodeTable
from episodio.model.view import View

_REQUIRED = ("rewards", "terminals")


class D4rlReader(LongHdf5Reader):
    format = "d4rl"
    row_counter = "terminals"

    @classmethod
    def detect(cls, path: Path) -> bool:
        return hdf5.has_datasets(path, *_REQUIRED)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [path]

    @classmethod
    def open(cls, path: Path, options: ReadOptions, manifest: Manifest | None) -> View:
        with hdf5.open_hdf5(path) as file, blame(path):
            datasets = dict(hdf5.datasets(file))
            if missing := [key for key in _REQUIRED if key not in datasets]:
                raise DataError(f"it has no {missing[0]}, so it is not a D4RL file.")
            series = {key: dataset for key, dataset in datasets.items() if _is_series(key, dataset)}
            _require_flags(datasets)
            notes = _unequal_rows(path, series)
            metadata = {
                k.removeprefix("metadata/"): hdf5.whole(d)
                for k, d in datasets.items()
                if k not in series and d.shape is not None
            }
            fields = {key: infer_field(key, hdf5.field_of(dataset), unnamed=None) for key, dataset in series.items()}
            terminals, timeouts = flagged_rows(file, "terminals"), flagged_rows(file, "timeouts")
            if manifest and options.boundaries == "auto" and not options.max_steps:
                found = Boundaries(np.cumsum(manifest.lengths) - 1, "episodio.json", "it lists the episodes")
            else:
                found = find_boundaries(file, terminals, timeouts, options.boundaries, options.max_steps)
        lengths = np.diff(found.ends, prepend=-1)
        endings = _endings(found.ends, terminals, timeouts)
        table = EpisodeTable.of(len(lengths), start=found.ends + 1 - lengths, length=lengths, ending=endings)
        text = f"{path}: episode boundaries follow the rule '{found.rule}': {found.reason}"
        note = Note(Kind.WARNING if found.is_doubtful else Kind.INFO, "", text)
        return View.of(cls(path, list(fields)), Schema(fields, metadata=metadata), table, [note, *notes])


def _require_flags(datasets: dict[str, Any]) -> None:
    """Without these there are no episodes to speak of."""
    needed = {key: datasets[key] for key in (*_REQUIRED, "timeouts") if key in datasets}
    if not datasets["terminals"].shape:
        raise DataError("field terminals has no rows. Make the file again.")
    require_rows(needed, "terminals")
    for key in needed.keys() - {"rewards"}:
        if needed[key].shape[1:] not in ((), (1,)) or needed[key].dtype.kind not in "biuf":
            raise DataError(
                f"field {key} is {hdf5.field_of(needed[key])}, where a flag is needed. Make the file again."
            )
        require_within("array", needed[key].nbytes)


def _unequal_rows(path: Path, series: dict[str, Any]) -> list[Note]:
    """Reading such a field is an error, but the rest can be had with --drop."""
    rows = len(series["terminals"])
    return [
        Note(Kind.WARNING, "", f"{path}: field {key} has {len(dataset)} rows, but terminals has {rows}")
        for key, dataset in series.items()
        if len(dataset) != rows
    ]


def _is_series(key: str, dataset: Any) -> bool:
    return bool(dataset.shape) and not key.startswith(("metadata/", "virtual/"))


def _endings(ends: np.ndarray, terminals: np.ndarray, timeouts: np.ndarray) -> np.ndarray:
    kinds = np.isin(ends, terminals).astype(np.int8)
    if len(ends) and not kinds[-1] and ends[-1] not in timeouts:
        kinds[-1] = 2  # The file was cut to a size, and not at an episode's end.
    return objects([Ending.TRUNCATED, Ending.TERMINATED, Ending.UNKNOWN])[kinds]
