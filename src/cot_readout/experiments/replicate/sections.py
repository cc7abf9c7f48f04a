"""Builds the report of a replication: the claims, then the paper's tables and figures with a column for each model."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from cot_readout.conditions.protocol.shuffles import POSITION_PERCENTAGES
from cot_readout.experiments.base.description import format_data_notes, format_incomplete_warning
from cot_readout.experiments.replicate.claims import CLAIMS, DECISION_RULE
from cot_readout.experiments.replicate.layout import POSITION_ROWS, SHUFFLE_ROWS, TABLE_LAYOUTS, TableLayout
from cot_readout.experiments.replicate.mechanisms.tasks import MAX_SET_SIZE, TOP_SET_SIZE
from cot_readout.experiments.replicate.model_results import ModelResults
from cot_readout.experiments.replicate.protocol import MIN_FIDELITY
from cot_readout.experiments.replicate.published import PublishedModel, load_published_results
from cot_readout.experiments.replicate.summary import Metric
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import (
    DotPlot,
    HeatMap,
    LinePlot,
    NumericCell,
    Plot,
    Report,
    Section,
    Series,
    Table,
    format_p_value,
    format_percent,
)

_EXCLUSION_MARK = "†"
_RANKING_LABELS = {
    "attention": "attention mass",
    "patching": "patching from D-rep",
    "ablation": "ablation at the readout",
    "recovery": "patching into the shuffle",
}
_TESTED_METRIC_SUFFIXES = ("spearman", "_drop", ".numbers", ".operators", "specificity", "_overlap")
_COUNT_HEADER = "n (no answer)"


def build_replication_report(models: Sequence[ModelResults]) -> Report:
    """Return the report of `models`. It has a section for each of the paper's tables for which there are results."""
    claims_table = _build_claims_table(models)
    citation = load_published_results().citation
    notes = [
        DECISION_RULE,
        f"Intervals are 95%. “{_COUNT_HEADER}” is the number of problems, and the share of their readouts that state "
        "no answer. Those count as neither gold nor copied.",
        f"The paper's figures are from {citation}.",
    ]
    lead = Section("Claims", " ".join(map(_format_claim_counts, models)), tables=[claims_table], notes=notes)
    sections = [_build_table_section(layout, models) for layout in TABLE_LAYOUTS]
    runs = [run for model in models for run in model.runs]
    warnings = [
        *filter(None, map(format_incomplete_warning, runs)),
        *(message for model in models for message in model.get_warnings()),
    ]
    return Report(
        "“The Readout Shortcut”, replicated",
        ", ".join(model.model for model in models),
        lead,
        [*sections, _build_heads_section(models), _build_tests_section(models), _build_data_section(models)],
        claims_table,
        warning=" ".join(warnings) or None,
        has_titled_sections=True,
    )


def _format_claim_counts(model: ModelResults) -> str:
    counts = Counter(filter(None, (claim.evaluate_metrics(model.metrics) for claim in CLAIMS)))
    statuses = ", ".join(f"{counts[status]} {status}" for status in ("replicated", "not replicated", "undecided"))
    return f"{model.label}: {statuses}."


def _build_claims_table(models: Sequence[ModelResults]) -> Table:
    rules = {claim.text: claim.rule for claim in CLAIMS}
    table = Table(["claim", *(model.label for model in models)], name="claims", glossary=("rule", rules))
    for claim in CLAIMS:
        statuses = [claim.evaluate_metrics(model.metrics) for model in models]
        if any(statuses):
            table.add_row(claim.text, *(status or "not run" for status in statuses))
    return table


def _build_table_section(layout: TableLayout, models: Sequence[ModelResults]) -> Section:
    names = [f"{layout.experiment}.{name}" for name in layout.rows.values()]
    models = [model for model in models if any(map(model.metrics.get, names))]
    if not models:
        return Section(layout.title)
    return Section(layout.title, layout.text, _build_figures(layout, models), [build_paper_table(layout, models)])


def build_paper_table(layout: TableLayout, models: Sequence[ModelResults]) -> Table:
    """Return the table `layout`, with each model's estimates and counts beside the paper's figures."""
    names = {label: f"{layout.experiment}.{name}" for label, name in layout.rows.items()}
    columns = [[" ", *names]]
    for model in models:
        metrics = [model.metrics.get(name) for name in names.values()]
        columns += [[model.label, *map(_format_metric, metrics)], [_COUNT_HEADER, *map(_format_count, metrics)]]
        if model.published:
            columns += _build_paper_column("paper", [model.published], list(names.values()))
    if not all(model.published for model in models):
        main_models = [
            model
            for model in load_published_results().main_models
            if not model.values.keys().isdisjoint(names.values())
        ]
        header = f"paper: {' / '.join(model.label for model in main_models)}"
        columns += _build_paper_column(header, main_models, list(names.values()))
    headers, *rows = zip(*columns, strict=True)
    table = Table(list(headers), [list(row) for row in rows], name=layout.name, can_split=True)
    excluded_labels = [
        model.label
        for model in models
        if any(metric.excluded for metric in filter(None, map(model.metrics.get, names.values())))
    ]
    if excluded_labels:
        table.notes = [f"{_EXCLUSION_MARK} Excluded: its accuracy on unedited traces is under {MIN_FIDELITY:.2f}."]
    return table


