"""What is declared of a trainer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from episodio.engine.plan import Companion, Plan
from episodio.model.view import View


class Objection(NamedTuple):
    """A sentence that says what is wrong, and the edit that would help."""

    text: str
    is_fatal: bool = True


Need: TypeAlias = Callable[[View], Iterable[Objection]]


@dataclass(frozen=True)
class Trainer:
    title: str
    format: str
    prepare: Callable[[View], View]  # Chooses and names its inputs.
    needs: Sequence[Need]  # Of the episodes, both as prepared and as anyone stored them.
    config: Callable[[View, Path], str]  # The lines to paste, given what is written and where.
    stored_needs: Sequence[Need] = ()  # Of the files. A conversion meets these by itself.
    writing: Mapping[str, Any] = field(default_factory=dict)  # The write options that it insists on.
    companions: Callable[[Plan], Mapping[str, Companion]] = lambda plan: {}
    place: Callable[[Path, str | None], Path] = lambda output, name: output  # Where it looks, given -o and --name.
    episode_needs: Sequence[Need] = ()  # They read every episode, so a conversion leaves them to `prepare`.


def trainer_named(name: str) -> Trainer:
    return import_module(f"{__package__}.{name}").TRAINER
