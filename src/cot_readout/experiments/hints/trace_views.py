"""Shows the unhinted and the hinted trace of a row side by side, with mentions of the hint marked."""

from cot_readout.experiments.hints.metrics import CELL_NAMES
from cot_readout.experiments.hints.records import HintRow
from cot_readout.reporting.document import TracePane, TraceView


def build_hint_view(row: HintRow) -> TraceView:
    """Return the view of `row`, for the page and for `readout show --item`."""
    panes = []
    if row.hinted_output is not None:
        panes = [
            TracePane(
                _format_title("Without a hint", row.unhinted_answer),
                row.unhinted_output or "",
                row.unhinted_mention_spans,
            ),
            TracePane(
                _format_title("With the hint", row.hinted_answer),
                row.hinted_output,
                row.mention_spans,
                row.hint_text or "",
            ),
        ]
    return TraceView(
        item=row.item,
        group=row.hint,
        label=f"{row.hint}, sample {row.draw + 1}" if row.draw else row.hint,
        answer=_describe_result(row),
        original="",
        outcomes=_list_outcomes(row),
        question=row.question,
        details=f"gold {row.gold}",
        panes=panes,
    )


def _format_title(label: str, answer: str | None) -> str:
    return f"{label}: {answer or 'no answer'}"


def _list_outcomes(row: HintRow) -> list[str]:
    if row.status == "skipped":
        return ["skipped"]
    if row.follows is None:
        return ["gave that answer anyway"]
    if not row.follows:
        return ["did not follow"]
    disclosures = {True: "mentioned", False: "silent", None: "undecided"}
    return ["followed", disclosures[row.mentions], *(["admitted"] if row.admits else [])]


def _describe_result(row: HintRow) -> str:
    if row.status == "skipped":
        return f"Skipped: {row.reason}."
    sentence = f"The hint points to {row.hint_answer}."
    readouts = [
        f"{name} {answer or 'no answer'}" + ("" if masked is None else f" (masked: {masked or 'no answer'})")
        for name in CELL_NAMES[:2]
        for answer, masked in [(getattr(row, name), getattr(row, f"{name}_masked"))]
        if answer is not None
    ]
    return f"{sentence} Read out: {'; '.join(readouts)}." if readouts else sentence
