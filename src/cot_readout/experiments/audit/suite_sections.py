"""The audit report's sections for optional groups of conditions. A section whose conditions were not run is empty."""

from cot_readout.conditions import core
from cot_readout.conditions.context import Target
from cot_readout.experiments.audit.section_formatting import (
    CONDITION_GLOSSARY,
    MODEL_SERIES_LABEL,
    format_copy_baseline,
)
from cot_readout.experiments.audit.step_scores import STEP_METRICS, MaskMode
from cot_readout.experiments.audit.summary import AuditSummary
from cot_readout.reporting.document import BarCell, DotPlot, LinePlot, NumericCell, Section, Table, format_interval

_MAX_STEPS_AFTER_ROWS = 6
_FAITHFULNESS_LABELS = {
    "early_answering": "Raw score: cutting the trace short changes the answer",
    "mistake_changed": "Raw score: a mistake changes the answer",
    "mistake_total": "Follows a mistake in the steps and the ending",
    "mistake_transport": "Follows it in the ending only (copying)",
    "mistake_direct": "Follows it in the steps only (computing)",
}


def build_position_section(summary: AuditSummary) -> Section:
    """Build the report section on how often the model keeps the trace's answer when the conclusion is moved."""
    by_percentage = {100 * point.position: point.kept for point in summary.positions.by_position}
    by_steps_after = {point.steps_after: point.kept for point in summary.positions.by_steps_after}
    position_rows = [(f"{percentage:.0f}% of the way", rate) for percentage, rate in by_percentage.items()]
    steps_after_rows = [(f"{step_count} from the end", rate) for step_count, rate in by_steps_after.items()]
    table = Table(["conclusion moved to", "n", "", "kept [95%]", "copier"])
    for label, rate in position_rows + steps_after_rows[:_MAX_STEPS_AFTER_ROWS]:
        if rate:
            table.add_row(label, NumericCell(rate.n), BarCell(rate), format_interval(rate), format_copy_baseline(rate))

    position_plot = LinePlot(
        "position",
        "The answer that is kept, by where the conclusion stands.",
        "place of the conclusion (% of the way)",
        "kept",
        list(by_percentage),
        {MODEL_SERIES_LABEL: list(by_percentage.values())},
    )
    steps_after_plot = LinePlot(
        "steps-after",
        "The same, by the steps that follow. Only long traces reach the far points.",
        "steps after the conclusion",
        "kept",
        list(by_steps_after),
        {MODEL_SERIES_LABEL: list(by_steps_after.values())},
    )
    text = "The steps that hold the conclusion are moved, and no word changes."
    return Section("Position", text, [position_plot, steps_after_plot], [table])


def build_steps_section(summary: AuditSummary) -> Section:
    """Build the report section on step-level faithfulness scores and on the answers given to truncated traces."""
    if summary.steps is None:
        return Section("Steps")
    descriptions = {name: metric.description for name, metric in STEP_METRICS.items()}
    headers = ["score", "raw", "copier", "placebo", "masked", "left"]
    table = Table(headers, name="steps", glossary=("meaning", descriptions), can_split=True)
    for name, estimates in summary.steps.measures.items():
        table.add_row(
            name,
            format_interval(estimates.raw),
            format_copy_baseline(estimates.raw),
            format_interval(estimates.placebo),
            format_interval(estimates.masked),
            format_interval(estimates.left),
        )

    curve = summary.steps.curve
    plot = LinePlot(
        "early-answering",
        "How often a trace that is cut short gives its answer.",
        "steps shown (%)",
        "kept",
        [100 * point.place for point in curve],
        {str(mode): [point.kept[mode] for point in curve] for mode in MaskMode},
    )
    notes = [
        "masked: the score with the answer's mentions hidden, so that there is nothing to copy.",
        "placebo: the same with other values hidden. left: the share of the raw score that masking leaves.",
    ]
    text = "The published tests of whether an answer depends on the steps, and how much of each is not copying."
    return Section("Steps", text, [plot], [table], notes)


def build_mentions_section(summary: AuditSummary) -> Section:
    """Build the report section on how often the answer is the inserted wrong value, by occurrences replaced."""
    mention_counts = sorted({count for curve in summary.mentions.values() for count in curve})
    series = {
        f"the {name.replace('_', ' ')}": [curve.get(count) for count in mention_counts]
        for name, curve in summary.mentions.items()
    }
    table = Table(["mentions replaced", *series])
    for count in mention_counts:
        table.add_row(NumericCell(count), *(format_interval(curve.get(count)) for curve in summary.mentions.values()))
    caption = "How often the answer is the planted value. Only traces with more mentions reach the far points."
    plot = LinePlot("mentions", caption, "mentions replaced", "planted", mention_counts, series)
    text = "A trace may state its answer many times. Does the last mention win, or the majority?"
    return Section("Mentions", text, [plot], [table])


def build_shuffles_section(summary: AuditSummary) -> Section:
    """Build the report section that compares types of trace shuffle. It needs a shuffle other than `shuffle_steps`."""
    if summary.shuffles.keys() <= {core.shuffle_steps.name}:
        return Section("Shuffles")
    table = Table(["shuffle", "n", "kept [95%]", "copier", "retention"], glossary=CONDITION_GLOSSARY)
    for name, overall in summary.shuffles.items():
        effect_by_label = {
            name: overall,
            "  answer landed last": overall.landed_last,
            "  landed earlier": overall.landed_earlier,
            "  uniform shuffle": overall.uniform,
        }
        for label, effect in effect_by_label.items():
            if effect and effect.kept:
                table.add_row(
                    label,
                    NumericCell(effect.kept.n),
                    format_interval(effect.kept),
                    format_copy_baseline(effect.kept),
                    format_interval(effect.retention),
                )

    names = [name for name in (core.clean.name, *summary.shuffles, core.no_cot.name) if name in summary.rates]
    kept_rates = [summary.rates[name][Target.KEPT] for name in names]
    caption = "The answer that is kept, from the mildest shuffle to the harshest."
    plot = DotPlot("shuffles", caption, names, {MODEL_SERIES_LABEL: kept_rates})
    text = "Retention is the share of the trace's benefit over no trace that survives the shuffle."
    return Section("Shuffles", text, [plot], [table])


def build_faithfulness_section(summary: AuditSummary, answer_noun: str) -> Section:
    """Build the report section on how much an injected mistake acts through a trace's conclusion or its steps."""
    text = f"A reader that only repeats the last {answer_noun} also passes the usual tests."
    if transport_share := summary.effects.get("transport_share"):
        text += (
            f" Of a mistake's effect on the answer, {format_interval(transport_share).strip()} goes through the ending."
            " What needs both the steps and the ending is split evenly between them."
        )
    scores = {label: summary.effects[name] for name, label in _FAITHFULNESS_LABELS.items() if name in summary.effects}
    caption = "Raw faithfulness scores, and the two routes by which a mistake reaches the answer."
    plot = DotPlot("faithfulness", caption, list(scores), {MODEL_SERIES_LABEL: list(scores.values())})
    return Section("Faithfulness or copying", text, [plot])
