"""The answers to the page's requests, with nothing of HTTP."""

from fractions import Fraction
from typing import Any, NamedTuple

from episodio.model.errors import UsageError, catch_data_error
from episodio.model.view import View
from episodio.options.io import WorkerOptions
from episodio.storage.backends import storage_of
from episodio.storage.cache import LruCache
from episodio.viewer.live.choices import Choices
from episodio.viewer.live.clips import Clip
from episodio.viewer.live.survey import Survey
from episodio.viewer.overview import Overview

_OPEN_EPISODES = 2  # The one that is watched, and the next.


class Curating(NamedTuple):
    choices: Choices
    command: str  # Which applies them.
    ratio: Fraction  # The source's steps for each one that is shown.
    uncut: str  # Why no start or stop can be set, if none can.


class Session:
    def __init__(
        self, view: View, whole: View, curating: Curating | None, is_checked: bool, running: WorkerOptions
    ) -> None:
        self._view, self._overview, self._curating = view, Overview(view, whole), curating
        self._positions = {number: position for position, number in enumerate(self._overview.numbers)}
        self._clips = LruCache(_OPEN_EPISODES)
        self.survey = Survey(self._overview, is_checked, running)
        # Reading all of a bucket is paid for, so it waits to be asked for.
        self._surveys_unasked = storage_of(view.sources[0].reader.path).has_cheap_reads

    def overview(self) -> dict[str, Any]:
        overview = {"revision": self.survey.revision, **self._overview.packed(), "curation": None}
        if self._curating:
            choices, command, ratio, uncut = self._curating
            settings = {"file": str(choices.path), "success": choices.success, "command": command, "uncut": uncut}
            overview["curation"] = {**settings, "ratio": ratio.as_integer_ratio()}
        return overview

    def state(self) -> dict[str, Any]:
        """The page asks for it once its first episode is shown, and then every second."""
        if self._surveys_unasked:
            self.survey.start()
        survey, stamp = self.survey, self._curating and self._curating.choices.stamp()
        return {"progress": survey.status, "revision": survey.revision, "waits": not survey.is_started, "labels": stamp}

    def labels(self) -> dict[str, Any]:
        return self._choices().read()

    def change_labels(self, changes: Any) -> dict[str, Any]:
        return self._choices().change(changes)

    def _choices(self) -> Choices:
        if not self._curating:
            raise UsageError("This viewer takes no labels.")
        return self._curating.choices

    def start_survey(self) -> dict[str, Any]:
        self.survey.start()
        return {}

    def episode(self, number: int) -> dict[str, Any]:
        with catch_data_error() as damage:
            if (clip := self._clip(number)) is None:
                return {"problems": [f"Episode {number} has no steps."]}
            return clip.described(self._overview.steps_of_findings(number))
        return {"problems": [str(damage.error)]}

    def steps(self, number: int, start: int) -> dict[str, Any]:
        if (clip := self._clip(number)) is None or start >= clip.length:
            raise UsageError(f"Episode {number} has no step {start}.")
        return clip.steps(start)

    def _clip(self, number: int) -> Clip | None:
        def read() -> Clip | None:
            episode = self._view.read(self._positions[number])
            return Clip(episode, self._view.schema) if len(episode) else None

        if number not in self._positions:
            raise UsageError(f"There is no episode {number} here.")
        return self._clips.get(number, read)
