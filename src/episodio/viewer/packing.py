"""Values on their way to the page. A report holds them in base64, so no text of a dataset can be taken for markup."""

import base64
import gzip
import json
import math
from collections.abc import Iterable
from typing import Any


def as_base64(payload: bytes) -> str:
    return base64.b64encode(payload).decode()


def as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def data_block(name: str, value: Any) -> str:
    """An inert element, which `unpack` in held.js reads."""
    packed = as_base64(gzip.compress(as_json(value), 6, mtime=0))
    return f'<script type="text/plain" id="data-{name}">{packed}</script>\n'


def number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those go as the words that JavaScript's Number() reads."""
    return value if value is None or math.isfinite(value) else json.dumps(float(value))


def coded(texts: Iterable[str | None]) -> dict[str, list[Any]]:
    """A column with each distinct text stored once."""
    numbers: dict[str | None, int] = {}
    codes = [numbers.setdefault(text, len(numbers)) for text in texts]
    return {"texts": list(numbers), "codes": codes}
