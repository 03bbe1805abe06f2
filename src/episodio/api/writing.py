"""Writing episodes that Python code makes."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike as OsPathLike
from typing import Any, Unpack

from episodio.api.converting import Shaping, convert_sources
from episodio.api.dataset import Dataset, watching_reads
from episodio.api.episode import Episode
from episodio.api.intake import Intake
from episodio.api.options import require_known
from episodio.api.spooling import Spool, spooling
from episodio.engine.outcome import Conversion
from episodio.formats.registry import writer_for
from episodio.model.errors import DataError, UsageError
from episodio.model.parsing import one_of
from episodio.model.schema import Alignment
from episodio.model.view import Source, View
from episodio.storage.files import PathLike, locate
from episodio.transforms.naming import take_roles

# They say nothing of one episode alone.
_ABOUT_THE_WHOLE = ("split", "seed", "skip_bad", "dedupe")


def write(
    episodes: Dataset | Iterable[Mapping[str, Any] | Sequence[Mapping[str, Any]]],
    path: PathLike,
    *,
    format: str | None = None,
    alignment: str | None = None,
    **options: Unpack[Shaping],
) -> Conversion:
    """Write episodes, each a nested dict of arrays or lists with a row a step, or a list with a dict a step.

    The schema is the first episode's, and roles go by name: observation, action, reward, task. An iterable is read
    once, into a compressed temporary folder beside `path`. `format` may be left out for a Dataset.
    The options are those of `convert`, but for those that read and choose episodes.
    """
    require_known(options, Shaping)
    if isinstance(episodes, Dataset):
        if alignment not in (None, episodes.alignment):
            raise UsageError(f"This Dataset knows its alignment ({episodes.alignment}). Leave alignment= out.")
        return convert_sources([episodes], path, format, options)
    if isinstance(episodes, str | OsPathLike | Mapping) or not isinstance(episodes, Iterable):
        raise UsageError(
            "write() takes an iterable of episodes. Put a single one in a list; for a path, use convert()."
        )
    if format is None:
        raise UsageError('Say which format to write, as in format="rlds". list_formats() names them all.')
    writer_for(format)
    stated = (
        None if alignment is None else Alignment(one_of("alignment", alignment, [kind.value for kind in Alignment]))
    )
    with spooling(locate(path)) as spool:
        dataset = _spooled(episodes, stated, spool, path, format, options)
        return convert_sources([dataset], path, format, options)


def _spooled(
    episodes: Iterable[Any],
    stated: Alignment | None,
    spool: Spool,
    path: PathLike,
    format: str,
    options: Mapping[str, Any],
) -> Dataset:
    intake: Intake | None = None
    origins: dict[int, Source] = {}
    with watching_reads() as read:
        for number, item in enumerate(episodes):
            try:
                intake = intake or Intake(item, stated)
                spool.add(intake.take(item), intake.schema)
            except DataError as error:
                raise DataError(error.problem, error.where or f"episode {number}") from error.__cause__
            origins |= {id(source): source for source in item._sources} if isinstance(item, Episode) else {}
            if number == 0:
                if not (stated or isinstance(item, Episode) or intake.has_final_observation):
                    _require_plain_rows(read.values())
                # What would stop the conversion is said now, before the iterable is used up.
                trial = {name: value for name, value in options.items() if name not in _ABOUT_THE_WHOLE}
                dataset = _dataset(spool, intake, origins.values(), read.values())
                convert_sources([dataset], path, format, trial | {"dry_run": True, "progress": False})
        if intake is None:
            raise DataError("there are no episodes to write: the iterable was empty, or had been used up.")
        return _dataset(spool, intake, origins.values(), read.values())


def _require_plain_rows(views: Iterable[View]) -> None:
    """A dict does not say how its rows lie."""
    for view in views:
        if (alignment := view.schema.alignment) is not Alignment.TRANSITIONS:
            raise UsageError(
                f"These episodes are made from {view.sources[0].reader.path}, whose rows have the alignment "
                f'{alignment}. Pass alignment="{alignment}" if theirs lie the same way, or "transitions" if each row '
                "holds an observation and the action taken on it. Dataset.map() keeps track by itself."
            )


def _dataset(spool: Spool, intake: Intake, origins: Iterable[Source], read: Iterable[View]) -> Dataset:
    readers = {id(s.reader): s.reader for s in (*origins, *(source for view in read for source in view.sources))}
    view = spool.view(intake.schema, (file for reader in readers.values() for file in reader.source_files()))
    view = take_roles(view.noting(*intake.notes), {key: key for key in intake.new_keys})
    return Dataset(view, {}, is_opaque=True)
