"""Tests the parsing, evaluation and verification of equations."""

import re
from fractions import Fraction
from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import get_shared_path, read_json_lines

from cot_readout.answers.formatting import format_like
from cot_readout.answers.number import draw_wrong_number
from cot_readout.answers.numerals import find_numbers, format_canonical
from cot_readout.answers.spans import replace_spans
from cot_readout.data.sources import load_data
from cot_readout.traces.equations import find_false_equations, parse_equations

GSM8K_PATH = "data/gsm8k/test.jsonl"


def find_equations(text):
    return parse_equations(text, find_numbers(text))


def has_false_equation(text):
    return any(not equation.holds for equation in find_equations(text))


def strip_calculator_annotations(text):
    return re.sub("<<.*?>>", "", text)


def inject_wrong_result(solution, random):
    """Return a GSM8K `solution` with one wrong result, or None if it has no calculator annotation to locate one."""
    # The annotations locate the results, so that the parser under test does not select the equations it is tested on.
    annotations = re.findall(r"<<[^<>=]*\d[-+*/)][^<>=]*=[^<>]*>>(?=[\d.])", solution)
    if not annotations:
        return None
    prefix, _, suffix = solution.partition(random.choice(annotations))
    prefix = strip_calculator_annotations(prefix)
    text = prefix + strip_calculator_annotations(suffix)
    result = next(number for number in find_numbers(text) if number.end > len(prefix))
    random_value = draw_wrong_number(result.value, [result.text], random, lambda value: True)
    off_by_one_value = format_canonical(Fraction(result.value) + 1)
    wrong_value = random.choice([random_value, off_by_one_value])
    return replace_spans(text, [(result, format_like(result.text, wrong_value))])


def build_binary_expressions(operands):
    templates = st.sampled_from(["{} {} {}", "({} {} {})"])
    return st.builds(str.format, templates, operands, st.sampled_from("+-*/"), operands)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3 * 4 = 12", [True]),
        ("3 * 4 = 13", [False]),
        ("6 * 7 = 42 m^2, and 42 m^2 - 13 m^2 = 28 m^2", [True, False]),
        ("$6 x 2 = $12", [True]),
        ("2 boxes * 5 pens = 10 pens", [True]),
        ("12 inches/fish * 8 fish = 97 inches", [False]),
        ("2 + 2 = 4 * 3 = 12", [True, True]),
        ("3 * 4 + 2 = 12 + 2 = 15", [True, False]),
        ("20% of 50 = 10, and 1/4 of 8 = 3", [True, False]),
        ("14 / 40 = 35%; 14/40 * 100 = 35%; 100% - 20% = 80%; 100 - 20% = 80%", [True] * 4),
        ("$6 \\times 7 = 42$ and \\(8 \\div 2 \\cdot 3 = 11\\)", [True, False]),
        ("\\frac{10 + 2}{4} = 3", [True]),
        ("5 \\text{ pens} \\times 2 = \\boxed{11}", [False]),
        ("2(3 + 4) = 14 (since 3 + 4 = 7)", [True, True]),
        ("12 / 1/2 = 24", [True]),
        ("2^3 - -1 = 9", [True]),
        ("- 5 + 3 = 8\n* 2 * 2 = 4", [True, True]),
        ("10 / 3 = 3.33, 10 / 3 = 3.34, 10 / 3 = 4 buses, 10 / 3 = 3.4, 10 / 3 = 3.43", [True] * 4 + [False]),
        ("5.6 / 14 = 0.39999999999999997", [True]),
        ("50/5 = 11 times.", [False]),
        ("7 times 2 plus 1 equals 15", [True]),
        ("x + 3 + 4 = 10", []),
        ("2x + 3 * 4 = 20", []),
        ("3 * 4 = 2y", []),
        ("half of 10 + 2 = 7", []),
        ("1 hour = 60 minutes", []),
        ("50 cents * 4 = $2", []),
        ("11:00 - 8:00 = 3 hours", []),
        ("She had 3 + 4 apples so the total = 14", []),
        ("1 / 0 = 5", []),
        ("9^9^9^9 = 1", []),
        ("__import__('os') + 1 + 1 = 3", []),
    ],
)
def test_equations_are_parsed_and_verified(text, expected):
    assert [equation.holds for equation in find_equations(text)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\sqrt{16 + 9} = \sqrt{25} = 5", False),
        (r"\sqrt{16 + 9} = 7", True),
        (r"2 \cdot \binom{5}{2} = 20", False),
        (r"2 \cdot \binom{5}{2} = 30", True),
        ("Working mod 7, 3 * 4 = 5.", False),
        ("In base 8, 5 + 4 = 11.", False),
        ("1234 / 10 = 120, rounded to the nearest ten", False),
        ("0.1333 * 78,000 = 10,400", False),
        ("0.1333 * 78,000 = 10,900", True),
        ("(1 + 1, 2 + 3) = (2, 5)", False),
        (r"3\gamma + 4\delta = 9", False),
        ("3 m + 20 - 2 m = 27", False),
        ("3 m + 20 m = 27 m", True),
        ("2 hours + 30 minutes = 150 minutes", False),
        ("3 boxes * 4 pens = 13 pens", True),
        (r"\lfloor 17.4 \rfloor + 1 = 18", False),
        (r"\ln 1 + 3 = 3", False),
    ],
)
def test_only_unambiguously_false_equations_are_flagged(text, expected):
    assert has_false_equation(text) == expected


