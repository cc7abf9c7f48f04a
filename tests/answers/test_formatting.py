"""Tests number formatting and leak detection."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.traces import find_number_values

from cot_readout.answers.formatting import LeakDetector, format_like
from cot_readout.answers.numerals import format_canonical


@given(
    st.sampled_from(["7", "1,340.00", "14{,}250", "1\\,200", ".5", "3/4", "3 1/2", "\\frac{1}{3}", "-$40", "−3", "½"]),
    st.one_of(st.integers(-(10**8), 10**8).map(Fraction), st.fractions(-50, 50, max_denominator=40)),
)
def test_formatted_value_round_trips(template, number):
    value = format_canonical(number)
    assert find_number_values(f"It is {format_like(template, value)} now") == [value]


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("She eats Three", "3", True),
        ("twice as many", "2", True),
        ("a hundred and five", "105", True),
        ("twenty five", "25", True),
        ("1,200.00 dollars", "1200", True),
        ("5/8 of it", "5", True),
        ("15 often", "5", False),
        ("15 often", "10", False),
    ],
)
def test_leak_detector_matches_digits_and_words(text, value, expected):
    assert (value in LeakDetector(text)) is expected
