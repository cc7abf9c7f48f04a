"""The percentile bootstrap and the exact tests of the paper's App. S, for several conditions on the same items."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import permutations
from math import inf, sumprod

import numpy as np
from scipy.stats import binomtest, rankdata

from cot_readout.stats.estimates import Estimate, Scores, estimate_combination
from cot_readout.stats.intervals import FloatArray, compute_sign_flip_p_value, to_arrays

_RESAMPLE_COUNT = 10_000
# The percentile interval is far too narrow, or has no width, if fewer items than this differ from the others.
_MIN_VARYING_ITEMS = 5


def estimate_contrast(
    score_sets: Sequence[Scores], weights: Sequence[float], denominator_weights: Sequence[float] | None, seed: int
) -> Estimate | None:
    """Estimate a weighted sum of rates, or a ratio of two such sums, with a paired percentile bootstrap.

    Each rate is the mean of all its scores, even if another condition lacks some of its items. If nearly all items
    have the same scores, or the items are clustered, the margins are at least those of `estimate_combination`.

    Returns:
        The estimate, whose `n` counts the items with all scores. None if there are none, or if the interval of the
        denominator contains zero.
    """
    smoothed = estimate_combination(score_sets, weights, denominator_weights, seed)
    if smoothed is None:
        return None

    def compute_contrast(rates: FloatArray) -> FloatArray:
        denominator = 1 if denominator_weights is None else rates @ np.array(denominator_weights, dtype=float)
        contrasts: FloatArray = rates @ np.array(weights, dtype=float) / denominator
        return contrasts

    estimate = _bootstrap_statistic(score_sets, compute_contrast, seed)
    if estimate is None:
        return None
    estimate.is_difference = denominator_weights is None
    estimate.n = smoothed.n
    is_constant = not any(weights) or weights == denominator_weights
    has_low_variation = _count_varying_items(score_sets, weights, denominator_weights) < _MIN_VARYING_ITEMS
    if not is_constant and (has_low_variation or estimate.clusters):
        estimate.low = min(estimate.low, estimate.estimate - (smoothed.estimate - smoothed.low))
        estimate.high = max(estimate.high, estimate.estimate + (smoothed.high - smoothed.estimate))
    if estimate.is_difference:
        estimate.low, estimate.high = max(-1.0, estimate.low), min(1.0, estimate.high)
    return estimate


def estimate_spearman(score_sets: Sequence[Scores], seed: int) -> Estimate | None:
    """Estimate the rank correlation between the rates of `score_sets` and their order. None if all rates are equal."""
    return _bootstrap_statistic(score_sets, _correlate_ranks, seed) if all(score_sets) else None


def estimate_half_drop_index(score_sets: Sequence[Scores], seed: int) -> Estimate | None:
    """Estimate the first index whose rate has fallen at least halfway from the first rate to the last."""

    def find_index(rates: FloatArray) -> FloatArray:
        has_fallen = rates[:, 1:] <= (rates[:, :1] + rates[:, -1:]) / 2 + 1e-12
        indices: FloatArray = np.where(has_fallen.any(axis=1), has_fallen.argmax(axis=1) + 1.0, np.nan)
        return indices

    return _bootstrap_statistic(score_sets, find_index, seed)


def compute_spearman_p_value(score_sets: Sequence[Scores]) -> float:
    """Return the exact two-sided p-value of `estimate_spearman`, from all orders of the rates."""
    rates = [np.mean(list(scores.values())) for scores in score_sets]
    magnitudes = np.abs(_correlate_ranks(np.array(list(permutations(rates)))))
    return float(np.mean(magnitudes >= magnitudes[0] - 1e-9))  # The first permutation is the observed order.


def compute_paired_p_value(first: Scores, second: Scores, seed_count: int) -> float:
    """Return the exact sign-flip p-value on the shared items, which for scores of 0 and 1 is McNemar's test.

    Scores must be multiples of `1 / seed_count`.
    """
    units = [unit for unit in first if unit in second]
    differences = [(first[unit] - second[unit]) * seed_count for unit in units]
    return compute_sign_flip_p_value(*to_arrays(differences, (unit.cluster for unit in units)))


def compute_binomial_p_value(scores: Scores, null_rate: float) -> float:
    """Return the one-sided exact p-value that the rate of the independent `scores` exceeds `null_rate`."""
    return float(binomtest(round(sum(scores.values())), len(scores), null_rate, alternative="greater").pvalue)


def _count_varying_items(
    score_sets: Sequence[Scores], weights: Sequence[float], denominator_weights: Sequence[float] | None
) -> int:
    """Return the number of items whose own contrast is defined, and is not the most common one."""
    contrasts: Counter[float] = Counter()
    for unit in set(score_sets[0]).intersection(*score_sets):
        item_scores = [float(scores[unit]) for scores in score_sets]
        numerator = sumprod(item_scores, weights)
        denominator = 1 if denominator_weights is None else sumprod(item_scores, denominator_weights)
        if numerator or denominator:
            contrasts[round(numerator / denominator, 9) if denominator else inf] += 1
    return contrasts.total() - max(contrasts.values(), default=0)


def _bootstrap_statistic(
    score_sets: Sequence[Scores], compute_statistic: Callable[[FloatArray], FloatArray], seed: int
) -> Estimate | None:
    """Resample clusters of items. `compute_statistic` maps rates of shape [resamples, conditions] to [resamples]."""
    units = list(dict.fromkeys(unit for scores in score_sets for unit in scores))
    rows = [
        [scores.get(unit, 0) for scores in score_sets] + [unit in scores for scores in score_sets] for unit in units
    ]
    values, clusters = to_arrays(rows, (unit.cluster for unit in units))
    cluster_totals = np.stack([np.bincount(clusters, column) for column in values.T], axis=1)
    # Clusters with equal totals are interchangeable, so a resample is a multinomial count of each distinct row.
    distinct_totals, multiplicities = np.unique(cluster_totals, axis=0, return_counts=True)
    cluster_count = len(cluster_totals)
    counts = np.random.default_rng(abs(seed)).multinomial(
        cluster_count, multiplicities / cluster_count, _RESAMPLE_COUNT
    )

    def evaluate_counts(row_counts: FloatArray) -> FloatArray:
        sums, sizes = np.split(row_counts @ distinct_totals, 2, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            return compute_statistic(sums / sizes)

    statistic = float(evaluate_counts(multiplicities[None].astype(float))[0])
    resampled = evaluate_counts(counts.astype(float))
    if not np.isfinite(statistic):
        return None
    low, high = np.quantile(resampled[np.isfinite(resampled)], [0.025, 0.975])
    estimate = Estimate(estimate=statistic, low=min(low, statistic), high=max(high, statistic), n=len(units))
    if cluster_count < len(units):
        estimate.clusters = cluster_count
    return estimate


def _correlate_ranks(rates: FloatArray) -> FloatArray:
    ranks = rankdata(np.round(rates, 12), axis=1)
    ranks -= ranks.mean(axis=1, keepdims=True)
    order = np.arange(rates.shape[1]) - (rates.shape[1] - 1) / 2
    correlations: FloatArray = ranks @ order / np.sqrt((ranks**2).sum(axis=1) * (order @ order))
    return correlations
