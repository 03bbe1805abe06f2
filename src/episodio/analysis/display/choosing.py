"""Which episodes are shown."""

from collections.abc import Collection
from dataclasses import replace

from episodio.analysis.display.sampling import spread
from episodio.analysis.selection import require_some, select_by_content, select_by_number
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.selection import Selection
from episodio.model.view import View


def choose_episodes(
    view: View, selection: Selection, unfit: Collection[int], by_default: int, workers: Workers, console: Console
) -> list[int]:
    """Numbers in a whole dataset. An `unfit` episode is chosen only if --episodes alone names it."""
    view = select_by_number(view, selection)
    if selection.where or selection.top or not selection.episodes:
        numbers = view.table.columns["number"].tolist()
        view = view.select([at for at, number in enumerate(numbers) if number not in unfit])
    if selection.chosen():
        view = replace(view, is_screened=True)  # Files that are missing for other episodes do not matter here.
        view = require_some(select_by_content(view, selection, workers, console), selection)
    else:
        view = view.select(spread(len(view), by_default))
    return view.table.columns["number"].tolist()
