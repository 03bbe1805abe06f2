"""info, index and formats."""

from typing import Any

import episodio
from episodio.cli import flags
from episodio.cli.output import show, show_json, show_json_rows, show_table
from episodio.engine.wording import counted


def add_commands(commands: Any) -> None:
    info = flags.add_command(commands, "info", _info, "show a dataset's format, size, splits and fields", "bridge/")
    index = flags.add_command(commands, "index", _index, "list the episodes", "bridge/", "bridge/ -o episodes.parquet")
    index.add_argument("-o", "--output", metavar="FILE", help="save as .parquet or .csv")
    index.add_argument("--overwrite", action="store_true", help="replace FILE")
    flags.add_selection_flags(index)
    for parser in (info, index):
        flags.add_source(parser)
        flags.add_json_flag(parser)
        flags.add_reading_flags(parser)
        flags.add_running_flags(parser)
    flags.add_json_flag(flags.add_command(commands, "formats", _formats, "list what can be read and written", ""))


def _info(as_json: bool, **options: Any) -> None:
    info = episodio.info(**options)
    if as_json:
        return show_json(info)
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
    from episodio.analysis.index import as_rows
    from episodio.analysis.index_files import INDEX_VERSION
    from episodio.api.describing import index_columns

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
