"""Planning for a dataset that is there: what an append must match, and what an edit in place can keep."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Any, cast

import numpy as np

from episodio.codecs.video.column import VideoFrames
from episodio.codecs.video.writing import CODECS, DEFAULT_CRF, Encoding, codec_named, smallest_side
from episodio.containers.arrow import common_type, to_arrow
from episodio.formats.base.appending import require_fit
from episodio.formats.base.reader import BOOKKEEPING
from episodio.formats.lerobot import bookkeeping, declarations, encode, layout, recorded
from episodio.formats.lerobot.adapt import RETIMED
from episodio.formats.lerobot.existing import Appended, Edited, split_ranges
from episodio.formats.lerobot.features import ARROW, CODEC, DECLARED, SCORES, first_stream, info_of
from episodio.formats.lerobot.reader import BaseReader
from episodio.formats.lerobot.video import Camera, as_depth_video, as_image_files, choose_camera
from episodio.model.errors import Code, DataError, UsageError, catch_data_error, field_error, listing, parsing
from episodio.model.manifest import MANIFEST_NAME
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field, Role, array_dtype
from episodio.model.view import View
from episodio.options.formats import VideoOptions
from episodio.storage.files import entries, locate, relative_name
from episodio.transforms import fields, vectors

_MEASURED_TIME = "source.timestamp"


def reader_of(existing: View) -> BaseReader:
    return cast(BaseReader, existing.sources[0].reader)


def require_all_listed(existing: View) -> None:
    """Rows that are in no episode may be all that is left of a recording, and LeRobot loads them with the others."""
    reader = reader_of(existing)
    files = [item.name for item in reader.left() if item.kind == "file" and item.name.endswith(".parquet")]
    if files:
        problem = f"its list of episodes leaves out {listing(files)}. Run `episodio repair`, or move that away."
        raise DataError(problem, reader.path)


def require_no_stray_rows(existing: View, positions: Iterable[int]) -> None:
    """As `require_all_listed`, within the data files of these episodes."""
    for position in positions:
        notes: Iterable[Note] = ()
        with catch_data_error(), parsing(reader_of(existing).path):  # Such an episode may be the one to remove.
            notes = reader_of(existing).find_rows(existing.table[position])[2]
        for note in (note for note in notes if note.kind is Kind.LOSS):
            advice = "Run `episodio repair`, or write a copy without those rows."
            raise DataError(f"{dict(note.data)['fault']}. {advice}", reader_of(existing).path)


def first_of_each_file(existing: View) -> Iterable[int]:
    return {file: at for at, file in reversed(list(enumerate(existing.table.columns["file"])))}.values()


def stale_side_files(existing: View) -> Iterator[Note]:
    root, text = reader_of(existing).path, "seems to hold statistics of the dataset as it was, and is left as it is"
    names = [relative_name(file, root) for folder in (root, root / "meta") for file in entries(folder)[0]]
    stale = (name for name in names if "stats" in name and name not in layout.META_FILES)
    return (Note(Kind.WARNING, "stale-statistics", name, text) for name in stale)


def require_appendable(existing: View) -> None:
    require_all_listed(existing)
    reader, lengths = reader_of(existing), existing.table.columns["length"]
    totals = {"episodes": len(existing), "frames": int(lengths.sum()), "tasks": len(reader.tasks())}
    harmless = set(map(bookkeeping.repaired, bookkeeping.wrong_totals(reader.info, totals, True)))
    faults = [dict(note.data)["fault"] for note in existing.notes if note.code == BOOKKEEPING and note not in harmless]
    faults += ["its tasks are not numbered from 0"] * (sorted(reader.tasks()) != list(range(totals["tasks"])))
    require_no_stray_rows(existing, [len(existing) - 1])  # Where a recorder that was stopped leaves them.
    if faults:
        advice = f"Put that right first, with `episodio convert {reader.path} --in-place` or `episodio repair`."
        raise DataError(f"{faults[0]}. {advice}", reader.path)


def with_own_timestamps(view: View, existing: View) -> View:
    """GR00T finds frames by timestamps that are not frame / fps. Where it has those, it keeps them."""
    has_own = "timestamp" in existing.schema.fields and reader_of(existing).major == "v2."
    was_timestamp = _MEASURED_TIME in view.schema.fields and any(note.code == RETIMED for note in view.notes)
    if not (has_own and was_timestamp and view.known_lengths() is not None):
        return view
    view = replace(view, notes=tuple(note for note in view.notes if note.code != RETIMED))
    return fields.rename(view, {_MEASURED_TIME: "timestamp"})


def fitted(view: View, existing: View) -> View:
    """A view that has LeRobot's names already, with the fields of the destination."""
    theirs, view = existing.schema, with_own_timestamps(view, existing)
    if _MEASURED_TIME in view.schema.fields and _MEASURED_TIME not in theirs.fields:
        why = Note(Kind.LOSS, "dropped", "", "dropped: the destination has no column for these times")
        view = fields.drop(view, [_MEASURED_TIME], why)
    for key, spec in view.schema.fields.items():
        if key in theirs.fields and spec.is_numeric and {spec.shape, theirs.fields[key].shape} == {(), (1,)}:
            view = vectors.reshape(view, key, theirs.fields[key].fixed_shape)  # LeRobot stores the two alike.
    # Timestamps are a field only where they are not frame / fps, and are stored in the destination's type.
    times = [schema.fields["timestamp"].dtype for schema in (theirs, view.schema) if "timestamp" in schema.fields]
    others = [layout.TASK, *["timestamp"] * (len(times) < 2 or vectors.holds_exactly(*times))]

    def columns(of: View) -> View:
        specs = {k: s for k, s in of.schema.fields.items() if k not in others and SCORES not in s.hints}
        return of.described(fields=specs, attributes={})

    require_fit(columns(view), columns(existing))
    for key, spec in view.schema.fields.items():
        stored = theirs.fields.get(key)
        if SCORES in spec.hints and (reader_of(existing).path / spec.hints[SCORES].name).exists():
            is_alike = stored and set(stored.hints[SCORES].columns) == set(spec.hints[SCORES].columns)
            stored = stored if is_alike else Field(OPAQUE, hints={ARROW: None})
        if stored and spec.dtype == OPAQUE:
            _require_type(key, stored.hints[ARROW], spec.hints[ARROW], is_fixed=True)
    view = view.with_notes(*declarations.lost_in_appending(view, theirs))
    totals = declarations.stale_totals(theirs.metadata)
    return view.with_notes(*_episode_values(view, existing), *stale_side_files(existing), *totals)


