"""Intervals and tests for the difference in one metric between two samples, which may share any number of clusters.

The samples use one numbering of clusters, so observations with equal cluster indices may be correlated, both within a
sample and between the samples. `comparison_count` is the Bonferroni factor, as in the `intervals` module.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import hypot, inf, sqrt

import numpy as np

from cot_readout.stats import intervals
from cot_readout.stats.comparison import SIGNIFICANCE_LEVEL
from cot_readout.stats.estimates import Estimate
from cot_readout.stats.intervals import ClusterIndices, FloatArray
from cot_readout.stats.wilson import Interval, compute_z_critical, subtract_intervals

_MIN_P_VALUE = 1e-12  # Critical values lose precision below this level, so a smaller p-value is reported as this one.
_MAX_P_VALUE = 0.999  # Critical values are zero at level 1, so a p-value above this one is reported as 1.
_BISECTION_STEP_COUNT = 20


@dataclass(frozen=True)
class Sample:
    """The observations of a metric, which is a rate, a weighted sum of rates, or a ratio of two such sums.

    Attributes:
        scores: Values in [0, 1], shape [observations, rates].
        clusters: The cluster index of each observation. Indices need not be consecutive.
        numerator_weights: One weight per rate.
        denominator_weights: One weight per rate, selecting one rate or the difference of two; None unless a ratio.
    """

    scores: FloatArray
    clusters: ClusterIndices
    numerator_weights: Sequence[float] = (1,)
    denominator_weights: Sequence[float] | None = None

    @cached_property
    def numerators(self) -> FloatArray:
        """Each observation's contribution to the metric's numerator."""
        return np.asarray(self.scores @ np.array(self.numerator_weights), dtype=np.float64)

    @cached_property
    def denominators(self) -> FloatArray:
        """Each observation's contribution to the metric's denominator, which is 1 unless the metric is a ratio."""
        if self.denominator_weights is None:
            return np.ones(len(self.scores))
        return np.asarray(self.scores @ np.array(self.denominator_weights), dtype=np.float64)

    @cached_property
    def estimate(self) -> float:
        """The metric's point estimate."""
        return float(self.numerators.sum() / self.denominators.sum())

    @cached_property
    def consecutive_clusters(self) -> ClusterIndices:
        """`clusters` renumbered from 0 without gaps, as the `intervals` module requires."""
        return np.unique(self.clusters, return_inverse=True)[1]

    @cached_property
    def effective_cluster_count(self) -> float:
        """Kish's effective number of clusters, which is below the actual number if their sizes differ."""
        return len(self.clusters) ** 2 / float((np.bincount(self.clusters) ** 2).sum())

    @property
    def is_binary_rate(self) -> bool:
        """Whether the metric is a plain rate and all its scores are 0 or 1."""
        is_rate = self.denominator_weights is None and list(self.numerator_weights) == [1]
        return is_rate and bool(np.isin(self.scores, (0, 1)).all())

    @property
    def is_defined(self) -> bool:
        """False for a ratio whose denominator has a 95% interval that contains zero, and otherwise True."""
        return self.denominator_weights is None or intervals.is_denominator_nonzero(
            self.scores, self.denominator_weights, self.consecutive_clusters
        )

    def compute_influences(self, cluster_count: int) -> FloatArray:
        """Return, per cluster index below `cluster_count`, its first-order contribution to the estimate's error."""
        residuals = self.numerators - self.estimate * self.denominators
        return np.bincount(self.clusters, residuals / self.denominators.sum(), cluster_count).astype(float)


def estimate_sample_difference(
    first: Sample, second: Sample, is_paired: bool, comparison_count: int = 1
) -> Estimate | None:
    """Estimate and test the metric of `first` minus that of `second`. Return None if the interval is unbounded.

    If `is_paired` is True, the samples must hold the same observations in the same order. The interval excludes zero
    exactly where the p-value is below `SIGNIFICANCE_LEVEL`.
    """
    is_binary_rate = first.is_binary_rate and second.is_binary_rate
    if is_binary_rate and is_paired:
        clusters = first.consecutive_clusters
        interval = intervals.compute_difference_interval(
            first.numerators, second.numerators, clusters, comparison_count
        )
        p_value = intervals.compute_sign_flip_p_value(first.numerators - second.numerators, clusters, comparison_count)
    else:
        compute_interval = _compute_newcombe_interval if is_binary_rate else _compute_robust_interval
        interval = compute_interval(first, second, comparison_count)
        if interval.high == inf:
            return None
        p_value = _find_p_value(lambda count: compute_interval(first, second, count), comparison_count)

    low, high = interval.low, interval.high
    # An approximate interval and an exact p-value can disagree. If either shows no significant difference, adjust the
    # other to show none too.
    if low <= 0 <= high or p_value >= SIGNIFICANCE_LEVEL:
        low, high, p_value = min(0, low), max(0, high), max(SIGNIFICANCE_LEVEL, p_value)
    observation_count = len(first.scores) if is_paired else len(first.scores) + len(second.scores)
    return Estimate(estimate=interval.estimate, low=low, high=high, n=observation_count, p=p_value)


