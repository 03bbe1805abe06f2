import imagecodecs
import numcodecs
import numpy as np
import pyarrow as pa
import pytest

from episodio import DataError
from episodio.containers.zarr_codecs import decode


def zstd_stream(content):
    """Its frame declares no size."""
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(content)
    return sink.getvalue().to_pybytes()


def zstd_frames(content):
    return numcodecs.Zstd().encode(content[:10]) + numcodecs.Zstd().encode(content[10:])


@pytest.mark.parametrize("size", [100, 300, 70_000, 3 << 20])
@pytest.mark.parametrize("encode", [numcodecs.Zstd().encode, zstd_stream, zstd_frames])
def test_zstd_is_read_up_to_its_bound(encode, size):
    content = np.arange(size).astype(np.uint8).tobytes()
    data = encode(content)
    assert bytes(decode({"id": "zstd"}, data, size, size)) == content
    for damaged, most in ((data, size - 1), (data[:-3], size)):
        with pytest.raises(DataError, match="cut short or damaged"):
            decode({"id": "zstd"}, damaged, size, most)


@pytest.mark.parametrize("name", ["png", "jpeg", "jpeg2k", "jpegxl"])
def test_images_are_read_up_to_their_bound(name):
    pixels = np.arange(48 * 64 * 3).astype(np.uint8).reshape(48, 64, 3)
    data, config = bytes(getattr(imagecodecs, f"{name}_encode")(pixels)), {"id": f"imagecodecs_{name}"}
    expected = getattr(imagecodecs, f"{name}_decode")(data)
    assert bytes(decode(config, data, pixels.size, 16 * pixels.size)) == expected.tobytes()
    with pytest.raises(DataError, match="cut short or damaged"):
        decode(config, data, 100, 1600)
