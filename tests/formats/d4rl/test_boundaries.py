import numpy as np
import pytest
from support.reading import view_of
from support.recordings import d4rl_arrays, save_hdf5

from episodio.model.notes import Kind


@pytest.fixture
def scan(tmp_path):
    def run(arrays, **options):
        view = view_of(save_hdf5(tmp_path / "data.hdf5", arrays), **options)
        return view.table.columns["length"].tolist(), view.notes[0]

    return run


@pytest.mark.parametrize(
    ("lengths", "flags", "rule", "legacy"),
    [
        ([1000] * 12, "O" * 12, "timeouts", [1001, *[1000] * 10, 999]),
        ([1000, 1000, 300, 200], "OOTT", "either", [2300, 200]),
        ([200] * 10, "O" * 10, "timeouts", [1001, 999]),
        ([300, 40, 500], "TOT", "either", [300, 540]),
        ([300, 40, 1000, 1000, 100], "TOOOT", "either", [300, 1000, 1000, 140]),
        ([400, 600], "OO", "timeouts", [1000]),
        ([500, 501], "OO", "timeouts", [1001]),
        ([10, 1500], "TT", "terminals", [10, 1000, 500]),
        ([1001] * 3, "OOO", "timeouts", [1001, 1000, 1000, 2]),
        ([300, 1000, 20, 4], "TOT-", "either", [300, 1000, 20, 4]),
    ],
)
def test_auto_finds_the_true_episodes_and_legacy_the_old_ones(scan, lengths, flags, rule, legacy):
    arrays = d4rl_arrays(lengths, flags)
    found, note = scan(arrays)
    assert found == lengths and f"'{rule}'" in note.text and note.kind is Kind.INFO
    assert scan(arrays, boundaries="legacy")[0] == legacy


def test_antmaze_flags_goal_rows_that_are_no_resets(scan):
    arrays = d4rl_arrays([1001, 1001], "OO")
    arrays["terminals"] = np.isin(np.arange(2002), range(600, 605)).astype(np.float32)
    found, note = scan(arrays)
    assert found == [1001, 1001] and "'timeouts'" in note.text and "0 of 1 terminals, which stays set" in note.text
    assert scan(arrays, boundaries="legacy")[0] == [601, 1, 1, 1, 1, 1000, 397]
    assert scan(arrays, boundaries="either")[0] == [601, 1, 1, 1, 1, 396, 1001]
    assert scan(arrays, boundaries="terminals")[0] == [601, 1, 1, 1, 1, 1397]


def test_false_timeouts_within_demonstrations(scan):
    arrays = d4rl_arrays([230, 260, 250], "TTT")
    arrays["timeouts"][[199, 429, 689]] = True
    assert scan(arrays)[0] == [230, 260, 250]
    assert scan(arrays, boundaries="timeouts")[0] == [200, 230, 260, 50]


def test_door_human(samples):
    view = view_of(samples / "d4rl/door-human-v0.hdf5")
    lengths = view.table.columns["length"]
    assert (len(view), lengths.sum(), lengths.min(), lengths.max()) == (25, 6729, 223, 300)
    assert len(view_of(samples / "d4rl", boundaries="either")) == 50
    assert view_of(samples / "d4rl", boundaries="legacy").table.columns["length"].tolist() == lengths.tolist()


@pytest.mark.parametrize("observations", [np.zeros((60, 2)), np.random.default_rng(0).random((60, 8))])
def test_without_evidence_it_takes_either_flag_and_warns(scan, observations):
    found, note = scan(d4rl_arrays([10, 20, 15, 15], "TOTO") | {"observations": observations})
    assert found == [10, 20, 15, 15] and note.kind is Kind.WARNING and "--boundaries" in note.text


def test_next_observations_show_resets_that_do_not_jump(scan):
    arrays = d4rl_arrays([10, 20, 15], "TOT") | {"observations": np.zeros((45, 1))}
    arrays["next_observations"] = (arrays["terminals"] | arrays["timeouts"])[:, None] * 1.0
    found, note = scan(arrays)
    assert found == [10, 20, 15] and note.kind is Kind.INFO


def test_without_flags_the_step_limit_is_asked_for(scan):
    arrays = d4rl_arrays([25], "-")
    del arrays["timeouts"]
    found, note = scan(arrays)
    assert found == [25] and note.kind is Kind.WARNING and "--max-steps" in note.text
    assert scan(arrays, max_steps=10)[0] == [10, 10, 5]


def test_uneven_timeouts_and_an_unfinished_tail(tmp_path):
    view = view_of(save_hdf5(tmp_path / "data.hdf5", d4rl_arrays([3, 1, 6, 2], "OOO-")))
    assert [(len(e), e.ending) for e in view] == [(3, "truncated"), (1, "truncated"), (6, "truncated"), (2, "unknown")]
