"""argparse takes any unique prefix of a flag. One that was unique in a release keeps its meaning as flags are added."""

import re
from collections.abc import Sequence

_RUNNING = "workers engine address limit quiet"
_READING = f"{_RUNNING} from boundaries max-steps last-row jpeg-order"
_CHOOSING = f"{_READING} episodes where top"
_CONVERTING = (
    f"{_CHOOSING} output to recipe json keep drop crop resize flip swap-channels slice join cast rename fps task "
    "dedupe stride resample split seed shard-size name images video-codec crf verify lossless overwrite skip-bad "
    "dry-run"
)
# Each command's flags in each release, oldest first.
_RELEASES = [
    {
        "convert": _CONVERTING,
        "merge": _CONVERTING,
        "demo": "output quiet",
        "info": f"{_READING} json",
        "index": f"{_CHOOSING} output overwrite json",
        "formats": "json",
        "diff": f"{_CHOOSING} drop rename tolerance json",
        "check": f"{_CHOOSING} strict json",
        "stats": f"{_CHOOSING} keep output action proprio overwrite json",
        "report": f"{_CHOOSING} output max-size no-check overwrite",
        "preview": f"{_CHOOSING} output fps overwrite",
        "npz-to-hdf5": f"{_RUNNING} overwrite skip-bad input_dir output_dir capacity",
        "npz-to-zarr": f"{_RUNNING} nproc overwrite skip-bad in_dir out_dir skip train_keywords",
        "preprocess-bair": f"{_RUNNING} overwrite skip-bad input_path save_path save_gif pixel-dtype",
        "trajectory-info": f"{_RUNNING} overwrite skip-bad boundaries max-steps",
        "reshard-rlds": f"{_RUNNING} overwrite skip-bad rlds_dirs output_rlds shard_size",
    }
]


def spelled_out(command: str, arguments: Sequence[str]) -> list[str]:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    words: list[str] = []
    for word in arguments[:end]:
        # argparse would take a range such as -50: for a flag.
        if words[-1:] in (["--trim"], ["--episodes"]) and re.match(r"-\d", word):
            words[-1] += f"={word}"
        else:
            words.append(_spelled_out(command, word))
    return [*words, *arguments[end:]]


def _spelled_out(command: str, word: str) -> str:
    typed, equals, value = word.partition("=")
    for release in _RELEASES if typed.startswith("--") else ():
        flags = [flag for flag in ("help", *release.get(command, "").split()) if flag.startswith(typed[2:])]
        if len(flags) == 1:
            return f"--{flags[0]}{equals}{value}"
    return word
