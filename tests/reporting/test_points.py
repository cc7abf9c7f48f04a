"""A difference of proportions is shown in percentage points, and never as a percentage."""

import pytest

from cot_readout.reporting.document import DotPlot, LinePlot, Table, format_interval, format_points
from cot_readout.reporting.plots import draw_plot
from cot_readout.reporting.terminal import print_table
from cot_readout.stats.estimates import Estimate, Unit, estimate_combination, estimate_unpaired_difference

RATE = Estimate(estimate=0.5, low=0.4, high=0.6, n=100)
DIFFERENCE = Estimate(estimate=0.12, low=0.03, high=0.2, n=100, p=0.01)
SCORE_SETS = [{Unit(index, index): float(index < count) for index in range(20)} for count in (20, 10)]


@pytest.mark.parametrize(
    ("difference", "expected"),
    [(0.12, "+12 pts"), (-1, "-100 pts"), (0, "0 pts"), (0.3 - 0.1 - 0.2, "0 pts"), (0.002, "+0.2 pts")],
)
def test_points_are_signed(difference, expected):
    assert format_points(difference) == expected


def test_tested_difference_is_in_points():
    assert format_interval(DIFFERENCE) == "+12 pts [3, 20]"


def test_contrast_is_in_points_after_serialization():
    serialized = estimate_combination(SCORE_SETS, [1, -1], None, seed=0).model_dump(exclude_unset=True)
    assert format_interval(Estimate.model_validate(serialized)).startswith("+50 pts")


def test_ratio_is_a_percentage():
    assert format_interval(estimate_combination(SCORE_SETS, [1, -1], [1, 0], seed=0)).split()[0] == "50%"


def test_unpaired_difference_is_in_points():
    assert format_interval(estimate_unpaired_difference([False] * 4, [True] * 4)).startswith("-100 pts")


def test_dot_plot_of_differences_has_an_axis_in_points():
    axes = draw_plot(DotPlot("name", "", ["gating"], {"run": [DIFFERENCE]})).figure.axes[0]
    assert axes.get_xlabel() == "percentage points"
    assert "%" not in "".join(label.get_text() for label in axes.get_xticklabels())


def test_line_plot_of_rates_and_differences_names_both_units():
    plot = LinePlot("name", "", "step", "", [1], {"gating": [DIFFERENCE], "accuracy": [RATE]})
    assert draw_plot(plot).figure.axes[0].get_ylabel() == "rates in percent, differences in points"


def test_terminal_aligns_intervals_of_rates_and_differences(capsys):
    print_table(Table(["effect"], [[format_interval(RATE)], [format_interval(DIFFERENCE)]]))
    assert len({line.index("[") for line in capsys.readouterr().out.splitlines() if "[" in line}) == 1
