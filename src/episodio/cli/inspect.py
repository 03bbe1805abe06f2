"""The commands that look at datasets: info, index, formats, diff, check, stats, report and preview."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.mapping import show_unmapped
from episodio.cli.output import show, show_json, show_json_rows, show_table
from episodio.model.errors import counted
from episodio.options.base import SEVERAL
from episodio.options.trainers import TrainerOptions
from episodio.storage.files import file_state

_COLUMNS = ("mean", "std", "min", "q01", "q50", "q99", "max")
_MOST_DIMENSIONS = 64
_MOST_FINDINGS = 100


def add_commands(commands: Any) -> None:
    for add in (_add_info_commands, _add_diff_commands, _add_check_commands, _add_report_commands):
        add(commands)


def _add_info_commands(commands: Any) -> None:
    info = flags.add_command(commands, "info", _info, "show a dataset's format, size, splits and fields", "bridge/")
    index = flags.add_command(commands, "index", _index, "list the episodes", "bridge/", "bridge/ -o episodes.parquet")
    index.add_argument("-o", "--output", metavar="FILE", help="save as .parquet or .csv")
    index.add_argument(
        "--measures", action="store_true", help="add the numbers behind hints, and each episode's values"
    )
    index.add_argument("--overwrite", action="store_true", help="replace FILE")
    for parser in (info, index):
        flags.add_source(parser)
        flags.add_json_flag(parser)
        flags.add_inspecting_flags(parser, chooses=parser is index)
    flags.add_json_flag(flags.add_command(commands, "formats", _formats, "list what can be read and written", ""))


def _info(as_json: bool, **options: Any) -> None:
    info = episodio.info(**options)
    if as_json:
        return show_json(info)
    if info["format"] is None:
        return show_unmapped(info)
    facts = {**info, "splits": ", ".join(f"{split} {count}" for split, count in info["splits"].items())}
    if info["steps"] and info["alignment"] != "transitions":
        actions = counted(info["steps"] - info["episodes"], "action")
        facts["steps"] = f"{info['steps']} ({actions}, and each episode's final observation)"
    for name in ("path", "format", "episodes", "steps", "splits", "alignment", "fps"):
        if facts[name] not in (None, ""):
            show(f"{name:10} {facts[name]}")
    for title, features in (("field", info["features"]), ("episode field", info["episode_features"])):
        if features:
            print()
            rows = ([key, f["dtype"], f["shape"], f["role"], f["encoding"]] for key, f in features.items())
            show_table([title, "dtype", "shape", "role", "encoding"], rows)


def _index(as_json: bool, **options: Any) -> None:
    from episodio.api.inspect import index_columns
    from episodio.engine.index import INDEX_VERSION, as_rows

    columns = index_columns(**options)
    if as_json:
        show_json_rows({"index_version": INDEX_VERSION}, "episodes", as_rows(columns))
    elif "output" in options:
        show(f"Wrote {counted(len(columns['episode']), 'row')} to {options['output']}.")
    else:
        show_table(list(columns), zip(*columns.values(), strict=True))


def _formats(as_json: bool) -> None:
    formats = episodio.list_formats()
    if as_json:
        return show_json({"formats": formats})
    rows = ([format["name"], "read, write" if format["write"] else "read", format["summary"]] for format in formats)
    show_table(["format", "supports", "summary"], rows)


def _add_check_commands(commands: Any) -> None:
    check = flags.add_command(
        commands, "check", _check, "find damage, and defects that spoil training", "bridge/", "bridge/ --strict --json"
    )
    check.add_argument("--strict", action="store_true", help="exit 1 on warnings too, but not on hints")
    flags.add_options(check, TrainerOptions)
    stats = flags.add_command(
        commands, "stats", _stats, "compute normalisation statistics", "bridge/", "bridge/ -o statistics.json"
    )
    several = {**SEVERAL, "metavar": "FIELD"}
    stats.add_argument("--keep", **several, help="only these fields, groups or patterns; cameras by channel")
    stats.add_argument("-o", "--output", metavar="FILE.json", help="save in the form that OpenVLA and Octo accept")
    stats.add_argument("--action", **several, help="the fields of the file's action, in order")
    stats.add_argument("--proprio", **several, help="the fields of the file's proprio, in order")
    stats.add_argument("--overwrite", action="store_true", help="replace FILE.json")
    for parser in (check, stats):
        flags.add_source(parser)
        flags.add_json_flag(parser)
        flags.add_inspecting_flags(parser)


def _check(as_json: bool, **options: Any) -> int:
    result = episodio.check(**options)
    if as_json:
        show_json(result)
    else:
        for level in ("error", "warning", "hint"):
            messages = [finding["message"] for finding in result["findings"] if finding["level"] == level]
            for message in messages[:_MOST_FINDINGS]:
                show(f"{level}: {message}")
            if len(messages) > _MOST_FINDINGS:
                show(f"... and {len(messages) - _MOST_FINDINGS} more, which --json lists")
        episodes, errors, warnings = (counted(result[f"{noun}s"], noun) for noun in ("episode", "error", "warning"))
        hints = f", {counted(result['hints'], 'hint')}" if result["hints"] else ""
        show(f"{episodes}: {errors}, {warnings}{hints}.")
        if "trainer" in options:
            show(f"It {'is not ready for' if result['errors'] else 'will load in'} {options['trainer']}.")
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


def _add_diff_commands(commands: Any) -> None:
    diff = flags.add_command(
        commands,
        "diff",
        _diff,
        "compare two datasets value by value, across formats",
        "bridge/1.0.0 bridge_lerobot/",
        "old/ new/ --episodes 0:10 --drop timestamp",
    )
    diff.add_argument("a", metavar="A", help="a dataset; the flags for reading and choosing episodes apply to it")
    diff.add_argument("b", metavar="B", help="the dataset that should equal it")
    diff.add_argument("--drop", **SEVERAL, metavar="FIELD", help="do not compare these fields, groups or patterns")
    diff.add_argument("--rename", **SEVERAL, metavar="IN_A=IN_B", help="say which fields belong together")
    diff.add_argument("--tolerance", metavar="LEVELS", help="for lossy frames (default: 10; 0 is exact)")
    flags.add_json_flag(diff)
    flags.add_inspecting_flags(diff)


def _diff(as_json: bool, **options: Any) -> int:
    result = episodio.diff(**options)
    if as_json:
        show_json(result)
        return int(not result["equal"])
    for note in result["notes"]:
        show(f"note: {note}")
    for difference in result["differences"]:
        show(f"differs: {difference['message']}")
    episodes = counted(result["episodes"], "episode")
    if result["equal"]:
        but = ", apart from the notes above" if result["notes"] else ""
        show(f"Equal: {episodes} in {counted(len(result['fields']), 'field')}{but}.")
    elif result["differing_episodes"]:
        counts = ", ".join(f"{field} in {count}" for field, count in result["differing_by_field"].items())
        show(f"Different: {result['differing_episodes']} of {episodes} compared ({counts}).")
    else:
        show(f"Different, though what both have is equal in the {episodes} compared.")
    return int(not result["equal"])


def _add_report_commands(commands: Any) -> None:
    report = flags.add_command(
        commands,
        "report",
        partial(_show_written, "report"),
        "write one offline web page for browsing a dataset",
        "bridge/ -o bridge.html",
        "bridge/ -o best.html --top 20 --max-size 50MB",
    )
    report.add_argument("-o", "--output", metavar="FILE", required=True, help="the .html page")
    report.add_argument("--max-size", metavar="SIZE", help="what the page may weigh (default: 15MB)")
    report.add_argument(
        "--no-check", dest="check", action="store_false", help="look for no defects, and decode only what is played"
    )
    preview = flags.add_command(
        commands,
        "preview",
        partial(_show_written, "preview"),
        "draw episodes as a GIF, a video or a contact sheet",
        "bridge/ -o sheet.png",
        "bridge/ -o three.mp4 --episodes 0,4,7",
    )
    preview.add_argument("-o", "--output", metavar="FILE", required=True, help="a .gif, an .mp4 or a .png")
    preview.add_argument("--fps", help="steps a second (default: the dataset's rate, or 10)")
    for parser in (report, preview):
        flags.add_source(parser)
        parser.add_argument("--overwrite", action="store_true", help="replace FILE")
        parser.description += " --episodes, --where and --top choose what is played (default: a few)."
        flags.add_inspecting_flags(parser)


def _show_written(function: str, **options: Any) -> None:
    path = getattr(episodio, function)(**options)
    size = file_state(path)[0]
    show(f"Wrote {path} ({f'{size / 1e6:.1f} MB' if size >= 1e6 else f'{size / 1e3:.0f} kB'}).")
