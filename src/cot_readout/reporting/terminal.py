"""Prints reports, tables and edited reasoning traces to the terminal with the `rich` library."""

import copy
import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from cot_readout.errors import escape_control_characters, truncate_text
from cot_readout.reporting.document import (
    BarCell,
    HeatMap,
    IntervalCell,
    NumericCell,
    Report,
    Section,
    Table,
    TraceView,
)

_COLUMN_GAP = 2
_MIN_BAR_WIDTH = 2
_MAX_BAR_WIDTH = 16
_MAX_DIFF_TOKENS = 3000  # Traces with more tokens are printed without a diff, which takes quadratic time.
_MAX_EXAMPLE_LINES = 6
_MAX_EXAMPLE_ANSWER_LENGTH = 400
_HEAT_MAP_LABEL_WIDTH = 8
_HEAT_MAP_TICK_INTERVAL = 4
_SHADE_THRESHOLDS = (0.02, 0.1, 0.25, 0.5)  # A heat map cell darkens above each of these fractions of the maximum.
_DIFF_TOKEN = re.compile(r"\S+|\s+")  # Tokenizes a trace into words and whitespace runs, for a word-level diff.


def create_console(stderr: bool = False) -> Console:
    """Return a console that ignores markup and emoji codes, so that text from models and files prints verbatim."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def escape_text(text: str, style: str = "") -> Text:
    """Return untrusted `text` as rich text, with terminal control characters escaped."""
    return Text(escape_control_characters(text), style)


def _print_titled_sections(report: Report) -> None:
    """Print each section of `report` under its title. The summary section is last, so that it stays on screen."""
    console = create_console()
    console.print(escape_text(report.title, "bold"), escape_text(report.subtitle), sep="\n")
    for section in [*filter(None, report.sections), report.lead]:
        if not section.page_only:
            console.print(escape_text(f"\n{section.title}. ", "bold cyan") + escape_text(section.text))
            _print_tables(section)
            console.print(*(escape_text(f"{note}\n", "dim") for note in section.notes), sep="", end="")
    if report.warning:
        console.print(escape_text(report.warning, "yellow"))


def print_brief_report(report: Report) -> None:
    """Print the `brief_sections` of `report`, its finding and its next command."""
    console = create_console()
    console.print(escape_text(report.title, "bold"), escape_text(report.subtitle), sep="\n")
    if report.warning:
        console.print(escape_text(report.warning, "yellow"))
    for section in report.brief_sections:
        _print_tables(section)
        console.print(*(escape_text(f"{note}\n", "dim") for note in section.notes), sep="", end="")
    _print_finding(report.lead, report.lead.notes[-1:] if report.lead.command else ())


def _print_tables(section: Section) -> None:
    for table in filter(None, section.tables):
        print_table(table)
        create_console().print(*(escape_text(f"{note}\n", "dim") for note in table.notes), sep="", end="")


def _print_finding(lead: Section, notes: Sequence[str]) -> None:
    console = create_console()
    console.print(escape_text(f"\n{lead.title}. ", "bold cyan") + escape_text(lead.text, "bold"))
    for note in notes:
        console.print(escape_text(note, "dim"))
    if lead.command:
        console.print(escape_text(f"  {lead.command}", "cyan"), soft_wrap=True)


def print_report(report: Report, examples: Sequence[TraceView]) -> None:
    """Print `report` and the example traces. The summary section is printed last, so that it stays on screen."""
    if report.has_titled_sections:
        _print_titled_sections(report)
        return
    console = create_console()
    details = [escape_text(line, "dim") for line in report.details]
    console.print(escape_text(report.title, "bold"), escape_text(report.subtitle), *details, sep="\n")
    if report.warning:
        console.print(escape_text(report.warning, "yellow"))

    sections = [section for section in report.sections if not section.page_only]
    for section in sections:
        for plot in section.plots:
            if isinstance(plot, HeatMap):
                console.print("", _render_heat_map(plot), sep="\n")
        _print_tables(section)
    notes = [escape_text(note, "dim") for section in sections for note in section.notes]
    console.print("", *notes, sep="\n")
    for view in examples:
        _print_example(view)
    _print_finding(report.lead, report.lead.notes)


def _print_example(view: TraceView) -> None:
    """Print one example: the question, the last lines of the reasoning trace, and the model's answer."""
    create_console().print(escape_text(f"\nExample: item {view.item}, {view.label}", "bold"))
    lines = list(_render_trace(view).split())
    if len(lines) > _MAX_EXAMPLE_LINES + 1:
        lines = [Text("...", "dim"), *lines[-_MAX_EXAMPLE_LINES:]]
    if view.question:
        lines.insert(0, escape_text(view.question, "dim"))
    lines.append(escape_text(truncate_text(view.answer, _MAX_EXAMPLE_ANSWER_LENGTH), "bold"))
    _print_indented(Text("\n").join(lines))


def print_item(views: Sequence[TraceView], table: Table | None = None) -> None:
    """Print one problem's question, then `table`, then each edited trace in `views` with the model's answer."""
    console = create_console()
    first_view = views[0]
    console.print(
        escape_text(f"Item {first_view.item}", "bold"),
        escape_text(first_view.question or ""),
        escape_text(first_view.details, "dim"),
        sep="\n",
    )
    print_table(table)
    for view in views:
        console.print(escape_text(f"\n{view.label}", "bold cyan"))
        if view.edited is not None:
            _print_indented(_render_trace(view))
        for pane in view.panes:
            pieces = (
                escape_text(piece, "bold yellow" if index % 2 else "") for index, piece in enumerate(pane.split_text())
            )
            note = escape_text(f"{pane.note}\n" if pane.note else "", "dim")
            _print_indented(Text().join([escape_text(f"{pane.title}\n", "bold"), note, *pieces]))
        if view.answer:
            _print_indented(escape_text(view.answer, "dim" if view.edited is None else "bold"))


