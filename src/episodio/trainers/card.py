"""When LeRobot output gets a dataset card."""

from dataclasses import replace

from episodio.engine.plan import Plan, Written
from episodio.formats.lerobot import card, layout
from episodio.model.schema import TRAINER
from episodio.storage.files import read_json


def with_card(plan: Plan) -> Plan:
    """A README that a person wrote, be it a source's or the destination's, is never replaced."""
    output, readers = plan.writer.output, [source.reader for source in plan.view.sources]
    if plan.writer.format not in layout.FORMATS or any(
        f.name.lower() == card.NAME.lower() for f in plan.view.side_files
    ):
        return plan
    if plan.existing is not None or (output / card.NAME).exists():
        is_wanted = bool(card.unedited_in(output))
    else:
        is_new = TRAINER in plan.view.schema.hints or any(reader.format not in layout.FORMATS for reader in readers)
        is_wanted = is_new or any(card.unedited_in(reader.path) for reader in readers)
    return replace(plan, companions={**plan.companions, card.NAME: _card}) if is_wanted else plan


def _card(written: Written) -> str:
    return card.text_of(read_json(written.staged / layout.INFO))
