"""Tests of differences between two samples. `make calibrate` runs the full simulation."""

import os
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import ttest_rel
from statsmodels.stats.proportion import confint_proportions_2indep

from cot_readout.stats import two_sample
from cot_readout.stats.two_sample import Sample, estimate_sample_difference

IS_FULL_CALIBRATION = bool(os.environ.get("FULL_CALIBRATION"))
SIMULATION_COUNT = 1000 if IS_FULL_CALIBRATION else 40
MIN_COVERAGE = 0.93 if IS_FULL_CALIBRATION else 0.85
MAX_FALSE_POSITIVE_RATE = 0.07 if IS_FULL_CALIBRATION else 0.15


class Design(NamedTuple):
    """Two samples of `item_count` items, of which `shared_count` are in both.

    `correlation_sign` is -1 if an item that is easy in one sample is hard in the other.
    """

    item_count: int
    shared_count: int
    cluster_count: int | None = None
    correlation_sign: int = 1


DESIGNS = [Design(50, 50), Design(60, 0), Design(100, 40, 20, -1)]
# Each entry holds the true rates of three conditions in the first sample, and in the second.
TRUE_RATES = [((0.9, 0.5, 0.1), (0.9, 0.5, 0.1)), ((0.98, 0.95, 0.02), (0.7, 0.3, 0.2))]
if IS_FULL_CALIBRATION:
    DESIGNS += [Design(20, 20), Design(200, 200, 50), Design(200, 200, 10), Design(200, 0, 50), Design(100, 40)]
    TRUE_RATES += [((0.98, 0.95, 0.02), (0.98, 0.95, 0.02)), ((1.0, 1.0, 0.0), (0.97, 0.92, 0.0))]
# The numerator and denominator weights of each metric.
METRICS = {
    "rate": ((1,), None),
    "fractional": ((1,), None),
    "contrast": ((1, -1), None),
    "ratio": ((0, 1, -1), (1, 0, -1)),
}


def create_rate_sample(success_count, size, first_cluster=0):
    return Sample((np.arange(size) < success_count).astype(float)[:, None], first_cluster + np.arange(size))


def simulate_samples(rng, design, true_rates, metric):
    """Return two samples whose scores are correlated within an item and a cluster, and have means `true_rates`."""
    total_count = 2 * design.item_count - design.shared_count
    clusters = np.arange(total_count) % (design.cluster_count or total_count)
    uses_cluster_draw = rng.random(total_count) < 0.6
    item_draws = np.where(uses_cluster_draw, rng.random(total_count)[clusters], rng.random(total_count))[:, None]
    numerator_weights, denominator_weights = METRICS[metric]
    shape = (design.item_count, len(numerator_weights))
    selections = (slice(design.item_count), slice(-design.item_count, None))
    samples = []
    for rates, selection, sign in zip(true_rates, selections, (1, design.correlation_sign), strict=True):
        draws = np.where(rng.random(shape) < 0.7, (sign * item_draws[selection]) % 1, rng.random(shape))
        scores = (draws < rates[: shape[1]]).astype(float)
        if metric == "fractional":  # Mix in zero-mean noise, keeping the scores in [0, 1] and their mean exact.
            scores = 0.6 * scores + 0.4 * rng.binomial(7, rates[0], shape) / 7
        samples.append(Sample(scores, clusters[selection], numerator_weights, denominator_weights))
    return samples


