"""The between-group standard deviation of a rate, and the permutation test of homogeneity."""

import numpy as np
import pytest
from scipy.stats import fisher_exact

from cot_readout.stats.heterogeneity import estimate_heterogeneity


def simulate_heterogeneity(group_rates, sample_size, seed):
    generator = np.random.default_rng(seed)
    groups = generator.integers(len(group_rates), size=sample_size)
    successes = generator.random(sample_size) < np.array(group_rates)[groups]
    return estimate_heterogeneity(successes.tolist(), groups.tolist(), seed)


@pytest.mark.parametrize("expected_deviation", [0.0, 0.1, 0.4])
def test_standard_deviation_excludes_sampling_noise(expected_deviation):
    result = simulate_heterogeneity([0.5 - expected_deviation, 0.5 + expected_deviation] * 32, 12_000, seed=0)
    assert result.standard_deviation == pytest.approx(expected_deviation, abs=0.02)


def test_equal_rates_are_rarely_rejected():
    p_values = [simulate_heterogeneity([0.7] * 8, 50, seed).p for seed in range(100)]
    assert sum(p_value <= 0.05 for p_value in p_values) <= 9  # The 97th percentile of Binomial(100, 0.05).


def test_p_value_of_two_equally_large_groups_matches_fishers_exact_test():
    successes = [True] * 14 + [False] * 6 + [True] * 8 + [False] * 12
    result = estimate_heterogeneity(successes, ["a"] * 20 + ["b"] * 20, seed=0)
    assert result.p == pytest.approx(fisher_exact([[14, 6], [8, 12]]).pvalue, abs=0.015)


@pytest.mark.parametrize("rate", [0.0, 1.0])
def test_constant_outcomes_have_no_heterogeneity(rate):
    result = simulate_heterogeneity([rate] * 8, 100, seed=0)
    assert (result.standard_deviation, result.p) == (0, 1)


@pytest.mark.parametrize(("group_count", "sample_size"), [(64, 50), (64, 120), (2, 20), (1, 200), (8, 0)])
def test_too_little_data_gives_no_estimate(group_count, sample_size):
    assert simulate_heterogeneity([0.5] * group_count, sample_size, seed=0) is None
