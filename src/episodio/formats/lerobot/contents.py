"""What the plan settles for both stages of writing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from episodio.formats.lerobot.features import SCORES
from episodio.formats.lerobot.scores import ScoreFile
from episodio.formats.lerobot.video import Camera
from episodio.model.schema import Field, Schema


@dataclass(frozen=True)
class Contents:
    """What the dataset will hold."""

    schema: Schema
    fps: float
    cameras: Mapping[str, Camera]
    numbered: Mapping[str, str]  # For a text field that is stored as task numbers, its column.
    has_rgb_statistics: bool  # Whether every camera's statistics must have three channels.
    joins_videos: bool  # Whether episodes share video files.
    lists_in_json: bool  # Whether the list of episodes is JSON, and not Parquet.

    @cached_property
    def scores(self) -> dict[str, ScoreFile]:
        return {key: spec.hints[SCORES] for key, spec in self.schema.fields.items() if SCORES in spec.hints}

    @property
    def videos(self) -> list[str]:
        return [key for key, camera in self.cameras.items() if not camera.image_codec]

    @property
    def camera_specs(self) -> dict[str, Field]:
        return {key: self.schema.fields[key] for key in self.cameras}

    @property
    def task_columns(self) -> list[str]:
        return list(dict.fromkeys(["task_index", *self.numbered.values()]))
