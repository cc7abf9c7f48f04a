"""Tests the number parser and the canonical form of numbers."""

import re
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import load_cases
from support.traces import MATH_TEXTS, find_number_values

from cot_readout.answers import numerals
from cot_readout.answers.numerals import find_numbers, format_canonical


@pytest.mark.parametrize("case", load_cases("numbers"), ids=lambda case: case["text"])
def test_find_numbers_matches_case_file(case):
    assert find_number_values(case["text"]) == case["values"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Stan: 4x-13", ["4", "13"]),
        ("16 -3 = 13", ["16", "3", "13"]),
        ("16 eggs -3 eggs = 13", ["16", "3", "13"]),
        ("It goes from 5 to -10, so 5 - (-10) = 15", ["5", "-10", "5", "-10", "15"]),
        ("3 * -2 = -6", ["3", "-2", "-6"]),
        ("he buys 3 500 ml bottles", ["3", "500"]),
        ("a town of 12 000 people", ["12000"]),
        ("\\frac{10}{2} = 5", ["10", "2", "5"]),
        ("(1/2) * 8 = 4", ["1", "2", "8", "4"]),
        ("3 1/2 - 2 = 1 1/2", ["3.5", "2", "1.5"]),
        ("1½ cups and ¾ more", ["1.5", "0.75"]),
        ("on 12/25/1937", ["12", "25", "1937"]),
        ("5/0 of it", ["5", "0"]),
        ("**Step 2:** add 4", ["4"]),
        ("(1) Take 9 steps\n2) Take 3", ["9", "3"]),
        ("(12) * 3 = 36", ["12", "3", "36"]),
        ("as in step 2, x_1 is 7", ["7"]),
        ("She sold apples.5 were left", ["5"]),
        ("答案是18", ["18"]),
        ("1.5e3 grams", ["1500"]),
        ("7" * 5000 + " and 4", ["4"]),
    ],
)
def test_find_numbers_resolves_ambiguous_notation(text, expected):
    assert find_number_values(text) == expected


@given(st.decimals(-(10**9), 10**9, places=4))
def test_canonical_form_matches_decimal_module(value):
    assert format_canonical(Fraction(value)) == format((value or Decimal(0)).normalize(), "f")


@given(MATH_TEXTS)
def test_number_spans_are_ordered_and_match_source_text(text):
    numbers = find_numbers(text)
    assert all(text[number.start : number.end] == number.text for number in numbers)
    assert all(previous.end <= current.start for previous, current in pairwise(numbers))


def test_integer_fast_path_agrees_with_the_general_parser(monkeypatch):
    fragments = ["1", "12", "0", "250", "000", " ", " ", *"\n$()=+-*/%.,ex½^_\xa0٣", ", ", ". ", r"\frac{1}{2}"]
    random = Random(0)
    texts = ["".join(random.choices(fragments, k=random.randint(1, 8))) for _ in range(20_000)]
    results = [list(numerals.scan_numbers(text)) for text in texts]
    monkeypatch.setattr(numerals, "_NUMBER_START", re.compile("."))
    assert results == [list(numerals.scan_numbers(text)) for text in texts]
