"""The five drop-in commands against the scripts that they replace. These are whole processes, start-up included."""

import shutil
from collections.abc import Callable
from typing import NamedTuple

import h5py
import numpy as np

import episodio
from benchmark import inputs, original_inputs, outputs
from benchmark.results import Row
from benchmark.running import OUTPUT, QUIET_TENSORFLOW, SCRATCH, Measure, fastest, python_of
from benchmark.timing import EPISODIO, timed

_ORIGINAL_OUTPUT = SCRATCH.with_name("original-output")
_INDEX_ONE_FILE = "import sys, generate_trajectory_info as script; script.generate_d4rl_info('benchmark', sys.argv[1])"


def _expect_same(old, new, tolerances):
    outputs.expect("arrays", sorted(new), sorted(old))
    for key in old:
        ours, theirs = np.asarray(new[key]), np.asarray(old[key])
        outputs.expect(f"the shape of {key}", ours.shape, theirs.shape)
        is_close = (ours == theirs).all() or (
            np.maximum(ours, theirs) - np.minimum(ours, theirs)
        ).max() <= tolerances.get(key, 0)
        outputs.expect(f"{key} equal to the original's", is_close, True)


def _same_hdf5(name, tolerances):
    def compare(source, old, new):
        with h5py.File(old / name) as theirs, h5py.File(new / name) as ours:
            _expect_same(theirs, ours, tolerances)

    return compare


def _same_zarr(source, old, new):
    for theirs, ours in zip(episodio.open(old), episodio.open(new), strict=True):
        _expect_same(theirs, ours, {"img": 1})


def _same_npz(source, old, new):
    names = [sorted(file.relative_to(root) for file in root.rglob("*.npz")) for root in (old, new)]
    outputs.expect("the original's file names", names[0] == names[1] != [], True)
    for name in names[0]:
        with np.load(old / name) as theirs, np.load(new / name) as ours:
            _expect_same(theirs, {key: ours[key] for key in theirs}, {})


def _same_records(source, old, new):
    """The original encodes frames again and changes the order, so the reference is the input."""
    for theirs, ours in zip(outputs.records(source), outputs.records(new), strict=True):
        outputs.expect("a record equal to the source's", ours == theirs, True)


class Race(NamedTuple):
    source: tuple
    script: str | None
    flags: str
    compare: Callable
    target: float


# OpenCV's builds differ by one level in bicubic resizing.
RACES = {
    "npz-to-hdf5": Race(
        (original_inputs.dreamer, 100),
        "npz_to_hdf5.py",
        "--input_dir {source} --output_dir {output}",
        _same_hdf5("data.hdf5", {"observation": 1}),
        6,
    ),
    "npz-to-zarr": Race(
        (original_inputs.robomanip, 30),
        "convert_npz_to_zarr.py",
        "--in_dir {source} --out_dir {output} -j 2",
        _same_zarr,
        9,
    ),
    "preprocess-bair": Race(
        (original_inputs.bair, 128), "preprocess_bair.py", "--input_path {source} --save_path {output}", _same_npz, 40
    ),
    "trajectory-info": Race(
        (inputs.d4rl, 45_000),
        None,  # As a script, it goes through a fixed list of paths.
        "{output}/hopper.hdf5",
        _same_hdf5("hopper-trajectory-info.hdf5", {"trajectory_returns": 1e-4}),
        15,
    ),
    "reshard-rlds": Race(
        (original_inputs.rlds_runs, 5),
        "reshard_rlds.py",
        "--rlds_dirs {source} --output_rlds {output} --shard_size 50 --overwrite",
        _same_records,
        40,
    ),
}


def race(name, folder):
    job = RACES[name]
    source = inputs.cached(*job.source)
    flags = [word.format(source=source, output=OUTPUT) for word in job.flags.split()]

    def measure(contender, *command, **variables):
        def run():
            process = timed(*command, *flags, **variables)
            return Measure(contender, process.seconds, process.seconds, process.megabytes)

        return fastest(run, None if "{source}" in job.flags else lambda: shutil.copytree(source, OUTPUT))

    script = [folder / job.script] if job.script else ["-c", _INDEX_ONE_FILE]
    original = measure("the script", python_of("originals"), "-B", *script, PYTHONPATH=folder, **QUIET_TENSORFLOW)
    shutil.rmtree(_ORIGINAL_OUTPUT, ignore_errors=True)
    OUTPUT.rename(_ORIGINAL_OUTPUT)
    ours = measure("Episodio", *EPISODIO, name)
    job.compare(source, _ORIGINAL_OUTPUT, OUTPUT)
    shutil.rmtree(_ORIGINAL_OUTPUT)
    return Row(f"{name}, with start-up", ours, [original], job.target)
