"""TensorFlow Datasets as the judge of RLDS."""

import tensorflow_datasets as tfds


def read(folder):
    """For each split, the episodes in stored order, each a flat dict such as {"steps/observation/image": array}."""
    builder = tfds.builder_from_directory(folder)
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    return {
        split: [_episode(episode) for episode in builder.as_dataset(split=split, read_config=in_order)]
        for split in builder.info.splits
    }


def _episode(episode):
    steps = episode.pop("steps")
    steps = next(iter(steps.batch(max(1, sum(1 for _ in steps)))), {})
    return {**_flat(episode), **_flat(steps, "steps/")}


def _flat(tree, prefix=""):
    flat = {}
    for name, value in tree.items():
        if isinstance(value, dict):
            flat.update(_flat(value, f"{prefix}{name}/"))
        else:
            flat[prefix + name] = value.to_list() if hasattr(value, "to_list") else value.numpy()
    return flat
