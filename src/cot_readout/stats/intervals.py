"""95% confidence intervals and exact tests for outcomes that may be clustered.

Two parameters recur. `clusters` holds each outcome's cluster index, counted from 0; independent outcomes have distinct
indices. `comparison_count` is the number of intervals or tests that must hold simultaneously (Bonferroni correction).
"""

from collections.abc import Hashable, Iterable, Sequence
from itertools import product
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cot_readout.stats.wilson import (
    Interval,
    compute_wilson_interval,
    compute_z_critical,
    get_upper_quantile,
    subtract_intervals,
)

type FloatArray = NDArray[np.float64]
type ClusterIndices = NDArray[np.int64]

_BOOTSTRAP_DRAW_COUNT = 4000
# The strength of the Bayesian bootstrap's prior, as a number of pseudo-clusters added to the data. It is spread evenly
# over all combinations of 0/1 outcomes.
_BOOTSTRAP_PRIOR_WEIGHT = 2.0
# The weight, in clusters, of the prior on the design effect (the variance inflation due to clustering). The prior acts
# like extra clusters whose 0/1 outcomes all have the value that is rarer in the sample.
_DESIGN_EFFECT_PRIOR = 0.5


def to_arrays(values: ArrayLike, clusters: Iterable[Hashable]) -> tuple[FloatArray, ClusterIndices]:
    """Return `values` as a float array, and the cluster keys as integer indices numbered in order of appearance."""
    index_by_key: dict[Hashable, int] = {}
    indices = [index_by_key.setdefault(key, len(index_by_key)) for key in clusters]
    return np.array(values, dtype=float), np.array(indices, dtype=np.int64)


def compute_rate_interval(outcomes: FloatArray, clusters: ClusterIndices, comparison_count: float = 1) -> Interval:
    """Return the Wilson interval for the mean of `outcomes`, with the sample size reduced to account for clustering."""
    sample_size = _compute_effective_sample_size(outcomes, clusters, comparison_count)
    return compute_wilson_interval(float(outcomes.mean()), sample_size, comparison_count)


def compute_difference_interval(
    first: FloatArray, second: FloatArray, clusters: ClusterIndices, comparison_count: int = 1
) -> Interval:
    """Return Newcombe's interval (1998, method 10) for the difference of paired proportions, `first - second`."""
    sample_size = _compute_effective_sample_size(first - second, clusters, comparison_count)
    first_rate = float(first.mean())
    second_rate = float(second.mean())
    first_interval = compute_wilson_interval(first_rate, sample_size, comparison_count)
    second_interval = compute_wilson_interval(second_rate, sample_size, comparison_count)

    deviation_product = sqrt(first_rate * (1 - first_rate) * second_rate * (1 - second_rate))
    covariance = float((first * second).mean()) - first_rate * second_rate
    if covariance > 0:
        covariance = max(0.0, covariance - 1 / (2 * sample_size))  # Newcombe's continuity correction.
    correlation = covariance / deviation_product if deviation_product else 0.0
    bounds = subtract_intervals(first_interval, second_interval, correlation)
    # The mean of the differences has one rounding error, whereas the difference of the means has three.
    return Interval(float((first - second).mean()), bounds.low, bounds.high)


def compute_sign_flip_p_value(differences: FloatArray, clusters: ClusterIndices, comparison_count: int = 1) -> float:
    """Return the p-value of the exact two-sided permutation test that flips the sign of each cluster's sum.

    `differences` must be integers. With one outcome per cluster, this is McNemar's exact test.
    """
    cluster_sums = np.rint(np.bincount(clusters, differences)).astype(int)
    # Each cluster's absolute sum gets a random sign under the null hypothesis. `null_distribution[i]` is the
    # probability that the positive ones add up to i.
    null_distribution = np.ones(1)
    for magnitude in np.abs(cluster_sums[cluster_sums != 0]):
        padding = np.zeros(magnitude)
        with_minus_sign = np.concatenate([null_distribution, padding])
        with_plus_sign = np.concatenate([padding, null_distribution])
        null_distribution = (with_minus_sign + with_plus_sign) / 2
    statistic = min(cluster_sums[cluster_sums > 0].sum(), -cluster_sums[cluster_sums < 0].sum())
    return min(1.0, 2 * comparison_count * float(null_distribution[: statistic + 1].sum()))


