import io
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support.frames import numbered_frame

from episodio import DataError
from episodio.codecs import images
from episodio.codecs.frames import EncodedFrames
from episodio.model.schema import Field

DEPTH = np.arange(48 * 64, dtype=np.float32).reshape(48, 64) % 1000 / 4


def exr(depth, width):
    encoder = av.CodecContext.create("exr", "w")
    encoder.height, encoder.width = depth.shape
    encoder.pix_fmt, encoder.time_base, encoder.options = "grayf32le", Fraction(1), {"format": width}
    return bytes((encoder.encode(av.VideoFrame.from_ndarray(depth, "grayf32le")) + encoder.encode(None))[0])


@pytest.mark.parametrize("width", ["half", "float"])
def test_exr_depth(width):
    np.testing.assert_array_equal(images.decode(exr(DEPTH, width))[..., 0], DEPTH, strict=True)


def saved(kind):
    if kind == "EXR":
        return exr(DEPTH, "float")
    file = io.BytesIO()
    Image.fromarray(numbered_frame(5)).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_pixels_equal_pillows(kind):
    np.testing.assert_array_equal(images.decode(saved(kind), 3), Image.open(io.BytesIO(saved(kind))))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "EXR"])
def test_the_limit_on_pixels(kind, monkeypatch):
    assert images.image_size(saved(kind)) == (48, 64)
    monkeypatch.setenv("EPISODIO_MAX_PIXELS", str(48 * 64 - 1))
    with pytest.raises(DataError, match="--limit pixels=3072"):
        images.decode(saved(kind))


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_image_that_is_cut_short(kind):
    with pytest.raises(DataError, match="cut short"):
        images.decode(saved(kind)[:-30], 3)


def test_frames_read_on_several_threads_keep_their_order_and_their_errors():
    frames = np.random.default_rng(0).integers(0, 256, (7, 512, 512, 3), np.uint8)
    files = [images.encode(frame, "png") for frame in frames]
    column = EncodedFrames(lambda: files, 7, Field("uint8", (512, 512, 3), image="hwc", encoding="png"))
    column.where = "episode 3"
    assert np.array_equal(column[::-1].read_on(3), frames[::-1])
    files[5] = images.encode(frames[5, :8], "png")
    with pytest.raises(DataError, match="episode 3: frame 5 is 512x8"):
        column.read_on(3)
