"""What is done to one episode alone: its labels, and the steps that it loses. The episode table holds it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from episodio.model.episode import Ending, EpisodeData, cut_segment
from episodio.model.notes import Kind, Note
from episodio.model.schema import END_FLAGS, TEXT, Alignment, Field, Role, Schema
from episodio.model.view import Transform, View
from episodio.transforms.time import events, keep_steps


@dataclass(frozen=True)
class Revision:
    task: str | None = None
    ending: Ending | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    pauses: tuple[tuple[int, int], ...] = ()  # Ranges of the whole episode's steps, which are dropped.
    rests_to: int | None = None  # The row up to which only a rest is cut from its end, so that it ends as that did.
    is_kept: bool = True
    is_continued: bool = False  # It is a further range of the episode before it in the table.

    def __call__(self, schema: Schema, segment: tuple[int, int] | None, whole: EpisodeData) -> EpisodeData:
        episode = cut_segment(schema, *segment, whole) if segment else whole
        if segment and self.rests_to:
            episode = _ending_like(schema, episode, cut_segment(schema, 0, self.rests_to, whole), segment[1])
        if segment and self.pauses:
            episode = keep_steps(schema, partial(self._steps_kept, segment[0]), episode)
        if self.ending is not None and self.ending is not episode.ending:
            episode = _with_ending(schema, self.ending, episode)
        if self.task is not None:
            episode = _with_task(schema, self.task, episode)
        return replace(episode, attributes={**episode.attributes, **self.values})

    def before_its_end(self) -> "Revision":
        return replace(self, ending=None, rests_to=None)

    def _steps_kept(self, first: int, count: int) -> np.ndarray:
        is_kept = np.ones(count, bool)
        for start, stop in self.pauses:
            is_kept[max(1, start - first) : max(0, stop - first)] = False
        return np.flatnonzero(is_kept)


def _numeric(schema: Schema, episode: EpisodeData, *roles: Role) -> list[str]:
    return [key for key, spec in schema.with_role(*roles).items() if spec.is_numeric and key in episode.columns]


def _last_step(schema: Schema) -> int:
    return -2 if schema.alignment is Alignment.FINAL_ROW else -1


def _with_row(episode: EpisodeData, key: str, row: int, value: Any) -> EpisodeData:
    values = np.array(episode.columns[key])
    values[row] = value
    return episode.with_columns({key: values})


def _ending_like(schema: Schema, episode: EpisodeData, whole: EpisodeData, stop: int) -> EpisodeData:
    """A success that was noted during the rest, or the reward for it, moves to the new last step."""
    last = _last_step(schema)
    for key in (*_numeric(schema, episode, *END_FLAGS), *(key for key in events(schema) if key in episode.columns)):
        episode = _with_row(episode, key, -1, np.asarray(whole.columns[key][stop - 1 :]).max(0))
    for key in _numeric(schema, episode, Role.DISCOUNT):
        episode = _with_row(episode, key, last, whole.columns[key][last])
    for key in _numeric(schema, episode, Role.REWARD):
        rewards = np.asarray(whole.columns[key])[schema.alignment.transition_rows]
        kept = stop - 1 - schema.alignment.extra_rows
        step, is_lost = _closing_step(rewards, kept, whole.ending is Ending.TERMINATED)
        if step != kept:
            text = "a reward from the final rest moves to the last step that is kept"
            episode = _with_row(episode, key, last, rewards[step])
            episode = episode.with_notes(Note(Kind.EDIT, "reward-moved", schema.origin_of(key), text))
        if is_lost:
            text = "the terminal reward is cut with the final rest, since the last step that is kept holds a larger one"
            episode = episode.with_notes(Note(Kind.LOSS, "reward-dropped", schema.origin_of(key), text))
    return replace(episode, ending=whole.ending)


def _closing_step(rewards: np.ndarray, kept: int, is_terminated: bool) -> tuple[int, bool]:
    """The step whose reward the last `kept` one is to have, and whether a terminal reward is then left behind."""
    rewards = rewards.reshape(len(rewards), -1).astype(np.float64)
    earlier, rest = rewards[:kept], rewards[kept:]
    if not rest[1:].any():
        return kept, False
    is_sparse = not (rest[0].any() and kept)
    apart = np.abs(rest - (0 if is_sparse else earlier[-1])).max(1)
    stands_out = apart > (0 if is_sparse else np.ptp(earlier, axis=0).max())
    if is_terminated and not is_sparse and apart[-1] > apart[0] and (stands_out[-1] or not stands_out.any()):
        at = len(rest) - 1
    else:
        at = int(apart.argmax()) if stands_out.any() else 0
    is_terminal_reward = is_terminated and stands_out[-1] and (rest[-1] != rest[-2]).any()
    return kept + at, bool(is_terminal_reward and (rest[at] != rest[-1]).any())


def _with_ending(schema: Schema, ending: Ending, episode: EpisodeData) -> EpisodeData:
    if len(episode) > schema.alignment.extra_rows:
        for role, means in ((Role.TERMINAL, Ending.TERMINATED), (Role.TIMEOUT, Ending.TRUNCATED)):
            for key in _numeric(schema, episode, role):
                episode = _with_row(episode, key, -1, ending is means)
        for key in _numeric(schema, episode, Role.DISCOUNT):
            if ending is Ending.TERMINATED or not np.any(episode.columns[key][_last_step(schema)]):
                episode = _with_row(episode, key, _last_step(schema), ending is not Ending.TERMINATED)
    return replace(episode, ending=ending)


def text_keys(specs: Mapping[str, Field]) -> list[str]:
    return [key for key, spec in specs.items() if spec.dtype == TEXT and not spec.shape]


def _with_task(schema: Schema, task: str, episode: EpisodeData) -> EpisodeData:
    """A field that repeats the instruction, as GR00T's annotation does, changes with it."""
    if (own := schema.key_of(Role.TASK)) is None or own not in episode.columns:
        keys = [key for key, spec in schema.attributes.items() if spec.role is Role.TASK]
        return replace(episode, attributes={**episode.attributes, **dict.fromkeys(keys[:1], task)})
    old = np.asarray(episode.columns[own])
    texts = [key for key in text_keys(schema.fields) if key in episode.columns and any(old.flat)]
    echoes = [key for key in texts if key != own and np.array_equal(episode.columns[key], old)]
    note = Note(Kind.EDIT, "labelled", "", "repeats the task, and is set by --labels with it")
    episode = episode.with_notes(*schema.notes(note, echoes if (old != task).any() else ()))
    return episode.with_columns({key: np.full(old.shape, task, object) for key in (own, *echoes)})


