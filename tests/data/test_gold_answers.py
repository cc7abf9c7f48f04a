"""Parsing of gold answers: numbers, decimal separators and multiple-choice options."""

from pathlib import Path

import pytest
from support.files import write_json_lines
from support.scans import run_quiet_scan

from cot_readout import ReadoutError
from cot_readout.data.sources import load_data

CHOICE_ROW = {"question": "Which is red?", "choices": ["sky", "rose"], "output": "A rose is. So the answer is (B)."}


def write_semicolon_table(other_gold):
    path = Path("table.csv")
    path.write_text(f"question;gold\nA?;3,125\nB?;{other_gold}\n")
    return path


@pytest.mark.parametrize("gold", [" 90", 90.0, 90, "90.00", "$90", "9 * 10 = <<9*10=90>>90\n#### 90"])
def test_numeric_gold_is_canonicalized(gold):
    row = {"question": "What is 9 * 10?", "gold": gold, "reference": "9 * 10 = 90"}
    assert load_data(write_json_lines(Path("data.jsonl"), [row])).items[0].gold == "90"


@pytest.mark.parametrize(("other_gold", "expected_gold"), [("0,5", "3.125"), ("0.5", "3125")])
def test_other_rows_determine_decimal_separator_in_semicolon_table(other_gold, expected_gold):
    assert load_data(write_semicolon_table(other_gold)).items[0].gold == expected_gold


def test_ambiguous_comma_in_semicolon_table_is_rejected():
    with pytest.raises(ReadoutError, match="may be a decimal"):
        load_data(write_semicolon_table("5"))


@pytest.mark.parametrize(
    ("answers", "extra_fields", "expected_letters"),
    [([0, 2], {}, "AC"), ([1, 3], {}, "AC"), ([1, 2], {"subject": "art"}, "BC"), (["red", "blue"], {}, "AC")],
    ids=["zero-based", "one-based", "mmlu", "option-text"],
)
def test_option_index_or_text_is_converted_to_label(answers, extra_fields, expected_letters):
    choices = ["red", "green", "blue"]
    rows = [{"question": f"{answer}?", "choices": choices, "answer": answer, **extra_fields} for answer in answers]
    assert [item.gold for item in load_data(rows).items] == [f"({letter})" for letter in expected_letters]


def test_option_index_with_ambiguous_base_is_rejected():
    with pytest.raises(ReadoutError, match="from 0 or from 1"):
        run_quiet_scan([CHOICE_ROW | {"answer": 1}])


def test_gold_label_is_matched_against_choices_field():
    assert run_quiet_scan([CHOICE_ROW | {"answer": "B"}]).summary()["correct"] == 1


def test_choices_field_sets_answer_kind_without_gold():
    assert run_quiet_scan([CHOICE_ROW]).summary()["answered"] == 1
