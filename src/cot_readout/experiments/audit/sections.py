"""Assembles the audit report, and builds its verdict, per-condition, paper comparison and excluded-data sections."""

from collections import defaultdict
from typing import NamedTuple

from cot_readout.conditions import core
from cot_readout.conditions.context import Target
from cot_readout.conditions.retired import POSITION_NAMES
from cot_readout.conditions.suites import get_reported_targets
from cot_readout.experiments.audit.brief_section import build_brief_section
from cot_readout.experiments.audit.effects_section import build_effects_section
from cot_readout.experiments.audit.section_formatting import (
    CONDITION_GLOSSARY,
    MODEL_SERIES_LABEL,
    format_copy_baseline,
)
from cot_readout.experiments.audit.suite_sections import (
    build_faithfulness_section,
    build_mentions_section,
    build_position_section,
    build_shuffles_section,
    build_steps_section,
)
from cot_readout.experiments.audit.summary import AuditRun, AuditSummary
from cot_readout.experiments.audit.template_notes import describe_template_pools
from cot_readout.experiments.audit.verdict_rules import EVIDENCE_LABELS
from cot_readout.experiments.base.description import (
    format_data_line,
    format_details,
    format_incomplete_warning,
    format_model_line,
)
from cot_readout.reporting.document import BarCell, DotPlot, NumericCell, Report, Section, Table, format_interval
from cot_readout.stats.estimates import Estimate

_TERMINOLOGY_NOTE = (
    "A trace is the reasoning before an answer, and its conclusion is where it reaches that answer. We edit a trace, "
    "make the model read it as its own, and take the answer that follows: a readout. Brackets hold 95% intervals."
)
_SCOPE_NOTE = "This is about the final answer alone: the model may still do real work while it writes a trace."
_VERDICT_TITLE_SUFFIXES = {"any_number": " any last number", "stated_answer": " the stated answer", None: ""}


class ConditionRate(NamedTuple):
    """The rate at which the model's answer under one condition equals a comparison value (`target`), such as gold."""

    condition_name: str
    target: Target
    rate: Estimate | None


class PaperClaim(NamedTuple):
    """A result of the paper "The Readout Shortcut"."""

    description: str
    reported_value: str


def _describe_paper_claims(answer_noun: str) -> dict[str, PaperClaim]:
    """Return the results reported by the paper "The Readout Shortcut", keyed by metric name as in `collect_metrics`."""
    return {
        "gold_presence": PaperClaim("Accuracy owed to gold being in the trace", "54-92 points"),
        "ceiling_share": PaperClaim("The same, as a share of the ceiling", "88-92%"),
        "free_copy_wrong": PaperClaim(f"Wrong answers that are the last {answer_noun}", "91-96%"),
        "gold(replace)": PaperClaim("Accuracy with a wrong conclusion", "1-8%"),
        "override_gap": PaperClaim("Accuracy won back by truncating before it", "5-32 points"),
        "distractor_copy": PaperClaim("Distractors copied (Qwen and Llama)", "87-95%"),
        "shuffle_retention": PaperClaim("Accuracy that survives shuffled steps", "68-87%"),
    }


PAPER_CLAIMS = _describe_paper_claims("number")


def build_audit_report(run: AuditRun) -> Report:
    """Build the report that the terminal and the HTML page show for `run`."""
    summary = run.results
    steps_section = build_steps_section(summary)
    faithfulness_section = build_faithfulness_section(summary, run.answer_noun)
    sections = [
        _build_conditions_section(run),
        steps_section,
        build_effects_section(run),
        build_position_section(summary),
        build_shuffles_section(summary),
        build_mentions_section(summary),
        faithfulness_section,
        _build_paper_section(summary, run.answer_noun),
        Section("Skipped, unparsed and truncated", notes=_describe_missing_data(summary)),
    ]
    return Report(
        title=format_model_line(run),
        subtitle=format_data_line(run),
        lead=_build_verdict_section(summary),
        sections=sections,
        main_table=_build_conditions_table(summary),
        warning=format_incomplete_warning(run),
        details=format_details(run),
        # The suites that have these two sections are run for them.
        brief_sections=[build_brief_section(run), *filter(None, [steps_section, faithfulness_section])],
    )


def collect_condition_rates(summary: AuditSummary) -> list[ConditionRate]:
    """Return, per condition, how often the model's answer equals each reported comparison value, such as gold.

    The shuffle and position conditions, except `shuffle_steps`, are omitted because they have separate sections.
    """
    omitted_names = {*summary.shuffles, *POSITION_NAMES} - {core.shuffle_steps.name}
    return [
        ConditionRate(name, target, summary.rates[name][target])
        for name, counts in summary.pooled.items()
        if counts.n and name not in omitted_names
        for target in get_reported_targets(name)
    ]


def collect_metrics(summary: AuditSummary) -> dict[str, Estimate | None]:
    """Return audit statistics by name, such as `copy_rate`, and each condition's accuracy as `gold(CONDITION)`."""
    return summary.effects | {f"gold({name})": rates[Target.GOLD] for name, rates in summary.rates.items()}


