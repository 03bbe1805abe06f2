"""zarr 2, which Diffusion Policy and UMI use. It lives in the tfds environment."""

import numcodecs
import zarr


def _store(path, mode):
    return zarr.ZipStore(path, mode=mode) if path.endswith(".zip") else zarr.DirectoryStore(path)


def read(path):
    """Every array, under its path."""
    store, arrays = _store(path, "r"), {}

    def visit(name, node):
        if isinstance(node, zarr.Array):
            arrays[name] = node[...]

    zarr.open_group(store, mode="r").visititems(visit)
    store.close()
    return arrays


def write(path, arrays, chunk=4, compressor=None, filters=(), **settings):
    """Chunks are `chunk` long on every axis."""
    store = _store(path, "w")
    root = zarr.group(store)
    for name, values in arrays.items():
        own = {"object_codec": numcodecs.VLenUTF8()} if values.dtype == object else {}
        if values.dtype.kind == "f":
            own["filters"] = [numcodecs.get_codec(config) for config in filters]
        codec = compressor and numcodecs.get_codec(compressor)
        root.array(name, values, chunks=chunk, dtype=values.dtype, compressor=codec, **own, **settings)
    store.close()
