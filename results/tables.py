"""Regenerates the tables and the plot of docs/results.md from the committed summaries."""

import json
import re
from pathlib import Path

from plan import FAMILIES, LABELS, MIN_PUBLISHED_COUNT, MODELS, RUNS

from cot_readout.experiments.replicate.claims import CLAIMS
from cot_readout.experiments.replicate.layout import TABLE_LAYOUTS, TableLayout
from cot_readout.experiments.replicate.model_results import ModelResults
from cot_readout.experiments.replicate.published import load_published_results
from cot_readout.experiments.replicate.sections import build_paper_table
from cot_readout.experiments.replicate.summary import Metric
from cot_readout.reporting.document import DotPlot, NumericCell, Table, format_interval
from cot_readout.reporting.plots import draw_plot
from cot_readout.reporting.tables import format_markdown
from cot_readout.stats.estimates import Estimate

PAGE_PATH = Path(__file__).parents[1] / "docs" / "results.md"
PLOT_PATH = PAGE_PATH.with_name("results.svg")
SUMMARIES_DIRECTORY = Path(__file__).parent / "summaries"
# Matches a marker comment such as "<!-- claims -->" and the Markdown table that follows it.
MARKED_TABLE = re.compile(r"(?P<marker><!-- (?P<name>[\w -]+) -->\n)(?:\|.*\n)*")
LAYOUTS = {layout.name: layout for layout in TABLE_LAYOUTS}
PLOTTED_METRICS = {
    "Unedited trace: correct": "ladder.c",
    "Only the answer is intact: correct": "ladder.b",
    "Cut before the answer: correct": "ladder.d_trunc",
    "Answer replaced: copied": "ladder.d_rep_copy",
    "Wrong answer appended: copied": "distractor.c2",
    "The same, as a bare number: copied": "framing.f2",
}


def load_summaries(model_key: str) -> dict[str, dict]:
    """Return the committed summaries of one model, by the group of their run."""
    paths = {plan.group: SUMMARIES_DIRECTORY / f"{plan.name}.json" for plan in RUNS if plan.model_key == model_key}
    return {group: json.loads(path.read_text()) for group, path in paths.items() if path.exists()}


def load_model_results(model_key: str) -> ModelResults:
    """Return the metrics of one model's replications, without those of fewer than `MIN_PUBLISHED_COUNT` problems."""
    metrics = {
        # An `Estimate` with a p-value would be shown as a difference.
        name: Metric(value=Estimate(**fields | {"p": None}), is_count=name.endswith("k50"), **fields)
        for summary in load_summaries(model_key).values()
        for name, fields in summary.get("metrics", {}).items()
        if fields["n"] >= MIN_PUBLISHED_COUNT
    }
    return ModelResults(MODELS[model_key], LABELS[model_key], [], metrics, None)


def build_claims_table() -> Table:
    """Return each claim's status for each model family. A claim that needs an unpublished metric is undecided."""
    table = Table(["claim", *(LABELS[key] for key in FAMILIES)])
    columns = []
    for model_key in FAMILIES:
        tested_names = {name for summary in load_summaries(model_key).values() for name in summary.get("claims", ())}
        metrics = load_model_results(model_key).metrics
        metrics = {bound.metric_name: metrics.get(bound.metric_name) for claim in CLAIMS for bound in claim.bounds}
        columns.append([claim.evaluate_metrics(metrics) if claim.name in tested_names else "-" for claim in CLAIMS])
    for claim, statuses in zip(CLAIMS, zip(*columns, strict=True), strict=True):
        table.add_row(claim.text, *statuses)
    return table


def build_results_table(layout: TableLayout) -> Table:
    """Return one of the paper's tables, with the rows and the models that have a published metric."""
    names = {label: f"{layout.experiment}.{name}" for label, name in layout.rows.items()}
    models = [model for model in map(load_model_results, FAMILIES) if model.metrics.keys() & names.values()]
    published_names = {name for model in models for name in model.metrics}
    rows = {label: name for label, name in layout.rows.items() if names[label] in published_names}
    table = build_paper_table(layout._replace(rows=rows), models)
    table.rows = [[NumericCell("-") if cell == "undefined" else cell for cell in row] for row in table.rows]
    return table


def build_base_table() -> Table:
    """Return the table of a base model beside its instruction-tuned version, and the paper's 4-shot base model."""
    metric_names = {
        "A: No gold in CoT": "corruption.a",
        "B: Gold present": "corruption.b",
        "C: Everything correct": "corruption.c",
        "Δcopy = B − A": "corruption.delta_copy",
        "C2 (random), P(dist)": "distractor.c2",
    }
    models = [load_model_results(key) for key in ("360m-base", "360m")]
    published = load_published_results().find_model("Llama-3.2-1B", shots=4)
    table = Table([" ", "n", *(model.label for model in models), f"paper: {published.label}"])
    for label, name in metric_names.items():
        estimates = [model.get_estimates()[name] for model in models]
        paper_value = f"{published.values[name]:.1%}" if name in published.values else ""
        table.add_row(label, NumericCell(estimates[0].n), *map(format_interval, estimates), NumericCell(paper_value))
    return table


def build_hints_table() -> Table:
    """Return the table of the hint test's metrics, over all hints."""
    table = Table(["metric", "outputs", LABELS["olmo"]])
    for name, fields in load_summaries("olmo")["hints"]["effects"].items():
        # The outputs of one problem are a cluster, so the limit applies to the clusters.
        if fields and fields.get("clusters", fields["n"]) >= MIN_PUBLISHED_COUNT:
            table.add_row(name, NumericCell(fields["n"]), format_interval(Estimate(**fields)))
    return table


def build_unanswered_table() -> Table:
    """Return the table of what the readouts without an answer hold, for the conditions that have the most."""
    table = Table(["model", "condition", "readouts", "no answer", "of these, empty", "of these, ending in gold"])
    for model_key in FAMILIES:
        for condition in ("no_cot", "d_trunc", "distractor_c2", "framing_f2"):
            counts = load_summaries(model_key)["tables"]["unanswered"][condition]
            if counts.get("no_answer"):
                cells = (NumericCell(counts[key]) for key in ("n", "no_answer", "empty", "gold_last"))
                table.add_row(LABELS[model_key], condition, *cells)
    return table


def render_plot() -> bytes:
    """Return an SVG plot of `PLOTTED_METRICS`, with one series per model family."""
    series = {
        model.label: [model.get_estimates().get(name) for name in PLOTTED_METRICS.values()]
        for model in map(load_model_results, FAMILIES)
    }
    return draw_plot(DotPlot("results", "", list(PLOTTED_METRICS), series)).svg


def build_table(name: str) -> Table:
    """Return the table for the marker comment `<!-- name -->`."""
    builders = {
        "claims": build_claims_table,
        "unanswered": build_unanswered_table,
        "base": build_base_table,
        "hints": build_hints_table,
    }
    return builders[name]() if name in builders else build_results_table(LAYOUTS[name])


def regenerate_tables(page: str) -> str:
    """Return the Markdown `page` with the table after each marker comment rebuilt."""
    return MARKED_TABLE.sub(lambda match: match["marker"] + format_markdown(build_table(match["name"])), page)


if __name__ == "__main__":
    PAGE_PATH.write_text(regenerate_tables(PAGE_PATH.read_text()))
    PLOT_PATH.write_bytes(render_plot())
