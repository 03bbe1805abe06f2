"""What runs in a worker. Each returns a JSON result and the sizes of the files that it wrote."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from episodio.engine.plan import refuse_losses
from episodio.formats.contract.writer import Assembly, Batch, Writer
from episodio.model.episode import Episode
from episodio.model.manifest import runs
from episodio.model.notes import Note
from episodio.storage.workspace import Workspace, Written


def encode_batch(writer: Writer, batch: Batch, staging: Path) -> tuple[Any, Written]:
    table = batch.view.table.columns
    # A writer that copies records reads no episode, and leaves these as the scan had them.
    lengths, endings, splits = (table[name].tolist() for name in ("length", "ending", "split"))
    remarks: Counter[Note] = Counter()

    def episodes() -> Iterator[Episode]:
        for position, episode in enumerate(batch.view):
            lengths[position], endings[position] = len(episode), episode.ending
            if episode.remarks and writer.options.lossless:
                refuse_losses(episode.remarks, batch.view.locate(position))
            remarks.update(dict.fromkeys(episode.remarks, 1))
            yield episode

    work = Workspace(staging)
    receipt = writer.encode(batch, episodes(), work)
    counted = [[note.kind, note.field, note.text, count] for note, count in remarks.items()]
    facts = {"lengths": runs(lengths), "endings": runs(endings), "splits": runs(splits)}
    return {"receipt": receipt, "episodes": len(lengths), "remarks": counted, **facts}, work.written


def assemble(assembly: Assembly, staging: Path) -> tuple[Any, Written]:
    work = Workspace(staging)
    return assembly.run(work), work.written
