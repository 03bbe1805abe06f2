"""Finding datasets by their contents, and opening them."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from episodio.engine.manifests import load_manifest, restore
from episodio.engine.workers import start_workers
from episodio.formats.registry import all_formats, reader_for
from episodio.model.errors import DataError, UsageError, blame, listing
from episodio.model.manifest import UNFINISHED
from episodio.model.notes import Kind, Note
from episodio.model.options import ReadOptions, RunOptions
from episodio.model.view import View
from episodio.storage.files import has_suffix, walk
from episodio.storage.remote import exists

_DATASET_FILES = (".hdf5", ".h5", ".zip")


def detect_format(path: Path, formats: Iterable[str] | None = None) -> str | None:
    if (path / UNFINISHED).exists():
        raise DataError("a run was stopped while replacing this dataset. Run its command again to finish.", path)
    with blame(path):
        return next((name for name in formats or all_formats() if reader_for(name).detect(path)), None)


def find_datasets(path: Path, format: str | None = None, exclude: Path | None = None) -> list[Path]:
    """The dataset at `path`, or else those below it, in natural order. `exclude` is the run's own output."""
    if not exists(path):
        raise DataError("there is no such file or folder. Check the path.", path)
    formats = [format] if format else None
    if detect_format(path, formats):
        return [path]
    found, excluded = [], exclude and exclude.resolve()
    for folder, files, folders in walk(path):
        if folder != path and (folder.resolve() == excluded or detect_format(folder, formats)):
            found += [folder] if folder.resolve() != excluded else []
            folders.clear()
            continue
        candidates = [file for file in files if has_suffix(file, *_DATASET_FILES) and file.resolve() != excluded]
        found += [file for file in candidates if detect_format(file, formats)]
    if found:
        return found
    if format and (path.is_file() or reader_for(format).files(path) not in ([], [path])):
        return [path]  # --from overrides detection, so the reader has the last word.
    sought = format or listing(all_formats(), 30)
    raise DataError(f"found no dataset here or below (looked for: {sought}). Check the path.", path)


def open_dataset(path: Path, options: ReadOptions) -> View:
    """`path` is the dataset itself."""
    manifest, notes = load_manifest(path)
    format = options.source_format or (manifest.format if manifest else detect_format(path))
    if format is None:
        raise DataError("this is not a dataset of a known format. Check the path.", path)
    if manifest and manifest.format != format:
        manifest = None
    with blame(path):
        view = reader_for(format).open(path, options, manifest)
    if not (manifest or options.source_format):
        notes += _neighbours(path, view)
    return (restore(view, manifest, options) if manifest else view).noting(*notes)


def _neighbours(path: Path, view: View) -> list[Note]:
    """A folder can hold two datasets, such as episodes and the data.hdf5 made from them."""
    files = next(walk(path))[1] if path.is_dir() else []
    others = {file for file in files if has_suffix(file, *_DATASET_FILES)}
    others = others and others - set(view.sources[0].reader.source_files())
    text = f"{path} is read as {view.schema.format}, without {listing(sorted(file.name for file in others))}"
    return [Note(Kind.WARNING, "", text)] if others else []


def open_sources(
    paths: Sequence[Path],
    options: ReadOptions,
    exclude: Path | None = None,
    expand: bool = False,
    running: RunOptions | None = None,
) -> list[View]:
    """`expand`: a folder with several datasets stands for them all. `running` may send the scans elsewhere."""
    if not paths:
        raise UsageError("Give at least one source.")
    datasets = []
    for path in paths:
        found = find_datasets(path, options.source_format, exclude)
        if len(found) > 1 and not expand:
            raise UsageError(
                f"{path} holds {len(found)} datasets: {listing(found)}. Name one, or use `episodio merge`."
            )
        datasets += found
    if running is None or (running.engine == "local" and running.executor is None):
        return [open_dataset(dataset, options) for dataset in datasets]
    with start_workers(running) as workers:
        views = dict(workers.map((at, partial(open_dataset, dataset, options)) for at, dataset in enumerate(datasets)))
    return [views[at] for at in range(len(datasets))]
