"""Draws plots with matplotlib: every figure file for publication, and the HTML page's line plots and heat maps."""

import io
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from cot_readout.reporting.document import DotPlot, HeatMap, LinePlot, Plot, Series
from cot_readout.reporting.plot_layout import (
    AXIS_MARGIN,
    BASELINE_LABEL,
    FIGURE_WIDTH_INCHES,
    FONT_SIZE_POINTS,
    compute_axis_limits,
    compute_dot_plot_layout,
    format_legend_label,
    get_difference_unit,
    get_series_color,
    get_series_marker,
)
from cot_readout.stats.estimates import Estimate

_BASELINE_STYLE: dict[str, Any] = {
    "marker": "D",
    "markersize": 8,
    "markerfacecolor": "none",
    "markeredgecolor": "#666666",
    "color": "#999999",
    "clip_on": False,
}
_RC_PARAMS = {
    "font.size": FONT_SIZE_POINTS,
    "text.parse_math": False,  # A "$" in a label must not start mathtext.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Embed TrueType fonts, because publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "cot-readout",
}


def use_plot_style() -> AbstractContextManager[None]:
    """Apply `_RC_PARAMS` temporarily, isolating these plots and the caller's matplotlib settings from each other."""
    return style.context(["default", _RC_PARAMS])


@dataclass(frozen=True)
class RenderedPlot:
    """A matplotlib figure with its caption. Its exports have no timestamp, so they are reproducible."""

    caption: str
    figure: Figure

    @cached_property
    def svg(self) -> bytes:
        """The figure as an SVG file."""
        return self._export_figure("svg", timestamp_key="Date")

    @property
    def pdf(self) -> bytes:
        """The figure as a PDF file."""
        return self._export_figure("pdf", timestamp_key="CreationDate")

    def _export_figure(self, file_format: str, timestamp_key: str) -> bytes:
        buffer = io.BytesIO()
        with use_plot_style(), warnings.catch_warnings():
            # Glyphs that matplotlib's font lacks are harmless in an SVG, whose viewer renders text with its own fonts.
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(buffer, format=file_format, metadata={timestamp_key: None})
        return buffer.getvalue()


class _SeriesData(NamedTuple):
    """The points and error bars of one plotted series, without undefined estimates, for `Axes.errorbar`."""

    positions: list[float]
    values: list[float]
    errors: list[list[float]]  # Two lists of error bar lengths: below each value, and above each value.
    baseline_by_position: dict[float, float]


def draw_plot(plot: Plot) -> RenderedPlot:
    """Draw `plot` on a new matplotlib figure."""
    with use_plot_style():
        match plot:
            case DotPlot():
                return _draw_dot_plot(plot)
            case LinePlot():
                return _draw_line_plot(plot)
            case HeatMap():
                return _draw_heat_map(plot)


def _draw_dot_plot(plot: DotPlot) -> RenderedPlot:
    series_count = len(plot.series)
    layout = compute_dot_plot_layout(plot)
    legend_height = 0.2 * series_count if series_count > 1 else 0
    figure, axes = _create_figure(0.85 + layout.row_height_inches * len(layout.row_labels) + legend_height)
    for series_index, (label, points) in enumerate(layout.points.items()):
        data = _collect_series_data(points)
        baseline = data.baseline_by_position
        if series_count == 1 and baseline:
            axes.plot(list(baseline.values()), list(baseline), linestyle="", label=BASELINE_LABEL, **_BASELINE_STYLE)
        series_style = _get_series_style(series_index)
        axes.errorbar(data.values, data.positions, xerr=data.errors, linestyle="", label=label, **series_style)

    x_min, x_max = compute_axis_limits(plot.series)
    if x_min < -AXIS_MARGIN:
        axes.axvline(0, color="#444444", linewidth=1)
    if plot.show_threshold:
        axes.axvline(0.5, color="#444444", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(layout.row_labels)), layout.row_labels)
    axes.set(xlim=(x_min, x_max), ylim=(len(layout.row_labels) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2.5, 5, 10]))
    _set_value_unit(axes.xaxis, plot.series)
    axes.tick_params(axis="y", length=0)
    axes.grid()
    _add_legend(figure, axes, column_count=2 if series_count == 1 else 1)
    return RenderedPlot(layout.caption, figure)


