"""Every kind of output that can be written, and its bytes."""

from episodio.formats.registry import all_formats
from episodio.options.base import declared

_FILES = {"d4rl": "data.hdf5", "robomimic": "data.hdf5"}


def _targets():
    for format in all_formats().values():
        if format.writer:
            takes_shards = "shard_size" in declared(format.write_options)
            sharding = ["--shard-size", "2"] if takes_shards else []
            yield format.name, (_FILES.get(format.name, "data"), ["--to", format.name, "--fps", "10", *sharding])
    yield "drq-file", ("data.hdf5", ["--to", "drq"])
    yield "zarr-zip", ("data.zarr.zip", ["--to", "diffusion-policy"])


# Name: the output's name, and the flags that write it.
TARGETS = dict(_targets())


def snapshot(folder):
    """The bytes of every file, the staging folder's aside."""
    names = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_bytes() for name, file in names.items() if "episodio-staging" not in name}