def _require_type(key: str, stored: Any, given: Any, is_fixed: bool) -> None:
    common = common_type([stored, given])
    if common is None or (is_fixed and common != stored):
        problem = f"is {given} here, and of another kind in the destination. Leave it out with --drop."
        raise field_error(key, problem, Code.UNFIT)


def _episode_values(view: View, existing: View) -> Iterator[Note]:
    """Labels come after the recording, so one side may well lack them."""
    ours, theirs = view.schema.attributes, existing.schema.attributes
    for key in {**theirs, **ours}:
        if key not in ours or key not in theirs:
            text = "only the {side} episodes have this value, and the others get none"
            yield Note(Kind.WARNING, "partial-value", key, text, side="new" if key in ours else "earlier")
        elif OPAQUE not in (ours[key].dtype, theirs[key].dtype):
            require_fit(
                *(of.described(fields={}, attributes={key: of.schema.attributes[key]}) for of in (view, existing))
            )
        elif reader_of(existing).major == "v3.":
            _require_type(key, _arrow_type(theirs[key]), _arrow_type(ours[key]), is_fixed=False)


def _arrow_type(spec: Field) -> Any:
    if spec.dtype == OPAQUE:
        return spec.hints[ARROW]
    return to_arrow(np.empty((0, *spec.fixed_shape), array_dtype(spec.dtype)), is_fixed=False).type


def like_destination(existing: View, options: VideoOptions, view: View, key: str, codecs: list[str]) -> Camera:
    """A `Chooser`, for cameras that must be stored as the destination's are."""
    spec, stored, reader = view.schema.fields[key], existing.schema.fields[key], reader_of(existing)
    codec = stored.hints[CODEC]["codec"] if stored.encoding == "video" else None
    asked = options.video_codec and codec_named(options.video_codec)
    if (asked and asked != codec) or options.images == ("frames" if codec else "video"):
        held = f"{codec} video" if codec else "image files"
        raise UsageError(
            f"{reader.path} holds {key} as {held}, and appending keeps to that. Leave the video flags out."
        )
    if codec is None:
        return as_image_files(spec)
    stream = first_stream([reader.video_file(key, existing.table[len(existing) - 1].detail)])
    pixel_format, (height, width) = stream and stream.pixel_format, spec.fixed_shape[:2]
    is_colour = (spec.dtype, spec.channels) == ("uint8", 3)
    is_copied = codec in codecs and (options.crf is None if is_colour else spec.hints.get(CODEC) == stored.hints[CODEC])
    if depth := as_depth_video(stored):
        return replace(depth, copied_codec=codec if is_copied else None, pixel_format=pixel_format)
    if not (is_colour and codec in CODECS and min(height, width) >= smallest_side(codec)):
        if not is_copied:
            problem = (
                f"is {codec} video of a kind that Episodio only copies, and the source's is not. Use `episodio merge`."
            )
            raise field_error(key, problem, Code.UNFIT)
        return Camera(None, codec, None, pixel_format)
    info, highest = info_of(stored.hints[DECLARED]), 63 if codec == "av1" else 51
    crf = info["video.crf"] if info.get("video.crf") in range(1, highest + 1) else DEFAULT_CRF
    crf = None if pixel_format == "gbrp" and codec == "h264" else int(crf) if options.crf is None else options.crf
    interval = int(info["video.g"]) if info.get("video.g") in range(1, 1000) else 2
    return Camera(None, codec if is_copied else None, Encoding(height, width, codec, crf, interval), pixel_format)


