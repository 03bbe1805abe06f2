"""Coded episodes in the layouts that ship as mappings, saved as their recorders do."""

import json

import cv2
import h5py
import numpy as np

from support.episodes import LENGTHS, coded, depths, frames
from support.videos import write_video


def encoded(images, suffix=".jpg"):
    """As OpenCV does, which takes the channels for blue, green and red."""
    return [cv2.imencode(suffix, image)[1].tobytes() for image in images]


def save_hdf5(path, arrays, attributes=()):
    """A list holds rows of varying length."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "a") as file:
        for key, values in arrays.items():
            if isinstance(values, list):
                rows = [np.frombuffer(row, np.uint8) if isinstance(row, bytes) else row for row in values]
                dataset = file.create_dataset(key, (len(rows),), h5py.vlen_dtype(rows[0].dtype))
                for at, row in enumerate(rows):
                    dataset[at] = row
            else:
                file[key] = values
        file.attrs.update(attributes)
    return path


def save_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, default=np.ndarray.tolist))


def save_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def save_maniskill(folder):
    for number, length in enumerate(LENGTHS):
        steps, rows = np.arange(length), np.arange(length + 1)
        arrays = {
            "obs/agent/qpos": coded(1, number, rows, 3),
            "obs/sensor_data/base_camera/rgb": frames(0, number, rows),
            "actions": coded(3, number, steps, 3),
            "rewards": coded(5, number, steps),
            "terminated": (steps == length - 1) & (number % 2 == 0),
            "truncated": (steps == length - 1) & (number % 2 == 1),
        }
        save_hdf5(folder / "trajectory.rgb.h5", {f"traj_{number}/{key}": values for key, values in arrays.items()})
    records = [{"episode_id": number, "episode_seed": 70 + number} for number in reversed(range(len(LENGTHS)))]
    save_json(folder / "trajectory.rgb.json", {"env_info": {"env_id": "PickCube-v1"}, "episodes": records})
    return folder / "trajectory.rgb.h5"


def save_robotwin(folder):
    for number, length in enumerate(LENGTHS):
        rows = np.arange(length + 1)
        arrays = {
            "joint_action/vector": coded(1, number, rows, 4, "float64"),
            "endpose/left_gripper": coded(2, number, rows, dtype="float64"),
            "observation/head_camera/rgb": np.array(encoded(frames(0, number, rows))),
            "pointcloud": np.zeros((length + 1, 0)),
        }
        save_hdf5(folder / f"data/episode{number}.hdf5", arrays)
        save_json(
            folder / f"instructions/episode{number}.json", {"seen": [f"lift {number}", "raise"], "unseen": ["up"]}
        )
    return folder


def save_droid(folder):
    """Each episode has cameras with other serial numbers, and videos that lack the last frame."""
    for number, length in enumerate(LENGTHS):
        rows, place = np.arange(length + 1), folder / f"lab/success/2023-07-0{number // 3}/take_{number}"
        wrist, outer = str(900 - number), str(100 + number)
        arrays = {
            "observation/robot_state/cartesian_position": coded(1, number, rows, 6, "float64"),
            "observation/robot_state/gripper_position": coded(2, number, rows, dtype="float64"),
            "observation/robot_state/joint_positions": coded(6, number, rows, 7, "float64"),
            f"observation/camera_extrinsics/{wrist}_left": coded(7, number, rows, 6, "float64"),
            "action/cartesian_position": coded(3, number, rows, 6, "float64"),
            "action/gripper_position": coded(4, number, rows, dtype="float64"),
        }
        save_hdf5(place / "trajectory.h5", arrays, {"current_task": f"wipe {number}", "fixed_tasks": ["a"] * number})
        save_json(place / f"metadata_lab+{number}.json", {"wrist_cam_serial": wrist, "ext1_cam_serial": outer})
        for camera, serial in enumerate((wrist, outer)):
            write_video(place / f"recordings/MP4/{serial}.mp4", frames(camera, number, rows[:-1]), 60)
    return folder


def save_unitree(folder, goal="stack the cups"):
    for number, length in enumerate(LENGTHS):
        place, steps = folder / f"episode_{number:04d}", np.arange(length)
        names = [f"colors/{step:06d}_color_0.jpg" for step in steps]
        save_files(place, dict(zip(names, encoded(frames(0, number, steps)[..., ::-1]), strict=True)))

        def limbs(field, step, number=number):
            return {"left_arm": {"qpos": coded(field, number, [step], 3)[0], "qvel": []}, "body": {"qpos": []}}

        data = [
            {"colors": {"color_0": name}, "depths": {}, "states": limbs(1, at), "actions": limbs(3, at), "audios": None}
            for at, name in enumerate(names)
        ]
        save_json(place / "data.json", {"info": {"image": {"fps": 30}}, "text": {"goal": goal}, "data": data})
    return folder


def save_ogbench(folder):
    folder.mkdir(parents=True)
    rows = np.arange(5)
    for name, numbers in (("maze-v0-val", (4, 5)), ("maze-v0", range(4))):
        np.savez_compressed(
            folder / name,
            observations=np.concatenate([coded(1, number, rows, 3) for number in numbers]),
            actions=np.concatenate([coded(3, number, rows, 2) for number in numbers]),
            terminals=np.tile(rows == 4, len(numbers)),
        )
    return folder


def save_robomind(folder, joints=8):
    """OpenCV decodes a Franka's frames to blue, green and red, and a humanoid's to red, green and blue."""
    for number, length in enumerate(LENGTHS):
        steps, split = np.arange(length), "train" if number < 4 else "val"
        arrays = {
            "puppet/joint_position": coded(1, number, steps, joints, "float64"),
            "puppet/end_effector": coded(2, number, steps, 6, "float64"),
            "master/joint_position": coded(3, number, steps, joints, "float64"),
            "observations/rgb_images/top": encoded(frames(0, number, steps)[..., :: -1 if joints == 8 else 1]),
            "observations/depth_images/top": encoded(depths(number, steps), ".png"),
            "language_raw": np.array([f"close drawer {number}".encode()]),
        }
        save_hdf5(folder / f"close_drawer/success_episodes/{split}/1017_{number}/data/trajectory.hdf5", arrays)
    return folder


LAYOUTS = {
    "maniskill": save_maniskill,
    "robotwin": save_robotwin,
    "droid-raw": save_droid,
    "unitree": save_unitree,
    "ogbench": save_ogbench,
    "robomind": save_robomind,
}
