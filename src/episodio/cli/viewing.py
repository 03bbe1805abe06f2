"""report and preview."""

from typing import Any


def add_commands(commands: Any) -> None:
    pass
