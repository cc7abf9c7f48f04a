"""Format-independent report classes (sections, tables, plots), and the functions that format numeric cells."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise

from cot_readout.stats.estimates import Estimate

UNPARSED_FOOTNOTE = "* Most of the readouts behind this figure hold no answer."
_EXACT_PROPORTIONS = (0, 1, -1)

type Series = Mapping[str, Sequence[Estimate | None]]  # Maps a legend label to one estimate per row or x value.
type Plot = DotPlot | LinePlot | HeatMap


class NumericCell(str):
    """A table cell that holds a formatted number. A column with such a cell is right-aligned."""


class IntervalCell(NumericCell):
    """A table cell with an estimate and its confidence interval, padded so that estimates align in a terminal."""


@dataclass(frozen=True)
class BarCell:
    """A table cell that shows a rate as a horizontal bar in the terminal. The other output formats omit it.

    Attributes:
        rate: The estimate whose confidence interval the bar shows.
        is_answer: False if `rate` counts wrong values, which changes the bar's color.
    """

    rate: Estimate | None
    is_answer: bool = True


@dataclass
class Table:
    """A table of formatted cells. It is falsy if it has no rows.

    Attributes:
        headers: The column titles. A column of `BarCell`s has an empty title.
        rows: The cells of each row.
        name: The file stem under which `--figures` saves the table, or None to not save it.
        glossary: The title of an extra last column, and its cell for each value of the first column. The terminal
            omits this column to save width.
        can_split: Whether the columns are independent, so that a narrow terminal may print them as several tables.
        notes: The explanations of marks in the cells, which every format prints below the table.
    """

    headers: list[str]
    rows: list[list[str | BarCell]] = field(default_factory=list)
    name: str | None = None
    glossary: tuple[str, Mapping[str, str]] | None = None
    can_split: bool = False
    notes: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.rows)

    def add_row(self, *cells: str | BarCell) -> None:
        """Append a row of `cells`."""
        self.rows.append(list(cells))

    def select_columns(self, indices: Sequence[int]) -> Table:
        """Return a new table with only the columns at `indices`. Other attributes, such as `name`, are not copied."""
        headers = [self.headers[index] for index in indices]
        return Table(headers, [[row[index] for index in indices] for row in self.rows])

    def drop_empty_columns(self) -> Table:
        """Return a table of the columns that have at least one non-empty cell."""
        indices = [index for index in range(len(self.headers)) if any(row[index] for row in self.rows)]
        return self.select_columns(indices)

    @property
    def footnotes(self) -> list[str]:
        """The table's `notes`, and the footnote for cells marked "*" (most model outputs had no answer) if any is."""
        has_asterisk = any(isinstance(cell, IntervalCell) and cell.endswith("*") for row in self.rows for cell in row)
        return [*self.notes, UNPARSED_FOOTNOTE] if has_asterisk else list(self.notes)

    def to_text_rows(self) -> list[list[str]]:
        """Return the header and data rows as text, without bar charts, plus any column that explains the row labels."""
        headers = [header for header in self.headers if header]
        rows = [[cell for cell in row if isinstance(cell, str)] for row in self.rows]
        if self.glossary:
            title, descriptions = self.glossary
            headers.append(title)
            rows = [[*row, descriptions.get(row[0], "")] for row in rows]
        return [headers, *rows]

    def find_numeric_columns(self) -> list[bool]:
        """Return, for each column of `to_text_rows()`, whether it contains a `NumericCell`."""
        columns = zip(*self.to_text_rows(), strict=True)
        return [any(isinstance(cell, NumericCell) for cell in column) for column in columns]


@dataclass(frozen=True)
class DotPlot:
    """A plot with one row per label, showing each series' estimate and confidence interval.

    A plot with a single series also shows the score of a baseline that always copies the trace's last number.
    A plot without any estimate is falsy.

    Attributes:
        name: The file stem under which `--figures` saves the plot.
        show_threshold: Whether to draw a dashed line at 50%.
    """

    name: str
    caption: str
    labels: Sequence[str]
    series: Series
    show_threshold: bool = False

    def __bool__(self) -> bool:
        return any(map(any, self.series.values()))


