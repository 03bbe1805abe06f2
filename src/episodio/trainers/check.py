"""Whether a dataset, as it is stored, loads in a trainer."""

from collections.abc import Iterator

from episodio.analysis.check.dataset import Finding
from episodio.formats.registry import format_named
from episodio.model.errors import UsageError, catch_data_error
from episodio.model.view import View
from episodio.trainers.trainer import Objection, Trainer, trainer_named


def trainer_findings(name: str, view: View) -> list[Finding]:
    trainer, objections = trainer_named(name), list[Objection]()
    with catch_data_error() as damage:
        objections.extend(_objections(name, trainer, view) if len(view) else ())
    if damage.error:
        objections.append(Objection(f"It cannot be judged while it is damaged: {damage.error}"))
    return [
        Finding("error" if is_fatal else "warning", "trainer", "", f"for {trainer.title}: {text}")
        for text, is_fatal in objections
    ]


def _objections(name: str, trainer: Trainer, view: View) -> Iterator[Objection]:
    format, advice = view.sources[0].reader.format, f"`episodio convert --for {name}` writes a copy that loads."
    needs = (*trainer.needs, *trainer.episode_needs)
    if format == trainer.format:
        yield from (objection for need in needs for objection in need(view))
        for text, is_fatal in (objection for need in trainer.stored_needs for objection in need(view)):
            yield Objection(f"{text} {advice}" if is_fatal else text, is_fatal)
        return
    yield Objection(f"It reads {format_named(trainer.format).summary.split(';')[0]}, and this is {format}. {advice}")
    try:
        view = trainer.prepare(view)
    except UsageError as error:
        yield Objection(str(error))
    else:
        yield from (objection for need in needs for objection in need(view))
