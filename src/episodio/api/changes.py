"""--append and --in-place: a conversion whose destination is held from before it is first read."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from episodio.analysis.diff.verify import verify, verify_change
from episodio.api.dataset import Dataset
from episodio.engine.destination import require_makeable
from episodio.engine.discovery import find_datasets, open_dataset
from episodio.engine.inventory import with_inventory
from episodio.engine.labelling import labels_digest
from episodio.engine.manifests import stored_manifest
from episodio.engine.plan import Mode, Plan, make_plan, plain_options
from episodio.engine.progress import Console
from episodio.engine.publish import finish_publishing
from episodio.engine.repeats import without_repeats
from episodio.engine.result import Conversion
from episodio.engine.run import run
from episodio.engine.staging import Staging, claim
from episodio.formats.registry import conversion_options, format_named
from episodio.model.errors import UsageError, listing
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.base import chosen_among, declared
from episodio.options.changes import Changes
from episodio.options.curation import Curation
from episodio.options.io import RunOptions, WorkerOptions
from episodio.storage.files import PathLike, entries, locate
from episodio.storage.remote import exists, forget_listings, is_remote

# Of the sources, the destination, its format, the mode, and the dataset that is there.
Planner = Callable[[Sequence[PathLike | Dataset], Path, str | None, Mode, View | None], Plan]
_OF_THE_RUN = (*declared(WorkerOptions), "verify", "dry_run", "again")


def edited_path(sources: Sequence[PathLike | Dataset], output: PathLike | None) -> Path:
    """The destination of --in-place."""
    if len(sources) != 1 or isinstance(sources[0], Dataset):
        raise UsageError("--in-place takes the path of one dataset. To add others to it, use --append.")
    if output is not None and locate(output).resolve() != locate(sources[0]).resolve():
        raise UsageError("--in-place changes the source itself. Leave out either it or -o.")
    return locate(sources[0])


def change(
    planner: Planner,
    sources: Sequence[PathLike | Dataset],
    destination: Path,
    to: str | None,
    options: Mapping[str, Any],
) -> Conversion:
    changes, running = Changes.among(options), RunOptions.among(options)
    console, flag = Console(quiet=not running.progress), "--append" if changes.append else "--in-place"
    if running.overwrite:
        raise UsageError(f"--overwrite replaces a dataset, and {flag} changes one. Leave one of them out.")
    if running.verify and is_remote(destination):
        raise UsageError(f"With {flag}, --verify needs a dataset on a disk. Use `episodio diff` afterwards.")
    if destination.is_file():
        raise UsageError(f"{destination} is a single file, which {flag} cannot change. Write a new one with -o.")
    request = _request(sources if changes.append else (), options)
    with _held(destination, running) as staging:
        if finished := staging and finish_publishing(staging, destination):
            console.say("Finished the change that an earlier run had begun.")
            if changes.again and finished.pop("request", None) == request and finished.pop("fingerprint"):
                return Conversion(**finished)
        existing = _opened(destination, to, changes)
        if existing is None:
            return _begin(
                replace(planner(sources, destination, to, Mode.CREATE, None), request=request), running, staging
            )
        made = [] if changes.again else stored_manifest(existing).get("changes", [])
        if changes.in_place and made and made[-1].get("request") == request:
            text = "this edit was the last one made to {path}, so it is not made a second time (--again would)"
            return _nothing(existing, Note(Kind.WARNING, "repeated", "", text, path=destination), running)
        mode = Mode.APPEND if changes.append else Mode.EDIT
        plan = planner(sources, destination, existing.schema.format, mode, existing)
        # This knows the very same files even after their episodes have been edited in the destination.
        inputs = replace(plan, existing=None).fingerprint() if changes.append else ""
        if inputs and any(earlier.get("inputs") == inputs for earlier in made):
            text = "these files were appended to {path} already, and are not a second time (--again would)"
            return _nothing(existing, Note(Kind.WARNING, "repeated", "", text, path=destination), running)
        if changes.append and not changes.again and len(view := without_repeats(plan, running)) < len(plan.view):
            if not len(view):
                return _nothing(existing, view.notes[-1], running)
            fewer = make_plan(view, plan.writer, plan.options, mode, existing=existing)
            plan = replace(plan, source_view=fewer.source_view, view=fewer.view, job=fewer.job)
        plan = replace(plan, request=request, inputs=inputs)
        return run(plan, running, staging, partial(verify_change, plan, running) if running.verify else None)


def _begin(plan: Plan, running: RunOptions, staging: Staging | None) -> Conversion:
    """The first append makes the dataset."""
    if plan.writer.is_one_file:
        raise UsageError(f"{plan.writer.output} would be a single file, which cannot grow. Leave out --append.")
    conversion = run(plan, running, staging)
    if running.verify and not running.dry_run:
        verify(plan, running)
    return conversion


@contextmanager
def _held(destination: Path, running: RunOptions) -> Iterator[Staging | None]:
    if running.dry_run:
        yield None
        return
    require_makeable(destination)
    with claim(destination, is_one_file=False) as staging:
        forget_listings(destination)
        yield staging


def _opened(destination: Path, to: str | None, changes: Changes) -> View | None:
    """None where an append has nothing to follow yet."""
    if changes.append and not (exists(destination) and any(entries(destination))):
        return None
    if (found := find_datasets(destination)[0]) != [destination]:
        raise UsageError(f"{destination} is a folder above a dataset. Name the dataset itself: {listing(found)}.")
    existing = open_dataset(destination, {})
    if to and format_named(to).name != existing.schema.format:
        raise UsageError(f"{destination} is {existing.schema.format}, and stays so. Leave out --to {to}.")
    if not len(existing):
        raise UsageError(f"{destination} has no episodes. Write over it with --overwrite.")
    existing.require_valid()
    return with_inventory(existing) if changes.in_place else existing


def _request(sources: Sequence[PathLike | Dataset], options: Mapping[str, Any]) -> str:
    """Equal for two runs of one command."""
    chosen = {k: v for k, v in chosen_among(options, *conversion_options()).items() if k not in _OF_THE_RUN}
    if digest := labels_digest(Curation.among(options)):
        chosen |= {"labels": digest}
    paths = [repr(source) if isinstance(source, Dataset) else str(locate(source).resolve()) for source in sources]
    return hashlib.sha256(json.dumps([paths, plain_options(chosen)], sort_keys=True).encode()).hexdigest()


def _nothing(existing: View, why: Note, running: RunOptions) -> Conversion:
    if not running.dry_run:
        Console(quiet=not running.progress).log_notes([why])
    return Conversion(str(existing.sources[0].reader.path), existing.schema.format, 0, 0, str(why), [])
