"""Measures Episodio beside its peers and beside the limit, and prints a Markdown table."""

import argparse
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmark import originals
from benchmark.jobs import JOBS
from benchmark.results import HEADINGS, Figure, table_line
from benchmark.running import SCRATCH
from benchmark.timing import Failure, Skipped


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmark", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join([*JOBS, *originals.RACES])}")
    parser.add_argument("--check", action="store_true", help="exit with 1 if a target is missed")
    parser.add_argument("--originals", type=Path, metavar="FOLDER", help="also race the five scripts in this folder")
    options = parser.parse_args()
    jobs = dict(JOBS)
    if options.originals:
        jobs |= {name: partial(originals.race, name, options.originals.resolve()) for name in originals.RACES}
    for name in options.rows:
        if name not in jobs:
            parser.error(f"{name} needs --originals" if name in originals.RACES else f"there is no row {name}")

    print("Times are without start-up; in brackets is the whole process. Memory is the peak of all its processes.\n")
    print(table_line(HEADINGS), "|" + "---|" * len(HEADINGS), sep="\n", flush=True)
    figures, others = [], []
    for name in options.rows or jobs:
        try:
            row = jobs[name]()
        except Skipped as reason:
            print(table_line([name, f"SKIPPED: {reason}", *[""] * (len(HEADINGS) - 2)]), flush=True)
            figures.append(Figure(f"{name} was skipped", float("inf")))
            continue
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            figures.append(Figure(f"{name} failed", 0))
            continue
        print(table_line(row.cells()), flush=True)
        figures.append(row.worst())
        others += row.slower_peers()
    shutil.rmtree(SCRATCH, ignore_errors=True)
    worst = min(figures, key=lambda figure: figure.margin)
    print("", *(f"Slower peer: {other}" for other in others), f"Worst: {worst.text}", sep="\n")
    return worst.margin == 0 or (options.check and worst.margin < 1)


if __name__ == "__main__":
    sys.exit(main())
