"""The pickle inside an object .npy, read without running any of it.

The few NumPy names that an array's pickle uses resolve to inert recorders, and we build the arrays from what they
recorded. NumPy's own constructors are never reached, since a crafted state can make them follow raw pointers.
"""

import io
import pickle
from typing import Any

import numpy as np

from episodio.model.columns import objects
from episodio.model.errors import DataError


class _Recorded:
    arguments: tuple = ()
    state: tuple = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple) -> None:
        self.state = state


class _Array(_Recorded):
    pass


class _BufferArray(_Recorded):
    pass


class _Dtype(_Recorded):
    pass


_ADMITTED = {
    ("numpy", "ndarray"): _Recorded,
    ("numpy", "dtype"): _Dtype,
    **{(f"numpy.{core}.multiarray", "_reconstruct"): _Array for core in ("core", "_core")},
    **{(f"numpy.{core}.numeric", "_frombuffer"): _BufferArray for core in ("core", "_core")},
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ADMITTED:
            raise _refusal(f"{module}.{name}")
        # A fresh subclass, so that a pickle that sets attributes on the class spoils nothing else.
        return type(name, (_ADMITTED[module, name],), {})


def _refusal(what: str) -> DataError:
    advice = "Leave the field out with --drop, or save it as plain arrays"
    return DataError(f"its pickle holds {what}, and only NumPy arrays are admitted. {advice}.")


def load(content: bytes | bytearray, start: int = 0) -> np.ndarray:
    stream = io.BytesIO(content)
    stream.seek(start)
    return _build(_ArraysOnly(stream).load(), outermost=True)


def _build(item: Any, outermost: bool = False) -> Any:
    if isinstance(item, str | bytes) and not outermost:
        return item
    if isinstance(item, _BufferArray):
        data, dtype, shape, order = item.arguments
    elif isinstance(item, _Array):
        shape, dtype, is_fortran, data = item.state[-4:]
        order = "F" if is_fortran else "C"
    else:
        raise _refusal(f"a {type(item).__name__}")
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if code.startswith("O") and outermost:
        return objects([_build(element) for element in data]).reshape(shape)
    if code[0] not in "biuf":
        raise _refusal(f"an array of type {code}")
    return np.frombuffer(data, np.dtype(code).newbyteorder(byte_order)).reshape(shape, order=order)
