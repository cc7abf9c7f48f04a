"""Tests the splitting of a trace into steps, and the detection of its conclusion."""

import pytest
from hypothesis import given
from support.traces import MATH_TEXTS

from cot_readout.answers.number import Number
from cot_readout.traces.trace import parse_trace, split_steps


@pytest.mark.parametrize(
    ("trace", "answer", "expected"),
    [
        ("He gains in year 13, because 12 + 1 = 13", "13", "He gains in year <13>, because 12 + 1 = <13>"),
        ("2 + 3 = 5\n5 * 1 = 5 pens\nSo 5 pens.", "5", "2 + 3 = 5\n5 * 1 = <5> pens\nSo <5> pens."),
        ("She has 6 pens.\nShe keeps all 6.", "6", "She has 6 pens.\nShe keeps all <6>."),
        ("6 pens/box x 1 box = 6 pens", "6", "6 pens/box x 1 box = <6> pens"),
        ("6\xa0*\xa01\xa0=\xa06", "6", "6\xa0*\xa01\xa0=\xa0<6>"),
        ("3x = 9\nx = 3", "3", "3x = 9\nx = <3>"),
        ("2 + 2 = 4 * 3 = 12, so 12 - 8 = $4/hour", "4", "2 + 2 = 4 * 3 = 12, so 12 - 8 = $<4>/hour"),
        ("$\\frac{8}{1} = 8$", "8", "$\\frac{8}{1} = <8>$"),
        ("10% of 100 = 10", "10", "10% of 100 = <10>"),
        ("Total:\n- 9 + 9 = 18\n- 18 eggs", "18", "Total:\n- 9 + 9 = <18>\n- <18> eggs"),
        ("So it is *18* eggs", "18", "So it is *<18>* eggs"),
    ],
)
def test_conclusion_starts_at_last_derivation_and_excludes_operands(trace, answer, expected):
    annotated = trace
    for mention in reversed(parse_trace(trace, answer, Number()).conclusion):
        annotated = f"{annotated[: mention.start]}<{mention.text}>{annotated[mention.end :]}"
    assert annotated == expected


def test_multiline_trace_is_split_into_lines():
    steps = split_steps("A is 1. B is 2.\n\n C ")
    assert [step.text for step in steps] == ["A is 1. B is 2.", "C"]


def test_single_line_trace_is_split_into_sentences():
    steps = split_steps("Mr. Li pays $1.50. 3 are left!")
    assert [step.text for step in steps] == ["Mr. Li pays $1.50.", "3 are left!"]


@pytest.mark.parametrize(
    ("text", "step_count"), [("It loses 56 L. So 34 L remain.", 2), ("It is 25°C. Add 3.", 2), ("J. K. Lee has 3.", 1)]
)
def test_period_ends_sentence_after_unit_but_not_after_initial(text, step_count):
    assert len(split_steps(text)) == step_count


@given(MATH_TEXTS)
def test_steps_preserve_all_non_whitespace_characters(text):
    joined_steps = "".join(step.text for step in split_steps(text))
    assert "".join(joined_steps.split()) == "".join(text.split())
