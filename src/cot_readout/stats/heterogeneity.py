"""Estimates how much a rate varies between groups to which the observations were assigned at random."""

from collections.abc import Hashable, Iterable, Sequence
from math import sqrt

from cot_readout.stats.estimates import SummaryModel

_PERMUTATION_COUNT = 3999
# With fewer observations, the variance within groups can't be separated from the variance between them.
_MIN_MEAN_GROUP_SIZE = 3
_MIN_WITHIN_DEGREES_OF_FREEDOM = 30


class Heterogeneity(SummaryModel):
    """The variation of a rate between groups, beyond sampling noise.

    Attributes:
        standard_deviation: The method-of-moments estimate of the standard deviation of the groups' true rates.
        n: The number of observations.
        groups: The number of groups with at least one observation.
        p: The p-value of a permutation test of the null hypothesis that all groups have the same rate.
        p_holm: `p` after Holm's adjustment.
    """

    standard_deviation: float
    n: int
    groups: int
    p: float
    p_holm: float | None = None


def estimate_heterogeneity(
    successes: Sequence[bool], groups: Iterable[Hashable], seed: int, comparison_count: int = 1
) -> Heterogeneity | None:
    """Estimate and test the variation of the success rate between groups, by a one-way random-effects ANOVA.

    Args:
        successes: The outcome of each observation.
        groups: The group key of each observation. The test is exact if every observation drew its group independently.
        seed: The seed of the permutation test.
        comparison_count: The Bonferroni factor of the p-value.

    Returns:
        The estimate, or None if there are fewer than two groups or too few observations per group.
    """
    import numpy as np  # Imported lazily, because numpy would slow down commands that only print a cached result.

    from cot_readout.stats.intervals import to_arrays

    outcomes, group_indices = to_arrays(successes, groups)
    group_sizes = np.bincount(group_indices)
    sample_size = len(outcomes)
    group_count = len(group_sizes)
    minimum_size = max(_MIN_MEAN_GROUP_SIZE * group_count, group_count + _MIN_WITHIN_DEGREES_OF_FREEDOM)
    if group_count < 2 or sample_size < minimum_size:
        return None

    success_count = int(outcomes.sum())
    # The test statistic equals the between-group sum of squares, plus a term that is the same for every permutation.
    statistic = float((np.bincount(group_indices, outcomes) ** 2 / group_sizes).sum())
    between_mean_square = (statistic - success_count**2 / sample_size) / (group_count - 1)
    within_mean_square = (success_count - statistic) / (sample_size - group_count)
    effective_group_size = (sample_size - float((group_sizes**2).sum()) / sample_size) / (group_count - 1)
    variance = max(0.0, (between_mean_square - within_mean_square) / effective_group_size)

    # When 0/1 outcomes are permuted, the groups' success counts follow a multivariate hypergeometric distribution.
    generator = np.random.default_rng(abs(seed))
    permuted_counts = generator.multivariate_hypergeometric(group_sizes, success_count, _PERMUTATION_COUNT)
    permuted_statistics = (permuted_counts**2 / group_sizes).sum(axis=1)
    extreme_count = int((permuted_statistics >= statistic * (1 - 1e-12)).sum())  # The tolerance keeps exact ties.
    p_value = min(1.0, comparison_count * (extreme_count + 1) / (_PERMUTATION_COUNT + 1))
    # A rate lies in [0, 1], so its standard deviation is at most 0.5.
    return Heterogeneity(standard_deviation=min(0.5, sqrt(variance)), n=sample_size, groups=group_count, p=p_value)
