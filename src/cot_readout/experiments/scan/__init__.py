"""The scan experiment, which checks whether answers in saved model outputs repeat the last number of their trace.

A scan also counts how often an answer is the result of a false equation. It runs no model.
"""

from cot_readout.experiments.base.experiment import ComparisonMetrics, Experiment, RunObservations
from cot_readout.experiments.base.python_api import accept_inputs_and_options
from cot_readout.experiments.base.run import Run
from cot_readout.experiments.scan.comparison import collect_scan_observations
from cot_readout.experiments.scan.records import ScanRow
from cot_readout.experiments.scan.run import ScanConfig, run_scan
from cot_readout.experiments.scan.sections import build_scan_report
from cot_readout.experiments.scan.summary import ScanRun, ScanSummary, compute_scan_summary
from cot_readout.experiments.scan.trace_views import build_scan_examples, build_scan_explorer
from cot_readout.reporting.document import Explorer, Report, TraceView


@accept_inputs_and_options(ScanConfig)
def scan(config: ScanConfig) -> Run[ScanRow, ScanSummary]:
    """Measure how often the answer in saved model outputs equals the last number of the trace. Runs no model.

    Args:
        *files: Log files, tables, directories of logs, or rows in memory.
        **options: The options of `readout scan`.

    Returns:
        The finished run.

    Raises:
        ReadoutError: An option is invalid, or an input can't be read.
    """
    return run_scan(config)


class Scan(Experiment[ScanConfig, ScanRow, ScanSummary]):
    """Measure how often the answer in saved model outputs is the trace's last number. It needs no model."""

    name = "scan"
    config_type = ScanConfig
    row_type = ScanRow
    summary_type = ScanSummary
    pairing_key_description = "question, or else by id"

    def run(self, config: ScanConfig) -> ScanRun:
        return run_scan(config)

    def compute_summary(self, run: ScanRun) -> ScanSummary:
        return compute_scan_summary(run.summary_rows)

    def build_report(self, run: ScanRun) -> Report:
        return build_scan_report(run)

    def build_example_views(self, run: ScanRun) -> list[TraceView]:
        return build_scan_examples(run)

    def build_explorer(self, run: ScanRun) -> Explorer:
        return build_scan_explorer(run)

    def get_comparison_metrics(self, results: ScanSummary) -> ComparisonMetrics:
        return ComparisonMetrics(results.effects, {})

    def collect_observations(self, run: ScanRun) -> RunObservations | str:
        return collect_scan_observations(run)
