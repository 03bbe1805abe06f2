"""Writing, as far as the versions agree.

Tasks encode videos and rows (parts.py). Once all lengths and tasks are known, assemblies number the rows (rows.py) and
write the data files. `finish` adds up their statistics.
"""

import json
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from episodio.formats.contract import fitting
from episodio.formats.contract.writer import Batch, Writer
from episodio.formats.lerobot import layout, modality, parts, planning, statistics
from episodio.formats.lerobot.cameras import plan_cameras
from episodio.formats.lerobot.clips import Clip
from episodio.formats.lerobot.declaring import declare
from episodio.formats.lerobot.rows import FinishedRows, place_episodes
from episodio.model.episode import Episode
from episodio.model.errors import listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import TEXT, Role
from episodio.model.statistics import Summary
from episodio.model.view import View
from episodio.storage.files import inside
from episodio.storage.workspace import Workspace

_COPYING_SPEED = 32  # Roughly, how many frames are copied in the time that one is encoded.


class BaseWriter(Writer):
    stores_splits = True
    stores_endings = False
    stores_metadata = True  # Some of it; `adapt` says which.
    last_files = (layout.INFO,)
    version: ClassVar[str]
    longest_seconds: ClassVar[float]  # Beyond this, the official loader may reject an episode's own timestamps.

    def adapt(self, view: View) -> View:
        is_v2 = self.version.startswith("v2")
        view = planning.fit(view, self.format, self.options.lossless, self.longest_seconds)
        view, cameras = plan_cameras(view, self.options, is_v3=not is_v2)
        schema, fps = view.schema, float(view.schema.fps or 0)
        self.fps = int(fps) if fps.is_integer() else fps
        self._modality, notes = modality.carried(schema, [source.schema for source in view.sources])
        texts = [key for key, spec in schema.fields.items() if spec.dtype == TEXT]
        numbered = {layout.TASK: "task_index"} if schema.key_of(Role.TASK) else {}
        numbered |= {key: key for key in modality.annotation_columns(self._modality) if key in texts}
        self.contents = parts.Contents(schema, fps, cameras, numbered, has_rgb_statistics=is_v2, joins_videos=not is_v2)
        for key in self.contents.videos:
            inside(self.output, key)
        depth_key = "video.is_depth_map" if is_v2 else "is_depth_map"
        self.features, disagreements = declare(view, cameras, numbered, self.fps, depth_key)
        if len(view.table.split_counts()) > 1:
            text = "info.json records the splits, but LeRobot's loader reads all episodes unless given `episodes=`"
            notes.append(Note(Kind.WARNING, "", text))
        if others := [key for key in schema.metadata if key not in ("robot_type", modality.KEY)]:
            view = fitting.note_manifest_only(view, self.format, f"the dataset's metadata ({listing(others)})")
        return view.noting(*notes, *disagreements)

    def handling(self, key: str) -> str:
        camera = self.contents.cameras.get(key)
        return camera.handling(self.schema.fields[key]) if camera else super().handling(key)

    @property
    def row_work(self) -> int:
        copied = sum(self.schema.fields[key].row_bytes for key, c in self.contents.cameras.items() if c.copied_codec)
        return self.schema.row_bytes - copied + copied // _COPYING_SPEED

    @abstractmethod
    def video_place(self, work: Workspace, key: str, episode_index: int) -> AbstractContextManager[Path]: ...

    @abstractmethod
    def finish_lists(self, tasks: list[str], episodes: int, assembled: list[Any], work: Workspace) -> dict[str, Any]:
        """Writes the version's own metadata, and returns its own entries for info.json."""

    def encode(self, batch: Batch, episodes: Iterator[Episode], work: Workspace) -> Any:
        return parts.encode_batch(self.contents, self.video_place, batch, episodes, work)

    def save_totals(self, rows: FinishedRows, number: int, work: Workspace) -> dict[str, Any]:
        """Gives a data assembly's result."""
        parts.write_json_part(work, f"totals-{number}", {key: total.to_json() for key, total in rows.totals().items()})
        return {"totals": f"totals-{number}"}

    def finish(self, receipts: list[Any], assembled: list[Any], work: Workspace) -> None:
        placed, tasks = place_episodes(receipts)
        frames, features = placed[-1].first_row + placed[-1].length, dict(self.features)
        for key in self.contents.videos:
            codec, pixel_format, _ = Clip(*receipts[0]["clips"][key][0]).kind.split()
            info = {"video.codec": codec, "video.pix_fmt": pixel_format, **features[key]["info"]}
            features[key] = features[key] | {"info": info}
        robot = self.schema.metadata.get("robot_type")
        info = {
            "codebase_version": self.version,
            "robot_type": robot if isinstance(robot, str) else None,
            "total_episodes": len(placed),
            "total_frames": frames,
            "total_tasks": len(tasks),
            "chunks_size": layout.CHUNK_SIZE,
            "fps": self.fps,
            "splits": _split_ranges(receipts),
            **self.finish_lists(tasks, len(placed), assembled, work),
            "features": features,
        }
        work.write(layout.STATS, _pretty(self._dataset_statistics(receipts, assembled, frames, work)))
        if self._modality is not None:
            work.write(layout.MODALITY, _pretty(self._modality))
        work.write(layout.INFO, _pretty(info))

    def _dataset_statistics(self, receipts: list[Any], assembled: list[Any], frames: int, work: Workspace) -> Any:
        totals: dict[str, Summary] = {}
        seen = dict.fromkeys(self.contents.cameras, 0)

        def add(key: str, stored: Any) -> None:
            summary = Summary.from_json(stored)
            totals[key] = totals[key].merge(summary) if key in totals else summary

        for result in filter(None, assembled):
            for key, stored in parts.read_json_part(work, result["totals"]).items():
                add(key, stored)
        for receipt in receipts if seen else ():
            for key, (stored, count) in parts.read_json_part(work, parts.cameras_part(receipt["batch"])).items():
                add(key, stored)
                seen[key] += count
        return {
            key: self.contents.camera_statistics(key, total, seen[key])
            if key in seen
            else statistics.named(statistics.of_summary(total), frames)
            for key, total in totals.items()
        }


def _split_ranges(receipts: list[Any]) -> dict[str, str]:
    ranges: dict[str, list[int]] = {}
    count = 0
    for receipt in receipts:
        bounds = ranges.setdefault(receipt["split"], [count, count])
        bounds[1] = count = count + len(receipt["lengths"])
    return {split: f"{start}:{stop}" for split, (start, stop) in ranges.items()}


def _pretty(content: Any) -> str:
    return json.dumps(content, indent=4) + "\n"