@dataclass(frozen=True)
class LinePlot:
    """A line plot of each series' estimates against `x_values`. A plot without any estimate is falsy."""

    name: str
    caption: str
    x_label: str
    y_label: str
    x_values: Sequence[float]
    series: Series

    def __bool__(self) -> bool:
        return any(map(any, self.series.values()))


@dataclass(frozen=True)
class HeatMap:
    """A matrix of values, drawn as colors in HTML and as shaded characters in the terminal.

    Attributes:
        title: The terminal's replacement for `caption`, which refers to colors.
        unit: The label of the color bar.
        columns: The values, indexed by x and then by y.
    """

    name: str
    caption: str
    title: str
    x_label: str
    y_label: str
    unit: str
    columns: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Section:
    """A titled part of a report.

    Renderers skip empty plots and tables. A section without a plot, table, note or command is falsy and is skipped too.

    Attributes:
        command: A shell command to show after the notes.
        page_only: Whether the section appears only in the HTML page, and not in the terminal.
    """

    title: str
    text: str = ""
    plots: Sequence[Plot] = ()
    tables: Sequence[Table | None] = ()
    notes: Sequence[str] = ()
    command: str = ""
    page_only: bool = False

    def __bool__(self) -> bool:
        return bool(any(self.plots) or any(self.tables) or self.notes or self.command)


@dataclass(frozen=True)
class TracePane:
    """One of several texts that a `TraceView` shows side by side.

    Attributes:
        marked_spans: The start and end offsets of the parts of `text` to highlight, in order.
        note: A remark to show above the text.
    """

    title: str
    text: str
    marked_spans: Sequence[tuple[int, int]] = ()
    note: str = ""

    def split_text(self) -> list[str]:
        """Return `text` in pieces that alternate between unmarked and marked, starting with an unmarked one."""
        offsets = [0, *chain.from_iterable(self.marked_spans), len(self.text)]
        return [self.text[start:end] for start, end in pairwise(offsets)]


@dataclass(frozen=True)
class TraceView:
    """One reasoning trace for display in a report, before and after an edit, with the model's answer.

    Attributes:
        item: The item's id.
        group: The value that the explorer's first filter matches, such as the condition's name.
        label: The heading of the view.
        answer: A sentence that reports the model's answer.
        original: The trace before the edit.
        edited: The trace after the edit, or None if there was no edit.
        outcomes: The tags that the explorer's outcome filter matches.
        question: The item's question.
        details: Extra information about the item, shown after the question.
        highlights: Substrings of `original` to highlight if `edited` is None.
        weighted_spans: Text spans, each with a weight in [0, 1], to show as a heat map instead of the trace.
        ending: The text that follows the trace, such as the delimiter and the model's answer.
        panes: Texts to show side by side instead of the trace.
    """

    item: str
    group: str
    label: str
    answer: str
    original: str
    edited: str | None = None
    outcomes: Sequence[str] = ()
    question: str | None = None
    details: str = ""
    highlights: Sequence[str] | None = None
    weighted_spans: Sequence[tuple[str, float]] = ()
    ending: str = ""
    panes: Sequence[TracePane] = ()


@dataclass(frozen=True)
class Explorer:
    """The content of the HTML page's interactive trace browser.

    Attributes:
        group_name: The label of the filter on `TraceView.group`.
        views: The traces. Views of the same item must be adjacent.
        is_complete: False if `views` covers only a subset of the run's items.
        legend: The sentence that explains the highlights.
        group_descriptions: A sentence about each value of `TraceView.group`, such as what a condition does.
    """

    group_name: str
    views: Iterable[TraceView]
    is_complete: bool = True
    legend: str = "New text is highlighted, and old text struck out."
    group_descriptions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Report:
    """The format-independent content of the report for one experiment run, or for a comparison of runs.

    Attributes:
        lead: The summary section. Its title is the verdict, and its text is the main finding.
        main_table: The table that a notebook displays and that `--figures` saves as `table.md` and `table.tex`.
        details: Lines that the terminal prints below the subtitle, because it omits the settings section.
        has_titled_sections: Whether the terminal prints each section's title and text, and not only its tables.
        brief_sections: What the terminal prints in place of `details` and `sections`, unless `--verbose` is given.
    """

    title: str
    subtitle: str
    lead: Section
    sections: list[Section]
    main_table: Table
    warning: str | None = None
    details: Sequence[str] = ()
    explorer: Explorer | None = None
    has_titled_sections: bool = False
    brief_sections: Sequence[Section] = ()


