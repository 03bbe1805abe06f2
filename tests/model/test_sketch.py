import json

import numpy as np
import pytest

from episodio.model.sketch import RunningStats

SHARES = [0, 0.01, 0.5, 0.99, 1]


def merged(values, parts):
    total = RunningStats(values.shape[1])
    for part in np.array_split(values, parts):
        total.merge(RunningStats.from_json(json.loads(json.dumps(RunningStats.of(part).to_json()))))
    return total


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint8", "bool"])
@pytest.mark.parametrize("rows", [1, 2, 1001])
def test_small_data_equals_numpy(dtype, rows):
    values = np.random.default_rng(0).uniform(0, 1.5 if dtype == "bool" else 255, (rows, 3))
    values = (values // 1 if dtype == "bool" else values).astype(dtype)
    summary, wide = merged(values, 7), values.astype(float)
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(getattr(summary, name), getattr(wide, name)(axis=0), rtol=1e-12)
    np.testing.assert_allclose(summary.quantiles(SHARES), np.quantile(wide, SHARES, axis=0), rtol=1e-12)
    assert (summary.rows, summary.rank_error) == (rows, 0)


@pytest.mark.parametrize("parts", [1, 3, 200])
def test_large_data_stays_within_the_stated_error_and_memory(parts):
    rows = 600_001
    values = np.stack([np.arange(rows), np.random.default_rng(0).permutation(rows)], axis=1)
    summary = merged(values, parts)
    assert 0 < summary.rank_error < np.log2(2 * rows / summary.capacity) / summary.capacity
    assert np.abs(summary.quantiles(SHARES) / (rows - 1) - np.array(SHARES)[:, None]).max() <= summary.rank_error
    assert sum(rows for rows, _ in summary.to_json()["arrays"]) < 5 * summary.capacity


def test_values_that_are_not_finite_are_left_out():
    summary = merged(np.array([[1, np.nan], [np.inf, np.nan], [3, -np.inf]]), 3)
    assert summary.count.tolist() == [2, 0]
    for found in (summary.mean, summary.quantiles([0.5])[0], summary.std + 1, summary.max - 1):
        np.testing.assert_array_equal(found, [2, np.nan])


def test_a_large_offset_keeps_a_small_spread_and_a_constant_has_none():
    summary = merged(np.stack([1e9 + np.tile([0.0, 1.0], 50), np.full(100, 0.1)], axis=1), 9)
    assert summary.std.tolist() == [pytest.approx(0.5), 0]


def test_pixels_do_not_overflow():
    assert RunningStats.of(np.tile(np.array([[0], [255]], np.uint8), (50_000, 1))).std / 255 == pytest.approx(0.5)