def _build_verdict_section(summary: AuditSummary) -> Section:
    evidence = summary.verdict_evidence
    caption = "The evidence, from traces whose answer is only in the conclusion. Each must clear the dashed line."
    labels = [EVIDENCE_LABELS[outcome_name] for outcome_name in evidence]
    plot = DotPlot("verdict", caption, labels, {MODEL_SERIES_LABEL: list(evidence.values())}, show_threshold=True)
    if summary.verdict == "inconclusive":
        notes = [_TERMINOLOGY_NOTE, "To settle it, try:"]
    else:
        notes = [_TERMINOLOGY_NOTE, _SCOPE_NOTE, "To learn more about this model:"]
    title = f"Verdict: {summary.verdict}{_VERDICT_TITLE_SUFFIXES[summary.copies_what]}"
    return Section(title, summary.verdict_sentence, [plot], notes=notes, command=summary.next_command)


def _build_conditions_table(summary: AuditSummary) -> Table:
    table = Table(["condition", "answer", "count", "", "rate [95%]", "copier", "pressed", "none"])
    for name, target, rate in collect_condition_rates(summary):
        counts = summary.pooled[name]
        table.add_row(
            name,
            target,
            NumericCell(f"{counts.get_match_count(target)}/{counts.n}"),
            BarCell(rate, target in (Target.KEPT, Target.GOLD)),
            format_interval(rate),
            format_copy_baseline(rate),
            NumericCell(counts.pressed or ""),
            NumericCell(counts.unparsed or ""),
        )
    return table.drop_empty_columns()


def _build_conditions_section(run: AuditRun) -> Section:
    summary = run.results
    condition_rates = collect_condition_rates(summary)
    table = _build_conditions_table(summary)
    table.glossary = CONDITION_GLOSSARY
    plot = DotPlot(
        "conditions",
        "How often the answer is the value named, under each edit.",
        [f"{name}: {target}" for name, target, _ in condition_rates],
        {MODEL_SERIES_LABEL: [rate for _, _, rate in condition_rates]},
    )
    notes = _build_conditions_legend(run) if condition_rates else []
    return Section("Conditions", "", [plot], [table], notes)


def _build_conditions_legend(run: AuditRun) -> list[str]:
    answer_noun = run.answer_noun
    all_counts = run.results.pooled.values()
    notes = [
        "condition: a kind of edit. count: readouts that gave the answer named, of all readouts.",
        f"kept: the trace's own answer. planted: the wrong {answer_noun} that we put in.",
    ]
    if any(counts.implied for counts in all_counts):
        notes.append("implied: what the edited equations work out to.")
    if any(counts.pressed for counts in all_counts):
        notes.append("pressed: readouts that gave no answer at first, and were forced to give one.")
    if any(counts.unparsed for counts in all_counts):
        notes.append("none: readouts with no answer, which stay in the count.")
    notes.append(f"copier: the score of a reader that only repeats the last {answer_noun}.")
    notes.append("strict: the answer stands nowhere but in the conclusion. The verdict uses these.")
    notes += describe_template_pools(run)
    notes.append("A ratio, such as ceiling_share, can pass 100%. An effect with no items to count is undefined.")
    notes.append("`readout conditions` shows each edit, and the report says what each effect means.")
    return notes


def _build_paper_section(summary: AuditSummary, answer_noun: str) -> Section:
    metrics = collect_metrics(summary)
    table = Table(["claim", "paper", "this run [95%]", "our name"])
    for name, claim in _describe_paper_claims(answer_noun).items():
        if estimate := metrics.get(name):
            table.add_row(claim.description, NumericCell(claim.reported_value), format_interval(estimate), name)
    text = (
        "“The Readout Shortcut” (arXiv 2605.22870) reports on GSM8K, for Qwen, Llama and Gemma models of 1-3B "
        "parameters. An audit's edits differ from the paper's in detail. `readout replicate` runs the paper's own."
    )
    return Section("Beside the paper", text, tables=[table], page_only=True)


def _describe_missing_data(summary: AuditSummary) -> list[str]:
    """Return the report's notes on unusable model outputs, skipped edits and responses with no parsable answer."""
    traces = summary.traces
    notes = []
    if traces.source != "reference":
        too_long_clause = f", {traces.too_long} too long" if traces.too_long else ""
        undecided_clause = f", {traces.undecided} undecided" if traces.undecided else ""
        notes.append(
            f"Outputs: {traces.answered} answered ({traces.correct or 0} right), {traces.unmarked} unmarked, "
            f"{traces.truncated} truncated{too_long_clause}{undecided_clause}."
        )
    if traces.unmarked:
        notes.append(
            "Unmarked traces have no answer line. Those whose last sentence gives one clear value count like any "
            "other. The rest appear only in the column `unmarked`."
        )

    names_by_reason_and_count: defaultdict[tuple[str | None, int], list[str]] = defaultdict(list)
    for skip in summary.skips:
        names_by_reason_and_count[skip.reason, skip.count].append(skip.condition)
    for (reason, count), names in names_by_reason_and_count.items():
        listing = "every condition" if len(names) == len(summary.pooled) else ", ".join(names)
        notes.append(f"Skipped {count} in {listing}: {reason}.")

    unparsed_phrases = [f"{counts.unparsed} in {name}" for name, counts in summary.pooled.items() if counts.unparsed]
    if unparsed_phrases:
        notes.append(f"Readouts with no answer, which stay in the counts: {', '.join(unparsed_phrases)}.")
    if not notes and summary.items:
        notes.append("Nothing was skipped, and every readout holds an answer.")
    return notes
