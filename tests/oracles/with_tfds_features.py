"""TensorFlow Datasets as the writer of every kind of feature, and as a reader of values that vary in size."""

import json
import os

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

F = tfds.features
_PLAIN_DTYPES = ("float16", "float32", "int8", "uint8", "int16", "uint16", "int32")


def _noise(seed, shape, dtype):
    values = np.random.default_rng(seed).random(shape)
    return (values * np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else values + seed).astype(dtype)


def _tensor(shape, dtype, encoding="none"):
    def value(n):
        return _noise(n, [(n + axis) % 3 + 1 if size is None else size for axis, size in enumerate(shape)], dtype)

    return lambda: F.Tensor(shape=shape, dtype=dtype, encoding=encoding), value


def _image(shape, dtype=np.uint8):
    return lambda: F.Image(shape=shape, dtype=dtype, encoding_format="png"), _tensor(shape, dtype)[1]


# Name: a function that makes the feature, and one that makes its n-th value.
IN_STEPS = {
    **{name: _tensor((2,), np.dtype(name).type) for name in _PLAIN_DTYPES},
    "uint32": _tensor((2,), np.uint32),
    "int64": (lambda: np.int64, lambda n: -(2**62) - n),
    "uint64": (lambda: np.uint64, lambda n: np.uint64(2**63 + n)),
    "bool": (lambda: F.Tensor(shape=(2,), dtype=np.bool_), lambda n: [n % 2 == 0, True]),
    "scalar": (lambda: F.Scalar(np.float32, doc="A scalar."), lambda n: n + 0.5),
    "matrix": _tensor((2, 3), np.float32),
    "float64_plain": (lambda: np.float64, lambda n: n + 0.25),
    "float64_bytes": _tensor((2,), np.float64, "bytes"),
    "zlib": _tensor((3, 2), np.int16, "zlib"),
    "bfloat16": (
        lambda: F.Tensor(shape=(2,), dtype=tf.bfloat16, encoding="bytes"),
        lambda n: np.array([n, -0.5], tf.bfloat16.as_numpy_dtype),
    ),
    "one_unknown": _tensor((None, 2), np.float32, "bytes"),
    "inner_unknown": _tensor((2, None), np.int32, "zlib"),
    "two_unknown": _tensor((None, None), np.int32, "zlib"),
    "text": (F.Text, lambda n: f"café {n}"),
    "raw_strings": (lambda: F.Tensor(shape=(2,), dtype=np.str_), lambda n: [b"\xff%d" % n, b"two"]),
    "label": (lambda: F.ClassLabel(names=["left", "right", "über"]), lambda n: n % 3),
    "rgb": _image((5, 6, 3)),
    "grey": _image((5, 6, 1)),
    "rgba": _image((5, 6, 4)),
    "depth16": _image((5, 6, 1), np.uint16),
    "rgb16": _image((5, 6, 3), np.uint16),
    "depth32": _image((5, 6, 1), np.float32),
    "any_size_image": _image((None, None, 3)),
    "sequence": (lambda: F.Sequence(np.int32), lambda n: list(range(n, n + n % 3))),
    "sequence_of_vectors": (
        lambda: F.Sequence(F.Tensor(shape=(2,), dtype=np.float32)),
        lambda n: [[n, i] for i in range(n % 3 + 1)],
    ),
    "sequence_of_text": (lambda: F.Sequence(F.Text()), lambda n: [f"word {i}" for i in range(n % 3)]),
    "nested_sequence": (lambda: F.Sequence(F.Sequence(np.int64)), lambda n: [[n] * (i + n % 2) for i in range(n % 4)]),
    "sequence_of_dicts": (
        lambda: F.Sequence({"id": np.int32, "name": F.Text()}),
        lambda n: {"id": list(range(n % 3 + 1)), "name": ["thing"] * (n % 3 + 1)},
    ),
    "video": (lambda: F.Video(shape=(None, 5, 6, 3)), lambda n: list(_noise(n, (n % 2 + 1, 5, 6, 3), np.uint8))),
    "slash": (lambda: F.FeaturesDict({"a/b": np.int32}), lambda n: {"a/b": n}),
}
IN_EPISODES = {
    **{
        name: IN_STEPS[name]
        for name in ["int64", "matrix", "float64_bytes", "text", "label", "rgb", "depth32", "two_unknown"]
    },
    **{name: IN_STEPS[name] for name in ["sequence", "sequence_of_text", "nested_sequence", "video"]},
    "plain_unknown": _tensor((None,), np.float32),
    "fixed_sequence": (lambda: F.Sequence(np.int32, length=2), lambda n: [n, n + 1]),
    "audio": (lambda: F.Audio(sample_rate=8000), lambda n: np.arange(n + 2) - 1),
    "box": (F.BBoxFeature, lambda n: F.BBox(0.0, 0.25, 0.5, 1 / 2**n)),
}
# TFDS writes these into steps, but cannot read them back.
UNLOADABLE = {
    "grey_alpha": _image((5, 6, 2)),
    "fixed_sequence": IN_EPISODES["fixed_sequence"],
    "uint32_bytes": _tensor((2,), np.uint32, "bytes"),
}
OPTIONAL = {"optional": (lambda: F.Tensor(shape=(), dtype=np.float32, optional=True), lambda n: n or None)}
_KINDS = {**IN_STEPS, **IN_EPISODES, **UNLOADABLE, **OPTIONAL}


