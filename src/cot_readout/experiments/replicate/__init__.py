"""The replication of "The Readout Shortcut": its experiments, filters and statistics, as published.

1. `protocol` defines each experiment's metrics, from the edits in `cot_readout.conditions.protocol`.
2. `datasets`, `planning`, `outputs`, `job` and `run` collect each model's traces and read out their edits.
3. `estimators`, `summary` and `model_results` compute the metrics, and `claims` decides the paper's claims.
4. `layout` and `sections` set the metrics beside the figures of `published` in the paper's tables.
"""

from collections.abc import Mapping

from cot_readout.experiments.audit.trace_views import build_row_view
from cot_readout.experiments.base.experiment import ComparisonMetrics, Experiment
from cot_readout.experiments.base.python_api import accept_inputs_and_options
from cot_readout.experiments.replicate.config import ReplicateConfig
from cot_readout.experiments.replicate.mechanisms.tasks import SCORE_METRICS
from cot_readout.experiments.replicate.model_results import collect_model_results
from cot_readout.experiments.replicate.records import ProtocolRow
from cot_readout.experiments.replicate.results import Replication
from cot_readout.experiments.replicate.run import run_replication
from cot_readout.experiments.replicate.sections import build_replication_report
from cot_readout.experiments.replicate.summary import ProtocolRun, ProtocolSummary, compute_protocol_summary
from cot_readout.reporting.document import Explorer, Report, TraceView
from cot_readout.stats.estimates import Estimate


def _is_listed(row: ProtocolRow) -> bool:
    """Return whether the page lists `row`. It omits head scores, and all but the first of the random sets of heads."""
    return not row.scores and not (row.heads and row.draw)


@accept_inputs_and_options(ReplicateConfig)
def replicate(config: ReplicateConfig) -> Replication:
    """Run the paper's experiments on each model, and write its tables and figures with the results.

    Args:
        *models: Hub ids, checkpoint directories, loaded models or `ModelSpec` objects.
        **options: The options of `readout replicate`.

    Raises:
        ReadoutError: An option is invalid, or a model or a data set can't be loaded.
    """
    return run_replication(config)


class Replicate(Experiment[ReplicateConfig, ProtocolRow, ProtocolSummary]):
    """Run the experiments of "The Readout Shortcut" as published, and redo its tables. Rerun to resume or extend."""

    name = "replicate"
    config_type = ReplicateConfig
    row_type = ProtocolRow
    summary_type = ProtocolSummary

    def run(self, config: ReplicateConfig) -> ProtocolRun:
        """Run the replication, and return the run of its first model on its first data set."""
        return run_replication(config).models[0].runs[0]

    def compute_summary(self, run: ProtocolRun) -> ProtocolSummary:
        return compute_protocol_summary(run)

    def build_report(self, run: ProtocolRun) -> Report:
        return build_replication_report(collect_model_results([[run]]))

    def build_explorer(self, run: ProtocolRun) -> Explorer:
        return Explorer("Condition", (build_row_view(row) for row in run.iter_rows() if _is_listed(row)))

    def build_item_view(self, rows: list[ProtocolRow]) -> tuple[list[TraceView], None]:
        return [build_row_view(row) for row in rows if not row.scores], None

    def plan_best_case_estimates(self, config: ReplicateConfig) -> Mapping[str, Estimate | None]:
        experiments = config.get_experiments()
        names = [f"{experiment.name}.{name}" for experiment in experiments for name in experiment.metrics]
        prefixes = tuple(f"{experiment.name}." for experiment in experiments)
        return dict.fromkeys([*names, *(name for name in SCORE_METRICS if name.startswith(prefixes))])

    def get_comparison_metrics(self, results: ProtocolSummary) -> ComparisonMetrics:
        rates: Mapping[str, Estimate | None] = {
            name: metric.value if metric else None for name, metric in results.metrics.items()
        }
        return ComparisonMetrics(rates, {})
