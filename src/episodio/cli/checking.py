"""check and stats."""

from collections.abc import Iterator
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_json, show_table
from episodio.engine.wording import counted

_COLUMNS = ("mean", "std", "min", "q01", "q50", "q99", "max")
_MOST_DIMENSIONS = 64
_MOST_FINDINGS = 100


def add_commands(commands: Any) -> None:
    check = flags.add_command(
        commands, "check", _check, "find damage, and defects that spoil training", "bridge/", "bridge/ --strict --json"
    )
    check.add_argument("--strict", action="store_true", help="exit 1 on warnings too")
    stats = flags.add_command(
        commands, "stats", _stats, "compute normalisation statistics", "bridge/", "bridge/ -o statistics.json"
    )
    several = {**flags.SEVERAL, "metavar": "FIELD"}
    stats.add_argument("--keep", **several, help="only these fields, groups or patterns; cameras by channel")
    stats.add_argument("-o", "--output", metavar="FILE.json", help="save in the form that OpenVLA and Octo accept")
    stats.add_argument("--action", **several, help="the fields of the file's action, in order")
    stats.add_argument("--proprio", **several, help="the fields of the file's proprio, in order")
    stats.add_argument("--overwrite", action="store_true", help="replace FILE.json")
    for parser in (check, stats):
        flags.add_source(parser)
        flags.add_json_flag(parser)
        flags.add_selection_flags(parser)
        flags.add_reading_flags(parser)
        flags.add_running_flags(parser)


def _check(as_json: bool, **options: Any) -> int:
    result = episodio.check(**options)
    if as_json:
        show_json(result)
    else:
        for level in ("error", "warning"):
            messages = [finding["message"] for finding in result["findings"] if finding["level"] == level]
            for message in messages[:_MOST_FINDINGS]:
                show(f"{level}: {message}")
            if len(messages) > _MOST_FINDINGS:
                show(f"... and {len(messages) - _MOST_FINDINGS} more, which --json lists")
        episodes, errors, warnings = (counted(result[f"{noun}s"], noun) for noun in ("episode", "error", "warning"))
        show(f"{episodes}: {errors}, {warnings}.")
    return int(not result["ok"])


def _stats(as_json: bool, **options: Any) -> None:
    statistics = episodio.stats(**options)
    size = f"{counted(statistics['episodes'], 'episode')} ({counted(statistics['transitions'], 'transition')})"
    if as_json:
        show_json(statistics)
    elif "output" in options:
        show(f"Wrote the statistics of {size} to {options['output']}.")
    elif not (features := statistics["features"]):
        show(f"{size}, with no field that is summed up unasked. Name cameras or flags with --keep.")
    else:
        show_table(["field", *_COLUMNS], (row for key, feature in features.items() for row in _rows(key, feature)))
        error = max((feature["rank_error"] for feature in features.values()), default=0)
        show(f"{size}. " + (f"Quantiles are within {error:.2g} in rank." if error else "Quantiles are exact."))


def _rows(key: str, feature: dict[str, Any]) -> Iterator[list[Any]]:
    size = len(feature["mean"])
    shown = size if size <= _MOST_DIMENSIONS else 3
    for at, name in enumerate((feature["names"] or range(size))[:shown]):
        yield [key if size == 1 else f"{key}[{name}]", *(feature[column][at] for column in _COLUMNS)]
    if size > shown:
        yield [f"{key}: {size - shown} more in --json", *[None] * len(_COLUMNS)]
