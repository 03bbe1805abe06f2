"""Coded episodes in the formats that Episodio reads but does not write, laid out as their recorders do."""

import cv2
import numpy as np

from episodio.containers import tfrecord
from episodio.containers.example import serialise
from support.episodes import LENGTHS, coded, depths, frames
from support.layouts import LAYOUTS


def save_bair(folder):
    for split, numbers in (("train", range(4)), ("test", range(4, 6))):
        (folder / split).mkdir(parents=True)
        with (folder / split / f"traj_{numbers[0]}_to_{numbers[-1]}.tfrecords").open("wb") as file:
            for number in numbers:
                tfrecord.write_record(file, _bair_example(number))
    return folder


def _bair_example(number):
    features = {}
    for step in range(LENGTHS[number]):
        for camera, name in enumerate(("image_main", "image_aux1")):
            features[f"{step}/{name}/encoded"] = "bytes_list", [[frames(camera, number, [step], 64, 64).tobytes()]]
        features[f"{step}/action"] = "float_list", coded(3, number, [step], 4)
        features[f"{step}/endeffector_pos"] = "float_list", coded(1, number, [step], 3)
    return serialise(features)


def save_robomanip(folder):
    """One camera is JPEG, with red and blue exchanged as the recorder leaves them."""
    folder.mkdir(parents=True)
    for number, length in enumerate(LENGTHS):
        steps, files = np.arange(length), np.empty(length, object)
        for step, frame in enumerate(frames(1, number, steps)):
            files[step] = cv2.imencode(".jpg", frame)[1].ravel()
        np.savez(
            folder / f"Demo_{number:03d}.npz",
            time=steps / 10,
            measured_joint_pos=coded(1, number, steps, 3, "float64") + 1e-9,
            command_joint_pos=coded(3, number, steps, 3, "float64"),
            front_rgb_image=frames(0, number, steps),
            hand_rgb_image=files,
            front_depth_image=depths(number, steps)[..., 0].astype(np.float32) / 7,
            demo=f"demo {number}",
        )
    return folder


BUILDERS = {"bair": save_bair, "robomanip": save_robomanip, **LAYOUTS}
