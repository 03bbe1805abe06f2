"""Data as the page holds it. In base64, no text of a dataset can be taken for markup."""

import base64
import gzip
import json
import math
from typing import Any


def as_base64(payload: bytes) -> str:
    return base64.b64encode(payload).decode()


def data_block(name: str, value: Any) -> str:
    """An inert element, which `unpack` in common.js reads."""
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return (
        f'<script type="text/plain" id="data-{name}">{as_base64(gzip.compress(text.encode(), 6, mtime=0))}</script>\n'
    )


def number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those go as the words that JavaScript's Number() reads."""
    if value is None or math.isfinite(value):
        return None if value is None else float(value)
    return json.dumps(float(value))


def coded(texts: list[str]) -> dict[str, list[Any]]:
    """A column with each distinct text stored once."""
    numbers: dict[str, int] = {}
    codes = [numbers.setdefault(text, len(numbers)) for text in texts]
    return {"texts": list(numbers), "codes": codes}
