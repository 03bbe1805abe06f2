"""The .npz form, used until January 2025."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from episodio.codecs import images
from episodio.codecs.frames import EncodedFrames
from episodio.containers.npz import NpzFile
from episodio.formats.base.detect import first_valid
from episodio.formats.base.npz_folder import NpzReader
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, parsing
from episodio.model.manifest import Manifest
from episodio.model.schema import Field, Role, Schema, dtype_name, infer_field
from episodio.storage.files import entries, files_in, files_under, has_suffix

_OLDER_NAMES = {
    "joint_pos": "measured_joint_pos",
    "joint_vel": "measured_joint_vel",
    "action": "command_joint_pos",
    "measured_eef": "measured_eef_pose",
    "command_eef": "command_eef_pose",
    "wrench": "measured_eef_wrench",
    "measured_wrench": "measured_eef_wrench",
    "command_wrench": "command_eef_wrench",
}


def current_name(key: str) -> str:
    return _OLDER_NAMES.get(key, key.lower())


def series_field(key: str, spec: Field) -> Field:
    if key == "command_joint_pos":
        return replace(spec, role=Role.ACTION)
    spec = infer_field(key, spec, None if key.startswith("command_") else Role.OBSERVATION)
    return replace(spec, label=re.sub(r"_rgb_image$|(?<=_depth)_image$", "", spec.label))


class LegacyReader(NpzReader):
    format = "robomanip"

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return files_under(path, ".npz")

    @classmethod
    def detect(cls, path: Path) -> bool:
        """A recording, a folder of them, or a session whose subfolders all hold them."""
        groups = [files_in(path, ".npz")]
        if not groups[0]:
            groups = [files for folder in entries(path)[1] if (files := files_in(folder, ".npz"))]
        return bool(groups) and all(
            has_suffix(g[0], ".npz") and cls.recognises(first_valid(g, NpzFile)) for g in groups
        )

    @classmethod
    def recognises(cls, sample: NpzFile) -> bool:
        keys = set(map(current_name, sample.headers))
        has_camera = any(key.endswith("_rgb_image") for key in keys)
        is_current = "command_joint_pos" in sample
        return {"measured_joint_pos", "command_joint_pos"} <= keys and (has_camera or is_current or "time" in keys)

    @classmethod
    def schema_of(cls, sample: NpzFile, manifest: Manifest | None) -> Schema:
        fields, attributes = {}, {}
        for stored, header in sample.headers.items():
            key = current_name(stored)
            if not header.shape:
                attributes[key] = Field(dtype_name(header.dtype), label=key)
            elif _is_encoded(sample, stored):
                fields[key] = series_field(key, _encoded_field(sample, stored))
            else:
                fields[key] = series_field(key, Field(dtype_name(header.dtype), header.shape[1:]))
        return Schema(fields, attributes)

    def episode_of(self, file: NpzFile) -> EpisodeData:
        columns = {current_name(k): self.column_of(file, k) for k, header in file.headers.items() if header.shape}
        attributes = {current_name(k): file.array(k)[()] for k, header in file.headers.items() if not header.shape}
        return EpisodeData(columns, attributes)

    def column_of(self, file: NpzFile, key: str) -> Any:
        if not _is_encoded(file, key):
            return file.column(key)
        # Compression is a choice made for each recording, so this one may differ from the first.
        spec = self.schema.fields.get(current_name(key)) or _encoded_field(file, key)
        spec = replace(spec, swapped="rgb_image" in key.lower())
        return EncodedFrames(lambda: _payloads(file, key), file.headers[key].shape[0], spec)


def _is_encoded(file: NpzFile, key: str) -> bool:
    header, name = file.headers[key], key.lower()
    is_camera = "rgb_image" in name or ("depth_image" in name and "fov" not in name)
    return is_camera and (header.dtype.hasobject or (len(header.shape) == 2 and header.dtype == np.uint8))


def _payloads(file: NpzFile, key: str) -> Sequence[bytes]:
    return [
        item if isinstance(item, bytes) else item.astype(np.uint8, copy=False).tobytes() for item in file.stored(key)
    ]


def _encoded_field(file: NpzFile, key: str) -> Field:
    with parsing(file.path, field=key):
        payloads = _payloads(file, key)
        if not payloads:
            raise DataError("it holds no frames. Leave the file out.")
        codec = images.sniff(payloads[0])
        if "rgb_image" in key.lower():
            # The recorder gave RGB to OpenCV, which takes BGR.
            shape = (*images.image_size(payloads[0]), 3)
            return Field("uint8", shape, image="hwc", encoding=codec, swapped=True, lossy=codec == "jpeg")
        depth = images.decode(payloads[0], 1)
        return Field(depth.dtype.name, depth.shape[:2], image="hw", encoding=codec)
