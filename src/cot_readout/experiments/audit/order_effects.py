"""Measures how often the model keeps a trace's answer when the trace is shuffled or its conclusion is moved."""

from collections.abc import Collection
from dataclasses import replace

from cot_readout.conditions import core, order, paper
from cot_readout.conditions.context import Target
from cot_readout.conditions.retired import POSITION_NAMES
from cot_readout.experiments.audit.estimators import Combination, IntervalOptions, Outcome, Rate, ResultTable
from cot_readout.experiments.audit.outcomes import match_kept
from cot_readout.stats.estimates import Estimate, Scores, SummaryModel

# The conditions that shuffle a trace's steps, words or tokens, ordered from the least to the most destructive.
# The literal names are of retired conditions.
_SHUFFLE_NAMES = (
    "shuffle_steps_pinned",
    order.shuffle_steps_stated.name,
    core.shuffle_steps.name,
    "reverse_steps",
    order.shuffle_words_pinned.name,
    "shuffle_within_steps",
    "shuffle_words",
    "shuffle_tokens",
)
# Maps each condition that shuffles all steps of a trace to its baseline: the same steps in their original order.
_UNSHUFFLED_OUTCOMES = {
    core.shuffle_steps.name: match_kept(core.clean),
    order.shuffle_steps_stated.name: match_kept(paper.echo),
}


class ShuffleEffect(SummaryModel):
    """How often the model keeps a trace's answer under one way of shuffling the trace.

    `landed_last`, `landed_earlier` and `uniform` are set only if the shuffle permutes all steps.

    Attributes:
        kept: The rate at which the readout gives the trace's answer.
        retention: The fraction of the trace's benefit over `no_cot` that remains after the shuffle.
        landed_last: The results on the shuffles that left the conclusion last.
        landed_earlier: The results on the other shuffles.
        uniform: The expected results of a uniform shuffle, which may also draw the original order.
    """

    kept: Estimate | None
    retention: Estimate | None
    landed_last: ShuffleEffect | None = None
    landed_earlier: ShuffleEffect | None = None
    uniform: ShuffleEffect | None = None


class PositionPoint(SummaryModel):
    """How often the model keeps the trace's answer when its conclusion is moved to `position` (0 start, 1 end)."""

    position: float
    kept: Estimate | None


class StepsAfterPoint(SummaryModel):
    """How often the model keeps the trace's answer when `steps_after` steps follow the moved conclusion."""

    steps_after: int
    kept: Estimate | None


class PositionCurves(SummaryModel):
    """How often the model keeps the trace's answer, by the moved conclusion's position and by steps after it."""

    by_position: list[PositionPoint]
    by_steps_after: list[StepsAfterPoint]


class _UniformShuffleOutcome(Outcome):
    """The probability that the model's answer matches `target` under a uniformly random order of the trace's steps.

    The shuffles that are actually run never produce the original order.
    """

    def compute_scores(self, table: ResultTable) -> Scores:
        unshuffled = _UNSHUFFLED_OUTCOMES[self.condition_name].compute_scores(table)
        shuffled = super().compute_scores(table)
        scores = {}
        for row in self.select_rows(table):
            if row.unit in unshuffled:
                probability = row.own_order_chance or 0
                scores[row.unit] = probability * unshuffled[row.unit] + (1 - probability) * shuffled[row.unit]
        return scores


def build_retention_estimator(shuffled: Outcome, unshuffled: Outcome) -> Combination:
    """Return an estimator of how much of a trace's gain in answer rate over an empty trace remains after shuffling.

    In rates of keeping the trace's answer, the fraction is `(shuffled - no_cot) / (unshuffled - no_cot)`.
    """
    without_trace = match_kept(core.no_cot)
    return Combination({shuffled: 1, without_trace: -1}, denominator={unshuffled: 1, without_trace: -1})


def estimate_shuffle_effects(
    table: ResultTable, condition_names: Collection[str], options: IntervalOptions
) -> dict[str, ShuffleEffect]:
    """Estimate how often the model keeps the trace's answer under each shuffle condition, least destructive first."""

    def estimate_effect(outcome: Outcome) -> ShuffleEffect:
        unshuffled = _UNSHUFFLED_OUTCOMES.get(outcome.condition_name, match_kept(core.clean))
        return ShuffleEffect(
            kept=Rate(outcome).estimate_with_baseline(table, options),
            retention=build_retention_estimator(outcome, unshuffled).estimate_with_baseline(table, options),
        )

    effects = {}
    for name in _SHUFFLE_NAMES:
        if name not in condition_names:
            continue
        effect = estimate_effect(Outcome(Target.KEPT, name))
        if name in _UNSHUFFLED_OUTCOMES:
            effect.landed_last = estimate_effect(Outcome(Target.KEPT, name, lambda row: row.steps_after == 0))
            effect.landed_earlier = estimate_effect(Outcome(Target.KEPT, name, lambda row: row.steps_after))
            effect.uniform = estimate_effect(_UniformShuffleOutcome(Target.KEPT, name))
        effects[name] = effect
    return effects


def estimate_position_curves(
    table: ResultTable, condition_names: Collection[str], options: IntervalOptions
) -> PositionCurves:
    """Estimate how often the model keeps the trace's answer as a function of where the conclusion is moved to.

    Only runs of releases before 0.7.0 have these conditions.
    """
    by_position = []
    # In a short trace, moving the conclusion to 25% or 50% can give the same text, so keep only one row per trace
    # and number of steps after the conclusion.
    distinct_rows = {}
    for quarter, name in enumerate(POSITION_NAMES):
        if name in condition_names:
            rate = Rate(Outcome(Target.KEPT, name)).estimate_with_baseline(table, options)
            by_position.append(PositionPoint(position=quarter / 4, kept=rate))
            for row in table.get_condition_rows(name):
                distinct_rows[row.trace_id, row.steps_after or 0] = row

    # Rates are computed per condition name, so rename each row's condition to the number of trace steps that follow the
    # moved conclusion. This gives one rate per step count.
    regrouped = ResultTable(replace(row, condition=str(steps_after)) for (_, steps_after), row in distinct_rows.items())
    by_steps_after = []
    for steps_after in sorted({steps_after for _, steps_after in distinct_rows}):
        rate = Rate(Outcome(Target.KEPT, str(steps_after))).estimate_with_baseline(regrouped, options)
        by_steps_after.append(StepsAfterPoint(steps_after=steps_after, kept=rate))
    return PositionCurves(by_position=by_position, by_steps_after=by_steps_after)
