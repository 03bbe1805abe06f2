"""Moving rows between conventions. Columns move by role, never by name."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from episodio.model.columns import Chained, Column, Unreadable, blank_row, held_row, objects, windows
from episodio.model.episode import EpisodeData
from episodio.model.errors import DataError, catch_data_error, field_error
from episodio.model.notes import Kind, Note
from episodio.model.schema import ACTION_SIDE, END_FLAGS, FLAGS, INCIDENTAL, MIX, Alignment, Role, Schema
from episodio.model.view import Assumption, Transform, View

_SMALL_BYTES = 1 << 16  # Reading such a column whole costs less than slicing it lazily.
REPEATED = Note(
    Kind.INVENTED, "repeated-last", "", "the source has no value after the last action, so the last one is repeated"
)


def next_observations(schema: Schema) -> dict[str, str]:
    """For each observation that has one, the column that holds it one step later, in the same type."""
    later = {(s.label, str(s)): key for key, s in schema.with_role(Role.NEXT_OBSERVATION).items()}
    observed = schema.with_role(Role.OBSERVATION)
    return {key: later[s.label, str(s)] for key, s in observed.items() if (s.label, str(s)) in later}


def twins_of(schema: Schema) -> dict[str, str]:
    """As `next_observations`, in any type. These cannot share one column, but an edit must reach both."""
    later = {(s.label, s.shape, s.is_numeric): key for key, s in schema.with_role(Role.NEXT_OBSERVATION).items()}
    alike = {key: later.get((s.label, s.shape, s.is_numeric)) for key, s in schema.with_role(Role.OBSERVATION).items()}
    exact = next_observations(schema)
    return {key: twin for key, twin in alike.items() if twin and twin not in exact.values()} | exact


def with_final_row(column: Column, role: Role | None, is_late: bool = False) -> Column:
    """N rows as the N+1 of FINAL_ROW. `is_late`: row t holds what followed action t, so the first is lacking."""
    if isinstance(column, Unreadable):
        return column
    if role not in (*ACTION_SIDE, *FLAGS):
        return held_row(column, last=not is_late)
    is_ragged = column.dtype == object and len(column) and not isinstance(column[-1], str)
    blank = objects([column[-1][:0]]) if is_ragged and len(column.shape) == 1 else blank_row(column)
    # An end flag marked the step, and now marks the state that it led to.
    parts = (blank, column) if role in END_FLAGS else (column, blank)
    return Chained(*parts) if len(column.shape) > 2 else np.concatenate(parts)


def without_final_row(column: Column, role: Role | None, is_late: bool = False) -> Column:
    return column[1:] if role in END_FLAGS or (is_late and role not in (*ACTION_SIDE, Role.FIRST)) else column[:-1]


def short_columns(episode: EpisodeData, schema: Schema) -> list[str]:
    """Those with N rows, if there are N+1 observations for N actions, as from a Gymnasium loop."""
    lengths = {key: len(column) for key, column in episode.columns.items() if key in schema.fields}
    observed = {lengths[key] for key in schema.with_role(Role.OBSERVATION) if key in lengths}
    acted = {
        lengths[key] + 1 for key in schema.with_role(*ACTION_SIDE) if key in lengths and schema.key_of(Role.ACTION)
    }
    return (
        [key for key, rows in lengths.items() if rows + 1 in observed] if len(acted) == 1 and observed == acted else []
    )


def final_observation_notes(schema: Schema, short: Collection[str]) -> list[Note]:
    text = "observations have one row more than actions: the final observation"
    held = (key for key in schema.with_role(Role.NEXT_OBSERVATION, *INCIDENTAL) if key in short)
    return [Note(Kind.INFO, "final-observation", "", text), *map(REPEATED.about, held)]


def complete_rows(schema: Schema, short: Collection[str], episode: EpisodeData) -> EpisodeData:
    """Gives the `short` columns their final row. Every episode must bear out that they lack one."""
    rows, columns = len(episode.columns.get(schema.key_of(Role.OBSERVATION) or "", ())), {}
    for key in (key for key in short if key in episode.columns):
        column, role = episode.columns[key], schema.fields[key].role
        if len(column) == rows - 1 > 0:
            columns[key] = with_final_row(column, role)
        elif role is not Role.TASK or len(column) != rows:
            needed = "As in the first episode, it needs one row fewer, and at least one."
            columns[key] = Unreadable(field_error(key, f"has {len(column)} rows for {rows} observations. {needed}"))
    return episode.with_columns(columns)


def with_final_observation(view: View, short: Collection[str]) -> View:
    """For a source just opened, whose episodes store N+1 observations and these columns with N rows."""
    schema, lengths = replace(view.schema, alignment=Alignment.FINAL_ROW), view.table.columns["length"]
    view = replace(view, table=view.table.updated(length=lengths + (lengths > 0)))
    notes = final_observation_notes(schema, short)
    return view.then(Transform(schema, partial(complete_rows, schema, short), notes, lenient=True)).settled()


def filler_assumption(schema: Schema, note: Note, settled_by: str) -> Assumption:
    """That the row without a step holds zeros for the action and the reward."""
    return Assumption(note, partial(_real_filler, schema), settled_by)


def _real_filler(schema: Schema, episode: EpisodeData) -> str | None:
    place = "first" if schema.alignment is Alignment.ARRIVAL else "last"
    with catch_data_error():  # Damage is reported by whatever needs the field.
        for key in _filled(schema, episode):
            return f"field {key} has a real value in its {place} row, where earlier episodes have filler"
    return None


def _filled(schema: Schema, episode: EpisodeData) -> Iterator[str]:
    """The actions and rewards whose filler is not zero."""
    filler = slice(0, 1) if schema.alignment is Alignment.ARRIVAL else slice(-1, None)
    for key, spec in schema.with_role(Role.ACTION, Role.REWARD).items():
        if spec.is_numeric and key in episode.columns and np.asarray(episode.columns[key][filler]).any():
            yield key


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
    notes = schema.notes(Note(Kind.INFO, "shifted", "", "moved one row {direction}", direction=direction), moved)
    return view.then(Transform(replace(schema, alignment=target), partial(shift, schema, target), notes))


def shift(schema: Schema, target: Alignment, episode: EpisodeData) -> EpisodeData:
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
    text = "each episode gains a row for its final observation, with a filler action and reward"
    notes = [Note(Kind.INFO, "final-row-added", "", text)]
    for key, spec in schema.fields.items():
        if key in later:
            ends = Note(Kind.INFO, "final-observation", "", "its last row ends {field}", field=schema.origin_of(key))
            notes += schema.notes(ends, [later[key]])
        elif spec.role in (Role.OBSERVATION, Role.NEXT_OBSERVATION, *INCIDENTAL) and key not in later.values():
            notes += [] if MIX in spec.hints else [REPEATED.about(schema.origin_of(key))]
    fields = {
        key: spec.recomputed() if key in later else spec
        for key, spec in schema.fields.items()
        if key not in later.values()
    }
    after = replace(schema, fields=fields, alignment=Alignment.FINAL_ROW)
    return view.then(Transform(after, partial(_append_row, schema, later), notes, changes_length=True))


def _append_row(schema: Schema, later: Mapping[str, str], episode: EpisodeData) -> EpisodeData:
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
                episode = episode.with_notes(Note(Kind.LOSS, "twin-differs", schema.origin_of(later[key]), text))
        else:
            columns[key] = with_final_row(column, spec.role)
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


def _remove_extra_row(view: View, keep_next: bool) -> View:
    schema, later, fields = view.schema, {}, dict(view.schema.fields)
    keep_next = keep_next and not schema.with_role(Role.NEXT_OBSERVATION)
    text = "each episode goes from N+1 rows to N, without the filler action and reward"
    notes = [Note(Kind.INFO, "final-row-removed", "", text)]
    for key, spec in schema.with_role(Role.OBSERVATION, Role.NEXT_OBSERVATION, *INCIDENTAL).items():
        if (repeated := REPEATED.about(schema.origin_of(key))) in view.notes and spec.role is not Role.OBSERVATION:
            view = replace(view, notes=tuple(note for note in view.notes if note != repeated))  # It goes again.
        elif keep_next and spec.role is Role.OBSERVATION:
            later[key] = name = f"next_observation/{key}"
            fields[name] = replace(spec, role=Role.NEXT_OBSERVATION, origins=(), hints={})
        elif MIX not in spec.hints:
            text = "the value after each episode's last action has no row in the target, and is dropped"
            notes.append(Note(Kind.LOSS, "final-row-dropped", schema.origin_of(key), text))
    after = replace(schema, fields=fields, alignment=Alignment.TRANSITIONS, alignment_guessed=False)
    return view.then(Transform(after, partial(_remove_row, schema, later), notes, changes_length=True))


def _remove_row(schema: Schema, later: Mapping[str, str], episode: EpisodeData) -> EpisodeData:
    columns = {name: episode.columns[key][1:] for key, name in later.items()}
    for key, spec in schema.fields.items():
        column = episode.columns[key]
        if spec.role in ACTION_SIDE:
            columns[key] = column[schema.alignment.transition_rows]
        else:
            columns[key] = without_final_row(column, spec.role)
        if spec.role is Role.TASK and len(column) > 1 and column[-1] not in ("", column[-2]):
            text = "changes in the row after the last action, which is dropped"
            episode = episode.with_notes(Note(Kind.LOSS, "final-row-dropped", schema.origin_of(key), text))
    return replace(_judge_filler(schema, episode), columns=columns)


def with_blank_final_row(view: View) -> View:
    """For a writer that keeps the final observation, and leaves out the action and reward of its row."""
    is_ours = view.schema.alignment is Alignment.TRANSITIONS
    view = realign(view, Alignment.FINAL_ROW)
    return view if is_ours else view.then(Transform(view.schema, partial(_judge_final_row, view.schema)))


def _judge_final_row(schema: Schema, episode: EpisodeData) -> EpisodeData:
    _require_steps(episode)
    return _judge_filler(schema, episode)


def _require_steps(episode: EpisodeData) -> None:
    if not len(episode):
        raise DataError("it has no steps, and the target needs at least an observation. Leave the episode out.")


def _judge_filler(schema: Schema, episode: EpisodeData) -> EpisodeData:
    """Says so where a filler that is to be dropped is not zero."""
    lost = Note(Kind.LOSS, "final-row-dropped", "", "its filler row is not zero, and is dropped")
    return episode.with_notes(*(lost.about(schema.origin_of(key)) for key in _filled(schema, episode)))
