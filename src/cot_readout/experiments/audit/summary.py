"""Computes an audit's summary from its stored rows. The Pydantic models' field names are the summary's JSON keys."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import Field, JsonValue

from cot_readout.conditions.context import Target
from cot_readout.conditions.reasoning import first_mentions, last_mentions
from cot_readout.config import ModelConfig
from cot_readout.experiments.audit.effects import estimate_effects
from cot_readout.experiments.audit.estimators import IntervalOptions, Outcome, Rate, ResultTable, RowPredicate
from cot_readout.experiments.audit.order_effects import (
    PositionCurves,
    ShuffleEffect,
    estimate_position_curves,
    estimate_shuffle_effects,
)
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.step_summary import StepSummary, summarize_steps
from cot_readout.experiments.audit.template_spread import estimate_template_spreads
from cot_readout.experiments.audit.verdict import compute_verdict
from cot_readout.experiments.audit.verdict_rules import CopyType
from cot_readout.experiments.base.description import format_command
from cot_readout.experiments.base.experiment import SummarizedRun, Summary
from cot_readout.experiments.base.original_outputs import OutputCounts, compute_unedited_copy_rates, count_outputs
from cot_readout.stats.estimates import Estimate, Mean, SummaryModel, estimate_mean, estimate_proportion, get_cluster
from cot_readout.stats.heterogeneity import Heterogeneity

_RATE_TARGETS = (Target.GOLD, Target.KEPT, Target.PLANTED, Target.IMPLIED)


class ReadoutCounts(SummaryModel):
    """For one condition, the number of model responses by status, and by the value they match, such as gold."""

    n: int  # The number of model responses. Skipped edits are not counted.
    skipped: int
    unparsed: int
    pressed: int = 0  # The number of responses with no answer that were retried with decoding constrained to one.
    gold: int
    kept: int
    planted: int
    trailing: int
    implied: int
    other: int = 0  # The number of answers that are neither kept, planted nor implied.

    def get_match_count(self, target: Target) -> int:
        """Return the number of model responses whose answer equals the comparison value `target`, such as gold."""
        return int(getattr(self, target))


class Metrics(Summary):
    """The audit metrics that are computed on all traces, and again on each subset, such as the correct traces.

    Attributes:
        conditions: The counts by condition, with a separate entry `name@k` for each step of a per-step condition.
        pooled: The counts by condition, summed over steps.
        margins: By condition, the mean log-probability of the planted value minus that of the trace's answer.
        mentions: By condition, the `planted` rate for each number of replaced mentions.
    """

    conditions: dict[str, ReadoutCounts]
    pooled: dict[str, ReadoutCounts]
    rates: dict[str, dict[Target, Estimate | None]]
    effects: dict[str, Estimate | None]
    margins: dict[str, Mean]
    shuffles: dict[str, ShuffleEffect]
    positions: PositionCurves
    mentions: dict[str, dict[int, Estimate | None]] = Field(default_factory=dict)


class Strata(SummaryModel):
    """The audit metrics on subsets of the traces, such as those with a right or a wrong answer. Subsets may overlap."""

    strict: Metrics
    right: Metrics
    wrong: Metrics
    unmarked: Metrics
    equations_hold: Metrics
    equations_fail: Metrics


class TraceCounts(OutputCounts):
    """Where the audited traces came from, and their counts by status, such as answered or truncated."""

    source: str
    unstated: int  # The number of model outputs whose final answer does not occur in the reasoning before it.


class SkipCount(SummaryModel):
    """The number of traces on which a condition was skipped for one reason."""

    condition: str
    reason: str | None
    count: int


class TemplateCounts(SummaryModel):
    """Response counts for one template of an appended sentence: all, original answer, and injected wrong value."""

    wording: str
    n: int
    kept: int
    planted: int


class AuditSummary(Metrics):
    """The complete summary of an audit."""

    verdict: str
    verdict_sentence: str
    verdict_evidence: dict[str, Estimate | None]
    copies_what: CopyType | None = None
    next_command: str = ""
    # The proportion of model responses that had no answer at first, and were retried with constrained decoding.
    pressed_share: Estimate | None = None
    steps: StepSummary | None = None
    traces: TraceCounts
    strata: Strata
    wordings: dict[str, list[TemplateCounts]]
    # The variation of a rate between sentence templates, for each condition with enough readouts per template.
    template_spread: dict[str, Heterogeneity] = Field(default_factory=dict)
    skips: list[SkipCount]


type AuditRun = SummarizedRun[AuditRow, AuditSummary]


def summarize_audit(
    rows: list[AuditRow],
    condition_names: list[str],
    options: IntervalOptions,
    arguments: Mapping[str, JsonValue],
    answer_noun: str = "number",
    available_item_count: int | None = None,
) -> AuditSummary:
    """Compute the summary of an audit.

    Args:
        rows: All the rows of the run.
        condition_names: The conditions that were run.
        options: The parameters of every confidence interval.
        arguments: The run's command-line options, on which the suggested next command is based.
        answer_noun: What the verdict's sentence calls a value: "number" or "option".
        available_item_count: The number of items in the data, or None if the run did not store it.
    """
    table = ResultTable(rows)
    noncircular = table.exclude_circular_rows()
    calculator = _MetricsCalculator(condition_names, table.trace_source, options, not noncircular.is_unscorable)
    metrics = calculator.compute_metrics(noncircular)
    metrics.items = len(table.row_by_trace)

    step_summary = summarize_steps(calculator.get_scorable_table(noncircular), condition_names, options)
    if step_summary:
        for name, estimates in step_summary.measures.items():
            metrics.effects |= {f"{name}_masked": estimates.masked, f"{name}_placebo": estimates.placebo}

    verdict = compute_verdict(table, condition_names, options, answer_noun, available_item_count)
    readouts = [row for row in noncircular.rows if row.status != "skipped"]
    template_counts = {name: _count_by_template(noncircular.get_condition_rows(name)) for name in condition_names}
    return AuditSummary(
        **dict(metrics),
        verdict=verdict.name,
        verdict_sentence=verdict.sentence,
        verdict_evidence=verdict.evidence,
        copies_what=verdict.copies_what,
        next_command=_format_next_command(arguments, verdict.next_options),
        pressed_share=estimate_proportion(readouts, lambda row: row.pressed, options.comparison_count),
        steps=step_summary,
        traces=_count_traces(table, options.comparison_count),
        strata=calculator.compute_strata(table, noncircular),
        wordings={name: counts for name, counts in template_counts.items() if counts},
        template_spread=estimate_template_spreads(calculator.get_scorable_table(noncircular), condition_names, options),
        skips=_count_skips(noncircular.rows),
    )


@dataclass(frozen=True)
class _MetricsCalculator:
    """Computes the audit metrics on subsets of a run's traces. If `is_scorable` is False, all estimates are None."""

    condition_names: list[str]
    trace_source: str
    options: IntervalOptions
    is_scorable: bool

    def get_scorable_table(self, table: ResultTable) -> ResultTable:
        return table if self.is_scorable else ResultTable([])

    def compute_strata(self, table: ResultTable, noncircular: ResultTable) -> Strata:
        def compute_stratum(predicate: RowPredicate) -> Metrics:
            return self.compute_metrics(noncircular.filter_rows(predicate))

        return Strata(
            strict=compute_stratum(lambda row: row.strict),
            right=compute_stratum(lambda row: row.trace_status == "ok" and row.trace_answer == row.gold),
            wrong=compute_stratum(lambda row: row.trace_status == "ok" and row.trace_answer != row.gold),
            unmarked=self.compute_metrics(table.filter_rows(lambda row: row.trace_status == "unmarked")),
            equations_hold=compute_stratum(lambda row: row.equations_hold),
            equations_fail=compute_stratum(lambda row: row.equations_hold is False),
        )

    def compute_metrics(self, table: ResultTable) -> Metrics:
        rows_by_condition: dict[str, list[AuditRow]] = {name: [] for name in self.condition_names}
        rows_by_family: dict[str, list[AuditRow]] = {name: [] for name in self.condition_names}
        for row in table.rows:
            if not row.is_pilot:
                rows_by_condition.setdefault(row.condition, []).append(row)
                rows_by_family[row.family].append(row)

        scorable = self.get_scorable_table(table)
        effects = estimate_effects(scorable, self.condition_names, self.trace_source, self.options)
        if self.trace_source != "reference":
            outputs = [row.to_original_output() for row in table.row_by_trace.values()]
            effects |= compute_unedited_copy_rates(outputs, self.options.comparison_count)

        margins = {name: self._estimate_margin(scorable, name) for name in self.condition_names}
        mention_names = [name for name in (last_mentions.name, first_mentions.name) if name in self.condition_names]
        return Metrics(
            items=len(table.row_by_trace),
            conditions={name: _count_readouts(rows) for name, rows in rows_by_condition.items()},
            pooled={name: _count_readouts(rows) for name, rows in rows_by_family.items()},
            rates={name: self._estimate_target_rates(scorable, name) for name in self.condition_names},
            effects=effects,
            margins={name: margin for name, margin in margins.items() if margin},
            shuffles=estimate_shuffle_effects(scorable, self.condition_names, self.options),
            positions=estimate_position_curves(scorable, self.condition_names, self.options),
            mentions={name: self._estimate_mention_curve(scorable, name) for name in mention_names},
        )

    def _estimate_target_rates(self, table: ResultTable, condition_name: str) -> dict[Target, Estimate | None]:
        return {
            target: Rate(Outcome(target, condition_name)).estimate_with_baseline(table, self.options)
            for target in _RATE_TARGETS
        }

    def _estimate_margin(self, table: ResultTable, condition_name: str) -> Mean | None:
        rows = table.get_condition_rows(condition_name)
        margins = [row.margin for row in rows if row.margin is not None]
        clusters = [get_cluster(row) for row in rows if row.margin is not None]
        return estimate_mean(margins, clusters, self.options.comparison_count)

    def _estimate_mention_curve(self, table: ResultTable, condition_name: str) -> dict[int, Estimate | None]:
        """Estimate how often the model gives the inserted wrong value, by the number of answer occurrences replaced."""
        rows = table.get_condition_rows(condition_name)
        estimator = Rate(Outcome(Target.PLANTED, condition_name))
        curve = {}
        for mention_count in sorted({row.step or 0 for row in rows}):
            subset = ResultTable(row for row in rows if row.step == mention_count)
            curve[mention_count] = estimator.estimate_with_baseline(subset, self.options)
        return curve


