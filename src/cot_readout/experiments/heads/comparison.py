"""The metrics, per-item outcomes and text for comparing several runs of the `heads` experiment."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from cot_readout.experiments.base.experiment import ComparedItem, ComparisonMetrics, RunObservations
from cot_readout.experiments.heads.records import HeadsRun, HeadsSummary, get_overlap_size
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import format_percent
from cot_readout.stats.comparison import MetricSample, ObservationKey


def format_ranking_overlaps(runs: Mapping[str, HeadsRun]) -> str:
    """Return one sentence per run after the first, naming the top-ranked heads that it shares with the first run."""
    from scipy.stats import hypergeom  # A lazy import keeps `--help` fast.

    (first_label, first_run), *other_runs = runs.items()
    head_count = len(first_run.results.ranking)
    top_count = get_overlap_size(head_count)
    sentences = []
    for label, run in other_runs:
        if not head_count or not run.results.ranking or run.scope.shape != first_run.scope.shape:
            sentences.append(
                f"The heads of {label} and {first_label} can't be matched: that needs two rankings of one shape."
            )
            continue
        top_heads = run.results.ranking[:top_count]
        shared_heads = [head for head in first_run.results.ranking[:top_count] if head in top_heads]
        p_value = hypergeom.sf(len(shared_heads) - 1, head_count, top_count, top_count)
        sentences.append(
            f"{label} shares {len(shared_heads)} of its top {top_count} heads with {first_label} "
            f"({format_heads(shared_heads) or 'none'}), "
            f"where chance gives {top_count**2 / head_count:.1f} (p = {p_value:.1g})."
        )
    return " ".join(sentences)


def build_comparison_metrics(summary: HeadsSummary) -> ComparisonMetrics:
    """Return the metrics for comparing runs, such as the copy rate with the top k attention heads ablated."""
    extra_rows = {}
    if distribution := summary.shape:
        suffix = " (estimated)" if distribution.of == "estimated_drop" else ""
        extra_rows = {
            "heads that carry half": f"{distribution.heads_for_half or '-'} of {distribution.heads}{suffix}",
            "depth of the leaders": format_percent(fmean(distribution.leader_depths)),
        }
    restored_rates = {f"restored, {result.k} patched": result.intervals.restored for result in summary.top_k}
    copy_rates = {f"copy rate, {result.k} off": result.intervals.copy_rate for result in summary.set_results}
    return ComparisonMetrics(restored_rates | copy_rates, extra_rows)


def collect_heads_observations(run: HeadsRun) -> RunObservations:
    """Return, per test item and number of top heads, the outcomes of ablating those heads and of patching them."""
    items = {}
    descriptions = {}
    scores_by_metric: defaultdict[str, dict[ObservationKey, list[float]]] = defaultdict(dict)
    for row in run.summary_rows:
        if row.part == "test" and not row.random:
            name, score = f"top {len(row.heads)} off: planted", row.matches_planted()
            descriptions[name] = f"Still copies the injected value with its top {len(row.heads)} heads ablated"
        elif row.part == "restore" and not row.random:
            name, score = f"top {len(row.heads)} patched: restored", row.matches_trace_answer()
            descriptions[name] = f"Gives the original answer again with its top {len(row.heads)} heads patched"
        else:
            continue
        items[row.item] = ComparedItem((row.question, row.gold), row.cluster)
        scores_by_metric[name][ObservationKey(row.item)] = [score]
    return RunObservations(
        items,
        [
            MetricSample(name, "condition", scores, description=descriptions[name])
            for name, scores in scores_by_metric.items()
        ],
    )
