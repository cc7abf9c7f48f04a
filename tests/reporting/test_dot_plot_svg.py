"""Tests the SVG dot plots of the HTML page."""

from xml.etree import ElementTree

import pytest

from cot_readout.reporting.document import DotPlot
from cot_readout.reporting.dot_plot_svg import draw_dot_plot_svg
from cot_readout.stats.estimates import Estimate

RATE = Estimate(estimate=0.75, low=0.5, high=1, n=8)


def parse_plot(labels, series):
    return ElementTree.fromstring(draw_dot_plot_svg(DotPlot("name", "", labels, series)).svg)


def get_x_by_text(root):
    return {element.text: float(element.get("x")) for element in root.iterfind("{*}text")}


def test_marker_and_interval_align_with_axis_ticks():
    root = parse_plot(["rate"], {"run": [RATE]})
    x_by_text = get_x_by_text(root)
    assert root.find("{*}path[@transform]").get("transform").startswith(f"translate({x_by_text['75%']} ")
    interval = root.find("{*}path[@stroke-width]").get("d")
    assert interval.startswith(f"M{x_by_text['50%']} ")
    assert f"H{x_by_text['100%']}" in interval


def test_differences_are_in_points():
    difference = Estimate(estimate=-0.5, low=-0.9, high=0.1, n=8, is_difference=True)
    assert {"percentage points", "\N{MINUS SIGN}50"} <= get_x_by_text(parse_plot(["a"], {"run": [difference]})).keys()


@pytest.mark.parametrize(("name", "expected"), [("<b>&", "<b>&"), ("a\x00\ud800", r"a\x00\ud800")])
def test_series_name_stays_text(name, expected):
    assert expected in get_x_by_text(parse_plot(["rate"], {name: [RATE]}))


def test_row_without_estimate_is_omitted():
    assert "empty" not in get_x_by_text(parse_plot(["empty", "rate"], {"run": [None, RATE]}))
