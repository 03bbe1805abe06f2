"""Episodio, through its command line and its public API."""

import sys
from importlib import import_module
from pkgutil import walk_packages

import episodio.formats
from benchmark.contenders import serve
from benchmark.contenders.sampling import drawn, policy_inputs
from episodio.cli.main import command

# Episodio imports these on first use. Its peers do so before their clocks start.
_LIBRARIES = {
    "run": (
        "av",
        "cv2",
        "google.protobuf.descriptor_pb2",
        "h5py",
        "lz4.frame",
        "mcap.reader",
        "PIL.Image",
        "pyarrow.compute",
        "pyarrow.parquet",
        "rosbags.typesys",
        "simplejpeg",
    ),
    "read": ("google.protobuf.descriptor_pb2", "simplejpeg"),
    "sample": ("av", "pyarrow.compute", "pyarrow.parquet"),
    "stream": ("av", "pyarrow.compute", "pyarrow.parquet"),
}
_HORIZONS = {"observation.images.image": 1, "observation.state": 1, "action": 16, "task": 1}


def run(*arguments):
    sys.argv[1:] = [*arguments, "--quiet"]
    if status := command():
        sys.exit(status)


def read(source, key):
    return sum(episode[key].nbytes for episode in episodio.open(source))


def sample(source, count):
    windows = episodio.open(source).windows(_HORIZONS)
    return policy_inputs(windows[number] for number in drawn(len(windows), count))


def stream(source):
    return policy_inputs(episodio.open(source).windows(_HORIZONS).stream(seed=0))


if __name__ == "__main__":
    own = [module.name for module in walk_packages(episodio.formats.__path__, "episodio.formats.")]
    for library in ("episodio.api.convert", *own, *_LIBRARIES[sys.argv[1]]):
        import_module(library)
    serve(globals())
