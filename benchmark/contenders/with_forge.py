"""Forge's converter."""

import tensorflow as tf
from forge.config.models import ConversionConfig
from forge.convert.converter import Converter

from benchmark.contenders import serve


def convert(source, output, workers):
    config = ConversionConfig(target_format="rlds", fail_on_error=True, num_workers=int(workers))
    Converter(config).convert(source, output, "rlds")


if __name__ == "__main__":
    tf.constant(0)  # Starts its runtime.
    serve(globals())
