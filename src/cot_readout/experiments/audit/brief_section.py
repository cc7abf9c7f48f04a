"""The one table that an audit prints by default: how the answers under each condition split."""

from cot_readout.conditions.context import Target
from cot_readout.conditions.suites import get_reported_targets
from cot_readout.experiments.audit.summary import AuditRun, AuditSummary
from cot_readout.experiments.base.description import format_data_notes, format_server_notes
from cot_readout.reporting.document import IntervalCell, NumericCell, Section, Table, format_interval, format_percent

_TARGET_HEADERS = {Target.KEPT: "original", Target.PLANTED: "injected", Target.IMPLIED: "implied"}


def build_brief_section(run: AuditRun) -> Section:
    """Return the table of answers by condition, with a legend and the notes that a reader must not miss."""
    summary = run.results
    has_implied = any(counts.implied for counts in summary.pooled.values())
    targets = [target for target in _TARGET_HEADERS if has_implied or target is not Target.IMPLIED]
    table = Table(["condition", "n", *(_TARGET_HEADERS[target] for target in targets), "other", "none"])
    for name, counts in summary.pooled.items():
        if counts.n:
            rates = [_format_rate(summary, name, target) for target in targets]
            table.add_row(
                name,
                NumericCell(f"{counts.n:,}"),
                *rates,
                *(format_percent(count / counts.n) for count in (counts.other, counts.unparsed)),
            )

    implied_clause = " what the edited steps imply," if has_implied else ""
    legend = (
        f"Of n answers, the share that is the trace's original answer, the wrong one that we injected,{implied_clause} "
        "another, or none. Brackets hold 95% intervals."
    )
    sentences = [legend] if table else []
    if skipped_count := sum(counts.skipped for counts in summary.pooled.values()):
        sentences.append(f"Edits skipped: {skipped_count:,}.")
    if retried_count := sum(counts.pressed for counts in summary.pooled.values()):
        sentences.append(f"Answers forced by a retry: {retried_count:,}.")
    sentences.append("`--verbose` prints more.")
    notes = [" ".join(sentences), *table.footnotes, *format_data_notes(run), *format_server_notes(run)]
    return Section("Answers", tables=[table], notes=notes)


def _format_rate(summary: AuditSummary, condition_name: str, target: Target) -> IntervalCell:
    """Format the share of answers that match `target`, with its interval if the condition tests that target."""
    counts = summary.pooled[condition_name]
    rate = summary.rates[condition_name][target]
    if rate and rate.n == counts.n and target in get_reported_targets(condition_name):
        return format_interval(rate)
    return IntervalCell(f"{format_percent(counts.get_match_count(target) / counts.n):>5}")
