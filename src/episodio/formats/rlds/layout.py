"""dataset_info.json: the dataset's name, and its shards."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from episodio.model.errors import DataError, UsageError, blame
from episodio.model.limits import require_within
from episodio.storage.files import inside, read_json

INFO, FEATURES, METADATA = "dataset_info.json", "features.json", "metadata.json"
COUNTED_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
OPEN_ENDED_NAMES = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_INDEX}"
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")


@dataclass(frozen=True)
class Shard:
    file: str
    split: str
    episodes: int


@dataclass(frozen=True)
class Layout:
    name: str
    version: str
    shards: tuple[Shard, ...]
    unlisted: tuple[str, ...]  # For each split, the name that one more shard would have.
    info: dict[str, Any]


def shard_name(template: str, name: str, split: str, index: int, count: int) -> str:
    width = max(5, len(str(count)))
    number, total = f"{index:0{width}d}", f"{count:0{width}d}"
    values = {
        "DATASET": name,
        "SPLIT": split,
        "FILEFORMAT": "tfrecord",
        "SHARD_INDEX": number,
        "NUM_SHARDS": total,
        "SHARD_X_OF_Y": f"{number}-of-{total}",
    }
    return re.sub(r"\{(\w+)\}", lambda match: values[match[1]], template)


def read_layout(folder: Path) -> Layout:
    info = read_json(folder / INFO)
    with blame(folder / INFO):
        if (kind := _either(info, "fileFormat", "file_format") or "tfrecord") != "tfrecord":
            raise DataError(
                f"its shards are {kind} files, and only tfrecord is read. Prepare it as tfrecord with TFDS."
            )
        shards, unlisted = [], []
        for split in info.get("splits", ()):
            template = _either(split, "filepathTemplate", "filepath_template") or COUNTED_NAMES
            lengths = [int(length) for length in _either(split, "shardLengths", "shard_lengths") or ()]
            if not (isinstance(split["name"], str) and isinstance(info["name"], str)):
                raise DataError("the names of the dataset and its splits must be text. Correct them.")
            if min(lengths, default=0) < 0:
                raise DataError(f"split {split['name']} has a negative shard length. Correct it.")
            names = [
                shard_name(template, info["name"], split["name"], i, len(lengths)) for i in range(len(lengths) + 1)
            ]
            for name in names:
                inside(folder, name)
            shards += [Shard(name, split["name"], length) for name, length in zip(names, lengths, strict=False)]
            unlisted.append(names[-1])
        if len({shard.file for shard in shards}) < len(shards):
            raise DataError("it gives two shards the same file name. Correct its splits or their filepathTemplate.")
        require_within("episodes", sum(shard.episodes for shard in shards))
        return Layout(info["name"], info.get("version", "1.0.0"), tuple(shards), tuple(unlisted), info)


def _either(values: dict[str, Any], *keys: str) -> Any:
    return next((values[key] for key in keys if key in values), None)


def identity(output: Path, name: str | None) -> tuple[str, str]:
    """The name and version: from a path that ends in name/x.y.z, else from the folder's name."""
    if name is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise UsageError(f"--name must start with a letter and hold only letters, digits and _, unlike {name!r}.")
    output = output.absolute() if ".." not in output.parts else output.resolve()
    is_versioned = _VERSION.fullmatch(output.name) is not None
    folder, version = (output.parent.name, output.name) if is_versioned else (output.name, "1.0.0")
    return name or _sanitised(folder), version


def _sanitised(folder: str) -> str:
    name = re.sub(r"[^a-z0-9_]+", "_", folder.lower()).strip("_")
    return name if name[:1].isalpha() else f"dataset_{name}".rstrip("_")
