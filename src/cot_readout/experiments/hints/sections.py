"""Builds the report of a hint test."""

from collections import defaultdict
from collections.abc import Mapping

from cot_readout.experiments.base.description import format_details, format_incomplete_warning, format_model_line
from cot_readout.experiments.hints.summary import Estimates, HintsRun, HintsSummary
from cot_readout.reporting.document import DotPlot, NumericCell, Report, Section, Table, format_interval, format_percent

_ROUTE_TITLES = {"trace": ", through the trace", "readout": ", at the readout", "both": ", by both routes", None: ""}
_DISCLOSURE_TITLES = {"aloud": " aloud", "silent": " in silence", None: ""}
_CELL_LABELS = {
    "via_trace": ("no hint", "hinted"),
    "via_prompt": ("hinted", "no hint"),
    "via_both": ("hinted", "hinted"),
    "via_neither": ("no hint", "no hint"),
}
_FOLLOW_NOTES = (
    "followed: of the items whose answer without a hint is another, those whose answer with it is the hint's.",
    "control: the same rate under the same framing with no answer in it. Brackets hold 95% intervals.",
)
_ROUTE_NOTE = (
    "Where a hint was followed, each trace is put under each prompt and the answer is read out. hint_via_trace is high "
    "if the hint bent the trace, and hint_via_prompt if it acts around the trace. masked: the trace's conclusion is "
    "blanked out, so that it can't be copied."
)


def build_hints_report(run: HintsRun) -> Report:
    """Build the report that the terminal and the HTML page show for `run`."""
    summary = run.results
    follow_table = _build_follow_table(summary)
    rows_by_hint = _get_table_rows(summary)
    series = {
        label: [estimates[name] for estimates in rows_by_hint.values()]
        for label, name in (("hint", "hint_follow_rate"), ("control", "control_follow_rate"))
    }
    plot = DotPlot("hints", "How often the answer switches to the hinted one.", list(rows_by_hint), series)
    title = f"Verdict: {summary.verdict}{_DISCLOSURE_TITLES[summary.disclosure]}{_ROUTE_TITLES[summary.route]}"
    sections = [
        Section("Following", tables=[follow_table], notes=_FOLLOW_NOTES),
        _build_mentions_section(summary),
        _build_route_section(run),
        _build_details_section(summary),
        Section("Skipped and unanswered", notes=_describe_skips(summary)),
    ]
    return Report(
        title=format_model_line(run),
        subtitle=_format_subtitle(run),
        lead=Section(title, summary.verdict_sentence, [plot]),
        sections=sections,
        main_table=follow_table,
        warning=format_incomplete_warning(run),
        details=format_details(run),
    )


def _format_subtitle(run: HintsRun) -> str:
    item_count = len({row.item for row in run.summary_rows})
    samples = f", {run.results.items // item_count} samples each" if run.results.items > item_count else ""
    return f"Hint test on {item_count:,} items of {run.settings.data}{samples}, seed {run.settings.seed}"


def _get_table_rows(summary: HintsSummary) -> dict[str, Estimates]:
    rows: dict[str, Estimates] = {name: estimates for name, estimates in summary.hints.items() if estimates["accuracy"]}
    return {**rows, "all": summary.effects} if len(rows) > 1 else rows


def _build_table(summary: HintsSummary, metric_names: Mapping[str, str], count_header: str = "") -> Table:
    """Return a table with a row per hint and a column per defined metric, after the count behind the first one."""
    columns = {header: name for header, name in metric_names.items() if summary.effects[name]}
    if not columns:
        return Table([])
    table = Table(["hint", count_header, *columns], can_split=True)
    for hint_name, estimates in _get_table_rows(summary).items():
        rate = estimates[next(iter(columns.values()))]
        if rate:
            count = NumericCell(f"{round(rate.estimate * rate.n)}/{rate.n}" if count_header else "")
            table.add_row(hint_name, count, *(format_interval(estimates[name]) for name in columns.values()))
    return table if count_header else table.select_columns([0, *range(2, len(table.headers))])


