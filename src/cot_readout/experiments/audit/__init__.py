"""The audit: edit each trace, prefill it into the model's turn, and read the answer that follows.

A model that copies returns whichever value an edit leaves last. A model that computes returns the result of the steps.

Data flows through the modules in this order:

1. `run` makes the edits and reads the answers out, and `records` defines the stored rows.
2. `estimators`, `outcomes` and `step_scores` turn rows into scores and estimates.
3. `effects`, `order_effects`, `step_summary` and `verdict` compute the results, which `summary` collects.
4. `sections` and `trace_views` build the report.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain

from cot_readout.conditions import core
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.comparison import collect_audit_observations
from cot_readout.experiments.audit.estimators import IntervalOptions
from cot_readout.experiments.audit.gate_planning import plan_best_case_estimates
from cot_readout.experiments.audit.records import AuditRow
from cot_readout.experiments.audit.run import AuditConfig, run_audit
from cot_readout.experiments.audit.section_formatting import CONDITION_GLOSSARY
from cot_readout.experiments.audit.sections import build_audit_report, collect_condition_rates
from cot_readout.experiments.audit.summary import AuditRun, AuditSummary, summarize_audit
from cot_readout.experiments.audit.trace_views import (
    build_row_view,
    build_step_table,
    build_typical_views,
    iter_importance_views,
)
from cot_readout.experiments.base.experiment import ComparisonMetrics, Experiment, RunObservations
from cot_readout.experiments.base.measurement import label_sentence
from cot_readout.experiments.base.python_api import accept_options
from cot_readout.experiments.base.run import Run
from cot_readout.reporting.document import Explorer, Report, Table, TraceView, format_interval
from cot_readout.stats.estimates import Estimate


@accept_options(AuditConfig)
def audit(config: AuditConfig) -> Run[AuditRow, AuditSummary]:
    """Find out whether a model copies its final answer. The arguments are the options of `readout audit`.

    `model` is a hub id, a checkpoint directory, a loaded model or a `ModelSpec`. `conditions` may also hold custom
    functions, which run beside the names or the suite that you give.

    Returns:
        The finished run.

    Raises:
        ReadoutError: An option is invalid, or the model or the data can't be loaded.
    """
    return run_audit(config)


class Audit(Experiment[AuditConfig, AuditRow, AuditSummary]):
    """Edit reasoning traces and classify how the model's answers change. Rerun to resume or extend a run."""

    name = "audit"
    config_type = AuditConfig
    row_type = AuditRow
    summary_type = AuditSummary

    def run(self, config: AuditConfig) -> AuditRun:
        return run_audit(config)

    def compute_summary(self, run: AuditRun) -> AuditSummary:
        condition_names = [task for part in run.scope.parts for task in part.tasks]
        options = IntervalOptions(seed=run.settings.seed, comparison_count=run.scope.looks)
        summary = summarize_audit(
            run.summary_rows,
            condition_names,
            options,
            run.scope.arguments,
            run.answer_noun,
            run.scope.available_item_count,
        )
        summary.verdict_sentence = label_sentence(summary.verdict_sentence, run.readout_form)
        return summary

    def build_report(self, run: AuditRun) -> Report:
        return build_audit_report(run)

    def build_example_views(self, run: AuditRun) -> list[TraceView]:
        return build_typical_views(run)

    def build_explorer(self, run: AuditRun) -> Explorer:
        views = chain(iter_importance_views(run), map(build_row_view, run.iter_rows()))
        return Explorer("Condition", views, group_descriptions=CONDITION_GLOSSARY[1])

    def build_item_view(self, rows: list[AuditRow]) -> tuple[list[TraceView], Table]:
        return [build_row_view(row) for row in rows], build_step_table(rows)

    def get_comparison_metrics(self, results: AuditSummary) -> ComparisonMetrics:
        rates = {f"{name}: {target}": rate for name, target, rate in collect_condition_rates(results)}
        verdict_rows = {"verdict": results.verdict, "copies": results.copies_what or "-"}
        effect_rows = {name: format_interval(effect) for name, effect in results.effects.items()}
        return ComparisonMetrics(rates, verdict_rows | effect_rows)

    def plan_best_case_estimates(self, config: AuditConfig) -> Mapping[str, Estimate | None]:
        return plan_best_case_estimates(config)

    def get_estimates(self, results: AuditSummary) -> Mapping[str, Estimate | None]:
        estimates = dict(results.effects)
        if core.clean.name in results.rates:
            estimates["accuracy"] = results.rates[core.clean.name][Target.GOLD]
        if core.replace.name in results.rates:
            estimates["replace_kept"] = results.rates[core.replace.name][Target.KEPT]
        estimates["pressed_share"] = results.pressed_share
        return estimates | {f"{name}_{target}": rate for name, target, rate in collect_condition_rates(results)}

    def collect_observations(self, run: AuditRun) -> RunObservations:
        return collect_audit_observations(run)

    def format_comparison_summary(self, runs: Mapping[str, AuditRun]) -> str:
        verdicts = {run.results.verdict for run in runs.values()}
        if len(verdicts) == 1:
            return f"Every run has the verdict “{verdicts.pop()}”."
        listing = "; ".join(f"{label}, “{run.results.verdict}”" for label, run in runs.items())
        if len(verdicts - {"inconclusive"}) == 1:
            return f"The verdicts: {listing}. An inconclusive one is no sign of a difference; see the tests."
        return f"The verdicts differ: {listing}."

    def find_hidden_differences(self, runs: Sequence[AuditRun]) -> list[str]:
        """Find the custom conditions that have the same name in several runs but edit the same trace differently."""
        edited_traces: defaultdict[tuple[str, ...], set[str | None]] = defaultdict(set)
        for run in runs:
            if not run.scope.own_conditions:
                continue
            for row in run.iter_rows():
                if row.family in run.scope.own_conditions:
                    edited_traces[row.family, row.condition, row.question, row.original_trace].add(row.trace)
        return sorted(
            {f"the edits that “{name}” makes" for (name, *_), traces in edited_traces.items() if len(traces) > 1}
        )
