"""The generated word problems."""

import re
from fractions import Fraction

import pytest

from cot_readout.data.builtin import TEMPLATES
from cot_readout.data.sources import load_data

# Captures both sides of an equation: "8 * $1.50 = $12".
EQUATION = re.compile(r"([$(\d][-+*/ ()$%.,\d]*) = (\$?[\d,]+(?:\.\d+)?)")
# Matches a quantity that may be fractional: "$1.50" or "kilometers".
CONTINUOUS_UNIT = re.compile(r"\$\S+\.\d\d\b|meters|grams|liters")


@pytest.fixture(scope="module")
def dataset():
    return load_data("builtin")


def evaluate_exactly(expression):
    plain_expression = re.sub("[$,]", "", expression)
    return eval(re.sub(r"[\d.]+", r"Fraction('\g<0>')", plain_expression).replace("%", "/100"))


def test_digest_is_unchanged(dataset):
    assert dataset.compute_digest() == "1177820d9e2a62233dbc73600c69ba8e609c88a4c9e2c3dee2c241b00f8699f3"


def test_every_template_is_one_cluster(dataset):
    assert len(TEMPLATES) >= 40
    assert {item.cluster for item in dataset.items} == TEMPLATES.keys()


def test_questions_are_unique(dataset):
    assert len({item.question for item in dataset.items}) == len(dataset.items)


def test_solutions_have_valid_equations_that_end_on_gold(dataset):
    for item in dataset.items:
        steps = item.reference.split("\n")
        assert 2 <= len(steps) <= 6
        for step in steps:
            expression, result = EQUATION.search(step).groups()
            value = evaluate_exactly(result)
            assert evaluate_exactly(expression) == value, step
            assert value > 0, step
            if "." in result:
                assert CONTINUOUS_UNIT.search(step), f"fractional count of discrete objects: {step}"
        assert value == Fraction(item.gold)
