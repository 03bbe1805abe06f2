"""Converting and merging."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from episodio.analysis.diff.verify import verify
from episodio.api.changes import change, edited_path
from episodio.api.dataset import Dataset, views_of
from episodio.api.mixing import SourceEntry, new_names, repeated, require_mixable, with_source_statistics
from episodio.engine.inventory import drop_unclaimed, with_inventory
from episodio.engine.labelling import labelled, labels_digest
from episodio.engine.plan import Mode, Plan, make_plan
from episodio.engine.progress import Console
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.select import (
    lacking_roles,
    require_some,
    select_by_content,
    select_by_number,
    sparing_values,
    split_long,
    validate,
)
from episodio.engine.trimming import trimmed
from episodio.engine.workers import start_workers
from episodio.formats.registry import conversion_options, format_named, read_options, write_options, writer_for
from episodio.model.errors import UsageError
from episodio.model.view import View
from episodio.options.base import chosen_among, flag_of, require_known
from episodio.options.changes import Changes
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import RunOptions
from episodio.options.recipe import with_recipe
from episodio.options.selection import Selection
from episodio.options.trainers import TrainerOptions
from episodio.storage.files import PathLike, has_suffix, locate
from episodio.trainers import conversion as training
from episodio.trainers.card import with_card
from episodio.transforms.fields import overridden_names
from episodio.transforms.pipeline import edit_and_merge, for_judging
from episodio.transforms.splits import assign_splits

Source: TypeAlias = PathLike | Dataset | Mapping[str, Any]
Sources: TypeAlias = Source | Iterable[Source]

_FORMATS_BY_SUFFIX = {(".zarr", ".zip"): ("diffusion-policy",), (".hdf5", ".h5"): ("d4rl", "robomimic", "drq")}


def convert(
    sources: Sources | None = None, output: PathLike | None = None, *, to: str | None = None, **options: Any
) -> Conversion:
    """Convert, merge, reshard and edit datasets in one pass. Without `to`, the format is kept.

    A source is a path, a Dataset, or a dict with a `path` and options of its own, as in a recipe's [[sources]].
    The options are the command's flags, with _ for -, `source_format` for --from and `trainer` for --for.
    A `recipe` file may supply any of them, and the sources and output too.
    """
    return _convert({"sources": sources, "output": output, "to": to}, options, expand=False)


def merge(
    sources: Sources | None = None, output: PathLike | None = None, *, to: str | None = None, **options: Any
) -> Conversion:
    """As `convert`, and a folder that holds several datasets stands for them all."""
    return _convert({"sources": sources, "output": output, "to": to}, options, expand=True)


def _convert(job: Mapping[str, Any], given: Mapping[str, Any], expand: bool) -> Conversion:
    require_known(given, *conversion_options(), also=["recipe"])
    options = with_recipe({**given, **job}, *conversion_options())
    sources, output = options.get("sources", ()), options.get("output")
    sources = [sources] if isinstance(sources, str | os.PathLike | Dataset | Mapping) else list(sources)
    if not sources:
        raise UsageError("Give at least one source.")
    tables = [source for source in sources if isinstance(source, Mapping) and "path" in source]
    if tables and Changes.among(options).chosen():
        raise UsageError("Sources with options of their own make a new dataset. Leave out --append and --in-place.")
    if sum(isinstance(source, str | os.PathLike | Dataset) for source in sources) + len(tables) < len(sources):
        raise UsageError("A source is a path or a Dataset. For episodes held in arrays, use episodio.write.")
    if Changes.among(options).in_place:
        output = edited_path(sources, output)
    if output is None:
        raise UsageError("Name the dataset to write with -o.")
    return convert_sources(sources, output, options.get("to"), options, expand)


def convert_sources(
    sources: Sequence[PathLike | Dataset],
    output: PathLike,
    to: str | None,
    options: Mapping[str, Any],
    expand: bool = False,
) -> Conversion:
    if trainer := training.chosen_in(options):
        (output, options), to = training.settle(trainer, locate(output), to, options), trainer.format
    planner, running = partial(_plan, options, expand), RunOptions.among(options)
    if Changes.among(options).chosen():
        return change(planner, sources, locate(output), to, options)
    plan = planner(sources, locate(output), to, Mode.REPLACE if running.overwrite else Mode.CREATE, None)
    conversion = run(plan, running)
    if running.verify and not running.dry_run:
        verify(plan, running)
    return replace(conversion, config=training.config_of(trainer, plan)) if trainer else conversion


def _plan(
    options: Mapping[str, Any],
    expand: bool,
    sources: Sequence[Source],
    destination: Path,
    to: str | None,
    mode: Mode,
    existing: View | None,
) -> Plan:
    chosen = chosen_among(options, *read_options(), Selection, Curation, Edits, *write_options(), TrainerOptions)
    selection, edits, running = Selection.among(options), Edits.among(options), RunOptions.among(options)
    writer = writer_for(to) if to else None
    entries = [SourceEntry(source, options) if isinstance(source, Mapping) else source for source in sources]
    views = [view for entry in entries for view in _opened(entry, options, destination, expand)]
    views, dropped = drop_unclaimed(views, edits.drop, running)
    edits = replace(edits, drop=tuple(dropped))
    if writer is None:
        formats = list(dict.fromkeys(view.schema.format for view in views))
        if len(formats) > 1:
            raise UsageError(f"The sources have different formats ({', '.join(formats)}). Choose the target with --to.")
        writer = writer_for(formats[0])
        _require_fitting_name(destination, formats[0])
    curation = Curation.among(options)
    view = chosen_and_edited(labelled(views, curation, running), selection, curation, edits, running)
    chosen |= labels_digest(curation)
    if edits.split:  # Before the cutting, so that no episode has segments in two splits.
        view = assign_splits(view, edits.split, edits.seed or 0)
    edited, trainer = view.schema, training.chosen_in(options)
    view = training.prepared(trainer, view) if trainer else view
    writing = format_named(writer.format).write_options.among(options)
    for name in chosen_among(options, *write_options()).keys() - vars(writing).keys():
        raise UsageError(f"{flag_of(name)} has no meaning for {writer.format} output. Leave it out.")
    chosen |= {"dedupe": True} if running.dedupe else {}
    paths = [entry.path if isinstance(entry, SourceEntry) else entry for entry in entries]
    chosen |= _dataset_options([path for path in paths if isinstance(path, Dataset)])
    if paths != entries:
        chosen["sources"] = [entry.recorded() if isinstance(entry, SourceEntry) else {} for entry in entries]
    view = repeated(split_long(view, chosen.get("max_steps"), running), views)
    require_mixable(view, writer.format, mode)
    plan = make_plan(view, writer(destination, writing), chosen, mode, existing=existing)
    plan = with_card(training.with_companions(trainer, plan) if trainer else plan)
    overridden = overridden_names(edited, plan.view.schema, new_names(entries, edits), writer.format)
    return with_source_statistics(replace(plan, view=plan.view.with_notes(*overridden)), running)


def _opened(
    entry: PathLike | Dataset | SourceEntry, options: Mapping[str, Any], destination: Path, expand: bool
) -> list[View]:
    """A source with options of its own comes back with those applied."""
    if not isinstance(entry, SourceEntry):
        return [with_inventory(view, destination) for view in views_of(entry, options, destination, expand)]
    own, views = entry.options, _opened(entry.path, {**options, **entry.options}, destination, expand)
    selection, curation, edits = Selection.among(own), Curation.among(own), Edits.among(own)
    running = replace(RunOptions.among(options), dedupe=False)
    if not (selection.where or selection.top or entry.cuts):  # Damage can wait until all edits are known.
        running = replace(running, skip_bad=False)
    views, dropped = drop_unclaimed(views, edits.drop, running)
    edits = replace(edits, drop=tuple(dropped))
    view = chosen_and_edited(labelled(views, curation, running), selection, curation, edits, running)
    return [entry.marked(split_long(view, own.get("max_steps"), running))]


def _require_fitting_name(destination: Path, kept_format: str) -> None:
    """Whoever types `-o x.zarr` and forgets --to does not want a folder of npz files by that name."""
    for suffixes, formats in _FORMATS_BY_SUFFIX.items():
        if has_suffix(destination, *suffixes) and kept_format not in formats:
            raise UsageError(
                f"Without --to, the output has the source's format, {kept_format}, which the name {destination.name} "
                f"does not suggest. Give --to {' or '.join(formats)}, or --to {kept_format} if that is what you want."
            )


def _dataset_options(datasets: Sequence[Dataset]) -> dict[str, Any]:
    """What the plan's fingerprint cannot see in the files, so that no other run's work is taken for this one's."""
    options: dict[str, Any] = {}
    if any(dataset._opened_with for dataset in datasets):
        options["opened_with"] = [dataset._opened_with for dataset in datasets]
    if any(dataset._is_opaque for dataset in datasets):
        options["nonce"] = os.urandom(16).hex()
    return options


def chosen_and_edited(
    views: Sequence[View], selection: Selection, curation: Curation, edits: Edits, running: RunOptions
) -> View:
    """Episodes are judged at their full length, and by their reward and task even if those are not to be written."""
    edited = edit_and_merge(views, edits)
    lenient = sparing_values(edits, views, selection)
    judged = for_judging(views, lenient, lacking_roles(for_judging(views, lenient, ()).schema, selection))
    chosen = validate(select_by_number(replace(judged, notes=()), selection), running)
    if selection.where or selection.top:
        with start_workers(running) as workers:
            chosen = select_by_content(chosen, selection, workers, Console(quiet=not running.progress), judged)
    rates = [view.schema.fps or edits.fps for view in views for _ in view.sources]
    chosen = trimmed(require_some(chosen, selection), judged, curation, rates, running)
    table, notes = chosen.table.without_facts(), (*edited.notes, *chosen.notes)
    return replace(chosen, schema=edited.schema, sources=edited.sources, table=table, notes=notes)
