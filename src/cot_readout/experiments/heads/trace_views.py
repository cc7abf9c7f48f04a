"""Builds the report's trace browser for a `heads` run: attention weights, and answers with heads ablated or patched."""

from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.trace_views import describe_readout
from cot_readout.experiments.heads.records import HeadRow, HeadsRun
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import Explorer, TraceView

_PART_LABELS = {"test": "off", "restore": "restored", "inject": "injected", "remove": "off, conclusion removed"}
_PATCH_NOTES = {
    "restore": " The heads' outputs came from the trace with the right value.",
    "inject": " The heads' outputs came from the trace with the planted value.",
}
_MISSING_TRACE_NOTE = " This run did not store the text of the trace that the model read. Run it again to see it."


def build_heads_explorer(run: HeadsRun) -> Explorer:
    """Return the HTML report's trace browser: the recorded attention weights, then the generated answers."""
    rows = [row for row in run.iter_rows() if row.completion is not None or row.looks_at]
    rows.sort(key=lambda row: row.part != "look")
    return Explorer("Heads", map(_build_view, rows))


def _build_view(row: HeadRow) -> TraceView:
    if row.looks_at:
        return TraceView(
            item=row.item,
            group="where a head looks",
            label=format_heads(row.heads),
            answer="The colour is the head's attention, at the token that decides the answer.",
            original=row.original_trace or "",
            question=row.question,
            details=f"planted {row.planted}",
            weighted_spans=_merge_partial_characters(row.looks_at),
        )
    group = f"{len(row.heads)}{' random' if row.random else ''} {_PART_LABELS[row.part]}"
    target_values = {Target.GOLD: row.gold, Target.KEPT: row.trace_answer, Target.PLANTED: row.planted}
    answer, outcomes = describe_readout(row.answer, row.completion, target_values)
    answer += _PATCH_NOTES.get(row.part, "")
    original_trace = row.original_trace or ""
    if row.trace is None:
        answer += _MISSING_TRACE_NOTE
        original_trace = ""  # A view with no edited trace would display the original one.
    return TraceView(
        item=row.item,
        group=group,
        label=f"{group}: {format_heads(row.heads)}" if row.heads else group,
        answer=answer,
        original=original_trace,
        edited=row.trace,
        outcomes=outcomes,
        question=row.question,
        details=f"gold {row.gold}, trace answer {row.trace_answer}",
    )


def _merge_partial_characters(weighted_tokens: list[tuple[str, float]]) -> list[tuple[str, float]]:
    """Add the weight of each token with no text, which holds only part of a character, to the next token's weight."""
    spans = []
    pending_weight = 0.0
    for text, weight in weighted_tokens:
        pending_weight += weight
        if text:
            spans.append((text, round(pending_weight, 3)))
            pending_weight = 0.0
    return spans
