"""Adding a day's recording to a large dataset, against writing that recording on its own."""

import os
import shutil

from benchmark import inputs, outputs
from benchmark.bags import Bound
from benchmark.inputs import cached
from benchmark.running import OUTPUT, measure

NEW, STEPS, EARLIER_STEPS = 10, 100, 10
_MOST_TIMES = 3


def _row(format, earlier, check):
    make = {"lerobot": inputs.lerobot, "rlds": inputs.rlds}[format]
    today, big = (
        cached(make, NEW, STEPS),
        cached(inputs.repeated, cached(make, 10, EARLIER_STEPS), earlier // 10, format),
    )
    command = "ours", "run", "convert", today, "-o", OUTPUT
    alone = measure("writing", *command)
    # An append writes into no file that is there, so links will do for a fresh copy.
    ours = measure(
        "Episodio", *command, "--append", prepare=lambda: shutil.copytree(big, OUTPUT, copy_function=os.link)
    )
    check(earlier + NEW, earlier * EARLIER_STEPS + NEW * STEPS)
    cost = f"{ours.seconds:.2f} s ({ours.process_seconds:.1f} s), {ours.megabytes:.0f} MB"
    job = f"Appending {NEW} episodes to {earlier:,} in {format}, against writing them"
    return Bound(job, cost, ours.seconds / alone.seconds, _MOST_TIMES, "x the time")


def append(earlier=10_000):
    return _row("lerobot", earlier, lambda episodes, steps: outputs.expect_lerobot(OUTPUT, episodes, steps))


def append_rlds(earlier=10_000):
    def check(episodes, _):
        outputs.expect("records", sum(1 for _ in outputs.records(OUTPUT)), episodes)

    return _row("rlds", earlier, check)


ROWS = {"append": append, "append-rlds": append_rlds}
