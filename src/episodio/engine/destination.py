"""Deciding what an output may replace."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from episodio.engine.discovery import detect_format
from episodio.engine.manifests import manifest_name
from episodio.engine.plan import Plan
from episodio.engine.publish import Moves
from episodio.formats.registry import reader_for
from episodio.model.errors import UsageError, catch_damage
from episodio.model.view import View
from episodio.storage.changes import sizes_under
from episodio.storage.files import entries, relative_name
from episodio.storage.remote import exists, forget_listings, is_remote


def replaced_files(plan: Plan, overwrite: bool) -> list[Path]:
    """The existing files that go when the output is complete. Raises if the destination must not be written."""
    writer, output = plan.writer, plan.writer.output
    forget_listings(output)
    if exists(output) and output.is_dir() == writer.is_one_file:
        found, wanted = ("folder", "file") if writer.is_one_file else ("file", "folder")
        raise UsageError(f"{output} is a {found}, and this {writer.format} output is a {wanted}. Choose another path.")
    require_makeable(output)
    earlier = writer.earlier_output()
    files = _dataset_at(plan) if earlier is None else earlier
    protect_sources(plan.view, [*files, *([output] if writer.is_one_file else [])])
    if earlier is None and files and not overwrite:
        raise UsageError(f"{output} already holds a dataset. Replace it with --overwrite, or choose another path.")
    if writer.is_one_file and output.exists() and output not in files and not overwrite:
        raise UsageError(f"{output} exists and is not an earlier output of this command. Replace it with --overwrite.")
    manifest = writer.folder / manifest_name(output, writer.is_one_file)
    return [manifest, *files] if manifest.exists() and (files or earlier is None) else files


def require_makeable(output: Path) -> None:
    if blocker := next((parent for parent in output.parents if not is_remote(parent) and parent.is_file()), None):
        raise UsageError(f"{blocker} is a file, so {output} cannot be made. Choose another path.")


def plan_moves(plan: Plan, new: list[str], overwrite: bool, outcome: dict[str, Any]) -> Moves:
    """The destination is judged again, as it is once the `new` files are ready."""
    writer, folder = plan.writer, plan.writer.folder
    old = [relative_name(file, folder) for file in replaced_files(plan, overwrite)]
    added = set(new) - set(old)
    if is_remote(folder) and not writer.is_one_file:  # One listing, and not a request for each.
        added &= sizes_under(folder).keys()
    in_the_way = [folder / name for name in sorted(added) if (folder / name).exists()]
    protect_sources(plan.view, in_the_way)
    for file in in_the_way:
        if file.is_dir() or not (overwrite and plan.is_drop_in):
            advice = "Replace it with --overwrite" if plan.is_drop_in and file.is_file() else "Move it away"
            raise UsageError(f"{file} is in the way, and is not part of an earlier output. {advice}.")
    last = [*writer.last_files, *([manifest_name(writer.output, True)] if writer.is_one_file else [])]
    return Moves(old, new, last, writer.output.name if writer.is_one_file else None, outcome)


def _dataset_at(plan: Plan) -> list[Path]:
    output = plan.writer.output
    if not output.exists() or (output.is_dir() and not any(entries(output))):
        return []
    format = None
    with catch_damage():
        format = detect_format(output)
    if format is None:
        protect_sources(plan.view, [output])
        raise UsageError(
            f"{output} is neither empty nor a dataset, so even --overwrite leaves it. Choose another path."
        )
    reader = reader_for(format)
    return [*reader.files(output), *reader.derived_files(output)]


def protect_sources(view: View, targets: Iterable[Path]) -> None:
    existing = [target for target in targets if target.exists()]
    if not existing:
        return
    # Both a link and what it points to count as the source's.
    owned = {real: file for file in view.source_files() for real in (file.resolve(), file.parent.resolve() / file.name)}
    for target in existing:
        if source := owned.get(target.resolve()):
            raise UsageError(f"The output would replace {source}, a file of a source. Choose another path.")
