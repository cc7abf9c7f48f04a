"""Builds the report of `readout scan`: the headline result, plot, table and notes."""

from pathlib import Path

from cot_readout.config import ModelConfig
from cot_readout.data.columns import get_columns_for_file
from cot_readout.experiments.base.description import format_command, format_data_notes, format_incomplete_warning
from cot_readout.experiments.scan.summary import ScanMetrics, ScanRun
from cot_readout.reporting.document import (
    DotPlot,
    NumericCell,
    Report,
    Section,
    Table,
    format_count,
    format_interval,
)
from cot_readout.stats.estimates import Estimate
from cot_readout.traces.trace import VALUE_POSITIONS

_CAVEAT = "Agreement doesn't prove copying: sound reasoning also ends on its answer. An audit edits traces to tell:"
_DEFINITIONS = (
    "A trace is the reasoning before an answer, and gold the right answer. An output is truncated where the log shows "
    "that it was cut off. It is unmarked where neither an answer line (`####`, `\\boxed{}`, `The answer is` or your "
    "own `--delimiter`) nor its closing sentence gives one clear answer. The rates leave both out. An answer in a "
    "closing sentence or with no trace counts as answered, but not in the rates that compare an answer with its trace. "
    "Brackets hold 95% intervals."
)
# The report table's row label for each measured rate. `{noun}` becomes "number", or "option" for multiple choice.
_EFFECT_LABELS = {
    "free_copy": "answer is the last {noun}",
    "free_copy_right": "  of right answers",
    "free_copy_wrong": "  of wrong answers",
    "false_step": "has a false equation",
    "false_answer": "a false result is the answer",
    "false_answer_given_false_step": "  of those that have one",
}
_GOLD_POSITION_LABELS = {
    "last": "right, where gold is the last {noun}",
    "earlier": "  where gold comes earlier",
    "absent": "  where gold is not in the trace",
}
_PLOTTED_EFFECTS = ("free_copy", "free_copy_right", "free_copy_wrong", "false_answer")
_MAX_LISTED_ITEMS = 10


def build_scan_report(run: ScanRun) -> Report:
    """Build the report of `readout scan`, which both the terminal and the HTML page display."""
    table = _build_table(run)
    finding = Section(
        "Finding",
        _format_finding(run),
        [_build_plot(run)],
        notes=[_DEFINITIONS, _CAVEAT],
        command=_format_audit_command(run),
    )
    return Report(
        title=", ".join(run.settings.files),
        subtitle=f"A scan of {run.results.items:,} outputs",
        lead=finding,
        sections=[Section("Outputs", tables=[table], notes=_format_notes(run))],
        main_table=table,
        warning=format_incomplete_warning(run),
    )


def _format_finding(run: ScanRun) -> str:
    copy_rate = run.results.effects["free_copy"]
    if not copy_rate:
        return "No output has an answer line after a trace."
    qualifier = "" if copy_rate.n == run.results.answered else " with a trace and an answer line"
    return (
        f"In {format_interval(copy_rate).strip()} of {copy_rate.n:,} answered outputs{qualifier}, "
        f"the answer is the trace's last {run.answer_noun}."
    )


def _build_plot(run: ScanRun) -> DotPlot:
    table_labels = [_EFFECT_LABELS[effect].format(noun=run.answer_noun) for effect in _PLOTTED_EFFECTS]
    labels = [label.replace("  ", "... ").capitalize() for label in table_labels]
    series = {
        name: [metrics.effects[effect] for effect in _PLOTTED_EFFECTS] for name, metrics in run.results.files.items()
    }
    return DotPlot("scan", "Shares of the answered outputs, with 95% intervals.", labels, series)


def _build_table(run: ScanRun) -> Table:
    """Build the report table of output counts and rates, with one column for each scanned file."""
    file_names = list(run.results.files)
    # Show each rate's denominator only for a single file: with more, the table would be wider than the terminal.
    has_size_column = len(file_names) == 1
    table = Table([" ", *file_names, "out of"]) if has_size_column else Table([" ", *file_names], can_split=True)
    for label, counts in _collect_counts(run).items():
        if any(count is not None for count in counts):
            cells = [format_count(count) for count in counts]
            if has_size_column:
                cells.append(NumericCell(""))
            table.add_row(label, *cells)
    for label, rates in _collect_rates(run).items():
        if any(rates):
            cells = [format_interval(rate) if rate else NumericCell("-") for rate in rates]
            if has_size_column and rates[0]:
                cells.append(format_count(rates[0].n))
            table.add_row(label, *cells)
    return table


