"""What one entry takes from a recording."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from episodio.containers.bags.recording import Recording, Topic
from episodio.formats.mapped.bags.json_values import checking
from episodio.formats.mapped.bags.path import Steps, content_of, follow, nanoseconds, path_text, resolve
from episodio.model.columns import Column, LazyColumn
from episodio.model.errors import DataError, UsageError
from episodio.model.notes import Note
from episodio.model.schema import Field


class Series(NamedTuple):
    """Values that arrive together. A feed has several where publishers share a topic, or transforms make a chain."""

    arrivals: np.ndarray
    stamps: np.ndarray | None  # The sender's times, if the entry goes by those.
    column: Column
    is_static: bool = False  # It holds at all times.
    is_assumed: bool = False  # The column is a placeholder until `borne_out` has seen the rows that are taken.
    part: Any = None  # What it is to its feed's `combine`.


@dataclass(frozen=True, eq=False, kw_only=True)
class Feed(ABC):
    """Made from one recording, and then applied to them all, in any process."""

    topic: str
    steps: Steps
    spec: Field
    stamp: Steps | None = None  # Where each message has the time to go by, unless that is its arrival.
    quaternions: tuple[int, ...] = ()  # The elements at which each starts.
    notes: Sequence[Note] = ()
    declared: Any = field(repr=False)  # The layout at `steps`, which each recording must have.
    is_only_field: bool = False  # The entry names the record round it, which had nothing else.

    @abstractmethod
    def series(self, recording: Recording, is_thorough: bool) -> dict[str, Series]:
        """By a label for each. Unless `is_thorough`, it may assume what `borne_out` then checks."""

    def combine(self, columns: Sequence[tuple[Any, Column]]) -> Column:
        """The field, from each series' `part` and its values at the ticks."""
        return columns[0][1]

    def borne_out(self, recording: Recording, rows: np.ndarray) -> Column | None:
        """For a series that `is_assumed`: a column that has these rows, if they are as was assumed."""
        raise NotImplementedError

    def findings(self, recording: Recording) -> list[Note]:
        """What only this recording's messages showed."""
        return []

    @property
    def is_costly(self) -> bool:
        """Whether every message has to be decoded for the times to be known."""
        return self.stamp is not None

    @property
    def topics(self) -> tuple[str, ...]:
        return (self.topic,)

    def messages(self, recording: Recording) -> Topic:
        topic = recording.topic(self.topic)
        for layout in topic.declared_layouts():
            try:
                fits = content_of(resolve(layout, self.steps)[1]) == self.declared
            except UsageError:
                fits = False
            if not fits:
                what = path_text(self.steps) or "the message"
                raise DataError(f"{what} on {topic.name} has another type here than in the first bag. Use --skip-bad.")
        return topic

    def stamps(self, topic: Topic) -> np.ndarray | None:
        if (steps := self.stamp) is None:
            return None

        def read() -> np.ndarray:
            return np.array(topic.values(np.arange(len(topic)), lambda m: nanoseconds(follow(m, steps))), np.int64)

        return topic.recording.once((topic.name, steps), read)

    def whole_topic(self, topic: Topic, column: Column) -> dict[str, Series]:
        return {"": Series(topic.times, self.stamps(topic), column)}

    def checked(self, topic: Topic, extract: Callable[[Any], Any]) -> "Messages":
        if self.is_only_field:
            extract = checking(topic, self.steps[:-1], {str(self.steps[-1]): self.declared}, extract)
        if not self.is_only_field or not self.spec.is_numeric:  # A record's check passes over its text.
            extract = checking(topic, self.steps, self.declared, extract)
        return Messages(topic, extract, self.spec)

    def decoded(self, topic: Topic, convert: Callable[[Any], Any]) -> "Messages":
        return Messages(topic, lambda message: convert(follow(message, self.steps)), self.spec)


class Messages(LazyColumn):
    """A value from each of a topic's messages. Only those that are chosen are decoded, and each once."""

    def __init__(self, topic: Topic, extract: Callable[[Any], Any], spec: Field) -> None:
        super().__init__(len(topic), spec.fixed_shape, spec.dtype if spec.is_numeric else object)
        self._topic, self._extract = topic, extract

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        distinct, positions = np.unique(rows, return_inverse=True)
        values = np.array(self._topic.values(distinct, self._extract), self.dtype)
        values = values.reshape(len(distinct), *self.row_shape)
        return values if np.array_equal(distinct, rows) else values[positions]
