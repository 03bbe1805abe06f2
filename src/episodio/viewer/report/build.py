"""A report: the page, with an overview of every episode and as many clips as its size allows."""

from episodio.engine.progress import Console
from episodio.engine.select import select_by_number
from episodio.engine.workers import Workers
from episodio.model.notes import Kind, Note
from episodio.model.view import View
from episodio.options.selection import Selection
from episodio.viewer.episode import choose_episodes
from episodio.viewer.overview import Overview
from episodio.viewer.packing import data_block
from episodio.viewer.page import report_page
from episodio.viewer.report.clips import record_clips

_EPISODES_BY_DEFAULT, _FLAGGED_BY_DEFAULT = 8, 32


def build_report(
    view: View,
    selection: Selection,
    max_size: int,
    is_checked: bool,
    play_command: tuple[str, str],
    workers: Workers,
    console: Console,
) -> bytes:
    """The selection says which episodes it can play. For the others it gives `play_command`, round their number."""
    select_by_number(view, selection)  # A mistyped number is refused before the dataset is read.
    overview = Overview(view)
    overview.index(workers, console)
    if is_checked:
        overview.check(workers, console)
    overview.sum_up(workers, console)
    chosen, unfit, data = _by_claim(view, overview, selection, workers, console), overview.unfit, overview.packed()
    text = "episode {number} is damaged or empty, and is not played"
    notes = [Note(Kind.WARNING, "unplayed", "", text, number=at) for at in chosen if at in unfit]
    if errors := sum(finding.level == "error" for finding in overview.findings):
        notes.append(
            Note(Kind.WARNING, "has-errors", "", "the dataset has errors; the page lists {count}", count=errors)
        )
    blocks = data_block("overview", {**data, "playCommand": play_command})
    room = max_size - len(report_page(blocks))
    if room < 0:
        text = "the page takes {size:,} bytes with no episode to play, which is over --max-size"
        notes.append(Note(Kind.WARNING, "oversize", "", text, size=max_size - room))
    elif data["playable"]:
        steps = {at: overview.steps_of_findings(at) for at in chosen if at not in unfit}
        clips, unplayed = record_clips(view, steps, room, workers, console)
        blocks += "".join(clips.values())
        notes += unplayed
    console.log_notes(notes)
    return report_page(blocks)


def _by_claim(view: View, overview: Overview, selection: Selection, workers: Workers, console: Console) -> list[int]:
    """The episodes to play, with those last that are the first to be left out."""
    unfit = overview.unfit
    chosen = choose_episodes(view, selection, unfit, _EPISODES_BY_DEFAULT, workers, console)
    if selection.top or selection.episodes:
        return chosen
    flagged = [at for at in overview.flagged if at not in unfit]
    among = set(chosen)
    first = [at for at in flagged if at in among] if selection.where else flagged[:_FLAGGED_BY_DEFAULT]
    return list(dict.fromkeys([*first, *chosen]))
