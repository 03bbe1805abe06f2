"""Deciding what an output may replace, be it a dataset or a single file such as an index."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from episodio.engine.changes import unchanged
from episodio.engine.discovery import detect_format
from episodio.engine.manifests import load_manifest, manifest_name
from episodio.engine.plan import Mode, Plan
from episodio.engine.publish import Moves
from episodio.engine.staging import Staging
from episodio.formats.registry import reader_for
from episodio.model.errors import UsageError, catch_data_error
from episodio.model.manifest import MANIFEST_NAME
from episodio.model.view import View
from episodio.storage.backends import storage_of
from episodio.storage.files import entries, inside, relative_name
from episodio.storage.remote import exists, forget_listings
from episodio.storage.workspace import OUTPUT, temporary_folder


def replaced_files(plan: Plan, overwrite: bool) -> list[Path]:
    """The existing files that go when the output is complete. Raises if the destination must not be written."""
    writer, output = plan.writer, plan.writer.output
    if plan.existing is not None:  # Only its job can tell.
        return []
    forget_listings(output)
    if exists(output) and output.is_dir() == writer.is_one_file:
        found, wanted = ("folder", "file") if writer.is_one_file else ("file", "folder")
        raise UsageError(f"{output} is a {found}, and this {writer.format} output is a {wanted}. Choose another path.")
    require_makeable(output)
    earlier = plan.replaced(output) if plan.replaced else None
    files = _dataset_at(plan) if earlier is None else earlier
    protect_sources(plan.view, [*files, *([output] if writer.is_one_file else [])])
    if plan.mode is Mode.CREATE and files:
        raise UsageError(f"{output} already holds a dataset. Replace it with --overwrite, or choose another path.")
    if writer.is_one_file and output.exists() and output not in files and not overwrite:
        raise UsageError(f"{output} exists and is not an earlier output of this command. Replace it with --overwrite.")
    manifest = writer.folder / manifest_name(output, writer.is_one_file)
    return [manifest, *files] if manifest.exists() and (files or earlier is None) else files


def require_makeable(output: Path) -> None:
    if blocker := next(
        (parent for parent in output.parents if storage_of(parent).can_rename and parent.is_file()), None
    ):
        raise UsageError(f"{blocker} is a file, so {output} cannot be made. Choose another path.")


def plan_moves(plan: Plan, new: list[str], overwrite: bool, outcome: dict[str, Any]) -> Moves:
    """The destination is judged again, as it is once the `new` files are ready."""
    writer, folder = plan.writer, plan.writer.folder
    old = [relative_name(file, folder) for file in replaced_files(plan, overwrite)]
    added = set(new) - set(old)
    if not (storage_of(folder).has_cheap_reads or writer.is_one_file):  # One listing, and not a request for each.
        added &= storage_of(folder).sizes_under(folder).keys()
    in_the_way = [folder / name for name in sorted(added) if (folder / name).exists()]
    protect_sources(plan.view, in_the_way)
    for file in in_the_way:
        if file.is_dir() or not (overwrite and plan.replaced):
            advice = "Replace it with --overwrite" if plan.replaced and file.is_file() else "Move it away"
            raise UsageError(f"{file} is in the way, and is not part of an earlier output. {advice}.")
    last = [*writer.last_files, *([manifest_name(writer.output, True)] if writer.is_one_file else [])]
    return Moves(old, new, last, writer.output.name if writer.is_one_file else None, outcome)


def plan_change(plan: Plan, staging: Staging, obsolete: Iterable[str], outcome: dict[str, Any]) -> Moves:
    """For an append or an edit, whose job has said which files go."""
    folder, new = plan.writer.folder, staging.output_files()
    forget_listings(folder)
    old = sorted(name for name in {*obsolete, *plan.dropped, MANIFEST_NAME} if exists(inside(folder, name)))
    for name in sorted(set(new) - set(old)):
        if exists(file := inside(folder, name)):
            raise UsageError(f"{file} is in the way, and is not part of the dataset. Move it away.")
    if plan.mode is Mode.APPEND:
        protect_sources(plan.view, [folder / name for name in old])
    # The last files leave in any case, so that no loader opens the dataset while others are exchanged.
    same = unchanged(set(old) & set(new) - {*plan.writer.last_files}, staging.path / OUTPUT, folder)
    old, new = ([name for name in names if name not in same] for names in (old, new))
    return Moves(old, new, list(plan.writer.last_files), None, outcome, is_partial=True)


def _dataset_at(plan: Plan) -> list[Path]:
    output = plan.writer.output
    if not output.exists() or (output.is_dir() and not any(entries(output))):
        return []
    format = None
    with catch_data_error():
        format = detect_format(output)
    if format is None:
        protect_sources(plan.view, [output])
        raise UsageError(
            f"{output} is neither empty nor a dataset, so even --overwrite leaves it. Choose another path."
        )
    reader, manifest = reader_for(format), load_manifest(output)[0]
    # Side files go if they came with the old dataset, or if the new one brings its own. The user's others stay.
    names = {*(manifest.side_files if manifest else ()), *(file.name for file in plan.view.side_files)}
    side_files = [file for name in sorted(names) if (file := inside(output, name)).is_file()]
    return list(dict.fromkeys([*reader.files(output), *reader.derived_files(output), *side_files]))


def protect_sources(view: View, targets: Iterable[Path]) -> None:
    existing = [target for target in targets if target.exists()]
    if not existing:
        return
    # Both a link and what it points to count as the source's.
    files = [*view.source_files(), *(file.path for file in view.side_files)]
    owned = {real: file for file in files for real in (file.resolve(), file.parent.resolve() / file.name)}
    for target in existing:
        if source := owned.get(target.resolve()):
            raise UsageError(f"The output would replace {source}, a file of a source. Choose another path.")


@contextmanager
def side_file(path: Path, view: View, overwrite: bool) -> Iterator[Path]:
    """A path to write to, which becomes `path` once it is whole."""
    protect_sources(view, [path])
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give a file's name.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Replace it with --overwrite, or choose another path.")
    (storage := storage_of(path)).make_folder(path.parent)
    pending = (path.parent if storage.can_rename else temporary_folder()) / f".{os.urandom(6).hex()}.{path.name}"
    try:
        yield pending
        storage.sync(pending)
        storage.move(pending, path)
    finally:
        pending.unlink(missing_ok=True)
