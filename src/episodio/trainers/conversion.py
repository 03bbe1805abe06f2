"""A conversion for a trainer: its settings, what is refused, and what is written beside the data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from episodio.codecs.video.writing import codec_named
from episodio.engine.plan import Plan
from episodio.model.errors import UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.schema import TRAINER
from episodio.model.view import View
from episodio.options.base import flag_of
from episodio.options.trainers import TrainerOptions
from episodio.storage.files import entries
from episodio.storage.remote import exists, is_url
from episodio.trainers.trainer import Trainer, trainer_named


def chosen_in(options: Mapping[str, Any]) -> Trainer | None:
    return trainer_named(name) if (name := TrainerOptions.among(options).trainer) else None


def settle(trainer: Trainer, output: Path, to: str | None, options: Mapping[str, Any]) -> tuple[Path, dict[str, Any]]:
    """Where to write, and with which options."""
    if options.get("in_place"):
        raise UsageError("--for writes a dataset anew, so it cannot go with --in-place. Write a copy with -o.")
    given = {**options, "to": to}
    if isinstance(codec := given.get("video_codec"), str):
        given["video_codec"] = codec_named(codec)
    for name, value in {"to": trainer.format, **trainer.writing}.items():
        if given.get(name) not in (None, value):
            raise UsageError(f"{trainer.title} needs {flag_of(name)} {value}, not {given[name]}. Leave that flag out.")
    output = trainer.place(output, options.get("name"))
    is_settled = options.get("append") and exists(output) and any(entries(output))  # By what is there.
    return output, {**options, **({} if is_settled else trainer.writing)}


def prepared(trainer: Trainer, view: View) -> View:
    view.require_valid()
    if not len(view):
        return view
    view = trainer.prepare(view)
    objections = [objection for need in trainer.needs for objection in need(view)]
    if refusals := "".join(f"\n  {text}" for text, is_fatal in objections if is_fatal):
        raise UsageError(f"{trainer.title} cannot train on {view.sources[0].reader.path} as it is:{refusals}")
    doubts = (Note(Kind.WARNING, "trainer", "", "{doubt}", doubt=text) for text, _ in objections)
    return view.described(hints={**view.schema.hints, TRAINER: trainer.title}).with_notes(*doubts)


def with_companions(trainer: Trainer, plan: Plan) -> Plan:
    companions = trainer.companions(plan)
    if companions and plan.existing is not None and is_url(str(plan.writer.output)):
        raise UsageError(f"To renew {listing(companions)}, --append needs the dataset on a disk. Use `episodio merge`.")
    notes = map(Note(Kind.INFO, "companion", "", "written for {trainer}", trainer=trainer.title).about, companions)
    return replace(plan, view=plan.view.with_notes(*notes), companions={**plan.companions, **companions})


def config_of(trainer: Trainer, plan: Plan) -> str:
    output = plan.writer.output
    if not is_url(str(output)):
        return trainer.config(plan.view, output.resolve() if ".." in output.parts else output.absolute())
    advice = (
        "" if trainer.format == "rlds" else "# It reads only from a disk: copy the dataset there, and give that path.\n"
    )
    return advice + trainer.config(plan.view, output)
