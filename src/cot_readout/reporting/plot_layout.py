"""The layout and colors of plots, shared by the matplotlib renderer and the SVG renderer of the HTML page.

Series differ in marker shape as well as in color, and the colors are the colorblind-safe Okabe-Ito palette.
"""

import textwrap
from typing import NamedTuple

from cot_readout.errors import escape_control_characters
from cot_readout.reporting.document import UNPARSED_FOOTNOTE, DotPlot, Series
from cot_readout.stats.estimates import Estimate

FIGURE_WIDTH_INCHES = 5.2  # Fits the text width of a research paper, and is still legible on a phone.
FONT_SIZE_POINTS = 9.5
AXIS_MARGIN = 0.04
BASELINE_LABEL = "a pure copier"
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^vPX*h"


class DotPlotLayout(NamedTuple):
    """The rows of a dot plot that have an estimate.

    Attributes:
        caption: The plot's caption, with a footnote if a row needs one.
        row_labels: The label of each row, wrapped into lines.
        points: By series name, each estimate with its vertical position. Row k is centered on position k.
    """

    caption: str
    row_labels: list[str]
    points: dict[str, list[tuple[float, Estimate]]]

    @property
    def row_height_inches(self) -> float:
        """The height at which every row fits its wrapped label and one marker per series."""
        label_lines = 1 + max((label.count("\n") for label in self.row_labels), default=0) / 2
        return 0.27 * max(label_lines, 0.5 + len(self.points) * 0.42)


def compute_dot_plot_layout(plot: DotPlot) -> DotPlotLayout:
    """Return the labels and point positions of `plot`, without the rows in which no series has an estimate."""
    caption = plot.caption
    row_labels: list[str] = []
    points: dict[str, list[tuple[float, Estimate]]] = {name: [] for name in plot.series}
    for row_index, label in enumerate(plot.labels):
        estimates = {name: series[row_index] for name, series in plot.series.items()}
        if not any(estimates.values()):
            continue
        row_label = escape_control_characters(label)
        if any(estimate and estimate.mostly_unparsed for estimate in estimates.values()):
            row_label += "*"
            caption = f"{plot.caption} {UNPARSED_FOOTNOTE}"
        for series_index, (name, estimate) in enumerate(estimates.items()):
            if estimate:
                offset = 0.7 * ((series_index + 0.5) / len(estimates) - 0.5)
                points[name].append((len(row_labels) + offset, estimate))
        row_labels.append(textwrap.fill(row_label, 34))
    return DotPlotLayout(caption, row_labels, points)


def compute_axis_limits(series: Series) -> tuple[float, float]:
    """Return axis limits that cover [0, 1], widened to at most [-1, 2] ([-2, 2] for differences) to fit intervals."""
    lower_limit, upper_limit = 0.0, 1.0
    for estimates in series.values():
        for estimate in filter(None, estimates):
            lower_limit = min(lower_limit, max(-2 if estimate.is_difference else -1, estimate.low))
            upper_limit = max(upper_limit, min(2, estimate.high))
    return lower_limit - AXIS_MARGIN, upper_limit + AXIS_MARGIN


def get_difference_unit(series: Series) -> str | None:
    """Return the unit to name on the value axis if `series` has differences. None means that all values are percent."""
    difference_flags = {estimate.is_difference for estimates in series.values() for estimate in estimates if estimate}
    if True not in difference_flags:
        return None
    return "percentage points" if all(difference_flags) else "rates in percent, differences in points"


def get_series_color(series_index: int) -> str:
    """Return the color of a series as a hexadecimal RGB string."""
    return _COLORS[series_index % len(_COLORS)]


def get_series_marker(series_index: int) -> str:
    """Return the marker shape of a series as a matplotlib marker code."""
    return _MARKERS[series_index % len(_MARKERS)]


def format_legend_label(name: str) -> str:
    """Return the series name `name` in printable characters, wrapped to the width of a figure."""
    return textwrap.fill(escape_control_characters(name), 60)
