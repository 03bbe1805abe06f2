"""LeRobot datasets made and read with PyArrow and PyAV alone. Frame and state carry the row's number."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from support.frames import frame_numbers, numbered_frames
from support.videos import frame_times, read_video, write_video

CAMERA = "observation.images.top"
FPS = 30
EPISODES, DATA, TASKS = (
    "meta/episodes/chunk-000/file-000.parquet",
    "data/chunk-000/file-000.parquet",
    "meta/tasks.parquet",
)
FROM, TO = (f"videos/{CAMERA}/{end}_timestamp" for end in ("from", "to"))


def numbers_of(lengths, first=0):
    """For each episode, its rows' numbers."""
    return [part.tolist() for part in np.split(np.arange(sum(lengths)) + first, np.cumsum(lengths)[:-1])]


def _info(version, lengths, cameras):
    features = {
        key: {"dtype": "video", "shape": [48, 64, 3], "names": ["height", "width", "channels"]} for key in cameras
    }
    features["observation.state"] = {"dtype": "float32", "shape": [2], "names": {"motors": ["number", "half"]}}
    features["action"] = {"dtype": "float32", "shape": [1], "names": None}
    for key in ("timestamp", "frame_index", "episode_index", "index", "task_index"):
        features[key] = {"dtype": "float32" if key == "timestamp" else "int64", "shape": [1], "names": None}
    totals = {"total_episodes": len(lengths), "total_frames": sum(lengths), "total_tasks": 2}
    return {"codebase_version": version, "fps": FPS, "robot_type": "arm", "features": features, **totals}


def _rows(episode, numbers, first):
    frames = np.arange(len(numbers))
    return pa.table(
        {
            "observation.state": pa.array([[n, n / 2] for n in numbers], pa.list_(pa.float32())),
            "action": -np.array(numbers, np.float32),
            "timestamp": (frames / FPS).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full(len(frames), episode),
            "index": np.array(numbers) - first,
            "task_index": np.full(len(frames), episode % 2),
        }
    )


def task_of(episode, first=0):
    return f"task {first + episode % 2} à la carte"


def _write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_text("".join(json.dumps(line) + "\n" for line in content))


def save_v2(root, lengths=(4, 6, 3), first=0, **video):
    for episode, numbers in enumerate(numbers_of(lengths, first)):
        _write(v2_data(root, episode), _rows(episode, numbers, first))
        write_video(v2_video(root, episode), numbered_frames(numbers), FPS, **video)
    listed = [{"episode_index": e, "tasks": [task_of(e, first)], "length": n} for e, n in enumerate(lengths)]
    _write(root / "meta/episodes.jsonl", listed)
    _write(root / "meta/tasks.jsonl", [{"task_index": n, "task": task_of(n, first)} for n in range(2)])
    _write(root / "meta/info.json", [_info("v2.1", lengths, [CAMERA])])
    return root


def v2_data(root, episode):
    return root / f"data/chunk-000/episode_{episode:06d}.parquet"


def v2_video(root, episode):
    return root / f"videos/chunk-000/{CAMERA}/episode_{episode:06d}.mp4"


def v3_video(root, file=0, key=CAMERA):
    return root / f"videos/{key}/chunk-000/file-{file:03d}.mp4"


def save_v3(root, lengths=(4, 6, 3), first=0, data_files=None, video_files=None, **video):
    """`data_files` gives each episode's file, and `video_files` the same for each camera. A file is encoded whole."""
    numbers, count = numbers_of(lengths, first), len(lengths)
    data_files, video_files = data_files or [0] * count, video_files or {CAMERA: [0] * count}
    for file in set(data_files):
        tables = [_rows(e, numbers[e], first) for e in range(count) if data_files[e] == file]
        _write(root / f"data/chunk-000/file-{file:03d}.parquet", pa.concat_tables(tables))
    listed = {
        "episode_index": range(count),
        "tasks": [[task_of(e, first)] for e in range(count)],
        "length": lengths,
        "data/chunk_index": [0] * count,
        "data/file_index": data_files,
        "dataset_from_index": np.cumsum([0, *lengths[:-1]]),
        "dataset_to_index": np.cumsum(lengths),
    }
    for key, files in video_files.items():
        for file in set(files):
            frames = numbered_frames([n for e in range(count) if files[e] == file for n in numbers[e]])
            write_video(v3_video(root, file, key), frames, FPS, **{"g": 2, "sc_threshold": 0, **video})
        starts = np.array([sum(lengths[e] for e in range(n) if files[e] == files[n]) for n in range(count)])
        columns = {"chunk_index": [0] * count, "file_index": files}
        columns |= {"from_timestamp": starts / FPS, "to_timestamp": (starts + lengths) / FPS}
        listed |= {f"videos/{key}/{name}": values for name, values in columns.items()}
    _write(root / "meta/episodes/chunk-000/file-000.parquet", pa.table({k: list(v) for k, v in listed.items()}))
    save_texts(root / "meta/tasks.parquet", "task_index", {n: task_of(n, first) for n in range(2)})
    _write(root / "meta/info.json", [_info("v3.0", lengths, video_files)])
    return root


def save_texts(path, column, texts):
    """As pandas stores a frame whose index is the texts."""
    marks = {"pandas": json.dumps({"index_columns": ["__index_level_0__"], "columns": []})}
    _write(path, pa.table({column: list(texts), "__index_level_0__": list(texts.values())}, metadata=marks))


def read_info(root):
    return json.loads((root / "meta/info.json").read_text())


def edit_info(root, edit):
    info = read_info(root)
    edit(info)
    _write(root / "meta/info.json", [info])


def edit_table(path, **columns):
    """A column given as None is removed."""
    table = pq.read_table(path)
    kept = {name: table[name] for name in table.column_names} | columns
    _write(path, pa.table({name: values for name, values in kept.items() if values is not None}))


def episode_list(root):
    return [row for file in sorted(root.glob("meta/episodes/*/*")) for row in pq.read_table(file).to_pylist()]


def shown_numbers(root, key=CAMERA):
    """For each episode of a v3.0 dataset, the numbers in the frames that LeRobot's lookup by time finds."""
    info, videos, found = read_info(root), {}, []
    for row in episode_list(root):
        place = {name: row[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
        path = root / info["video_path"].format(video_key=key, **place)
        if path not in videos:
            videos[path] = np.array(frame_times(path)), np.array(frame_numbers(read_video(path)))
        times, numbers = videos[path]
        wanted = row[f"videos/{key}/from_timestamp"] + np.arange(row["length"]) / info["fps"]
        distances = np.abs(times - wanted[:, None])
        assert distances.min(axis=1).max() < 1e-4
        found.append(numbers[distances.argmin(axis=1)].tolist())
    return found


def stored_rows(root):
    """For each episode of a v3.0 dataset, its rows in the file that its entry names."""
    info, found = read_info(root), []
    for row in episode_list(root):
        place = {name: row[f"data/{name}"] for name in ("chunk_index", "file_index")}
        rows = pq.read_table(root / info["data_path"].format(**place)).to_pylist()
        found.append([stored for stored in rows if stored["episode_index"] == row["episode_index"]])
        assert [stored["index"] for stored in found[-1]] == list(
            range(row["dataset_from_index"], row["dataset_to_index"])
        )
    return found


def state_numbers(root):
    return [[int(row["observation.state"][0]) for row in rows] for rows in stored_rows(root)]
