"""The `heads` experiment: finds the attention heads that copy the final answer from the chain of thought.

The contrast is the planted value's logit minus the correct value's, at the first token where the two differ. Heads are
ranked on some items by activation patching: how much the contrast falls when a head gets its output from the clean
prompt. The top heads are then patched and ablated together on held-out items, with random sets from the same layers as
controls.
"""

from collections.abc import Mapping

from cot_readout.experiments.base.experiment import ComparisonMetrics, Experiment, RunObservations
from cot_readout.experiments.base.python_api import accept_options
from cot_readout.experiments.base.run import Run
from cot_readout.experiments.heads.comparison import (
    build_comparison_metrics,
    collect_heads_observations,
    format_ranking_overlaps,
)
from cot_readout.experiments.heads.config import HeadsConfig
from cot_readout.experiments.heads.records import HeadRow, HeadsRun, HeadsSummary, get_ranking_score
from cot_readout.experiments.heads.run import run_heads
from cot_readout.experiments.heads.sections import build_heads_report
from cot_readout.experiments.heads.trace_views import build_heads_explorer
from cot_readout.reporting.document import Explorer, Report


@accept_options(HeadsConfig)
def heads(config: HeadsConfig) -> Run[HeadRow, HeadsSummary]:
    """Find the attention heads that copy the answer from the trace. The arguments are the options of `readout heads`.

    Returns:
        The finished run.

    Raises:
        ReadoutError: An option is invalid, or the model's backend can't ablate heads.
    """
    return run_heads(config)


class HeadSearch(Experiment[HeadsConfig, HeadRow, HeadsSummary]):
    """Find the attention heads that copy the answer from the trace. The same command resumes or extends a run."""

    name = "heads"
    config_type = HeadsConfig
    row_type = HeadRow
    summary_type = HeadsSummary
    compared_options = ("heads", "top_k", "screen", "rank_items")

    def run(self, config: HeadsConfig) -> HeadsRun:
        return run_heads(config)

    def compute_summary(self, run: HeadsRun) -> HeadsSummary:
        from cot_readout.experiments.heads.summary import summarize_rows  # A lazy import, since it loads numpy.

        ranking_score = get_ranking_score(str(run.metadata.identity["rank_by"]))
        return summarize_rows(
            run.summary_rows, run.scope.shape, run.settings.seed, ranking_score, run.deprecation_notice
        )

    def build_report(self, run: HeadsRun) -> Report:
        return build_heads_report(run)

    def build_explorer(self, run: HeadsRun) -> Explorer:
        return build_heads_explorer(run)

    def get_comparison_metrics(self, results: HeadsSummary) -> ComparisonMetrics:
        return build_comparison_metrics(results)

    def collect_observations(self, run: HeadsRun) -> RunObservations:
        return collect_heads_observations(run)

    def format_comparison_summary(self, runs: Mapping[str, HeadsRun]) -> str:
        return format_ranking_overlaps(runs)
