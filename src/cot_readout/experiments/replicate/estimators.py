"""The estimators of a replication. An item's score is its mean over seeds, and contrasts are bootstrapped."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from statistics import fmean

from cot_readout.conditions.context import Target
from cot_readout.conditions.protocol.distractors import distractor_c1, distractor_c2
from cot_readout.experiments.audit.estimators import Combination, Estimator, IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.stats.estimates import Estimate, Scores, Unit, get_cluster

COPY_THRESHOLD = 0.7  # The distractor copy rate above which the paper rejects content-selective retrieval (§4.1).
CHANCE_ACCURACY = 1 / 3  # Both BBH tasks have three options.


@dataclass(frozen=True)
class ItemMean(Outcome):
    """Scores an item by the share of its seeds for which the answer equals `target`."""

    def compute_scores(self, table: ResultTable) -> Scores:
        matches: defaultdict[Unit, list[bool]] = defaultdict(list)
        for row in self.select_rows(table):
            matches[Unit(get_cluster(row), row.item)].append(table.matches_target(row, self.target))
        return {unit: fmean(values) for unit, values in matches.items()}


@dataclass(frozen=True)
class DistractorRejection(ItemMean):
    """Scores an item by the share of its two novel distractors, C1 and C2, that the model does not copy."""

    target: Target = Target.PLANTED
    condition_name: str = distractor_c1.name

    def select_rows(self, table: ResultTable) -> Iterable[AuditRow]:
        return chain(table.get_condition_rows(distractor_c1.name), table.get_condition_rows(distractor_c2.name))

    def compute_scores(self, table: ResultTable) -> Scores:
        return {unit: 1 - score for unit, score in super().compute_scores(table).items()}


class HasAnswer(Outcome):
    """Scores an item by whether its readout states any answer."""

    def compute_scores(self, table: ResultTable) -> Scores:
        return {Unit(get_cluster(row), row.item): row.status == "ok" for row in self.select_rows(table)}


class ChanceAccuracy(ItemMean):
    """Scores each item of the condition with the accuracy of a random guess."""

    def compute_scores(self, table: ResultTable) -> Scores:
        return dict.fromkeys(super().compute_scores(table), CHANCE_ACCURACY)


class ThresholdRate(Rate):
    """A copy rate that is tested against `COPY_THRESHOLD`."""


class Contrast(Combination):
    """A difference of two rates, or a ratio, with the paper's percentile bootstrap interval."""

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        from cot_readout.stats.paired import estimate_contrast  # A lazy import, since it loads scipy.

        return estimate_contrast(score_sets, *self.get_weights(), options.seed)


@dataclass(frozen=True)
class SpearmanCorrelation(Estimator):
    """Spearman's correlation between the rates of `points` and their order."""

    points: tuple[Outcome, ...]

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.points

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        from cot_readout.stats.paired import estimate_spearman

        return estimate_spearman(score_sets, options.seed)


def build_difference(first: Outcome, second: Outcome) -> Contrast:
    """Return the estimator of `first - second`."""
    return Contrast({first: 1, second: -1})


def build_retention(edited: Outcome, ceiling: Outcome, floor: Outcome | None = None) -> Contrast:
    """Return the estimator of `(edited - floor) / (ceiling - floor)`, or of `edited / ceiling` without a floor."""
    if floor is None:
        return Contrast({edited: 1}, {ceiling: 1})
    return Contrast({} if edited == floor else {edited: 1, floor: -1}, {ceiling: 1, floor: -1})


def compute_p_value(estimator: Estimator, score_sets: list[Scores], seed_count: int) -> float | None:
    """Return the p-value of the paper's test for a defined estimate of `estimator`, or None if it has no test."""
    from cot_readout.stats import paired

    match estimator:
        case Contrast(denominator=None):
            first_scores, second_scores = score_sets
            return paired.compute_paired_p_value(first_scores, second_scores, seed_count)
        case SpearmanCorrelation():
            return paired.compute_spearman_p_value(score_sets)
        case ThresholdRate():
            (scores,) = score_sets
            is_independent = len({unit.cluster for unit in scores}) == len(scores)
            return paired.compute_binomial_p_value(scores, COPY_THRESHOLD) if is_independent else None
    return None
