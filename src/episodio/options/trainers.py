"""The option that names a trainer. Each is declared in the module of that name in `episodio.trainers`."""

from dataclasses import dataclass
from typing import Any

from episodio.options.base import OptionGroup, Value, one_of, option

TRAINERS = ("act", "openpi", "gr00t", "openvla", "octo", "d3rlpy")


def _parse_trainer(flag: str, name: Any) -> str:
    return one_of("--for", name.strip().lower(), TRAINERS)


_TRAINER = Value(_parse_trainer)


@dataclass(frozen=True)
class TrainerOptions(OptionGroup):
    title = "training"
    trainer: str | None = option(_TRAINER, "TRAINER", f"what is to load it: {', '.join(TRAINERS)}", "--for")
