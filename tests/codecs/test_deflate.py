import zlib

import numpy as np
import pytest

from episodio.codecs import deflate


@pytest.mark.parametrize("size", [*range(20), 300, 70_000, 1_000_000])
def test_zlib_reads_what_we_compress(size):
    values = np.random.default_rng(size).integers(0, 4, size, np.uint8)
    assert zlib.decompress(deflate.zlib_compress(values)) == values.tobytes()
    raw = deflate.Compressor(is_raw=True)
    stream = b"".join([*map(raw.compress, np.array_split(values, 3)), raw.flush()])
    assert zlib.decompress(stream, -15) == values.tobytes()


def test_compressed_bytes_do_not_depend_on_where_the_compressor_lies_in_memory():
    """Plain ISA-L differs on about one in 2,000 of these, in which the third byte starts a later match."""
    random = np.random.default_rng(0)
    inputs = [start + bytes(50) + start[2:] + bytes(500) for start in map(random.bytes, [12] * 20_000)]
    first = list(map(deflate.zlib_compress, inputs))
    _held = [deflate.Compressor() for _ in range(8)]  # They take the memory that the first ones had.
    assert sum(deflate.zlib_compress(data) != stream for data, stream in zip(inputs, first, strict=True)) == 0
