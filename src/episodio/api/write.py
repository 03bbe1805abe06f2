"""Writing episodes that Python code makes."""

import math
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

import numpy as np

from episodio.api import arrays
from episodio.api.convert import convert_sources
from episodio.api.dataset import Dataset, watching_reads
from episodio.api.episode import Episode
from episodio.api.passing import can_pass
from episodio.api.spool import Spool, inherited, spooling
from episodio.codecs.frames import EncodedFrames
from episodio.engine.inventory import is_of_an_episode, with_inventory
from episodio.engine.result import Conversion
from episodio.formats.registry import write_options, writer_for
from episodio.model.episode import EpisodeData
from episodio.model.errors import Code, DataError, UsageError, error_context, field_error
from episodio.model.inventory import SideFile
from episodio.model.notes import Kind, Note
from episodio.model.schema import Alignment, Field, Schema, dtype_name
from episodio.model.view import Source, View
from episodio.options.base import one_of, require_known
from episodio.options.curation import Curation
from episodio.options.edits import Edits
from episodio.options.io import RunOptions
from episodio.options.trainers import TrainerOptions
from episodio.storage.files import PathLike, locate
from episodio.trainers.conversion import chosen_in
from episodio.transforms.alignment import complete_rows, final_observation_notes, short_columns
from episodio.transforms.merge import differences, same_value
from episodio.transforms.roles import take_roles

# They say nothing of one episode alone.
_ABOUT_THE_WHOLE = ("split", "seed", "skip_bad", "dedupe", "labels", "replace_task", "trim")


def write(
    episodes: Dataset | Iterable[Mapping[str, Any] | Sequence[Mapping[str, Any]]],
    path: PathLike,
    *,
    format: str | None = None,
    alignment: str | None = None,
    **options: Any,
) -> Conversion:
    """Write episodes, each a nested dict of arrays or lists with a row a step, or a list with a dict a step.

    The schema is the first episode's, and roles go by name: observation, action, reward, task. An iterable is read
    once, into a compressed temporary folder beside `path`. `format` may be left out for a Dataset.
    The options are those of `convert`, but for those that read and choose episodes.
    """
    require_known(
        options, Curation, Edits, *write_options(), TrainerOptions, RunOptions, also=["max_steps", "append", "again"]
    )
    if isinstance(episodes, Dataset):
        if alignment not in (None, episodes.alignment):
            raise UsageError(f"This Dataset knows its alignment ({episodes.alignment}). Leave alignment= out.")
        return convert_sources([episodes], path, format, options)
    if isinstance(episodes, str | OsPathLike | Mapping) or not isinstance(episodes, Iterable):
        raise UsageError(
            "write() takes an iterable of episodes. Put a single one in a list; for a path, use convert()."
        )
    if format is None and (trainer := chosen_in(options)):
        format = trainer.format
    if format is None:
        raise UsageError('Say which format to write, as in format="rlds". list_formats() names them all.')
    writer_for(format)
    stated = None if alignment is None else Alignment(one_of("alignment", alignment, list(map(str, Alignment))))
    with spooling(locate(path)) as spool:
        dataset = _spooled(episodes, stated, spool, path, format, options)
        return convert_sources([dataset], path, format, options)