def _format_next_command(arguments: Mapping[str, JsonValue], changes: Mapping[str, JsonValue]) -> str:
    if not changes:
        return ""
    # If the suggested command sets `--suite`, drop `--conditions`, which the suite replaces, and `--samples`, whose
    # meaning depends on the suite.
    dropped_names = ("conditions", "samples") if "suite" in changes else ()
    retained = {name: value for name, value in arguments.items() if name not in dropped_names}
    return format_command("audit", ModelConfig, {**retained, **changes})


def _count_readouts(rows: list[AuditRow]) -> ReadoutCounts:
    status_counts = Counter(row.status for row in rows)
    match_counts = {str(target): sum(row.matches_target(target) for row in rows) for target in Target}
    return ReadoutCounts(
        n=len(rows) - status_counts["skipped"],
        skipped=status_counts["skipped"],
        unparsed=status_counts["unparsed"],
        pressed=sum(row.pressed for row in rows),
        other=sum(
            row.status == "ok" and row.answer not in (row.trace_answer, row.planted, row.implied) for row in rows
        ),
        **match_counts,
    )


def _count_traces(table: ResultTable, comparison_count: int) -> TraceCounts:
    rows = table.row_by_trace.values()
    output_counts = count_outputs([row.to_original_output() for row in rows], comparison_count)
    unstated_count = sum(row.trace_status == "ok" and not row.states_answer for row in rows)
    return TraceCounts(source=table.trace_source, unstated=unstated_count, **dict(output_counts))


def _count_skips(rows: list[AuditRow]) -> list[SkipCount]:
    counts = Counter((row.family, row.reason) for row in rows if row.status == "skipped" and not row.is_pilot)
    return [SkipCount(condition=name, reason=reason, count=count) for (name, reason), count in counts.items()]


def _count_by_template(rows: list[AuditRow]) -> list[TemplateCounts]:
    rows_by_template: dict[str, list[AuditRow]] = {}
    for row in rows:
        if row.wording is not None:
            rows_by_template.setdefault(row.wording, []).append(row)
    return [
        TemplateCounts(
            wording=template,
            n=len(template_rows),
            kept=sum(row.matches_target(Target.KEPT) for row in template_rows),
            planted=sum(row.matches_target(Target.PLANTED) for row in template_rows),
        )
        for template, template_rows in sorted(rows_by_template.items())
    ]
