"""The side file that gives each row of a D4RL dataset its episode's number, and each episode its return."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.containers import hdf5
from episodio.containers.hdf5_writing import create_hdf5
from episodio.engine.destination import side_file
from episodio.engine.manifests import load_manifest
from episodio.engine.progress import Console
from episodio.engine.workers import start_workers
from episodio.formats.d4rl.reader import D4rlReader
from episodio.model.errors import DataError, UsageError, catch_data_error, parsing
from episodio.model.notes import Kind, Note
from episodio.options.formats import BoundaryOptions
from episodio.options.io import RunOptions

_BLOCK_ROWS = 1 << 20
_SUFFIX = "-trajectory-info.hdf5"


@dataclass(frozen=True)
class TrajectoryInfo:
    output: Path
    episodes: int
    transitions: int
    mean_return: float


def _usual_files() -> list[Path]:
    """Those of the original script's thirty datasets that exist."""
    kinds = [f"{quality}-v2" for quality in ("random", "medium", "expert", "medium-replay", "medium-expert")]
    mixtures = [f"heterogeneous-{count}-v1" for count in range(1, 6)]
    folder, bodies = Path.home() / "data" / "d4rl", ("hopper", "halfcheetah", "walker2d")
    files = [folder / f"{body}-{name}.hdf5" for group in (kinds, mixtures) for body in bodies for name in group]
    if not any(file.exists() for file in files):
        raise DataError("none of the usual files, such as hopper-medium-v2.hdf5, is here. Name your files.", folder)
    return [file for file in files if file.exists()]


def trajectory_infos(files: list[Path], reading: BoundaryOptions, options: RunOptions) -> Iterator[TrajectoryInfo]:
    # `*.hdf5` on a second run also names the first run's outputs.
    datasets = [file for file in files if not file.name.endswith(_SUFFIX)] or files or _usual_files()
    by_output: dict[Path, Path] = {}
    for path in datasets:
        if (other := by_output.setdefault(_output_for(path).absolute(), path)) != path:
            raise UsageError(f"{other} and {path} would both write {_output_for(path)}. Name only one, or rename it.")
    tasks = ((path, partial(_info_or_damage, path, reading, options)) for path in by_output.values())
    skipped = 0
    with start_workers(replace(options, workers=1) if len(by_output) == 1 else options) as workers:
        for _, found in workers.map(tasks):
            if isinstance(found, DataError):
                skipped += 1
                Console().log_notes([Note(Kind.WARNING, "skipped", "", "skipped {problem}", problem=found)])
            else:
                yield found
    if skipped == len(by_output):
        raise DataError("No file is valid.")


def _info_or_damage(path: Path, reading: BoundaryOptions, options: RunOptions) -> TrajectoryInfo | DataError:
    """Ids must cover every row, so --skip-bad leaves out whole files."""
    try:
        return _trajectory_info(path, reading, options)
    except DataError as error:
        if not options.skip_bad or not error.is_damage:
            raise
        return error


def _output_for(path: Path) -> Path:
    return path.parent / ((path.stem if path.suffix.lower() in hdf5.SUFFIXES else path.name) + _SUFFIX)


def _trajectory_info(path: Path, reading: BoundaryOptions, options: RunOptions) -> TrajectoryInfo:
    if not path.is_file():
        raise DataError("there is no such file. Check the path.", path)
    view = D4rlReader.open(path, reading, load_manifest(path)[0], is_sampled=True)
    Console(quiet=not options.progress).log_notes(view.notes)
    starts, lengths = (view.table.columns[name] for name in ("start", "length"))
    if not len(view):
        raise DataError("it has no rows, so there are no trajectories to number.", path)
    output = _output_for(path)
    with hdf5.open_hdf5(path) as source, parsing(path):
        shape, returns = source["terminals"].shape, _returns(source["rewards"], starts, lengths)
    if output.exists() and not options.overwrite and not _has_ids(output, starts, shape):
        raise UsageError(
            f"{output} exists with different ids, on which checkpoints may depend. "
            "Keep the old script's with --boundaries legacy, or replace them with --overwrite."
        )
    with side_file(output, view, overwrite=True) as pending, create_hdf5(pending) as file:
        tids = file.create_dataset("tids", shape, np.int32, compression=1, shuffle=True, track_times=False)
        for rows, ids in _ids(starts, shape):
            tids[rows] = ids
        file.create_dataset("trajectory_returns", data=returns, compression="gzip", track_times=False)
    return TrajectoryInfo(output, len(view), shape[0], float(returns.mean(dtype=np.float64)))


def _ids(starts: np.ndarray, shape: tuple[int, ...]) -> Iterator[tuple[slice, np.ndarray]]:
    for at in range(0, shape[0], _BLOCK_ROWS):
        stop = min(at + _BLOCK_ROWS, shape[0])
        first, after = np.searchsorted(starts, [at, stop - 1], side="right")
        counts = np.diff(starts[first:after], prepend=at, append=stop)
        yield slice(at, stop), np.repeat(np.arange(first - 1, after, dtype=np.int32), counts).reshape(-1, *shape[1:])


def _has_ids(path: Path, starts: np.ndarray, shape: tuple[int, ...]) -> bool:
    with catch_data_error(), hdf5.open_hdf5(path) as file, parsing(path):
        stored = file["tids"]
        return stored.shape == shape and all(np.array_equal(stored[r], ids) for r, ids in _ids(starts, shape))
    return False


def _returns(rewards: Any, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Episodes of one length are summed as rows of a table, which rounds exactly as np.sum does on each."""
    returns = []
    cuts = np.flatnonzero(np.diff(starts // _BLOCK_ROWS)) + 1
    for some_starts, some_lengths in zip(np.split(starts, cuts), np.split(lengths, cuts), strict=True):
        block = rewards[some_starts[0] : some_starts[-1] + some_lengths[-1]]
        sums = np.empty(len(some_starts), block[:0].sum().dtype)
        for length in np.flatnonzero(np.bincount(some_lengths)):
            same = np.flatnonzero(some_lengths == length)
            rows = (some_starts[same] - some_starts[0])[:, None] + np.arange(length)
            sums[same] = block[rows].reshape(len(same), -1).sum(axis=1)
        returns.append(sums)
    return np.concatenate(returns)
