"""Text columns: object arrays of str, in which bytes that are not UTF-8 survive as surrogate escapes."""

from typing import Any

import numpy as np

from episodio.model.columns import objects
from episodio.model.errors import DataError


def to_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if not isinstance(value, str):
        raise DataError(f"it holds {type(value).__name__} objects, where only numbers and text can be read.")
    return str(value)


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def mended(texts: np.ndarray) -> np.ndarray:
    """Bytes that are not UTF-8 become U+FFFD. If there are none, this is `texts` itself."""
    valid = {text: to_bytes(text).decode(errors="replace") for text in set(texts.flat)}
    if all(text == kept for text, kept in valid.items()):
        return texts
    return objects([valid[text] for text in texts.flat]).reshape(texts.shape)


def normalised(values: np.ndarray) -> np.ndarray:
    """An array as the model holds it: text as objects, numbers in this machine's byte order."""
    if values.dtype.kind in "OSUT":
        return objects([to_text(value) for value in values.flat]).reshape(values.shape)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def as_json(value: Any) -> Any:
    """For json.dumps, as its `default`."""
    if isinstance(value, bytes):
        return to_text(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
