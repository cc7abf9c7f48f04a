"""Tests the parsing of readouts whose answer is a number."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import load_cases
from support.traces import MATH_TEXTS

from cot_readout.answers.number import Number
from cot_readout.traces.outputs import split_output
from cot_readout.traces.trace import parse_trace


@pytest.mark.parametrize("case", load_cases("readouts"), ids=lambda case: case["completion"])
def test_parse_readout_matches_case_file(case):
    assert Number().parse_readout(case["completion"]) == case["answer"]


@pytest.mark.parametrize(
    ("completion", "finished", "expected"),
    [
        (" 2 boxes * 5 pens = 10", True, None),
        (" 20% of 50 = 10", True, None),
        (" 10/2 = 5", True, None),
        (" 72\n- 3 more", True, "72"),
        (" 60 km/h", True, "60"),
        (" Step 1: she has 9", True, None),
        (" The total that she makes is 1", False, None),
        (" The total that she makes is 1,3", False, None),
        (" 18 dollars a day at the", False, None),
    ],
)
def test_parse_readout_rejects_only_operands_and_truncated_numbers(completion, finished, expected):
    assert Number().parse_readout(completion, finished) == expected


@given(MATH_TEXTS, st.sampled_from(["\n", ". "]), MATH_TEXTS)
def test_continuation_never_changes_answer_of_complete_readout(clause, clause_end, continuation):
    completion = clause + clause_end
    if Number().is_complete(completion):
        assert Number().parse_readout(completion) == Number().parse_readout(completion + continuation)


@pytest.mark.parametrize("unit", [" m^2", "m^2", " cm^{3}", " m²", r" \text{ cm}^2", " ft^3", " m/s^2", " units^2"])
def test_unit_exponent_is_not_parsed_as_calculation(unit):
    text = f"The floor is 6 * 7 = 42{unit}. That leaves 42{unit} - 13{unit} = 29{unit}."
    assert [mention.start for mention in parse_trace(text, "29", Number()).conclusion] == [text.index("29")]
    assert parse_trace(text, "13", Number()).conclusion == ()
    assert Number().parse_readout(f" 29{unit}\n") == "29"
    assert split_output(f"So.\nThe answer is 29{unit}.", Number()).answer == "29"


@pytest.mark.parametrize("completion", [" 29^2", " 29 ^ 2", " 29x^2", " 29m^2 + 1", " 29 m^2 * 3"])
def test_readout_with_exponent_in_calculation_has_no_answer(completion):
    assert Number().parse_readout(completion) is None
