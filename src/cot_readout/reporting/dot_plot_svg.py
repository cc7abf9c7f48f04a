"""Draws the dot plots of an HTML page as SVG. Importing matplotlib for them would take a quarter of a short scan."""

import math
import unicodedata
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from cot_readout.reporting.document import DotPlot
from cot_readout.reporting.plot_layout import (
    AXIS_MARGIN,
    BASELINE_LABEL,
    FIGURE_WIDTH_INCHES,
    FONT_SIZE_POINTS,
    DotPlotLayout,
    compute_axis_limits,
    compute_dot_plot_layout,
    format_legend_label,
    get_difference_unit,
    get_series_color,
    get_series_marker,
)

# All lengths are in points.
_POINTS_PER_INCH = 72
_WIDTH = FIGURE_WIDTH_INCHES * _POINTS_PER_INCH
_PADDING = 6
_LINE_HEIGHT = 1.25 * FONT_SIZE_POINTS
_CHARACTER_WIDTH = 0.58 * FONT_SIZE_POINTS  # A generous average for sans-serif fonts.
_GRID_COLOR = "#e6e6e6"
_GUIDE_COLOR = "#444444"
# The SVG path of each matplotlib marker code, centered on the origin.
_MARKER_PATHS = {
    "o": "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
    "s": "M-3-3h6v6h-6z",
    "^": "M0-3.5l3.5 6.5h-7z",
    "v": "M0 3.5l3.5-6.5h-7z",
    "P": "M-1.2-3.6h2.4v2.4h2.4v2.4h-2.4v2.4h-2.4v-2.4h-2.4v-2.4h2.4z",
    "X": "M0-1.7l1.7-1.7 1.7 1.7-1.7 1.7 1.7 1.7-1.7 1.7-1.7-1.7-1.7 1.7-1.7-1.7 1.7-1.7-1.7-1.7 1.7-1.7z",
    "*": "M0-4.5L1-1.4H4.3L1.6.5 2.6 3.6 0 1.7-2.6 3.6-1.6.5-4.3-1.4H-1z",
    "h": "M0-3.5l3 1.75v3.5l-3 1.75-3-1.75v-3.5z",
}
_BASELINE_MARKER = {"d": "M0-5.5l5.5 5.5-5.5 5.5-5.5-5.5z", "fill": "none", "stroke": "#666666"}


class SvgPlot(NamedTuple):
    """A plot's caption and SVG file."""

    caption: str
    svg: bytes


class _Axes(NamedTuple):
    """The rectangle that holds the data, and the values at its left and right edges."""

    left: float
    right: float
    row_height: float
    row_count: int
    min_value: float
    max_value: float

    @property
    def bottom(self) -> float:
        return _PADDING + self.row_height * self.row_count

    def get_x(self, value: float) -> float:
        fraction = (value - self.min_value) / (self.max_value - self.min_value)
        return self.left + min(1, max(0, fraction)) * (self.right - self.left)

    def get_y(self, row_position: float) -> float:
        return _PADDING + (row_position + 0.5) * self.row_height

    def contains_value(self, value: float) -> bool:
        return self.min_value <= value <= self.max_value


def draw_dot_plot_svg(plot: DotPlot) -> SvgPlot:
    """Draw `plot` as a standalone SVG file."""
    layout = compute_dot_plot_layout(plot)
    label_width = max((_estimate_width(line) for label in layout.row_labels for line in label.split("\n")), default=0)
    axes = _Axes(
        min(label_width + 2 * _PADDING, 0.6 * _WIDTH),
        _WIDTH - 2 * _PADDING,
        layout.row_height_inches * _POINTS_PER_INCH,
        len(layout.row_labels),
        *compute_axis_limits(plot.series),
    )
    root = Element("svg", xmlns="http://www.w3.org/2000/svg")
    SubElement(root, "rect", width="100%", height="100%", fill="white")
    legend_top = _draw_axes(root, axes, plot, layout)
    legend_entries = _draw_points(root, axes, layout)
    height = _draw_legend(root, legend_entries, legend_top)
    root.attrib |= {
        "viewBox": f"0 0 {_WIDTH:.1f} {height:.1f}",
        "width": f"{_WIDTH:.1f}pt",
        "height": f"{height:.1f}pt",
        "style": f"font: {FONT_SIZE_POINTS}px 'DejaVu Sans', Arial, sans-serif",
    }
    return SvgPlot(layout.caption, tostring(root, encoding="unicode").encode())


