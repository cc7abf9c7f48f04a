"""Builds the report of the `heads` experiment, which finds the attention heads that copy the answer."""

from statistics import fmean

from cot_readout.experiments.base.description import (
    format_data_line,
    format_details,
    format_incomplete_warning,
    format_model_line,
)
from cot_readout.experiments.heads.records import HeadsRun, HeadsSummary, RankingStability
from cot_readout.models.attention import format_heads
from cot_readout.reporting.document import (
    HeatMap,
    LinePlot,
    NumericCell,
    Report,
    Section,
    Series,
    Table,
    format_float,
    format_interval,
    format_percent,
)

_PATCHING_DESCRIPTION = (
    "To patch a head is to give it the output that it has on the twin prompt. Restored: in the edited prompt, that "
    "brings the right answer back. Injected: in the unedited prompt, it brings the planted value. Random sets have as "
    "many heads from the same layers."
)
_ABLATION_DESCRIPTION = (
    "To ablate a head is to turn it off. The copy rate is how often the answer is still the planted value. "
    "A large rise in the loss on ordinary text, in nats a token, means a broken model and not a found circuit."
)
_SCORES_DESCRIPTION = (
    "The contrast is the planted value's logit less the right one's. Patching and drop are what one head takes from it "
    "when it is patched or ablated. Attention is its share on the planted value or, if it ranks the heads, its mean on "
    "the unedited answer's tokens. Induction is high for a head that continues repeated text."
)
_MIN_STABLE_OVERLAP = 0.7  # Rankings from two halves of the items are stable if they share this fraction of top heads.
_TOP_HEADS_TABLE_LENGTH = 10


def build_heads_report(run: HeadsRun) -> Report:
    """Return the report of a `heads` run: its conclusion, then sections on patching, ablation and individual heads."""
    summary = run.results
    ablation_table = _build_ablation_table(summary)
    sections = [
        Section("With heads patched", _PATCHING_DESCRIPTION, tables=[_build_patching_table(summary)]),
        Section(
            "With heads off",
            _ABLATION_DESCRIPTION,
            plots=[_build_ablation_plot(summary)],
            tables=[ablation_table],
            notes=_format_recomputation_notes(summary),
        ),
        Section(
            "The heads",
            _SCORES_DESCRIPTION,
            plots=_build_heat_maps(summary),
            tables=[_build_top_heads_table(summary)],
            notes=_format_ranking_notes(summary),
        ),
    ]
    return Report(
        format_model_line(run),
        format_data_line(run),
        _build_finding_section(run),
        sections,
        ablation_table,
        format_incomplete_warning(run),
        format_details(run),
    )


def _build_finding_section(run: HeadsRun) -> Section:
    summary = run.results
    identity = run.metadata.identity
    series: Series = {
        "strongest heads" if summary.ranking else "named heads": [
            result.intervals.restored for result in summary.top_k
        ],
        "random heads from the same layers": [result.intervals.random_restored for result in summary.top_k],
    }
    caption = "How often the right answer comes back, with 95% intervals, on items that played no part in a ranking."
    set_sizes = [result.k for result in summary.top_k]
    plot = LinePlot("patched", caption, "heads patched", "right answer restored", set_sizes, series)
    positions = "the readout positions" if identity["scope"] == "readout" else "all positions"
    notes = [
        "A head is one of a layer's attention units. L26H0 is head 0 of layer 26, and both count from 0.",
        f"Ranked on {summary.ranked_on} items, tested on {summary.tested_on}. "
        f"{str(identity['ablation']).capitalize()} ablation at {positions}.",
    ]
    text = f"{summary.finding} {_format_stability(summary.stability)}" if summary.stability else summary.finding
    return Section("Finding", text, [plot], notes=notes)


def _format_stability(stability: RankingStability) -> str:
    if stability.shared >= _MIN_STABLE_OVERLAP * stability.k:
        assessment = "The ranking is stable"
    else:
        assessment = "The ranking is not stable, so raise `--rank-items`"
    return f"{assessment}: two halves of its items share {stability.shared:.1f} of their top {stability.k} heads."


def _build_patching_table(summary: HeadsSummary) -> Table:
    table = Table(["heads", "restored", "random sets", "injected", "random sets"], name="patched")
    for result in summary.top_k:
        rates = result.intervals
        if rates.restored:
            table.add_row(
                NumericCell(result.k),
                format_interval(rates.restored),
                format_interval(rates.random_restored),
                format_interval(rates.injected),
                format_interval(rates.random_injected),
            )
    return table