def compute_combination_interval(
    outcomes: FloatArray,
    numerator_weights: Sequence[float],
    denominator_weights: Sequence[float] | None,
    clusters: ClusterIndices,
    seed: int,
    comparison_count: int = 1,
) -> Interval | None:
    """Return the interval for a weighted sum of rates, or for a ratio of two such sums.

    Args:
        outcomes: Shape [units, rates].
        numerator_weights: One weight per rate.
        denominator_weights: One weight per rate, selecting one rate or the difference of two. If None, the result is
            a weighted sum, whose interval is clipped to the range that `numerator_weights` allows.
        clusters: The cluster index of each unit.
        seed: The seed of the bootstrap.
        comparison_count: The Bonferroni factor.

    Returns:
        The interval, or None if the denominator's interval contains zero.
    """
    numerator = np.array(numerator_weights, dtype=float)
    if denominator_weights is None:
        unclipped = bootstrap_ratio_interval(outcomes, numerator, None, clusters, seed, comparison_count)
        minimum = numerator[numerator < 0].sum()
        maximum = numerator[numerator > 0].sum()
        low, high = np.clip([unclipped.low, unclipped.high], minimum, maximum).tolist()
        return Interval(unclipped.estimate, low, high)

    if not is_denominator_nonzero(outcomes, denominator_weights, clusters, comparison_count):
        return None
    denominator = np.array(denominator_weights, dtype=float)
    return bootstrap_ratio_interval(outcomes, numerator, denominator, clusters, seed, comparison_count)


def is_denominator_nonzero(
    outcomes: FloatArray, denominator_weights: Sequence[float], clusters: ClusterIndices, comparison_count: int = 1
) -> bool:
    """Return whether the rate or difference that `denominator_weights` selects has an interval that excludes 0."""
    weights = np.array(denominator_weights)
    interval = compute_difference_interval(
        outcomes @ (weights > 0), outcomes @ (weights < 0), clusters, comparison_count
    )
    return not interval.low <= 0 <= interval.high


def bootstrap_ratio_interval(
    outcomes: FloatArray,
    numerator_weights: FloatArray,
    denominator_weights: FloatArray | None,
    clusters: ClusterIndices,
    seed: int,
    comparison_count: int = 1,
) -> Interval:
    """Return a Bayesian cluster bootstrap interval for a ratio of two weighted sums of the columns of `outcomes`.

    If `denominator_weights` is None, the denominator is the number of units. The prior keeps the interval from
    collapsing to a point when all units have the same outcomes.
    """

    def apply_weights(unit_outcomes: FloatArray) -> FloatArray:
        """Return each observation's contributions to the ratio's numerator and denominator, shape [observations, 2]."""
        denominators = (
            np.ones(len(unit_outcomes)) if denominator_weights is None else unit_outcomes @ denominator_weights
        )
        return np.stack([unit_outcomes @ numerator_weights, denominators], axis=1)

    cluster_sizes = np.bincount(clusters)
    cluster_sums = np.stack([np.bincount(clusters, column) for column in apply_weights(outcomes).T], axis=1)
    distinct_sums, multiplicities = np.unique(cluster_sums, axis=0, return_counts=True)

    outcome_patterns = np.array(list(product((0.0, 1.0), repeat=len(numerator_weights))))
    prior_sums = apply_weights(outcome_patterns) * cluster_sizes.mean()
    if denominator_weights is None:
        # Make the bootstrap's prior symmetric about zero, so that it doesn't bias the weighted sum towards one sign.
        prior_sums = np.vstack([prior_sums, prior_sums * [-1, 1]])
    prior_concentrations = np.full(len(prior_sums), _BOOTSTRAP_PRIOR_WEIGHT / len(prior_sums))

    # Gamma draws are unnormalized Dirichlet weights; the normalization cancels in the ratio.
    concentrations = np.concatenate([multiplicities, prior_concentrations])
    weights = np.random.default_rng(abs(seed)).gamma(concentrations, size=(_BOOTSTRAP_DRAW_COUNT, len(concentrations)))
    resampled_sums = weights @ np.vstack([distinct_sums, prior_sums])
    upper_quantile = get_upper_quantile(comparison_count)
    low, high = np.quantile(resampled_sums[:, 0] / resampled_sums[:, 1], [1 - upper_quantile, upper_quantile])

    estimate = float(cluster_sums[:, 0].sum() / cluster_sums[:, 1].sum())
    # A bootstrap interval over few clusters is too narrow, so widen it by the ratio of the t and z critical values.
    degrees_of_freedom = max(1, len(cluster_sizes) - 1)
    inflation = compute_t_critical(degrees_of_freedom, comparison_count) / compute_z_critical(comparison_count)
    lower_margin = float(max(0.0, estimate - low) * inflation)
    upper_margin = float(max(0.0, high - estimate) * inflation)
    return Interval(estimate, estimate - lower_margin, estimate + upper_margin)


