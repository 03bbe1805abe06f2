"""Carrying out a plan: encode, assemble, commit."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from episodio.engine import tasks
from episodio.engine.batches import plan_batches
from episodio.engine.destination import plan_moves, replaced_files
from episodio.engine.outcome import Conversion, conversion_of, sum_up
from episodio.engine.plan import Plan, file_states
from episodio.engine.progress import Console
from episodio.engine.publish import finish_publishing, publish
from episodio.engine.staging import Staging, claim
from episodio.engine.survey import measure, survey_positions
from episodio.engine.workers import MANY_EPISODES, Workers, start_workers
from episodio.formats.contract.writer import Batch, Writer
from episodio.model.errors import DataError, EpisodioError
from episodio.model.options import RunOptions
from episodio.model.view import View
from episodio.storage.workspace import Workspace

_WORTH_KEEPING = 1_000_000_000  # Bytes of finished work.
_WORTH_PROCESSES = 2000  # Episodes, which must make up for the half second that processes take to start.


def run(plan: Plan, options: RunOptions) -> Conversion:
    console = Console(quiet=not options.progress)
    if options.dry_run:
        replaced_files(plan, options.overwrite)
        return conversion_of(plan, None, plan.notes)
    fingerprint = plan.fingerprint()
    with claim(plan.writer.output, plan.writer.is_one_file) as staging:
        interrupted = finish_publishing(staging, plan.writer.folder)
        if interrupted and interrupted.pop("fingerprint") == fingerprint:
            return Conversion(**interrupted)
        replaced_files(plan, options.overwrite)
        console.say(str(plan))
        console.tell(plan.notes if console.quiet else ())
        try:
            staging.resume(fingerprint + file_states(plan.writer.prepare()))
            if staging.receipts:
                console.say(f"Resuming: {len(staging.receipts)} tasks were finished by an earlier run.")
            with _blaming_cut_parts(staging), start_workers(options) as workers:
                results = _write(plan, staging, workers, console)
            if plan.fingerprint() != fingerprint:
                raise DataError("A source changed during the run, so nothing was written. Run the command again.")
            conversion = sum_up(plan, results, staging, console)
            outcome = {"fingerprint": fingerprint, **asdict(conversion)}
            moves = plan_moves(plan, staging.output_files(), options.overwrite, outcome)
        except EpisodioError as error:
            # Mending the input changes the fingerprint, but a fault of the disk or the network may pass.
            if not getattr(error, "may_pass", False) and staging.finished_bytes() < _WORTH_KEEPING:
                staging.clear()
            raise
        publish(staging, plan.writer.folder, moves)
    return conversion


@contextmanager
def _blaming_cut_parts(staging: Staging) -> Iterator[None]:
    """A parser's complaint about a part that was cut would read as damage in the source, or as a bug."""
    try:
        yield
    except (DataError, ValueError) as error:
        if not getattr(error, "may_pass", False):
            staging.require_parts(staging.part_sizes())
        raise


def _write(plan: Plan, staging: Staging, workers: Workers, console: Console) -> list[Any]:
    view, writer = plan.view, plan.writer
    sizes = _sizes(view, writer, workers, console)
    results, work = [], Workspace(staging.path)
    if len(view) >= (_WORTH_PROCESSES if writer.holds_interpreter else MANY_EPISODES):
        workers.expect_lock()
    with console.progress("converting", len(view)) as advance:

        def encoded() -> Iterator[Any]:
            for result in _encode(writer, plan_batches(view, writer, *sizes), staging, workers):
                results.append(result)
                yield result["receipt"]
                advance(result["episodes"])

        stream = encoded()
        if writer.follows_encoding:
            writer.follow(stream, work)
        deque(stream, maxlen=0)
    receipts = [result["receipt"] for result in results]
    assembled = [] if writer.follows_encoding else _assemble(writer, receipts, staging, workers, console)
    writer.finish(receipts, assembled, work)
    staging.require_parts(staging.part_sizes())
    staging.record("finish", None, work.written)
    return results


def _sizes(view: View, writer: Writer, workers: Workers, console: Console) -> tuple[np.ndarray, Iterable[int]]:
    """Each episode's rows, estimated where the writer does not need them, and its weight in a shard."""
    if writer.copies_shards:
        lengths, shard_size = np.zeros(len(view), np.int64), writer.options.shard_size
        if shard_size and not shard_size.in_bytes:
            return lengths, lengths.tolist()
        return lengths, survey_positions(view, partial(writer.planned_bytes, length=0), workers, console, "scanning")
    known = measure(view, workers, console) if writer.needs_lengths else view.known_lengths()
    lengths = np.full(len(view), measure(view.select([0]), workers, Console(quiet=True))[0]) if known is None else known
    return lengths, (writer.planned_bytes(view, position, length) for position, length in enumerate(lengths.tolist()))


def _encode(writer: Writer, batches: Iterable[Batch], staging: Staging, workers: Workers) -> Iterator[Any]:
    """Each batch's result, in order. Receipts are recorded in whatever order the tasks finish."""
    waiting: deque[str] = deque()

    def unfinished() -> Iterator[tuple[str, Callable[[], Any]]]:
        for batch in batches:
            waiting.append(name := f"encode-{batch.number}")
            if name not in staging.receipts:
                yield name, partial(tasks.encode_batch, writer, batch, staging.path)

    for name, (result, files) in workers.map(unfinished()):
        staging.record(name, result, files)
        while waiting and waiting[0] in staging.receipts:
            yield staging.receipts[waiting.popleft()]["result"]
    yield from (staging.receipts[name]["result"] for name in waiting)


def _assemble(writer: Writer, receipts: list[Any], staging: Staging, workers: Workers, console: Console) -> list[Any]:
    assemblies = {f"assemble-{number}": assembly for number, assembly in enumerate(writer.assemblies(receipts))}
    if unfinished := {name: assembly for name, assembly in assemblies.items() if name not in staging.receipts}:
        users = Counter(part for assembly in unfinished.values() for part in assembly.parts)
        sizes = staging.part_sizes()
        jobs = ((name, partial(tasks.assemble, assembly, staging.path)) for name, assembly in unfinished.items())
        with console.progress("assembling", len(unfinished), "shards") as advance:
            for name, (result, files) in workers.map(jobs):
                staging.require_parts({part: sizes[part] for part in assemblies[name].parts if part in sizes})
                users.subtract(assemblies[name].parts)
                staging.record(name, result, files, [part for part in assemblies[name].parts if not users[part]])
                advance(1)
    return [staging.receipts[name]["result"] for name in assemblies]