def format_count(value: int | None) -> NumericCell:
    """Format an integer with thousands separators, or None as "-"."""
    return NumericCell("-" if value is None else f"{value:,}")


def format_float(value: float | None) -> NumericCell:
    """Format a float with two decimals, or None as "-"."""
    return NumericCell("-" if value is None else f"{value:z.2f}")


def format_p_value(p_value: float | None) -> NumericCell:
    """Format a p-value with three decimals or as "<0.001", or None as an empty cell."""
    if p_value is None:
        return NumericCell("")
    return NumericCell("<0.001" if p_value < 0.001 else f"{p_value:.3f}")


def format_percent(proportion: float | None, signed: bool = False) -> NumericCell:
    """Format a proportion as a percentage, with up to two decimals where it would otherwise round to 0% or 100%.

    Args:
        proportion: The value, where 1 is 100%. None is formatted as "-".
        signed: Whether the value is a difference, which is formatted by `format_points` instead.
    """
    if proportion is None:
        return NumericCell("-")
    if signed:
        return format_points(proportion)
    return NumericCell(f"{proportion:.{_choose_percent_decimals(proportion)}%}")


def format_points(difference: float | None, decimals: int | None = None) -> NumericCell:
    """Format a difference of proportions in signed percentage points, as in "+12 pts", or None as "-".

    By default, `decimals` is 0, or up to 2 where the value would otherwise round to 0 or 100 points.
    """
    if difference is None:
        return NumericCell("-")
    difference = round(difference, 12)  # Remove the floating-point error of a difference that is exactly 0 or 1.
    if decimals is None:
        decimals = _choose_percent_decimals(difference)
    return NumericCell(f"{100 * difference:+.{decimals}f} pts" if difference else "0 pts")


def _choose_percent_decimals(proportion: float) -> int:
    if proportion in _EXACT_PROPORTIONS:
        return 0
    for decimals in (0, 1):
        scale = 10 ** (decimals + 2)
        if round(abs(proportion) * scale) not in (0, scale):
            return decimals
    return 2


def format_interval(estimate: Estimate | None) -> IntervalCell:
    """Format an estimate with its confidence interval, as in `96% [87, 99]`, or None as "undefined".

    A difference is in percentage points, as in `+12 pts [3, 20]`. A narrow interval gets decimals, and an estimate from
    mostly unparsed readouts gets "*".
    """
    if estimate is None:
        return IntervalCell("undefined")
    decimals = _choose_interval_decimals(estimate)
    has_decimals = decimals and estimate.estimate not in _EXACT_PROPORTIONS
    value: str
    if estimate.is_difference:
        value = format_points(estimate.estimate, decimals if has_decimals else None)
    else:
        value = f"{estimate.estimate:.{decimals}%}" if has_decimals else format_percent(estimate.estimate)
    asterisk = "*" if estimate.mostly_unparsed else ""
    return IntervalCell(f"{value:>5} {format_bounds(estimate)}{asterisk}")


def format_bounds(estimate: Estimate) -> NumericCell:
    """Format the confidence bounds of `estimate` in percent or percentage points, as in `[87, 99]`."""
    decimals = _choose_interval_decimals(estimate)
    return NumericCell(f"[{100 * estimate.low:z.{decimals}f}, {100 * estimate.high:z.{decimals}f}]")


def _choose_interval_decimals(estimate: Estimate) -> int:
    width_in_percent = 100 * estimate.high - 100 * estimate.low
    if width_in_percent >= 2:
        return 0
    return 1 if width_in_percent >= 0.2 else 2