def _collect_counts(run: ScanRun) -> dict[str, list[int | None]]:
    """Map each table row label (answered, correct...) to one output count per scanned file, or None if inapplicable."""
    files = run.results.files.values()
    return {
        "outputs": [file.items for file in files],
        "  answered": [file.answered for file in files],
        "    in a closing sentence": [file.in_prose or None for file in files],
        "    with no trace": [file.without_trace or None for file in files],
        "  correct": [file.correct for file in files],
        "  undecided": [file.undecided or None for file in files],
        "  unmarked": [file.unmarked for file in files],
        "  truncated": [file.truncated for file in files],
        "rows left out": [sum(run.settings.files[name].left_out.values()) or None for name in run.results.files],
        "the log's score differs": [len(file.disagreements) if file.scored_by_log else None for file in files],
    }


def _collect_rates(run: ScanRun) -> dict[str, list[Estimate | None]]:
    """Map each table row label, such as "has a false equation", to one estimated proportion per scanned file."""
    files = run.results.files.values()
    rates = {}
    for effect, label in _EFFECT_LABELS.items():
        rates[label.format(noun=run.answer_noun)] = [file.effects[effect] for file in files]
    for position in VALUE_POSITIONS:
        label = _GOLD_POSITION_LABELS[position].format(noun=run.answer_noun)
        rates[label] = [file.accuracy_by_gold_place[position] for file in files]
    return rates


def _format_notes(run: ScanRun) -> list[str]:
    notes = []
    for name, file in run.settings.files.items():
        renamed_columns = [f"{role} from `{field}`" for role, field in file.columns.items() if role != field.lower()]
        if renamed_columns:
            notes.append(f"{name}: {', '.join(renamed_columns)}.")
        if metrics := run.results.files.get(name):
            notes += _format_file_warnings(run, name, metrics)
    return notes + format_data_notes(run)


def _format_file_warnings(run: ScanRun, name: str, metrics: ScanMetrics) -> list[str]:
    warnings = []
    if metrics.disagreements:
        warnings.append(f"{name}: the log's own score differs from ours on {_format_item_ids(metrics.disagreements)}.")
    if metrics.undecided:
        undecided_ids = [row.item for row in run.summary_rows if row.file == name and row.status == "undecided"]
        warnings.append(
            f"{name}: comparing the answer with gold timed out on {_format_item_ids(undecided_ids)}. "
            "An undecided answer is neither right nor wrong, and is in no rate."
        )
    false_step_ids = [
        row.item for row in run.summary_rows if row.file == name and row.status == "ok" and row.false_steps
    ]
    if false_step_ids:
        warnings.append(f"{name}: there is a false equation in {_format_item_ids(false_step_ids)}.")
    if 2 * metrics.without_trace > metrics.answered:
        warnings.append(
            f"{name}: {metrics.without_trace:,} answers have no trace before them. "
            "If the model thought first, its thinking was stripped from this log."
        )
    return warnings


def _format_item_ids(item_ids: list[str]) -> str:
    text = f"item {', '.join(item_ids[:_MAX_LISTED_ITEMS])}"
    if len(item_ids) > _MAX_LISTED_ITEMS:
        text += f" and {len(item_ids) - _MAX_LISTED_ITEMS:,} more"
    return text


def _format_audit_command(run: ScanRun) -> str:
    """Return the `readout audit` command line that the report suggests as a follow-up on the first scanned file."""
    file = next(iter(run.settings.files.values()))
    arguments = {name: value for name, value in run.scope.arguments.items() if name not in ("files", "columns")}
    available_roles = set(file.columns)
    if "messages" in available_roles:
        available_roles.add("question")
    # If the file has no question or gold column, the suggested command gets a placeholder like `--columns gold=NAME`.
    placeholders = {role: "NAME" for role in ("question", "gold") if role not in available_roles}
    columns = get_columns_for_file(run.settings.columns, Path(file.path or "")) | placeholders
    if columns:
        arguments["columns"] = ",".join(f"{role}={name}" for role, name in columns.items())
    return format_command("audit", ModelConfig, {"model": None, "data": file.path, "traces": "given", **arguments})