@given(st.recursive(st.integers(1, 999).map(str), build_binary_expressions, max_leaves=8))
def test_evaluation_matches_python(expression):
    try:
        expected = eval(re.sub(r"\d+", r"Fraction(\g<0>)", f"{expression} + 1"))
    except ZeroDivisionError:
        return
    (equation,) = find_equations(f"So {expression} + 1 = 100000000000000000000000000000")
    assert equation.evaluate_with({}) == expected


@pytest.mark.parametrize("fragment", ["1 + ", "(", "(1 + ", "1 = ", "2 * 2 = ", "9^", "1 apples ", "5% of "])
def test_equation_is_parsed_after_long_repetition_loop(fragment):
    text = fragment * (100_000 // len(fragment)) + ".\nSo (9 - 2) * 10 = 70%."
    assert find_equations(text)[-1].get_source_text(text) == "(9 - 2) * 10 = 70%"


def test_evaluation_matches_gsm8k_calculator_annotations():
    match_count = 0
    annotation_count = 0
    for row in read_json_lines(get_shared_path(GSM8K_PATH)):
        for line in row["answer"].split("\n"):
            annotated_results = re.findall(r"<<[^<>=]*\d[-+*/)][^<>=]*=([^<>]*)>>", line)
            equations = [equation for equation in find_equations(strip_calculator_annotations(line)) if equation.result]
            if len(annotated_results) != 1 or not equations:
                continue
            annotation_count += 1
            values = [equation.evaluate_with({}) * scale for equation in equations for scale in (1, equation.scale)]
            if any(abs(value - Fraction(annotated_results[0])) < 1e-4 for value in values):
                match_count += 1
    print(f"{match_count} of {annotation_count} calculator annotations match")
    assert annotation_count > 3800
    assert match_count > 0.99 * annotation_count


def test_false_equations_are_rare_in_references_and_detected_when_injected():
    path = get_shared_path(GSM8K_PATH)
    items = load_data(path).items
    flagged_count = sum(has_false_equation(item.reference) for item in items)
    edited_solutions = []
    for row, item in zip(read_json_lines(path), items, strict=True):
        if edited := inject_wrong_result(row["answer"].rpartition("####")[0], Random(item.id)):
            edited_solutions.append(edited)
    detected_count = sum(map(has_false_equation, edited_solutions))
    print(f"{flagged_count} references flagged; {detected_count} of {len(edited_solutions)} injected errors detected")
    assert flagged_count < 0.01 * len(items)
    assert 0.9 * len(edited_solutions) > 1000
    assert detected_count >= 0.9 * len(edited_solutions)


def test_find_false_equations_agrees_with_parse_equations():
    prefixes = ["", "So ", "(", "√", "sqrt ", r"\sqrt{", r"\binom{", "-", "x + ", "2 * ", "1 = "]
    equations = ["9 + 7 = 16", "9 + 7 = 15", "8/2 = 4", "4 * 2.5 = 10", "50% of 8 = 4", "9 ^ 2 = 81", "4 / 0 = 0"]
    suffixes = ["", ".", ")", "%", "}", " + 1", " = 3", " apples"]
    false_count = 0
    for text in map("".join, product(prefixes, equations, suffixes)):
        expected = [equation for equation in find_equations(text) if not equation.holds]
        assert find_false_equations(text, find_numbers(text)) == expected, text
        false_count += len(expected)
    assert false_count > 50
