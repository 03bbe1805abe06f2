"""lerobot's writer, reader and tools."""

import io
import pickle
import sys
from pathlib import Path

import numpy as np
from lerobot.datasets.aggregate import aggregate_datasets
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.datasets.video_utils import decode_video_frames
from lerobot.scripts.convert_dataset_v21_to_v30 import convert_dataset
from PIL import Image

from benchmark.contenders import serve
from benchmark.contenders.sampling import drawn, policy_inputs

CAMERA = "observation.images.image"
VECTORS = ("observation.state", "action")


def write(unpacked, output):
    """Its episodes come unpacked, so it does not pay for reading RLDS."""
    features = {key: {"dtype": "float32", "shape": (7,), "names": None} for key in VECTORS}
    features["next.reward"] = {"dtype": "float32", "shape": (1,), "names": None}
    features[CAMERA] = {"dtype": "video", "shape": (256, 320, 3), "names": ["height", "width", "channels"]}
    streaming = {"streaming_encoding": True, "encoder_drop_on_full": False}
    dataset = LeRobotDataset.create("local/robot", 10, features, root=output, video_backend="pyav", **streaming)
    for file in sorted(Path(unpacked).iterdir()):
        episode = pickle.loads(file.read_bytes())
        for step, jpeg in enumerate(episode["jpegs"]):
            frame = {key: np.float32(episode[key][step]).reshape(-1) for key in (*VECTORS, "next.reward")}
            dataset.add_frame({**frame, CAMERA: np.asarray(Image.open(io.BytesIO(jpeg))), "task": episode["task"]})
        dataset.save_episode()
    dataset.finalize()


def send(source):
    """Pickles episodes to standard output. Decoding each in one call is far quicker than indexing the dataset."""
    dataset = LeRobotDataset("local/robot", root=source, video_backend="pyav")
    table = dataset.hf_dataset.with_format("numpy")
    for number, episode in enumerate(dataset.meta.episodes):
        rows = table[episode["dataset_from_index"] : episode["dataset_to_index"]]
        times = (rows["timestamp"].astype(float) + episode[f"videos/{CAMERA}/from_timestamp"]).tolist()
        video = dataset.root / dataset.meta.get_video_file_path(number, CAMERA)
        frames = decode_video_frames(video, times, dataset.tolerance_s, "pyav", return_uint8=True)
        pixels = frames.permute(0, 2, 3, 1).numpy()
        values = {key: rows[key].tolist() for key in (*VECTORS, "next.reward")}
        _send({**values, "task": episode["tasks"][0], "shape": pixels.shape, "pixels": pixels.tobytes()})
    _send(None)


def _send(message):
    pickle.dump(message, sys.stdout.buffer)
    sys.stdout.buffer.flush()


def sample(source, count):
    horizons = {"action": [step / 10 for step in range(16)]}
    settings = {"delta_timestamps": horizons, "video_backend": "torchcodec", "return_uint8": True}
    dataset = LeRobotDataset("local/robot", root=source, **settings)
    dataset[0]  # Imports torchcodec.
    return policy_inputs(dataset[number] for number in drawn(len(dataset), count))


def merge(output, *sources):
    names = [f"local/part{number}" for number in range(len(sources))]
    aggregate_datasets(names, "local/merged", roots=list(map(Path, sources)), aggr_root=Path(output))


def upgrade(dataset):
    convert_dataset("local/robot", root=dataset, push_to_hub=False)


if __name__ == "__main__":
    if sys.argv[1] == "send":
        _send("ready")
        send(sys.argv[2] if sys.stdin.readline() else sys.exit())
    else:
        serve(globals())