@cache
def simulate_rates(design, true_rates, metric):
    """Return the fraction of intervals that cover the true difference, and the fraction of significant tests."""
    rng = np.random.default_rng(0)
    first_value, second_value = (
        Sample(np.array([rates[: len(METRICS[metric][0])]]), np.zeros(1, int), *METRICS[metric]).estimate
        for rates in true_rates
    )
    differences = []
    for _ in range(SIMULATION_COUNT):
        first, second = simulate_samples(rng, design, true_rates, metric)
        if first.is_defined and second.is_defined:
            differences.append(estimate_sample_difference(first, second, design.shared_count == design.item_count))
    differences = list(filter(None, differences))
    coverage = np.mean([result.low <= first_value - second_value <= result.high for result in differences])
    rejection_rate = np.mean([result.p < 0.05 for result in differences])
    print("RESULT", metric, tuple(design), true_rates, f"coverage {coverage:.3f} rejected {rejection_rate:.3f}")
    return coverage, rejection_rate


@pytest.mark.parametrize("design", DESIGNS, ids=str)
@pytest.mark.parametrize("metric", METRICS)
class TestCalibration:
    @pytest.fixture(autouse=True)
    def reduce_p_value_precision(self, monkeypatch):
        """Shorten the search for p-values, which dominates the run time. Their first 3 digits suffice here."""
        monkeypatch.setattr(two_sample, "_BISECTION_STEP_COUNT", 12)

    def test_interval_reaches_nominal_coverage(self, design, metric):
        assert min(simulate_rates(design, rates, metric)[0] for rates in TRUE_RATES) >= MIN_COVERAGE

    def test_false_positive_rate_is_at_most_nominal(self, design, metric):
        null_rates = [rates for rates in TRUE_RATES if rates[0] == rates[1]]
        assert max(simulate_rates(design, rates, metric)[1] for rates in null_rates) <= MAX_FALSE_POSITIVE_RATE


@pytest.mark.parametrize("comparison_count", [1, 20])
@pytest.mark.parametrize("counts", [(190, 200, 40, 200), (56, 70, 48, 80), (0, 10, 0, 20), (10, 10, 0, 20)], ids=str)
def test_independent_rates_match_statsmodels(counts, comparison_count):
    first, second = create_rate_sample(*counts[:2]), create_rate_sample(*counts[2:], first_cluster=1000)
    result = estimate_sample_difference(first, second, False, comparison_count)
    expected = confint_proportions_2indep(*counts, method="newcomb", alpha=0.05 / comparison_count)
    assert (result.low, result.high) == pytest.approx(expected)


def test_p_value_is_the_level_at_which_the_interval_reaches_zero():
    result = estimate_sample_difference(create_rate_sample(56, 70), create_rate_sample(48, 80, 1000), False)
    assert confint_proportions_2indep(56, 70, 48, 80, method="newcomb", alpha=result.p)[0] == pytest.approx(0, abs=1e-5)


def test_fractional_scores_approach_the_paired_t_test():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 2000, 1)) * [[[1]], [[0.95]]]
    result = estimate_sample_difference(Sample(first, np.arange(2000)), Sample(second, np.arange(2000)), True)
    expected = ttest_rel(first[:, 0], second[:, 0]).confidence_interval()
    assert (result.low, result.high) == pytest.approx(tuple(expected), abs=2e-4)


def test_fractional_differences_below_one_half_are_detected():
    first, second = (Sample(np.full((100, 1), score), np.arange(100)) for score in (0.4, 0.1))
    assert estimate_sample_difference(first, second, True).p < 0.001


def test_opposite_outcomes_on_shared_items_widen_an_unpaired_interval():
    scores = (np.arange(100) % 2).astype(float)[:, None]
    first = Sample(scores, np.arange(100))
    overlapping = estimate_sample_difference(first, Sample(1 - scores, np.arange(60, 160)), False)
    disjoint = estimate_sample_difference(first, Sample(1 - scores, np.arange(100, 200)), False)
    assert overlapping.high > 1.15 * disjoint.high


def test_ratio_with_an_uncertain_denominator_has_no_test():
    scores = np.array([[1.0, 1.0]] * 5 + [[0.0, 0.0]] * 45)
    sample = Sample(scores, np.arange(50), (1, 0), (0, 1))
    assert estimate_sample_difference(sample, sample, True, comparison_count=20) is None
