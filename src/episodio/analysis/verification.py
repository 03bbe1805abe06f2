"""Comparing a finished output with its sources."""

from episodio.engine.plan import Plan
from episodio.model.options import RunOptions


def verify(plan: Plan, options: RunOptions) -> None:
    raise NotImplementedError
