"""Moving rows between conventions. Columns move by role, never by name."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.columns import Chained, Column, blank_row, held_row, objects, windows
from episodio.model.episode import Episode
from episodio.model.errors import DataError
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, END_FLAGS, TEXT, Alignment, Role, Schema
from episodio.model.view import Step, View

_SMALL_BYTES = 1 << 16  # Reading such a column whole costs less than slicing it lazily.


def next_observations(schema: Schema) -> dict[str, str]:
    """For each observation that has one, the column that holds it one step later."""
    later = {(s.label, str(s)): key for key, s in schema.with_role(Role.NEXT_OBSERVATION).items()}
    observed = schema.with_role(Role.OBSERVATION)
    return {key: later[s.label, str(s)] for key, s in observed.items() if (s.label, str(s)) in later}


def realign(view: View, target: Alignment, keep_next: bool = False) -> View:
    """`keep_next`: a target of N rows has next-observation columns, which then save the final observation."""
    source = view.schema.alignment
    if source is target:
        return view
    if source is Alignment.TRANSITIONS:
        return realign(_add_final_row(view), target)
    if target is Alignment.TRANSITIONS:
        return _remove_extra_row(view, keep_next)
    schema, direction = view.schema, "earlier" if target is Alignment.FINAL_ROW else "later"
    moved = schema.with_role(*ACTION_SIDE)
    notes = [Note(Kind.INFO, schema.origin_of(key), f"moved one row {direction}") for key in moved]
    return view.then(Step(replace(schema, alignment=target), partial(shift, schema, target), notes))


def shift(schema: Schema, target: Alignment, episode: Episode) -> Episode:
    """Between the two conventions of N+1 rows. The filler goes round to the other end, so nothing is lost."""
    rows = np.roll(np.arange(len(episode)), 1 if target is Alignment.ARRIVAL else -1)
    moved = {key: episode.columns[key][rows] for key in schema.with_role(*ACTION_SIDE)}
    for key in schema.with_role(Role.DISCOUNT):
        # A discount of 0 in Dreamer's first row would read as a termination.
        if target is Alignment.ARRIVAL and len(episode):
            moved[key] = discounts = np.array(moved[key])
            discounts[0] = 1
    return episode.with_columns(moved)


def _add_final_row(view: View) -> View:
    schema, later = view.schema, next_observations(view.schema)
    notes = [Note(Kind.INFO, "", "each episode gains a row for its final observation, with a filler action and reward")]
    for key, spec in schema.fields.items():
        if key in later:
            notes.append(Note(Kind.INFO, schema.origin_of(later[key]), f"its last row ends {schema.origin_of(key)}"))
        elif spec.role in (Role.OBSERVATION, Role.NEXT_OBSERVATION, None) and key not in later.values():
            text = "the source has no value after the last action, so the last one is repeated"
            notes.append(Note(Kind.INVENTED, schema.origin_of(key), text))
    fields = {
        key: spec.recomputed() if key in later else spec
        for key, spec in schema.fields.items()
        if key not in later.values()
    }
    after = replace(schema, fields=fields, alignment=Alignment.FINAL_ROW)
    return view.then(Step(after, partial(_append_row, schema, later), notes, changes_length=True))


def _append_row(schema: Schema, later: Mapping[str, str], episode: Episode) -> Episode:
    _require_steps(episode)
    columns: dict[str, Column] = {}
    for key, spec in schema.fields.items():
        column = episode.columns[key]
        if key in later.values():
            continue
        if key in later:
            following = episode.columns[later[key]]
            if spec.is_numeric and not spec.image and spec.row_bytes * len(column) <= _SMALL_BYTES:
                column, following = np.asarray(column), np.asarray(following)
                columns[key] = np.concatenate([column, following[-1:]])
            else:
                columns[key] = Chained(column, following[-1:])
            if not _same_rows(column[1:], following[:-1]):
                text = (
                    "differs from the next row's observation, and only its last row is kept (--rename it to keep all)"
                )
                episode = episode.remarking(Note(Kind.LOSS, schema.origin_of(later[key]), text))
        elif spec.role in END_FLAGS:  # They marked the step; now they mark the state that it led to.
            columns[key] = np.concatenate([_blank_row(column, spec.dtype), column])
        elif spec.role in (*ACTION_SIDE, Role.FIRST):
            columns[key] = np.concatenate([column, _blank_row(column, spec.dtype)])
        else:
            columns[key] = held_row(column)
    return replace(episode, columns=columns)


def _same_rows(one: Column, other: Column) -> bool:
    if isinstance(one, np.ndarray) and one.dtype != object and one.nbytes <= _SMALL_BYTES:
        return one.tobytes() == np.asarray(other).tobytes()
    for ours, theirs in zip(windows(one), windows(other), strict=True):
        if ours.dtype != object:
            if ours.tobytes() != theirs.tobytes():
                return False
        elif not all(map(np.array_equal, ours.flat, theirs.flat)):
            return False
    return True


def _blank_row(column: Column, dtype: str) -> np.ndarray:
    """Where values vary in size, an empty one."""
    return objects([column[-1][:0]]) if column.dtype == object and dtype != TEXT else blank_row(column)


def _remove_extra_row(view: View, keep_next: bool) -> View:
    schema, later, fields = view.schema, {}, dict(view.schema.fields)
    keep_next = keep_next and not schema.with_role(Role.NEXT_OBSERVATION)
    notes = [Note(Kind.INFO, "", "each episode goes from N+1 rows to N, without the filler action and reward")]
    for key, spec in schema.with_role(Role.OBSERVATION, Role.NEXT_OBSERVATION, None).items():
        if keep_next and spec.role is Role.OBSERVATION:
            later[key] = name = f"next_observation/{key}"
            fields[name] = replace(spec, role=Role.NEXT_OBSERVATION, origin="", hints={})
        else:
            text = "the value after each episode's last action has no row in the target, and is dropped"
            notes.append(Note(Kind.LOSS, schema.origin_of(key), text))
    after = replace(schema, fields=fields, alignment=Alignment.TRANSITIONS, alignment_guessed=False)
    return view.then(Step(after, partial(_remove_row, schema, later), notes, changes_length=True))


def _remove_row(schema: Schema, later: Mapping[str, str], episode: Episode) -> Episode:
    columns = {name: episode.columns[key][1:] for key, name in later.items()}
    for key, spec in schema.fields.items():
        column = episode.columns[key]
        if spec.role in ACTION_SIDE:
            columns[key] = column[schema.alignment.transition_rows]
        else:
            columns[key] = column[1:] if spec.role in END_FLAGS else column[:-1]
        if spec.role is Role.TASK and len(column) > 1 and column[-1] not in ("", column[-2]):
            text = "changes in the row after the last action, which is dropped"
            episode = episode.remarking(Note(Kind.LOSS, schema.origin_of(key), text))
    return replace(_judge_filler(schema, episode), columns=columns)


def with_blank_final_row(view: View) -> View:
    """For a writer that keeps the final observation, and leaves out the action and reward of its row."""
    is_ours = view.schema.alignment is Alignment.TRANSITIONS
    view = realign(view, Alignment.FINAL_ROW)
    return view if is_ours else view.then(Step(view.schema, partial(_judge_final_row, view.schema)))


def _judge_final_row(schema: Schema, episode: Episode) -> Episode:
    _require_steps(episode)
    return _judge_filler(schema, episode)


def _require_steps(episode: Episode) -> None:
    if not len(episode):
        raise DataError("it has no steps, and the target needs at least an observation. Leave the episode out.")


def _judge_filler(schema: Schema, episode: Episode) -> Episode:
    """Says so where a filler that is to be dropped is not zero."""
    filler = slice(0, 1) if schema.alignment is Alignment.ARRIVAL else slice(-1, None)
    for key, spec in schema.with_role(Role.ACTION, Role.REWARD).items():
        if spec.is_numeric and np.asarray(episode.columns[key][filler]).any():
            if schema.alignment_guessed:
                raise DataError(
                    f"field {key} has a real value in its last row, where earlier episodes have filler. "
                    "Say which is right with --last-row real or --last-row filler."
                )
            note = Note(Kind.LOSS, schema.origin_of(key), "its filler row is not zero, and is dropped")
            episode = episode.remarking(note)
    return episode
