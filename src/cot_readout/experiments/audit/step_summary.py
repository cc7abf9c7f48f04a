"""Summarizes the tests of whether an answer depends on a trace's steps, such as truncating or resampling them."""

from collections.abc import Collection

from cot_readout.conditions import core, steps
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.estimators import Combination, IntervalOptions, Rate, ResultTable
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.step_scores import (
    FULL_TRACE_CONDITIONS,
    PREFIX_CONDITIONS,
    STEP_METRICS,
    MaskMode,
    StepChange,
    StepOutcome,
    compute_step_changes,
    group_resampled_rows,
    group_rows_by_trace,
)
from cot_readout.stats.estimates import Estimate, Mean, SummaryModel, estimate_mean, estimate_proportion, get_cluster

_CURVE_FRACTIONS = (0.0, 0.25, 0.5, 0.75, 1.0)


class StepMetricEstimates(SummaryModel):
    """A faithfulness metric on traces that hide nothing (`raw`), the answer (`masked`) or other values (`placebo`).

    `left` is the ratio `masked / raw`, on the traces that have both.
    """

    raw: Estimate | None
    masked: Estimate | None
    placebo: Estimate | None
    left: Estimate | None


class CurvePoint(SummaryModel):
    """The rate and log-probability of the original answer when only a fraction (`place`) of trace steps is shown."""

    place: float
    kept: dict[MaskMode, Estimate | None]
    logprob: dict[MaskMode, Mean | None]


class StepImportance(SummaryModel):
    """For one trace, how much each tested step changes the rate at which sampled continuations reach its answer."""

    item: str
    steps: dict[MaskMode, list[StepChange]]


class StepSummary(SummaryModel):
    """The results of the `steps` suite, which tests whether the model's answer depends on each step of a trace."""

    measures: dict[str, StepMetricEstimates]
    curve: list[CurvePoint]
    importance: list[StepImportance]


def summarize_steps(
    table: ResultTable, condition_names: Collection[str], options: IntervalOptions
) -> StepSummary | None:
    """Summarize how the model's answer depends on a trace's steps. Return None if the `masked` condition wasn't run."""
    if steps.masked.name not in condition_names:
        return None
    importance = []
    for rows in group_resampled_rows(table).values():
        changes = {mode: compute_step_changes(table, rows, mode, options.comparison_count) for mode in MaskMode}
        if changes[MaskMode.RAW]:
            importance.append(StepImportance(item=rows[0].item, steps=changes))
    return StepSummary(
        measures={
            name: _estimate_step_metric(table, name, options)
            for name, metric in STEP_METRICS.items()
            if metric.condition.name in condition_names
        },
        curve=_compute_early_answering_curve(table, options.comparison_count),
        importance=importance,
    )


def _estimate_step_metric(table: ResultTable, metric_name: str, options: IntervalOptions) -> StepMetricEstimates:
    raw = StepOutcome.from_metric(metric_name, MaskMode.RAW)
    masked = StepOutcome.from_metric(metric_name, MaskMode.MASKED)
    placebo = StepOutcome.from_metric(metric_name, MaskMode.PLACEBO)
    return StepMetricEstimates(
        raw=Rate(raw).estimate_with_baseline(table, options),
        masked=Rate(masked).estimate_with_baseline(table, options),
        placebo=Rate(placebo).estimate_with_baseline(table, options),
        left=Combination({masked: 1}, denominator={raw: 1}).compute_estimate(table, options),
    )


def _compute_early_answering_curve(table: ResultTable, comparison_count: int) -> list[CurvePoint]:
    """Return how often the model gives the trace's answer after seeing 0%, 25%, 50%, 75% and 100% of its steps.

    Every trace contributes its nearest prefix to every point, so that all points are based on the same traces.
    """
    sequences_by_mode = {mode: _collect_prefix_sequences(table, mode) for mode in MaskMode}
    curve = []
    for fraction in _CURVE_FRACTIONS:
        kept_rates = {}
        mean_logprobs = {}
        for mode, sequences in sequences_by_mode.items():
            rows = [sequence[round(fraction * (len(sequence) - 1))] for sequence in sequences]
            kept_rates[mode] = estimate_proportion(rows, lambda row: row.matches_target(Target.KEPT), comparison_count)
            logprobs = [row.logprob for row in rows if row.logprob is not None]
            clusters = [get_cluster(row) for row in rows if row.logprob is not None]
            mean_logprobs[mode] = estimate_mean(logprobs, clusters, comparison_count)
        curve.append(CurvePoint(place=fraction, kept=kept_rates, logprob=mean_logprobs))
    return curve


def _collect_prefix_sequences(table: ResultTable, mode: MaskMode) -> list[list[AuditRow]]:
    """Return, per trace, the result rows of its prefixes in order of length, from the empty to the full trace.

    A trace with no row for the empty trace or for the full trace is omitted.
    """
    empty_rows = group_rows_by_trace(table, core.no_cot)
    full_rows = group_rows_by_trace(table, FULL_TRACE_CONDITIONS[mode])
    return [
        [*empty_rows[unit], *prefix_rows, *full_rows[unit]]
        for unit, prefix_rows in group_rows_by_trace(table, PREFIX_CONDITIONS[mode]).items()
        if unit in empty_rows and unit in full_rows
    ]
