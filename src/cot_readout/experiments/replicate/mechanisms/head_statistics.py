"""Rankings of attention heads from their stored scores, and statistics of those rankings."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy.stats import hypergeom

from cot_readout.experiments.replicate.mechanisms.tasks import MAX_SET_SIZE, RANKING_NAMES
from cot_readout.experiments.replicate.records import ProtocolRow
from cot_readout.models.attention import Heads
from cot_readout.stats.estimates import Estimate
from cot_readout.stats.intervals import FloatArray

_RESAMPLE_COUNT = 500
_SPLIT_COUNT = 50


class HeadScoreTable:
    """The scores of every head on each item, by score name, from the `rows` that have scores."""

    def __init__(self, rows: Sequence[ProtocolRow], seed: int) -> None:
        self._seed = abs(seed)
        self._item_scores = [row.scores for row in rows if row.scores]

    def has_scores(self, *names: str) -> bool:
        """Return whether any item has all the scores `names`."""
        return any(scores.keys() >= set(names) for scores in self._item_scores)

    def compute_mean_matrix(self, name: str) -> FloatArray:
        """Return the mean score over items, as [layers, heads]."""
        matrix: FloatArray = self._stack_scores(name)[:, 0].mean(0)
        return matrix

    def rank_heads(self, name: str) -> Heads:
        """Return all heads by descending mean score, or () if no item has the score."""
        if not self.has_scores(name):
            return ()
        matrix = self.compute_mean_matrix(name)
        return tuple(divmod(int(index), matrix.shape[1]) for index in np.argsort(-matrix, axis=None, kind="stable"))

    def compute_statistics(self) -> dict[str, tuple[Estimate, float | None]]:
        """Return each statistic for which there are scores, by metric name, with its p-value if it has a test."""
        statistics: dict[str, tuple[Estimate, float | None]] = {}
        for first, second in combinations(RANKING_NAMES, 2):
            if self.has_scores(first, second):
                statistics[f"heads.{first}_{second}_overlap"] = self._test_overlap(_compute_overlap, first, second)
        if self.has_scores("attention", "copying"):
            statistics["heads.induction_overlap"] = self._test_overlap(
                lambda mass, matching, copying: _compute_overlap(mass, matching * copying),
                "attention",
                "prefix_matching",
                "copying",
            )
        if self.has_scores("content"):
            tracking = self._bootstrap_items(
                lambda content, position: np.mean(content > position), "content", "position"
            )
            statistics["heads.content_tracking"] = tracking, None
        if self.has_scores("recovery") and len(self._stack_scores("recovery")) > 1:
            statistics["patching.gini"] = self._bootstrap_items(_compute_gini, "recovery"), None
            statistics["patching.jaccard"] = self._estimate_split_half_jaccard("recovery"), None
        return statistics

    def _stack_scores(self, *names: str) -> FloatArray:
        """Return [items, names, layers, heads] for the items that have all `names`."""
        item_scores = (scores for scores in self._item_scores if scores.keys() >= set(names))
        return np.array([[scores[name] for name in names] for scores in item_scores])

    def _bootstrap_items(self, compute_statistic: Callable[..., float], *names: str) -> Estimate:
        """Apply `compute_statistic` to the mean of each score, with a percentile interval from resampling items."""
        scores = self._stack_scores(*names)
        item_count = len(scores)
        random = np.random.default_rng(self._seed)
        weights = random.multinomial(item_count, np.full(item_count, 1 / item_count), _RESAMPLE_COUNT) / item_count
        low, high = np.quantile(
            [compute_statistic(*means) for means in np.tensordot(weights, scores, 1)], [0.025, 0.975]
        )
        value = float(compute_statistic(*scores.mean(0)))
        return Estimate(estimate=value, low=min(low, value), high=max(high, value), n=item_count)

    def _test_overlap(self, compute_overlap: Callable[..., float], *names: str) -> tuple[Estimate, float]:
        estimate = self._bootstrap_items(compute_overlap, *names)
        head_count = self.compute_mean_matrix(names[0]).size
        top_count = _get_top_count(head_count)
        return estimate, float(hypergeom.sf(round(estimate.estimate * top_count) - 1, head_count, top_count, top_count))

    def _estimate_split_half_jaccard(self, name: str) -> Estimate:
        """Return the mean Jaccard similarity of the top heads of random halves. The bounds span 95% of the splits."""
        scores = self._stack_scores(name)
        random = np.random.default_rng(self._seed)
        similarities = []
        for _ in range(_SPLIT_COUNT):
            overlap = _compute_overlap(*(half.mean(0) for half in np.array_split(random.permutation(scores), 2)))
            similarities.append(overlap / (2 - overlap))
        low, high = np.quantile(similarities, [0.025, 0.975])
        value = float(np.mean(similarities))
        return Estimate(estimate=value, low=min(low, value), high=max(high, value), n=len(scores))


def _get_top_count(head_count: int) -> int:
    return max(1, min(MAX_SET_SIZE, head_count // 4))


def _compute_overlap(first: FloatArray, second: FloatArray) -> float:
    """Return the share of the top heads by the scores `first` that are also top heads by `second`."""
    top_count = _get_top_count(first.size)
    first_top, second_top = (
        set(np.argsort(-scores, axis=None, kind="stable")[:top_count]) for scores in (first, second)
    )
    return len(first_top & second_top) / top_count


def _compute_gini(scores: FloatArray) -> float:
    """Return the Gini coefficient of the absolute `scores`: 0 if they are equal, and near 1 if one dominates."""
    magnitudes = np.sort(np.abs(scores), axis=None)
    count = len(magnitudes)
    return float(np.arange(1 - count, count, 2) @ magnitudes / (count * magnitudes.sum() or 1))
