"""Checking a dataset, and its normalisation statistics."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

from episodio.analysis.checks import CHECK_VERSION, Finding, check_view
from episodio.analysis.selection import select
from episodio.analysis.statistics import (
    dataset_statistics,
    default_fields,
    named_fields,
    save_for_trainers,
    trainer_fields,
)
from episodio.api.describing import inspecting
from episodio.api.options import Inspecting, require_known
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Kind, Note
from episodio.model.parsing import parse_names
from episodio.model.selection import Selection
from episodio.storage.files import PathLike, has_suffix, locate


def check(source: PathLike, *, strict: bool = False, **options: Unpack[Inspecting]) -> dict[str, Any]:
    """Reads every value, and lists damage and defects, as `episodio check --json` prints them.

    Damage is a finding, and is not raised. `ok` is false if there are errors, or with `strict`, any findings.
    """
    require_known(options, Inspecting)
    selection = Selection.among(options)
    format, episodes = None, 0
    try:
        with inspecting(source, options) as (view, workers, console):
            format, chosen = view.sources[0].reader.format, select(view, selection, workers, console)
            episodes, findings = len(chosen), check_view(chosen, workers, console, len(chosen) == len(view))
    except DataError as error:
        findings = [Finding.of_damage(error)]
    levels = Counter(finding.level for finding in findings)
    return {
        "check_version": CHECK_VERSION,
        "ok": not (findings if strict else levels["error"]),
        "format": format,
        "episodes": episodes,
        "errors": levels["error"],
        "warnings": levels["warning"],
        "findings": [finding.to_json() for finding in findings],
    }


def stats(
    source: PathLike,
    output: PathLike | None = None,
    *,
    keep: str | Sequence[str] = (),
    action: str | Sequence[str] = (),
    proprio: str | Sequence[str] = (),
    overwrite: bool = False,
    **options: Unpack[Inspecting],
) -> dict[str, Any]:
    """Mean, std, min, max and quantiles of each dimension, as `episodio stats --json` prints them.

    `keep` chooses the fields, and may name cameras. `output` is a .json file for OpenVLA and Octo, whose two vectors
    are made of the fields in `action` and `proprio`.
    """
    require_known(options, Inspecting)
    if output is None and (action or proprio):
        raise UsageError("--action and --proprio shape the statistics file, so they need -o FILE.json.")
    if output is not None and not has_suffix(locate(output), ".json"):
        raise UsageError(f"The statistics are saved as .json, and {output} is not.")
    selection = Selection.among(options)
    with inspecting(source, options) as (view, workers, console):
        console.tell(view.notes)
        keys = named_fields(view.schema, parse_names(keep)) if keep else default_fields(view.schema)
        vectors = {} if output is None else trainer_fields(view.schema, parse_names(action), parse_names(proprio))
        for vector, parts in vectors.items():
            console.tell([Note(Kind.INFO, vector, "made of " + (", ".join(parts) or "zeros, for want of a state"))])
            keys += [key for key in parts if key not in keys]
        statistics = dataset_statistics(select(view, selection, workers, console), workers, console, keys)
    if output is not None:
        save_for_trainers(statistics, vectors, locate(output), view, overwrite)
    return statistics