def kinds():
    return list(IN_STEPS), list(IN_EPISODES)


def write(folder, in_steps, in_episodes=(), lengths=(3, 1, 4), per_shard=2, close=True):
    """Through SequentialWriter. Returns the episodes as they were given to it, in the form that `read` has."""
    step = {name: _KINDS[name][0]() for name in in_steps} | dict.fromkeys(("is_first", "is_last"), np.bool_)
    own = {f"own_{name}": _KINDS[name][0]() for name in in_episodes}
    os.makedirs(folder)
    identity = tfds.core.DatasetIdentity("kinds", tfds.core.Version("2.1.0"), folder, "kinds")
    info = tfds.core.DatasetInfo(builder=identity, features=F.FeaturesDict({"steps": F.Dataset(step), **own}))
    writer, given = tfds.core.SequentialWriter(info, per_shard), []
    writer.initialize_splits(["train"])
    for number, length in enumerate(lengths):
        steps = [
            {name: _KINDS[name][1](10 * number + t) for name in in_steps}
            | {"is_first": t == 0, "is_last": t == length - 1}
            for t in range(length)
        ]
        episode = {"steps": steps, **{f"own_{name}": _KINDS[name][1](number) for name in in_episodes}}
        given.append(_episode(dict(episode)))
        writer.add_examples({"train": [episode]})
    if close:
        writer.close_all()
    return given


def read(folder, split="train"):
    """Episodes as flat dicts of nested lists, with strings as bytes. Steps are taken one by one."""
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return [_episode(e) for e in tfds.builder_from_directory(folder).as_dataset(split=split, read_config=config)]


def survey(folder):
    """The length of every episode, and the steps of the last one as arrays."""
    builder, lengths = tfds.builder_from_directory(folder), []
    for split in builder.info.splits:
        for episode in builder.as_dataset(split=split, read_config=tfds.ReadConfig(interleave_cycle_length=1)):
            batches = list(episode["steps"].batch(256))
            lengths.append(sum(len(batch["is_first"]) for batch in batches))
    joined = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
    return lengths, _flat(joined, convert=np.asarray)


def describe(folder):
    builder = tfds.builder_from_directory(folder)
    steps = builder.info.features["steps"]
    return {
        "name": builder.info.name,
        "version": str(builder.info.version),
        "shards": {name: list(split.shard_lengths) for name, split in builder.info.splits.items()},
        "labels": {key: steps[key].names for key in steps.keys() if isinstance(steps[key], F.ClassLabel)},  # noqa: SIM118
        "metadata": dict(builder.info.metadata or {}),
    }


def count_by_name(root, name):
    return len(list(tfds.builder(name, data_dir=root).as_dataset(split="all")))


def older_schema(folder, form):
    """Rewrites features.json in the legacy or the intermediate form."""
    path = os.path.join(folder, "features.json")
    with open(path) as file:
        modern = json.load(file)
    if form == "legacy":
        older = _legacy(modern)
    else:
        proto = "tensorflow_datasets.FeaturesDict"
        older = {"type": modern["pythonClassName"], "content": modern["featuresDict"], "proto_cls": proto}
    with open(path, "w") as file:
        json.dump(older, file)


def _legacy(node):
    if "featuresDict" in node:
        content = {name: _legacy(child) for name, child in node["featuresDict"]["features"].items()}
    elif "sequence" in node:
        content = {"feature": _legacy(node["sequence"]["feature"]), "length": None}
    else:
        content = dict(node.get("tensor") or node.get("image") or {})
        if "shape" in content:
            content["shape"] = [None if n == "-1" else int(n) for n in content["shape"].get("dimensions", ())]
        if "image" in node:
            content |= {"encoding_format": content.pop("encodingFormat"), "use_colormap": False}
    return {"type": node["pythonClassName"], "content": content}


def _episode(episode):
    steps = [_flat(step, "steps/") for step in episode.pop("steps")]
    return _flat(episode) | {key: [step[key] for step in steps] for key in (steps[0] if steps else ())}


def _flat(tree, prefix="", convert=None):
    flat = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}/", convert)
        else:
            flat[prefix + name] = (convert or _plain)(value)
    return flat


def _plain(value):
    if isinstance(value, tf.RaggedTensor):
        return _plain(value.to_list())
    value = value.numpy() if isinstance(value, tf.Tensor) else value
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(np.float32) if value.dtype.name == "bfloat16" else value).tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.encode() if isinstance(value, str) else value
