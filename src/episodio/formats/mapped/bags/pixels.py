"""The pixels of one image message."""

import base64
import re
import struct
from typing import Any

import numpy as np

from episodio.codecs import images, rvl
from episodio.model.errors import Code, DataError
from episodio.model.limits import require_within

_DEPTH_HEADER = struct.Struct("<iff")
_PNG = b"\x89PNG"
_COLOURS = re.compile(r"(rgba?|bgra?|mono)(8|16)")
_OPENCV = re.compile(r"(8|16|32|64)([usf])c([134]?)")
_BAYER = re.compile(r"bayer_(rggb|bggr|gbrg|grbg)(8|16)")
_YUV = {"yuv422": "UYVY", "uyvy": "UYVY", "yuv422_yuy2": "YUY2", "yuyv": "YUY2", "nv21": "NV21", "nv12": "NV12"}


def bytes_of(message: Any) -> Any:
    """JSON has them in base 64."""
    data = message.data
    return base64.b64decode(data) if isinstance(data, str) else bytes(map(int, data)) if type(data) is list else data


def is_converted(encoding: str) -> bool:
    return encoding.lower() in _YUV or _BAYER.fullmatch(encoding.lower()) is not None


def raw_pixels(message: Any, is_bgr: bool = False) -> np.ndarray:
    """RGB, RGBA or one plane. `is_bgr` is for an encoding that does not say, such as 8UC3."""
    name, cv2 = message.encoding.lower(), images.opencv
    if match := _COLOURS.fullmatch(name):
        channels = 1 if match[1] == "mono" else len(match[1])
        pixels, is_bgr = _rows(message, f"u{int(match[2]) // 8}", channels), name.startswith("bgr") != is_bgr
    elif (match := _OPENCV.fullmatch(name)) and name[:2] != "8f":
        pixels = _rows(message, f"{match[2].replace('s', 'i')}{int(match[1]) // 8}", int(match[3] or 1))
    elif match := _BAYER.fullmatch(name):
        mosaic = _rows(message, f"u{int(match[2]) // 8}", 1)
        pixels = cv2().cvtColor(mosaic, getattr(cv2(), f"COLOR_Bayer{match[1].upper()}2RGB"))
    elif name in _YUV:
        planes = _rows(message, "u1", 1, 1.5) if name.startswith("nv") else _rows(message, "u1", 2)
        pixels = cv2().cvtColor(planes, getattr(cv2(), f"COLOR_YUV2RGB_{_YUV[name]}"))
    else:
        problem = f'its pixels are {message.encoding!r}, which is not supported. path = "data" gives their bytes.'
        raise DataError(problem, code=Code.UNFIT)
    if pixels.shape[2] == 1:
        return pixels[..., 0]
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]] if is_bgr else pixels


def _rows(message: Any, dtype: str, channels: int, planes: float = 1) -> np.ndarray:
    """Rows are `step` bytes apart, which may include padding."""
    height, width, step, data = int(message.height * planes), int(message.width), int(message.step), bytes_of(message)
    require_within("pixels", height * width)
    stored = np.dtype((">" if getattr(message, "is_bigendian", False) else "<") + dtype)
    used = width * channels * stored.itemsize
    step = step or used
    if not (height and width) or step < used or not (height - 1) * step + used <= len(data) < (height + 1) * step:
        raise DataError(
            f"its {len(data):,} bytes are not {height} rows of {width} {message.encoding} pixels, {step} bytes apart."
        )
    strides = (step, channels * stored.itemsize, stored.itemsize)
    rows: np.ndarray = np.ndarray((height, width, channels), stored, data, strides=strides)
    return np.ascontiguousarray(rows, dtype)


def is_packed_depth(message: Any) -> bool:
    """Whether it is depth that no image decoder gives as it stands."""
    format = message.format.lower()
    return "compresseddepth" in format and (format.startswith("32f") or format.rstrip().endswith("rvl"))


def image_file(message: Any) -> bytes:
    """Whatever `format` says. compressedDepth puts a header before its PNG, and the header is junk for 16 bits."""
    payload = bytes(bytes_of(message))
    return payload[_DEPTH_HEADER.size :] if payload.startswith(_PNG, _DEPTH_HEADER.size) else payload


def packed_depth(message: Any) -> np.ndarray:
    """Floats were stored as their inverse, in 16 bits, with 0 for none."""
    payload, format = bytes(bytes_of(message)), message.format.lower()
    body = payload[_DEPTH_HEADER.size :]
    stored = rvl.decode(body) if format.rstrip().endswith("rvl") else images.decode(body)[..., 0]
    if not format.startswith("32f"):
        return stored
    scale, shift = map(np.float32, _DEPTH_HEADER.unpack_from(payload)[1:])
    with np.errstate(all="ignore"):
        return np.where(stored == 0, np.float32("nan"), scale / (stored.astype(np.float32) - shift))
