"""Forge's converter."""

import tensorflow as tf
from forge.config.models import ConversionConfig
from forge.convert.converter import Converter

from benchmark.contenders import serve


def convert(source, output):
    Converter(ConversionConfig(target_format="rlds", fail_on_error=True)).convert(source, output, "rlds")


if __name__ == "__main__":
    tf.constant(0)  # Starts its runtime.
    serve(globals())
