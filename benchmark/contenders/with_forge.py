"""Forge's converter."""

from pathlib import Path

import cv2  # noqa: F401
import tensorflow as tf
from forge.config.models import ConversionConfig
from forge.convert.converter import Converter
from forge.formats.mcap.reader import MCAPReader
from forge.formats.mcap.topic_config import FieldMapping, SyncPolicy, TopicConfig
from forge.formats.registry import FormatRegistry

from benchmark.contenders import serve


def convert(source, output, workers):
    config = ConversionConfig(target_format="rlds", fail_on_error=True, num_workers=int(workers))
    Converter(config).convert(source, output, "rlds")


class _SizedReader(MCAPReader):
    """Forge's reader gives each JPEG the size 0x0, which its writers refuse."""

    def _image_from_dict(self, *arguments):
        image = super()._image_from_dict(*arguments)
        image.height, image.width = 480, 640
        return image


def convert_bags(bags, output, format):
    """Its converter takes one file, and would make a row for each joint state. So its reader is given the clock."""
    cameras = {
        f"observation.images.{name}": FieldMapping(topic=f"/{name}/image/compressed", encoding="jpeg")
        for name in ("front", "wrist")
    }
    joints = {
        key: FieldMapping(topic=topic, field="position", dtype="float32")
        for key, topic in (("observation.state", "/joint_states"), ("action", "/joint_commands"))
    }
    config = TopicConfig(fields=cameras | joints, sync=SyncPolicy(primary="observation.images.front"))
    episodes = (
        episode for bag in sorted(Path(bags).iterdir()) for episode in _SizedReader().read_episodes(bag, config)
    )
    FormatRegistry.get_writer(format).write_dataset(episodes, Path(output))


if __name__ == "__main__":
    tf.constant(0)  # Starts its runtime.
    serve(globals())
