"""Single images. Arrays are RGB or RGBA, channels last."""

import io
import struct
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from episodio.model.errors import DataError, UsageError
from episodio.model.limits import require_within

JPEG_QUALITY = 95
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"
_EXR_WINDOW = b"displayWindow\0box2i\0\x10\0\0\0"
_SIGNATURES = {b"\xff\xd8": "jpeg", b"\x89PNG": "png", b"v/1\x01": "exr", b"II*\0": "tiff", b"MM\0*": "tiff"}


@cache
def opencv() -> Any:
    import cv2

    cv2.setNumThreads(1)  # The pipeline's workers already fill the cores.
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # Silent. OpenCV 4.11 has the function at its top.
    return cv2


def imagecodecs(purpose: str) -> Any:
    try:
        import imagecodecs
    except ImportError:
        raise UsageError(f"{purpose} needs the imagecodecs package. Install episodio[codecs].") from None
    return imagecodecs


def sniff(payload: bytes) -> str:
    for signature, codec in _SIGNATURES.items():
        if payload.startswith(signature):
            return codec
    raise DataError("a frame is not a JPEG, PNG, TIFF or EXR image. Repair the episode or --drop the field.")


def image_size(payload: bytes) -> tuple[int, int]:
    """Height and width, from the header alone."""
    codec = sniff(payload)
    if codec == "png":
        width, height = struct.unpack_from(">II", payload, 16)
    elif codec == "exr":
        left, top, right, bottom = struct.unpack_from("<4i", payload, payload.index(_EXR_WINDOW) + len(_EXR_WINDOW))
        width, height = right - left + 1, bottom - top + 1
    elif codec == "jpeg" and (size := _ordinary_jpeg_size(payload)):
        height, width = size
    else:
        from PIL import Image

        with Image.open(io.BytesIO(payload), formats=("JPEG", "TIFF")) as image:
            width, height = image.size
    require_within("pixels", height * width)
    return height, width


def _ordinary_jpeg_size(payload: bytes) -> tuple[int, int] | None:
    """Pillow takes longer over a header than copying the frame does, but knows rarer kinds of JPEG."""
    import simplejpeg

    try:
        return simplejpeg.decode_jpeg_header(payload, strict=False)[:2]
    except (ValueError, KeyError):
        return None


def require_whole(payload: bytes) -> str:
    """The image's codec. Decoders paint the rest of a cut-off JPEG grey, so look for its end marker."""
    codec = sniff(payload)
    if codec == "jpeg" and not payload.endswith(_JPEG_END) and payload.rfind(_JPEG_END) < payload.rfind(_JPEG_SCAN):
        raise DataError("a JPEG frame is cut short. Restore the file from a good copy.")
    if codec == "png" and payload.rfind(b"IEND") < 0:
        raise DataError("a PNG frame is cut short. Restore the file from a good copy.")
    return codec


def decode(payload: bytes, channels: int | None = None, swapped: bool = False) -> np.ndarray:
    """Pixels as (H, W, C), with `channels` as TensorFlow gives them. A `swapped` file has red and blue exchanged."""
    codec = require_whole(payload)
    if codec == "jpeg":
        return _decode_jpeg(payload, channels or 3, swapped)
    image_size(payload)  # Refuses one that is over the limit.
    if codec == "exr":
        return _decode_exr(payload)
    cv2 = opencv()
    pixels = cv2.imdecode(np.frombuffer(payload, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise DataError(f"a {codec.upper()} frame cannot be decoded. Restore the file from a good copy.")
    pixels = np.atleast_3d(pixels)
    return _with_channels(pixels if swapped else _exchange_red_and_blue(pixels), channels or pixels.shape[2])


def _decode_jpeg(payload: bytes, channels: int, swapped: bool) -> np.ndarray:
    """The same pixels as OpenCV gives, sooner, and with an error where OpenCV would paint over damage."""
    import simplejpeg

    space = "GRAY" if channels == 1 else "BGR" if swapped else "RGB"
    try:
        height, width, *_ = simplejpeg.decode_jpeg_header(payload, strict=False)
        require_within("pixels", height * width)
        pixels = simplejpeg.decode_jpeg(payload, space, strict=True)
    except ValueError as error:
        if "extraneous bytes" not in str(error):  # Many webcams pad their frames so, harmlessly.
            raise DataError(f"a JPEG frame cannot be decoded ({error}). Restore the file from a good copy.") from None
        pixels = simplejpeg.decode_jpeg(payload, space, strict=False)
    return _with_channels(pixels, channels)


def _decode_exr(payload: bytes) -> np.ndarray:
    """Depth, as float32. OpenCV 5 has no EXR."""
    import av

    decoder: Any = av.CodecContext.create("exr", "r")
    decoder.options = {"err_detect": "explode"}
    (frame,) = decoder.decode(av.Packet(payload)) + decoder.decode(None)
    dtype = {"grayf32le": "<f4", "grayf16le": "<f2"}.get(frame.format.name)
    if dtype is None:
        raise DataError(f"an EXR frame holds {frame.format.name}, and not one channel of floats. --drop the field.")
    rows = np.frombuffer(frame.planes[0], dtype).reshape(frame.height, -1)
    return rows[:, : frame.width, None].astype(np.float32)


def _exchange_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    cv2 = opencv()
    code = {3: cv2.COLOR_BGR2RGB, 4: cv2.COLOR_BGRA2RGBA}.get(pixels.shape[2])
    return pixels if code is None else cv2.cvtColor(pixels, code)


def _with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    if (found := pixels.shape[2]) == channels:
        return pixels
    cv2 = opencv()
    if channels == 2:  # OpenCV reads grey with alpha as four channels.
        return _with_channels(pixels, 4)[..., [0, 3]]
    spaces = {1: "GRAY", 3: "RGB", 4: "RGBA"}
    return np.atleast_3d(cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{spaces[found]}2{spaces[channels]}")))


def encode(pixels: np.ndarray, codec: str) -> bytes:
    """A "png" or "jpeg" file with the standard channel order."""
    cv2 = opencv()
    settings = (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY) if codec == "jpeg" else ()
    done, payload = cv2.imencode(f".{codec}", _exchange_red_and_blue(np.atleast_3d(pixels)), settings)
    if not done:
        raise DataError(f"a frame of shape {pixels.shape} cannot be stored as {codec.upper()}.")
    return payload.tobytes()


def write_gif(path: Path, frames: Iterable[np.ndarray], milliseconds: int) -> None:
    from PIL import Image

    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0)
