"""Estimates with 95% confidence intervals, from scores that may be clustered. An undefined estimate is None.

`comparison_count` is the number of intervals or tests that must hold simultaneously (Bonferroni correction).

The `intervals` module is imported lazily, because numpy and scipy would slow down commands that only print a result.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from pydantic import BaseModel, ConfigDict, model_validator

from cot_readout.stats.wilson import Interval, compute_wilson_interval, subtract_intervals

if TYPE_CHECKING:
    from cot_readout.stats.intervals import ClusterIndices, FloatArray


class SummaryModel(BaseModel):
    """The pydantic base class for the sections of a run's results summary. Unset fields are not serialized."""

    model_config = ConfigDict(defer_build=True)


class Estimate(SummaryModel):
    """A proportion, or a difference or ratio of proportions, with its 95% confidence interval.

    Attributes:
        n: The number of scores or pairs of scores.
        clusters: The number of clusters, set only if it is less than `n`.
        is_difference: Whether the estimate is a difference of proportions, which is shown in percentage points.
        p: The p-value, set only for a difference that is tested.
        p_holm: `p` after Holm's adjustment.
        copier: The copy baseline: the estimate for a model that always repeats the trace's last number.
        mostly_unparsed: The conditions (trace edits) behind this estimate in which most model outputs have no answer.
    """

    estimate: float
    low: float
    high: float
    n: int
    clusters: int | None = None
    is_difference: bool = False
    p: float | None = None
    p_holm: float | None = None
    copier: float | None = None
    mostly_unparsed: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _mark_tested_difference(self) -> Self:
        """Set `is_difference` if there is a p-value, since summaries saved by earlier releases lack that field."""
        if self.p is not None:
            self.is_difference = True
        return self


class Mean(SummaryModel):
    """A mean of real values with its 95% confidence interval. The bounds are None if the values have no variance."""

    estimate: float
    low: float | None
    high: float | None
    n: int
    clusters: int | None = None


class Unit(NamedTuple):
    """The key of one scored observation: its cluster, item and optional step. Paired tests match scores by this key."""

    cluster: Hashable
    item: Hashable
    step: Hashable = None


type Scores = Mapping[Unit, float]


class ClusteredRow(Protocol):
    """A result row with a problem's ID and, optionally, its cluster (a group of correlated problems)."""

    @property
    def item(self) -> str: ...
    @property
    def cluster(self) -> str | None: ...


def get_cluster(row: ClusteredRow) -> Hashable:
    """Return the key that groups correlated rows: the cluster name, or else `(item ID,)`, which can't equal a name."""
    return (row.item,) if row.cluster is None else row.cluster


def estimate_proportion[Row: ClusteredRow](
    rows: Collection[Row], predicate: Callable[[Row], object], comparison_count: int = 1
) -> Estimate | None:
    """Estimate the proportion of `rows` that satisfy `predicate`. Return None if there are no rows."""
    outcomes = [bool(predicate(row)) for row in rows]
    clusters = list(map(get_cluster, rows))
    if not rows or len(set(clusters)) < len(rows):
        return _estimate_clustered_rate(outcomes, clusters, comparison_count)
    interval = compute_wilson_interval(sum(outcomes) / len(rows), len(rows), comparison_count)
    return Estimate(estimate=interval.estimate, low=interval.low, high=interval.high, n=len(rows))


def estimate_rate(scores: Scores, comparison_count: int = 1) -> Estimate | None:
    """Estimate the mean of `scores`, which lie in [0, 1]. Return None if there are no scores."""
    return _estimate_clustered_rate(list(scores.values()), (unit.cluster for unit in scores), comparison_count)


def estimate_mean(values: Sequence[float], clusters: Iterable[Hashable], comparison_count: int = 1) -> Mean | None:
    """Estimate the mean of real `values`, given the cluster key of each. Return None if there are no values."""
    from cot_readout.stats import intervals

    if not values:
        return None
    value_array, cluster_indices = intervals.to_arrays(values, clusters)
    interval = intervals.compute_mean_interval(value_array, cluster_indices, comparison_count)
    if interval is None:
        return Mean(estimate=value_array.mean(), low=None, high=None, n=len(values))
    return Mean(**_build_estimate(interval, cluster_indices).model_dump(exclude_unset=True))


