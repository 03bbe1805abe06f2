"""Finding datasets by their contents, and opening them."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from episodio.engine.manifests import load_manifest, restore
from episodio.engine.workers import start_workers
from episodio.formats.base.detect import majority
from episodio.formats.base.reader import stored_reader
from episodio.formats.registry import LAYOUTS, MAPPED, all_formats, format_named, reader_for
from episodio.model.errors import Code, DataError, UsageError, catch_data_error, listing, parsing, parsing_metadata
from episodio.model.manifest import UNFINISHED
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment
from episodio.model.table import EpisodeRef
from episodio.model.view import View
from episodio.options.base import flag_of
from episodio.options.io import WorkerOptions
from episodio.storage.files import has_suffix, relative_name, walk
from episodio.storage.remote import exists
from episodio.transforms.alignment import short_columns, with_final_observation

_DATASET_FILES = (".hdf5", ".h5", ".zip")
# What shows that a folder was meant as a dataset.
_REMNANT = re.compile(
    r"(?i).*\.(parquet|arrow|npz|hdf5|h5|tfrecords?(-.*)?)|(episodio|dataset_info|features)\.json|0(\.0)+"
)
_SAMPLED_EPISODES = 16


class UnknownLayout(DataError):
    """No format knows the files, though a mapping may read them."""

    def __init__(self, contents: str, path: Path) -> None:
        advice = f"`episodio map {shlex.quote(str(path))} -o mapping.toml` drafts a mapping file, for --map."
        if (path / "data" / "chunk-000").is_dir():
            advice = f"If it is a LeRobot dataset that lost its meta/info.json, use `episodio repair`. Else {advice}"
        super().__init__(f"found no dataset of a known layout here or below. {contents} {advice}", path, Code.UNFIT)
        self.path = path


def detect_format(path: Path, formats: Iterable[str] | None = None) -> str | None:
    if (path / UNFINISHED).exists():
        raise DataError("a run was stopped while replacing this dataset. Run its command again to finish.", path)
    with parsing_metadata(path):
        return next((name for name in formats or all_formats() if reader_for(name).detect(path)), None)


def find_datasets(path: Path, format: str | None = None, exclude: Path | None = None) -> tuple[list[Path], list[Path]]:
    """The dataset at `path`, or else those below it, in natural order. `exclude` is the run's own output.

    With them come the places beside those that hold data, and are no dataset that opens.
    """
    if not exists(path):
        raise DataError("there is no such file or folder. Check the path.", path)
    formats = [format] if format else None
    if format in (MAPPED, *LAYOUTS) or detect_format(path, formats):
        return [path], []
    found, unopened, excluded = [], list[Path](), exclude and exclude.resolve()
    for folder, files, folders in walk(path):
        if folder != path and (folder.resolve() == excluded or detect_format(folder, formats)):
            found += [folder] if folder.resolve() != excluded else []
            folders.clear()
            continue
        candidates = [file for file in files if has_suffix(file, *_DATASET_FILES) and file.resolve() != excluded]
        found += [file for file in candidates if detect_format(file, formats)]
        # A trajectory-info file only describes the dataset beside it.
        unknown = [file for file in candidates if file not in found and not has_suffix(file, ".zip", "-info.hdf5")]
        is_remnant = folder != path and not candidates and any(_REMNANT.fullmatch(file.name) for file in files)
        unopened += [folder] if is_remnant else unknown
    if found:
        return found, [] if format else unopened
    if format and (path.is_file() or reader_for(format).files(path) not in ([], [path])):
        return [path], []  # --from overrides detection, so the reader has the last word.
    sought = format or listing(all_formats(), 30)
    if (contents := _contents(path)) and not format:
        raise UnknownLayout(f"{contents} (Looked for: {sought}.)", path)
    if contents:
        raise DataError(
            f"found no dataset of a known layout here or below. {contents} (Looked for: {sought}.)", path, Code.UNFIT
        )
    raise DataError(f"found no dataset here or below (looked for: {sought}). Check the path.", path)


def _contents(path: Path) -> str:
    """For the message about a layout that is not known."""
    from episodio.containers import hdf5

    files = list(islice((file for _, files, _ in walk(path) for file in files), 1000)) if path.is_dir() else [path]
    if sample := next(filter(hdf5.is_hdf5, files), None):
        with hdf5.open_hdf5(sample) as file, parsing(sample):
            keys = [f"{key} {list(dataset.shape or ())}" for key, dataset in islice(hdf5.datasets(file), 1000)]
        return f"{sample.name} has the keys: {listing(keys, 20) or 'none'}."
    return f"It holds: {listing((relative_name(file, path) or file.name for file in files), 10)}." if files else ""


def _named_format(given: Mapping[str, Any]) -> str | None:
    format = given.get("source_format")
    if given.get("map") and format not in (None, MAPPED):
        raise UsageError(f"--map and --from {format} both say how to read the source. Remove one.")
    return MAPPED if given.get("map") else format


def open_dataset(path: Path, given: Mapping[str, Any]) -> View:
    """`path` is the dataset itself, and `given` the options for reading."""
    manifest, notes = load_manifest(path)
    format = _named_format(given) or (manifest.format if manifest else detect_format(path))
    if format is None:
        raise DataError("this is not a dataset of a known format. Check the path.", path)
    if manifest and manifest.format != format:
        manifest = None
    options = format_named(format).read_options.among(given)
    for name in sorted(given.keys() - vars(options).keys()):
        text = "{flag} has no meaning for {path}, which is {format}, and is ignored"
        notes.append(Note(Kind.WARNING, "option-ignored", "", text, flag=flag_of(name), path=path, format=format))
    with parsing_metadata(path):
        view = reader_for(format).open(path, options, manifest)
    if not (manifest or _named_format(given)):
        notes += _neighbours(path, view)
    if not manifest and view.schema.alignment is Alignment.TRANSITIONS and stored_reader(view).has_own_lengths:
        view = with_final_observation(view, short) if (short := _short_columns(view)) else view
    return (restore(view, manifest, "last_row" not in options.chosen()) if manifest else view).with_notes(*notes)


def _short_columns(view: View) -> tuple[str, ...]:
    def short(ref: EpisodeRef) -> tuple[str, ...]:
        return tuple(short_columns(view.sources[0].read_stored(ref), view.schema))

    with catch_data_error():
        return majority(view.table.take(slice(_SAMPLED_EPISODES)), short, lambda keys: keys)
    return ()


def _neighbours(path: Path, view: View) -> list[Note]:
    """A folder can hold two datasets, such as episodes and the data.hdf5 made from them."""
    files = next(walk(path))[1] if path.is_dir() else []
    others = {file for file in files if has_suffix(file, *_DATASET_FILES)}
    unread = sorted(file.name for file in others and others - set(view.sources[0].reader.source_files()))
    text = "{path} is read as {format}, without {files}"
    note = Note(Kind.WARNING, "unread-files", "", text, path=path, format=view.schema.format, files=unread)
    return [note] if unread else []


def open_sources(
    paths: Sequence[Path],
    options: Mapping[str, Any],
    exclude: Path | None = None,
    expand: bool = False,
    running: WorkerOptions | None = None,
) -> list[View]:
    """`expand`: a folder with several datasets stands for them all. `running` may send the scans elsewhere."""
    datasets, notes = [], []
    for path in paths:
        found, unopened = find_datasets(path, _named_format(options), exclude)
        if len(found) > 1 and not expand:
            raise UsageError(
                f"{path} holds {len(found)} datasets: {listing(found)}. Name one, or use `episodio merge`."
            )
        if unopened and expand:
            problem = f"{listing(unopened)} holds data, but is no dataset that opens. Repair it, or name the others."
            raise DataError(problem, path)
        if unopened:
            notes.append(
                Note(Kind.WARNING, "unread-files", "", "{places} holds data that is not read", places=unopened)
            )
        datasets += found
    if running is None or (running.engine == "local" and running.executor is None):
        return [open_dataset(dataset, options).with_notes(*notes) for dataset in datasets]
    with start_workers(running) as workers:
        views = dict(workers.map((at, partial(open_dataset, dataset, options)) for at, dataset in enumerate(datasets)))
    return [views[at].with_notes(*notes) for at in range(len(datasets))]
