"""LeRobot as the judge of its format: the current release for v3.0, and 0.3.3 for v2.1."""

import inspect
from pathlib import Path

import datasets
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def _open(root, **options):
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    return LeRobotDataset("tests/local", root=root, video_backend="pyav", **options)


def _plain(values):
    return {key: value.numpy() if hasattr(value, "numpy") else value for key, value in values.items()}


def read(root, **options):
    """Every row, and the statistics that training would use."""
    dataset = _open(root, **options)
    return [_plain(dataset[row]) for row in range(len(dataset))], dataset.meta.stats


def write(root, fps, features, episodes, **options):
    """Each episode is a dict of columns, with "task" among them."""
    datasets.config.HF_DATASETS_CACHE = Path(f"{root}-cache")
    dataset = LeRobotDataset.create("tests/local", fps, features, root=root, video_backend="pyav", **options)
    add_episodes(dataset, episodes)


def add_episodes(dataset, episodes):
    takes_task = "task" in inspect.signature(dataset.add_frame).parameters
    for episode in episodes:
        for values in zip(*episode.values(), strict=True):
            frame = {k: v if isinstance(v, str) else np.array(v) for k, v in zip(episode, values, strict=True)}
            dataset.add_frame(frame, **({"task": frame.pop("task")} if takes_task else {}))
        dataset.save_episode(**({} if takes_task else {"parallel_encoding": False}))
    if hasattr(dataset, "finalize"):
        dataset.finalize()


def merge(roots, output):
    from lerobot.datasets.dataset_tools import merge_datasets

    merge_datasets([_open(root) for root in roots], "tests/merged", output)


def delete_episodes(root, episodes, output):
    from lerobot.datasets.dataset_tools import delete_episodes

    delete_episodes(_open(root), episodes, output, "tests/fewer")


def annotate(root):
    """Adds all that LeRobot puts in a dataset after recording it: language, tools and a score."""
    import json

    import pyarrow as pa
    import pyarrow.parquet as pq
    from lerobot.datasets import add_scores, language

    said = {"role": "assistant", "content": "grasp", "style": "subtask", "camera": None, "tool_calls": None}
    call = said | {"content": None, "style": None, "tool_calls": [json.dumps({"type": "function"})]}
    for path in Path(root).glob("data/*/*.parquet"):
        table = pq.read_table(path).replace_schema_metadata(None)
        frames, episodes = table["frame_index"].to_pylist(), table["episode_index"].to_pylist()
        columns = {
            "language_persistent": [[said | {"content": f"grasp {n}", "timestamp": 0.1}] for n in episodes],
            "language_events": [[call] * (frame == 1) for frame in frames],
        }
        kinds = language.language_persistent_arrow_type(), language.language_events_arrow_type()
        for (name, rows), kind in zip(columns.items(), kinds, strict=True):
            plain = [
                field.with_type(pa.list_(pa.string())) if field.name == "tool_calls" else field
                for field in kind.value_type
            ]
            table = table.append_column(name, pa.array(rows, pa.list_(pa.struct(plain))).cast(kind))
        pq.write_table(table, path)
    info = json.loads((path := Path(root, "meta/info.json")).read_text())
    info["features"] |= language.language_feature_info()
    path.write_text(json.dumps(info | {"tools": [{"type": "function", "function": {"name": "wave"}}]}))
    add_scores(_open(root), "progress", lambda n: ([0, 2], {"value": np.float32([n, n + 0.5])}), info={"by": "hand"})


def scores(root, name):
    from lerobot.datasets import load_scores

    return load_scores(_open(root), name, download=False).to_dict()