def print_table(table: Table | None) -> None:
    """Print `table` unless it is empty. If it is too wide and `table.can_split`, split it into several tables."""
    if not table:
        return
    table = _align_estimates(table)
    console = create_console()
    if table.can_split:
        fitting_count = _count_fitting_columns(table, console.width)
        while fitting_count < len(table.headers):
            console.print("", _render_table(table.select_columns(range(fitting_count)), console.width), sep="\n")
            table = table.select_columns([0, *range(fitting_count, len(table.headers))])
            fitting_count = _count_fitting_columns(table, console.width)
    console.print("", _render_table(table, console.width), sep="\n")


def _align_estimates(table: Table) -> Table:
    """Return a copy of `table` with cells padded on the left, so that the intervals of each column start together."""
    rows = [list(row) for row in table.rows]
    for column_index in range(len(table.headers)):
        interval_cells = [
            (row, cell) for row in rows if isinstance(cell := row[column_index], IntervalCell) and "[" in cell
        ]
        bracket_index = max((cell.index("[") for _, cell in interval_cells), default=0)
        for row, cell in interval_cells:
            row[column_index] = IntervalCell(" " * (bracket_index - cell.index("[")) + cell)
    return copy.replace(table, rows=rows)


def _count_fitting_columns(table: Table, console_width: int) -> int:
    """Return how many leading columns fit in `console_width`, but at least 2: the row labels and one value."""
    columns = zip(table.headers, *table.rows, strict=True)
    right_edges = accumulate(_measure_text_width(column) + _COLUMN_GAP for column in columns)
    return max(2, sum(edge <= console_width + _COLUMN_GAP for edge in right_edges))


def _measure_text_width(cells: Iterable[str | BarCell]) -> int:
    return max(len(cell) for cell in cells if isinstance(cell, str))


def _render_table(table: Table, console_width: int) -> RichTable:
    rich_table = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, header_style="bold"
    )
    text_width = -_COLUMN_GAP  # Start at minus one gap, because N columns have only N - 1 gaps between them.
    for header, *cells in zip(table.headers, *table.rows, strict=True):
        cell_types = set(map(type, cells))
        title = f" {header}" if IntervalCell in cell_types else str(header)
        rich_table.add_column(
            escape_text(title), justify="right" if NumericCell in cell_types else "left", overflow="fold"
        )
        text_width += _COLUMN_GAP + _measure_text_width([title, *cells])
    # Shrink the table's bar charts to the terminal width left by its text columns, so that the text does not wrap.
    bar_width = max(_MIN_BAR_WIDTH, min(_MAX_BAR_WIDTH, console_width - text_width))
    for row in table.rows:
        rich_table.add_row(
            *(_render_bar(cell, bar_width) if isinstance(cell, BarCell) else escape_text(cell) for cell in row)
        )
    return rich_table


def _print_indented(text: Text) -> None:
    create_console().print(Padding(text, (0, 0, 0, 2), expand=False))


def _supports_unicode() -> bool:
    return create_console().encoding.startswith("utf")


def _render_trace(view: TraceView) -> Text:
    """Return the edited reasoning trace of `view`, with the words that differ from the original highlighted."""
    trace = view.original if view.edited is None else view.edited
    tokens = _DIFF_TOKEN.findall(trace)
    if not tokens:
        return Text("(empty)", "dim")
    if len(tokens) > _MAX_DIFF_TOKENS:
        return escape_text(trace)
    opcodes = SequenceMatcher(None, _DIFF_TOKEN.findall(view.original), tokens, autojunk=False).get_opcodes()
    return Text().join(
        escape_text("".join(tokens[start:end]), "" if operation == "equal" else "bold yellow")
        for operation, _, _, start, end in opcodes
    )


def _render_bar(bar: BarCell, width: int) -> Text:
    """Draw a confidence interval as a text bar: solid up to its lower bound, and shaded up to its upper bound."""
    if bar.rate is None:
        return Text("")
    solid_end, shaded_end = round(width * bar.rate.low), round(width * bar.rate.high)
    solid, shaded, empty = "█▒·" if _supports_unicode() else "#=."
    filled = Text(solid * solid_end + shaded * (shaded_end - solid_end), "green" if bar.is_answer else "magenta")
    return filled + Text(empty * (width - shaded_end), "dim")


def _render_heat_map(plot: HeatMap) -> Text:
    max_value = max(1e-12, *map(max, plot.columns))
    shades = "·░▒▓█" if _supports_unicode() else ".:+*#"
    cell_width = 2 if 2 * len(plot.columns) + _HEAT_MAP_LABEL_WIDTH <= create_console().width else 1
    text = Text(f"{plot.title}: {shades[1]} from 2% to {shades[4]} {max_value:.2f}\n")
    ticks = "".join(
        str(column_index).ljust(_HEAT_MAP_TICK_INTERVAL * cell_width)
        for column_index in range(0, len(plot.columns), _HEAT_MAP_TICK_INTERVAL)
    )
    text.append(plot.x_label.ljust(_HEAT_MAP_LABEL_WIDTH) + ticks.rstrip(), "dim")
    for row_index, row in enumerate(zip(*plot.columns, strict=True)):
        text.append("\n" + f"{plot.y_label} {row_index}".ljust(_HEAT_MAP_LABEL_WIDTH), "dim")
        for value in row:
            shade_index = sum(value / max_value > threshold for threshold in _SHADE_THRESHOLDS)
            if shade_index:
                text.append(shades[shade_index] * cell_width, "magenta")
            else:
                text.append(shades[0].ljust(cell_width), "dim")
    return text
