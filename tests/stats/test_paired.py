"""Compares the paper's bootstrap and exact tests with scipy and statsmodels."""

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar

from cot_readout.stats.estimates import Unit
from cot_readout.stats.paired import (
    compute_paired_p_value,
    compute_spearman_p_value,
    estimate_contrast,
    estimate_spearman,
)


def to_scores(values):
    return {Unit(index, index): float(value) for index, value in enumerate(values)}


@pytest.mark.parametrize(
    ("weights", "denominator_weights", "statistic"),
    [
        ([1, -1, 0], None, lambda first, second, _, axis: first.mean(axis) - second.mean(axis)),
        (
            [0, 1, -1],
            [1, 0, -1],
            lambda first, second, third, axis: (second - third).mean(axis) / (first - third).mean(axis),
        ),
    ],
)
def test_contrast_equals_scipys_paired_percentile_bootstrap(weights, denominator_weights, statistic):
    rng = np.random.default_rng(0)
    columns = [(rng.random(300) < rate).astype(float) for rate in (0.9, 0.6, 0.1)]
    estimate = estimate_contrast(list(map(to_scores, columns)), weights, denominator_weights, seed=0)
    expected = stats.bootstrap(columns, statistic, paired=True, method="percentile", rng=rng).confidence_interval
    assert estimate.estimate == pytest.approx(statistic(*columns, axis=0))
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=0.008)


def test_contrast_uses_all_items_of_each_rate():
    estimate = estimate_contrast([to_scores([1] * 10 + [0] * 10), to_scores([0] * 8 + [1] * 2)], [1, -1], None, 0)
    assert (estimate.estimate, estimate.n) == (pytest.approx(0.5 - 0.2), 10)
    floor = to_scores([1, 0, 0] * 100)
    assert estimate_contrast([to_scores([1, 0, 0] * 23), floor], [1, -1], None, 0).high > 0.08


def test_interval_has_width_when_all_items_agree_or_clusters_are_few():
    estimate = estimate_contrast([to_scores([1] * 20), to_scores([0] * 20)], [1, -1], None, 0)
    assert estimate.low < 0.9
    assert estimate.high == 1
    clustered = [{Unit(index % 2, index): float(index < limit) for index in range(40)} for limit in (20, 0)]
    assert estimate_contrast(clustered, [1, -1], None, 0).low < 0


def test_paired_p_value_is_mcnemars():
    first, second = to_scores([1] * 9 + [0] * 2 + [1] * 5), to_scores([0] * 9 + [1] * 7)
    assert compute_paired_p_value(first, second, 5) == pytest.approx(mcnemar([[5, 9], [2, 0]], exact=True).pvalue)


@pytest.mark.parametrize(
    ("rates", "expected_r", "expected_p"),
    [([0.614, 0.625, 0.649, 0.685, 0.992], 1, 0.017), ([0.667, 0.621, 0.668, 0.767, 0.963], 0.9, 0.083)],
)
def test_spearman_reproduces_table_12(rates, expected_r, expected_p):
    score_sets = [to_scores([rate] * 3) for rate in rates]
    assert estimate_spearman(score_sets, 0).estimate == pytest.approx(expected_r)
    assert round(compute_spearman_p_value(score_sets), 3) == expected_p