def with_values(view: View, specs: Mapping[str, Field], defaults: Mapping[str, Any], lenient: bool = False) -> View:
    """New values of an episode, which a revision may then set."""
    schema = replace(view.schema, attributes={**view.schema.attributes, **specs})
    return view.then(Transform(schema, partial(_add_values, dict(defaults)), lenient=lenient))


def _add_values(defaults: Mapping[str, Any], episode: EpisodeData) -> EpisodeData:
    return replace(episode, attributes={**episode.attributes, **defaults})


def with_blank_task(view: View, key: str) -> View:
    schema = view.schema.with_fields({key: Field(TEXT, role=Role.TASK)})
    return view.then(Transform(schema, partial(_add_blank_task, key), lenient=True))


def _add_blank_task(key: str, episode: EpisodeData) -> EpisodeData:
    return episode.with_columns({key: np.full(len(episode), "", object)})


def reworded(view: View, wordings: Mapping[str, str], known: Collection[tuple[str, str]]) -> View:
    """In every text of a step or an episode that is the old wording, whole.

    The plan names the `known` pairs of a key and an old wording. Any other is named when it is met.
    """
    schema = view.schema
    keys = text_keys(schema.fields), text_keys(schema.attributes)
    notes = {
        (key, old): Note(
            Kind.EDIT, "reworded", schema.origin_of(key), "{old} is now {new}", old=repr(old), new=repr(new)
        )
        for key in chain(*keys)
        for old, new in wordings.items()
    }
    planned = [notes.pop(pair) for pair in known]
    return view.then(Transform(schema, partial(_reword, dict(wordings), *keys, notes), planned, lenient=True))


def _reword(
    wordings: Mapping[str, str],
    fields: list[str],
    values: list[str],
    notes: Mapping[tuple[str, str], Note],
    episode: EpisodeData,
) -> EpisodeData:
    met: dict[tuple[str, str], None] = {}

    def new(key: str, text: Any) -> Any:
        if not (isinstance(text, str) and (old := text.strip()) in wordings):
            return text
        met[key, old] = None
        return wordings[old]

    texts = {key: np.asarray(episode.columns[key], object) for key in fields if key in episode.columns}
    episode = episode.with_columns({key: np.frompyfunc(partial(new, key), 1, 1)(own) for key, own in texts.items()})
    episode = replace(episode, attributes={k: new(k, v) if k in values else v for k, v in episode.attributes.items()})
    return episode.with_notes(*(notes[pair] for pair in met if pair in notes))
