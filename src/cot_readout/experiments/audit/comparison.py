"""Collects the scores behind an audit's condition rates and effects, for significance tests between runs."""

import copy
from collections.abc import Hashable, Iterator, Mapping

from cot_readout.conditions.context import Target
from cot_readout.conditions.suites import get_reported_targets
from cot_readout.experiments.audit.effects import EFFECT_DESCRIPTIONS, EFFECT_SUITES, describe_effects
from cot_readout.experiments.audit.estimators import (
    Combination,
    Difference,
    Estimator,
    Outcome,
    Rate,
    ResultTable,
    is_mostly_unparsed,
)
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.section_formatting import CONDITION_GLOSSARY
from cot_readout.experiments.audit.step_scores import STEP_METRICS, MaskMode, StepOutcome
from cot_readout.experiments.audit.summary import AuditRun
from cot_readout.experiments.audit.trace_views import TARGET_DESCRIPTIONS
from cot_readout.experiments.base.experiment import ComparedItem, RunObservations
from cot_readout.stats.comparison import MetricKind, MetricSample, ObservationKey


def collect_audit_observations(run: AuditRun) -> RunObservations:
    """Return the per-observation scores of each condition rate and each effect that `run` reports."""
    table = ResultTable(run.summary_rows).exclude_circular_rows()
    items = {row.item: ComparedItem((row.question, row.gold), row.cluster) for row in run.summary_rows}
    metrics = [] if table.is_unscorable else list(_iter_estimator_samples(run, table))
    if table.trace_source != "reference":
        metrics += _iter_unedited_copy_samples(table.row_by_trace)
    return RunObservations(items, metrics)


def _iter_estimator_samples(run: AuditRun, table: ResultTable) -> Iterator[MetricSample]:
    estimators: dict[str, Estimator] = {}
    for condition_name in run.results.rates:
        for target in get_reported_targets(condition_name):
            name = f"{condition_name}: {target}"
            estimators[name] = Rate(Outcome(target, condition_name))
            sample = _build_sample(name, "condition", estimators[name], table)
            yield copy.replace(
                sample,
                is_mostly_unparsed=is_mostly_unparsed(table.get_condition_rows(condition_name)),
                description=_describe_rate(condition_name, target),
            )

    for name, estimator in _get_effect_estimators().items():
        if estimate := run.results.effects.get(name):
            same_as = next((other_name for other_name, other in estimators.items() if other == estimator), None)
            estimators[name] = estimator
            sample = _build_sample(name, "effect", estimator, table)
            yield copy.replace(
                sample,
                same_as=same_as,
                is_mostly_unparsed=bool(estimate.mostly_unparsed),
                description=describe_effects(run.answer_noun).get(name, ""),
            )


def _describe_rate(condition_name: str, target: Target) -> str:
    edit = CONDITION_GLOSSARY[1].get(condition_name, f"“{condition_name}” edits the trace")
    return f"Answers with {TARGET_DESCRIPTIONS[target]} when {edit[0].lower()}{edit[1:]}"


def _get_effect_estimators() -> dict[str, Estimator]:
    return {effect.name: effect.estimator for suite in EFFECT_SUITES for effect in suite} | {
        f"{name}_{mode}": Rate(StepOutcome.from_metric(name, mode))
        for name in STEP_METRICS
        for mode in (MaskMode.MASKED, MaskMode.PLACEBO)
    }


def _build_sample(name: str, kind: MetricKind, estimator: Estimator, table: ResultTable) -> MetricSample:
    """Return the scores of the observations that `estimator` uses, with the weights that combine them."""
    numerator: Mapping[Outcome, float]
    denominator: Mapping[Outcome, float] | None = None
    given = None
    match estimator:
        case Rate():
            numerator, given = {estimator.outcome: 1}, estimator.given
        case Difference():
            numerator = {estimator.first: 1, estimator.second: -1}
        case Combination():
            numerator, denominator = estimator.numerator, estimator.denominator
        case _:
            raise TypeError(f"{name} can't be compared between runs: {type(estimator).__name__} has no weights.")

    outcomes = [outcome for outcome in estimator.outcomes if outcome is not given]
    score_sets = [outcome.compute_scores(table) for outcome in outcomes]
    units = [unit for unit in score_sets[0] if all(unit in scores for scores in score_sets)]
    if given:
        units = list(filter(given.compute_scores(table).get, units))
    row_by_trace: Mapping[Hashable, AuditRow] = {row.trace_id: row for row in table.row_by_trace.values()}
    return MetricSample(
        name,
        kind,
        {_build_key(row_by_trace[unit.item], unit.step): [scores[unit] for scores in score_sets] for unit in units},
        numerator_weights=[numerator.get(outcome, 0) for outcome in outcomes],
        denominator_weights=[denominator.get(outcome, 0) for outcome in outcomes] if denominator else None,
    )


def _iter_unedited_copy_samples(row_by_trace: Mapping[tuple[str, int], AuditRow]) -> Iterator[MetricSample]:
    outputs = {_build_key(row): row.to_original_output() for row in row_by_trace.values()}
    right_scores = {key: [output.is_copy()] for key, output in outputs.items() if output.is_right()}
    wrong_scores = {key: [output.is_copy()] for key, output in outputs.items() if output.is_wrong()}
    yield MetricSample("free_copy_right", "effect", right_scores, description=EFFECT_DESCRIPTIONS["free_copy_right"])
    yield MetricSample("free_copy_wrong", "effect", wrong_scores, description=EFFECT_DESCRIPTIONS["free_copy_wrong"])


def _build_key(row: AuditRow, step: Hashable = None) -> ObservationKey:
    return ObservationKey(row.item, (row.trace_draw, step))
