import numpy as np
import pytest

from noisy_learning.privacy.columns import histograms, moments


def table(rows=2000):
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(55, 9, rows),
        rng.normal(0, 1e-4, rows),
        -rng.gamma(4, 1e6, rows),
        rng.random(rows) < 0.3,
        np.where(rng.random(rows) < 0.5, np.nan, rng.integers(1, 5, rows)),
    ]
    return np.stack(columns, axis=1)


@pytest.mark.parametrize("row", [[1e300, -np.inf, 5e-324], [0, 1, 2], [np.nan, 7, np.nan]])
def test_one_row_moves_the_histograms_by_at_most_one(row):
    values, numeric = table(20)[:, :3], [True, True, False]
    change = histograms(np.vstack([values, row]), numeric) - histograms(values, numeric)
    assert np.linalg.norm(change) == pytest.approx(np.sqrt(1 - np.isnan(row).mean()))


@pytest.mark.parametrize("deviation", [0, 4])
def test_moments_come_through_the_noise_in_any_unit(deviation):
    values = table()
    exact = histograms(values, [True] * 5)
    noised = exact + np.random.default_rng(1).normal(0, deviation, exact.shape)
    count, mean, std = moments(noised, deviation)
    assert count == pytest.approx((~np.isnan(values)).sum(0), rel=0.1)
    assert (abs(mean - np.nanmean(values, 0)) < 0.15 * np.nanstd(values, 0)).all()
    assert std == pytest.approx(np.nanstd(values, 0), rel=0.25)


def test_noise_alone_gives_no_column_a_scale():
    empty = histograms(np.full((5, 50), np.nan), [True] * 50)
    _, mean, std = moments(empty + np.random.default_rng(0).normal(0, 9, empty.shape), 9)
    assert not mean.any()
    assert not std.any()


def test_categories_are_only_counted():
    count, mean, std = moments(histograms(np.array([[3.0], [np.nan], [9.0]]), [False]), 0)
    assert (count, mean, std) == (2, 0, 0)
