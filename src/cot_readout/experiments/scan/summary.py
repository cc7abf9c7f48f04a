"""Computes the counts and rates that `readout scan` reports, from its saved analysis of each model output."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from pydantic import Field

from cot_readout.experiments.base.experiment import SummarizedRun, Summary
from cot_readout.experiments.base.original_outputs import OutputCounts, count_outputs
from cot_readout.experiments.scan.records import ScanRow
from cot_readout.stats.estimates import Estimate, SummaryModel, estimate_proportion

# Predicates that classify model outputs, most informative first. The report shows one example of each category.
# The category names are also keys in the JSON summary.
OUTPUT_CATEGORIES: dict[str, Callable[[ScanRow], bool]] = {
    "the log scores it otherwise": ScanRow.has_score_mismatch,
    "a false result is the answer": lambda row: row.is_rated() and row.false_answer,
    "right, and the last number": lambda row: row.is_rated() and row.is_right() and row.is_copy(),
    "wrong, and the last number": lambda row: row.is_rated() and row.is_wrong() and row.is_copy(),
    "not the last number": lambda row: row.is_rated() and not row.is_copy(),
    "gold is earlier in the trace": lambda row: row.is_rated() and row.gold_place == "earlier",
    "answered in a closing sentence": lambda row: row.has_answer_and_trace() and row.answer_in_prose,
    "only an answer": lambda row: row.status == "ok" and not row.has_trace,
    "undecided": lambda row: row.status == "undecided",
    "unmarked": lambda row: row.status == "unmarked",
    "truncated": lambda row: row.status == "truncated",
}


class RateDefinition(NamedTuple):
    """The predicates that select the outputs in a rate's denominator, and of those, the outputs in its numerator."""

    is_selected: Callable[[ScanRow], object]
    is_counted: Callable[[ScanRow], object]


RATE_DEFINITIONS = {
    "free_copy": RateDefinition(ScanRow.is_rated, ScanRow.is_copy),
    "free_copy_right": RateDefinition(lambda row: row.is_rated() and row.is_right(), ScanRow.is_copy),
    "free_copy_wrong": RateDefinition(lambda row: row.is_rated() and row.is_wrong(), ScanRow.is_copy),
    "false_step": RateDefinition(ScanRow.has_answer_and_trace, lambda row: row.false_steps),
    "false_answer": RateDefinition(ScanRow.is_rated, lambda row: row.false_answer),
    "false_answer_given_false_step": RateDefinition(
        lambda row: row.is_rated() and row.false_steps, lambda row: row.false_answer
    ),
}


class ScanMetrics(OutputCounts, Summary):
    """Output counts, answer-copying rates and arithmetic error rates of one scanned file, or of all files pooled."""

    effects: dict[str, Estimate | None]
    scored_by_log: int = 0  # The number of outputs with both a gold answer and a correctness score in the source log.
    # The ids of the outputs that the source log and this tool grade differently (correct versus incorrect).
    disagreements: list[str] = Field(default_factory=list)
    in_prose: int = 0  # The number of answers taken from a closing sentence, for lack of an answer line.
    without_trace: int = 0  # The number of model outputs that give an answer with no reasoning before it.


class ExampleLocation(SummaryModel):
    """The location in the run's database (file, batch and item id) of a model output shown as a report example."""

    file: str
    block: str
    item: str


class ScanSummary(ScanMetrics):
    """The results of `readout scan`: metrics pooled and per file, and one example output of each category."""

    files: dict[str, ScanMetrics]
    examples: dict[str, ExampleLocation]


type ScanRun = SummarizedRun[ScanRow, ScanSummary]


def compute_scan_summary(rows: list[ScanRow]) -> ScanSummary:
    """Aggregate the analyses of individual model outputs into per-file and pooled metrics, and select examples."""
    rows_by_file: defaultdict[str, list[ScanRow]] = defaultdict(list)
    for row in rows:
        rows_by_file[row.file].append(row)
    metrics_by_file = {name: _compute_metrics(file_rows) for name, file_rows in rows_by_file.items()}
    examples = {}
    for category, is_in_category in OUTPUT_CATEGORIES.items():
        if example := next(filter(is_in_category, rows), None):
            examples[category] = ExampleLocation(file=example.file, block=example.block, item=example.item)
    # Files often share problems, so the pooled confidence intervals treat outputs with the same item id as correlated.
    pooled_metrics = next(iter(metrics_by_file.values())) if len(metrics_by_file) == 1 else _compute_metrics(rows)
    return ScanSummary(**dict(pooled_metrics), files=metrics_by_file, examples=examples)


def _compute_metrics(rows: list[ScanRow]) -> ScanMetrics:
    answered_rows = [row for row in rows if row.status == "ok"]
    effects = {
        name: estimate_proportion(list(filter(rate.is_selected, answered_rows)), rate.is_counted)
        for name, rate in RATE_DEFINITIONS.items()
    }
    return ScanMetrics(
        items=len(rows),
        **dict(count_outputs(rows)),
        effects=effects,
        scored_by_log=sum(row.is_scored_by_log() for row in rows),
        disagreements=[row.item for row in rows if row.has_score_mismatch()],
        in_prose=sum(row.has_trace and row.answer_in_prose for row in answered_rows),
        without_trace=sum(1 for row in answered_rows if not row.has_trace),
    )
