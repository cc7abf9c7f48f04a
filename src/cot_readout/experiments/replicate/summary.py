"""Computes the metrics of one model's run on one data set."""

from collections import Counter
from collections.abc import Mapping

from pydantic import Field

from cot_readout.experiments.audit.estimators import Estimator, IntervalOptions, ResultTable
from cot_readout.experiments.base.experiment import SummarizedRun, Summary
from cot_readout.experiments.replicate.config import DEFAULT_SEED_COUNT
from cot_readout.experiments.replicate.estimators import compute_p_value
from cot_readout.experiments.replicate.mechanisms.metrics import HalfDropIndex, compute_specificity_p_value
from cot_readout.experiments.replicate.mechanisms.tasks import ABLATIONS, MAX_SET_SIZE, RANKING_NAMES
from cot_readout.experiments.replicate.protocol import MIN_FIDELITY, PROTOCOL, ProtocolExperiment, get_task_name
from cot_readout.experiments.replicate.records import SKIP_PREFIX, ProtocolRow
from cot_readout.models.attention import Heads
from cot_readout.stats.estimates import Estimate, SummaryModel


class Metric(SummaryModel):
    """One result of an experiment.

    Attributes:
        value: The estimate with its 95% interval.
        no_answer: The share of the readouts behind `value` that state no answer. They count as neither gold nor copied.
        excluded: Whether the accuracy on unedited traces is under `MIN_FIDELITY`.
        is_count: Whether `value` is a number of heads, and not a proportion.
        p: The p-value of the paper's test, if it has one for the metric.
        p_holm: `p` after Holm's adjustment, if the test is confirmatory. It depends on all models of a replication.
    """

    value: Estimate
    no_answer: float
    excluded: bool = False
    is_count: bool = False
    p: float | None = None
    p_holm: float | None = None


class ProtocolSummary(Summary):
    """The results of one model on one data set.

    Attributes:
        problem_counts: The number of items, by `get_task_name`.
        solved_counts: The number of those whose trace has the gold answer.
        metrics: The metrics by `EXPERIMENT.METRIC`. An undefined metric is None.
        skip_reasons: Why an experiment was not run, by its name.
        rankings: The top heads by each score.
        head_scores: Each head's mean for each score, as [layer][head].
    """

    problem_counts: dict[str, int]
    solved_counts: dict[str, int]
    experiments: list[str]
    metrics: dict[str, Metric | None]
    skip_reasons: dict[str, str]
    rankings: dict[str, Heads] = Field(default_factory=dict)
    head_scores: dict[str, list[list[float]]] = Field(default_factory=dict)


type ProtocolRun = SummarizedRun[ProtocolRow, ProtocolSummary]


def compute_protocol_summary(run: ProtocolRun) -> ProtocolSummary:
    """Estimate the metrics of the experiments that the latest command selected."""
    rows = run.summary_rows
    table = ResultTable(rows)
    names = str(run.scope.arguments["experiments"]).split(",")
    seed_count = int(str(run.scope.arguments.get("seeds", DEFAULT_SEED_COUNT)))
    skip_reasons = {
        row.condition.removeprefix(SKIP_PREFIX): str(row.reason)
        for row in rows
        if row.condition.startswith(SKIP_PREFIX)
    }
    metrics: dict[str, Metric | None] = {}
    for name in names:
        if name not in skip_reasons:
            metrics |= _estimate_experiment(PROTOCOL[name], table, IntervalOptions(run.settings.seed), seed_count)
    # Each task has one record, so an item is complete if it has as many rows as the scope has tasks for it.
    planned_counts = Counter(item for part in run.scope.parts for item in part.items for _ in part.tasks)
    row_counts = Counter(row.item for row in rows)
    task_names = {item: get_task_name(item, run.metadata.identity["dataset_option"]) for item in row_counts}
    summary = ProtocolSummary(
        items=sum(row_counts[item] == count for item, count in planned_counts.items()),
        problem_counts=Counter(task_names.values()),
        solved_counts=Counter(task_names[item] for item in {row.item for row in rows if row.is_solved}),
        experiments=names,
        metrics=metrics,
        skip_reasons=skip_reasons,
    )
    if any(row.scores for row in rows):
        _add_head_results(summary, rows, run.settings.seed)
    _mark_excluded_metrics(summary.metrics)
    return summary


def _add_head_results(summary: ProtocolSummary, rows: list[ProtocolRow], seed: int) -> None:
    from cot_readout.experiments.replicate.mechanisms.head_statistics import HeadScoreTable  # It loads scipy.

    scores = HeadScoreTable(rows, seed)
    names = [name for name in (*RANKING_NAMES, "recovery") if scores.has_scores(name)]
    summary.rankings = {name: scores.rank_heads(name)[:MAX_SET_SIZE] for name in names}
    summary.head_scores = {name: scores.compute_mean_matrix(name).tolist() for name in names}
    for name, (estimate, p_value) in scores.compute_statistics().items():
        summary.metrics[name] = Metric(value=estimate, no_answer=0, p=p_value)
    for ablation, name in zip(ABLATIONS, ("heads.specificity", "heads.mean_specificity"), strict=True):
        if metric := summary.metrics.get(name):
            metric.p, _ = compute_specificity_p_value(rows, ablation)


def _mark_excluded_metrics(metrics: Mapping[str, Metric | None]) -> None:
    excluded_prefixes = tuple(
        name.removesuffix("fidelity")
        for name, metric in metrics.items()
        if name.endswith("fidelity") and metric and round(metric.value.estimate, 12) < MIN_FIDELITY
    )
    for name, metric in metrics.items():
        if metric:
            metric.excluded = name.startswith(excluded_prefixes)


def _estimate_experiment(
    experiment: ProtocolExperiment, table: ResultTable, options: IntervalOptions, seed_count: int
) -> Mapping[str, Metric | None]:
    return {
        f"{experiment.name}.{name}": _estimate_metric(estimator, table, options, seed_count)
        for name, estimator in experiment.metrics.items()
    }


def _estimate_metric(
    estimator: Estimator, table: ResultTable, options: IntervalOptions, seed_count: int
) -> Metric | None:
    score_sets = [outcome.compute_scores(table) for outcome in estimator.outcomes]
    estimate = estimator.estimate_from_scores(score_sets, options)
    if estimate is None:
        return None
    statuses = {id(row): row.status for outcome in estimator.outcomes for row in outcome.select_rows(table)}
    no_answer = sum(status == "unparsed" for status in statuses.values()) / len(statuses)
    p_value = compute_p_value(estimator, score_sets, seed_count)
    return Metric(value=estimate, no_answer=no_answer, is_count=isinstance(estimator, HalfDropIndex), p=p_value)