def _draw_line_plot(plot: LinePlot) -> RenderedPlot:
    figure, axes = _create_figure(height_inches=3)
    for series_index, (label, estimates) in enumerate(plot.series.items()):
        data = _collect_series_data(zip(plot.x_values, estimates, strict=True))
        baseline = data.baseline_by_position
        if len(plot.series) == 1 and baseline:
            axes.plot(list(baseline), list(baseline.values()), linestyle=":", label=BASELINE_LABEL, **_BASELINE_STYLE)
        axes.errorbar(data.positions, data.values, yerr=data.errors, label=label, **_get_series_style(series_index))
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label, ylim=compute_axis_limits(plot.series))
    if len(plot.x_values) < 8:
        axes.set_xticks(plot.x_values)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _set_value_unit(axes.yaxis, plot.series)
    axes.grid(axis="y")
    _add_legend(figure, axes, column_count=2)
    return RenderedPlot(plot.caption, figure)


def _draw_heat_map(plot: HeatMap) -> RenderedPlot:
    color_limit = max(1e-12, *(abs(value) for column in plot.columns for value in column))
    figure, axes = _create_figure(height_inches=3.2)
    rows = list(zip(*plot.columns, strict=True))
    color_map, lower_limit = ("RdBu_r", -color_limit) if min(map(min, rows)) < 0 else ("Reds", 0)
    image = axes.imshow(rows, cmap=color_map, vmin=lower_limit, vmax=color_limit, aspect="auto", interpolation="none")
    figure.colorbar(image, label=plot.unit)
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    return RenderedPlot(plot.caption, figure)


def _set_value_unit(axis: Axis, series: Series) -> None:
    """Show `axis` in percent, or in percentage points if `series` has differences. The axis label names the points."""
    unit = get_difference_unit(series)
    if unit is None:
        axis.set_major_formatter(PercentFormatter(1))
        return
    axis.set_major_formatter(PercentFormatter(1, symbol=None))
    label = axis.get_label_text()
    axis.set_label_text(f"{label} ({unit})" if label else unit)


def _create_figure(height_inches: float) -> tuple[Figure, Axes]:
    figure = Figure((FIGURE_WIDTH_INCHES, height_inches), layout="constrained")
    return figure, figure.add_subplot()


def _collect_series_data(points: Iterable[tuple[float, Estimate | None]]) -> _SeriesData:
    defined_points = [(position, estimate) for position, estimate in points if estimate]
    lower_errors = [abs(estimate.estimate - estimate.low) for _, estimate in defined_points]
    upper_errors = [abs(estimate.high - estimate.estimate) for _, estimate in defined_points]
    return _SeriesData(
        positions=[position for position, _ in defined_points],
        values=[estimate.estimate for _, estimate in defined_points],
        errors=[lower_errors, upper_errors],
        baseline_by_position={
            position: estimate.copier for position, estimate in defined_points if estimate.copier is not None
        },
    )


def _get_series_style(series_index: int) -> dict[str, Any]:
    return {
        "color": get_series_color(series_index),
        "marker": get_series_marker(series_index),
        "markersize": 5,
        "linewidth": 1.4,
        "capsize": 2,
    }


def _add_legend(figure: Figure, axes: Axes, column_count: int) -> None:
    """Add a legend below the axes. Its last entry is the baseline: a hypothetical model that always copies."""
    handles, labels = axes.get_legend_handles_labels()
    order = sorted(range(len(labels)), key=lambda index: labels[index] == BASELINE_LABEL)
    figure.legend(
        [handles[index] for index in order],
        [format_legend_label(labels[index]) for index in order],
        loc="outside lower center",
        ncols=column_count,
    )
