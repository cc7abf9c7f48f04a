"""Intervals and tests agree with statsmodels, scipy and their published formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from cot_readout.stats import intervals

# The counts of a paired 2x2 table: successes in both samples, in the first only, in the second only, and in neither.
CONTINGENCY_TABLES = st.lists(st.integers(0, 30), min_size=4, max_size=4).filter(sum)


def expand_table(counts):
    """Return the paired outcomes that have these contingency counts, and a distinct cluster index for each pair."""
    return np.repeat([1.0, 1, 0, 0], counts), np.repeat([1.0, 0, 1, 0], counts), np.arange(sum(counts))


@given(CONTINGENCY_TABLES, st.sampled_from([1, 4]))
def test_rate_interval_equals_wilson_at_the_bonferroni_level(counts, comparison_count):
    outcomes, _, clusters = expand_table(counts)
    interval = intervals.compute_rate_interval(outcomes, clusters, comparison_count)
    expected = proportion_confint(outcomes.sum(), len(outcomes), alpha=0.05 / comparison_count, method="wilson")
    assert (interval.low, interval.high) == pytest.approx(expected, abs=1e-9)


@given(CONTINGENCY_TABLES, st.sampled_from([1, 4]))
def test_unclustered_sign_flip_test_equals_bonferroni_corrected_mcnemar(counts, comparison_count):
    first, second, clusters = expand_table(counts)
    expected = min(1, comparison_count * mcnemar(np.reshape(counts, (2, 2)), exact=True).pvalue)
    assert intervals.compute_sign_flip_p_value(first - second, clusters, comparison_count) == pytest.approx(expected)


def test_difference_interval_equals_newcombe_formula():
    counts = (36, 12, 2, 10)
    both, first_only, second_only, neither = counts
    size = sum(counts)
    first_rate = (both + first_only) / size
    second_rate = (both + second_only) / size
    first_low, first_high = proportion_confint(both + first_only, size, method="wilson")
    second_low, second_high = proportion_confint(both + second_only, size, method="wilson")
    marginal_product = (both + first_only) * (second_only + neither) * (both + second_only) * (first_only + neither)
    phi = (both * neither - first_only * second_only - size / 2) / marginal_product**0.5

    def combine_margins(first_margin, second_margin):
        return (first_margin**2 - 2 * phi * first_margin * second_margin + second_margin**2) ** 0.5

    expected_low = first_rate - second_rate - combine_margins(first_rate - first_low, second_high - second_rate)
    expected_high = first_rate - second_rate + combine_margins(first_high - first_rate, second_rate - second_low)
    interval = intervals.compute_difference_interval(*expand_table(counts))
    assert (interval.low, interval.high) == pytest.approx((expected_low, expected_high))


@given(CONTINGENCY_TABLES, st.integers(1, 7))
def test_intervals_contain_their_estimate_and_have_positive_width(counts, cluster_size):
    first, second, indices = expand_table(counts)
    clusters = indices // cluster_size
    results = [
        intervals.compute_rate_interval(first, clusters),
        intervals.compute_difference_interval(first, second, clusters),
    ]
    if second.any():
        outcomes = np.stack([first, second], 1)
        results.append(intervals.bootstrap_ratio_interval(outcomes, np.array([1, 0]), np.array([0, 1]), clusters, 0))
    for interval in results:
        assert interval.low <= interval.estimate <= interval.high
        assert interval.low < interval.high


def test_clustered_sign_flip_test_equals_scipy_permutation_test():
    differences = np.random.default_rng(0).choice([-1.0, 0, 1, 1], 40)
    clusters = np.arange(40) // 4
    expected = stats.permutation_test([np.bincount(clusters, differences)], np.sum, permutation_type="samples")
    assert intervals.compute_sign_flip_p_value(differences, clusters) == pytest.approx(expected.pvalue)


def test_duplicates_within_clusters_do_not_narrow_the_interval():
    outcomes = np.array([1.0] * 14 + [0.0] * 6)
    original = intervals.compute_rate_interval(outcomes, np.arange(20))
    duplicated = intervals.compute_rate_interval(outcomes.repeat(50), np.arange(1000) // 50)
    assert duplicated.low <= original.low
    assert duplicated.high >= original.high


@pytest.mark.parametrize("p_values", [[0.3], [0.04, 0.01, 0.03, 0.011], [1.0, 0.2, 0.2, 1e-9]])
def test_holm_adjustment_equals_statsmodels(p_values):
    assert intervals.compute_holm_p_values(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
