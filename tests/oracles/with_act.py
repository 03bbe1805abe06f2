"""Converting and training in one environment: lerobot's, with its own releases of PyAV and OpenCV."""

import json
import shlex
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock, patch

import datasets

sys.path.insert(0, str(Path(__file__).parents[2] / "src"))

import episodio

# lerobot imports all its policies, and this one needs a later torch than the oracles share.
sys.modules["lerobot.policies.praxis.modeling_praxis"] = Mock()
lerobot_train = import_module("lerobot.scripts.lerobot_train")

TINY = {"dim_model": 32, "n_heads": 2, "dim_feedforward": 32, "n_encoder_layers": 1, "n_vae_encoder_layers": 1}
TINY |= {"chunk_size": 4, "n_action_steps": 4, "pretrained_backbone_weights": "null", "device": "cpu"}


def convert_and_train(source, folder, steps, **options):
    """Runs the command that the conversion gives. Returns each step's loss, and the policy's inputs and outputs."""
    datasets.config.HF_DATASETS_CACHE = Path(folder, "cache")
    conversion = episodio.convert(source, Path(folder, "robot"), trainer="act", verify=True, progress=False, **options)
    command = shlex.split(conversion.config.replace("\\\n", ""))
    command += [f"--policy.{name}={value}" for name, value in TINY.items()]
    command += [f"--steps={steps}", "--batch_size=2", "--num_workers=0"]
    command += ["--dataset.video_backend=pyav", "--trackio.enable=false"]
    losses, update = [], lerobot_train.update_policy

    def watched(*arguments, **keywords):
        result = update(*arguments, **keywords)
        losses.append(float(result[0].loss.val))
        return result

    with (
        patch("sys.argv", [*command, f"--output_dir={folder}/run"]),
        patch.object(lerobot_train, "update_policy", watched),
    ):
        lerobot_train.main()
    saved = json.loads(Path(folder, "run/checkpoints/last/pretrained_model/config.json").read_text())
    return losses, {key: own["shape"] for key, own in (saved["input_features"] | saved["output_features"]).items()}
