"""Collects the scores behind a scan's rates, for significance tests between runs."""

from cot_readout.experiments.base.experiment import ComparedItem, RunObservations
from cot_readout.experiments.scan.summary import RATE_DEFINITIONS, ScanRun
from cot_readout.stats.comparison import MetricSample, ObservationKey

_DESCRIPTIONS = {
    "free_copy": "The answer is the trace's last {noun}",
    "free_copy_right": "A right answer is the trace's last {noun}",
    "free_copy_wrong": "A wrong answer is the trace's last {noun}",
    "false_step": "The trace has a false equation",
    "false_answer": "The answer is the result of a false equation",
    "false_answer_given_false_step": "Where there is a false equation, the answer is its result",
}


def collect_scan_observations(run: ScanRun) -> RunObservations | str:
    """Return the per-output scores of each rate of `run`, or the reason why it can't be tested against another run.

    An output with neither a question nor an ID is omitted, because its overlap with another run is unknown.
    """
    if len(run.results.files) > 1:
        return "Tests need scans of one file each."
    rows = [row for row in run.summary_rows if row.problem]
    if not rows:
        return "A scan has no tests if its outputs have neither questions nor ids: its overlap with others is unknown."
    metrics = []
    for name, (is_selected, is_counted) in RATE_DEFINITIONS.items():
        scores = {ObservationKey(row.item): [bool(is_counted(row))] for row in filter(is_selected, rows)}
        metrics.append(
            MetricSample(name, "effect", scores, description=_DESCRIPTIONS[name].format(noun=run.answer_noun))
        )
    return RunObservations({row.item: ComparedItem((row.problem, row.gold), row.cluster) for row in rows}, metrics)