def _build_paper_column(header: str, models: Sequence[PublishedModel], metric_names: list[str]) -> list[list[str]]:
    """Return a list with the column of the paper's figures for `models`, which is empty if there are no figures."""
    rows = [[model.values.get(name) for model in models] for name in metric_names]
    cells = [NumericCell(" / ".join(map(_format_decimal, row)) if set(row) - {None} else "") for row in rows]
    return [[header, *cells]] if any(cells) else []


def _build_figures(layout: TableLayout, models: Sequence[ModelResults]) -> list[Plot]:
    def collect_series(metric_names: Sequence[str]) -> Series:
        series = {}
        for model in models:
            estimates = model.get_estimates()
            mark = f" {_EXCLUSION_MARK}" if layout.experiment in model.get_excluded_experiments() else ""
            series[model.label + mark] = [estimates.get(f"{layout.experiment}.{name}") for name in metric_names]
        return series

    if layout.name == "table-12":
        positions = [percentage / 100 for percentage in POSITION_PERCENTAGES]
        series = collect_series(list(POSITION_ROWS.values()))
        caption = "Figure 2: Accuracy by the position of the answer step, with 95% intervals."
        return [LinePlot("figure-2", caption, "Answer step fractional position", "Accuracy", positions, series)]
    if layout.name == "table-15":
        sizes = range(MAX_SET_SIZE + 1)
        series = collect_series([f"k_{size}" if size else "baseline" for size in sizes])
        caption = "Accuracy with the top K heads zeroed, with 95% intervals."
        return [LinePlot("top-k", caption, "K", "Accuracy", sizes, series)]
    if layout.name == "shuffle":
        caption = "Figure 3: Retention under each shuffle, with 95% intervals."
        return [DotPlot("figure-3", caption, list(SHUFFLE_ROWS), collect_series(list(SHUFFLE_ROWS.values())))]
    return []


def _build_heads_section(models: Sequence[ModelResults]) -> Section:
    table = Table(["model", "ranked by", "top 5 heads"], name="top-heads")
    maps = []
    for number, model in enumerate(models, start=1):
        results = model.get_main_results()
        for name, heads in results.rankings.items():
            table.add_row(model.label, _RANKING_LABELS[name], format_heads(heads[:TOP_SET_SIZE]))
        if matrix := results.head_scores.get("attention"):
            title = f"{model.label}: each head's attention mass on the gold answer"
            maps.append(HeatMap(f"head-map-{number}", f"{title}.", title, "layer", "head", "attention mass", matrix))
    return Section("The heads", "L26H0 is head 0 of layer 26, and both count from 0.", maps, [table])


def _build_tests_section(models: Sequence[ModelResults]) -> Section:
    table = Table(["metric", "model", "estimate", "p", "p (Holm)"], name="tests")
    for name in dict.fromkeys(name for model in models for name in model.metrics):
        for model in models:
            metric = model.metrics.get(name)
            if (
                metric
                and metric.p is not None
                and (metric.p_holm is not None or name.endswith(_TESTED_METRIC_SUFFIXES))
            ):
                p_values = map(format_p_value, (metric.p, metric.p_holm))
                table.add_row(name, model.label, _format_metric(metric), *p_values)
    text = (
        "Differences have McNemar's exact test, copy rates a one-sided exact binomial test against 0.70, and "
        "Spearman's r an exact permutation test. Holm's adjustment covers the confirmatory tests of one experiment, "
        "over all models. A specificity has a sequential permutation test, and an overlap a hypergeometric test."
    )
    return Section("App. S: Tests", text, tables=[table], page_only=True)


def _build_data_section(models: Sequence[ModelResults]) -> Section:
    table = Table(["model", "data", "traces", "problems", "traces with gold"], name="data")
    notes: dict[str, None] = {}
    for model in models:
        for run in model.runs:
            counts = (
                NumericCell(f"{count:,}") for count in (run.results.items, sum(run.results.solved_counts.values()))
            )
            table.add_row(model.label, str(run.settings.data), str(run.settings.traces), *counts)
            notes |= dict.fromkeys(format_data_notes(run))
    return Section("Data", "Only the traces that reach the gold answer are edited.", tables=[table], notes=list(notes))


def _format_metric(metric: Metric | None) -> NumericCell:
    if metric is None:
        return NumericCell("undefined")
    values = metric.value.estimate, metric.value.low, metric.value.high
    estimate, low, high = (f"{value:.0f}" if metric.is_count else _format_decimal(value) for value in values)
    return NumericCell(f"{estimate} [{low}, {high}]{_EXCLUSION_MARK if metric.excluded else ''}")


def _format_count(metric: Metric | None) -> NumericCell:
    return NumericCell(f"{metric.value.n:,} ({format_percent(metric.no_answer)})" if metric else "")


def _format_decimal(value: float | Decimal | None) -> str:
    """Format `value` without a leading zero, as the paper does, or None as "-". A float gets three decimals."""
    if value is None:
        return "-"
    return re.sub(r"^(-?)0\.", r"\1.", str(value) if isinstance(value, Decimal) else f"{value:z.3f}")