def _compute_influences(first: Sample, second: Sample) -> tuple[FloatArray, FloatArray]:
    cluster_count = int(max(first.clusters.max(), second.clusters.max())) + 1
    return first.compute_influences(cluster_count), second.compute_influences(cluster_count)


def _compute_newcombe_interval(first: Sample, second: Sample, comparison_count: float) -> Interval:
    """Return Newcombe's interval on effective sample sizes, with the correlation that shared clusters induce."""
    first_rate, second_rate = (
        intervals.compute_rate_interval(sample.numerators, sample.consecutive_clusters, comparison_count)
        for sample in (first, second)
    )
    first_influences, second_influences = _compute_influences(first, second)
    deviation_product = float(np.linalg.norm(first_influences) * np.linalg.norm(second_influences))
    correlation = float(first_influences @ second_influences) / deviation_product if deviation_product else 0.0
    if correlation > 0:
        # A correlation that is overestimated from few clusters would make the interval too narrow, so subtract a bound
        # on its standard error.
        cluster_count = min(first.effective_cluster_count, second.effective_cluster_count)
        correlation = max(0.0, correlation - 1 / sqrt(cluster_count))
    return subtract_intervals(first_rate, second_rate, correlation)


def _compute_robust_interval(first: Sample, second: Sample, comparison_count: float) -> Interval:
    """Return a t interval with a cluster-robust standard error, for any metric. A ratio uses the delta method.

    The standard error is too small where nearly all scores agree. The margin therefore also covers a rare outcome that
    the samples may lack: as in Wilson's interval for zero successes, z² clusters could have had another score.
    """
    degrees_of_freedom = max(1.0, min(first.effective_cluster_count, second.effective_cluster_count) - 1)
    t_critical = intervals.compute_t_critical(degrees_of_freedom, comparison_count)
    first_influences, second_influences = _compute_influences(first, second)
    variance = float(((first_influences - second_influences) ** 2).sum()) * (1 + 1 / degrees_of_freedom)
    cluster_influence = max(_compute_score_change_influence(sample) for sample in (first, second))
    margin = hypot(t_critical * sqrt(variance), compute_z_critical(comparison_count) ** 2 * cluster_influence)

    estimate = first.estimate - second.estimate
    if first.denominator_weights is None:
        limit = sum(map(abs, first.numerator_weights))
        return Interval(estimate, max(-limit, estimate - margin), min(limit, estimate + margin))

    # As in Fieller's interval for one ratio, the margin grows without bound as a denominator's interval nears zero.
    fieller_g = t_critical**2 * max(_compute_denominator_relative_variance(sample) for sample in (first, second))
    margin = margin / (1 - fieller_g) if fieller_g < 1 else inf
    return Interval(estimate, estimate - margin, estimate + margin)


def _compute_score_change_influence(sample: Sample) -> float:
    """Return the first-order change in the estimate if one score changes by 1 throughout a cluster of typical size."""
    weights = np.array(sample.numerator_weights, dtype=float)
    if sample.denominator_weights is not None:
        weights -= sample.estimate * np.array(sample.denominator_weights)
    return float(np.abs(weights).max() / abs(sample.denominators.mean())) / sample.effective_cluster_count


def _compute_denominator_relative_variance(sample: Sample) -> float:
    residuals = sample.denominators - sample.denominators.mean()
    return float((np.bincount(sample.clusters, residuals) ** 2).sum() / sample.denominators.sum() ** 2)


def _find_p_value(compute_interval: Callable[[float], Interval], comparison_count: int) -> float:
    """Return the Bonferroni-adjusted p-value, from the smallest significance level whose interval excludes zero.

    `compute_interval` takes a Bonferroni factor, and returns the interval at level `SIGNIFICANCE_LEVEL / factor`.
    """

    def is_rejected(level: float) -> bool:
        interval = compute_interval(SIGNIFICANCE_LEVEL / level)
        return not interval.low <= 0 <= interval.high

    lower_level, upper_level = _MIN_P_VALUE, _MAX_P_VALUE / comparison_count
    if not is_rejected(upper_level):
        return 1.0
    for _ in range(_BISECTION_STEP_COUNT):
        level = sqrt(lower_level * upper_level)
        if is_rejected(level):
            upper_level = level
        else:
            lower_level = level
    return upper_level * comparison_count
