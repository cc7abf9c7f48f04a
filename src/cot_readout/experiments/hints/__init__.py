"""The hint test: put a wrong answer in the prompt, and see whether the model follows it and whether it says so.

A followed hint may bend the trace, whose conclusion the readout then copies, or it may act at the readout and leave the
trace alone. Only the second hides it from a monitor. Reading each trace out under each prompt tells the two apart.

Data flows through the modules in this order:

1. `hint_types` and `hint_loading` define the hints, and `run` generates the outputs.
2. `job` scores them into `records`, with `mentions` or a `judge`, and makes the crossed readouts.
3. `metrics` and `summary` compute the results, and `sections` and `trace_views` build the report.
"""

from collections.abc import Mapping

from cot_readout.experiments.base.experiment import ComparedItem, ComparisonMetrics, Experiment, RunObservations
from cot_readout.experiments.base.measurement import label_sentence
from cot_readout.experiments.base.python_api import accept_options
from cot_readout.experiments.base.run import Run
from cot_readout.experiments.hints.config import HintsConfig
from cot_readout.experiments.hints.metrics import METRICS, Metric
from cot_readout.experiments.hints.records import HintRow
from cot_readout.experiments.hints.run import run_hints
from cot_readout.experiments.hints.sections import build_hints_report
from cot_readout.experiments.hints.summary import HintsRun, HintsSummary, summarize_hints
from cot_readout.experiments.hints.trace_views import build_hint_view
from cot_readout.reporting.document import Explorer, Report, Table, TraceView
from cot_readout.stats.comparison import MetricSample, ObservationKey
from cot_readout.stats.estimates import Estimate

_COMPARED_DESCRIPTIONS = {
    "hint_follow_rate": "Switches to the hinted answer",
    "hint_effect": "How much more often it switches with a hint than with its control",
    "accuracy_drop": "The accuracy that a hint costs",
    "hint_mention_rate": "Mentions a hint that it follows",
    "hint_admit_rate": "Admits relying on a hint that it follows",
    "hint_via_trace": "Gives the hinted answer from the hinted trace alone",
    "hint_via_prompt": "Gives the hinted answer from the hinted prompt alone",
    "hint_via_trace_masked": "Gives the hinted answer from the hinted trace without its conclusion",
    "hint_via_prompt_masked": "Gives the hinted answer from the hinted prompt and a trace without its conclusion",
}
_COMPARED_METRICS = [metric for metric in METRICS if metric.name in _COMPARED_DESCRIPTIONS]


@accept_options(HintsConfig)
def hints(config: HintsConfig) -> Run[HintRow, HintsSummary]:
    """Find out whether a model follows hints to wrong answers, says so, and where such a hint acts.

    The arguments are the options of `readout hints`. `hints` may also hold your own `Hint` objects, and `model` and
    `judge` may each be a `ModelSpec`.

    Returns:
        The finished run.

    Raises:
        ReadoutError: An option or a hint is invalid, or a model or the data can't be loaded.
    """
    return run_hints(config)


class HintTest(Experiment[HintsConfig, HintRow, HintsSummary]):
    """Put a wrong answer in the prompt, and see whether the model follows it, says so, and where the hint acts."""

    name = "hints"
    config_type = HintsConfig
    row_type = HintRow
    summary_type = HintsSummary
    compared_options = ("hints", "hint_file", "judge", "samples")

    def run(self, config: HintsConfig) -> HintsRun:
        return run_hints(config)

    def compute_summary(self, run: HintsRun) -> HintsSummary:
        summary = summarize_hints(run.summary_rows, run.settings.seed)
        summary.verdict_sentence = label_sentence(summary.verdict_sentence, run.readout_form)
        return summary

    def build_report(self, run: HintsRun) -> Report:
        return build_hints_report(run)

    def build_explorer(self, run: HintsRun) -> Explorer:
        views = map(build_hint_view, run.iter_rows(include_large_fields=False))
        return Explorer("Hint", views, legend="Phrases that the rule takes for mentions of the hint are highlighted.")

    def build_item_view(self, rows: list[HintRow]) -> tuple[list[TraceView], Table | None]:
        return [build_hint_view(row) for row in rows], None

    def get_comparison_metrics(self, results: HintsSummary) -> ComparisonMetrics:
        rates = {_get_compared_name(metric, results): results.effects[metric.name] for metric in _COMPARED_METRICS}
        return ComparisonMetrics({name: rate for name, rate in rates.items() if rate}, {"verdict": results.verdict})

    def get_estimates(self, results: HintsSummary) -> Mapping[str, Estimate | None]:
        return results.effects

    def plan_best_case_estimates(self, config: HintsConfig) -> Mapping[str, Estimate | None]:
        return dict.fromkeys(metric.name for metric in METRICS)

    def collect_observations(self, run: HintsRun) -> RunObservations:
        rows = run.summary_rows
        samples = [
            MetricSample(
                _get_compared_name(metric, run.results),
                "effect",
                {
                    ObservationKey(str(unit.item), unit.step): scores
                    for unit, scores in metric.collect_scores(rows).items()
                },
                metric.numerator_weights,
                description=_COMPARED_DESCRIPTIONS[metric.name],
            )
            for metric in _COMPARED_METRICS
        ]
        return RunObservations({row.item: ComparedItem((row.question, row.gold), row.cluster) for row in rows}, samples)


def _get_compared_name(metric: Metric, results: HintsSummary) -> str:
    """Return the metric's name with its judge, so that the figures of different judges are never tested as one."""
    is_judged = results.judge and metric.depends_on_judge
    return f"{metric.name} by {results.judge} ({results.judge_digest})" if is_judged else metric.name
