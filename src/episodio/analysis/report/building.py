"""The whole page, within a size."""

from episodio.analysis.display.cameras import shown_cameras
from episodio.analysis.display.choosing import choose_episodes
from episodio.analysis.display.signals import shown_signals
from episodio.analysis.report.clips import record_clips
from episodio.analysis.report.overview import build_overview
from episodio.analysis.report.packing import data_block
from episodio.analysis.report.page import render_page
from episodio.analysis.selection import select_by_number
from episodio.engine.progress import Console
from episodio.engine.workers import Workers
from episodio.model.notes import Kind, Note
from episodio.model.selection import Selection
from episodio.model.view import View

_EPISODES_BY_DEFAULT = 8


def build_report(
    view: View, selection: Selection, max_size: int, is_checked: bool, workers: Workers, console: Console
) -> bytes:
    """The page describes every episode. The selection says which of them it can play."""
    select_by_number(view, selection)  # A mistyped number is refused before the dataset is read.
    overview, unfit = build_overview(view, is_checked, workers, console)
    chosen = choose_episodes(view, selection, unfit, _EPISODES_BY_DEFAULT, workers, console)
    notes = [
        Note(Kind.WARNING, "", f"episode {at} is damaged or empty, and is not played") for at in chosen if at in unfit
    ]
    if errors := sum(finding["severity"] == "error" for finding in overview["findings"]):
        notes.append(Note(Kind.WARNING, "", f"the dataset has errors; the page lists {errors}"))
    blocks = data_block("overview", overview)
    room = max_size - len(render_page(blocks))
    if room < 0:
        text = f"the page takes {max_size - room:,} bytes with no episode to play, which is over --max-size"
        notes.append(Note(Kind.WARNING, "", text))
    elif shown_cameras(view.schema) or shown_signals(view.schema):
        clips, remarks = record_clips(view, [at for at in chosen if at not in unfit], room, workers, console)
        blocks += "".join(clips.values())
        notes += remarks
    console.tell(notes)
    return render_page(blocks)
