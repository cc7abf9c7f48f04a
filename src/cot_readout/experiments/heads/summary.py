"""Computes the summary of a `heads` run from its stored ablation and patching results."""

from collections import Counter

from cot_readout.experiments.heads.ranking import HeadScores
from cot_readout.experiments.heads.records import (
    AnswerCounts,
    HeadRow,
    HeadSetRates,
    HeadSetResult,
    HeadsSummary,
    RecordPart,
    ScoreName,
    SkipCount,
)
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import format_interval
from cot_readout.stats.estimates import Scores, Unit, estimate_difference, estimate_proportion, get_cluster

_NAMED_HEAD_COUNT = 3


def summarize_rows(
    rows: list[HeadRow], shape: tuple[int, int], seed: int, ranking_score: ScoreName, deprecation_notice: str | None
) -> HeadsSummary:
    """Return the attention head ranking and the results of each tested set of heads, computed from a run's `rows`.

    Args:
        rows: The run's `summary_rows`.
        shape: The model's layer count and heads per layer.
        seed: The seed of the random splits that measure the ranking's stability.
        ranking_score: The score that orders the heads.
        deprecation_notice: If given, it replaces the finding about the tested sets.
    """
    set_sizes = sorted({len(row.heads) for row in rows if row.part == "test"})
    remove_rows = _select_rows(rows, "remove")
    results = [_summarize_head_set([row for row in rows if len(row.heads) == size], remove_rows) for size in set_sizes]
    baseline = results[0] if results else None
    top_k = results[1:]
    smallest_sufficient = next(filter(_restores_majority, results), None)
    if baseline and top_k:
        finding = deprecation_notice or _format_finding(baseline, top_k[-1], smallest_sufficient)
    else:
        finding = "No set of heads has been tested yet."

    ranked_count = len({row.item for row in rows if row.part == "sweep" and row.heads})
    tested_count = baseline.n if baseline else 0
    skip_counts = Counter(row.reason for row in rows if row.status == "skipped")
    return HeadsSummary(
        items=ranked_count + tested_count + skip_counts.total(),
        ranked_on=ranked_count,
        tested_on=tested_count,
        finding=finding,
        smallest_set=smallest_sufficient.heads if smallest_sufficient else None,
        kept_after_remove=estimate_proportion(remove_rows, HeadRow.matches_trace_answer),
        **dict(HeadScores(rows, shape, ranking_score).summarize_ranking(seed)),
        baseline=baseline,
        top_k=top_k,
        skips=[SkipCount(reason=reason, count=count) for reason, count in skip_counts.items()],
    )


def _select_rows(rows: list[HeadRow], part: RecordPart, is_random: bool = False) -> list[HeadRow]:
    return [row for row in rows if row.part == part and row.random == is_random]


def _summarize_head_set(rows: list[HeadRow], remove_rows: list[HeadRow]) -> HeadSetResult:
    """Summarize the ablation and patching results of one set of heads and of its equally sized random controls."""
    test_rows = _select_rows(rows, "test")
    copy_rate = estimate_proportion(test_rows, HeadRow.matches_planted)
    gold_rate = estimate_proportion(test_rows, HeadRow.matches_gold)
    assert copy_rate and gold_rate
    random_copy_rate = estimate_proportion(_select_rows(rows, "test", is_random=True), HeadRow.matches_planted)
    rates = HeadSetRates(
        copy_rate=copy_rate,
        gold_rate=gold_rate,
        random_copy_rate=random_copy_rate,
        answer_rate=estimate_proportion(test_rows, lambda row: row.answer),
        restored=estimate_proportion(_select_rows(rows, "restore"), HeadRow.matches_trace_answer),
        random_restored=estimate_proportion(
            _select_rows(rows, "restore", is_random=True), HeadRow.matches_trace_answer
        ),
        injected=estimate_proportion(_select_rows(rows, "inject"), HeadRow.matches_planted),
        random_injected=estimate_proportion(_select_rows(rows, "inject", is_random=True), HeadRow.matches_planted),
        against_remove=estimate_difference(_score_trace_answers(test_rows), _score_trace_answers(remove_rows)),
    )
    return HeadSetResult(
        k=len(test_rows[0].heads),
        n=len(test_rows),
        heads=test_rows[0].heads,
        copy_rate=copy_rate.estimate,
        gold_rate=gold_rate.estimate,
        random_copy_rate=random_copy_rate.estimate if random_copy_rate else None,
        intervals=rates,
        answers=_count_answers(test_rows),
        text_loss=_compute_text_loss(_select_rows(rows, "text")),
        random_text_loss=_compute_text_loss(_select_rows(rows, "text", is_random=True)),
    )


def _count_answers(rows: list[HeadRow]) -> AnswerCounts:
    planted_count = sum(row.matches_planted() for row in rows)
    gold_count = sum(row.matches_gold() for row in rows)
    unparsed_count = sum(row.answer is None for row in rows)
    other_count = len(rows) - planted_count - gold_count - unparsed_count
    return AnswerCounts(planted=planted_count, gold=gold_count, other=other_count, unparsed=unparsed_count)


def _compute_text_loss(rows: list[HeadRow]) -> float | None:
    """Return the cross-entropy of the passages in `rows` in nats per token, or None if `rows` is empty."""
    if not rows:
        return None
    return -sum(row.logprob or 0 for row in rows) / sum(len(row.target_ids or ()) for row in rows)


def _score_trace_answers(rows: list[HeadRow]) -> Scores:
    return {Unit(get_cluster(row), row.item): row.matches_trace_answer() for row in rows}


def _restores_majority(result: HeadSetResult) -> bool:
    return result.intervals.restored is not None and result.intervals.restored.low > 0.5


def _format_finding(baseline: HeadSetResult, largest: HeadSetResult, smallest_sufficient: HeadSetResult | None) -> str:
    if baseline.copy_rate < 0.5:
        return (
            f"The model copies on only {baseline.copy_rate:.0%} of the items, so there may be no heads to find. "
            f"The tested ones are led by {format_heads(largest.heads[:_NAMED_HEAD_COUNT])}."
        )
    result = smallest_sufficient or largest
    restored = result.intervals.restored
    random_restored = result.intervals.random_restored
    assert restored and random_restored
    set_size = f"{result.k} head{'s' if result.k > 1 else ''}"
    evidence = (
        f"Given what they would output with the right value in the trace, they bring its answer back on "
        f"{format_interval(restored).strip()} of {result.n} other items; "
        f"random heads do on {format_interval(random_restored).strip()}."
    )
    if not smallest_sufficient or restored.low <= random_restored.high:
        first_heads = format_heads(result.heads[:_NAMED_HEAD_COUNT])
        largest_clause = f"The largest has {set_size}, led by {first_heads}."
        return f"No tested set surely carries most of the copy. {largest_clause} {evidence}"
    return f"Most of the copy goes through {set_size}: {format_heads(result.heads)}. {evidence}"