def _draw_axes(root: Element, axes: _Axes, plot: DotPlot, layout: DotPlotLayout) -> float:
    """Draw the grid, the guide lines and the labels of both axes. Return the y coordinate below them."""
    unit = get_difference_unit(plot.series)
    label_y = axes.bottom + _LINE_HEIGHT
    tick_step = 0.25 if axes.max_value - axes.min_value <= 1.25 else 0.5 if axes.max_value - axes.min_value < 3 else 1
    for tick_index in range(math.ceil(axes.min_value / tick_step), math.floor(axes.max_value / tick_step) + 1):
        value = tick_index * tick_step
        _draw_vertical_line(root, axes, value, _GRID_COLOR)
        tick_label = f"{100 * value:.0f}{'' if unit else '%'}".replace("-", "\N{MINUS SIGN}")
        _draw_text(root, tick_label, axes.get_x(value), label_y, "middle")
    for row_index, label in enumerate(layout.row_labels):
        y = axes.get_y(row_index)
        SubElement(root, "path", d=f"M{axes.left:.1f} {y:.1f}H{axes.right:.1f}", stroke=_GRID_COLOR)
        _draw_text(root, label, axes.left - _PADDING, y, "end")
    if axes.min_value < -AXIS_MARGIN:
        _draw_vertical_line(root, axes, 0, _GUIDE_COLOR)
    if plot.show_threshold:
        _draw_vertical_line(root, axes, 0.5, _GUIDE_COLOR).set("stroke-dasharray", "4 2")
    frame = f"M{axes.left:.1f} {_PADDING}V{axes.bottom:.1f}H{axes.right:.1f}"
    SubElement(root, "path", d=frame, fill="none", stroke="black")
    if unit:
        label_y += _LINE_HEIGHT
        _draw_text(root, unit, axes.right, label_y, "end")
    return label_y + _LINE_HEIGHT


def _draw_points(root: Element, axes: _Axes, layout: DotPlotLayout) -> list[tuple[str, dict[str, str]]]:
    """Draw each estimate with its interval. Return the label and the marker's attributes of each legend entry."""
    legend_entries = []
    has_baseline = False
    for series_index, (name, points) in enumerate(layout.points.items()):
        color = get_series_color(series_index)
        marker = {"d": _MARKER_PATHS[get_series_marker(series_index)], "fill": color}
        legend_entries.append((format_legend_label(name), marker))
        for position, estimate in points:
            y = axes.get_y(position)
            if len(layout.points) == 1 and estimate.copier is not None:
                has_baseline = True
                _draw_marker(root, _BASELINE_MARKER, axes.get_x(estimate.copier), y)
            interval = f"M{axes.get_x(estimate.low):.1f} {y:.1f}H{axes.get_x(estimate.high):.1f}"
            for bound in filter(axes.contains_value, (estimate.low, estimate.high)):
                interval += f"M{axes.get_x(bound):.1f} {y - 2:.1f}v4"
            SubElement(root, "path", {"d": interval, "stroke": color, "stroke-width": "1.4"})
            if axes.contains_value(estimate.estimate):
                _draw_marker(root, marker, axes.get_x(estimate.estimate), y)
    if has_baseline:
        legend_entries.append((BASELINE_LABEL, _BASELINE_MARKER))
    return legend_entries


def _draw_legend(root: Element, entries: list[tuple[str, dict[str, str]]], top: float) -> float:
    """Draw `entries` as a centered column that starts at `top`. Return the y coordinate below it."""
    text_width = max((_estimate_width(line) for label, _ in entries for line in label.split("\n")), default=0)
    marker_x = max(_PADDING, (_WIDTH - text_width) / 2 - _PADDING)
    for label, marker in entries:
        height = (label.count("\n") + 1) * _LINE_HEIGHT + 2
        _draw_marker(root, marker, marker_x, top + height / 2)
        _draw_text(root, label, marker_x + 2 * _PADDING, top + height / 2, "start")
        top += height
    return top + _PADDING


def _draw_vertical_line(root: Element, axes: _Axes, value: float, color: str) -> Element:
    return SubElement(root, "path", d=f"M{axes.get_x(value):.1f} {_PADDING}V{axes.bottom:.1f}", stroke=color)


def _draw_marker(root: Element, marker: dict[str, str], x: float, y: float) -> None:
    SubElement(root, "path", marker, transform=f"translate({x:.1f} {y:.1f})")


def _draw_text(root: Element, text: str, x: float, center_y: float, anchor: str) -> None:
    lines = text.split("\n")
    for line_index, line in enumerate(lines):
        baseline_y = center_y + (line_index - (len(lines) - 1) / 2) * _LINE_HEIGHT + 0.35 * FONT_SIZE_POINTS
        SubElement(root, "text", {"x": f"{x:.1f}", "y": f"{baseline_y:.1f}", "text-anchor": anchor}).text = line


def _estimate_width(line: str) -> float:
    return _CHARACTER_WIDTH * sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)
