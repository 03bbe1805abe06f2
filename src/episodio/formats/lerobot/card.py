"""The dataset card: the README.md that the Hugging Face Hub shows, and by whose tags it finds LeRobot datasets."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodio.formats.lerobot import layout
from episodio.formats.lerobot.features import flat_names
from episodio.model.errors import listing
from episodio.storage.files import file_state, read_bytes

NAME = "README.md"
_MARK = "\n<!-- Episodio keeps this card up to date until it is edited: {} -->\n"
_LARGEST = 1 << 20


def text_of(info: Mapping[str, Any]) -> str:
    """It names no licence, which is for the data's owner to choose, and no path."""
    facts = {
        "Format": f"LeRobot {info['codebase_version']}",
        "Robot": info.get("robot_type"),
        "Episodes": info["total_episodes"],
        "Frames": info["total_frames"],
        "Frames a second": f"{info['fps']:g}",
        "Tasks": info["total_tasks"],
        "Splits": ", ".join(f"{name} {episodes}" for name, episodes in info["splits"].items()),
    }
    features = (
        (key, own["dtype"], "x".join(map(str, own["shape"])), listing(flat_names(own.get("names")), 32))
        for key, own in info["features"].items()
        if key not in layout.INDEX_COLUMNS
    )
    lines = [
        *("---", "task_categories:", "- robotics", "tags:", "- LeRobot", "configs:", "- config_name: default"),
        *("  data_files: data/*/*.parquet", "---", ""),
        "A dataset of episodes for [LeRobot](https://github.com/huggingface/lerobot), written by Episodio.",
        "",
        *(f"- {name}: {_as_text(value)}" for name, value in facts.items() if value is not None),
        *("", "| Feature | Type | Shape | Names |", "|---|---|---|---|"),
        *("| " + " | ".join(map(_as_text, row)) + " |" for row in features),
    ]
    return _marked("\n".join(lines) + "\n")


def _as_text(value: Any) -> str:
    """So that no name can be Markdown or HTML. An underscore within a word is neither."""
    text = " ".join(str(value).encode(errors="replace").decode().split())
    return re.sub(r"[\\`*\[\]<>|&~$@]|:(?=/)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _marked(body: str) -> str:
    return body + _MARK.format(hashlib.sha256(body.encode()).hexdigest()[:12])


def unedited_in(root: Path) -> list[Path]:
    """Our own card, which is written anew for each output and so never goes stale. An edited one is a document."""
    path = root / NAME
    if not path.is_file() or file_state(path)[0] > _LARGEST:
        return []
    text = read_bytes(path).decode(errors="replace").replace("\r\n", "\n")
    return [path] if text == _marked(text[: -len(_marked(""))]) else []
