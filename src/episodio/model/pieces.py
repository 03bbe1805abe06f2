"""Part of an episode, as an episode."""

from dataclasses import replace

import numpy as np

from episodio.model.episode import Ending, Episode
from episodio.model.schema import END_FLAGS, Alignment, Role, Schema


def piece_bounds(rows: int, max_steps: int, alignment: Alignment) -> list[tuple[int, int]]:
    """Where there are N+1 rows, one piece's final observation is the next one's first."""
    extra = alignment.extra_rows
    return [(start, min(start + max_steps + extra, rows)) for start in range(0, rows - extra, max_steps)]


def cut_piece(episode: Episode, schema: Schema, start: int, stop: int) -> Episode:
    columns = {key: column[start:stop] for key, column in episode.columns.items()}

    def set_row(row: int, value: int, *roles: Role) -> None:
        for key, spec in schema.with_role(*roles).items():
            if key in columns and spec.is_numeric:
                columns[key] = values = np.array(columns[key])
                values[row] = value

    is_last = stop == len(episode)
    if start:
        set_row(0, 1, Role.FIRST)
        if schema.alignment is not Alignment.TRANSITIONS:
            set_row(0, 0, *END_FLAGS)
        if schema.alignment is Alignment.ARRIVAL:
            set_row(0, 0, Role.ACTION, Role.REWARD)
            set_row(0, 1, Role.DISCOUNT)
    if not is_last:
        set_row(-1, 1, Role.LAST, Role.TIMEOUT)
        if schema.alignment is Alignment.FINAL_ROW:
            set_row(-1, 0, Role.ACTION, Role.REWARD, Role.DISCOUNT)
    return replace(episode, columns=columns, ending=episode.ending if is_last else Ending.TRUNCATED)
