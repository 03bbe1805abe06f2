"""Calling an official library, which lives in an environment of its own."""

import os
import pickle
import subprocess
from pathlib import Path

from oracles.install import HERE, environment

OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}


class OracleError(Exception):
    """The official library raised."""


class Oracle:
    """oracle("with_tfds.read", path) calls `read` in tests/oracles/with_tfds.py. One process serves all calls."""

    def __init__(self, name, log):
        python = environment(name) / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | OFFLINE
        self._log = log
        with log.open("wb") as sink:
            self._process = subprocess.Popen(
                [python, "-B", HERE / "serve.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=sink,
                env=variables,
            )

    def __call__(self, function, *arguments, **keywords):
        arguments = [str(value) if isinstance(value, Path) else value for value in arguments]
        pickle.dump((function, arguments, keywords), self._process.stdin, 4)
        self._process.stdin.flush()
        try:
            succeeded, result = pickle.load(self._process.stdout)
        except EOFError:
            raise RuntimeError(f"the oracle died:\n{self._log.read_text()[-2000:]}") from None
        if not succeeded:
            raise OracleError(result)
        return result

    def close(self):
        self._process.kill()
        self._process.communicate()
