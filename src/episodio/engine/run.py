"""Carrying out a plan: encode, assemble, commit."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from episodio.engine import tasks
from episodio.engine.changes import preview
from episodio.engine.destination import plan_change, plan_moves, replaced_files
from episodio.engine.discovery import detect_format, open_dataset
from episodio.engine.inventory import copy_side_files
from episodio.engine.plan import Mode, Plan, Written, file_states
from episodio.engine.progress import Console
from episodio.engine.publish import Moves, finish_publishing, publish
from episodio.engine.result import Conversion, conversion_of, sum_up
from episodio.engine.scan import measure, scan_positions
from episodio.engine.staging import Staging, claim
from episodio.engine.tasks import plan_batches
from episodio.engine.workers import MANY_EPISODES, Workers, start_workers
from episodio.formats.base.writer import Batch, Batching, Job
from episodio.model.errors import DataError, EpisodioError, counted, listing
from episodio.model.manifest import MANIFEST_NAME
from episodio.model.notes import Note
from episodio.model.view import View
from episodio.options.io import RunOptions
from episodio.storage.backends import storage_of
from episodio.storage.remote import forget_listings
from episodio.storage.workspace import OUTPUT, SCRATCH, Workspace
from episodio.transforms.merge import require_same_fields

_WORTH_KEEPING = 1_000_000_000  # Bytes of finished work.
_WORTH_PROCESSES = 2000  # Episodes, which must make up for the half second that processes take to start.


def run(
    plan: Plan,
    options: RunOptions,
    claimed: Staging | None = None,
    judge: Callable[[Path, list[Note]], None] | None = None,
) -> Conversion:
    """A caller that changes a dataset has `claimed` it before reading it, and may `judge` the result unpublished."""
    console = Console(quiet=not options.progress)
    if options.dry_run:
        replaced_files(plan, options.overwrite)
        return conversion_of(plan, None, plan.notes)
    fingerprint = plan.fingerprint()
    with nullcontext(claimed) if claimed else claim(plan.writer.output, plan.writer.is_one_file) as staging:
        interrupted = finish_publishing(staging, plan.writer.folder)
        if interrupted and interrupted.pop("fingerprint") == fingerprint:
            interrupted.pop("request", None)
            return Conversion(**interrupted)
        replaced_files(plan, options.overwrite)
        console.say(str(plan))
        console.log_notes(plan.notes if console.quiet else ())
        try:
            existing = _appended_to(plan) if plan.mode is Mode.APPEND and plan.existing is None else None
            plan = replace(plan, job=plan.job.appended_to(existing)) if existing else plan
            staging.resume(fingerprint + file_states(existing.source_files() if existing else []))
            if staging.receipts:
                console.say(f"Resuming: {len(staging.receipts)} tasks were finished by an earlier run.")
            with _naming_cut_parts(staging), start_workers(options) as workers:
                results, obsolete = _write(plan, staging, workers, console)
            for source in (*plan.view.sources, *(plan.existing.sources if plan.existing else ())):
                forget_listings(source.reader.path)
            if plan.fingerprint() != fingerprint:
                what = "A source or the destination" if plan.existing else "A source"
                raise DataError(f"{what} changed during the run, so nothing was written. Run the command again.")
            conversion, notes = sum_up(plan, results, existing, obsolete, staging, console)
            outcome = {"fingerprint": fingerprint, "request": plan.request, **asdict(conversion)}
            if plan.existing is None:
                moves = plan_moves(plan, staging.output_files(), options.overwrite, outcome)
            else:
                moves = plan_change(plan, staging, obsolete, outcome)
            if judge:
                places = staging.path / SCRATCH / "preview", plan.writer.folder, staging.path / OUTPUT
                judge(preview(*places, moves.old, moves.new), notes)
        except Exception as error:
            staging.require_no_failed_sync()  # It deletes its file, which whatever read on would call damage.
            # Mending the input changes the fingerprint, but a fault of the disk or the network may pass.
            is_lasting = isinstance(error, EpisodioError) and not getattr(error, "is_transient", False)
            if is_lasting and staging.finished_bytes() < _WORTH_KEEPING:
                staging.clear()
            raise
        publish(staging, plan.writer.folder, moves)
    if plan.existing:
        _report_files(moves, console)
    return conversion


def _report_files(moves: Moves, console: Console) -> None:
    old, new = set(moves.old), set(moves.new)
    for verb, names in (("added", new - old), ("rewrote", new & old), ("removed", old - new)):
        if names:
            console.say(f"{verb} {counted(len(names), 'file')}: {listing(sorted(names))}")


def _appended_to(plan: Plan) -> View | None:
    """Read once the destination is locked, and any earlier publication finished."""
    format, output = plan.writer.format, plan.writer.output
    if not (output.exists() and detect_format(output, [format])):
        return None
    existing = open_dataset(output, {"source_format": format})
    existing.require_valid()
    require_same_fields(existing, plan.view)
    return existing


@contextmanager
def _naming_cut_parts(staging: Staging) -> Iterator[None]:
    """A parser's complaint about a part that was cut would read as damage in the source, or as a bug."""
    try:
        yield
    except (DataError, ValueError) as error:
        if not getattr(error, "is_transient", False):
            staging.require_parts(staging.part_sizes())
        raise


