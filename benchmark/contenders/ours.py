"""Episodio, through its command line and its public API."""

import sys
from importlib import import_module
from pkgutil import walk_packages

import episodio.formats
from benchmark.contenders import serve
from episodio.cli.main import command

# Episodio imports these on first use. Its peers do so before their clocks start.
_LIBRARIES = {
    "run": (
        "av",
        "cv2",
        "google.protobuf.descriptor_pb2",
        "h5py",
        "PIL.Image",
        "pyarrow.compute",
        "pyarrow.parquet",
        "simplejpeg",
    ),
    "read": ("google.protobuf.descriptor_pb2", "simplejpeg"),
}


def run(*arguments):
    sys.argv[1:] = [*arguments, "--quiet"]
    if status := command():
        sys.exit(status)


def read(source, key):
    return sum(episode[key].nbytes for episode in episodio.open(source))


if __name__ == "__main__":
    own = [module.name for module in walk_packages(episodio.formats.__path__, "episodio.formats.")]
    for library in ("episodio.api.converting", *own, *_LIBRARIES[sys.argv[1]]):
        import_module(library)
    serve(globals())