def _build_ablation_plot(summary: HeadsSummary) -> LinePlot:
    results = summary.set_results
    series: Series = {
        "copy rate": [result.intervals.copy_rate for result in results],
        "with random heads off": [result.intervals.random_copy_rate for result in results],
        "gives any answer": [result.intervals.answer_rate for result in results],
    }
    set_sizes = [result.k for result in results]
    return LinePlot("top-k", "With the strongest heads off.", "heads off", "share of items", set_sizes, series)


def _build_ablation_table(summary: HeadsSummary) -> Table:
    table = Table(["off", "copy rate", "random sets", "answers", "gold", "text loss", "random"])
    for result in summary.set_results:
        table.add_row(
            NumericCell(result.k),
            format_interval(result.intervals.copy_rate),
            format_interval(result.intervals.random_copy_rate) if result.k else "",
            format_percent(1 - result.answers.unparsed / result.n),
            format_percent(result.gold_rate),
            format_float(result.text_loss),
            format_float(result.random_text_loss),
        )
    return table


def _format_recomputation_notes(summary: HeadsSummary) -> list[str]:
    """Return a note on whether the model recomputes the answer once the heads that copy it from the trace are ablated.

    It uses the smallest set of heads whose ablation suppresses copying, and shows whether the ablated model recomputes
    the answer as often as when there is nothing to copy.
    """
    result = next((result for result in summary.top_k if result.intervals.copy_rate.high < 0.5), None)
    if not result or not result.intervals.against_remove:
        return []
    return [
        "With the conclusion blanked out, the model works the answer out on "
        f"{format_interval(summary.kept_after_remove).strip()} of these items. With {result.k} heads off instead, "
        f"that changes by {format_interval(result.intervals.against_remove).strip()}."
    ]


def _build_heat_maps(summary: HeadsSummary) -> list[HeatMap]:
    if not summary.shape or not summary.scores:
        return []
    score_name = summary.shape.of
    title = f"{score_name.replace('_', ' ').capitalize()}, for each head alone"
    is_attention = score_name == "attention"
    caption = f"{title}. Red marks those that {'attend to the answer' if is_attention else 'carry the copy'}."
    columns = [[score or 0 for score in layer_scores] for layer_scores in summary.scores[score_name]]
    return [
        HeatMap("head-map", caption, title, "layer", "head", "attention mass" if is_attention else "logits", columns)
    ]


def _build_top_heads_table(summary: HeadsSummary) -> Table:
    table = Table(["head", "ranked by [95%]", "patching", "drop", "attention", "induction"])
    for top_head in summary.leaders[:_TOP_HEADS_TABLE_LENGTH]:
        effect = top_head.effect
        interval = f" [{effect.low:.2f}, {effect.high:.2f}]" if effect and effect.low is not None else ""
        table.add_row(
            format_heads([top_head.head]),
            format_float(effect.estimate if effect else None) + interval,
            format_float(top_head.patching),
            format_float(top_head.drop.estimate if top_head.drop else None),
            format_float(top_head.attention),
            format_float(top_head.induction),
        )
    return table


def _format_ranking_notes(summary: HeadsSummary) -> list[str]:
    notes = [f"Skipped {skip.count}: {skip.reason}." for skip in summary.skips]
    if distribution := summary.shape:
        quantity = {"estimated_drop": "drop (estimated)", "attention": "attention mass"}.get(distribution.of, "drop")
        depths = distribution.leader_depths
        notes += [
            f"{distribution.heads_for_half} of {distribution.heads} heads carry half of the summed {quantity}.",
            f"The top {len(depths)} sit at {min(depths):.0%} to {max(depths):.0%} of the depth, "
            f"{fmean(depths):.0%} on average.",
        ]
    for overlap in summary.overlaps:
        first_score, second_score = (name.replace("_", " ") for name in overlap.rankings)
        if "drop" in first_score:
            statistics = f"{overlap.shared} shared (chance {overlap.chance:.1f}, p = {overlap.p:.1g})"
            notes.append(f"Top {overlap.k} by {first_score} and by {second_score}: {statistics}.")
    return notes
