"""Columns that no array holds, on their way into a LeRobot dataset: records, bytes, nulls and lists of any length."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from episodio.containers.arrow import common_type, from_objects
from episodio.formats.base.adapt import drop_unfit
from episodio.formats.lerobot.features import ARROW, DECLARED, IS_JSON, SCORES
from episodio.formats.lerobot.scores import ScoreFile
from episodio.model.columns import Computed, objects
from episodio.model.episode import EpisodeData
from episodio.model.notes import Kind, Note
from episodio.model.schema import OPAQUE, Field
from episodio.model.table import EpisodeRef
from episodio.model.view import Source, View

_PERSISTENT, _EVENTS = "language_persistent", "language_events"


def fit(view: View, format: str, is_v2: bool) -> View:
    """Gives each the Arrow type that holds all its sources, and drops those that the version cannot hold."""
    fields, attributes, unfit = dict(view.schema.fields), dict(view.schema.attributes), []
    for specs in (fields, attributes):
        for key, spec in specs.items():
            if spec.dtype != OPAQUE:
                continue
            stored = _stored_hints(view, spec, specs is attributes)
            kind = common_type([hints.get(ARROW) for hints in stored]) or _bytes_type(view, key, specs is attributes)
            specs[key] = spec = spec.hinted(ARROW, kind)
            if files := [hints[SCORES] for hints in stored if SCORES in hints]:
                specs[key] = spec.hinted(SCORES, files[0].named_after(key))
                view = view.with_notes(*_disagreement(key, files))
            is_language = any(hints.get(DECLARED, {}).get("dtype") == "language" for hints in stored)
            if is_v2 and specs is attributes:
                unfit += [key] * (not all(hints.get(IS_JSON) for hints in stored))
            elif kind is None or (is_v2 and is_language and view.schema.format != format):
                unfit.append(key)
    if _PERSISTENT in fields and view.has_segments:
        view = view.with_notes(Note(Kind.EDIT, "renumbered", _PERSISTENT, "its times count from each segment's start"))
    if _EVENTS in fields and any(note.code in ("stride", "resampled") for note in view.notes):
        text = "the events on the skipped steps go with them"
        view = view.with_notes(Note(Kind.WARNING, "stride-events", _EVENTS, text))
    return drop_unfit(view.described(fields=fields, attributes=attributes), unfit, format, "these records")


def _stored_hints(view: View, spec: Field, is_attribute: bool) -> list[Mapping[str, Any]]:
    if is_attribute:
        found = (source.schema.attributes.get(key) for source, key in zip(view.sources, spec.origins, strict=False))
        return [stored.hints for stored in found if stored] or [spec.hints]
    return [stored.hints for stored in view.stored_fields(spec)] or [spec.hints]


def _bytes_type(view: View, key: str, is_attribute: bool) -> Any:
    """For values from elsewhere. Arrow refuses a later one that is not bytes."""
    import pyarrow as pa

    episode = view.read(0)
    values = [episode.attributes[key]] if is_attribute else np.asarray(episode.columns[key][:1])
    return pa.binary() if len(values) and isinstance(values[0], bytes) else None


def _disagreement(key: str, files: list[ScoreFile]) -> list[Note]:
    described = {file.metadata.get(b"lerobot.scores.info") for file in files}
    text = "the sources describe this score differently; the first one's description is kept"
    return [Note(Kind.LOSS, "disagreement", key, text)] * (len(described) > 1)


def with_own_clock(episode: EpisodeData, ref: EpisodeRef, source: Source) -> EpisodeData:
    """A persistent language row says from when it holds, and a segment's time starts again at 0."""
    fps = (source.transforms[source.settled - 1] if source.settled else source).schema.fps
    if not (ref.segment and ref.segment[0] and fps and _PERSISTENT in episode.columns):
        return episode
    start = float(np.float32(ref.segment[0] / fps))

    def shifted(rows: Any) -> np.ndarray:
        return objects([said and [own | {"timestamp": own["timestamp"] - start} for own in said] for said in rows])

    return episode.with_columns({_PERSISTENT: Computed(episode.columns[_PERSISTENT], shifted, (), object)})


def packed(value: Any, kind: Any) -> str:
    """An episode's value, for the JSON in which it waits for its assembly."""
    import pyarrow as pa

    return base64.b64encode(pa.record_batch({"": from_objects([value], kind)}).serialize()).decode()


def unpacked(values: list[str], kind: Any) -> Any:
    import pyarrow as pa

    batches = (pa.ipc.read_record_batch(base64.b64decode(value), pa.schema({"": kind})) for value in values)
    return pa.concat_arrays([batch[0] for batch in batches])
