"""Intervals cover the true value as often as they claim. `make calibrate` runs the full simulation."""

import os
from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import binom

from cot_readout.stats import intervals
from cot_readout.stats.sequential import plan_sample_sizes
from cot_readout.stats.wilson import compute_wilson_interval

IS_FULL_CALIBRATION = bool(os.environ.get("FULL_CALIBRATION"))
SIMULATION_COUNT = 2000 if IS_FULL_CALIBRATION else 150
MIN_COVERAGE = 0.92 if IS_FULL_CALIBRATION else 0.88

# Each design is (number of clusters, items per cluster, within-cluster correlation).
DESIGNS = [(50, 1, 0), (200, 1, 0), (50, 4, 0.3), (20, 10, 0.5), (10, 20, 0.3), (50, 3, 1)]
# Each entry holds the true rates of three conditions, in descending order.
TRUE_RATES = [(0.9, 0.5, 0.1), (0.98, 0.95, 0.02), (0.7, 0.3, 0.25), (1.0, 0.35, 0.0)]


def simulate_outcomes(rng, clusters, cluster_size, correlation, true_rates):
    """Return binary outcomes [items, 3] that are correlated within an item and within a cluster.

    Each uniform draw is its own, its item's or its cluster's. It stays uniform, so `true_rates` are exact.
    """
    item_count = len(clusters)
    uses_item_draw = rng.random((item_count, 3)) < 0.7
    draws = np.where(uses_item_draw, rng.random((item_count, 1)), rng.random((item_count, 3)))
    uses_cluster_draw = rng.random((item_count, 1)) < correlation**0.5
    cluster_draws = draws[::cluster_size][clusters]
    return (np.where(uses_cluster_draw, cluster_draws, draws) < true_rates).astype(float)


def compute_intervals(outcomes, clusters, seed):
    first, second, third = outcomes.T
    results = {
        "rate": intervals.compute_rate_interval(first, clusters),
        "middle rate": intervals.compute_rate_interval(second, clusters),
        "difference": intervals.compute_difference_interval(first, second, clusters),
        "contrast": intervals.bootstrap_ratio_interval(outcomes, np.array([1, -1, -1]), None, clusters, seed),
    }
    if intervals.compute_difference_interval(first, third, clusters).low > 0:
        results["ratio"] = intervals.bootstrap_ratio_interval(
            outcomes, np.array([0, 1, -1]), np.array([1, 0, -1]), clusters, seed
        )
    return results


def compute_exact_rate_coverage(clusters, cluster_count, true_rate):
    """Return the coverage of the rate interval when all outcomes in a cluster are equal, so that it is binomial."""
    coverage = 0.0
    for success_count in range(cluster_count + 1):
        interval = intervals.compute_rate_interval((clusters < success_count).astype(float), clusters)
        if interval.low <= true_rate <= interval.high:
            coverage += float(binom.pmf(success_count, cluster_count, true_rate))
    return coverage


@pytest.mark.parametrize("true_rates", TRUE_RATES, ids=str)
@pytest.mark.parametrize(("cluster_count", "cluster_size", "correlation"), DESIGNS)
def test_intervals_reach_nominal_coverage(cluster_count, cluster_size, correlation, true_rates, monkeypatch):
    if not IS_FULL_CALIBRATION:  # The bootstrap dominates the run time, and more draws only refine its quantiles.
        monkeypatch.setattr(intervals, "_BOOTSTRAP_DRAW_COUNT", 800)
    rng = np.random.default_rng(0)
    clusters = np.arange(cluster_count).repeat(cluster_size)
    high_rate, middle_rate, low_rate = true_rates
    true_values = {
        "rate": high_rate,
        "middle rate": middle_rate,
        "difference": high_rate - middle_rate,
        "ratio": (middle_rate - low_rate) / (high_rate - low_rate),
        "contrast": high_rate - middle_rate - low_rate,
    }
    hits = defaultdict(list)
    for seed in range(SIMULATION_COUNT):
        outcomes = simulate_outcomes(rng, clusters, cluster_size, correlation, true_rates)
        for name, interval in compute_intervals(outcomes, clusters, seed).items():
            hits[name].append(interval.low <= true_values[name] <= interval.high)

    coverage = {name: round(float(np.mean(hits[name])), 3) for name in true_values}
    if cluster_size == 1 or correlation == 1:
        coverage["rate"] = round(compute_exact_rate_coverage(clusters, cluster_count, high_rate), 3)
    print((cluster_count, cluster_size, correlation), true_rates, coverage)
    assert min(coverage.values()) >= MIN_COVERAGE


@pytest.mark.parametrize("true_rate", [0.5, 0.8, 0.95])
def test_bonferroni_intervals_hold_simultaneously_at_all_planned_sizes(true_rate):
    sizes = plan_sample_sizes(1319)
    rng = np.random.default_rng(0)
    covered_count = 0
    for _ in range(2000):
        success_counts = (rng.random(1319) < true_rate).cumsum()
        results = [
            compute_wilson_interval(success_counts[size - 1] / size, size, comparison_count=len(sizes))
            for size in sizes
        ]
        if all(interval.low <= true_rate <= interval.high for interval in results):
            covered_count += 1
    assert covered_count >= 0.94 * 2000
