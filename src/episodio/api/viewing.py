"""Seeing a dataset: a page to browse, or a picture."""

from numbers import Real
from pathlib import Path
from typing import Unpack

from episodio.analysis.preview.building import FASTEST_FPS, SLOWEST_FPS, write_preview
from episodio.analysis.report.building import build_report
from episodio.api.describing import inspecting
from episodio.api.options import Inspecting, require_known
from episodio.engine.side_files import side_file
from episodio.model.errors import UsageError
from episodio.model.parsing import parse_bytes
from episodio.model.selection import Selection
from episodio.storage.files import PathLike, has_suffix, locate


def report(
    source: PathLike,
    output: PathLike,
    *,
    max_size: int | str = "15MB",
    check: bool = True,
    overwrite: bool = False,
    **options: Unpack[Inspecting],
) -> Path:
    """Write one self-contained .html page about the whole dataset, and return its path.

    `episodes`, `where` and `top` choose the episodes that it can play, as far as they fit in `max_size` bytes.
    Without `check`, defects are not looked for, and the other episodes' pictures are not decoded.
    """
    require_known(options, Inspecting)
    path, selection, size = locate(output), Selection.among(options), parse_bytes("--max-size", max_size)
    if not has_suffix(path, ".html", ".htm"):
        raise UsageError(f"The report is a web page, so its name ends in .html, and {path} does not.")
    with inspecting(source, options) as (view, workers, console), side_file(path, view, overwrite) as pending:
        pending.write_bytes(build_report(view, selection, size, check, workers, console))
    return path


def preview(
    source: PathLike,
    output: PathLike,
    *,
    fps: float | None = None,
    overwrite: bool = False,
    **options: Unpack[Inspecting],
) -> Path:
    """Draw episodes as a .gif, an .mp4 or a .png contact sheet, and return its path.

    `fps` is the steps shown in a second: the dataset's rate by default, or 10 if it states none.
    """
    require_known(options, Inspecting)
    path, selection = locate(output), Selection.among(options)
    if not has_suffix(path, ".gif", ".mp4", ".png"):
        raise UsageError(f"A preview is saved as .gif, .mp4 or .png, and {path} is none of these.")
    if fps is not None and not (isinstance(fps, Real) and SLOWEST_FPS <= float(fps) <= FASTEST_FPS):
        raise UsageError(f"--fps takes a number from {SLOWEST_FPS} to {FASTEST_FPS}, not {fps!r}.")
    with inspecting(source, options) as (view, workers, console), side_file(path, view, overwrite) as pending:
        console.tell(view.notes)
        write_preview(view, selection, fps, pending, workers, console)
    return path
