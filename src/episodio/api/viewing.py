"""`episodio view`, which has no public function: it runs until it is interrupted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from episodio.api.convert import chosen_and_edited
from episodio.api.dataset import views_of
from episodio.engine.inventory import drop_unclaimed, with_inventory
from episodio.engine.labelling import labelled
from episodio.engine.progress import Console
from episodio.engine.select import split_long
from episodio.formats.registry import format_named, read_options
from episodio.model.errors import UsageError
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.base import parse_number
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import ReadOptions, RunOptions
from episodio.options.selection import Selection
from episodio.storage.backends import storage_of
from episodio.storage.files import PathLike, locate
from episodio.transforms.pipeline import edit_and_merge
from episodio.transforms.splits import assign_splits
from episodio.viewer.commands import command_line, flags_of
from episodio.viewer.live import server
from episodio.viewer.live.choices import Choices, default_path
from episodio.viewer.live.session import Curating, Session
from episodio.viewer.overview import dataset_name

_UNCUT = (
    "The conversion trims what is left by the labels. To set a start or a stop, view it without the trimming flags."
)
_IN_SEGMENTS = "labels number whole episodes, so none can be made while --max-steps splits them"


class Viewer(NamedTuple):
    addresses: server.Addresses
    labels: Path | None


@contextmanager
def viewing(source: PathLike, port: int | str = 0, check: bool = True, **options: Any) -> Iterator[Viewer]:
    """Serves the dataset meanwhile. The options are as argparse gives them, since the page shows them as flags."""
    if (number := parse_number("--port", port, 0, 65535, "a number from 0 to 65535")) % 1:
        raise UsageError(f"--port takes a whole number, not {port!r}.")
    selection, curation, edits = Selection.among(options), Curation.among(options), Edits.among(options)
    running = RunOptions.among(options)
    with server.listen(int(number)) as listener:
        (opened,) = views_of(source, options)
        view, whole = _shown(opened, selection, replace(curation, labels=None), edits, running)
        if (cut := split_long(view, ReadOptions.among(options).max_steps, running)) is view:
            path = locate(curation.labels) if curation.labels else default_path(opened.sources[0].reader.path)
            command = _convert_command(locate(source), opened, path, options)
            ratio = Fraction(edits.stride) if not edits.resample else _rate_ratio(opened, edits)
            curating = Curating(Choices(path, opened), command, ratio, _UNCUT if curation.cuts_steps else "")
        elif curation.labels or selection.chosen():
            raise UsageError(
                "--max-steps numbers the segments afresh, so it goes with no --labels and no selection here."
            )
        else:
            view = whole = cut.renumbered().with_notes(Note(Kind.WARNING, "no-labels", "", _IN_SEGMENTS))
            curating = None
        Console(quiet=not running.progress).log_notes(view.notes)
        # What the edits lose is for the terminal. The page lists the dataset's own faults.
        session = Session(replace(view, notes=opened.notes), whole, curating, check, running)
        with server.serving(session, listener) as addresses:
            yield Viewer(addresses, curating.choices.path if curating else None)


def _shown(
    opened: View, selection: Selection, curation: Curation, edits: Edits, running: RunOptions
) -> tuple[View, View]:
    """The chosen episodes and all of them, as `convert` would edit them."""
    if not (selection.chosen() or curation.chosen() or edits.chosen()):
        return opened, opened
    views = [opened]
    if edits.drop:  # It may name files and columns that are no field.
        views, dropped = drop_unclaimed([with_inventory(opened)], edits.drop, running)
        edits = replace(edits, drop=tuple(dropped))
    views = labelled(views, curation, running)
    view = chosen_and_edited(views, selection, curation, edits, running)
    return assign_splits(view, edits.split, edits.seed or 0) if edits.split else view, edit_and_merge(views, edits)


def _rate_ratio(opened: View, edits: Edits) -> Fraction:
    return (Fraction(opened.schema.fps or edits.fps or 1) / Fraction(edits.resample or 1)).limit_denominator(100_000)


def _convert_command(source: Path, opened: View, labels: Path, options: Mapping[str, Any]) -> str:
    """Without the selection, which chose only what to watch."""
    dataset, is_written = opened.sources[0].reader.path, bool(format_named(opened.schema.format).writer)
    name = dataset_name(dataset).replace(" ", "-")
    suffix = "".join(part for part in Path(name).suffixes if part.lower() in (".hdf5", ".h5", ".zarr", ".zip", ".npz"))
    stem = name.removesuffix(suffix) if dataset.is_file() or suffix == ".zarr" else name
    output = Path(f"{stem}-curated{suffix if is_written and stem != name and suffix != '.npz' else ''}")
    if storage_of(dataset).can_rename and Path.cwd().resolve().is_relative_to(dataset.resolve()):
        output = dataset.resolve().parent / output
    target = [] if is_written else ["--to", "lerobot" if opened.schema.fps or options.get("fps") else "rlds"]
    flags = flags_of({**options, "labels": None}, *read_options(), Curation, Edits)
    return command_line("episodio", "convert", source, "-o", output, *target, "--labels", labels, *flags)
