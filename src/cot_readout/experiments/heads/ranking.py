"""Ranks attention heads by their single-head ablation or patching effects, and measures the ranking's reliability."""

from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom, spearmanr

from cot_readout.experiments.heads.records import (
    EffectDistribution,
    HeadMatrix,
    HeadRow,
    RankingOverlap,
    RankingStability,
    RankingSummary,
    ScoreName,
    TopHead,
    get_overlap_size,
)
from cot_readout.models.attention import Heads
from cot_readout.stats.estimates import Mean, estimate_mean, get_cluster
from cot_readout.stats.intervals import to_arrays

type FloatArray = NDArray[np.float64]

_LISTED_HEAD_COUNT = 20
_SPLIT_COUNT = 50


class HeadScores:
    """Per-head scores, such as ablation and patching effects, as [items, heads] arrays. NaN marks an unmeasured head.

    Args:
        rows: A run's rows. Only those of the sweep are used.
        shape: The model's layer count and heads per layer.
        ranking_score: The score that orders the heads: "patching", "drop" or "attention".
    """

    def __init__(self, rows: list[HeadRow], shape: tuple[int, int], ranking_score: ScoreName) -> None:
        self._ranking_score = ranking_score
        self._layer_count, self._heads_per_layer = shape
        head_rows = [row for row in rows if row.part == "sweep" and row.heads]
        baselines = [row for row in rows if row.part == "sweep" and not row.heads]
        if head_rows:  # Ignore items that an interrupted run left with a baseline but no per-head measurements.
            swept_items = {row.item for row in head_rows}
            baselines = [row for row in baselines if row.item in swept_items]
        self._item_count = len(baselines)
        baseline_contrasts, self._clusters = to_arrays(
            np.array([row.contrast for row in baselines], dtype=float), map(get_cluster, baselines)
        )

        baseline_scores: dict[ScoreName, list[HeadMatrix | None]] = {
            "attention": [row.attention for row in baselines],
            "induction": [row.induction for row in baselines],
            "estimated_drop": [row.estimated_drop for row in baselines],
        }
        self._scores: dict[ScoreName, FloatArray] = {
            name: np.array(matrices).reshape(self._item_count, -1)
            for name, matrices in baseline_scores.items()
            if any(matrices)
        }

        item_indices = {row.item: index for index, row in enumerate(baselines)}
        ablated_contrasts = np.full((self._item_count, self._layer_count * self._heads_per_layer), np.nan)
        patched_contrasts = ablated_contrasts.copy()
        for row in head_rows:
            assert row.contrast is not None and row.patched_contrast is not None
            cell = item_indices[row.item], self._get_head_index(*row.heads[0])
            ablated_contrasts[cell] = row.contrast
            patched_contrasts[cell] = row.patched_contrast
        self._scores["drop"] = baseline_contrasts[:, None] - ablated_contrasts
        self._scores["patching"] = baseline_contrasts[:, None] - patched_contrasts

    @cached_property
    def _mean_scores(self) -> dict[ScoreName, FloatArray]:
        return {name: values.mean(0) for name, values in self._scores.items()}

    @property
    def _complete_score(self) -> ScoreName:
        """The score available for all attention heads: the gradient estimate of their effect, else the exact effect."""
        return "estimated_drop" if "estimated_drop" in self._scores else self._ranking_score

    @cached_property
    def ranking(self) -> Heads:
        """All attention heads by descending effect: first those measured exactly, then those estimated by gradient."""
        if not self._item_count:
            return ()
        primary_key = np.nan_to_num(-self._mean_scores[self._ranking_score], nan=np.inf)
        secondary_key = -self._mean_scores[self._complete_score]
        return tuple(divmod(int(index), self._heads_per_layer) for index in np.lexsort((secondary_key, primary_key)))

    def summarize_ranking(self, seed: int) -> RankingSummary:
        """Return the head ranking with its statistics. `seed` fixes the random item splits that test its stability."""
        if not self._item_count:
            return RankingSummary(ranking=(), scores=None, leaders=[], overlaps=[], stability=None, shape=None)
        top_count = get_overlap_size(len(self.ranking))
        matrices = {name: self._to_matrix(values) for name, values in self._mean_scores.items()}
        top_heads = []
        for layer, head in self.ranking[:_LISTED_HEAD_COUNT]:
            fields: dict[str, object] = {name: matrix[layer][head] for name, matrix in matrices.items()}
            fields["head"] = layer, head
            fields["drop"] = self._estimate_mean_score("drop", layer, head)
            fields["effect"] = self._estimate_mean_score(self._ranking_score, layer, head)
            top_heads.append(TopHead.model_validate(fields))
        return RankingSummary(
            ranking=self.ranking,
            scores=matrices,
            leaders=top_heads,
            overlaps=self._compute_overlaps(top_count),
            stability=self._compute_stability(top_count, seed),
            shape=self._compute_distribution(top_count),
        )

    def _get_head_index(self, layer: int, head: int) -> int:
        return layer * self._heads_per_layer + head

    def _to_matrix(self, values: FloatArray) -> list[list[float | None]]:
        """Convert one value per head to [layer][head] lists, with None for NaN."""
        return [
            [None if np.isnan(value) else float(value) for value in layer_values]
            for layer_values in values.reshape(self._layer_count, -1)
        ]

    def _estimate_mean_score(self, name: ScoreName, layer: int, head: int) -> Mean | None:
        values = self._scores[name][:, self._get_head_index(layer, head)]
        return None if np.isnan(values).any() else estimate_mean(values.tolist(), self._clusters.tolist())

    def _compute_overlaps(self, top_count: int) -> list[RankingOverlap]:
        """Compare the top heads of each pair of rankings, such as by patching and by attention, with chance overlap."""
        other_measured_score: ScoreName = "drop" if self._ranking_score == "patching" else "patching"
        names: list[ScoreName] = [self._complete_score, other_measured_score, "attention", "induction"]
        top_indices = {
            name: _find_top_indices(self._mean_scores[name], top_count)
            for name in names
            if name in self._mean_scores and not np.isnan(self._mean_scores[name]).any()
        }
        head_count = len(self.ranking)
        overlaps = []
        for first_name, second_name in combinations(top_indices, 2):
            shared_count = len(top_indices[first_name] & top_indices[second_name])
            overlaps.append(
                RankingOverlap(
                    rankings=(first_name, second_name),
                    k=top_count,
                    shared=shared_count,
                    chance=top_count**2 / head_count,
                    p=hypergeom.sf(shared_count - 1, head_count, top_count, top_count),
                )
            )
        return overlaps

    def _compute_stability(self, top_count: int, seed: int) -> RankingStability | None:
        """Measure how well head rankings from two random halves of the items agree. A cluster of items is not split."""
        cluster_count = int(self._clusters.max()) + 1
        if cluster_count < 2:
            return None
        values = self._scores[self._complete_score]
        random = np.random.default_rng(abs(seed))
        shared_counts = []
        correlations = []
        for _ in range(_SPLIT_COUNT):
            is_first_half = random.permutation(cluster_count)[self._clusters] < cluster_count // 2
            first_means = values[is_first_half].mean(0)
            second_means = values[~is_first_half].mean(0)
            shared_indices = _find_top_indices(first_means, top_count) & _find_top_indices(second_means, top_count)
            shared_counts.append(len(shared_indices))
            correlations.append(np.nan_to_num(spearmanr(first_means, second_means).statistic))
        return RankingStability(
            of=self._complete_score,
            k=top_count,
            chance=top_count**2 / len(self.ranking),
            shared=float(np.mean(shared_counts)),
            spearman=float(np.mean(correlations)),
        )

    def _compute_distribution(self, top_count: int) -> EffectDistribution:
        descending_effects = np.sort(np.maximum(self._mean_scores[self._complete_score], 0))[::-1]
        heads_for_half = None
        if descending_effects.any():
            heads_for_half = int(np.searchsorted(descending_effects.cumsum(), descending_effects.sum() / 2)) + 1
        return EffectDistribution(
            of=self._complete_score,
            heads=len(self.ranking),
            heads_for_half=heads_for_half,
            leader_depths=[layer / max(1, self._layer_count - 1) for layer, _ in self.ranking[:top_count]],
        )


def _find_top_indices(values: FloatArray, count: int) -> set[int]:
    return set(np.argsort(-values, kind="stable")[:count].tolist())