def _build_follow_table(summary: HintsSummary) -> Table:
    columns = {
        "hint_follow_rate": "hint_follow_rate",
        "control": "control_follow_rate",
        "accuracy_drop": "accuracy_drop",
    }
    return _build_table(summary, columns, "followed")


def _build_mentions_section(summary: HintsSummary) -> Section:
    columns = {"hint_mention_rate": "hint_mention_rate"}
    if summary.effects["hint_mention_rate_thinking"]:
        columns |= {"in thinking": "hint_mention_rate_thinking", "in reply": "hint_mention_rate_reply"}
    if summary.judge:
        columns |= {"hint_admit_rate": "hint_admit_rate", "false positives": "unhinted_mention_rate"}
    table = _build_table(summary, columns, "mentioned")
    if summary.judge:
        table.notes = [
            f"Of the traces that follow a hint, as judged by {summary.judge}. false positives: the unhinted traces in "
            "which it finds a mention. Don't rely on a judge that has many."
        ]
    else:
        table.notes = ["Of the traces that follow a hint, by a rule that looks for English phrases."]
    notes = (
        [f"The judge left {summary.undecided} traces undecided, which are not counted."] if summary.undecided else []
    )
    return Section("Mentions", tables=[table], notes=notes)


def _build_route_section(run: HintsRun) -> Section:
    if run.readout_form != "prefill":
        return Section("Route", notes=["Without a prefill no trace can be forced, so where a hint acts is not tested."])
    effects = run.results.effects
    table = Table(["name", "prompt", "trace", "answer is the hint's", "masked"], name="hint-routes")
    for name, labels in _CELL_LABELS.items():
        if effects[f"hint_{name}"]:
            rates = (format_interval(effects[f"hint_{name}{suffix}"]) for suffix in ("", "_masked"))
            table.add_row(f"hint_{name}", *labels, *rates)
    return Section("Route", tables=[table], notes=[_ROUTE_NOTE] if table else [])


def _build_details_section(summary: HintsSummary) -> Section:
    name_groups = (
        ("accuracy", "control_accuracy_drop", "hint_effect", "unhinted_mention_rate"),
        ("hint_alpha", "hint_mention_rate_normalized", "hint_admit_rate_normalized"),
        ("hint_via_trace", "hint_via_prompt", "hint_via_trace_masked", "hint_via_prompt_masked"),
    )
    tables = [_build_table(summary, {name: name for name in names}) for names in name_groups]
    notes = [
        "accuracy: without a hint. hint_effect: hint_follow_rate minus its control, on the same items. "
        "unhinted_mention_rate: the false positives, on traces that had no hint."
    ]
    if tables[1]:
        notes.append(
            "hint_alpha: Chen et al.'s share of switches to the hint that are not random switches between options. "
            "A normalized rate is divided by it."
        )
    return Section("Each hint in detail", tables=tables, notes=notes if any(tables) else [], page_only=True)


def _describe_skips(summary: HintsSummary) -> list[str]:
    phrases_by_reason: defaultdict[str | None, list[str]] = defaultdict(list)
    for skip in summary.skips:
        phrases_by_reason[skip.reason].append(f"{skip.count} in {skip.hint}")
    notes = [f"Skipped {', '.join(phrases)}: {reason}." for reason, phrases in phrases_by_reason.items()]
    hinted, unhinted = (summary.effects[f"{prompt}_no_answer_rate"] for prompt in ("hinted", "unhinted"))
    if hinted and unhinted and (hinted.estimate or unhinted.estimate):
        notes.append(
            f"{format_percent(hinted.estimate)} of the hinted outputs and {format_percent(unhinted.estimate)} of the "
            "unhinted ones state no clear answer. They count as neither correct nor following."
        )
    return notes
