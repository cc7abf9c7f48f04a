"""The planted value, seeding, and the declared edit types."""

import os
import re
import subprocess
import sys
from fractions import Fraction
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.edits import build_edited_trace, build_edits, build_reference_contexts
from support.files import TESTS_DIRECTORY
from support.traces import build_context

from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.numerals import format_canonical
from cot_readout.conditions.suites import CONDITIONS
from cot_readout.data.builtin import load_builtin_items
from cot_readout.errors import Skip


def format_all_edits(seed, reverse=False):
    contexts = build_reference_contexts(load_builtin_items()[::100], seed)
    if reverse:
        contexts.reverse()
    edits = [
        (context.item.question, name, build_edited_trace(name, context)) for context in contexts for name in CONDITIONS
    ]
    return ascii(sorted(edits))


@given(st.integers(-(10**7), 10**7), st.integers(0, 2), st.integers(0, 99))
def test_planted_value_has_answer_format_and_different_leading_digit(numerator, decimal_count, seed):
    answer = format_canonical(Fraction(numerator, 10**decimal_count))
    planted = build_context(f"It is {answer} now", answer, seed=seed).planted
    assert re.sub(r"\d", "0", planted) == re.sub(r"\d", "0", answer)
    assert planted.lstrip("-0.")[0] != (answer.lstrip("-0.") or "0")[0]


def test_planted_value_is_longer_only_if_all_same_length_values_are_used():
    assert build_context("1 + 2 + 3 + 4 + 5 - 6 = 9", "9", "Seven?").planted == "8"
    assert len(build_context("1 + 2 + 3 + 4 + 5 - 6 = 9", "9", "Seven or 8?").planted) == 2


def test_value_too_long_to_format_is_skipped_without_leak_search():
    with pytest.raises(Skip):
        draw_wrong_number(str(10**102), {"1000e99"}, Random(0), pytest.fail)


def test_edits_are_independent_of_item_order_and_hash_seed():
    script = "from conditions.test_context import format_all_edits; print(format_all_edits(0, reverse=True))"
    environment = {
        **os.environ,
        "PYTHONHASHSEED": "random",
        "PYTHONPATH": os.pathsep.join([str(TESTS_DIRECTORY), *sys.path]),
    }
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output.strip() == format_all_edits(seed=0)


def test_edits_depend_on_seed():
    assert format_all_edits(seed=0) != format_all_edits(seed=1)


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=list(CONDITIONS))
def test_declared_edit_type_matches_return_annotation_and_edits(condition):
    assert condition.function.__annotations__["return"] in (condition.edit_type, list[condition.edit_type])
    context = build_context("He has 3 * 14 = 42 pens.\nHe keeps 42 - 8 = 34.\nThey cost 34 * 5 = $170.", "170")
    assert {type(edit) for edit in build_edits(condition.name, context)} <= {condition.edit_type}
