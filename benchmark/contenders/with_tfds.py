"""TensorFlow Datasets' reader and writer."""

import os
import pickle
import subprocess
import sys

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from benchmark.contenders import serve


def read(source, key):
    """Each episode comes as one batch, only the wanted field is decoded, and episodes are read in parallel."""

    def field(episode):
        values = episode["steps"]
        for name in key.split("/"):
            values = values[name]
        return tf.map_fn(tf.io.decode_jpeg, values, fn_output_signature=tf.uint8) if "image" in key else values

    episodes = tfds.builder_from_directory(source).as_dataset(
        split="train", decoders={"steps": tfds.decode.SkipDecoding()}, read_config=tfds.ReadConfig(try_autocache=False)
    )
    return sum(batch.nbytes for batch in episodes.map(field, tf.data.AUTOTUNE).prefetch(2).as_numpy_iterator())


def write(output, reader):
    """Takes episodes from lerobot's reader, which runs beside it in an environment of its own."""
    vector = tfds.features.Tensor(shape=(7,), dtype=np.float32)
    step = {
        "observation": {"image": tfds.features.Image(shape=(256, 320, 3), encoding_format="jpeg"), "state": vector},
        "action": vector,
        "reward": np.float32,
        "language_instruction": tfds.features.Text(),
        **dict.fromkeys(("is_first", "is_last", "is_terminal"), np.bool_),
    }
    os.mkdir(output)
    identity = tfds.core.DatasetIdentity("robot", tfds.core.Version("1.0.0"), output, "robot")
    features = tfds.features.FeaturesDict({"steps": tfds.features.Dataset(step)})
    writer = tfds.core.SequentialWriter(tfds.core.DatasetInfo(builder=identity, features=features), 100)
    writer.initialize_splits(["train"])
    reader.stdin.write(b"\n")
    reader.stdin.close()
    while episode := pickle.load(reader.stdout):
        length = episode["shape"][0]
        steps = {
            "observation": {
                "image": np.frombuffer(episode["pixels"], np.uint8).reshape(episode["shape"]),
                "state": np.float32(episode["observation.state"]),
            },
            "action": np.float32(episode["action"]),
            "reward": np.float32(episode["next.reward"]).reshape(-1),
            "language_instruction": [episode["task"]] * length,
            "is_first": np.arange(length) == 0,
            "is_last": np.arange(length) == length - 1,
            "is_terminal": np.zeros(length, bool),
        }
        writer.add_examples({"train": [{"steps": steps}]})
    writer.close_all()


def _started_reader(python, source):
    command = [python, "-m", "benchmark.contenders.with_lerobot", "send", source]
    reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    pickle.load(reader.stdout)  # Its imports are done.
    return reader


if __name__ == "__main__":
    # TFDS loads its parts on first use.
    _ = tfds.builder_from_directory, tfds.core.SequentialWriter, tfds.features.Image, tf.constant(0)
    if sys.argv[1] == "write":
        with _started_reader(*sys.argv[3:]) as started:
            serve({"write": lambda output, *_: write(output, started)})
    else:
        serve(globals())
