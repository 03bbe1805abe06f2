"""Running a contender in its own environment, several times if it is quick."""

import json
import shutil
import sys
from importlib.util import module_from_spec, spec_from_file_location
from os import environ, pathsep
from pathlib import Path
from typing import Any, NamedTuple

from benchmark.inputs import HOME
from benchmark.timing import timed

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = HOME / "scratch"
OUTPUT = SCRATCH / "robot-v0"  # Minari needs a name of this form.
QUIET_TENSORFLOW = {"TF_CPP_MIN_LOG_LEVEL": 3, "NO_GCE_CHECK": "true"}
_MOST_RUNS, _ENOUGH_SECONDS = 3, 15


class Measure(NamedTuple):
    name: str
    seconds: float  # Without start-up.
    process_seconds: float
    megabytes: float
    result: Any = None


def python_of(name):
    """The interpreter of a peer's environment, which is installed beside the tests' oracles on first use."""
    spec = spec_from_file_location("install", ROOT / "tests/oracles/install.py")
    installer = module_from_spec(spec)
    spec.loader.exec_module(installer)
    if (ROOT / f"benchmark/environments/{name}.txt").exists():
        installer.HERE = ROOT / "benchmark/environments"
    if not installer.is_installed(name):
        installer.install(name)
    return installer.environment(name) / "bin/python"


def fastest(run, prepare=None):
    """The best of up to three calls of `run`, each in an empty scratch folder. The last one's output stays there."""
    measures = []
    while len(measures) < _MOST_RUNS and sum(measure.process_seconds for measure in measures) < _ENOUGH_SECONDS:
        shutil.rmtree(SCRATCH, ignore_errors=True)
        SCRATCH.mkdir(parents=True)
        if prepare:
            prepare()
        measures.append(run())
    best = min(measures, key=lambda measure: measure.seconds)
    return best._replace(megabytes=max(measure.megabytes for measure in measures))


def measure(name, module, *arguments, prepare=None, overlay=""):
    """Runs a function of benchmark/contenders/MODULE.py. `overlay` is a folder of further packages."""
    python = python_of(module.removeprefix("with_")) if module.startswith("with_") else sys.executable
    variables = {
        "PYTHONPATH": pathsep.join(filter(None, [str(ROOT), str(overlay), environ.get("PYTHONPATH")])),
        "HF_HOME": SCRATCH / "cache",
        "EPISODIO_CACHE": SCRATCH / "cache",
        **QUIET_TENSORFLOW,
    }

    def run():
        process = timed(python, "-m", f"benchmark.contenders.{module}", *arguments, **variables)
        report = json.loads(process.output.splitlines()[-1])
        return Measure(name, report["seconds"], process.seconds, process.megabytes, report["result"])

    return fastest(run, prepare)
