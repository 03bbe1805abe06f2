"""A user's function as a step of the pipeline."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from episodio.api.episode import Episode
from episodio.model import episode as model
from episodio.model.errors import EpisodioError, UsageError, blame
from episodio.model.notes import Kind, Note
from episodio.model.schema import Schema
from episodio.model.view import Step, View
from episodio.transforms import given
from episodio.transforms.naming import take_roles


class _Function:
    """Pickles by value, so that a lambda or a notebook's function reaches any worker."""

    def __init__(self, function: Callable[[Episode], Any] | bytes) -> None:
        self.call = pickle.loads(function) if isinstance(function, bytes) else function

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _Function, (cloudpickle.dumps(self.call),)


def mapped(view: View, function: Callable[[Episode], Any]) -> View:
    """The function is tried on the first episode at once, to learn the schema."""
    if not len(view):
        return view
    before, portable, first = view.schema, _Function(function), view.read(0)
    with blame(view.locate(0)):
        result = _apply(portable, before, (), first)
    untouched = [key for key, column in result.columns.items() if column is first.columns.get(key)]
    after = given.schema_of(result, before, untouched)
    notes = [Note(Kind.EDIT, "", "each episode goes through the function given to map()")]
    notes += [
        Note(Kind.EDIT, before.origin_of(key), "left out by map()") for key in before.fields if key not in after.fields
    ]
    encoded = [key for key, spec in after.fields.items() if spec.encoding]
    view = view.then(Step(after, partial(_apply, portable, before, encoded), notes, changes_length=True))
    return take_roles(view, {key: key for key, spec in after.fields.items() if key not in before.fields and spec.role})


def _apply(function: _Function, schema: Schema, encoded: Sequence[str], stored: model.Episode) -> model.Episode:
    episode = Episode(stored, schema)
    try:
        returned = function.call(episode)
    except EpisodioError:
        raise
    except Exception as error:  # Not a DataError, or skip_bad would take a bug for damage.
        name = f" on episode {stored.name}" if stored.name else ""
        raise UsageError(f"The function given to map() raised {type(error).__name__}{name}: {error}") from error
    if returned is None:
        raise UsageError("The function given to map() returned None. Return the episode; select() leaves some out.")
    result = (
        returned._stored if isinstance(returned, Episode) else episode._overlaid(replace(stored, columns={}), returned)
    )
    given.require_steps(result)
    for key in encoded:
        if key in result.columns and result.columns[key] is not stored.columns[key]:
            raise UsageError(
                f"The function given to map() changes {key} in some episodes but not in the first, so its stored "
                f"bytes were to be copied. Return episode[{key!r}].copy() for those that it leaves as they are."
            )
    if result.split != stored.split:
        raise UsageError("map() cannot move an episode to another split. Give split= to convert or write.")
    return result
