"""The same few episodes in each row alignment, for tests of edits."""

import numpy as np

from episodio.engine.discovery import open_dataset
from support.episodes import ENDINGS, LENGTHS, coded, frames, save_episodes

ALIGNMENTS = ("transitions", "final-row", "arrival")


def positions(number, steps):
    return coded(1, number, steps, 3)


def actions(number, steps):
    return coded(3, number, steps, 3)


def rewards(number, steps):
    """Their sums are exact in float32."""
    return (100 * number + np.asarray(steps) + 1).astype(np.float32)


def aligned_episode(alignment, number):
    steps = np.arange(LENGTHS[number])
    rows = np.arange(len(steps) + (alignment != "transitions"))

    def padded(values, filler=0):
        blank = np.full_like(values[:1], filler)
        return np.concatenate(
            {"transitions": [values], "final-row": [values, blank], "arrival": [blank, values]}[alignment]
        )

    return {
        "image": frames(0, number, rows, 16, 24),
        "position": positions(number, rows),
        "action": padded(actions(number, steps)),
        "reward": padded(rewards(number, steps)),
        "discount": padded(np.full(len(steps), 0.5, np.float32), alignment == "arrival"),
        "is_first": rows == 0,
        "is_last": rows == rows[-1],
        "is_terminal": (rows == rows[-1]) & (ENDINGS[number] == "terminated"),
    }


def save_aligned(folder, alignment):
    """As npz, with a manifest that gives the alignment."""
    import episodio

    episodes = (aligned_episode(alignment, number) for number in range(len(LENGTHS)))
    episodio.write(episodes, folder, format="npz", alignment=alignment, progress=False)
    return folder


def view_of(path, **options):
    return open_dataset(path, dict(**options))


def view_over(folder, *episodes):
    return view_of(save_episodes(folder, episodes))


def arrays(episode):
    return {key: np.asarray(column) for key, column in episode.columns.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(found[key], values, err_msg=key, strict=np.asarray(values).dtype.kind != "U")