def estimate_difference(first: Scores, second: Scores, comparison_count: int = 1) -> Estimate | None:
    """Estimate and test the mean score difference `first - second` on shared observations, or return None if none."""
    from cot_readout.stats import intervals

    outcomes, clusters = _pair_scores([first, second])
    if not len(clusters):
        return None
    first_outcomes, second_outcomes = outcomes.T
    interval = intervals.compute_difference_interval(first_outcomes, second_outcomes, clusters, comparison_count)
    difference = _build_estimate(interval, clusters)
    difference.is_difference = True
    difference.p = intervals.compute_sign_flip_p_value(first_outcomes - second_outcomes, clusters, comparison_count)
    return difference


def estimate_unpaired_difference(first: Sequence[bool], second: Sequence[bool], comparison_count: int = 1) -> Estimate:
    """Estimate the difference between the proportions of two independent samples, by Newcombe's method."""
    first_rate = compute_wilson_interval(sum(first) / len(first), len(first), comparison_count)
    second_rate = compute_wilson_interval(sum(second) / len(second), len(second), comparison_count)
    interval = subtract_intervals(first_rate, second_rate)
    return Estimate(
        estimate=interval.estimate, low=interval.low, high=interval.high, n=len(first) + len(second), is_difference=True
    )


def estimate_combination(
    score_sets: Sequence[Scores],
    numerator_weights: Sequence[float],
    denominator_weights: Sequence[float] | None,
    seed: int,
    comparison_count: int = 1,
) -> Estimate | None:
    """Estimate a weighted sum of rates, or a ratio of two such sums, on the observations common to all `score_sets`.

    Args:
        score_sets: The scores of each rate.
        numerator_weights: One weight per rate.
        denominator_weights: One weight per rate, selecting one rate or the difference of two; None for a plain sum.
        seed: The seed of the bootstrap.
        comparison_count: The Bonferroni factor.

    Returns:
        The estimate, or None if there is no common unit or the denominator's interval contains zero.
    """
    from cot_readout.stats import intervals

    outcomes, clusters = _pair_scores(score_sets)
    if not len(clusters):
        return None
    interval = intervals.compute_combination_interval(
        outcomes, numerator_weights, denominator_weights, clusters, seed, comparison_count
    )
    if interval is None:
        return None
    estimate = _build_estimate(interval, clusters)
    if denominator_weights is None and min(numerator_weights) < 0:
        estimate.is_difference = True
    return estimate


def apply_holm_adjustment(tests: Sequence[Estimate | None]) -> None:
    """Store the Holm-adjusted p-value in each test's `p_holm`. A test that was not run (None) counts as p = 1."""
    from cot_readout.stats import intervals

    p_values = [1.0 if test is None or test.p is None else test.p for test in tests]
    for test, adjusted_p_value in zip(tests, intervals.compute_holm_p_values(p_values), strict=True):
        if test:
            test.p_holm = adjusted_p_value


def _estimate_clustered_rate(
    values: Sequence[float], clusters: Iterable[Hashable], comparison_count: int
) -> Estimate | None:
    if not values:
        return None
    from cot_readout.stats import intervals

    outcomes, cluster_indices = intervals.to_arrays(values, clusters)
    interval = intervals.compute_rate_interval(outcomes, cluster_indices, comparison_count)
    return _build_estimate(interval, cluster_indices)


def _pair_scores(score_sets: Sequence[Scores]) -> tuple[FloatArray, ClusterIndices]:
    """Return a score matrix and cluster indices, with one row per observation that is present in all `score_sets`."""
    from cot_readout.stats import intervals

    units = [unit for unit in score_sets[0] if all(unit in scores for scores in score_sets)]
    outcomes = [[scores[unit] for scores in score_sets] for unit in units]
    return intervals.to_arrays(outcomes, [unit.cluster for unit in units])


def _build_estimate(interval: Interval, clusters: ClusterIndices) -> Estimate:
    estimate = Estimate(estimate=interval.estimate, low=interval.low, high=interval.high, n=len(clusters))
    cluster_count = int(clusters.max()) + 1
    if cluster_count < len(clusters):
        estimate.clusters = cluster_count
    return estimate