def appended(view: View, existing: View, declared: Mapping[str, Any]) -> tuple[Appended, list[Note]]:
    """`declared` are the features as the new episodes alone would have them."""
    reader, table = reader_of(existing), existing.table.columns
    splits, has_strays = split_ranges([*table["split"].tolist(), *view.table.columns["split"].tolist()])
    features = {
        key: feature | {"names": declared[key]["names"]}
        if not feature.get("names") and key in view.schema.fields and view.schema.fields[key].names
        else feature
        for key, feature in reader.info["features"].items()
    }
    # The manifest vouches for the sketch: it is ignored once any other program has changed the data.
    is_ours = (reader.path / MANIFEST_NAME).is_file() and not any(n.code == "manifest-ignored" for n in existing.notes)
    files = list(dict.fromkeys(table["file"].tolist()))
    text = "info.json has one range a split, so the new episodes lie in none; Episodio reads those as train"
    notes = [Note(Kind.WARNING, "split-ranges", "", text)] * has_strays
    return Appended(reader, table["length"], splits, features, files, is_ours), notes


def lookalikes(view: View, existing: View, lengths: np.ndarray) -> np.ndarray:
    """The destination's episodes whose length and recorded extremes are those of a new one."""
    stored = existing.table.columns["length"]
    specs = view.schema.fields.items()
    keys = [key for key, spec in specs if spec.dtype.startswith("float") and len(spec.shape) < 2]
    is_alike = np.isin(stored, lengths)
    if not (keys and is_alike.any()):
        return np.flatnonzero(is_alike)
    key = max(keys, key=lambda key: (view.schema.role_of(key) is Role.ACTION, view.schema.fields[key].row_bytes))
    width = int(np.prod(view.schema.fields[key].fixed_shape))
    extremes = recorded.of_episodes(reader_of(existing), len(existing), {key: width}, ("min", "max"))[key]
    is_alike[:] = False
    for position in np.flatnonzero(np.isin(lengths, stored)).tolist():
        values = np.asarray(view.read(position).columns[key], np.float64).reshape(-1, width)
        own, same = np.stack([values.min(axis=0), values.max(axis=0)]), np.flatnonzero(stored == len(values))
        with np.errstate(invalid="ignore"):
            is_alike[same] |= ~(np.abs(extremes[same] - own) > 1e-3 * np.abs(own) + 1e-6).any(axis=(1, 2))
    return np.flatnonzero(is_alike)


class KeepingVideos:
    """A `Chooser` for an edit in place."""

    def __init__(self, existing: View, options: VideoOptions, is_v3: bool) -> None:
        self._existing, self._options, self._is_v3 = existing, options, is_v3
        self._whole: list[set[str]] = []  # For each episode, the cameras whose frames are all as stored.

    def __call__(self, view: View, key: str, codecs: list[str]) -> Camera:
        options, origin = self._options, view.schema.origin_of(key)
        asked = options.video_codec and codec_named(options.video_codec)
        is_rewritten = options.images == "frames" or options.crf is not None or getattr(options, "shard_size", None)
        if not codecs or is_rewritten or (asked and [asked] != codecs):
            return choose_camera(options, self._is_v3, view, key, codecs)
        reader, files, before = reader_of(self._existing), [], dict[str, list[int]]()
        for ref in self._existing.table:
            files.append(file := str(reader.video_file(origin, ref.detail)))
            before.setdefault(file, []).append(ref.number)
        self._whole = self._whole or list(map(_whole_cameras, view, view.table))
        after: dict[str, list[list[int]]] = {}
        episodes = zip(view.table.columns["number"].tolist(), self._whole, strict=True)
        for file, members in groupby(episodes, lambda episode: files[episode[0]]):
            after.setdefault(file, []).append([number if key in whole else -1 for number, whole in members])
        # LeRobot's tools take the episodes of a file to lie in their order.
        kept = frozenset(file for file, runs in after.items() if runs == [before[file]] and locate(file).is_file())
        if len(kept) == len(after):
            return Camera(copied_codec=codecs[0], kept=kept)
        camera = choose_camera(options, self._is_v3, view, key, codecs)
        return replace(camera, kept=kept) if camera.copied_codec else camera


def _whole_cameras(episode: Any, ref: Any) -> set[str]:
    videos = ((key, column) for key, column in episode.columns.items() if isinstance(column, VideoFrames))
    return {key for key, column in videos if encode.is_whole(column, ref)}


def edited(view: View, existing: View, has_fixed_tasks: bool) -> Edited:
    reader = reader_of(existing)
    tasks = reader.tasks_in_order()
    used = frozenset(task for entry in existing.table.columns["detail"] for task in entry.tasks)
    return Edited(reader, view.table.columns["number"], tasks, used or frozenset(tasks), has_fixed_tasks)