def compute_mean_interval(values: FloatArray, clusters: ClusterIndices, comparison_count: int = 1) -> Interval | None:
    """Return a t interval with a cluster-robust standard error, or None if there is no between-cluster variance."""
    mean = float(values.mean())
    cluster_count = int(clusters.max()) + 1
    sum_of_squares = float((np.bincount(clusters, values - mean) ** 2).sum())
    if cluster_count < 2 or not sum_of_squares:
        return None
    t_critical = compute_t_critical(cluster_count - 1, comparison_count)
    half_width = t_critical * sqrt(sum_of_squares * cluster_count / (cluster_count - 1)) / len(values)
    return Interval(mean, mean - half_width, mean + half_width)


def compute_holm_p_values(p_values: list[float]) -> list[float]:
    """Return `p_values` adjusted by Holm's step-down method, in their original order."""
    adjusted = [1.0] * len(p_values)
    running_max = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        running_max = max(running_max, (len(p_values) - rank) * p_values[index])
        adjusted[index] = min(1.0, running_max)
    return adjusted


def _compute_effective_sample_size(values: FloatArray, clusters: ClusterIndices, comparison_count: float) -> float:
    """Return the number of independent outcomes that would give the same precision as the clustered `values`."""
    sample_size = len(values)
    cluster_sizes = np.bincount(clusters)
    cluster_count = len(cluster_sizes)
    if cluster_count == sample_size:
        return sample_size
    if cluster_count == 1:
        return 1

    residuals = values - values.mean()
    weighted_cluster_size = float((cluster_sizes**2).sum()) / sample_size
    cluster_sum_of_squares = float((np.bincount(clusters, residuals) ** 2).sum()) * cluster_count / (cluster_count - 1)
    unit_sum_of_squares = float((residuals**2).sum())
    # If nearly all outcomes are equal, the within-cluster correlation can't be estimated. The design effect then
    # falls back on its prior, which counts each cluster as about one independent outcome.
    design_effect = (cluster_sum_of_squares + _DESIGN_EFFECT_PRIOR * weighted_cluster_size**2) / (
        unit_sum_of_squares + _DESIGN_EFFECT_PRIOR * weighted_cluster_size
    )
    cluster_t_critical = compute_t_critical(cluster_count - 1, comparison_count)
    unit_t_critical = compute_t_critical(sample_size - 1, comparison_count)
    small_sample_correction = (cluster_t_critical / unit_t_critical) ** 2
    return max(1.0, sample_size / max(1.0, design_effect) / small_sample_correction)


def compute_t_critical(degrees_of_freedom: float, comparison_count: float) -> float:
    """Return the two-sided critical value of Student's t at level `0.05 / comparison_count`."""
    # scipy is imported lazily: its import would take 20% of a short `readout scan` run, which seldom needs it.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, get_upper_quantile(comparison_count)))
