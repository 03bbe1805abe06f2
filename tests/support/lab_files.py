"""Recordings as labs save them, in no known layout, and reading them through a mapping."""

import numpy as np

import episodio
from support.episodes import coded, frames
from support.layouts import encoded, save_files, save_hdf5


def save_takes(folder):
    for number, name in enumerate(("fold/take_2", "fold/take_10", "wipe/take_1")):
        steps = np.arange(4 + number)
        arrays = {"robot/q": coded(1, number, steps, 3), "robot/q_cmd": coded(3, number, steps, 3)}
        save_hdf5(folder / f"{name}.h5", arrays | {"cams/wrist": frames(0, number, steps)[..., ::-1]})
    return folder


def save_runs(folder, start=1_700_000_000_000):
    """Frames at 10 Hz, and a table at 50 Hz whose j1 is its own time: milliseconds since the start."""
    for number in range(2):
        shots, rows = 30 + 100 * np.arange(6 + number), 20 * np.arange(40)
        images = encoded(frames(0, number, range(len(shots)))[..., ::-1])
        lines = [f"{(start + t) // 1000},{(start + t) % 1000:03d};{t};{number},5;{-t};0" for t in rows]
        files = {f"front/{start + t}.jpg": image for t, image in zip(shots, images, strict=True)}
        files["joints.csv"] = "\ufeffArm log\r\n\r\nt;j1;j2;cmd1;cmd2\r\n" + "\r\n".join(lines)
        save_files(folder / f"run_{number}", files)
    return folder


def mapping_file(source, text):
    (path := source.with_name("mapping.toml")).write_text(text, encoding="utf-8")
    return path


def opened(source, text):
    return episodio.open(source, map=mapping_file(source, text))


def values(dataset, key):
    return [episode[key].tolist() for episode in dataset]
