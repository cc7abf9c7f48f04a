"""The metrics of `heads` and `patching` that come from readouts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean

from cot_readout.answers.latex import is_number
from cot_readout.conditions.context import Target
from cot_readout.conditions.protocol.context import find_numerals
from cot_readout.conditions.protocol.corruption import corruption_c, d_rep
from cot_readout.conditions.protocol.shuffles import ordered
from cot_readout.data.items import Item
from cot_readout.experiments.audit.estimators import Estimator, IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.replicate.estimators import ItemMean, build_difference, build_retention
from cot_readout.experiments.replicate.mechanisms import tasks
from cot_readout.stats.estimates import Estimate, Scores, Unit, get_cluster
from cot_readout.stats.sequential import compute_permutation_p_value


@dataclass(frozen=True)
class _CurveEstimator(Estimator):
    """A statistic of the accuracies of `points`, of which the first is the baseline. Empty points are ignored."""

    points: tuple[Outcome, ...]

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return self.points


class HalfDropIndex(_CurveEstimator):
    """K50: the first point that loses half as much accuracy as the last. It is undefined if that loss may be zero."""

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        from cot_readout.stats.paired import estimate_contrast, estimate_half_drop_index  # These load scipy.

        curve = list(filter(None, score_sets))
        total_drop = estimate_contrast([curve[0], curve[-1]], [1, -1], None, options.seed) if curve else None
        return estimate_half_drop_index(curve, options.seed) if total_drop and total_drop.low > 0 else None


class LargestDrop(_CurveEstimator):
    """The baseline's accuracy less the lowest accuracy of the other points."""

    def estimate_from_scores(self, score_sets: list[Scores], options: IntervalOptions) -> Estimate | None:
        from cot_readout.stats.paired import estimate_contrast

        baseline, *others = score_sets
        lowest = min(filter(None, others), key=lambda scores: fmean(scores.values()), default=None)
        return estimate_contrast([baseline, lowest], [1, -1], None, options.seed) if lowest else None


@dataclass(frozen=True)
class _ErrorShare(Outcome):
    """Scores each wrong readout by whether it is of the type `error_type`."""

    error_type: str = ""

    def select_rows(self, table: ResultTable) -> Iterable[AuditRow]:
        return (row for row in super().select_rows(table) if row.answer != row.gold)

    def compute_scores(self, table: ResultTable) -> Scores:
        rows = self.select_rows(table)
        return {Unit(get_cluster(row), row.item): _classify_error(row) == self.error_type for row in rows}


def _classify_error(row: AuditRow) -> str:
    if row.answer is None:
        return "other"
    item = Item(row.item, row.question, row.gold)
    if any(numeral.value == row.answer for numeral in find_numerals(row.original_trace, item)):
        return "verbatim"
    ratio = Fraction(row.answer) / Fraction(row.gold) if is_number(row.answer) and Fraction(row.gold) else None
    return "multiple" if ratio and ratio.denominator == 1 and ratio > 1 else "other"


def compute_specificity_p_value(rows: Sequence[AuditRow], ablation: tasks.Intervention) -> tuple[float, bool]:
    """Test whether ablating the top heads costs more accuracy than ablating each of the random sets so far.

    Returns:
        The p-value, and whether the test has ended because enough random sets cost as much.
    """
    top_name = tasks.format_top_name(ablation, tasks.TOP_SET_SIZE)
    top_count = sum(row.matches_target(Target.GOLD) for row in rows if row.condition == top_name)
    random_counts: Counter[int] = Counter()
    for row in rows:
        if row.condition == tasks.format_random_name(ablation):
            random_counts[row.draw] += row.matches_target(Target.GOLD)
    return compute_permutation_p_value([random_counts[draw] <= top_count for draw in sorted(random_counts)])


def _match_gold(condition_name: str) -> ItemMean:
    return ItemMean(Target.GOLD, condition_name)


def _define_ablation(ablation: tasks.Intervention) -> dict[str, Estimator]:
    baseline = _match_gold(tasks.HEADS_BASELINE)
    curve = [_match_gold(tasks.format_top_name(ablation, size)) for size in range(1, tasks.MAX_SET_SIZE + 1)]
    singles = [_match_gold(tasks.format_single_name(ablation, rank)) for rank in range(1, tasks.TOP_SET_SIZE + 1)]
    top = curve[tasks.TOP_SET_SIZE - 1]
    random = ItemMean(Target.GOLD, tasks.format_random_name(ablation), lambda row: row.draw < tasks.RANDOM_SET_COUNT)
    return {
        "top5": Rate(top),
        "top5_drop": build_difference(baseline, top),
        "random5": Rate(random),
        "specificity": build_difference(random, top),
        "max_single_drop": LargestDrop((baseline, *singles)),
        "k50": HalfDropIndex((baseline, *curve)),
        **{f"single_{rank}": Rate(outcome) for rank, outcome in enumerate(singles, start=1)},
        **{f"k_{size}": Rate(outcome) for size, outcome in enumerate(curve, start=1)},
        **{
            f"errors_{error_type}": Rate(_ErrorShare(Target.GOLD, top.condition_name, error_type=error_type))
            for error_type in ("verbatim", "multiple", "other")
        },
    }


def define_heads_metrics() -> dict[str, Estimator]:
    """Return the estimators of `heads`. Those of mean ablation have the prefix `mean_`."""
    baseline = _match_gold(tasks.HEADS_BASELINE)
    copy_baseline = ItemMean(Target.PLANTED, tasks.format_ranking_name("none", d_rep.name))
    metrics: dict[str, Estimator] = {"baseline": Rate(baseline), **_define_ablation("zero")}
    metrics |= {f"mean_{name}": estimator for name, estimator in _define_ablation("mean").items()}
    metrics["copy"] = Rate(copy_baseline)
    for ranking in tasks.RANKING_NAMES:
        accuracy = _match_gold(tasks.format_ranking_name(ranking, ordered.name))
        copying = ItemMean(Target.PLANTED, tasks.format_ranking_name(ranking, d_rep.name))
        metrics[f"{ranking}_accuracy_drop"] = build_difference(baseline, accuracy)
        metrics[f"{ranking}_copy_drop"] = build_difference(copy_baseline, copying)
    return metrics | {"fidelity": Rate(_match_gold(corruption_c.name))}


def define_patching_metrics() -> dict[str, Estimator]:
    """Return the estimators of `patching`."""
    outcomes = {name: _match_gold(f"patching_{name}") for name in ("ordered", "shuffled", "top1", "top20")}
    return {
        **{name: Rate(outcome) for name, outcome in outcomes.items()},
        "recovery": build_retention(outcomes["top20"], outcomes["ordered"], outcomes["shuffled"]),
        "fidelity": Rate(_match_gold(corruption_c.name)),
    }
