"""Layouts that ship as mappings: each is a TOML file here, and a class that recognises it."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from episodio.containers import hdf5
from episodio.containers.npz import NpzFile
from episodio.formats.base.detect import first_verdict
from episodio.formats.mapped.files import patterns
from episodio.formats.mapped.files.reader import SHIPPED, FilesReader
from episodio.formats.mapped.mapping import Document
from episodio.model.errors import catch_data_error, parsing
from episodio.model.manifest import Manifest
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.formats import MappingFile
from episodio.options.io import ReadOptions
from episodio.storage.files import entries, files_in, files_under, has_suffix, leading_bytes, relative_name

_DEEPEST = 8


class LayoutReader(FilesReader):
    is_shipped = True

    @classmethod
    def mapping_text(cls, path: Path) -> str:
        return Path(__file__).with_name(f"{cls.format}.toml").read_text(encoding="utf-8")

    @classmethod
    def open(cls, path: Path, options: Any, manifest: Manifest | None) -> View:
        mapping = Document(MappingFile(SHIPPED, cls.mapping_text(path))).parse(cls.syntax)
        return cls.open_mapped(path, mapping, options)

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        with catch_data_error():
            return cls.open(path, ReadOptions(), None).source_files()
        return []


class _NestedReader(LayoutReader):
    """Each episode has a folder with a file of one name, at any depth."""

    file_name: ClassVar[str]

    @classmethod
    @abstractmethod
    def is_episode(cls, file: Path) -> bool: ...

    @classmethod
    def detect(cls, path: Path) -> bool:
        """The first subfolders and the last must both lead to episodes, or the folder may hold other datasets too."""
        if path.is_file():
            return cls._is_named(path) and cls.is_episode(path)
        return all(first_verdict(cls._nearest(path, order), cls.is_episode) for order in (list, _backwards))

    @classmethod
    def _is_named(cls, file: Path) -> bool:
        return patterns.match(cls.file_name, file.name) is not None

    @classmethod
    def _nearest(cls, folder: Path, order: Callable[[list[Path]], list[Path]]) -> list[Path]:
        for _ in range(_DEEPEST):
            files, folders = entries(folder)
            if own := list(filter(cls._is_named, files)):
                return own
            if not folders or any(has_suffix(file, *hdf5.SUFFIXES, ".npz", ".parquet", ".zip") for file in files):
                break
            if found := [file for inner in order(folders)[:3] for file in entries(inner)[0] if cls._is_named(file)]:
                return found
            folder = order(folders)[0]
        return []


def _backwards(folders: list[Path]) -> list[Path]:
    return folders[::-1]


class ManiSkillReader(LayoutReader):
    format = "maniskill"

    @classmethod
    def detect(cls, path: Path) -> bool:
        """A file, since those of one folder differ in their observations and controllers."""
        if not hdf5.is_hdf5(path):
            return False
        with hdf5.open_hdf5(path) as file, parsing(path):
            first = next((name for name in file if re.fullmatch(r"traj_\d+", name)), None)
            return first is not None and all(f"{first}/{key}" in file for key in ("actions", "terminated", "truncated"))


class RoboTwinReader(LayoutReader):
    format = "robotwin"

    @classmethod
    def detect(cls, path: Path) -> bool:
        folder = path if path.is_file() or path.name == "data" else path / "data"
        files = [file for file in files_in(folder, *hdf5.SUFFIXES) if re.fullmatch(r"episode\d+", file.stem)]
        return first_verdict(files, lambda file: hdf5.has_datasets(file, "joint_action/vector"))


class DroidReader(_NestedReader):
    format, file_name = "droid-raw", "trajectory.h5"

    @classmethod
    def is_episode(cls, file: Path) -> bool:
        return hdf5.has_datasets(file, "action/cartesian_position", "observation/robot_state/joint_positions")

    @classmethod
    def mapping_text(cls, path: Path) -> str:
        """Without the metadata nothing tells which camera is which, so they go by their serial numbers."""
        first = next(iter(cls._nearest(path, list) if path.is_dir() else []), path)
        is_described = any(file.name.startswith("metadata_") for file in files_in(first.parent, ".json"))
        by_serial = '"observation/{camera}" = { video = "recordings/MP4/{camera}.mp4", optional = true }\n'
        by_serial += '"{**name}" = { key = "observation/{**name}", role = "none" }\n'
        return super().mapping_text(path) + ("" if is_described or not first.is_file() else by_serial)


class UnitreeReader(_NestedReader):
    format, file_name = "unitree", "data.json"

    @classmethod
    def is_episode(cls, file: Path) -> bool:
        start = leading_bytes(file, 1 << 16)
        return all(json.dumps(key).encode() in start for key in ("info", "text", "goal", "data", "states", "colors"))

    @classmethod
    def open(cls, path: Path, options: Any, manifest: Manifest | None) -> View:
        view = super().open(path, options, manifest)
        with catch_data_error():
            if "task" in view.schema.fields and view.read(0).columns["task"][0] == "Pick up the red cup on the table.":
                text = (
                    "is the recorder's default sentence about a red cup. If that was not the task, give it with --task"
                )
                return view.with_notes(Note(Kind.WARNING, "default-task", "task", text))
        return view


class OgBenchReader(LayoutReader):
    format = "ogbench"

    @classmethod
    def detect(cls, path: Path) -> bool:
        files = files_in(path, ".npz")
        names = {file.stem.removesuffix("-val") for file in files}
        return len(names) == 1 and has_suffix(files[0], ".npz") and first_verdict(files, cls._is_dataset)

    @staticmethod
    def _is_dataset(path: Path) -> bool:
        """Other programs use these keys too. OGBench also has its own names, or episodes of one length."""
        file, needed = NpzFile(path), {"observations", "actions", "terminals"}
        if not needed <= file.headers.keys() <= needed | {"qpos", "qvel", "button_states"}:
            return False
        if len({header.shape[:1] for header in file.headers.values()}) > 1 or len(file.headers["terminals"].shape) != 1:
            return False
        flags = file.array("terminals").astype(bool)
        length = int(flags.argmax()) + 1 if flags.any() else 0
        is_even = 1 < length < len(flags) == length * flags.sum() and bool(flags[length - 1 :: length].all())
        return is_even or (bool(length) and re.search(r"-v\d+(-val)?$", path.stem) is not None)


class RoboMindReader(_NestedReader):
    format, file_name = "robomind", "trajectory.hdf5"

    @classmethod
    def is_episode(cls, file: Path) -> bool:
        if not hdf5.is_hdf5(file):
            return False
        with hdf5.open_hdf5(file) as stored, parsing(file):
            return "puppet" in stored and "observations/rgb_images" in stored

    @classmethod
    def mapping_text(cls, path: Path) -> str:
        text = super().mapping_text(path)
        files = (cls._nearest(path, list) if path.is_dir() else []) or files_under(path, cls.file_name)
        if not (files and re.search("success_episodes/(train|val)/", relative_name(files[0], path))):
            text = text.replace("{task}/success_episodes/{split}/**/", "")
        if first_verdict(files, _is_franka_or_ur):
            return text.replace('order = "bgr", raw_order = "rgb"', 'order = "rgb", raw_order = "bgr"')
        return text


def _is_franka_or_ur(path: Path) -> bool:
    """By the joints, since the robot's name is only in a folder's. The humanoid with 16 has no end effector."""
    with hdf5.open_hdf5(path) as file, parsing(path):
        has_both = "puppet/joint_position" in file and "puppet/end_effector" in file
        return has_both and file["puppet/joint_position"].shape[-1] in (7, 8, 16)


def shipped_mapping(path: Path) -> str | None:
    """For `episodio map`, as a start for changing what a known layout gives."""
    for layout in (ManiSkillReader, RoboTwinReader, DroidReader, UnitreeReader, OgBenchReader, RoboMindReader):
        with catch_data_error():
            if layout.detect(path) or (
                layout is ManiSkillReader and first_verdict(files_in(path, ".h5"), layout.detect)
            ):
                return layout.mapping_text(path)
    return None