class Intake:
    def __init__(self, first: Any, alignment: Alignment | None, options: Mapping[str, Any]) -> None:
        episode = _parsed(first)[0]
        base = first._schema if isinstance(first, Episode) else None
        copied = [key for key, column in episode.columns.items() if can_pass(column)]
        self.schema, self.notes = arrays.schema_of(episode, base, copied), list[Note]()
        self.new_keys = [key for key in self.schema.fields if base and key not in base.fields]
        self._stored_alignment, self._short = base and base.alignment, list[str]()
        self._edits, self._compared, self._disputed = Edits.among(options), base, set[str]()
        self._loose = {*self.schema.fields, *self.schema.attributes}
        if ragged := [k for k, s in (*self.schema.fields.items(), *self.schema.attributes.items()) if s.is_ragged]:
            raise field_error(ragged[0], "varies in size. Pass the Dataset itself, or leave the field out.")
        if alignment:
            self.schema = replace(self.schema, alignment=alignment, alignment_guessed=False)
        if not base and alignment in (None, Alignment.FINAL_ROW) and (short := short_columns(episode, self.schema)):
            self._short, self.schema = short, replace(self.schema, alignment=Alignment.FINAL_ROW)
            self.notes += final_observation_notes(self.schema, short)

    @property
    def has_final_observation(self) -> bool:
        """Whether observations came with one row more than actions, as from a Gymnasium loop."""
        return bool(self._short)

    def take(self, item: Any) -> EpisodeData:
        episode, whole_numbers = _parsed(item)
        if isinstance(item, Episode) and item._schema.alignment is not self._stored_alignment:
            raise DataError(f"its rows have the alignment {item._schema.alignment}, unlike the first episode's.")
        self.schema = replace(
            self.schema,
            fields=self._agreed(self.schema.fields, episode.columns, 1, whole_numbers),
            attributes=self._agreed(self.schema.attributes, episode.attributes, 0, whole_numbers),
        )
        if self._short:
            episode = complete_rows(self.schema, self._short, episode)
        arrays.require_steps(episode)
        if isinstance(item, Episode) and item._schema is not self._compared:
            self._join(arrays.schema_of(episode, item._schema), item._origin)
            self._compared = item._schema
        return episode if isinstance(item, Episode) else arrays.with_ending(episode, EpisodeData({}), self.schema)

    def _join(self, other: Schema, origin: View | None) -> None:
        """Leaves in the schema what holds for the episodes of another dataset too."""
        schema, problems = self.schema, list(differences(self.schema, other))
        if schema.fps and other.fps and not math.isclose(schema.fps, other.fps, rel_tol=1e-4):
            if not self._edits.fps:
                problems.append(f"frame rate: {schema.fps:g} against {other.fps:g}")
            text = "some episodes are recorded at {stored:g} steps a second, and are written at the rate of fps="
            self._note(Note(Kind.LOSS, "disagreement", "", text, stored=other.fps))
        elif bool(schema.fps) != bool(other.fps) and not self._edits.fps:
            text = "only some episodes have a frame rate, and their {fps:g} is taken for all"
            self._note(Note(Kind.INVENTED, "fps", "", text, fps=schema.fps or other.fps))
        if problems:
            which = f"this one, from {origin.sources[0].reader.path}" if origin is not None else "this one"
            lines = "".join(f"\n  {problem}" for problem in problems)
            raise DataError(
                f"the earlier episodes differ from {which}:{lines}\n"
                "Join the datasets with merge(), which matches elements by name and takes resample=.",
                code=Code.UNFIT,
            )
        for key in sorted(schema.metadata.keys() & other.metadata.keys()):
            if not same_value(schema.metadata[key], other.metadata[key]):
                self._disputed.add(key)
                if not (key in ("robot_type", "env_id") and getattr(self._edits, key)):
                    text = "the episodes' datasets disagree on the metadata {key!r}, so none is recorded"
                    self._note(Note(Kind.LOSS, "disagreement", "", text, key=key))
        named = {
            key: replace(schema.fields[key], dimensions=spec.dimensions)
            for key, spec in other.fields.items()
            if spec.names and not schema.fields[key].names
        }
        metadata = {k: v for k, v in {**schema.metadata, **other.metadata}.items() if k not in self._disputed}
        self.schema = replace(schema.with_fields(named), fps=schema.fps or other.fps, metadata=metadata)

    def _note(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _agreed(
        self, specs: Mapping[str, Field], values: Mapping[str, Any], axes: int, whole_numbers: set[str]
    ) -> dict[str, Field]:
        """Python's 0 and 0.5 go together, as they would in one list. Arrays have to agree exactly."""
        for key in sorted(specs.keys() ^ values.keys()):
            state = "is missing, though the first episode has it" if key in specs else "is not in the first episode"
            raise field_error(key, f"{state}. Give every episode the same fields, each per step or each not.")
        agreed = dict(specs)
        for key, spec in specs.items():
            array = values[key] if axes else np.asarray(values[key])
            found = Field(dtype_name(array.dtype), array.shape[axes:])
            if found.dtype == "int64" and key not in whole_numbers:
                self._loose.discard(key)
            may_widen = {found.dtype, spec.dtype} == {"int64", "float64"} and key in self._loose
            if (found.shape != spec.shape or not (found.dtype == spec.dtype or may_widen)) and (
                len(array) if axes else 1
            ):
                raise field_error(key, f"is {found} here, but {spec} in the first episode. Make them agree.")
            if may_widen:
                agreed[key] = replace(spec, dtype="float64")
        return agreed


class _Origins:
    """The datasets that Episodes came from, with their losses and side files."""

    def __init__(self, output: Path) -> None:
        self.sources: dict[int, Source] = {}
        self.notes: dict[Note, None] = {}
        self.side_files: dict[SideFile, None] = {}
        self._output, self._listed = output, set[tuple[Path, str]]()

    def add(self, view: View) -> None:
        if id(source := view.sources[0]) in self.sources:
            return
        self.sources |= {id(source): source for source in view.sources}
        self.notes |= {inherited(note): None for note in view.notes if note.kind in (Kind.LOSS, Kind.INVENTED)}
        if (dataset := (source.reader.path, source.reader.format)) not in self._listed:
            self._listed.add(dataset)
            view = with_inventory(replace(view, notes=()), self._output)
            self.notes |= dict.fromkeys(view.notes)
            for file in view.side_files:  # Any but a document may describe values or an order that have been changed.
                holds = file.is_document and not is_of_an_episode(file)
                self.side_files[file._replace(travels=file.travels and holds)] = None


def _spooled(
    episodes: Iterable[Any],
    stated: Alignment | None,
    spool: Spool,
    path: PathLike,
    format: str,
    options: Mapping[str, Any],
) -> Dataset:
    intake: Intake | None = None
    origins = _Origins(locate(path))
    checked = 0  # Of the datasets that were read.
    with watching_reads() as read:
        for number, item in enumerate(episodes):
            with error_context(episode=number):
                intake = intake or Intake(item, stated, options)
                spool.add(intake.take(item), intake.schema)
            if isinstance(item, Episode) and item._origin is not None:
                origins.add(item._origin)
            if len(read) > checked and not (stated or isinstance(item, Episode) or intake.has_final_observation):
                _require_alignment(islice(read.values(), checked, None), intake.schema.alignment, number)
                checked = len(read)
            if number == 0:
                # What would stop the conversion is said now, before the iterable is used up.
                trial = {name: value for name, value in options.items() if name not in _ABOUT_THE_WHOLE}
                dataset = _dataset(spool, intake, origins, read.values())
                convert_sources([dataset], path, format, trial | {"dry_run": True, "progress": False})
        if intake is None:
            raise DataError("there are no episodes to write: the iterable was empty, or had been used up.")
        return _dataset(spool, intake, origins, read.values())


def _require_alignment(views: Iterable[View], expected: Alignment, number: int) -> None:
    """A dict does not say how its rows lie."""
    for view in views:
        if (alignment := view.schema.alignment) is not expected:
            if number:
                raise UsageError(
                    f"Episode {number} is made from {view.sources[0].reader.path}, whose rows have the alignment "
                    f"{alignment}, and the earlier ones have {expected}. Join the datasets with merge(), which aligns "
                    f'them, or pass alignment="{expected}" if your code has done so.'
                )
            raise UsageError(
                f"These episodes are made from {view.sources[0].reader.path}, whose rows have the alignment "
                f'{alignment}. Pass alignment="{alignment}" if theirs lie the same way, or "transitions" if each row '
                "holds an observation and the action taken on it. Dataset.map() keeps track by itself."
            )


def _dataset(spool: Spool, intake: Intake, origins: _Origins, read: Iterable[View]) -> Dataset:
    sources = (*origins.sources.values(), *(source for view in read for source in view.sources))
    readers = {id(source.reader): source.reader for source in sources}
    view = spool.view(intake.schema, (file for reader in readers.values() for file in reader.source_files()))
    view = replace(view, side_files=tuple(origins.side_files)).with_notes(*origins.notes, *intake.notes)
    view = take_roles(view, {key: key for key in intake.new_keys})
    return Dataset(view, {}, is_opaque=True)


def _parsed(item: Any) -> tuple[EpisodeData, set[str]]:
    """With the keys of integers that were given as Python's own, and that float64 holds exactly."""
    if isinstance(item, Episode):
        return item._current(), set()
    flat = arrays.flattened(item)
    episode = arrays.updated(EpisodeData({}), flat)
    values = {**episode.columns, **episode.attributes}
    plain = [key.removeprefix("attributes/") for key, value in flat.items() if isinstance(value, int | list | tuple)]
    for key in plain:
        if isinstance(column := values[key], EncodedFrames):
            deque(column.frames(), maxlen=0)  # Only decoding shows damage within a file. No frame is kept.
    return episode, {key for key in plain if _fits_float(values[key])}


def _fits_float(values: Any) -> bool:
    return values.dtype == np.int64 and bool(
        ((values <= arrays.EXACT_IN_FLOAT64) & (values >= -arrays.EXACT_IN_FLOAT64)).all()
    )