def _write(plan: Plan, staging: Staging, workers: Workers, console: Console) -> tuple[list[Any], list[str]]:
    """The tasks' results, and the destination's files that the job replaces."""
    view, job, batching = plan.view, plan.job, plan.job.batching
    sizes = _sizes(view, batching, workers, console)
    results, work = [], Workspace(staging.path)
    if len(view) >= (_WORTH_PROCESSES if batching.holds_interpreter else MANY_EPISODES):
        workers.expect_lock()
    with console.progress("converting", len(view)) as advance:

        def encoded() -> Iterator[Any]:
            for result in _encode(
                plan, plan_batches(view, batching, "splits" in plan.writer.stores, *sizes), staging, workers
            ):
                results.append(result)
                yield result["receipt"]
                advance(result["episodes"])

        stream = encoded()
        if batching.is_streamed:
            obsolete = job.finish(stream, [], work)
        deque(stream, maxlen=0)
    if not batching.is_streamed:
        receipts = [result["receipt"] for result in results]
        obsolete = job.finish(receipts, _assemble(job, receipts, staging, workers, console), work)
    by_tasks = (receipt["files"] for task, receipt in staging.receipts.items() if task != "finish")
    own = {name.removeprefix(f"{OUTPUT}/") for files in (*by_tasks, work.written) for name in files}
    copy_side_files(view.side_files, work, own)
    for name, make in plan.companions.items():
        forget_listings(staging.path)
        whole = partial(_whole, plan, staging, obsolete or [])
        work.write(name, make(Written(staging.path / OUTPUT, whole, workers, console)))
    staging.require_parts(staging.part_sizes())
    staging.record("finish", None, work.written)
    return results, [*(obsolete or []), *plan.companions]


def _whole(plan: Plan, staging: Staging, obsolete: list[str]) -> Path:
    staged = staging.path / OUTPUT
    if plan.existing is None:
        return staged
    new = storage_of(staged).sizes_under(staged)
    return preview(staging.path / SCRATCH / "whole", plan.writer.folder, staged, [*obsolete, MANIFEST_NAME], new)


def _sizes(view: View, batching: Batching, workers: Workers, console: Console) -> tuple[np.ndarray, Iterable[int]]:
    """Each episode's rows, estimated where the job does not need them, and its weight in a shard."""
    if batching.stored_size:
        lengths = np.zeros(len(view), np.int64)
        is_weighed = batching.shard_size and batching.shard_size.in_bytes
        return lengths, scan_positions(
            view, batching.stored_size, workers, console, "scanning"
        ) if is_weighed else lengths
    known = measure(view, workers, console) if batching.needs_lengths else view.known_lengths()
    lengths = np.full(len(view), measure(view.select([0]), workers, Console(quiet=True))[0]) if known is None else known
    return lengths, (length * view.schema.row_bytes for length in lengths.tolist())


def _encode(plan: Plan, batches: Iterable[Batch], staging: Staging, workers: Workers) -> Iterator[Any]:
    """Each batch's result, in order. Receipts are recorded in whatever order the tasks finish."""
    waiting: deque[str] = deque()

    def unfinished() -> Iterator[tuple[str, Callable[[], Any]]]:
        for batch in batches:
            waiting.append(name := f"encode-{batch.number}")
            if name not in staging.receipts:
                yield name, partial(tasks.encode_batch, plan.job, plan.writer.options.lossless, batch, staging.path)

    for name, (result, files) in workers.map(unfinished()):
        staging.record(name, result, files)
        while waiting and waiting[0] in staging.receipts:
            yield staging.receipts[waiting.popleft()]["result"]
    yield from (staging.receipts[name]["result"] for name in waiting)


def _assemble(job: Job, receipts: list[Any], staging: Staging, workers: Workers, console: Console) -> list[Any]:
    assemblies = {f"assemble-{number}": assembly for number, assembly in enumerate(job.assemblies(receipts))}
    if unfinished := {name: assembly for name, assembly in assemblies.items() if name not in staging.receipts}:
        users = Counter(part for assembly in unfinished.values() for part in assembly.parts)
        sizes = staging.part_sizes()
        work = ((name, partial(tasks.assemble, assembly, staging.path)) for name, assembly in unfinished.items())
        with console.progress("assembling", len(unfinished), "shards") as advance:
            for name, (result, files) in workers.map(work):
                staging.require_parts({part: sizes[part] for part in assemblies[name].parts if part in sizes})
                users.subtract(assemblies[name].parts)
                staging.record(name, result, files, [part for part in assemblies[name].parts if not users[part]])
                advance(1)
    return [staging.receipts[name]["result"] for name in assemblies]
